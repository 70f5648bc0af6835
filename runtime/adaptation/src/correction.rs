//! The map from the model's values to the corrected ones, for each step and channel.
//!
//! It is a shift, and a stretch about the model's median: of the value, or of its logarithm in a bundle that models
//! that. Values beyond the band may be moved further out. The map keeps the order of values, so it maps a summary's
//! quantiles just as it does the particles.

use fearless_simd::{Level, dispatch, f32x8, prelude::*};
use sbfm_math::{
    function::{exp, ln},
    summary::{ROWS, Summary},
};
use sbfm_wire::Statistic;

use crate::design::Design;

const WIDTH: usize = 8;
/// The width of a Gaussian's 5 to 95 % band, in deviations.
pub const BAND_DEVIATIONS: f32 = 3.29;

/// Values are stretched up to so many widths of the band from the median, and those beyond only move along. Otherwise,
/// widening a band that is far narrower than its tails would throw them out by orders of magnitude.
pub const STRETCHED_BANDS: f32 = 3.0;
/// A widening moves a logarithm by at most this, which is a factor of 20. The stretch that suits a band which has mostly
/// collapsed would otherwise multiply the few wide ones by millions.
const MOST_LOG_WIDENING: f32 = 3.0;

/// The values beyond one end of the band. Each moves by `furthest_move` times the square of how far it lies on the way
/// from that `edge` to the outermost particle, so that those near the band hardly move.
struct Tail {
    /// It is a distance from the pivot.
    edge: Vec<f32>,
    inverse_length: Vec<f32>,
    furthest_move: Vec<f32>,
}

/// Each list is [H, D], padded to whole vectors. A value x becomes x + `shift` + `stretch`·(x − `pivot`), where that
/// difference is held within ± `reach`.
pub struct Correction {
    pub shift: Vec<f32>,
    pub stretch: Vec<f32>,
    pub pivot: Vec<f32>,
    reach: Vec<f32>,
    /// Whether the lower and the upper tail are in use.
    pub has_tails: bool,
    tails: [Tail; 2],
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
            has_tails: false,
            tails: [(); 2].map(|()| Tail { edge: zeros(), inverse_length: zeros(), furthest_move: zeros() }),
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

    /// Moves the outermost values at `place` outwards, by `stretch` times their corrected distance from the median.
    ///
    /// Each of the `sides` is an end of the model's band, and the outermost particle beyond it.
    #[inline(always)]
    pub fn stretch_tails(&mut self, place: usize, sides: [[f32; 2]; 2], stretch: f32) {
        let (reach, most) = (self.reach[place], if self.is_log { MOST_LOG_WIDENING } else { f32::MAX });
        for (tail, side) in self.tails.iter_mut().zip(sides) {
            let [edge, end] = side.map(|it| if self.is_log { it.ln() } else { it } - self.pivot[place]);
            let corrected_end = end + self.stretch[place] * end.max(-reach).min(reach);
            let parts = [edge, 1.0 / (end - edge), (stretch * corrected_end).clamp(-most, most)];
            [tail.edge[place], tail.inverse_length[place], tail.furthest_move[place]] =
                if parts.iter().all(|part| part.is_finite()) { parts } else { [0.0; 3] };
        }
    }

    /// Writes the corrected values of a path's first steps, for as many as `out` has room.
    pub fn apply(&self, path: &[f32], out: &mut [f32]) {
        self.map(path, self.has_tails, out);
    }

    fn map(&self, path: &[f32], moves_tails: bool, out: &mut [f32]) {
        let tails = if moves_tails { &self.tails[..] } else { &[] };
        dispatch!(self.level, simd => {
            let ((whole, rest), (outs, last_out)) = (path[..out.len()].as_chunks(), out.as_chunks_mut::<WIDTH>());
            for (vector, (values, out)) in whole.iter().zip(outs).enumerate() {
                self.corrected(simd, tails, vector, values).store_slice(out);
            }
            if !rest.is_empty() {
                let mut last = [1.0; WIDTH];
                last[..rest.len()].copy_from_slice(rest);
                self.corrected(simd, tails, whole.len(), &last).store_slice(&mut last);
                last_out.copy_from_slice(&last[..rest.len()]);
            }
        });
    }

    #[inline(always)]
    fn corrected<S: Simd>(&self, simd: S, tails: &[Tail], vector: usize, values: &[f32; WIDTH]) -> f32x8<S> {
        macro_rules! load {
            ($list:expr) => {
                f32x8::from_slice(simd, &$list[vector * WIDTH..][..WIDTH])
            };
        }
        let values = f32x8::from_slice(simd, values);
        let distances = if self.is_log { ln(values) } else { values } - load!(self.pivot);
        let mut moves = load!(self.shift)
            + load!(self.stretch) * load!(self.reach).min((-load!(self.reach)).max(distances));
        for tail in tails {
            // The logarithm of zero is −∞, which a tail that is not in use would turn into NaN.
            let way = (distances.max(-1e37) - load!(tail.edge)) * load!(tail.inverse_length);
            let way = way.max(0.0).min(1.0);
            moves += load!(tail.furthest_move) * way * way;
        }
        let corrected = if self.is_log { values * exp(moves) } else { values + moves };
        // With the value second, both x86 and Arm pass a NaN on.
        load!(self.max).min(load!(self.min).max(corrected))
    }

    /// Writes the first `len` values of each of a summary's rows, corrected.
    ///
    /// A stretch of logarithms moves the mean by more than the map says. A GPU sends only the summary, so that excess
    /// is taken as a log-normal's with the same band, on every engine alike.
    pub fn apply_to_summary(&self, summary: &Summary, rows: &mut [Vec<f32>; ROWS], len: usize) {
        for (at, (row, out)) in summary.rows().into_iter().zip(&mut *rows).enumerate() {
            // A skewed forecast's mean may lie beyond the band, but it is no particle of a tail.
            self.map(row, self.has_tails && at != Statistic::Mean as usize, &mut out[..len]);
        }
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
