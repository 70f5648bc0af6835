//! Our model of a regulated Mu2e spill. Spills are independent of each other.

mod dynamics;
mod posterior;
mod settings;

use anyhow::Result;
use sbfm_runtime::noise::{Noise, Purpose};

pub use self::settings::{Settings, Source};
use self::{
    dynamics::{Loops, Regulator},
    settings::SAMPLE_MS,
};
use super::{Channel, Plant};
use crate::evaluate::Forecaster;

/// The disturbance runs for this long before a spill, so that the pipe has settled.
const LEAD_IN_TICKS: usize = 64;
const NOISE_BLOCK_TICKS: usize = 128;

pub struct Spill {
    loops: Loops,
    seed: u64,
    draws: Draws,
}

/// The episode's noise, a tick at a time, made in blocks.
struct Draws {
    noise: Noise,
    block: Vec<f32>,
    episode: u32,
    taken: usize,
}

impl Draws {
    fn next(&mut self) -> &[f32] {
        let (block, row) = (self.taken / NOISE_BLOCK_TICKS, self.taken % NOISE_BLOCK_TICKS);
        if row == 0 {
            self.noise.fill(Purpose::Plant, self.episode, block as u32, &mut self.block);
        }
        self.taken += 1;
        let width = self.block.len() / NOISE_BLOCK_TICKS;
        &self.block[row * width..][..width]
    }
}

impl Spill {
    pub fn new(settings: Settings, seed: u64) -> Result<Self> {
        settings.validate()?;
        let loops = Loops::new(settings, 1);
        let block = vec![0.0; loops.disturbance.state.len() * NOISE_BLOCK_TICKS];
        Ok(Self { loops, seed, draws: Draws { noise: Noise::new(seed), block, episode: 0, taken: 0 } })
    }
}

impl Plant for Spill {
    fn observed(&self) -> &[Channel] {
        &[("intensity", "nominal")]
    }

    fn episode_ticks(&self) -> u32 {
        self.loops.settings.spill_ticks
    }

    fn gap_ticks(&self, episode: u32) -> u64 {
        let settings = &self.loops.settings;
        let ticks = |ms: f64| (ms / SAMPLE_MS).round() as u64;
        if episode % settings.spills_per_cycle == settings.spills_per_cycle - 1 {
            // The beam lasts a tick longer than it is sampled.
            ticks(settings.beam_off_ms) + 1
        } else {
            ticks(settings.spill_pitch_ms).saturating_sub(settings.spill_ticks.into())
        }
    }

    fn begin(&mut self, episode: u32) {
        (self.draws.episode, self.draws.taken) = (episode, 0);
        self.loops.regulator = Regulator::new(&self.loops.settings, 1);
        let disturbance = &mut self.loops.disturbance;
        if let Some((seen, parts)) = disturbance.state.split_last_mut() {
            parts.copy_from_slice(&self.draws.next()[..parts.len()]);
            *seen = 0.0;
        }
        (0..LEAD_IN_TICKS).for_each(|_| disturbance.step(self.draws.next()));
    }

    fn step(&mut self, _: Option<&[f32]>, observation: &mut [f32]) {
        self.loops.step(self.draws.next(), observation);
    }

    fn own_action(&self) -> &[f32] {
        self.loops.regulator.last_output()
    }

    fn exact_posterior(&self, particles: usize, horizon: usize) -> Option<Box<dyn Forecaster>> {
        Some(Box::new(posterior::Posterior::new(self.loops.settings.clone(), self.seed, particles, horizon)))
    }
}

#[cfg(test)]
mod tests;
