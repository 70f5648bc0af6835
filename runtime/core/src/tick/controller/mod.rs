//! The controller: a state machine that reads no clock and does no I/O.
//!
//! Call [`Controller::begin`] for each episode. Then, for each tick, [`Controller::observe`], and
//! [`Controller::update`] unless there is no time for it. [`Controller::prepare`] may be called between
//! two ticks, and only makes the next update quicker. After an error, call [`Controller::reset`].
//!
//! A plan, or forecast, is made from every `every`-th observation. With `worker_ticks` it is started
//! after that tick and taken so many ticks later, whichever thread computes it.

mod context;
mod freeze;
mod health;
mod runner;
mod sampler;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use sbfm_adaptation::Adaptation;
use sbfm_wire::Statistic;
use serde::{Deserialize, Serialize};

use self::{context::Context, health::Health};
pub use self::{
    freeze::Freeze,
    health::ResetCause,
    runner::{Job, Moment, Runner, Work},
    sampler::Sampler,
};
use crate::{
    engine::buffer,
    math::summary::{ROWS, Summary},
    spec::{Spec, manifest::Padding},
};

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

/// Where the controller is in its episode. With its buffers, this is its whole state between two plans.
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
    /// The first tick from whose observation another plan may be made.
    replan_from: u32,
    poisoned: bool,
    /// How many particles there are, and how many the next plan is to have; `None` for all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    particles: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted_particles: Option<usize>,
}

impl Position {
    pub fn has_had_a_sample(&self) -> bool {
        self.whole_until > 0
    }

    pub fn carries_particles(&self) -> bool {
        self.belief == Belief::Carried
    }
}

/// How far the particles of an update can be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    Trusted,
    /// There are particles to look at, but they failed the health check or have long had no sample.
    Rejected,
    /// There are no particles yet, since the prior is still drawing them.
    Drawing,
}

/// How much of the newest tick was really observed.
#[derive(Clone, Copy, PartialEq)]
pub enum Sight {
    Whole,
    FilledIn,
    /// Some sensor has been missing for too long, and the channels of the others are still forecast.
    Partial,
    /// No sample has been whole for too long, so the model only feeds on its own forecasts.
    Blind,
}

/// The outputs of a trusted update, already on the host, so that reading them waits for no engine.
pub struct Proposal<'a> {
    /// The tick whose observation the particles answer.
    pub tick: u32,
    /// The number of particles.
    pub count: usize,
    pub summary: &'a Summary,
    /// The summary's rows as corrected, for the steps that are answered.
    pub rows: [&'a [f32]; ROWS],
    /// For each channel, whether it has no forecast. It is empty if all have one.
    pub blind: &'a [bool],
    /// The particles, [N, H, D]. It is empty if no answer needs them, since a GPU would have to send them.
    pub particles: &'a [f32],
    /// The endpoints' means and variances, each [N, H, D] for a PFM method, and otherwise empty.
    pub endpoint_means: &'a [f32],
    pub endpoint_variances: &'a [f32],
}

pub struct Controller {
    runner: Box<dyn Runner>,
    context: Context,
    /// A summary for each number of particles that the run can have.
    summaries: BTreeMap<usize, Summary>,
    health: Health,
    pub adaptation: Adaptation,
    at: Position,
    is_planning: bool,
    /// The number of particles that the plan under way will leave.
    planned_particles: Option<usize>,
    /// The plan under way was started with no recent sample.
    plans_blind: bool,
    reset: Option<ResetCause>,
    prior_steps: usize,
    before_episode: bool,
    /// The solver steps of an update, or `None` if every plan is sampled afresh.
    update_steps: Option<usize>,
    every: u32,
    worker_ticks: u32,
    max_gap_ticks: u32,
    /// The episode's first whole sample fills the context, since the model has never been shown an empty one.
    pads_by_repeating: bool,
    has_actions: bool,
    /// Answers hold more than the summary tells.
    reads_particles: bool,
    has_endpoints: bool,
    all_particles: usize,
    latent_values: usize,
}

