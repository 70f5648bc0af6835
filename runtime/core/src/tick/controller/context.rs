//! The window of past observations that the networks see.

use sbfm_wire::Statistic;

use crate::{
    math::summary::Summary,
    spec::manifest::{Channels, Manifest},
};

pub struct Context {
    channels: Channels,
    /// For each observed channel, the particles' channel that forecasts it.
    forecast_channel: Vec<Option<usize>>,
    /// The normalised observations [C, O] and then the images [C, their values], both oldest first.
    pub window: Vec<f32>,
    /// The last trusted median, [H, D], which stands in for samples that are missing.
    pub expected: Vec<f32>,
    /// The tick that step 0 of `expected` is for.
    pub expected_from: Option<u32>,
    particle_channels: usize,
    history: usize,
    /// The last sample, normalised.
    newest: Vec<f32>,
}

impl Context {
    pub fn new(manifest: &Manifest) -> Self {
        let channels = manifest.observation.clone();
        Self {
            forecast_channel: manifest.forecasts_of_observed(),
            window: vec![0.0; manifest.history() * (channels.count() + channels.image_values())],
            expected: vec![0.0; manifest.horizon() * manifest.particle.count()],
            expected_from: None,
            particle_channels: manifest.particle.count(),
            history: manifest.history(),
            newest: vec![0.0; channels.count()],
            channels,
        }
    }

    pub fn clear(&mut self) {
        self.window.fill(0.0);
        self.expected_from = None;
    }

    pub fn expect(&mut self, summary: &Summary, from_tick: u32) {
        self.expected.copy_from_slice(summary.row(Statistic::Q50));
        self.expected_from = Some(from_tick);
    }

    /// Adds the ticks `first..=tick`, of which only the last has a sample. Returns whether that was whole.
    pub fn push(&mut self, first: u32, tick: u32, values: &[f32], images: &[f32]) -> bool {
        // However long the gap, only a window of it matters.
        let first = first.max(tick.saturating_sub((self.history - 1) as u32));
        self.push_channels(first, tick, values) & self.push_images((tick - first + 1) as usize, images)
    }

    /// Returns the number of values in a sample's channels.
    pub fn width(&self) -> usize {
        self.newest.len()
    }

    /// Shows the window without its images.
    pub fn channel_rows(&self) -> &[f32] {
        &self.window[..self.history * self.width()]
    }

    /// Changes a channel's newest `ticks` as if their samples had been multiplied by a factor.
    pub fn rescale(&mut self, channel: usize, log_factor: f32, ticks: usize) {
        let (width, rescaled) = (self.width(), self.channels.rescaling(channel, log_factor));
        let rows = &mut self.window[self.history.saturating_sub(ticks) * width..self.history * width];
        match width {
            // This loop is vectorised.
            1 => rows.iter_mut().for_each(|value| *value = rescaled(*value)),
            _ => rows.chunks_exact_mut(width).for_each(|row| row[channel] = rescaled(row[channel])),
        }
    }

    /// Fills the whole window with its newest tick.
    pub fn repeat_newest(&mut self) {
        let (channels, images) = self.window.split_at_mut(self.history * self.channels.count());
        for part in [channels, images] {
            let (len, width) = (part.len(), part.len() / self.history);
            (1..self.history).for_each(|row| part.copy_within(len - width.., (row - 1) * width));
        }
    }

    /// Adds so many ticks of images, and returns whether the new ones are whole. The last whole ones stand in for the
    /// rest.
    fn push_images(&mut self, ticks: usize, images: &[f32]) -> bool {
        if images.is_empty() {
            return true;
        }
        let (window, width) = (&mut self.window[self.history * self.channels.count()..], images.len());
        let newest = self.history - 1;
        for row in 0..newest {
            let from = (row + ticks).min(newest) * width;
            window.copy_within(from..from + width, row * width);
        }
        // No early exit, so that this loop is vectorised.
        let whole = images.iter().fold(true, |whole, &value| whole & (0.0..=255.0).contains(&value));
        if whole {
            window[newest * width..].copy_from_slice(images);
        }
        whole
    }

    fn push_channels(&mut self, first: u32, tick: u32, sample: &[f32]) -> bool {
        let (width, len) = (sample.len(), self.history * sample.len());
        let added = (tick - first + 1) as usize * width;
        // The rotation leaves the previous tick just before the new ones, wrapping around.
        self.window[..len].rotate_left(added);
        let whole = self.channels.normalise_from(0, sample, &mut self.newest);
        for (index, at) in (len - added..if whole { len - width } else { len }).enumerate() {
            let (row_tick, channel) = (first + (index / width) as u32, index % width);
            let observed =
                (row_tick == tick).then(|| self.channels.normalise(channel, sample[channel])).flatten();
            let held = self.window[(at + len - width) % len];
            self.window[at] = observed.or_else(|| self.forecast(row_tick, channel)).unwrap_or(held);
        }
        if whole {
            self.window[len - width..len].copy_from_slice(&self.newest);
        }
        whole
    }

    fn forecast(&self, tick: u32, channel: usize) -> Option<f32> {
        let step = tick.checked_sub(self.expected_from?)? as usize;
        let value = self.expected.get(step * self.particle_channels + self.forecast_channel[channel]?)?;
        self.channels.normalise(channel, *value)
    }
}
