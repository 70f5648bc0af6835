//! What the adaptation must know of a bundle and its loop.

use std::ops::RangeInclusive;

/// A value that is further than this from the networks' zero counts as unknown, since its square would overflow.
const MOST_NORMALISED: f32 = 1e16;

#[derive(Clone, Default)]
pub struct Design {
    /// Whether forecasts are corrected. If not, they are only judged.
    pub learns: bool,
    pub history: usize,
    pub horizon: usize,
    /// The ticks from one plan to the next.
    pub plan_ticks: usize,
    /// The steps at the front of a forecast that answers are made of.
    pub answered_steps: usize,
    /// For so many ticks a wild sample counts as a glitch, and a missing one does not make its channel blind.
    pub max_gap_ticks: usize,
    /// The points of the observations' grid, and the channels at each.
    pub points: usize,
    pub inputs: Vec<Input>,
    /// The values in one step of a particle.
    pub step_values: usize,
    pub is_log: bool,
    /// The particles' channels that forecast an observed one.
    pub outputs: Vec<Output>,
    /// The places in a step of the particles' channels that do not.
    pub unobserved: Vec<usize>,
}

/// An observed channel.
#[derive(Clone)]
pub struct Input {
    /// A sample outside this is missing.
    pub limits: RangeInclusive<f32>,
    /// The range of training, if it is known.
    pub usual: Option<RangeInclusive<f32>>,
    /// A sample outside this is missing until it has lasted.
    pub plausible: Option<RangeInclusive<f32>>,
    /// The networks see the sample over its running level. The ranges are then those of that ratio.
    pub is_relative: bool,
}

/// A channel of the particles that forecasts an observed one.
#[derive(Clone)]
pub struct Output {
    /// Its place among the particles' channels, and among the observed ones.
    pub channel: usize,
    pub input: usize,
    pub mean: f32,
    pub scale: f32,
    pub limits: RangeInclusive<f32>,
}

impl Design {
    /// Returns the place of an output in one step of a particle.
    pub(crate) fn column(&self, output: &Output, point: usize) -> usize {
        point * (self.step_values / self.points) + output.channel
    }

    /// Returns the place of an input in a sample.
    pub(crate) fn place(&self, input: usize, point: usize) -> usize {
        point * self.inputs.len() + input
    }

    /// Converts a value to the networks' units. It gives NaN for one that has none.
    #[inline(always)]
    pub(crate) fn normalised(&self, output: &Output, value: f32) -> f32 {
        let value = if !self.is_log {
            value
        } else if value > 0.0 {
            value.ln()
        } else {
            f32::NAN
        };
        Some((value - output.mean) / output.scale)
            .filter(|it| it.abs() <= MOST_NORMALISED)
            .unwrap_or(f32::NAN)
    }

    pub(crate) fn physical(&self, output: &Output, normalised: f32) -> f32 {
        let value = normalised * output.scale + output.mean;
        if self.is_log { value.exp() } else { value }
    }
}