impl Controller {
    pub fn new(spec: &Spec, runner: Box<dyn Runner>) -> Self {
        let (manifest, planning) = (&spec.manifest, &spec.config.planning);
        let summary = |count| (count, new_summary(spec, count));
        Self {
            runner,
            context: Context::new(manifest),
            summaries: spec.config.particle_counts().map(summary).collect(),
            health: Health::new(manifest),
            adaptation: spec.adaptation(),
            at: Position::default(),
            is_planning: false,
            planned_particles: None,
            plans_blind: false,
            reset: None,
            prior_steps: manifest.prior.steps,
            // An update shifts by `every`, and the first observation comes one tick after such a draw.
            before_episode: manifest.prior.before_episode && planning.every == 1,
            update_steps: manifest.update.as_ref().map(|update| update.steps),
            every: planning.every.into(),
            worker_ticks: planning.worker_ticks.into(),
            max_gap_ticks: manifest.max_gap_ticks() as u32,
            pads_by_repeating: manifest.observation.padding == Padding::Repeat,
            has_actions: !manifest.particle.actions.is_empty(),
            reads_particles: !manifest.particle.actions.is_empty() || !spec.terms.more_statistics.is_empty(),
            has_endpoints: manifest.posterior.is_some(),
            all_particles: spec.particles,
            latent_values: manifest.latent_values(),
        }
    }

    /// Starts an episode. If it was `announced`, there is time to draw the first particles now.
    pub fn begin(&mut self, episode: u32, announced: bool) -> Result<()> {
        self.abandon();
        let belief = if self.before_episode { self.fresh_belief() } else { Belief::Undrawn };
        let particles = self.at.wanted_particles;
        self.at = Position { episode, belief, particles, wanted_particles: particles, ..Position::default() };
        self.context.clear();
        self.adaptation.begin();
        if announced && self.before_episode && self.update_steps.is_some() {
            let work = self.draw(0, self.prior_steps);
            self.runner.start(self.job(work), &self.context.window);
            self.runner.leave()?;
        }
        Ok(())
    }

    /// Takes the sample of `tick`, which must not be before `next_tick`; those in between are missing. So
    /// is a value that is not finite or not believed.
    pub fn observe(&mut self, tick: u32, sample: &[f32]) -> Sight {
        self.hand_over();
        let (first, has_had_a_sample) = (self.at.next_tick, self.at.has_had_a_sample());
        let filled_ticks = if self.pads_by_repeating && has_had_a_sample { u32::MAX } else { first };
        let (channels, images) = sample.split_at(self.context.width());
        let moved = |channel, log_move: f32| self.context.rescale(channel, -log_move, filled_ticks as usize);
        let channels = self.adaptation.observe((tick - first) as usize, channels, moved);
        let whole = self.context.push(first, tick, channels, images);
        self.at.next_tick = tick + 1;
        // The other channels do not wait for one that has been missing from the start.
        let is_first = !has_had_a_sample && (whole || (tick > self.max_gap_ticks && self.sees_in_part()));
        if is_first && self.pads_by_repeating {
            self.context.repeat_newest();
        }
        self.at.whole_until = if whole { tick + 1 } else { self.at.whole_until.max(is_first.into()) };
        self.sight()
    }

    /// Whether forecasts go on while some sensor is missing. A policy's actions may depend on any of them.
    fn sees_in_part(&self) -> bool {
        !self.has_actions && self.adaptation.sees_any()
    }

    fn sight(&self) -> Sight {
        // No plant is driven by padding alone.
        let lacks_first = (self.pads_by_repeating || self.has_actions) && !self.at.has_had_a_sample();
        match self.at.next_tick - self.at.whole_until {
            0 => Sight::Whole,
            _ if lacks_first => Sight::Blind,
            ticks if ticks <= self.max_gap_ticks => Sight::FilledIn,
            _ if self.sees_in_part() => Sight::Partial,
            _ => Sight::Blind,
        }
    }

