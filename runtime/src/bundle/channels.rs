//! The channels of an observation or a particle: names, units, limits and normalisation.

use std::{collections::HashSet, ops::RangeInclusive};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Image;
use crate::limits;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Transform {
    #[default]
    None,
    Log,
}

/// What the context holds for the ticks before the episode.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Padding {
    #[default]
    Zeros,
    /// The first observation.
    Repeat,
}

/// The `[observation]` or the `[particle]` table. Networks see (transform(value) − mean) / scale.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Channels {
    #[serde(rename = "channels")]
    pub names: Vec<String>,
    units: Vec<String>,
    pub transform: Transform,
    mean: Vec<f32>,
    scale: Vec<f32>,
    min: Vec<f32>,
    max: Vec<f32>,

    pub(super) history: usize,
    pub padding: Padding,
    pub images: Vec<Image>,
    /// Normalised observations are held within ± this.
    clip: Option<f32>,

    pub(super) horizon: usize,
    /// Particles whose 5 to 95 % band is on average narrower than this have collapsed.
    pub min_spread: Option<f32>,
    /// The channels that drive the plant.
    pub actions: Vec<String>,
}

impl Channels {
    pub fn count(&self) -> usize {
        self.names.len()
    }

    /// The values of all of a tick's images.
    pub fn image_values(&self) -> usize {
        self.images.iter().map(Image::values).sum()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known == name)
    }

    pub fn unit(&self, channel: usize) -> &str {
        self.units.get(channel).map_or("", String::as_str)
    }

    pub fn mean(&self, channel: usize) -> f32 {
        self.mean.get(channel).copied().unwrap_or(0.0)
    }

    pub fn scale(&self, channel: usize) -> f32 {
        self.scale.get(channel).copied().unwrap_or(1.0)
    }

    /// The physical value that the networks see as zero.
    pub fn typical(&self, channel: usize) -> f32 {
        match self.transform {
            Transform::None => self.mean(channel),
            Transform::Log => self.mean(channel).exp(),
        }
    }

    /// The physical values that are believed. It never holds a non-finite one.
    pub fn range(&self, channel: usize) -> RangeInclusive<f32> {
        let min = self.min.get(channel).map_or(f32::MIN, |min| min.max(f32::MIN));
        min..=self.max.get(channel).map_or(f32::MAX, |max| max.min(f32::MAX))
    }

    /// A physical value in the networks' units, or `None` if it is not believed.
    pub fn normalise(&self, channel: usize, value: f32) -> Option<f32> {
        let transformed = match self.transform {
            Transform::None => value,
            Transform::Log => value.ln(),
        };
        let clip = self.clip.unwrap_or(f32::INFINITY);
        let normalised = ((transformed - self.mean(channel)) / self.scale(channel)).clamp(-clip, clip);
        (self.range(channel).contains(&value) && normalised.is_finite()).then_some(normalised)
    }

    /// The value, or NaN if it is not believed.
    pub fn believed(&self, channel: usize, value: f32) -> f32 {
        self.normalise(channel, value).map_or(f32::NAN, |_| value)
    }

    pub(super) fn validate_as_observation(&self) -> Result<()> {
        ensure!(self.history > 0, "`history` must be at least 1 tick");
        let misplaced = self.horizon > 0 || self.min_spread.is_some() || !self.actions.is_empty();
        ensure!(!misplaced, "`horizon`, `min_spread` and `actions` belong in [particle]");
        ensure!(self.clip.is_none_or(|clip| clip > 0.0), "`clip` must be above 0");
        self.images.iter().try_for_each(Image::validate)?;
        limits::tensor_len(&[self.history, self.image_values()])?;
        self.validate(self.history)
    }

    pub(super) fn validate_as_particle(&self) -> Result<()> {
        ensure!(self.horizon > 0, "`horizon` must be at least 1 step");
        let misplaced = self.history > 0
            || self.clip.is_some()
            || self.padding != Padding::Zeros
            || !self.images.is_empty();
        ensure!(!misplaced, "`history`, `clip`, `padding` and `images` belong in [observation]");
        ensure!(self.min_spread.is_none_or(|spread| spread >= 0.0), "`min_spread` must not be negative");
        let mut seen = HashSet::new();
        for action in &self.actions {
            ensure!(self.position(action).is_some(), "the action `{action}` is not among `channels`");
            ensure!(seen.insert(action), "the action `{action}` is listed twice");
        }
        self.validate(self.horizon)
    }

    fn validate(&self, ticks: usize) -> Result<()> {
        let count = self.count();
        ensure!(count > 0, "`channels` must name at least one channel");
        limits::tensor_len(&[ticks, count])?;
        let mut seen = HashSet::new();
        let names = self.names.iter().chain(self.images.iter().map(|image| &image.name));
        for name in names.clone() {
            ensure!(!name.is_empty() && seen.insert(name), "the channel name `{name}` is empty or repeated");
        }
        // The handshake separates names and units with tabs and line ends.
        for text in names.chain(&self.units) {
            ensure!(!text.contains(char::is_control), "{text:?} holds a control character");
        }
        let lists = [
            ("units", self.units.len()),
            ("mean", self.mean.len()),
            ("scale", self.scale.len()),
            ("min", self.min.len()),
            ("max", self.max.len()),
        ];
        for (key, len) in lists {
            ensure!(len == 0 || len == count, "`{key}` has {len} entries for {count} channels");
        }
        ensure!(self.mean.iter().all(|mean| mean.is_finite()), "`mean` must be finite");
        ensure!(self.scale.iter().all(|&scale| scale.is_normal() && scale > 0.0), "`scale` must be above 0");
        let ordered = (0..count).all(|channel| !self.range(channel).is_empty());
        let numbers = self.min.iter().chain(&self.max).all(|limit| !limit.is_nan());
        ensure!(ordered && numbers, "`min` must not be above `max`");
        Ok(())
    }
}
