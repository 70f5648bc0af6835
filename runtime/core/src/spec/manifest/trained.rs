//! `[trained]`: the loop that a bundle's networks were trained for.

use std::{collections::BTreeMap, ops::RangeInclusive};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Channels, Transform};

/// Unless its range is stated, a channel was trained on values within so many of its `scale` from its `mean`.
const USUAL_SCALES: f32 = 6.0;
/// A sample is implausible if it lies so many widths of the training range beyond that.
const PLAUSIBLE_SPANS: f32 = 10.0;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Trained {
    /// The time from one sample to the next.
    pub period_s: Option<f64>,
    /// For a policy: the ticks from an observation to the first action of its plan that takes effect.
    pub delay_ticks: Option<u32>,
    /// The solver steps and re-noise levels that are sound, besides those that the manifest runs with.
    pub prior_steps: Vec<usize>,
    pub update_steps: Vec<usize>,
    pub renoise: Vec<f32>,
    /// Each named channel's usual error in a forecast one tick ahead, which an encoding must resolve.
    pub spread: BTreeMap<String, f32>,
    /// The least and the greatest sample of each named observed channel.
    pub range: BTreeMap<String, [f32; 2]>,
}

impl Trained {
    /// Returns an observed channel's range in training: the stated one, or else one that its normalisation suggests.
    pub fn usual_range(&self, observed: &Channels, channel: usize) -> Option<RangeInclusive<f32>> {
        let end = |scales: f32| {
            let value = observed.mean(channel) + scales * observed.scale(channel);
            if observed.transform == Transform::Log { value.exp() } else { value }
        };
        let suggested = observed.is_normalised(channel).then(|| [end(-USUAL_SCALES), end(USUAL_SCALES)]);
        self.range.get(&observed.names[channel]).copied().or(suggested).map(|[least, most]| least..=most)
    }

    /// Returns the range outside which a sample is a glitch unless it lasts, if that of training is stated.
    pub fn plausible_range(&self, observed: &Channels, channel: usize) -> Option<RangeInclusive<f32>> {
        let &[least, most] =
            self.range.get(&observed.names[channel]).filter(|_| observed.shape.is_empty())?;
        Some(match observed.transform {
            Transform::None => {
                let margin = PLAUSIBLE_SPANS * (most - least).max(observed.scale(channel));
                least - margin..=most + margin
            }
            Transform::Log => {
                let ratio = (most / least).max(observed.scale(channel).exp()).powf(PLAUSIBLE_SPANS);
                least / ratio..=most * ratio
            }
        })
    }

    pub(super) fn validate(&self, observed: &Channels) -> Result<()> {
        for (name, [least, most]) in &self.range {
            ensure!(
                observed.position(name).is_some(),
                "`range` names `{name}`, which is no observed channel"
            );
            ensure!(least <= most, "the `range` of `{name}` must be its least value and then its greatest");
        }
        ensure!(self.period_s.is_none_or(|s| s.is_normal() && s > 0.0), "`period_s` must be above 0");
        ensure!(self.delay_ticks != Some(0), "`delay_ticks` must be at least 1");
        ensure!(self.spread.values().all(|&spread| spread > 0.0), "each `spread` must be above 0");
        Ok(())
    }
}
