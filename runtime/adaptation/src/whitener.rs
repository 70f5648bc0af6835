//! Turns features into their innovations: the part of each that those before it do not foretell.
//!
//! Innovations are uncorrelated, so a regression on them learns each weight apart, at no cost of inverting a matrix.
//! The best weight of an innovation also does not depend on whether later ones are known. One set of weights
//! therefore suits an episode of any age.

use bytemuck::{Pod, Zeroable};

use crate::{
    features::MOST_FEATURES,
    running::{CLIP_DEVIATIONS, Centre, LEAST_VARIANCE, Rates, follow_square},
    state::{State, mapped, numbers, numbers_of},
};

/// The nth case moves an estimate by this over n. Above 1, early cases fade, which were whitened badly.
pub const FADING: f32 = 2.0;
/// Estimates start as if so many cases had shown no relation.
const PRIOR_CASES: f32 = 32.0;
/// The sum of n innovations' squares, each over its variance, seldom passes the first plus n times the second.
const USUAL_SQUARES: [f32; 2] = [10.0, 2.0];
/// The first cases set the scale by which later ones are clipped, so a wild value among them is not bounded. For so
/// many cases, variances that are so many times the recent squares are taken to be of that kind.
const YOUNG_CASES: f32 = 1024.0;
const POISONED_RATIO: f32 = 300.0;
const RECENT_CASES: f32 = 32.0;
/// A change that is so many times nearly all others in its context is a spike.
const SPIKE_RATIO: f32 = 20.0;
/// An innovation below this share of its feature's variance is rounding.
const ROUNDING_SHARE: f32 = 1e-6;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Feature {
    cases: f32,
    /// It stays zero unless the feature is a level.
    centre: Centre,
    innovation_variance: f32,
    variance: f32,
}

impl Feature {
    fn usual_square(&self) -> f32 {
        self.innovation_variance + ROUNDING_SHARE * self.variance + LEAST_VARIANCE
    }

    #[inline(always)]
    fn clipped(&self, innovation: f32) -> f32 {
        let most = CLIP_DEVIATIONS * self.usual_square().sqrt();
        innovation.max(-most).min(most)
    }
}

pub struct Whitener {
    features: Vec<Feature>,
    /// For each innovation in turn, how much of it each later feature holds.
    weights: Vec<f32>,
    levels: usize,
    /// The recent mean logarithm of the sum of the squares of the features that are changes.
    recent_log_squares: f32,
}

impl Whitener {
    pub fn new(features: usize, levels: usize) -> Self {
        Self {
            features: mapped(features),
            weights: mapped(features * (features - 1) / 2),
            levels,
            recent_log_squares: 0.0,
        }
    }

    /// Replaces the first features by their innovations.
    #[inline(always)]
    pub fn whiten(&self, values: &mut [f32]) {
        values.iter_mut().zip(&self.features).for_each(|(value, feature)| *value -= feature.centre.mean);
        sweep(values, &self.weights, self.features.len(), |place, value| self.features[place].clipped(value));
    }

    /// Gives an innovation over its variance, which is how far an error of 1 should move its weight.
    #[inline(always)]
    pub fn pull(&self, place: usize, innovation: f32) -> f32 {
        let usual = self.features[place].usual_square();
        innovation / usual.max((innovation / CLIP_DEVIATIONS).powi(2))
    }

    /// Returns how much a case counts: less than 1 if its innovations are larger than usual ones can be together.
    #[inline(always)]
    pub fn weight(&self, innovations: &[f32]) -> f32 {
        let squares: f32 = innovations.iter().enumerate().map(|(place, &it)| it * self.pull(place, it)).sum();
        ((USUAL_SQUARES[0] + USUAL_SQUARES[1] * innovations.len() as f32) / squares).min(1.0).powi(2)
    }

