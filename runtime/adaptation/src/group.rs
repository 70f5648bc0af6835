//! The correction of one channel at one group of knots, and the evidence that each part of it is worth applying.
//!
//! The three parts are a bias, the [regression](crate::regression) and the [spread](crate::spread). All three are
//! always learnt. Each is applied only as far as it has helped forecasts whose truths had not yet come.

use bytemuck::{Pod, Zeroable};

use crate::{
    evidence::Evidence,
    knots::{LANES, Lanes},
    regression::{Lesson, Regression},
    running::Rates,
    spread::{MOST_LOG_REACH, Spread, miss},
    state::{State, numbers_of},
    whitener::{FADING, Whitener},
};

/// The width of a Gaussian's 5 to 95 % band in deviations, and its mean absolute error.
pub const BAND_DEVIATIONS: f32 = 3.29;
const MEAN_DEVIATIONS: f32 = 0.8;
/// An error counts only up to so many deviations. So little nearly fits the median, which a skewed forecast has right.
const ERROR_DEVIATIONS: f32 = 0.7;
/// The share of Gaussian errors within that, by which a clipped error is too small.
const UNCLIPPED_SHARE: f32 = 0.52;
/// The memories of the bias and the spread, and of the evidence and the regression.
const SHORT_MEMORY_HORIZONS: f32 = 96.0;
const LONG_MEMORY_HORIZONS: f32 = 512.0;
/// After one horizon, a bias is plain to see if it is so many times the mean error.
const PLAIN_BIAS: f32 = 3.0;
/// The widest few of the errors set the spread, so those from just after a change must fade so much faster.
const SPREAD_HASTE: f32 = 2.0;
/// After a change, the regression waits for so many horizons, and takes as many again to learn at its full rate.
const PAUSE_HORIZONS: f32 = 3.0;
/// The size of errors is watched over so many horizons.
const RECENT_HORIZONS: f32 = 1.5;
/// When the mean logarithm of their size has moved by the first, the plant may have changed. By the second, it has.
const SURPRISES: [f32; 2] = [0.7, 1.1];
/// An error below this share of the band counts as that, since its logarithm would otherwise be all noise.
const LEAST_REACH: f32 = 0.05;
const TINY: f32 = 1e-18;

/// One forecast at a group's knots, and what was made of it when it was new. All is in the networks' units.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Forecast {
    pub median: Lanes,
    /// The band's distances from the median.
    pub below: Lanes,
    pub above: Lanes,
    pub bias: Lanes,
    /// The error that the regression foretold.
    pub explained: Lanes,
    pub applied: Shares,
    /// The logarithm of the widening of the first knot's band that was learnt then.
    pub log_widening: f32,
}

/// How far each part of the correction is applied, from 0 to 1.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Shares {
    pub bias: f32,
    pub regression: f32,
    pub spread: f32,
}

impl Forecast {
    pub fn with_band(self, low: &Lanes, high: &Lanes) -> Self {
        let below = std::array::from_fn(|lane| (self.median[lane] - low[lane]).max(0.0));
        Self { below, above: std::array::from_fn(|lane| (high[lane] - self.median[lane]).max(0.0)), ..self }
    }

