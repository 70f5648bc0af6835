//! Turns features into their innovations: the part of each that those before it do not foretell.
//!
//! Innovations are uncorrelated, so a regression on them learns each weight apart, at no cost of inverting a matrix.
//! The best weight of an innovation also does not depend on whether later ones are known. One set of weights
//! therefore suits an episode of any age.

use bytemuck::{Pod, Zeroable};

use crate::{
    features::MOST_FEATURES,
    state::{State, mapped, numbers},
};

/// An innovation is held within so many of its deviations, which bounds what a wild sample can do.
pub const CLIP_DEVIATIONS: f32 = 5.0;
/// The nth case moves an estimate by this over n. Above 1, early cases fade, which were whitened badly.
pub const FADING: f32 = 2.0;
/// Estimates start as if so many cases had shown no relation.
pub const PRIOR_CASES: f32 = 32.0;
/// An innovation below this share of its feature's variance is rounding.
const ROUNDING_SHARE: f32 = 1e-6;
const LEAST_VARIANCE: f32 = 1e-24;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Feature {
    cases: f32,
    /// It stays zero unless the feature is a level.
    mean: f32,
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
}

/// The running mean of squares, which one wild value can raise only by a bounded factor.
pub fn follow_square(mean: &mut f32, value: f32, gain: f32) {
    let most = if *mean > LEAST_VARIANCE { 4.0 * CLIP_DEVIATIONS.powi(2) * *mean } else { f32::MAX };
    *mean += gain * ((value * value).min(most) - *mean);
}

impl Whitener {
    pub fn new(features: usize, levels: usize) -> Self {
        Self { features: mapped(features), weights: mapped(features * (features - 1) / 2), levels }
    }

    /// Replaces the first features by their innovations.
    #[inline(always)]
    pub fn whiten(&self, values: &mut [f32]) {
        values.iter_mut().zip(&self.features).for_each(|(value, feature)| *value -= feature.mean);
        sweep(values, &self.weights, self.features.len(), |place, value| self.features[place].clipped(value));
    }

    /// Gives an innovation over its variance, which is how far an error of 1 should move its weight.
    #[inline(always)]
    pub fn pull(&self, place: usize, innovation: f32) -> f32 {
        let usual = self.features[place].usual_square();
        innovation / usual.max((innovation / CLIP_DEVIATIONS).powi(2))
    }

    /// Learns from the first features, and overwrites them. `level_gain` is how fast the levels' means follow.
    #[inline(always)]
    pub fn learn(&mut self, values: &mut [f32], level_gain: f32, memory_cases: f32) {
        for (place, (feature, value)) in self.features.iter_mut().zip(&mut *values).enumerate() {
            feature.cases = (feature.cases + 1.0).min(memory_cases);
            if place < self.levels {
                let most = if feature.variance > 0.0 { CLIP_DEVIATIONS * feature.variance.sqrt() } else { f32::MAX };
                feature.mean += level_gain.max(1.0 / feature.cases) * (*value - feature.mean).max(-most).min(most);
            }
            *value -= feature.mean;
            follow_square(&mut feature.variance, *value, (FADING / feature.cases).min(1.0));
        }
        sweep(values, &self.weights, self.features.len(), |place, value| {
            let feature = &mut self.features[place];
            follow_square(&mut feature.innovation_variance, value, (FADING / feature.cases).min(1.0));
            feature.clipped(value)
        });
        // The step is divided by the leverage too, so that no weight can overshoot.
        let (mut leverage, mut steps) = (0.0, [0.0; MOST_FEATURES]);
        for (place, (step, &value)) in steps.iter_mut().zip(&*values).enumerate() {
            *step = value * FADING / (self.features[place].cases + PRIOR_CASES + FADING * leverage);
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
    }
}
