//! Runs a bundle in lockstep, as a forecaster or a policy that can be scored.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use sbfm_core::{
    counters::Counters,
    math::timing::Durations,
    spec::config::EngineKind,
    tick::{
        guard::Answer,
        pipeline::{NEVER_NS, Outcome, Pipeline},
    },
};
use sbfm_hil::{forecaster::Forecaster, rollout::Policy};
use sbfm_runtime::{
    Saving,
    clock::Monotonic,
    recording::{Destination, Recorder},
    setup::Setup,
};
use sbfm_wire::SafeReason;

/// The runtime itself, through the same pipeline as a live loop.
pub struct Model {
    pub engine: EngineKind,
    pipeline: Pipeline,
    particles: usize,
    recorder: Option<Recorder>,
    /// Where the bundle is saved at the end.
    pub saving: Option<Saving>,
    /// From the observation to the answer, on the ticks that brought a plan.
    pub plan_time: Durations,
}

impl Model {
    pub fn start(setup: &Setup, record: Option<Destination>) -> Result<Self> {
        let (engine, choice) = setup.engine()?;
        let mut pipeline = Pipeline::new(setup, engine, Monotonic::shared(), Arc::<Counters>::default())?;
        let recorder = Recorder::offline(&mut pipeline, setup, choice.kind, record)?;
        let (particles, plan_time) = (setup.particles, Durations::default());
        Ok(Self { engine: choice.kind, pipeline, particles, recorder, saving: None, plan_time })
    }

    fn step(&mut self, tick: u32, sample: &[f32]) -> Result<Outcome> {
        self.pipeline.prepare(NEVER_NS)?;
        let outcome = self.pipeline.step(tick, sample)?;
        if outcome.trust.is_some() {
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
        self.pipeline.shared().outlet().go_safe(SafeReason::EpisodeOver);
        self.pipeline.begin(episode, true, NEVER_NS)
    }

    fn forecast(&mut self, tick: u32, sample: &[f32]) -> Result<Option<&[f32]>> {
        let outcome = self.step(tick, sample)?;
        Ok(outcome.has_trusted_particles().then(|| self.pipeline.controller().particles()))
    }

    fn finish(mut self: Box<Self>) -> Result<BTreeMap<&'static str, u64>> {
        self.pipeline.shared().shut_down();
        self.saving.map(|saving| saving.save(&self.pipeline.learnt())).transpose()?;
        self.recorder.map(Recorder::finish_whole).transpose()?;
        Ok(self.pipeline.shared().counters.totals())
    }
}

impl Policy for Model {
    fn act(&mut self, tick: u32, sample: &[f32]) -> Result<Option<Answer>> {
        let status = self.step(tick, sample)?.status;
        Ok(status.map(|_| self.pipeline.shared().outlet().guard.last_answer().clone()))
    }
}
