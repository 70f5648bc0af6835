//! Runs the tick graph's stages in the right order, with the right noise.

use anyhow::Result;

use crate::{
    engine::Engine,
    graph::tick::{self, Step, buffer},
    noise::{Noise, Purpose},
};

/// An episode, and the number of its ticks that the context holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub episode: u32,
    pub ticks: u32,
}

pub struct Sampler {
    engine: Box<dyn Engine>,
    noise: Noise,
    /// What the work done ahead is good for. Anything that moves the particles clears it.
    ready_for: Option<Moment>,
}

impl Sampler {
    pub fn new(engine: Box<dyn Engine>, seed: u64) -> Self {
        Self { engine, noise: Noise::new(seed), ready_for: None }
    }

    /// The first half of the update to `moment`, from particles that are one tick behind it.
    pub fn run_ahead(&mut self, moment: Moment) -> Result<()> {
        if self.ready_for != Some(moment) {
            self.noise.fill(
                Purpose::Renoise,
                moment.episode,
                moment.ticks,
                self.engine.input(buffer::SOURCE),
            );
            self.engine.input(buffer::TICK)[0] = moment.ticks as f32;
            self.run(&[Step::Ahead])?;
            self.ready_for = Some(moment);
        }
        Ok(())
    }

    pub fn update(&mut self, moment: Moment, context: &[f32]) -> Result<()> {
        self.run_ahead(moment)?;
        self.engine.input(buffer::CONTEXT).copy_from_slice(context);
        self.run(&[Step::React])
    }

    pub fn shift(&mut self, ticks: u32) -> Result<()> {
        (0..ticks).try_for_each(|_| self.run(&[Step::Shift, Step::Adopt]))
    }

    /// One of the prior's `steps`; the first starts from noise.
    pub fn prior_step(&mut self, moment: Moment, context: &[f32], step: usize, steps: usize) -> Result<()> {
        if step == 0 {
            self.noise.fill(Purpose::Prior, moment.episode, moment.ticks, self.engine.input(buffer::SOURCE));
            self.run(&[Step::Load])?;
        }
        self.engine.input(buffer::CONTEXT).copy_from_slice(context);
        self.engine.input(buffer::TICK)[0] = moment.ticks as f32;
        self.engine.input(buffer::TAU)[0] = tick::flow_time(1.0, step, steps);
        self.run(&[Step::Prior, Step::Adopt])
    }

    pub fn publish(&mut self) -> Result<()> {
        self.run(&[Step::Publish])
    }

    /// [N, H, D] in physical units, after `update` or `publish`.
    pub fn result(&self) -> &[f32] {
        self.engine.output(buffer::RESULT)
    }

    /// The particles in the networks' units. They take the place of the result.
    pub fn save(&mut self) -> Result<&[f32]> {
        self.run(&[Step::Save])?;
        Ok(self.result())
    }

    pub fn load(&mut self, fill: impl FnOnce(&mut [f32])) -> Result<()> {
        fill(self.engine.input(buffer::SOURCE));
        self.run(&[Step::Load])
    }

    fn run(&mut self, steps: &[Step]) -> Result<()> {
        self.ready_for = None;
        steps.iter().try_for_each(|&step| self.engine.run(step as usize))
    }
}
