//! Notices a sensor that has frozen: one that repeats its value for longer than the bundle says a live one does.

use std::{
    iter::StepBy,
    ops::{Range, RangeInclusive},
};

use crate::spec::manifest::Channels;

/// The state of each channel and image: a fingerprint of its last value, and how many ticks have repeated that.
const STATE_VALUES: usize = 2;
/// Spreads a value's bits over the fingerprint. It is 2³² over the golden ratio.
const MIXER: u32 = 0x9E37_79B9;

struct Watched {
    /// The sensor's place among the channels and images.
    sensor: usize,
    /// The sensor's places in a sample. A field or an image has frozen only if all of it has.
    places: StepBy<Range<usize>>,
    believed: RangeInclusive<f32>,
    max_unchanged_ticks: f32,
}

pub struct Freeze {
    watched: Vec<Watched>,
    state: Vec<f32>,
    screened: Vec<f32>,
}

impl Freeze {
    pub fn new(observed: &Channels) -> Self {
        let (width, mut end) = (observed.names.len(), observed.count());
        let channels = observed
            .names
            .iter()
            .enumerate()
            .map(|(first, name)| (name, (first..observed.count()).step_by(width)));
        let images = observed.images.iter().map(|image| {
            end += image.values();
            (&image.name, (end - image.values()..end).step_by(1))
        });
        let watch = |(sensor, (name, places))| {
            Some(Watched {
                sensor,
                places,
                believed: if sensor < width { observed.sample_range(sensor) } else { 0.0..=255.0 },
                max_unchanged_ticks: *observed.max_unchanged_ticks.get::<String>(name)? as f32,
            })
        };
        let watched: Vec<_> = channels.chain(images).enumerate().filter_map(watch).collect();
        // Not zeros, which the system may leave unmapped until the tick writes to them.
        let screened = vec![f32::NAN; if watched.is_empty() { 0 } else { end }];
        Self { watched, state: vec![f32::NAN; STATE_VALUES * (width + observed.images.len())], screened }
    }

    pub fn clear(&mut self) {
        self.state.fill(f32::NAN);
    }

    /// Takes the next sample. If any of it is frozen, returns a copy in which that is missing.
    pub fn screen(&mut self, sample: &[f32]) -> Option<&[f32]> {
        let mut is_frozen = false;
        for Watched { sensor, places, believed, max_unchanged_ticks } in &self.watched {
            let values = places.clone().map(|place| sample[place]).filter(|value| believed.contains(value));
            // A missing or wild value says nothing either way.
            if values.clone().next().is_none() {
                continue;
            }
            let mixed = values
                .fold(0u32, |mixed, value| (mixed.rotate_left(13) ^ value.to_bits()).wrapping_mul(MIXER));
            // An f32 holds 24 bits exactly.
            let (fingerprint, state) = ((mixed >> 8) as f32, &mut self.state[STATE_VALUES * sensor..]);
            (state[0], state[1]) = (fingerprint, if state[0] == fingerprint { state[1] + 1.0 } else { 0.0 });
            if state[1] > *max_unchanged_ticks {
                if !std::mem::replace(&mut is_frozen, true) {
                    self.screened.copy_from_slice(sample);
                }
                places.clone().for_each(|place| self.screened[place] = f32::NAN);
            }
        }
        is_frozen.then_some(&self.screened)
    }

    /// Shows the state that goes into a keyframe, which is empty if the bundle sets no limit.
    pub fn saved(&self) -> &[f32] {
        if self.watched.is_empty() { &[] } else { &self.state }
    }

    /// Takes the state that any bundle with these channels saved, and returns whether it has that size.
    pub fn restore(&mut self, saved: &[f32]) -> bool {
        self.clear();
        self.state.iter_mut().zip(saved).for_each(|(value, saved)| *value = *saved);
        saved.is_empty() || saved.len() == self.state.len()
    }
}
