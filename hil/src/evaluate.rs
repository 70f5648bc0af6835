//! Streams episodes through a forecaster in lockstep, and scores what it says.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use ndarray::ArrayView2;
use sbfm_runtime::{
    bundle::Manifest,
    clock::Monotonic,
    counters::Counters,
    guard::Answer,
    pipeline::{NEVER_NS, Outcome, Pipeline},
    recording::{Destination, Recorder},
    setup::{Choice, Setup},
    timing::Durations,
};

use sbfm_wire::SafeReason;

use crate::score::{ParticleScore, Scores};

pub trait Forecaster {
    fn particles(&self) -> usize;

    fn begin(&mut self, episode: u32) -> Result<()>;

    /// Takes every tick's sample in turn, and gives particles [N, H, D] if it has any.
    fn forecast(&mut self, tick: u32, sample: &[f32]) -> Result<Option<&[f32]>>;

    /// Ends the run, and gives its counts of what went wrong.
    fn finish(self: Box<Self>) -> Result<BTreeMap<&'static str, u64>> {
        Ok(BTreeMap::new())
    }
}

/// The runtime itself, through the same pipeline as a live loop.
pub struct Model {
    pipeline: Pipeline,
    particles: usize,
    recorder: Option<Recorder>,
    /// From the observation to the answer, on the ticks that brought a plan.
    pub plan_time: Durations,
}

impl Model {
    pub fn start(setup: &Setup, record: Option<Destination>) -> Result<(Self, Choice)> {
        let (engine, choice) = setup.engine()?;
        let mut pipeline = Pipeline::new(setup, engine, Monotonic::shared(), Arc::<Counters>::default())?;
        let recorder = Recorder::offline(&mut pipeline, setup, choice.kind, record)?;
        Ok((Self { pipeline, particles: setup.particles, recorder, plan_time: Durations::default() }, choice))
    }

    pub fn begin_episode(&mut self, episode: u32) -> Result<()> {
        self.pipeline.shared().outlet().go_safe(SafeReason::EpisodeOver);
        self.pipeline.begin(episode, true, NEVER_NS)
    }

    /// What the guard sends for this sample, if it answers it.
    pub fn act(&mut self, tick: u32, sample: &[f32]) -> Result<Option<Answer>> {
        let status = self.step(tick, sample)?.status;
        Ok(status.map(|_| self.pipeline.shared().outlet().guard.last_answer().clone()))
    }

    fn step(&mut self, tick: u32, sample: &[f32]) -> Result<Outcome> {
        self.pipeline.prepare(NEVER_NS)?;
        let outcome = self.pipeline.step(tick, sample)?;
        if outcome.verdict.is_some() {
            self.plan_time.record(outcome.react_ns);
        }
        Ok(outcome)
    }
}

impl Forecaster for Model {
    fn particles(&self) -> usize {
        self.particles
    }

    fn begin(&mut self, episode: u32) -> Result<()> {
        self.begin_episode(episode)
    }

    fn forecast(&mut self, tick: u32, sample: &[f32]) -> Result<Option<&[f32]>> {
        let outcome = self.step(tick, sample)?;
        Ok(outcome.has_particles().then(|| self.pipeline.controller().particles()))
    }

    fn finish(self: Box<Self>) -> Result<BTreeMap<&'static str, u64>> {
        self.pipeline.shared().shut_down();
        self.recorder.map(Recorder::finish_whole).transpose()?;
        Ok(self.pipeline.shared().counters.totals())
    }
}

/// For each of the particles' channels, the observed channel that it foretells.
pub fn truth_channels(manifest: &Manifest) -> Vec<Option<usize>> {
    manifest.particle.counterparts(&manifest.observation)
}

pub struct Evaluation {
    pub forecaster: Box<dyn Forecaster>,
    pub ticks: u64,
    score: ParticleScore,
    horizon: usize,
    truth_channels: Vec<Option<usize>>,
}

impl Evaluation {
    pub fn new(forecaster: Box<dyn Forecaster>, horizon: usize, truth_channels: Vec<Option<usize>>) -> Self {
        let score = ParticleScore::new(forecaster.particles(), horizon, truth_channels.len());
        Self { forecaster, ticks: 0, score, horizon, truth_channels }
    }

    /// `samples` is [ticks, O], with NaN for what is missing. `each` sees every tick's particles.
    pub fn run(
        &mut self,
        episode: u32,
        samples: ArrayView2<f32>,
        mut each: impl FnMut(u32, Option<&[f32]>) -> Result<()>,
    ) -> Result<()> {
        let width = self.truth_channels.len();
        let rows = samples.outer_iter();
        let truth: Vec<_> = rows
            .flat_map(|row| {
                self.truth_channels
                    .iter()
                    .map(move |channel| channel.map_or(f32::NAN, |channel| row[channel]))
            })
            .collect();
        self.forecaster.begin(episode)?;
        self.score.begin_episode();
        for (tick, sample) in samples.outer_iter().enumerate() {
            let particles = self.forecaster.forecast(tick as u32, &sample.to_vec())?;
            let future = &truth[(tick + 1) * width..];
            self.score.add(particles, &future[..future.len().min(self.horizon * width)]);
            each(tick as u32, particles)?;
            self.ticks += 1;
        }
        Ok(())
    }

    pub fn scores(&self) -> Scores {
        self.score.scores()
    }
}
