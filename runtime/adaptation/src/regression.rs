//! What the context and the model's own median still say of its error, for one group of knots.
//!
//! The median is one more feature, and differs from knot to knot. It is made an innovation like the others, by a
//! second regression that foretells it. Its weight is the correction of the model's gain.

use bytemuck::{Pod, Zeroable};

use crate::{
    knots::{LANES, Lanes},
    running::{CLIP_DEVIATIONS, Centre, Rates, follow_square},
    state::{State, mapped, numbers, numbers_of},
    whitener::{FADING, Whitener},
};

/// The weights start as if so many cases had shown no relation.
const PRIOR_CASES: f32 = 100.0;
/// An error counts only up to so many of the deviations that errors have had in the long run.
const MOST_ERROR_DEVIATIONS: f32 = 2.5;

/// One innovation's weights.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Weights {
    for_error: Lanes,
    for_median: Lanes,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Median {
    centres: [Centre; LANES],
    innovation_variance: Lanes,
    gain: Lanes,
    /// The mean square of the errors that were learnt from, which bounds those of a burst.
    error_variance: Lanes,
    cases: Lanes,
}

pub struct Regression {
    weights: Vec<Weights>,
    /// For each innovation, the cases in which it was known, as were the truths.
    cases: Vec<f32>,
    median: Median,
}

/// What the regression makes of one forecast.
pub struct Foretold {
    pub error: Lanes,
    /// The innovation of the model's median.
    pub median: Lanes,
}

/// One case, as the regression learns from it.
pub struct Lesson<'a> {
    pub innovations: &'a [f32],
    pub foretold: Foretold,
    /// What is left of each error, bounded.
    pub errors: Lanes,
    /// How much each error counts, which is about 1, or 0 if its truth is not known.
    pub weights: Lanes,
}

impl Regression {
    pub fn new(features: usize) -> Self {
        Self { weights: mapped(features), cases: mapped(features), median: Median::zeroed() }
    }

    pub fn gains(&self) -> &Lanes {
        &self.median.gain
    }

    #[inline(always)]
    pub fn foretell(&self, innovations: &[f32], medians: &Lanes) -> Foretold {
        let (mut error, mut median) = ([0.0; LANES], *medians);
        for (weights, innovation) in self.weights.iter().zip(innovations) {
            for lane in 0..LANES {
                error[lane] += weights.for_error[lane] * innovation;
                median[lane] -= weights.for_median[lane] * innovation;
            }
        }
        for lane in 0..LANES {
            median[lane] -= self.median.centres[lane].mean;
            error[lane] += self.median.gain[lane] * self.clipped(lane, median[lane]);
        }
        Foretold { error, median }
    }

    /// A lane past the last knot has NaN for its median, and gets a finite value here.
    #[inline(always)]
    fn clipped(&self, lane: usize, median_innovation: f32) -> f32 {
        let most = CLIP_DEVIATIONS * self.median.innovation_variance[lane].sqrt();
        median_innovation.max(-most).min(most)
    }

    /// Learns from a case, in which `share` is the share of the knots that have a truth.
    #[inline(always)]
    pub fn learn(&mut self, lesson: &Lesson, whitener: &Whitener, share: f32, rates: Rates) {
        let Lesson { innovations, foretold, errors, weights } = lesson;
        let (weight, memory_cases) = (rates.weight * whitener.weight(innovations), rates.memory_cases);
        let rate = |cases: f32| FADING * weight / (cases + PRIOR_CASES);
        let mut leverage = 0.0;
        for (place, (cases, &innovation)) in self.cases.iter_mut().zip(*innovations).enumerate() {
            *cases = (*cases + share).min(memory_cases);
            leverage += rate(*cases) * innovation * whitener.pull(place, innovation);
        }
        let (mut error_steps, mut median_steps) = ([0.0; LANES], [0.0; LANES]);
        for lane in (0..LANES).filter(|&lane| weights[lane] > 0.0) {
            let cases = (self.median.cases[lane] + 1.0).min(memory_cases);
            self.median.cases[lane] = cases;
            if cases == 1.0 {
                self.median.centres[lane].mean += foretold.median[lane];
                continue;
            }
            let gain = rates.weight * (FADING / cases).min(1.0);
            follow_square(&mut self.median.innovation_variance[lane], foretold.median[lane], gain);
            let innovation = self.clipped(lane, foretold.median[lane]);
            let pull = rate(cases) * innovation / (self.median.innovation_variance[lane] + f32::MIN_POSITIVE);
            follow_square(&mut self.median.error_variance[lane], errors[lane], gain);
            let most = MOST_ERROR_DEVIATIONS * self.median.error_variance[lane].sqrt();
            error_steps[lane] = errors[lane].max(-most).min(most) * weights[lane]
                / (1.0 + weights[lane] * (leverage + pull * innovation));
            median_steps[lane] = innovation / (1.0 + leverage + rates.centres);
            self.median.gain[lane] += pull * error_steps[lane];
            let (variance, gain) =
                (self.median.innovation_variance[lane], rates.centres / (1.0 + leverage + rates.centres));
            self.median.centres[lane].follow(foretold.median[lane], variance, gain);
        }
        for (place, (weights, &innovation)) in self.weights.iter_mut().zip(*innovations).enumerate() {
            let pull = rate(self.cases[place]) * whitener.pull(place, innovation);
            for lane in 0..LANES {
                weights.for_error[lane] += pull * error_steps[lane];
                weights.for_median[lane] += pull * median_steps[lane];
            }
        }
    }
}

impl State for Regression {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32])) {
        visit(numbers(&mut self.weights));
        visit(&mut self.cases);
        visit(numbers_of(&mut self.median));
    }
}
