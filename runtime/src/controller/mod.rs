//! The controller: a state machine that reads no clock and does no I/O.
//!
//! Call [`Controller::begin`] for each episode. Then, for each tick, [`Controller::observe`], and
//! [`Controller::update`] unless there is no time for it. [`Controller::prepare`] may be called at any
//! point, and only makes the next update quicker. After an error, call [`Controller::reset`].

mod context;
mod health;
mod sampler;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::health::ResetCause;
use self::{
    context::Context,
    health::Health,
    sampler::{Moment, Sampler},
};
use crate::{bundle::Manifest, engine::Engine, summary::Summary};

/// Particles are shifted over a gap of up to this share of their horizon, and drawn afresh after more.
/// Missing samples are filled in for as long.
const MAX_GAP_SHARE: usize = 8;
const LEAST_MAX_GAP_TICKS: usize = 4;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Belief {
    /// The whole prior will run on the next update.
    #[default]
    Undrawn,
    /// The prior runs a little on each tick, and has made this many steps.
    Drawing(usize),
    Carried,
}

/// Where the controller is in its episode. With its buffers, this is its whole state.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Position {
    pub episode: u32,
    pub next_tick: u32,
    belief: Belief,
    /// The tick that step 0 of the particles is for.
    particles_from: u32,
    expected_from: Option<u32>,
    /// The tick after the last whole sample.
    whole_until: u32,
}

impl Position {
    pub fn carries_particles(&self) -> bool {
        self.belief == Belief::Carried
    }
}

/// What an update gave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Trusted,
    /// There are particles to look at, but they failed the health check or have long had no sample.
    Rejected,
    /// There are none yet.
    Drawing,
}

pub struct Controller {
    sampler: Sampler,
    context: Context,
    summary: Summary,
    health: Health,
    at: Position,
    reset: Option<ResetCause>,
    prior_steps: usize,
    before_episode: bool,
    /// `None` if every tick is sampled afresh.
    update_steps: Option<usize>,
    max_gap_ticks: u32,
    particle_values: usize,
}

impl Controller {
    /// `engine` runs the program that [`crate::graph::tick::compose`] gave for this manifest.
    pub fn new(manifest: &Manifest, engine: Box<dyn Engine>, particles: usize, seed: u64) -> Self {
        let columns = manifest.horizon() * manifest.particle.count();
        Self {
            sampler: Sampler::new(engine, seed),
            context: Context::new(manifest),
            summary: Summary::new(particles, columns),
            health: Health::new(manifest, particles),
            at: Position::default(),
            reset: None,
            prior_steps: manifest.prior.steps,
            before_episode: manifest.prior.before_episode,
            update_steps: manifest.update.as_ref().map(|update| update.steps),
            max_gap_ticks: (manifest.horizon() / MAX_GAP_SHARE).max(LEAST_MAX_GAP_TICKS) as u32,
            particle_values: particles * columns,
        }
    }

    /// Starts an episode. If it was `announced`, there is time to draw the first particles now.
    pub fn begin(&mut self, episode: u32, announced: bool) -> Result<()> {
        let belief = if self.before_episode { Belief::Drawing(0) } else { Belief::Undrawn };
        self.at = Position { episode, belief, ..Position::default() };
        self.context.clear();
        if announced && self.before_episode && self.update_steps.is_some() {
            self.draw(0, self.prior_steps)?;
        }
        Ok(())
    }

    /// Takes the sample of `tick`, which must not be before `next_tick`; those in between are missing. So
    /// is a value that is not finite or not believed. Returns whether the sample was whole.
    pub fn observe(&mut self, tick: u32, sample: &[f32]) -> bool {
        let whole = self.context.push(self.at.next_tick, tick, sample);
        self.at.next_tick = tick + 1;
        if whole {
            self.at.whole_until = tick + 1;
        }
        whole
    }

    /// Does the part of the next tick's update that needs no observation.
    pub fn prepare(&mut self) -> Result<()> {
        let in_step = self.at.belief == Belief::Carried && self.at.particles_from == self.at.next_tick;
        if in_step || self.update_steps.is_none() {
            self.sampler
                .run_ahead(Moment { episode: self.at.episode, ticks: self.at.next_tick.saturating_add(1) })?;
        }
        Ok(())
    }

