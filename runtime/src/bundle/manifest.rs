//! `model.toml`: what a bundle says about itself. `docs/bundle.md` is the reference.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::channels::Channels;
use crate::{files, limits};

const FORMAT: i64 = 1;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub format: i64,
    pub observation: Channels,
    pub particle: Channels,
    pub prior: Prior,
    pub update: Option<Update>,
    #[serde(default)]
    pub tensors: TensorNames,
    #[serde(default)]
    pub sha256: BTreeMap<String, String>,
}

/// Noise to belief.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prior {
    pub file: String,
    pub checks: Option<String>,
    pub steps: usize,
    /// The network was trained to draw from an empty context.
    #[serde(default)]
    pub before_episode: bool,
}

/// Last belief to new belief.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Update {
    pub file: String,
    pub checks: Option<String>,
    pub steps: usize,
    pub renoise: f32,
    /// The flow time that the solver starts from; `renoise` unless given.
    pub start: Option<f32>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct TensorNames {
    pub x: String,
    pub tau: String,
    pub context: String,
    pub tick: String,
    pub velocity: String,
}

impl Default for TensorNames {
    fn default() -> Self {
        let [x, tau, context, tick, velocity] = ["x", "tau", "context", "tick", "velocity"].map(String::from);
        Self { x, tau, context, tick, velocity }
    }
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self> {
        files::require_format(text, FORMAT)?;
        let manifest: Self = files::parse_toml(text)?;
        manifest.observation.validate_as_observation().context("in [observation]")?;
        manifest.particle.validate_as_particle().context("in [particle]")?;
        check_steps(manifest.prior.steps).context("in [prior]")?;
        if let Some(update) = &manifest.update {
            update.validate().context("in [update]")?;
        }
        Ok(manifest)
    }

    /// C: ticks in the context.
    pub fn history(&self) -> usize {
        self.observation.history
    }

    /// H: steps in a particle.
    pub fn horizon(&self) -> usize {
        self.particle.horizon
    }

    /// [N, H, D]
    pub fn particle_shape(&self, particles: usize) -> [usize; 3] {
        [particles, self.horizon(), self.particle.count()]
    }

    /// Every file that the manifest names.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        let update = self.update.iter().flat_map(|update| [&update.file].into_iter().chain(&update.checks));
        [&self.prior.file].into_iter().chain(&self.prior.checks).chain(update).chain(self.sha256.keys())
    }
}

impl Update {
    pub fn start(&self) -> f32 {
        self.start.unwrap_or(self.renoise)
    }

    fn validate(&self) -> Result<()> {
        ensure!(
            (0.0..=1.0).contains(&self.renoise),
            "`renoise` is {}, and must be from 0 to 1",
            self.renoise
        );
        let start = self.start();
        ensure!(start > 0.0 && start <= 1.0, "the flow starts at {start}; set `start` above 0 and at most 1");
        check_steps(self.steps)
    }
}

pub(super) fn check_steps(steps: usize) -> Result<()> {
    let most = limits::MAX_SOLVER_STEPS;
    ensure!((1..=most).contains(&steps), "`steps` is {steps}, and must be from 1 to {most}");
    Ok(())
}
