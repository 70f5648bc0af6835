//! `model.toml`: what a bundle says about itself. `docs/reference/bundle.md` is the reference.

mod axes;
mod channels;
mod diffusion;
mod flow;
mod image;
mod kind;
mod posterior;
mod solver;
mod trained;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::{
    axes::{AXIS_NAMES, Axes, AxisGroup},
    channels::{Channels, Padding, Transform},
    diffusion::Diffusion,
    flow::{Flow, Prediction},
    image::{Image, MAX_COLOURS},
    kind::{Kind, QUATERNION_VALUES},
    posterior::{Posterior, PosteriorSampler},
    solver::SolverStep,
    trained::Trained,
};
use crate::spec::{limits, text};

const FORMAT: i64 = 1;
const MAX_GAP_SHARE: usize = 8;
const LEAST_MAX_GAP_TICKS: usize = 4;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub format: i64,
    /// The baseline that the bundle was trained as, if it is one.
    pub objective: Option<String>,
    #[serde(default)]
    pub trained: Trained,
    pub observation: Channels,
    pub particle: Channels,
    pub prior: Prior,
    pub update: Option<Update>,
    pub encoder: Option<Encoder>,
    pub decoder: Option<Decoder>,
    pub posterior: Option<Posterior>,
    pub adaptation: Option<Learnt>,
    #[serde(default)]
    pub flow: Flow,
    pub diffusion: Option<Diffusion>,
    #[serde(default)]
    pub tensors: TensorNames,
    /// The order of axes of each tensor that differs from ours, by the networks' name for it.
    #[serde(default)]
    pub axes: BTreeMap<String, Axes>,
    #[serde(default)]
    pub sha256: BTreeMap<String, String>,
    /// The ticks that an update shifts the particles by. It is the config's to say.
    #[serde(skip)]
    pub replan_ticks: usize,
}

/// The networks that a bundle may have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Encoder,
    Prior,
    Update,
    Decoder,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Encoder, Self::Prior, Self::Update, Self::Decoder];
}

/// `[encoder]`: the network that turns the observations into a code for the other networks, once a plan.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Encoder {
    pub file: String,
    pub checks: Option<String>,
}

/// `[decoder]`: the network that turns particles, as the flow has them, into the channels of `[particle]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decoder {
    pub file: String,
    pub checks: Option<String>,
    /// The flow's values for each step, if not as many as there are channels.
    pub latent_channels: Option<usize>,
}

/// `[prior]`: the network that draws an episode's first particles from noise.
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

/// `[update]`: the network that moves the last tick's particles to the new observation.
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

/// `[adaptation]`: what the online correction learnt in an earlier run.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Learnt {
    pub version: u32,
    /// Little-endian f32 values.
    pub file: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct TensorNames {
    pub x: String,
    pub tau: String,
    pub context: String,
    pub tick: String,
    pub code: String,
    #[serde(alias = "velocity")]
    pub output: String,
    pub log_variance: String,
    pub decoded: String,
    /// Inputs that take only some of the observed channels.
    pub observed: BTreeMap<String, Vec<String>>,
}

impl Default for TensorNames {
    fn default() -> Self {
        let [x, tau, context, tick, code, output, log_variance, decoded] =
            ["x", "tau", "context", "tick", "code", "velocity", "log_variance", "decoded"].map(String::from);
        Self { x, tau, context, tick, code, output, log_variance, decoded, observed: BTreeMap::new() }
    }
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self> {
        text::require_format(text, FORMAT)?;
        let mut manifest = Self { replan_ticks: 1, ..text::parse_toml(text)? };
        manifest.observation.validate_as_observation().context("in [observation]")?;
        manifest.particle.validate_as_particle().context("in [particle]")?;
        manifest.flow.validate().context("in [flow]")?;
        manifest.trained.validate(&manifest.observation).context("in [trained]")?;
        manifest.validate_relative().context("in [observation]")?;
        if let Some(Learnt { version, .. }) = manifest.adaptation {
            let ours = sbfm_adaptation::VERSION;
            ensure!(
                version == ours,
                "[adaptation] has version {version}, and this sbfm reads {ours}; upgrade sbfm"
            );
        }
        manifest.validate_tensors()?;
        manifest.validate_method()?;
        // A config may yet replace these.
        manifest.trained.prior_steps.push(manifest.prior.steps);
        manifest.trained.update_steps.extend(manifest.update.as_ref().map(|update| update.steps));
        manifest.trained.renoise.extend(manifest.update.as_ref().map(|update| update.renoise));
        manifest.observation.spread_over_grid();
        manifest.particle.spread_over_grid();
        Ok(manifest)
    }

    /// Checks all of the manifest that a config can change.
    pub(crate) fn validate_method(&self) -> Result<()> {
        check_steps(self.prior.steps).context("in [prior]")?;
        self.update.iter().try_for_each(Update::validate).context("in [update]")?;
        self.posterior.iter().try_for_each(Posterior::validate).context("in [posterior]")?;
        ensure!(
            self.posterior.is_none() || self.update.is_none(),
            "[posterior] and [update] exclude each other, since PFM's score only holds from fresh noise"
        );
        let latent = limits::tensor_len(&self.latent_axes()).context("in [decoder]")?;
        ensure!(latent > 0, "`latent_channels` must be at least 1");
        self.validate_solver()
    }

