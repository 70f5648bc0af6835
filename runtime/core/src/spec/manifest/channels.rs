//! The channels of an observation or a particle: names, units, limits and normalisation.

use std::{
    collections::{BTreeMap, HashSet},
    ops::RangeInclusive,
};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::{Image, Kind};
use crate::spec::limits;

/// The share of a channel's spread that rounding may add: far more than a solver step's, far less than a divergence.
const ROUNDING_SHARE: f32 = 1e-4;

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
    /// The first observation, repeated.
    Repeat,
}

/// The `[observation]` or the `[particle]` table. Networks see (transform(value) − mean) / scale.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Channels {
    #[serde(rename = "channels")]
    pub names: Vec<String>,
    /// The grid that every channel has a value on, if any. A point's channels lie next to each other.
    pub shape: Vec<usize>,
    units: Vec<String>,
    pub transform: Transform,
    mean: Vec<f32>,
    scale: Vec<f32>,
    min: Vec<f32>,
    max: Vec<f32>,

    pub(super) history: usize,
    pub padding: Padding,
    pub images: Vec<Image>,
    /// The mean of the images' bytes, of which networks see (byte − mean) / scale: none, one, or one for each colour.
    pub image_mean: Vec<f32>,
    pub image_scale: Vec<f32>,
    /// Normalised observations are held within ± this.
    clip: Option<f32>,
    /// For how many ticks each named channel or image may repeat its value before it counts as frozen.
    pub max_unchanged_ticks: BTreeMap<String, u32>,
    /// The channels that are divided by their running level before all else. Their other keys describe that ratio.
    pub relative: Vec<String>,

    pub(super) horizon: usize,
    /// The step that is for the tick after the newest observation.
    pub first_step: usize,
    /// Particles whose 5 to 95 % band is on average narrower than this have collapsed.
    pub min_spread: Option<f32>,
    /// The channels that drive the plant.
    pub actions: Vec<String>,
    pub(super) kinds: Vec<Kind>,
}

impl Channels {
    /// Whether the networks see these channels in the same units as the `other`'s.
    pub fn is_scaled_as(&self, other: &Self) -> bool {
        (self.transform, &self.mean, &self.scale) == (other.transform, &other.mean, &other.scale)
    }

    /// Returns the number of values in one tick or step. The methods that take a `channel` count it among these.
    pub fn count(&self) -> usize {
        self.shape.iter().product::<usize>() * self.names.len()
    }

    /// Returns the axes of one tick or step, as networks have them.
    pub fn axes(&self) -> Vec<usize> {
        [&self.shape[..], &[self.names.len()]].concat()
    }

    /// Returns a value's name, with its point if there is a grid.
    pub fn name(&self, channel: usize) -> String {
        let (point, name) = (channel / self.names.len(), &self.names[channel % self.names.len()]);
        if self.shape.is_empty() { name.clone() } else { format!("{name} at {point}") }
    }

    /// Finds, for each of our values, the one of the same name and place in `other`.
    pub fn counterparts(&self, other: &Self) -> Vec<Option<usize>> {
        let found = self.names.iter().map(|name| other.position(name).filter(|_| self.shape == other.shape));
        let found: Vec<_> = found.collect();
        let at =
            |channel: usize| Some(channel / found.len() * other.names.len() + found[channel % found.len()]?);
        (0..self.count()).map(at).collect()
    }

    /// Returns where the actions are among a step's values, point by point.
    pub fn action_values(&self) -> Vec<usize> {
        let positions: Vec<_> = self.actions.iter().filter_map(|name| self.position(name)).collect();
        let points = (0..self.count()).step_by(self.names.len());
        points.flat_map(|first| positions.iter().map(move |position| first + position)).collect()
    }