    #[inline(always)]
    pub fn shift(&self, lane: usize) -> f32 {
        self.applied.bias * self.bias[lane] + self.applied.regression * self.explained[lane]
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Learnt {
    bias: Lanes,
    /// The mean size of the errors that are left, and of the model's band.
    usual_error: Lanes,
    usual_band: Lanes,
    spread: Spread,
    for_bias: Evidence,
    for_regression: Evidence,
    for_spread: Evidence,
    shares: Shares,
    /// The horizons of cases since the plant last changed, and since the start.
    settled_horizons: f32,
    horizons: f32,
    /// The mean logarithm of the errors' size, lately and since the plant last changed.
    recent_size: f32,
    settled_size: f32,
}

impl Learnt {
    /// Returns 1 if the plant has ever changed, and 0 if not, with no jump between.
    #[inline(always)]
    fn has_changed(&self) -> f32 {
        (self.horizons - self.settled_horizons).clamp(0.0, 1.0)
    }

    /// Returns 1 soon after the plant has changed, and 0 once evidence has had time to gather. A change is reason
    /// enough to widen the band.
    #[inline(always)]
    fn unsettled(&self) -> f32 {
        self.has_changed() * (2.0 - 4.0 * self.settled_horizons / SHORT_MEMORY_HORIZONS).clamp(0.0, 1.0)
    }
}

pub struct Group {
    learnt: Learnt,
    regression: Regression,
    knots: f32,
    /// The cases in a horizon.
    overlap: f32,
}

/// How the answers that were given fared at each knot. All are NaN where there is no truth.
pub struct Outcome {
    pub errors: Lanes,
    /// 1 for a truth outside the band that was given.
    pub misses: Lanes,
    /// Each error's log-reach, against the model's own band.
    log_reaches: Lanes,
}

impl Group {
    pub fn new(knots: usize, features: usize, overlap: f32) -> Self {
        Self { learnt: Learnt::zeroed(), regression: Regression::new(features), knots: knots as f32, overlap }
    }

    pub fn shares(&self) -> Shares {
        self.learnt.shares
    }

    pub fn rates(&self) -> Rates {
        let paused =
            (2.0 - self.learnt.settled_horizons / PAUSE_HORIZONS).clamp(0.0, 1.0) * self.learnt.has_changed();
        Rates {
            centres: self.level_gain(),
            weight: 1.0 - paused,
            memory_cases: self.overlap * LONG_MEMORY_HORIZONS,
        }
    }

    /// Returns how fast a level is followed: quickly just after the plant has changed.
    fn level_gain(&self) -> f32 {
        (FADING / (self.overlap * self.learnt.settled_horizons.clamp(1.0, SHORT_MEMORY_HORIZONS))).min(0.5)
    }

    /// Makes the correction of a forecast with these medians.
    #[inline(always)]
    pub fn correct(&self, innovations: &[f32], median: Lanes) -> Forecast {
        let Learnt { bias, shares: applied, spread, .. } = &self.learnt;
        let explained = self.regression.foretell(innovations, &median).error;
        let log_widening = spread.log_widening(0);
        Forecast { median, bias: *bias, explained, applied: *applied, log_widening, ..Forecast::zeroed() }
    }

    /// Returns what is applied at a knot of its bias, of its gain and of the logarithm of its band's widening.
    #[inline(always)]
    pub fn applied_at(&self, lane: usize) -> [f32; 3] {
        let Learnt { bias, shares, spread, .. } = &self.learnt;
        let gain = self.regression.gains()[lane];
        [shares.bias * bias[lane], shares.regression * gain, shares.spread * spread.log_widening(lane)]
    }

    /// Scores a forecast as it was answered.
    #[inline(always)]
    pub fn judge(&self, forecast: &Forecast, truths: &Lanes) -> Outcome {
        let errors: Lanes =
            std::array::from_fn(|lane| truths[lane] - forecast.median[lane] - forecast.shift(lane));
        let log_reaches: Lanes = std::array::from_fn(|lane| {
            let half_band = if errors[lane] < 0.0 { forecast.below[lane] } else { forecast.above[lane] };
            // A forecast that is certain, as at a limit, and is right to within rounding, has not missed.
            let rounding = 4.0 * f32::EPSILON * truths[lane].abs() + TINY;
            (errors[lane].abs() / (half_band + rounding)).ln().clamp(-MOST_LOG_REACH, MOST_LOG_REACH)
        });
        let (spread, share) = (&self.learnt.spread, forecast.applied.spread);
        let misses = std::array::from_fn(|lane| {
            miss(
                log_reaches[lane]
                    - share * (spread.log_widening(lane) - spread.log_widening(0) + forecast.log_widening),
            )
        });
        Outcome { errors, misses, log_reaches }
    }

    /// Learns from a forecast whose truths have come. `miss_share` is the share of them that its band should not hold,
    /// or `None` if a single particle made it.
    #[inline(always)]
    pub fn learn(
        &mut self,
        forecast: &Forecast,
        Outcome { errors, log_reaches, .. }: &Outcome,
        (innovations, whitener): (&[f32], &Whitener),
        miss_share: Option<f32>,
    ) {
        let known = || (0..LANES).filter(|&lane| !errors[lane].is_nan());
        let share = known().count() as f32 / self.knots;
        if share == 0.0 {
            return;
        }
        for horizons in [&mut self.learnt.horizons, &mut self.learnt.settled_horizons] {
            *horizons = (*horizons + share / self.overlap).min(LONG_MEMORY_HORIZONS);
        }
        let foretold = self.regression.foretell(innovations, &forecast.median);
        let left: Lanes = std::array::from_fn(|lane| {
            errors[lane] + forecast.shift(lane) - self.learnt.bias[lane] - foretold.error[lane]
        });
        self.notice_change(errors, log_reaches, miss_share.is_some(), share);

        let (gain, learnt) = (self.level_gain(), &mut self.learnt);
        if let Some(miss_share) = miss_share {
            let haste = SPREAD_HASTE.min(SHORT_MEMORY_HORIZONS / learnt.settled_horizons).max(1.0);
            learnt.spread.learn(
                log_reaches,
                (haste * gain).min(0.5) * share,
                miss_share,
                learnt.horizons.min(256.0),
                self.overlap,
            );
            let excess = known().map(|lane| miss(log_reaches[lane]) - miss_share).sum::<f32>() / self.knots;
            learnt.for_spread.add(excess, share, self.overlap, self.overlap * LONG_MEMORY_HORIZONS);
            let trust = learnt.for_spread.trust(miss_share * (1.0 - miss_share) * self.overlap.powi(2));
            learnt.shares.spread = trust.max(learnt.unsettled() * learnt.spread.widens());
        }

        let mut lesson = Lesson { innovations, foretold, errors: [0.0; LANES], weights: [0.0; LANES] };
        let mut deviations = [f32::NAN; LANES];
        for lane in known() {
            let is_first = learnt.usual_error[lane] == 0.0;
            let (usual, size) = (&mut learnt.usual_error[lane], left[lane].abs() + TINY);
            *usual += if is_first { size } else { gain * (size.min(10.0 * *usual) - *usual) };
            let band = forecast.below[lane] + forecast.above[lane];
            let widening = learnt.spread.log_widening(lane).exp() / BAND_DEVIATIONS;
            let own = if miss_share.is_some() { band * widening } else { *usual / MEAN_DEVIATIONS };
            deviations[lane] = own + 0.05 * *usual;
            // The weight of one over the model's band, and not over its square, is that of the energy score.
            let usual_band = &mut learnt.usual_band[lane];
            *usual_band +=
                if is_first { band } else { gain * (band.min(10.0 * *usual_band + TINY) - *usual_band) };
            lesson.weights[lane] = (1.25 * *usual_band + TINY) / (band + 0.25 * *usual_band + TINY);
            lesson.errors[lane] = bounded(left[lane], ERROR_DEVIATIONS * deviations[lane]);
            learnt.bias[lane] += (gain * lesson.weights[lane]).min(0.5) * lesson.errors[lane];
        }
        self.regression.learn(&lesson, whitener, share, self.rates());
        self.weigh(forecast, errors, &deviations);
    }

    /// Forgets the bias and the spread, with their evidence, as far as the errors have lately changed in size.
    #[inline(always)]
    fn notice_change(&mut self, errors: &Lanes, log_reaches: &Lanes, has_band: bool, share: f32) {
        let (gain, learnt) = (self.level_gain(), &mut self.learnt);
        let size = |lane: usize| match has_band {
            true => log_reaches[lane].max(learnt.settled_size + LEAST_REACH.ln()),
            false => (errors[lane].abs() + LEAST_REACH * learnt.usual_error[lane] + TINY).ln(),
        };
        let size =
            (0..LANES).filter(|&lane| !errors[lane].is_nan()).map(size).sum::<f32>() / (share * self.knots);
        let first_gain = share / (learnt.horizons * self.overlap);
        learnt.recent_size +=
            (share / (RECENT_HORIZONS * self.overlap)).max(first_gain) * (size - learnt.recent_size);
        learnt.settled_size += (share * gain / FADING).max(first_gain) * (size - learnt.settled_size);
        let surprise =
            ((learnt.recent_size - learnt.settled_size).abs() - SURPRISES[0]) / (SURPRISES[1] - SURPRISES[0]);
        let kept = (1.0 - surprise).clamp(0.0, 1.0).max(1.0 / learnt.settled_horizons.max(1.0));
        learnt.settled_horizons *= kept;
        learnt.for_spread.fade(kept * kept);
        // Errors also shrink when the bias has caught up, which is no evidence against it.
        learnt.for_bias.fade(if learnt.recent_size > learnt.settled_size { kept * kept } else { 1.0 });
    }

    /// Adds to the evidence for the bias and the regression: the multiple of each that would have been best.
    #[inline(always)]
    fn weigh(&mut self, forecast: &Forecast, errors: &Lanes, deviations: &Lanes) {
        let Learnt { for_bias, for_regression, shares, .. } = &mut self.learnt;
        let parts = [
            (for_bias, &mut shares.bias, &forecast.bias, forecast.applied.bias),
            (for_regression, &mut shares.regression, &forecast.explained, forecast.applied.regression),
        ];
        for (evidence, share, shifts, applied) in parts {
            let (mut gain, mut weight) = (0.0, 0.0);
            for lane in (0..LANES).filter(|&lane| !errors[lane].is_nan()) {
                let (shift, error) = (shifts[lane] / deviations[lane], errors[lane] / deviations[lane]);
                // A shift of many deviations counts as one of a few, or one wild case would outweigh all others.
                let part = shift / (1.0 + shift * shift / 9.0);
                gain += part * (bounded(error, ERROR_DEVIATIONS.max(shift.abs())) + applied * shift);
                weight += part * shift;
            }
            evidence.add(gain, weight, self.overlap, self.overlap * LONG_MEMORY_HORIZONS);
            *share = evidence.ratio().clamp(0.0, 1.0) * evidence.trust(self.knots * self.overlap.powi(2));
        }
        self.learnt.shares.bias = self.learnt.shares.bias.max(self.plain_share());
    }

    /// Returns the share of the bias that chance could not explain, even if each horizon were a single case. After a
    /// large step this is known a horizon or two before any corrected forecast has met its truth.
    #[inline(always)]
    fn plain_share(&self) -> f32 {
        let Learnt { bias, usual_error, settled_horizons, .. } = &self.learnt;
        let squares: f32 =
            bias.iter().zip(usual_error).map(|(bias, usual)| (bias / (usual + TINY)).powi(2)).sum();
        (1.0 - PLAIN_BIAS.powi(2) * self.knots / (squares * settled_horizons.min(SHORT_MEMORY_HORIZONS)))
            .max(0.0)
    }
}

/// Holds an error within ± `most`, and makes up for what that takes from usual ones.
#[inline(always)]
fn bounded(error: f32, most: f32) -> f32 {
    error.max(-most).min(most) / UNCLIPPED_SHARE
}

impl State for Group {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32])) {
        visit(numbers_of(&mut self.learnt));
        self.regression.visit(visit);
    }
}