    fn validate_relative(&self) -> Result<()> {
        let (observed, particle) = (&self.observation, &self.particle);
        for name in &observed.relative {
            ensure!(observed.position(name).is_some(), "`relative` names `{name}`, which is no channel");
            ensure!(observed.shape.is_empty(), "a channel on a grid cannot be `relative`");
            ensure!(
                particle.position(name).is_none()
                    || (particle.transform == Transform::Log && !particle.actions.contains(name)),
                "`{name}` is `relative`, so the particles can hold it only as a forecast, with `transform = \"log\"`"
            );
        }
        Ok(())
    }

    fn validate_tensors(&self) -> Result<()> {
        let TensorNames { x, context, output, decoded, observed, .. } = &self.tensors;
        for (input, channels) in observed {
            ensure!(!channels.is_empty(), "in [tensors.observed]: `{input}` has no channels");
            for channel in channels {
                ensure!(
                    self.observation.position(channel).is_some(),
                    "in [tensors.observed]: `{channel}` is not among the `channels` of [observation]"
                );
            }
        }
        for image in self.observation.images.iter().filter(|image| self.axes.contains_key(&image.name)) {
            // Its width would be moved as the colours, which transposes a square picture unnoticed.
            if let [height, width] = image.shape[..] {
                ensure!(
                    width <= MAX_COLOURS,
                    "in [axes]: the image `{}` has no axis for colours; give it the shape [{height}, {width}, 1]",
                    image.name
                );
            }
        }
        let images = self.observation.images.iter().map(|image| &image.name);
        let known: Vec<_> =
            [x, context, output, decoded].into_iter().chain(observed.keys()).chain(images).collect();
        self.axes.keys().try_for_each(|name| {
            ensure!(
                known.contains(&name),
                "in [axes]: `{name}` is none of {known:?}; use the network's own name"
            );
            Ok(())
        })
    }

    /// Returns C, the number of ticks in the context.
    pub fn history(&self) -> usize {
        self.observation.history
    }

    /// Returns H, the steps of a particle that are still to come. Only the networks see those before them.
    pub fn horizon(&self) -> usize {
        self.particle.horizon - self.particle.first_step
    }

    /// Returns the longest gap that particles are shifted over, and that missing samples are filled in for. After a
    /// longer one, the particles are drawn afresh.
    pub fn max_gap_ticks(&self) -> usize {
        (self.horizon() / MAX_GAP_SHARE).max(LEAST_MAX_GAP_TICKS)
    }

    /// Returns the shape of so many particles: [N, H steps, D values].
    pub fn particle_shape(&self, particles: usize) -> [usize; 3] {
        [particles, self.horizon(), self.particle.count()]
    }

    /// Finds, for each observed value, the particles' value that forecasts it. An action of the same name is a command,
    /// and says nothing of what the plant did.
    pub fn forecasts_of_observed(&self) -> Vec<Option<usize>> {
        let particle = &self.particle;
        let is_forecast =
            |value: &usize| !particle.actions.contains(&particle.names[value % particle.names.len()]);
        self.observation.counterparts(particle).into_iter().map(|value| value.filter(is_forecast)).collect()
    }

    /// Returns the axes of one particle, as the flow has it.
    pub fn latent_axes(&self) -> Vec<usize> {
        let channels = self.decoder.as_ref().and_then(|decoder| decoder.latent_channels);
        channels.map_or_else(|| self.decoded_axes(), |channels| vec![self.particle.horizon, channels])
    }

    /// Returns the axes of one particle after the decoder.
    pub fn decoded_axes(&self) -> Vec<usize> {
        [vec![self.particle.horizon], self.particle.axes()].concat()
    }

    /// Returns the number of values in one particle, as the flow has it.
    pub fn latent_values(&self) -> usize {
        self.latent_axes().iter().product()
    }

    /// Names a part's network and its check pairs, if the bundle has that part.
    pub fn files_of(&self, part: Part) -> Option<(&String, Option<&String>)> {
        let (file, checks) = match part {
            Part::Encoder => self.encoder.as_ref().map(|encoder| (&encoder.file, &encoder.checks))?,
            Part::Prior => (&self.prior.file, &self.prior.checks),
            Part::Update => self.update.as_ref().map(|update| (&update.file, &update.checks))?,
            Part::Decoder => self.decoder.as_ref().map(|decoder| (&decoder.file, &decoder.checks))?,
        };
        Some((file, checks.as_ref()))
    }

    /// Counts the flow network's calls for a steady plan. PFM's last call carries it from its grid to the data.
    pub fn calls_per_plan(&self) -> usize {
        let afresh = self.prior.steps + usize::from(self.posterior.is_some());
        self.update.as_ref().map_or(afresh, |update| update.steps)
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

fn check_steps(steps: usize) -> Result<()> {
    let most = limits::MAX_SOLVER_STEPS;
    ensure!((1..=most).contains(&steps), "`steps` is {steps}, and must be from 1 to {most}");
    Ok(())
}
