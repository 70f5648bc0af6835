//! Sorts every column of a matrix with one sorting network, many columns at a time.

mod network;
mod select;

use fearless_simd::{Level, dispatch, prelude::*};

use self::{
    network::{Group, Work},
    select::Selector,
};

/// The number of columns that are sorted together.
pub const WIDTH: usize = 32;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Row(pub [f32; WIDTH]);

pub struct ColumnSorter {
    level: Level,
    groups: Vec<Group>,
    selector: Option<Box<Selector>>,
    /// The matrix's rows, and the network's spare one.
    block: Vec<Row>,
}

/// What to do with each block of columns. Implementations are `#[inline(always)]`, which compiles them
/// for the processor's vectors. Columns past the matrix's last hold anything.
pub trait BlockVisitor {
    /// Sees a block before it is sorted, which a NaN may not survive.
    fn unsorted(&mut self, _first_column: usize, _rows: &[Row]) {}
    fn sorted(&mut self, first_column: usize, rows: &[Row]);
}

impl ColumnSorter {
    pub fn new(rows: usize) -> Self {
        Self {
            level: Level::new(),
            groups: network::groups(rows),
            selector: None,
            block: vec![Row([0.0; WIDTH]); rows + 1],
        }
    }

    /// Does only the work that the rows `wanted` need. Other rows end up holding anything.
    pub fn only_ranks(mut self, wanted: impl IntoIterator<Item = usize>) -> Self {
        let (rows, wanted): (_, Vec<_>) = (self.block.len() - 1, wanted.into_iter().collect());
        self.selector = Selector::new(rows, &wanted).map(Box::new);
        network::prune(&mut self.groups, rows, wanted);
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
            visitor.unsorted(first, &block[..rows]);
            let is_selected = match &mut self.selector {
                Some(selector) => simd.vectorize(
                    #[inline(always)]
                    || selector.select(simd, &mut block[..rows], width),
                ),
                None => false,
            };
            if !is_selected {
                exchange(simd, &self.groups, block, width);
            }
            visitor.sorted(first, &block[..rows]);
        }
    }
}

/// Runs a network on the first `width` columns. The block's last row is the spare one.
fn exchange<S: Simd>(simd: S, groups: &[Group], block: &mut [Row], width: usize) {
    block[block.len() - 1].0 = [f32::INFINITY; WIDTH];
    simd.vectorize(
        #[inline(always)]
        || {
            for group in groups {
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
        },
    );
}

/// Runs one group of exchanges. `work` is a constant at each call, so that each gets a loop of its own.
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

    const COLUMNS: usize = 43;

    /// A matrix, and the ranks to compare with a plain sort of it.
    struct Expected<'a>(&'a [f32], &'a [usize]);

    impl BlockVisitor for Expected<'_> {
        fn sorted(&mut self, first: usize, rows: &[Row]) {
            for column in first..COLUMNS.min(first + WIDTH) {
                let mut sorted: Vec<_> = self.0[column..].iter().step_by(COLUMNS).copied().collect();
                sorted.sort_by(f32::total_cmp);
                for &rank in self.1 {
                    assert_eq!(rows[rank].0[column - first], sorted[rank], "rank {rank} of {}", rows.len());
                }
            }
        }
    }

    fn gaussian(rows: usize) -> Vec<f32> {
        let mut values = vec![0.0; rows * COLUMNS];
        Noise::new(1).fill(Purpose::Check, 0, rows as u32, &mut values);
        values
    }

    fn ranks(rows: usize) -> [usize; 7] {
        [0, rows / 20, rows / 20 + 1, rows / 2, rows - 3, rows - 2, rows - 1]
    }

    #[test]
    fn any_number_of_rows_is_sorted() {
        for rows in (1..=270).chain([1000, 1025, 4096]) {
            let (mut values, all): (_, Vec<_>) = (gaussian(rows), (0..rows).collect());
            values[..3].copy_from_slice(&[f32::INFINITY, f32::NEG_INFINITY, -0.0]);
            ColumnSorter::new(rows).visit(&values, COLUMNS, &mut Expected(&values, &all));
        }
    }

    #[test]
    fn ranks_of_many_rows_are_exact_whatever_their_law() {
        let laws: [fn(f32) -> f32; 10] = [
            |x| x,
            |x| x.exp(),
            |x| x.recip(),
            |x| x + 30.0 * x.signum(),
            |x| x.max(0.0),
            |x| (200.0 * x).round(),
            |_| 7.0,
            |x| 1e-41 * x,
            |x| 6e37 * x,
            |x| if x > 3.5 { f32::INFINITY } else { x },
        ];
        for (rows, law) in [384, 1001, 4096, 16_384].into_iter().flat_map(|rows| laws.map(|law| (rows, law)))
        {
            let values: Vec<_> = gaussian(rows).into_iter().map(law).collect();
            ColumnSorter::new(rows).only_ranks(ranks(rows)).visit(
                &values,
                COLUMNS,
                &mut Expected(&values, &ranks(rows)),
            );
        }
    }

    #[test]
    fn selection_needs_no_network_for_a_smooth_law_and_survives_a_nan() {
        let (mut values, wanted) = (gaussian(4096), ranks(4096));
        let mut sorter = ColumnSorter::new(4096).only_ranks(wanted);
        sorter.groups.clear();
        sorter.visit(&values, COLUMNS, &mut Expected(&values, &wanted));
        values.iter_mut().step_by(1001).for_each(|value| *value = f32::NAN);
        sorter.visit(&values, COLUMNS, &mut Expected(&values, &[]));
    }
}