    /// Whether these features hold a spike, while there are too few cases to bound it.
    pub fn fears(&self, values: &[f32]) -> bool {
        let changes = || values.iter().skip(self.levels).map(|value| value.abs());
        let largest = || changes().fold(0.0, f32::max);
        // A spike makes two large changes.
        self.features[0].cases < RECENT_CASES && changes().count() > 2 && {
            let least = largest() / SPIKE_RATIO;
            (1..=2).contains(&changes().filter(|&change| change > least).count())
        }
    }

    /// Whether a wild value among the first cases has set the variances, so that it is best to start afresh.
    pub fn is_poisoned(&self) -> bool {
        let variance: f32 = self.features[self.levels..].iter().map(|feature| feature.variance).sum();
        let cases = self.features[self.features.len() - 1].cases;
        (RECENT_CASES..YOUNG_CASES).contains(&cases)
            && variance > POISONED_RATIO * self.recent_log_squares.exp()
    }

    /// Learns from the first features, and replaces them by their innovations.
    #[inline(always)]
    pub fn learn(&mut self, values: &mut [f32], rates: Rates) {
        if let (true, Some(last)) = (values.len() == self.features.len(), self.features.last()) {
            let squares = values[self.levels..]
                .iter()
                .map(|value| value * value)
                .sum::<f32>()
                .clamp(LEAST_VARIANCE, f32::MAX);
            self.recent_log_squares +=
                (squares.ln() - self.recent_log_squares) / (last.cases + 1.0).min(RECENT_CASES);
        }
        let gain = |feature: &Feature| rates.weight * (FADING / feature.cases).min(1.0);
        for (place, (feature, value)) in self.features.iter_mut().zip(&mut *values).enumerate() {
            feature.cases = (feature.cases + 1.0).min(rates.memory_cases);
            if place < self.levels {
                feature.centre.follow(
                    *value - feature.centre.mean,
                    feature.variance,
                    rates.centres.max(1.0 / feature.cases),
                );
            }
            *value -= feature.centre.mean;
            let gain = gain(feature);
            follow_square(&mut feature.variance, *value, gain);
        }
        sweep(values, &self.weights, self.features.len(), |place, value| {
            let (gain, feature) = (gain(&self.features[place]), &mut self.features[place]);
            follow_square(&mut feature.innovation_variance, value, gain);
            feature.clipped(value)
        });
        // The step is divided by the leverage too, so that no weight can overshoot.
        let (rate, mut leverage, mut steps) =
            (FADING * rates.weight * self.weight(values), 0.0, [0.0; MOST_FEATURES]);
        for (place, (step, &value)) in steps.iter_mut().zip(&*values).enumerate() {
            // A feature's first values have no earlier ones to bound them.
            let cases = self.features[place].cases;
            *step = if cases > FADING { value * rate / (cases + PRIOR_CASES + rate * leverage) } else { 0.0 };
            leverage += value * self.pull(place, value);
        }
        let mut start = 0;
        for (place, &value) in values.iter().enumerate() {
            let (pull, later) = (self.pull(place, value), &steps[place + 1..values.len()]);
            self.weights[start..].iter_mut().zip(later).for_each(|(weight, step)| *weight += pull * step);
            start += self.features.len() - place - 1;
        }
    }
}

/// Takes from each of the first of `count` features what the earlier ones foretell. `settle` makes the rest an innovation.
#[inline(always)]
fn sweep(values: &mut [f32], mut weights: &[f32], count: usize, mut settle: impl FnMut(usize, f32) -> f32) {
    for place in 0..values.len() {
        let innovation = settle(place, values[place]);
        values[place] = innovation;
        values[place + 1..].iter_mut().zip(weights).for_each(|(value, weight)| *value -= weight * innovation);
        weights = &weights[count - place - 1..];
    }
}

impl State for Whitener {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32])) {
        visit(numbers(&mut self.features));
        visit(&mut self.weights);
        visit(numbers_of(&mut self.recent_log_squares));
    }
}