    /// Starts the worker's next plan, or does the part of the next tick's update that needs no observation.
    pub fn prepare(&mut self) -> Result<()> {
        self.hand_over();
        self.adaptation.learn();
        let Position { next_tick, particles_from, belief, episode, .. } = self.at;
        let in_step = belief == Belief::Carried && next_tick - particles_from == self.every - 1;
        // Another request may yet overtake this one, so only a plan may drop particles.
        let will_resize = self.at.particles != self.at.wanted_particles;
        if will_resize || !self.computes_at(next_tick) || !(in_step || self.update_steps.is_none()) {
            return Ok(());
        }
        let moment = Moment { episode, ticks: next_tick.saturating_add(1) };
        self.runner.start(Job { moment, ..self.job(Work::Ahead) }, &[]);
        self.runner.finish()
    }

    /// Whether the update of `tick` would run the engine on this thread.
    pub fn computes_at(&self, tick: u32) -> bool {
        self.worker_ticks == 0 && tick >= self.at.replan_from
    }

    /// Whether a plan is due on the next tick.
    pub fn plans_next(&self) -> bool {
        match (self.is_planning, self.is_plan_wanted()) {
            (true, _) => self.at.next_tick - self.at.particles_from + 1 >= self.worker_ticks,
            (false, true) => self.worker_ticks <= 1,
            (false, false) => self.computes_at(self.at.next_tick),
        }
    }

    pub fn is_worker_busy(&self) -> bool {
        self.runner.is_busy()
    }

    /// Whether the next update should take a plan that the worker has not finished.
    pub fn is_worker_late(&self) -> bool {
        self.is_plan_owed() && self.runner.is_busy()
    }

    /// Moves the particles to the observation that a plan is due for; `None` if none is. Call it at most
    /// once for each tick. It waits for a worker that is late.
    pub fn update(&mut self) -> Result<Option<Trust>> {
        if self.worker_ticks == 0 && self.is_plan_wanted() {
            self.start_plan();
        }
        self.is_plan_owed().then(|| self.finish_plan()).transpose()
    }

    /// Gives up the particles; the next updates draw new ones from the prior.
    pub fn reset(&mut self, cause: ResetCause) {
        self.abandon();
        (self.at.belief, self.at.replan_from) = (self.fresh_belief(), 0);
        self.reset = Some(cause);
    }

    /// Returns the reset since this was last asked, if there was one.
    pub fn take_reset(&mut self) -> Option<ResetCause> {
        self.reset.take()
    }

    /// Makes the particles NaN before the next plan, to prove that a run survives divergence.
    pub fn poison(&mut self) {
        self.hand_over();
        self.at.poisoned = true;
    }

    /// Asks for so many particles from the next plan on. The count must be one that the config has prepared.
    pub fn want_particles(&mut self, particles: usize) {
        self.hand_over();
        self.at.wanted_particles = Some(particles).filter(|&count| count != self.all_particles);
    }

    /// Returns the number of particles in the last plan.
    pub fn particle_count(&self) -> usize {
        self.at.particles.unwrap_or(self.all_particles)
    }

    /// Shows the corrected particles as [N, H, D] in physical units. Call it straight after an update that gave some.
    pub fn particles(&self) -> &[f32] {
        self.adaptation.particles(self.summary(), self.runner.output(buffer::RESULT))
    }

    /// Returns the CRC-32 of the model's own particles, straight after an update that gave some.
    pub fn digest(&self) -> u32 {
        crc32fast::hash(bytemuck::cast_slice(self.runner.output(buffer::RESULT)))
    }

    /// Has the particles brought to the host, so that [`Self::digest`] waits for no engine.
    pub fn fetch_particles(&self) {
        self.runner.output(buffer::RESULT);
    }

