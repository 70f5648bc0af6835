//! Rows times constant weights, with a bias, a residual and a floor applied on the way out.
//!
//! The weights are packed at load. The rows are read where they lie, with any stride between them. Each
//! result is summed in order of depth, whichever tile it falls in.

use std::{ops::Range, sync::Arc};

use fearless_simd::{Level, dispatch, f32x8, f32x16, prelude::*};

use super::{memory::Arena, view::View};

/// The narrowest output that it writes.
pub const PANEL_COLUMNS: usize = 16;
/// The weights that all rows pass before the next ones are touched: half of a small second-level cache.
const CACHED_WEIGHTS: usize = 1 << 15;
/// Six rows of a panel fill AVX2's sixteen registers.
const TILE_ROWS: usize = 6;
const SHORT_TILE_ROWS: usize = 4;

pub struct Weights {
    /// [panels, depth, PANEL_COLUMNS]
    panels: Arena,
    depth: usize,
    columns: usize,
}

impl Weights {
    /// `values` is [depth, columns].
    pub fn pack(values: &[f32], depth: usize) -> Self {
        let columns = values.len() / depth;
        let (mut panels, width) =
            (Arena::zeroed(columns.next_multiple_of(PANEL_COLUMNS) * depth), columns.min(PANEL_COLUMNS));
        for (panel, packed) in panels.chunks_exact_mut(depth * PANEL_COLUMNS).enumerate() {
            let first = first_column(panel, columns);
            for (packed, row) in packed.chunks_exact_mut(PANEL_COLUMNS).zip(values.chunks_exact(columns)) {
                packed[..width].copy_from_slice(&row[first..][..width]);
            }
        }
        Self { panels, depth, columns: columns.max(PANEL_COLUMNS) }
    }

    /// Of the output, which is at least a panel wide.
    pub fn columns(&self) -> usize {
        self.columns
    }
}

/// The last panel overlaps the one before, so that only a matrix narrower than a panel needs padding.
#[inline(always)]
fn first_column(panel: usize, columns: usize) -> usize {
    (panel * PANEL_COLUMNS).min(columns.saturating_sub(PANEL_COLUMNS))
}

/// max(floor, scale·rows·weights + Σ scaleᵢ·addendᵢ)
pub struct MatMul {
    level: Level,
    pub weights: Arc<Weights>,
    pub scale: f32,
    pub addend_scales: Vec<f32>,
    pub floor: Option<f32>,
}

impl MatMul {
    pub fn new(weights: Arc<Weights>) -> Self {
        Self { level: Level::new(), weights, scale: 1.0, addend_scales: Vec::new(), floor: None }
    }

    /// The inputs are the rows and then the addends. Every view is a matrix whose rows are dense.
    pub fn run(&self, inputs: &[View], output: &View, memory: &mut [f32]) {
        let mut call = Call { product: self, rows: &inputs[0], addends: &inputs[1..], output, memory };
        dispatch!(self.level, simd => call.all_tiles(simd));
    }
}

struct Call<'a> {
    product: &'a MatMul,
    rows: &'a View,
    addends: &'a [View],
    output: &'a View,
    memory: &'a mut [f32],
}

