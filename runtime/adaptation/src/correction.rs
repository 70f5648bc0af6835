//! The map from the model's values to the corrected ones, for each step and channel.
//!
//! It is a shift, and a stretch about the model's median: of the value, or of its logarithm in a bundle that models
//! that. It keeps the order of values, so it maps a summary's quantiles just as it does the particles.

use fearless_simd::{Level, dispatch, f32x8, prelude::*};
use sbfm_math::{
    function::{exp, ln},
    summary::{ROWS, Summary},
};
use sbfm_wire::Statistic;

use crate::{design::Design, group::BAND_DEVIATIONS};

const WIDTH: usize = 8;

/// Values are stretched up to so many widths of the band from the median, and those beyond only move along. Otherwise,
/// widening a band that is far narrower than its tails would throw them out by orders of magnitude.
const STRETCHED_BANDS: f32 = 3.0;
/// A widening moves a logarithm by at most this, which is a factor of 20. The stretch that suits a band which has mostly
/// collapsed would otherwise multiply the few wide ones by millions.
const MOST_LOG_WIDENING: f32 = 3.0;

/// Each list is [H, D], padded to whole vectors. A value x becomes x + `shift` + `stretch`·(x − `pivot`), where that
/// difference is held within ± `reach`.
pub struct Correction {
    pub shift: Vec<f32>,
    pub stretch: Vec<f32>,
    pub pivot: Vec<f32>,
    reach: Vec<f32>,
    min: Vec<f32>,
    max: Vec<f32>,
    is_log: bool,
    level: Level,
}

impl Correction {
    pub fn new(design: &Design) -> Self {
        let len = if design.outputs.is_empty() {
            0
        } else {
            (design.horizon * design.step_values).next_multiple_of(WIDTH)
        };
        let zeros = || crate::state::mapped(len);
        let (mut min, mut max) = (vec![f32::MIN; len], vec![f32::MAX; len]);
        for output in design.outputs.iter().filter(|output| !design.inputs[output.input].is_relative) {
            for (step, point) in
                (0..design.horizon).flat_map(|step| (0..design.points).map(move |point| (step, point)))
            {
                let place = step * design.step_values + design.column(output, point);
                (min[place], max[place]) = output.limits.clone().into_inner();
            }
        }
        Self {
            shift: zeros(),
            stretch: zeros(),
            pivot: zeros(),
            reach: zeros(),
            min,
            max,
            is_log: design.is_log,
            level: Level::new(),
        }
    }

    /// Sets how far the stretch at `place` reaches, from the ends of the model's band there.
    #[inline(always)]
    pub fn limit_stretch(&mut self, place: usize, low: f32, high: f32) {
        self.reach[place] = match self.is_log {
            true => {
                (STRETCHED_BANDS * (high / low).ln()).min(MOST_LOG_WIDENING / self.stretch[place].max(0.0))
            }
            false => STRETCHED_BANDS * (high - low),
        }
        .min(f32::MAX);
    }

    /// Writes the corrected values of a path's first steps, for as many as `out` has room.
    pub fn apply(&self, path: &[f32], out: &mut [f32]) {
        dispatch!(self.level, simd => {
            let ((whole, rest), (outs, last_out)) = (path[..out.len()].as_chunks(), out.as_chunks_mut::<WIDTH>());
            for (vector, (values, out)) in whole.iter().zip(outs).enumerate() {
                self.corrected(simd, vector, values).store_slice(out);
            }
            if !rest.is_empty() {
                let mut last = [1.0; WIDTH];
                last[..rest.len()].copy_from_slice(rest);
                self.corrected(simd, whole.len(), &last).store_slice(&mut last);
                last_out.copy_from_slice(&last[..rest.len()]);
            }
        });
    }

    #[inline(always)]
    fn corrected<S: Simd>(&self, simd: S, vector: usize, values: &[f32; WIDTH]) -> f32x8<S> {
        macro_rules! load {
            ($list:ident) => {
                f32x8::from_slice(simd, &self.$list[vector * WIDTH..][..WIDTH])
            };
        }
        let values = f32x8::from_slice(simd, values);
        let distances = if self.is_log { ln(values) } else { values } - load!(pivot);
        let moves = load!(shift) + load!(stretch) * load!(reach).min((-load!(reach)).max(distances));
        let corrected = if self.is_log { values * exp(moves) } else { values + moves };
        // With the value second, both x86 and Arm pass a NaN on.
        load!(max).min(load!(min).max(corrected))
    }

    /// Writes the first `len` values of each of a summary's rows, corrected.
    ///
    /// A stretch of logarithms moves the mean by more than the map says. A GPU sends only the summary, so that excess
    /// is taken as a log-normal's with the same band, on every engine alike.
    pub fn apply_to_summary(&self, summary: &Summary, rows: &mut [Vec<f32>; ROWS], len: usize) {
        summary.rows().into_iter().zip(&mut *rows).for_each(|(row, out)| self.apply(row, &mut out[..len]));
        let (low, high, [means, .., lowest, highest]) =
            (summary.row(Statistic::Q05), summary.row(Statistic::Q95), rows);
        for (place, &stretch) in
            self.stretch[..len].iter().enumerate().filter(|(_, it)| self.is_log && **it != 0.0)
        {
            let deviation = (high[place] / low[place]).ln() / BAND_DEVIATIONS;
            let mean = means[place] * (stretch * (1.0 + stretch) * deviation * deviation / 2.0).exp();
            means[place] = mean.max(lowest[place]).min(highest[place]);
        }
    }
}
