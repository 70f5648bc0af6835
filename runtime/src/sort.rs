//! Sorts every column of a matrix with one sorting network, many columns at a time.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

/// Columns sorted together.
pub const WIDTH: usize = 32;
const LANES: usize = 16;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Row(pub [f32; WIDTH]);

pub struct ColumnSorter {
    level: Level,
    exchanges: Vec<(u16, u16)>,
    block: Vec<Row>,
}

/// What to do with each block of columns. Implementations are `#[inline(always)]`, which compiles them
/// for the processor's vectors.
pub trait BlockVisitor {
    /// Called before the block is sorted. A NaN may not survive the sort.
    fn unsorted(&mut self, _first_column: usize, _rows: &[Row]) {}
    /// Columns past the matrix's last hold copies of earlier values.
    fn sorted(&mut self, first_column: usize, rows: &[Row]);
}

impl ColumnSorter {
    pub fn new(rows: usize) -> Self {
        Self { level: Level::new(), exchanges: merge_exchange(rows), block: vec![Row([0.0; WIDTH]); rows] }
    }

    /// Drops the exchanges that the rows `wanted` do not depend on. Other rows end in no order.
    pub fn only_ranks(mut self, wanted: impl IntoIterator<Item = usize>) -> Self {
        let mut needed = vec![false; self.block.len()];
        wanted.into_iter().for_each(|rank| needed[rank] = true);
        self.exchanges.reverse();
        self.exchanges.retain(|&(low, high)| {
            let either = needed[usize::from(low)] || needed[usize::from(high)];
            (needed[usize::from(low)], needed[usize::from(high)]) = (either, either);
            either
        });
        self.exchanges.reverse();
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
        let (stride, block) = (matrix.len() / self.block.len(), &mut self.block[..]);
        for first in (0..columns).step_by(WIDTH) {
            for (row, values) in block.iter_mut().zip(matrix.chunks_exact(stride)) {
                match values[first..columns].first_chunk() {
                    Some(whole) => row.0 = *whole,
                    None => {
                        row.0.fill(values[first]);
                        row.0[..columns - first].copy_from_slice(&values[first..columns]);
                    }
                }
            }
            visitor.unsorted(first, block);
            for &(low, high) in &self.exchanges {
                let (low, high) = (usize::from(low), usize::from(high));
                for lanes in [0..LANES, LANES..WIDTH] {
                    let a = f32x16::from_slice(simd, &block[low].0[lanes.clone()]);
                    let b = f32x16::from_slice(simd, &block[high].0[lanes.clone()]);
                    a.min(b).store_slice(&mut block[low].0[lanes.clone()]);
                    a.max(b).store_slice(&mut block[high].0[lanes]);
                }
            }
            visitor.sorted(first, block);
        }
    }
}

/// Batcher's network for any number of rows (Knuth, algorithm 5.2.2 M).
fn merge_exchange(rows: usize) -> Vec<(u16, u16)> {
    let mut exchanges = Vec::new();
    let top = rows.next_power_of_two() / 2;
    let halvings =
        |from: usize| std::iter::successors(Some(from), |bit| Some(bit / 2)).take_while(|&bit| bit > 0);
    for bit in halvings(top) {
        let merges = halvings(top).take_while(|&span| span > bit).map(|span| (span - bit, bit));
        for (distance, residue) in [(bit, 0)].into_iter().chain(merges) {
            let lows = (0..rows - distance).filter(|low| low & bit == residue);
            exchanges.extend(lows.map(|low| (low as u16, (low + distance) as u16)));
        }
    }
    exchanges
}