impl Call<'_> {
    #[inline(always)]
    fn all_tiles<S: Simd>(&mut self, simd: S) {
        let Weights { depth, columns, .. } = *self.product.weights;
        let (rows, panels) = (self.rows.shape[0], columns.div_ceil(PANEL_COLUMNS));
        let at_once =
            (CACHED_WEIGHTS / PANEL_COLUMNS / depth).max(if rows < SHORT_TILE_ROWS { 4 } else { 1 });
        for first in (0..panels).step_by(at_once) {
            let (panels, mut row) = (first..panels.min(first + at_once), 0);
            while row < rows {
                row += match rows - row {
                    1..SHORT_TILE_ROWS => self.one_row(simd, row, panels.clone()),
                    4 | 5 | 8 | 9 => self.several_rows::<S, SHORT_TILE_ROWS>(simd, row, panels.clone()),
                    _ => self.several_rows::<S, TILE_ROWS>(simd, row, panels.clone()),
                };
            }
        }
    }

    #[inline(always)]
    fn several_rows<S: Simd, const ROWS: usize>(
        &mut self,
        simd: S,
        row: usize,
        panels: Range<usize>,
    ) -> usize {
        for panel in panels {
            if self.product.weights.columns - panel * PANEL_COLUMNS <= PANEL_COLUMNS / 2 {
                self.tile::<S, f32x8<S>, ROWS, 1>(simd, row, panel);
            } else {
                self.tile::<S, f32x16<S>, ROWS, 1>(simd, row, panel);
            }
        }
        ROWS
    }

    /// Several panels at once, for enough sums to hide the latency of a multiply-add.
    #[inline(always)]
    fn one_row<S: Simd>(&mut self, simd: S, row: usize, mut panels: Range<usize>) -> usize {
        loop {
            panels.start += match panels.len() {
                0 => return 1,
                1 => self.tile::<S, f32x16<S>, 1, 1>(simd, row, panels.start),
                2 => self.tile::<S, f32x16<S>, 1, 2>(simd, row, panels.start),
                3 | 5 | 6 => self.tile::<S, f32x16<S>, 1, 3>(simd, row, panels.start),
                _ => self.tile::<S, f32x16<S>, 1, 4>(simd, row, panels.start),
            };
        }
    }

    /// A vector that is narrower than a panel takes its last columns.
    #[inline(always)]
    fn tile<S: Simd, V: SimdFloat<S, Element = f32>, const ROWS: usize, const PANELS: usize>(
        &mut self,
        simd: S,
        first_row: usize,
        first_panel: usize,
    ) -> usize {
        let MatMul { ref weights, scale, ref addend_scales, floor, .. } = *self.product;
        let (depth, packed) = (weights.depth, weights.panels.as_chunks::<PANEL_COLUMNS>().0);
        let rows_of = |view: &View| (view.offset + first_row * view.strides[0], view.strides[0]);
        let (mut inputs, mut panels) = ([&self.memory[..0]; ROWS], [&packed[..0]; PANELS]);
        let (start, stride) = rows_of(self.rows);
        for (row, input) in inputs.iter_mut().enumerate() {
            *input = &self.memory[start + row * stride..][..depth];
        }
        let mut columns = [0; PANELS];
        for index in 0..PANELS {
            panels[index] = &packed[(first_panel + index) * depth..][..depth];
            columns[index] = first_column(first_panel + index, weights.columns) + PANEL_COLUMNS - V::LEN;
        }

        let mut sums = [[V::splat(simd, 0.0); PANELS]; ROWS];
        for index in 0..depth {
            for (sums, input) in sums.iter_mut().zip(&inputs) {
                let input = V::splat(simd, input[index]);
                for (sum, panel) in sums.iter_mut().zip(&panels) {
                    *sum = V::from_slice(simd, &panel[index][PANEL_COLUMNS - V::LEN..]).mul_add(input, *sum);
                }
            }
        }

        if scale != 1.0 {
            for sum in sums.as_flattened_mut() {
                *sum *= V::splat(simd, scale);
            }
        }
        for (addend, &scale) in self.addends.iter().zip(addend_scales) {
            let (start, stride) = rows_of(addend);
            for (row, sums) in sums.iter_mut().enumerate() {
                for (sum, column) in sums.iter_mut().zip(columns) {
                    let values = &self.memory[start + row * stride + column..][..V::LEN];
                    *sum = V::from_slice(simd, values).mul_add(V::splat(simd, scale), *sum);
                }
            }
        }
        if let Some(floor) = floor {
            let floor = V::splat(simd, floor);
            for sum in sums.as_flattened_mut() {
                *sum = sum.simd_lt(floor).select(floor, *sum);
            }
        }
        let (start, stride) = rows_of(self.output);
        for (row, sums) in sums.iter().enumerate() {
            for (sum, column) in sums.iter().zip(columns) {
                sum.store_slice(&mut self.memory[start + row * stride + column..][..V::LEN]);
            }
        }
        PANELS
    }
}
