//! A loop's settings. `docs/reference/configuration.md` is the reference.

mod actions;
mod engine;
mod method;
mod safety;
mod sections;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::{
    actions::{Actions, Fallback, ParticleChoice, Planning},
    engine::{EngineKind, Precision},
    method::Method,
    safety::{Safety, Timeouts},
    sections::{Adaptation, Allow, Answers, LinkSettings, Observations, Realtime, Recording},
};
use crate::spec::{limits, text};

const FORMAT: i64 = 1;
const NO_PERIOD_US: u32 = u32::MAX;
pub const NS_PER_US: u64 = 1_000;
pub const NS_PER_MS: u64 = 1_000_000;

/// What makes a tick happen.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pacing {
    /// A tick runs when its observation arrives.
    #[default]
    Bench,
    /// A tick runs at an absolute time of the runtime's, whether or not its observation came.
    Timer,
    /// A tick runs when its observation arrives, and the bench waits for each answer, so there are no deadlines.
    Lockstep,
}

/// A loop's settings. Each field is the key or table of the same name in `docs/reference/configuration.md`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The version of the config's format.
    pub format: i64,
    /// A bundle's folder, or a shipped bundle's name.
    #[serde(serialize_with = "text::serialize_path")]
    pub bundle: PathBuf,
    /// The time from one tick to the next.
    pub period_us: u32,
    /// The ticks from an observation until its answer takes effect.
    #[serde(default = "one_tick")]
    pub latency_ticks: u16,
    /// The number of particles; unless given, 20 or what the networks were exported for.
    pub particles: Option<usize>,
    /// The other numbers of particles that a run can change to. Each gets an engine at start-up.
    #[serde(default)]
    pub fewer_particles: Vec<usize>,
    /// The seed of all noise.
    #[serde(default)]
    pub seed: u64,
    /// What computes the networks.
    #[serde(default)]
    pub engine: EngineKind,
    /// The cores that an engine on the CPU may use; 1 unless given.
    pub threads: Option<usize>,
    /// How far the GPU may round.
    #[serde(default)]
    pub precision: Precision,
    /// What makes a tick happen.
    #[serde(default)]
    pub pacing: Pacing,
    /// How the networks are used. This and the next four are the bundle's own, unless given.
    pub method: Option<Method>,
    /// The solver steps of a plan.
    pub steps: Option<usize>,
    /// The share of noise that carried particles get on each update.
    pub renoise: Option<f32>,
    /// The strength of a PFM sampler's noise.
    pub lambda0: Option<f32>,
    /// The random directions of a PFM sampler's divergence term.
    pub probes: Option<usize>,
    /// The departures from training that are meant.
    #[serde(default, skip_serializing_if = "Allow::is_nothing")]
    pub allow: Allow,
    /// Whether forecasts are corrected online.
    #[serde(default, skip_serializing_if = "Adaptation::is_default")]
    pub adaptation: Adaptation,
    /// When plans are made.
    #[serde(default)]
    pub planning: Planning,
    /// Where the bench is.
    #[serde(default)]
    pub link: LinkSettings,
    /// How samples cross the link.
    #[serde(default)]
    pub observations: Observations,
    /// What each answer holds, and how it crosses the link.
    #[serde(default)]
    pub answers: Answers,
    /// The limits and safe values of a policy's actions.
    pub actions: Option<Actions>,
    /// How long faults may last.
    #[serde(default)]
    pub safety: Safety,
    /// What the tick thread asks of the kernel.
    #[serde(default)]
    pub realtime: Realtime,
    /// How a recording is cut into files.
    #[serde(default)]
    pub recording: Recording,
    /// The `[plant]` table, which only the bench reads.
    pub plant: Option<toml::Table>,
    /// The folder that `bundle` is relative to.
    #[serde(skip)]
    pub folder: PathBuf,
}

fn one_tick() -> u16 {
    1
}

impl Config {
    /// Reads a config from TOML, and checks each setting that needs no bundle.
    #[doc(hidden)]
    pub fn parse(text: &str) -> Result<Self> {
        text::require_format(text, FORMAT)?;
        let config: Self = text::parse_toml(text)?;
        config.validate()?;
        Ok(config)
    }

    /// Moves the link to another address, if one is given.
    pub fn with_link(mut self, address: Option<String>) -> Self {
        self.link.address = address.unwrap_or(self.link.address);
        self
    }

    /// Makes a config with default settings around a bundle.
    #[doc(hidden)]
    pub fn for_bundle(bundle: &Path, period_us: u32) -> Result<Self> {
        let config = Self::parse(&format!("format = {FORMAT}\nbundle = ''\nperiod_us = {period_us}"))?;
        Ok(Self { bundle: bundle.to_owned(), ..config })
    }

    /// Makes a config for a bundle that is run on a file, where there is no period to hold.
    #[doc(hidden)]
    pub fn offline(bundle: &Path) -> Result<Self> {
        Ok(Self { pacing: Pacing::Lockstep, ..Self::for_bundle(bundle, NO_PERIOD_US)? })
    }

    /// Returns the period, or `None` for a run on a file.
    pub fn period_s(&self) -> Option<f64> {
        (self.period_us != NO_PERIOD_US).then(|| f64::from(self.period_us) / 1e6)
    }

    /// Returns how many periods a plan may take.
    pub fn plan_ticks(&self) -> u16 {
        match self.planning.worker_ticks {
            0 => self.planning.every.min(self.latency_ticks),
            ticks => ticks,
        }
    }

    /// Lists the numbers of particles that a run can have: `particles`, and then `fewer_particles`.
    pub fn particle_counts(&self) -> impl Iterator<Item = usize> {
        self.particles.iter().chain(&self.fewer_particles).copied()
    }

    #[doc(hidden)]
    pub fn require_prepared(&self, particles: usize) -> Result<()> {
        ensure!(
            self.particle_counts().any(|count| count == particles),
            "the loop is prepared for {:?} particles, not {particles}; see `fewer_particles` in its config",
            self.particle_counts().collect::<Vec<_>>()
        );
        Ok(())
    }

    /// Checks each setting that needs no bundle.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        ensure!(self.period_us > 0, "`period_us` must be at least 1");
        ensure!(self.latency_ticks > 0, "`latency_ticks` must be at least 1");
        let counts = [
            ("[observations] batch", self.observations.batch),
            ("[answers] batch", self.answers.batch),
            ("[answers] every", self.answers.every),
        ];
        for (key, count) in counts {
            ensure!(count > 0, "`{key}` must be at least 1");
            ensure!(count == 1 || self.pacing != Pacing::Lockstep, "`{key}` must be 1 in lockstep");
        }
        let most = limits::MAX_PENDING_TICKS;
        ensure!(
            usize::from(self.observations.batch) <= most,
            "`[observations] batch` must be at most {most}"
        );
        ensure!(self.link.baud != Some(0), "`baud` must be above 0");
        ensure!(matches!(self.link.stop_bits, None | Some(1 | 2)), "`stop_bits` must be 1 or 2");
        self.planning.validate().context("in [planning]")?;
        self.validate_safety().context("in [safety]")?;
        self.realtime.validate().context("in [realtime]")?;
        self.recording.validate().context("in [recording]")
    }
}
