//! out = Σ scale·a·b over strided views, in one pass.
//!
//! Copies, chains of additions and multiplications, and short filters are all this one kernel, which
//! keeps the running sum in registers.

use fearless_simd::{Level, dispatch, f32x8, prelude::*};

use super::{
    memory::{Slot, writing},
    view::{Axis, View, merged_axes},
};

pub const MAX_TERMS: usize = 16;
const MAX_VIEWS: usize = 2 * MAX_TERMS + 1;
const LANES: usize = 8;
/// Vectors summed at once: enough to hide the latency of a multiply-add.
const BLOCK: usize = 8;

/// `scale` times up to two factors.
#[derive(Clone)]
pub struct Term {
    pub scale: f32,
    pub factors: Vec<View>,
}

impl From<View> for Term {
    fn from(view: View) -> Self {
        Self { scale: 1.0, factors: vec![view] }
    }
}

pub struct Sum {
    level: Level,
    /// Each term's scale, and how many of the step's inputs are its factors.
    terms: Vec<(f32, usize)>,
    /// Strides are the inputs', then the output's.
    outer: Vec<Axis>,
    row: Axis,
    position: Vec<usize>,
}

impl Sum {
    /// The kernel and its inputs. All views have the output's shape.
    pub fn new(terms: Vec<Term>, output: &View) -> (Self, Vec<View>) {
        let counts = terms.iter().map(|term| (term.scale, term.factors.len())).collect();
        let inputs: Vec<_> = terms.into_iter().flat_map(|term| term.factors).collect();
        let strides: Vec<_> = inputs.iter().chain([output]).map(|view| &*view.strides).collect();
        let mut outer = merged_axes(&output.shape, &strides);
        let row = outer.pop().unwrap_or(Axis { size: 1, strides: vec![1; strides.len()] });
        (Self { level: Level::new(), terms: counts, position: vec![0; outer.len()], outer, row }, inputs)
    }

    pub fn run(&mut self, inputs: &[View], output: &View, slots: &mut [Slot]) {
        writing(slots, output.slot, |out, slots| {
            dispatch!(self.level, simd => self.all_rows(simd, inputs, output, slots, out));
        });
    }

    #[inline(always)]
    fn all_rows<S: Simd>(
        &mut self,
        simd: S,
        inputs: &[View],
        output: &View,
        slots: &[Slot],
        out: &mut [f32],
    ) {
        let mut offsets: heapless::Vec<usize, MAX_VIEWS> =
            inputs.iter().chain([output]).map(|view| view.offset).collect();
        let (input_strides, output_stride) =
            (&self.row.strides[..inputs.len()], self.row.strides[inputs.len()]);
        let in_vectors =
            self.row.size >= LANES && output_stride == 1 && input_strides.iter().all(|&stride| stride <= 1);
        loop {
            let out = &mut out[offsets[inputs.len()]..];
            let factor = |index: usize| (&slots[inputs[index].slot][offsets[index]..], input_strides[index]);
            if in_vectors {
                let mut row = Row::default();
                row.gather(&self.terms, factor);
                row.write(simd, &mut out[..self.row.size]);
            } else {
                for column in 0..self.row.size {
                    let mut factors =
                        (0..inputs.len()).map(factor).map(|(values, stride)| values[column * stride]);
                    let terms = self
                        .terms
                        .iter()
                        .map(|&(scale, count)| factors.by_ref().take(count).fold(scale, |a, b| a * b));
                    out[column * output_stride] = terms.sum();
                }
            }
            if !advance(&self.outer, &mut self.position, &mut offsets) {
                return;
            }
        }
    }
}

/// Moves to the next row; after the last, goes back to the first and returns false.
#[inline(always)]
fn advance(axes: &[Axis], position: &mut [usize], offsets: &mut [usize]) -> bool {
    for (axis, index) in axes.iter().zip(position).rev() {
        *index += 1;
        if *index < axis.size {
            offsets.iter_mut().zip(&axis.strides).for_each(|(offset, stride)| *offset += stride);
            return true;
        }
        offsets
            .iter_mut()
            .zip(&axis.strides)
            .for_each(|(offset, stride)| *offset -= stride * (axis.size - 1));
        *index = 0;
    }
    false
}

/// One row's terms, after the factors that do not vary along it have gone into the scales.
#[derive(Default)]
struct Row<'a> {
    constant: f32,
    singles: heapless::Vec<(f32, &'a [f32]), MAX_TERMS>,
    pairs: heapless::Vec<(f32, &'a [f32], &'a [f32]), MAX_TERMS>,
}

impl<'a> Row<'a> {
    #[inline(always)]
    fn gather(&mut self, terms: &[(f32, usize)], factor: impl Fn(usize) -> (&'a [f32], usize)) {
        let mut first = 0;
        for &(scale, count) in terms {
            let (mut scale, mut varying) = (scale, (None, None));
            for index in first..first + count {
                match factor(index) {
                    (values, 0) => scale *= values[0],
                    (values, _) => varying = (Some(values), varying.0),
                }
            }
            first += count;
            match varying {
                (Some(a), Some(b)) => self.pairs.extend([(scale, a, b)]),
                (Some(a), None) => self.singles.extend([(scale, a)]),
                _ => self.constant += scale,
            }
        }
    }

    /// A last block that does not fit overlaps the one before, which is cheaper than a scalar tail.
    #[inline(always)]
    fn write<S: Simd>(&self, simd: S, out: &mut [f32]) {
        let len = out.len();
        if len >= BLOCK * LANES {
            for start in (0..len).step_by(BLOCK * LANES) {
                self.write_block::<S, BLOCK>(simd, start.min(len - BLOCK * LANES), out);
            }
        } else {
            for start in (0..len).step_by(LANES) {
                self.write_block::<S, 1>(simd, start.min(len - LANES), out);
            }
        }
    }

    #[inline(always)]
    fn write_block<S: Simd, const VECTORS: usize>(&self, simd: S, start: usize, out: &mut [f32]) {
        let block = start..start + VECTORS * LANES;
        let mut sums = [f32x8::splat(simd, self.constant); VECTORS];
        for &(scale, a) in &self.singles {
            let (scale, a) = (f32x8::splat(simd, scale), &a[block.clone()]);
            for (sum, a) in sums.iter_mut().zip(a.chunks_exact(LANES)) {
                *sum = f32x8::from_slice(simd, a).mul_add(scale, *sum);
            }
        }
        for &(scale, a, b) in &self.pairs {
            let (scale, a, b) = (f32x8::splat(simd, scale), &a[block.clone()], &b[block.clone()]);
            for ((sum, a), b) in sums.iter_mut().zip(a.chunks_exact(LANES)).zip(b.chunks_exact(LANES)) {
                *sum = (f32x8::from_slice(simd, a) * scale).mul_add(f32x8::from_slice(simd, b), *sum);
            }
        }
        for (sum, out) in sums.iter().zip(out[block].chunks_exact_mut(LANES)) {
            sum.store_slice(out);
        }
    }
}
