//! Rows times constant weights, for small products.
//!
//! tract's kernels want their rows repacked and take about 0.4 µs to set up, which in a network of a
//! dozen small layers doubles the time. This reads the rows where they lie.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::{memory::Arena, view::View};

/// Multiply-adds up to which this is the quicker kernel.
pub const MAX_PRODUCTS: usize = 1 << 20;

/// The narrowest output that it writes.
pub const PANEL_COLUMNS: usize = 16;
/// A tile is several rows of one panel, or one row of several. Either has enough sums to hide the latency
/// of a multiply-add, and few enough that AVX2's sixteen registers never spill.
const TILE_ROWS: usize = 5;
const TILE_PANELS: usize = 3;

pub struct SmallMatMul {
    level: Level,
    /// [panels, depth, PANEL_COLUMNS]
    panels: Arena,
    depth: usize,
    columns: usize,
}

/// The last panel overlaps the one before, so that only a matrix narrower than a panel needs padding.
fn first_column(panel: usize, columns: usize) -> usize {
    (panel * PANEL_COLUMNS).min(columns.saturating_sub(PANEL_COLUMNS))
}

impl SmallMatMul {
    /// `weights` is [depth, columns].
    pub fn new(weights: &[f32], depth: usize) -> Self {
        let columns = weights.len() / depth;
        let (mut panels, width) =
            (Arena::zeroed(columns.next_multiple_of(PANEL_COLUMNS) * depth), columns.min(PANEL_COLUMNS));
        for (index, packed) in panels.chunks_exact_mut(PANEL_COLUMNS).enumerate() {
            packed[..width].copy_from_slice(
                &weights[index % depth * columns + first_column(index / depth, columns)..][..width],
            );
        }
        Self { level: Level::new(), panels, depth, columns: columns.max(PANEL_COLUMNS) }
    }

    /// `input` is [rows, depth] with each row dense, and `output` is dense and at least a panel wide.
    pub fn run(&self, input: &View, output: &View, memory: &mut [f32]) {
        let places = Places { input: input.offset, input_stride: input.strides[0], output: output.offset };
        dispatch!(self.level, simd => self.all_tiles(simd, input.shape[0], places, memory));
    }

    #[inline(always)]
    fn all_tiles<S: Simd>(&self, simd: S, rows: usize, places: Places, memory: &mut [f32]) {
        let panels = self.columns.div_ceil(PANEL_COLUMNS);
        for panel in 0..panels {
            for tile in 0..rows / TILE_ROWS {
                self.tile::<S, TILE_ROWS, 1>(simd, tile * TILE_ROWS, panel, places, memory);
            }
        }
        for row in rows - rows % TILE_ROWS..rows {
            for tile in 0..panels / TILE_PANELS {
                self.tile::<S, 1, TILE_PANELS>(simd, row, tile * TILE_PANELS, places, memory);
            }
            for panel in panels - panels % TILE_PANELS..panels {
                self.tile::<S, 1, 1>(simd, row, panel, places, memory);
            }
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        first_row: usize,
        first_panel: usize,
        places: Places,
        memory: &mut [f32],
    ) {
        let (depth, packed) = (self.depth, self.panels.as_chunks::<PANEL_COLUMNS>().0);
        let (mut inputs, mut panels) = ([&memory[..0]; ROWS], [&packed[..0]; PANELS]);
        for (row, input) in inputs.iter_mut().enumerate() {
            *input = &memory[places.input + (first_row + row) * places.input_stride..][..depth];
        }
        for (index, panel) in panels.iter_mut().enumerate() {
            *panel = &packed[(first_panel + index) * depth..][..depth];
        }
        let mut sums = [[f32x16::splat(simd, 0.0); PANELS]; ROWS];
        for index in 0..depth {
            for (sums, input) in sums.iter_mut().zip(&inputs) {
                let input = f32x16::splat(simd, input[index]);
                for (sum, panel) in sums.iter_mut().zip(&panels) {
                    *sum = f32x16::from_slice(simd, &panel[index]).mul_add(input, *sum);
                }
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            for (index, sum) in sums.iter().enumerate() {
                let column = first_column(first_panel + index, self.columns);
                sum.store_slice(
                    &mut memory[places.output + (first_row + row) * self.columns + column..][..PANEL_COLUMNS],
                );
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Places {
    input: usize,
    input_stride: usize,
    output: usize,
}
