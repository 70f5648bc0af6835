//! A running ratio of two sums with its standard error, for cases whose errors overlap in time.

use bytemuck::{Pod, Zeroable};

/// A ratio counts as evidence once it is so many standard errors from zero.
const DEVIATIONS: f32 = 2.5;

/// Estimates Σ`gain` / Σ`weight`.
///
/// Forecasts that are less than a horizon apart share their truths. The variance is therefore the long-run one, in
/// which each case's departure from the ratio is also multiplied by those of the cases before it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Evidence {
    gain: f32,
    weight: f32,
    cases: f32,
    variance: f32,
    /// The sum of the departures, fading over two horizons.
    trail: f32,
}

impl Evidence {
    /// Adds a case. `overlap` is the number of cases in a horizon, and `memory` the number over which one fades.
    pub fn add(&mut self, gain: f32, weight: f32, overlap: f32, memory: f32) {
        self.fade(1.0 - 1.0 / memory);
        (self.gain, self.weight, self.cases) = (self.gain + gain, self.weight + weight, self.cases + 1.0);
        let departure = gain - self.ratio() * weight;
        self.trail = self.trail * (1.0 - 0.5 / overlap) + departure;
        self.variance += departure * (2.0 * self.trail - departure);
    }

    /// Leaves every case so far with this share of its weight.
    pub fn fade(&mut self, share: f32) {
        (self.gain, self.weight, self.cases) = (self.gain * share, self.weight * share, self.cases * share);
        (self.variance, self.trail) = (self.variance * share * share, self.trail * share);
    }

    pub fn is_empty(&self) -> bool {
        self.weight < f32::MIN_POSITIVE
    }

    pub fn ratio(&self) -> f32 {
        if self.is_empty() { 0.0 } else { self.gain / self.weight }
    }

    /// Returns the ratio's standard error.
    ///
    /// A few cases may agree by chance, so the variance starts as that of one horizon of cases that all err alike.
    /// `alike` is that variance over the weight of a usual case.
    pub fn error(&self, alike: f32) -> f32 {
        match self.is_empty() {
            true => f32::MAX,
            false => (self.variance.max(0.0) + alike * self.weight / self.cases).sqrt() / self.weight,
        }
    }

    /// Returns 0 while the ratio could be chance, and rises smoothly towards 1 from there.
    pub fn trust(&self, alike: f32) -> f32 {
        (1.0 - (DEVIATIONS * self.error(alike) / self.ratio()).powi(2)).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use sbfm_math::noise::{Noise, Purpose};

    use super::*;

    /// Each case is the mean of 16 normal values that it shares with its neighbours, and so has a deviation of 0.25.
    fn after_overlapping_cases(seed: u64, mean: f32) -> Evidence {
        let (mut evidence, mut values) = (Evidence::zeroed(), vec![0.0; 4015]);
        Noise::new(seed).fill(Purpose::Check, 0, 0, &mut values);
        values.windows(16).for_each(|it| evidence.add(mean + it.iter().sum::<f32>() / 16.0, 1.0, 16.0, 1e9));
        evidence
    }

    #[test]
    fn the_error_is_that_of_the_independent_values_and_not_of_the_cases() {
        for seed in 0..20 {
            let evidence = after_overlapping_cases(seed, 0.0);
            assert!((0.7..1.2).contains(&(evidence.error(0.0) * 4000f32.sqrt())), "seed {seed}");
            assert!(
                evidence.trust(16.0) < 0.7 && after_overlapping_cases(seed, 0.4).trust(16.0) > 0.95,
                "seed {seed}"
            );
        }
    }
}