    /// Fetches what the guard needs, straight after an update that gave particles.
    pub fn proposal(&self) -> Proposal<'_> {
        let (endpoint_means, endpoint_variances) =
            if self.has_endpoints { self.endpoints() } else { Default::default() };
        let particles = if self.reads_particles { self.particles() } else { &[] };
        Proposal {
            tick: self.plan_tick(),
            count: self.particle_count(),
            summary: self.summary(),
            rows: self.adaptation.rows(self.summary()),
            blind: self.adaptation.blind(),
            particles,
            endpoint_means,
            endpoint_variances,
        }
    }

    /// Shows the endpoint means and variances of a PFM method, each like [`Self::particles`].
    pub fn endpoints(&self) -> (&[f32], &[f32]) {
        let readout = self.runner.output(buffer::READOUT);
        readout.split_at(readout.len() / 2)
    }

    /// Returns the tick whose observation the particles answer.
    pub fn plan_tick(&self) -> u32 {
        self.at.particles_from.saturating_sub(1)
    }

    pub fn summary(&self) -> &Summary {
        &self.summaries[&self.particle_count()]
    }

    pub fn position(&self) -> Position {
        Position { expected_from: self.context.expected_from, ..self.at }
    }

    /// Whether `save` would neither drop a plan nor wait for a worker.
    pub fn can_save(&self) -> bool {
        !self.is_planning && !self.runner.is_busy()
    }

    /// Returns the number of values that `save` appends.
    pub fn saved_len(&self) -> usize {
        self.all_particles * self.latent_values + self.context.window.len() + self.context.expected.len()
    }

    /// Appends the particles, padded to their full count, the context and the expected samples. It drops a plan that is under way.
    pub fn save(&mut self, out: &mut Vec<f32>) -> Result<()> {
        if self.is_planning {
            self.abandon();
        }
        self.runner.save(self.job(Work::Save))?;
        let end = out.len() + self.all_particles * self.latent_values;
        out.extend_from_slice(self.runner.output(buffer::SAVED));
        out.resize(end, 0.0);
        out.extend_from_slice(&self.context.window);
        out.extend_from_slice(&self.context.expected);
        Ok(())
    }

    pub fn restore(&mut self, at: Position, saved: &[f32]) -> Result<()> {
        let possible = at.particles_from.max(at.whole_until) <= at.next_tick
            && !matches!(at.belief, Belief::Drawing(done) if done >= self.prior_steps)
            && [at.particles, at.wanted_particles].iter().flatten().all(|it| self.summaries.contains_key(it));
        ensure!(saved.len() == self.saved_len() && possible, "the saved state does not fit this bundle");
        self.abandon();
        let (particles, rest) = saved.split_at(self.all_particles * self.latent_values);
        let (window, expected) = rest.split_at(self.context.window.len());
        self.context.window.copy_from_slice(window);
        self.context.expected.copy_from_slice(expected);
        (self.at, self.context.expected_from) = (at, at.expected_from);
        // Any other job gives the engine the right shapes.
        self.runner.save(self.job(Work::Save))?;
        self.runner.start(self.job(Work::Load), &particles[..self.particle_count() * self.latent_values]);
        self.runner.finish()
    }

    fn is_plan_wanted(&self) -> bool {
        !self.is_planning && self.at.next_tick > self.at.replan_from
    }

    fn is_plan_owed(&self) -> bool {
        self.is_planning && self.at.next_tick - self.at.particles_from >= self.worker_ticks
    }

    /// Starts the worker on a plan that is due. Every method that changes state calls this first, so the plan does not
    /// depend on timing.
    fn hand_over(&mut self) {
        if self.worker_ticks > 0 && self.is_plan_wanted() {
            self.start_plan();
        }
    }

    fn abandon(&mut self) {
        self.is_planning = false;
        self.runner.abandon();
    }

    /// Says how new particles are drawn: a little on each tick, or all at once on a worker, which cannot break the
    /// period.
    fn fresh_belief(&self) -> Belief {
        if self.worker_ticks > 0 { Belief::Undrawn } else { Belief::Drawing(0) }
    }

    fn job(&self, work: Work) -> Job {
        let moment = Moment { episode: self.at.episode, ticks: self.at.next_tick };
        Job { work, moment, particles: self.particle_count(), shift_ticks: 0, poisoned: false }
    }

    fn start_plan(&mut self) {
        let behind = self.at.next_tick - self.at.particles_from;
        let missed = behind.saturating_sub(self.every);
        match (self.update_steps, self.at.belief) {
            (Some(_), Belief::Carried) if missed >= self.max_gap_ticks => self.reset(ResetCause::Stale),
            (Some(_), Belief::Drawing(_)) if behind > self.max_gap_ticks => {
                self.at.belief = Belief::Drawing(0)
            }
            _ => {}
        }
        let (work, shift_ticks) = match (self.update_steps, self.at.belief) {
            (None, _) => (Work::Update, 0),
            (Some(_), Belief::Carried) => (Work::Update, missed),
            (Some(_), Belief::Undrawn) => (self.draw(0, self.prior_steps), 0),
            // As many calls as an update makes, so that a reset never breaks the period.
            (Some(steps), Belief::Drawing(done)) => {
                (self.draw(done, steps), if done > 0 { behind } else { 0 })
            }
        };
        self.planned_particles = self.at.wanted_particles;
        let particles = self.planned_particles.unwrap_or(self.all_particles);
        let poisoned = std::mem::take(&mut self.at.poisoned);
        self.runner.start(Job { particles, shift_ticks, poisoned, ..self.job(work) }, &self.context.window);
        let (sight, ticks) = (self.sight(), self.at.next_tick as usize);
        self.adaptation.start_plan(self.context.channel_rows(), ticks, sight == Sight::Partial);
        self.plans_blind = sight == Sight::Blind;
        let idle_ticks = if self.is_drawing() { 0 } else { self.every - 1 };
        self.at.replan_from = self.at.next_tick.saturating_add(idle_ticks);
        (self.at.particles_from, self.is_planning) = (self.at.next_tick, true);
    }

    fn finish_plan(&mut self) -> Result<Trust> {
        (self.is_planning, self.at.particles) = (false, self.planned_particles);
        self.adaptation.drop_plan();
        self.runner.finish()?;
        if self.is_drawing() {
            return Ok(Trust::Drawing);
        }
        let particles = self.particle_count();
        let summary = self.summaries.get_mut(&particles).expect("only prepared counts are taken");
        match self.runner.summary() {
            Some(rows) => summary.adopt(rows),
            None => summary.update(self.runner.output(buffer::RESULT)),
        }
        if let Some(cause) = self.health.fault(summary, particles) {
            self.reset(cause);
            return Ok(Trust::Rejected);
        }
        self.context.expect(summary, self.at.particles_from);
        // A worker's plan that comes after the sensor has died must not set a stopped plant going.
        let sight = self.sight();
        if self.plans_blind || sight == Sight::Blind {
            return Ok(Trust::Rejected);
        }
        let age_ticks = (self.at.next_tick - self.at.particles_from) as usize;
        self.adaptation.finish_plan(
            &self.summaries[&particles],
            particles,
            age_ticks,
            sight == Sight::Partial,
        );
        Ok(Trust::Trusted)
    }

    fn is_drawing(&self) -> bool {
        self.update_steps.is_some() && self.at.belief != Belief::Carried
    }

    /// Returns the work for up to `count` more of the prior's steps, each given the newest context.
    fn draw(&mut self, from: usize, count: usize) -> Work {
        let until = (from + count).min(self.prior_steps);
        self.at.belief = if until < self.prior_steps { Belief::Drawing(until) } else { Belief::Carried };
        Work::Prior { from, until }
    }
}

/// Makes a summary that spares the sort if no answer, health check or stand-in for a sample reads a quantile, as with
/// most policies.
fn new_summary(Spec { manifest, terms, .. }: &Spec, particles: usize) -> Summary {
    let summary = Summary::new(particles, manifest.horizon() * manifest.particle.count());
    let are_read = terms.statistics.iter().any(|statistic| Statistic::OF_PARTICLES[1..].contains(&statistic))
        || manifest.particle.min_spread.is_some()
        || manifest.forecasts_of_observed().iter().any(Option::is_some);
    if are_read { summary } else { summary.without_quantiles() }
}
