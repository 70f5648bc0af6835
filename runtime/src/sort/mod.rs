//! Sorts every column of a matrix with one sorting network, many columns at a time.

mod network;

use fearless_simd::{Level, dispatch, prelude::*};

use self::network::{Group, Work};

/// Columns sorted together.
pub const WIDTH: usize = 32;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Row(pub [f32; WIDTH]);

pub struct ColumnSorter {
    level: Level,
    groups: Vec<Group>,
    /// The matrix's rows, and the network's spare one.
    block: Vec<Row>,
}

/// What to do with each block of columns. Implementations are `#[inline(always)]`, which compiles them
/// for the processor's vectors. Columns past the matrix's last hold anything.
pub trait BlockVisitor {
    /// Called before the block is sorted. A NaN may not survive the sort.
    fn unsorted(&mut self, _first_column: usize, _rows: &[Row]) {}
    fn sorted(&mut self, first_column: usize, rows: &[Row]);
}

impl ColumnSorter {
    pub fn new(rows: usize) -> Self {
        Self { level: Level::new(), groups: network::groups(rows), block: vec![Row([0.0; WIDTH]); rows + 1] }
    }

    /// Does only the work that the rows `wanted` need. Other rows end in no order.
    pub fn only_ranks(mut self, wanted: impl IntoIterator<Item = usize>) -> Self {
        network::prune(&mut self.groups, self.block.len() - 1, wanted);
        self
    }

    /// Visits the first `columns` columns of the row-major `matrix`.
    pub fn visit(&mut self, matrix: &[f32], columns: usize, visitor: &mut impl BlockVisitor) {
        dispatch!(self.level, simd => self.visit_blocks(simd, matrix, columns, visitor));
    }

    #[inline(always)]
    fn visit_blocks<S: Simd>(
        &mut self,
        simd: S,
        matrix: &[f32],
        columns: usize,
        visitor: &mut impl BlockVisitor,
    ) {
        let (rows, block) = (self.block.len() - 1, &mut self.block[..]);
        let stride = matrix.len() / rows;
        for first in (0..columns).step_by(WIDTH) {
            let width = WIDTH.min(columns - first);
            for (index, row) in block[..rows].iter_mut().enumerate() {
                let values = &matrix[index * stride + first..];
                match values.first_chunk() {
                    Some(whole) => row.0 = *whole,
                    None => row.0[..width].copy_from_slice(&values[..width]),
                }
            }
            block[rows].0 = [f32::INFINITY; WIDTH];
            visitor.unsorted(first, &block[..rows]);
            for group in &self.groups {
                let rows = &group.rows;
                match group.work {
                    Work::Sort4 => run::<S, 4>(simd, Work::Sort4, rows, block, width),
                    Work::Sort8 => run::<S, 8>(simd, Work::Sort8, rows, block, width),
                    Work::Merge2 => run::<S, 2>(simd, Work::Merge2, rows, block, width),
                    Work::Merge4 => run::<S, 4>(simd, Work::Merge4, rows, block, width),
                    Work::Merge8 => run::<S, 8>(simd, Work::Merge8, rows, block, width),
                    Work::Merge16 => run::<S, 16>(simd, Work::Merge16, rows, block, width),
                    Work::Join8 => run::<S, 8>(simd, Work::Join8, rows, block, width),
                    Work::Join16 => run::<S, 16>(simd, Work::Join16, rows, block, width),
                }
            }
            visitor.sorted(first, &block[..rows]);
        }
    }
}

/// `work` is a constant at each call, so that each gets a loop of its own.
#[inline(always)]
fn run<S: Simd, const ROWS: usize>(simd: S, work: Work, members: &[u16], block: &mut [Row], width: usize) {
    let mut rows = [0; ROWS];
    for (row, &member) in rows.iter_mut().zip(members) {
        *row = usize::from(member);
        assert!(*row < block.len());
    }
    let (sorts, joins) =
        (matches!(work, Work::Sort4 | Work::Sort8), matches!(work, Work::Join8 | Work::Join16));
    let mut first = 0;
    while first < width.min(WIDTH) {
        let lanes = first..first + S::f32s::LEN;
        let mut values = [S::f32s::splat(simd, 0.0); ROWS];
        for (index, value) in values.iter_mut().enumerate() {
            let row = rows[if joins && index >= ROWS / 2 { ROWS / 2 * 3 - 1 - index } else { index }];
            *value = S::f32s::from_slice(simd, &block[row].0[lanes.clone()]);
        }
        // Written out, since the compiler keeps in registers only what constants index.
        macro_rules! exchange {
            ($($low:literal $high:literal),*) => {$(
                if $high < ROWS {
                    let (a, b) = (values[$low % ROWS], values[$high % ROWS]);
                    (values[$low % ROWS], values[$high % ROWS]) = (a.min(b), a.max(b));
                }
            )*};
        }
        if sorts {
            exchange!(0 1, 2 3, 4 5, 6 7, 0 2, 1 3, 4 6, 5 7, 1 2, 5 6);
            if ROWS == 8 {
                exchange!(0 4, 1 5, 2 6, 3 7, 2 4, 3 5, 1 2, 3 4, 5 6);
            }
        } else {
            exchange!(0 8, 1 9, 2 10, 3 11, 4 12, 5 13, 6 14, 7 15);
            exchange!(0 4, 1 5, 2 6, 3 7, 0 2, 1 3, 4 6, 5 7, 0 1, 2 3, 4 5, 6 7);
            exchange!(8 12, 9 13, 10 14, 11 15, 8 10, 9 11, 12 14, 13 15, 8 9, 10 11, 12 13, 14 15);
        }
        for (&value, row) in values.iter().zip(rows) {
            value.store_slice(&mut block[row].0[lanes.clone()]);
        }
        first = lanes.end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::noise::{Noise, Purpose};

    struct Expected<'a>(&'a [f32], usize);

    impl BlockVisitor for Expected<'_> {
        fn sorted(&mut self, first: usize, rows: &[Row]) {
            for column in first..self.1.min(first + WIDTH) {
                let mut sorted: Vec<_> = self.0[column..].iter().step_by(self.1).copied().collect();
                sorted.sort_by(f32::total_cmp);
                assert!(rows.iter().map(|row| row.0[column - first]).eq(sorted), "{} rows", rows.len());
            }
        }
    }

    #[test]
    fn any_number_of_rows_is_sorted() {
        for rows in (1..=270).chain([1000, 1025, 4096]) {
            let mut values = vec![0.0; rows * 43];
            Noise::new(1).fill(Purpose::Check, 0, rows as u32, &mut values);
            values[..3].copy_from_slice(&[f32::INFINITY, f32::NEG_INFINITY, -0.0]);
            ColumnSorter::new(rows).visit(&values, 43, &mut Expected(&values, 43));
        }
    }
}