    /// Returns the number of values in all of a tick's images.
    pub fn image_values(&self) -> usize {
        self.images.iter().map(Image::values).sum()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known == name)
    }

    /// Whether a channel or an image has this name.
    pub fn has(&self, name: &str) -> bool {
        self.position(name).is_some() || self.images.iter().any(|image| image.name == name)
    }

    pub fn unit(&self, channel: usize) -> &str {
        self.units.get(channel % self.names.len()).map_or("", String::as_str)
    }

    pub fn mean(&self, channel: usize) -> f32 {
        self.mean.get(channel).copied().unwrap_or(0.0)
    }

    pub fn scale(&self, channel: usize) -> f32 {
        self.scale.get(channel).copied().unwrap_or(1.0)
    }

    /// Whether the networks see anything but the physical value.
    pub fn is_normalised(&self, channel: usize) -> bool {
        (self.transform, self.mean(channel), self.scale(channel)) != (Transform::None, 0.0, 1.0)
    }

    /// Returns the physical value that the networks see as zero.
    pub fn typical(&self, channel: usize) -> f32 {
        match self.transform {
            Transform::None => self.mean(channel),
            Transform::Log => self.mean(channel).exp(),
        }
    }

    /// Returns the range of physical values that are believed, which never holds a non-finite one.
    pub fn range(&self, channel: usize) -> RangeInclusive<f32> {
        let min = self.min.get(channel).map_or(f32::MIN, |min| min.max(f32::MIN));
        min..=self.max.get(channel).map_or(f32::MAX, |max| max.min(f32::MAX))
    }

    /// Returns [`Self::range`], widened by rounding. A network's output that is clipped to a limit comes back from the
    /// networks' units a few bits to either side of it.
    pub fn range_with_rounding(&self, channel: usize) -> RangeInclusive<f32> {
        let (min, max) = self.range(channel).into_inner();
        let slack = |limit: f32| match self.transform {
            Transform::None => {
                let size = limit.abs().max(self.mean(channel).abs());
                ROUNDING_SHARE * self.scale(channel).min(max - min) + 4.0 * f32::EPSILON * size
            }
            Transform::Log => ROUNDING_SHARE * limit.abs(),
        };
        (min - slack(min)).max(f32::MIN)..=(max + slack(max)).min(f32::MAX)
    }

    /// Converts a physical value to the networks' units, or gives `None` if it is not believed.
    pub fn normalise(&self, channel: usize, value: f32) -> Option<f32> {
        let mut normalised = [0.0];
        self.normalise_from(channel, &[value], &mut normalised).then_some(normalised[0])
    }

    /// Converts a run of values, starting with `channel`'s, to the networks' units. Returns whether all are believed.
    pub fn normalise_from(&self, channel: usize, values: &[f32], out: &mut [f32]) -> bool {
        out.copy_from_slice(values);
        if self.transform == Transform::Log {
            out.iter_mut().for_each(|value| *value = value.ln());
        }
        let clip = self.clip.unwrap_or(f32::INFINITY);
        for (value, (mean, scale)) in
            out.iter_mut().zip(self.mean[channel..].iter().zip(&self.scale[channel..]))
        {
            *value = ((*value - mean) / scale).clamp(-clip, clip);
        }
        // No early exit, so that these loops are vectorised.
        let ranges = values.iter().zip(self.min[channel..].iter().zip(&self.max[channel..]));
        ranges.fold(true, |all, (value, (min, max))| all & (value >= min) & (value <= max))
            & out.iter().fold(true, |all, value| all & value.is_finite())
    }

    /// Gives a normalised value what it would have had with its physical value multiplied by this.
    pub fn rescaling(&self, channel: usize, log_factor: f32) -> impl Fn(f32) -> f32 + use<> {
        let (mean, scale, clip) = (self.mean(channel), self.scale(channel), self.clip.unwrap_or(f32::MAX));
        let (gain, offset) = match self.transform {
            Transform::None => (log_factor.exp(), log_factor.exp_m1() * mean / scale),
            Transform::Log => (1.0, log_factor / scale),
        };
        move |value| (value * gain + offset).max(-clip).min(clip)
    }

    pub fn is_relative(&self, channel: usize) -> bool {
        self.relative.contains(&self.names[channel % self.names.len()])
    }

    /// Returns the samples that may be believed. For a relative channel that depends on its level.
    pub fn sample_range(&self, channel: usize) -> RangeInclusive<f32> {
        if self.is_relative(channel) { 0.0..=f32::MAX } else { self.range(channel) }
    }

    /// Returns the sample, or NaN if it cannot be believed.
    pub fn believed(&self, channel: usize, value: f32) -> f32 {
        let is_believed = match self.is_relative(channel) {
            true => self.sample_range(channel).contains(&value),
            false => self.normalise(channel, value).is_some(),
        };
        if is_believed { value } else { f32::NAN }
    }

    /// Gives every value its numbers, so that the tick need not work out which are whose.
    pub(super) fn spread_over_grid(&mut self) {
        let (points, channels) = (self.shape.iter().product(), 0..self.names.len());
        let spread =
            |get: &dyn Fn(usize) -> f32| channels.clone().map(get).collect::<Vec<_>>().repeat(points);
        [self.mean, self.scale, self.min, self.max] = [
            spread(&|channel| self.mean(channel)),
            spread(&|channel| self.scale(channel)),
            spread(&|channel| *self.range(channel).start()),
            spread(&|channel| *self.range(channel).end()),
        ];
    }

    pub(super) fn validate_as_observation(&self) -> Result<()> {
        ensure!(self.history > 0, "`history` must be at least 1 tick");
        let misplaced = self.horizon > 0
            || self.first_step > 0
            || self.min_spread.is_some()
            || self.actions.len() + self.kinds.len() > 0;
        ensure!(
            !misplaced,
            "`horizon`, `first_step`, `min_spread`, `actions` and `kinds` belong in [particle]"
        );
        for (name, &ticks) in &self.max_unchanged_ticks {
            ensure!(self.has(name), "`max_unchanged_ticks` names `{name}`, which is no channel or image");
            let most = limits::MAX_UNCHANGED_TICKS;
            ensure!(ticks <= most, "`max_unchanged_ticks` for `{name}` must be at most {most}");
        }
        ensure!(self.clip.is_none_or(|clip| clip > 0.0), "`clip` must be above 0");
        self.images.iter().try_for_each(Image::validate)?;
        for (key, len) in [("image_mean", self.image_mean.len()), ("image_scale", self.image_scale.len())] {
            let fits = len <= 1 || self.images.iter().all(|image| image.shape.last() == Some(&len));
            ensure!(fits, "`{key}` must have one entry, or as many as the last axis of every image");
        }
        limits::tensor_len(&[self.history, self.image_values()])?;
        self.validate(self.history)
    }

    pub(super) fn validate_as_particle(&self) -> Result<()> {
        ensure!(self.horizon > 0, "`horizon` must be at least 1 step");
        ensure!(self.first_step < self.horizon, "`first_step` must be below `horizon`");
        let misplaced = self.history > 0
            || self.clip.is_some()
            || self.padding != Padding::Zeros
            || self.max_unchanged_ticks.len() + self.relative.len() > 0
            || self.images.len() + self.image_mean.len() + self.image_scale.len() > 0;
        ensure!(
            !misplaced,
            "`history`, `clip`, `padding`, `max_unchanged_ticks`, `relative` and the keys of images belong in [observation]"
        );
        ensure!(self.min_spread.is_none_or(|spread| spread >= 0.0), "`min_spread` must not be negative");
        let mut seen = HashSet::new();
        for action in &self.actions {
            ensure!(self.position(action).is_some(), "the action `{action}` is not among `channels`");
            ensure!(seen.insert(action), "the action `{action}` is listed twice");
        }
        self.validate(self.horizon)?;
        self.validate_kinds()
    }

    fn validate(&self, ticks: usize) -> Result<()> {
        let count = self.names.len();
        ensure!(count > 0, "`channels` must name at least one channel");
        let (values, most) = (limits::tensor_len(&self.axes())?, limits::MAX_STEP_VALUES);
        ensure!(
            (1..=most).contains(&values),
            "`shape` and `channels` make {values} values, not from 1 to {most}"
        );
        limits::tensor_len(&[ticks, values])?;
        let mut seen = HashSet::new();
        let names = self.names.iter().chain(self.images.iter().map(|image| &image.name));
        for name in names.clone() {
            ensure!(!name.is_empty() && seen.insert(name), "the channel name `{name}` is empty or repeated");
        }
        let shaped = self.names.iter().find(|name| {
            name.ends_with(']')
                && name.trim_end_matches(|it: char| it.is_ascii_digit() || "],".contains(it)).ends_with('[')
        });
        if let Some(name) = shaped {
            bail!("the channel name `{name}` reads as a grid; give that as `shape`, or use round brackets");
        }
        // The handshake separates names and units with tabs and line ends.
        for text in names.chain(&self.units) {
            ensure!(!text.contains(char::is_control), "{text:?} holds a control character");
        }
        let lists = [
            ("units", self.units.len()),
            ("kinds", self.kinds.len()),
            ("mean", self.mean.len()),
            ("scale", self.scale.len()),
            ("min", self.min.len()),
            ("max", self.max.len()),
        ];
        for (key, len) in lists {
            ensure!(len == 0 || len == count, "`{key}` has {len} entries for {count} channels");
        }
        ensure!(
            self.mean.iter().chain(&self.image_mean).all(|mean| mean.is_finite()),
            "`mean` must be finite"
        );
        ensure!(
            self.scale.iter().chain(&self.image_scale).all(|&scale| scale.is_normal() && scale > 0.0),
            "`scale` must be above 0"
        );
        let ordered = (0..count).all(|channel| !self.range(channel).is_empty());
        let numbers = self.min.iter().chain(&self.max).all(|limit| !limit.is_nan());
        ensure!(ordered && numbers, "`min` must not be above `max`");
        Ok(())
    }
}