    /// Moves the particles to the newest observation. Call it at most once for each.
    pub fn update(&mut self) -> Result<Verdict> {
        let behind = self.at.next_tick - self.at.particles_from;
        match (self.update_steps, self.at.belief) {
            (Some(_), Belief::Carried) if behind > self.max_gap_ticks => self.reset(ResetCause::Stale),
            (Some(_), Belief::Drawing(_)) if behind > self.max_gap_ticks => {
                self.at.belief = Belief::Drawing(0)
            }
            _ => {}
        }
        match (self.update_steps, self.at.belief) {
            (None, _) => self.sampler.update(self.moment(), &self.context.window)?,
            (Some(_), Belief::Carried) => {
                self.sampler.shift(behind - 1)?;
                self.sampler.update(self.moment(), &self.context.window)?;
            }
            (Some(_), Belief::Undrawn) => self.draw(0, self.prior_steps)?,
            // As many calls as an update makes, so that a reset never breaks the period.
            (Some(steps), Belief::Drawing(done)) => {
                self.sampler.shift(if done > 0 { behind } else { 0 })?;
                self.draw(done, steps)?;
                if self.at.belief != Belief::Carried {
                    return Ok(Verdict::Drawing);
                }
            }
        }
        self.at.particles_from = self.at.next_tick;
        self.summary.update(self.sampler.result());
        if let Some(cause) = self.health.fault(&self.summary) {
            self.reset(cause);
            return Ok(Verdict::Rejected);
        }
        self.context.expect(&self.summary, self.at.next_tick);
        // With a dead sensor the model only feeds on its own forecasts.
        let is_blind = self.at.next_tick - self.at.whole_until > self.max_gap_ticks;
        Ok(if is_blind { Verdict::Rejected } else { Verdict::Trusted })
    }

    /// Gives up the particles; the next updates draw new ones from the prior.
    pub fn reset(&mut self, cause: ResetCause) {
        self.at.belief = Belief::Drawing(0);
        self.reset = Some(cause);
    }

    /// The reset since this was last asked, if there was one.
    pub fn take_reset(&mut self) -> Option<ResetCause> {
        self.reset.take()
    }

    /// Makes the particles NaN, to prove that a run survives divergence.
    pub fn poison(&mut self) -> Result<()> {
        self.sampler.load(|particles| particles.fill(f32::NAN))
    }

    /// [N, H, D] in physical units, straight after an update that gave particles.
    pub fn particles(&self) -> &[f32] {
        self.sampler.result()
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    pub fn position(&self) -> Position {
        Position { expected_from: self.context.expected_from, ..self.at }
    }

    /// The number of values that `save` appends.
    pub fn saved_len(&self) -> usize {
        self.particle_values + self.context.window.len() + self.context.expected.len()
    }

    /// Appends the particles, the context and the expected samples.
    pub fn save(&mut self, out: &mut Vec<f32>) -> Result<()> {
        out.extend_from_slice(self.sampler.save()?);
        out.extend_from_slice(&self.context.window);
        out.extend_from_slice(&self.context.expected);
        Ok(())
    }

    pub fn restore(&mut self, at: Position, saved: &[f32]) -> Result<()> {
        let possible = at.particles_from.max(at.whole_until) <= at.next_tick
            && !matches!(at.belief, Belief::Drawing(done) if done >= self.prior_steps);
        ensure!(saved.len() == self.saved_len() && possible, "the saved state does not fit this bundle");
        let (particles, rest) = saved.split_at(self.particle_values);
        let (window, expected) = rest.split_at(self.context.window.len());
        self.context.window.copy_from_slice(window);
        self.context.expected.copy_from_slice(expected);
        (self.at, self.context.expected_from) = (at, at.expected_from);
        self.sampler.load(|source| source.copy_from_slice(particles))
    }

    fn moment(&self) -> Moment {
        Moment { episode: self.at.episode, ticks: self.at.next_tick }
    }

    /// Up to `count` more of the prior's steps, each given the newest context.
    fn draw(&mut self, done: usize, count: usize) -> Result<()> {
        let until = (done + count).min(self.prior_steps);
        for step in done..until {
            self.sampler.prior_step(self.moment(), &self.context.window, step, self.prior_steps)?;
        }
        self.at.particles_from = self.at.next_tick;
        self.at.belief = if until < self.prior_steps { Belief::Drawing(until) } else { Belief::Carried };
        if self.at.belief == Belief::Carried {
            self.sampler.publish()?;
        }
        Ok(())
    }
}
