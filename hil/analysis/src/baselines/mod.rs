//! Forecasts that need no model, to set a model's scores against.

mod linear;
mod ridge;
mod training;

use anyhow::Result;
use ndarray::Array2;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sbfm_core::spec::Spec;
use sbfm_hil::forecaster::{Forecaster, truth_channels, truth_in};

pub use self::{linear::Linear, training::read_training};

/// One particle that repeats the last sample.
pub struct Persistence {
    truth_channels: Vec<Option<usize>>,
    path: Vec<f32>,
}

impl Persistence {
    pub fn new(spec: &Spec) -> Self {
        let truth_channels = truth_channels(&spec.manifest);
        Self { path: vec![f32::NAN; spec.manifest.horizon() * truth_channels.len()], truth_channels }
    }
}

impl Forecaster for Persistence {
    fn particles(&self) -> usize {
        1
    }

    fn begin(&mut self, _: u32) -> Result<()> {
        self.path.fill(f32::NAN);
        Ok(())
    }

    fn forecast(&mut self, _: u32, sample: &[f32]) -> Result<Option<&[f32]>> {
        let width = self.truth_channels.len();
        for (channel, last) in
            truth_in(sample, &self.truth_channels).enumerate().filter(|(_, it)| it.is_finite())
        {
            self.path[channel..].iter_mut().step_by(width).for_each(|value| *value = last);
        }
        Ok(Some(&self.path))
    }
}

/// Particles of samples drawn at random from a pool of episodes, with no regard to time.
pub struct Climatology {
    /// The finite samples of each forecast channel.
    pools: Vec<Vec<f32>>,
    random: Xoshiro256PlusPlus,
    count: usize,
    particles: Vec<f32>,
}

impl Climatology {
    pub fn new(episodes: &[Array2<f32>], spec: &Spec) -> Self {
        let pool = |channel: &Option<usize>| {
            let columns = channel
                .iter()
                .flat_map(|&channel| episodes.iter().map(move |episode| episode.column(channel)));
            columns.flatten().copied().filter(|value| value.is_finite()).collect()
        };
        Self {
            pools: truth_channels(&spec.manifest).iter().map(pool).collect(),
            random: Xoshiro256PlusPlus::seed_from_u64(spec.config.seed),
            count: spec.particles,
            particles: vec![f32::NAN; spec.particle_shape().iter().product()],
        }
    }
}

impl Forecaster for Climatology {
    fn particles(&self) -> usize {
        self.count
    }

    fn forecast(&mut self, _: u32, _: &[f32]) -> Result<Option<&[f32]>> {
        for (channel, pool) in self.pools.iter().enumerate().filter(|(_, pool)| !pool.is_empty()) {
            let values = self.particles[channel..].iter_mut().step_by(self.pools.len());
            values.for_each(|value| *value = pool[self.random.random_range(0..pool.len() as u32) as usize]);
        }
        Ok(Some(&self.particles))
    }
}
