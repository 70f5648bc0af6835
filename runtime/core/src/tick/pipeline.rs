//! Takes each observation through the controller and the guard, and journals what happened.
//!
//! Every driver, live or not, calls `begin` for each episode, then `tick` for each sample, and `prepare` in its slack.
//!
//! An error or a panic of the engine leaves the outlet safe and the controller ready to start afresh, so
//! the caller may go on or give up as it likes.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Result, anyhow, ensure};
use sbfm_adaptation::State as _;
use sbfm_wire::{SafeReason, Status};

use crate::{
    clock::Clock,
    counters::{Count, Counters},
    engine::Engine,
    spec::Spec,
    tick::{
        controller::{Controller, Freeze, Position, ResetCause, Runner, Sampler, Sight, Trust},
        guard::{Guard, Stops},
        journal::{Event, Journal, JournalReader, Keyframes, Record, State, Tick, Timing, WhenFull},
        outlet::{Answered, Outlet},
        standings::Standings,
    },
};

pub const NEVER_NS: u64 = u64::MAX;

/// The part of a pipeline that other threads may touch.
pub struct Shared {
    outlet: Mutex<Outlet>,
    /// When the tick thread should be done with its present work or wait.
    due_ns: AtomicU64,
    pub counters: Arc<Counters>,
    pub clock: Arc<dyn Clock>,
}

impl Shared {
    pub fn outlet(&self) -> MutexGuard<'_, Outlet> {
        // The safe output must go out even after a panic.
        self.outlet.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn due_ns(&self) -> u64 {
        self.due_ns.load(Ordering::Relaxed)
    }

    /// Has the watchdog act if this is not called again by `due_ns`.
    pub(crate) fn expect_by(&self, due_ns: u64) {
        self.due_ns.store(due_ns, Ordering::Relaxed);
    }

    /// Sends the safe output, and ends the journal.
    pub fn shut_down(&self) {
        let journal = self.outlet().shut_down();
        if let Some(journal) = journal {
            journal.close(self.clock.now_ns());
        }
    }
}

/// When a tick's observation was read, and the last moment to send its answer.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub read_ns: u64,
    pub due_ns: u64,
    /// Whether the worker was late, if that is a matter of record.
    pub plan_late: Option<bool>,
}

#[derive(Clone, Copy)]
pub struct Outcome {
    pub timing: Timing,
    /// How far the tick's plan can be trusted, or `None` if the tick was skipped or brought no plan.
    pub trust: Option<Trust>,
    pub plan_late: bool,
    /// The guard would not take the plan that came.
    pub plan_refused: bool,
    /// The answer's status, or `None` if no answer was made.
    pub status: Option<Status>,
    /// An answer was due, and an action needed a position that was not known.
    pub withheld: bool,
    pub sent: bool,
    pub react_ns: u64,
}

impl Outcome {
    pub fn has_particles(&self) -> bool {
        matches!(self.trust, Some(Trust::Trusted | Trust::Rejected))
    }

    /// Whether the tick brought a plan from which valid answers can be made.
    pub fn has_trusted_particles(&self) -> bool {
        self.trust == Some(Trust::Trusted) && !self.plan_refused
    }
}

/// The controller, the guard and the journal of one loop.
pub struct Pipeline {
    controller: Controller,
    freeze: Freeze,
    standings: Standings,
    shared: Arc<Shared>,
    pub(super) spec: Spec,
    is_recorded: bool,
}

impl Pipeline {
    pub fn new(
        spec: &Spec,
        engine: Box<dyn Engine>,
        clock: Arc<dyn Clock>,
        counters: Arc<Counters>,
    ) -> Result<Self> {
        Self::with_runner(spec, Box::new(Sampler::new(spec, engine)), clock, counters)
    }

    pub fn with_runner(
        spec: &Spec,
        runner: Box<dyn Runner>,
        clock: Arc<dyn Clock>,
        counters: Arc<Counters>,
    ) -> Result<Self> {
        spec.config.require_safe_actions(&spec.manifest)?;
        let guard = Guard::new(spec);
        let outlet = Mutex::new(Outlet::new(guard, spec, clock.clone(), counters.clone()));
        Ok(Self {
            controller: Controller::new(spec, runner),
            freeze: Freeze::new(&spec.manifest.observation),
            standings: Standings::new(spec),
            is_recorded: false,
            shared: Arc::new(Shared { outlet, due_ns: AtomicU64::new(NEVER_NS), counters, clock }),
            spec: spec.clone(),
        })
    }

    /// Starts a journal of every event, and returns its reader. If it is `recorded`, it has digests and keyframes.
    pub fn open_journal(&mut self, recorded: bool, when_full: WhenFull) -> JournalReader {
        let mut outlet = self.shared.outlet();
        let row_values =
            self.spec.terms.sample_values + self.spec.terms.actions.len() + self.spec.terms.forecast_values();
        let values = self.controller.saved_len()
            + outlet.guard.saved_len()
            + self.freeze.saved().len()
            + self.controller.adaptation.saved_len();
        self.is_recorded = recorded;
        let keyframes =
            recorded.then_some(Keyframes { values, ticks: self.spec.config.recording.keyframe_ticks });
        let (journal, reader) = Journal::new(
            row_values,
            keyframes,
            when_full,
            self.shared.clock.clone(),
            self.shared.counters.clone(),
        );
        outlet.journal = Some(journal);
        reader
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub fn controller(&self) -> &Controller {
        &self.controller
    }

    pub fn begin(&mut self, episode: u32, announced: bool, due_ns: u64) -> Result<()> {
        let before = self.controller.position();
        // A bench that shakes hands again in mid-episode must not clear a latch by that.
        let is_resumed = !announced && before.episode == episode;
        self.shared.outlet().begin(episode, announced, before.wanted_particles, is_resumed);
        self.freeze.clear();
        self.compute(due_ns, |controller| controller.begin(episode, announced))
            .map_err(|error| self.fail(error))
    }

    /// Runs one tick, with no deadline.
    pub fn step(&mut self, tick: u32, sample: &[f32]) -> Result<Outcome> {
        let read_ns = self.shared.clock.now_ns();
        self.tick(tick, sample, Some(Deadline { read_ns, due_ns: NEVER_NS, plan_late: None }))
    }

    /// Takes the sample of `tick`, and answers it. With no `deadline` the tick is skipped, and only the context moves.
    pub fn tick(&mut self, tick: u32, sample: &[f32], deadline: Option<Deadline>) -> Result<Outcome> {
        let fits = sample.len() == self.spec.terms.sample_values;
        ensure!(
            fits && (self.controller.position().next_tick..u32::MAX).contains(&tick),
            "tick {tick} does not fit here"
        );
        let screened = self.freeze.screen(sample);
        if screened.is_some() {
            self.shared.counters.bump(Count::FrozenSamples);
        }
        let believed = screened.unwrap_or(sample);
        if !self.spec.terms.actions.is_empty() {
            self.shared.outlet().observe(tick, believed, deadline.map(|deadline| deadline.due_ns));
        }
        let sight = self.controller.observe(tick, believed);
        let plan_late = deadline
            .is_some_and(|deadline| deadline.plan_late.unwrap_or_else(|| self.controller.is_worker_late()));
        let updated = match deadline.filter(|_| !plan_late) {
            Some(deadline) => self.compute(deadline.due_ns, Controller::update),
            None => Ok(None),
        };
        let trust = updated.as_ref().ok().copied().flatten();
        let reset = self.controller.take_reset();
        // Reading an output may wait for a GPU, so all are read before the outlet is locked.
        let proposal = (trust == Some(Trust::Trusted)).then(|| self.controller.proposal());
        let has_particles = matches!(trust, Some(Trust::Trusted | Trust::Rejected));
        let recorded = (self.is_recorded && has_particles).then(|| self.controller.fetch_particles());

        let mut outlet = self.shared.outlet();
        let timing = match deadline.filter(|_| updated.is_ok()) {
            None => Timing::Skipped,
            Some(deadline) if self.shared.clock.now_ns() >= deadline.due_ns => Timing::Late,
            Some(_) => Timing::InTime,
        };
        outlet.guard.pass(tick, timing == Timing::InTime);
        if matches!(reset, Some(ResetCause::Diverged | ResetCause::Collapsed)) {
            outlet.count_fault();
        }
        // A plan that is too late for its first answer is still good for the next ones.
        let plan_refused = proposal.is_some_and(|proposal| !outlet.guard.adopt(&proposal, tick));
        let answered = deadline
            .filter(|_| timing == Timing::InTime && self.spec.terms.answers(tick))
            .map(|deadline| outlet.answer(tick, deadline.due_ns, sight));
        let now_ns = self.shared.clock.now_ns();
        let react_ns = deadline.map_or(0, |deadline| now_ns.saturating_sub(deadline.read_ns));
        let (status, sent) = match answered {
            Some(Answered::Sent(status)) => (Some(status), true),
            Some(Answered::Unsent(status)) => (Some(status), false),
            Some(Answered::Withheld) | None => (None, false),
        };
        let withheld = answered == Some(Answered::Withheld);
        let outcome = Outcome { timing, trust, plan_late, plan_refused, status, withheld, sent, react_ns };

        let event = Event::Tick(Tick {
            episode: self.controller.position().episode,
            tick,
            timing,
            plan_late,
            status,
            digest: recorded.map(|()| self.controller.digest()),
            react_us: react_ns as f32 / 1e3,
        });
        outlet.note_tick(now_ns, event, sample, status.is_some());
        self.account(&mut outlet, &outcome, sight == Sight::Whole);
        reset.into_iter().for_each(|cause| note_reset(&mut outlet, cause));
        self.standings.tell(&self.controller.adaptation, &mut outlet, tick);
        drop(outlet);
        updated.map_err(|error| self.fail(error))?;
        // The next plan may start on the worker before there is any slack.
        if self.spec.config.planning.worker_ticks > 0 {
            self.keyframe_if_due(self.shared.due_ns())?;
        }
        Ok(outcome)
    }

    /// Does the work that needs no sample: a keyframe when one is due, and a start on the next plan.
    pub fn prepare(&mut self, due_ns: u64) -> Result<()> {
        self.keyframe_if_due(due_ns)?;
        self.compute(due_ns, Controller::prepare).map_err(|error| self.fail(error))
    }

    fn keyframe_if_due(&mut self, due_ns: u64) -> Result<()> {
        let buffer = || self.shared.outlet().journal.as_mut().and_then(Journal::keyframe_buffer);
        let Some(mut values) = (self.is_recorded && self.controller.can_save()).then(buffer).flatten() else {
            return Ok(());
        };
        let saved = self.compute(due_ns, |controller| controller.save(&mut values));
        let saved = saved.map_err(|error| self.fail(error));
        // After a failure the particles are given up anyway, so any values do.
        values.resize(self.controller.saved_len(), 0.0);
        let mut outlet = self.shared.outlet();
        let (plan_tick, stops) = outlet.guard.save(&mut values);
        values.extend_from_slice(self.freeze.saved());
        self.controller.adaptation.save(&mut values);
        if let Some(journal) = &mut outlet.journal {
            let event = Event::Keyframe { position: self.controller.position(), plan_tick, stops };
            journal.send(Record { time_ns: self.shared.clock.now_ns(), event, values });
        }
        saved
    }

    /// Appends the controller's part of a keyframe to `out`.
    pub fn save(&mut self, out: &mut Vec<f32>) -> Result<()> {
        self.controller.save(out)
    }

    /// Returns what the online correction has learnt, for [`Spec::start_from`].
    pub fn learnt(&mut self) -> Vec<f32> {
        let mut values = Vec::new();
        self.controller.adaptation.learnt().save(&mut values);
        values
    }

    /// Starts the online correction afresh, as when a keyframe has brought that of another model.
    pub fn forget_adaptation(&mut self) {
        self.controller.adaptation = self.spec.adaptation();
    }

    pub fn restore(
        &mut self,
        position: Position,
        plan_tick: Option<u32>,
        stops: Stops,
        values: &[f32],
    ) -> Result<()> {
        let mut outlet = self.shared.outlet();
        let len = self.controller.saved_len();
        let fits = values.get(len + outlet.guard.saved_len()..).is_some_and(|rest| {
            // A recording from before the online correction has none of its values.
            let start = rest.len().checked_sub(self.controller.adaptation.saved_len()).unwrap_or(rest.len());
            let (frozen, adapted) = rest.split_at(start);
            self.freeze.restore(frozen) && (adapted.is_empty() || self.controller.adaptation.restore(adapted))
        });
        ensure!(fits, "a keyframe does not fit the bundle");
        outlet.guard.restore(plan_tick, stops, &values[len..]);
        drop(outlet);
        self.controller.restore(position, &values[..len])
    }

    pub fn reset(&mut self, cause: ResetCause) {
        self.controller.reset(cause);
        self.controller.take_reset();
        note_reset(&mut self.shared.outlet(), cause);
    }

    /// Changes the number of particles from the next plan on, in this episode and later ones.
    pub fn set_particles(&mut self, particles: usize) -> Result<()> {
        self.spec.config.require_prepared(particles)?;
        if self.controller.position().wanted_particles.or(self.spec.config.particles) != Some(particles) {
            self.shared.outlet().note(Event::Resize { particles });
            self.controller.want_particles(particles);
        }
        Ok(())
    }

    pub fn poison(&mut self) {
        self.shared.outlet().note(Event::Poison);
        self.controller.poison();
    }

    /// Runs the engine under the watchdog's eye, and turns a panic into an error.
    fn compute<T>(&mut self, due_ns: u64, work: impl FnOnce(&mut Controller) -> Result<T>) -> Result<T> {
        // Work that starts late has not hung for that reason.
        self.shared.expect_by(due_ns.max(self.shared.clock.now_ns()));
        let result = panic::catch_unwind(AssertUnwindSafe(|| work(&mut self.controller)));
        result.unwrap_or_else(|_| Err(anyhow!("it panicked")))
    }

    fn fail(&mut self, error: anyhow::Error) -> anyhow::Error {
        self.shared.outlet().go_safe(SafeReason::EngineFailed);
        self.shared.counters.bump(Count::EngineFailures);
        self.reset(ResetCause::EngineFailed);
        error.context("the engine failed")
    }

    /// Counts what went wrong with a tick, and moves the state.
    fn account(&self, outlet: &mut Outlet, outcome: &Outcome, whole: bool) {
        let invalid = outcome.status.is_some_and(|status| !status.is_trusted());
        let faults = [
            (outcome.timing == Timing::Skipped, Count::SkippedTicks),
            (outcome.timing == Timing::Late, Count::LateTicks),
            (outcome.plan_late, Count::OverduePlans),
            (outcome.plan_refused, Count::RefusedPlans),
            (outcome.withheld, Count::WithheldAnswers),
            (invalid, Count::InvalidAnswers),
            (!whole, Count::BadSamples),
        ];
        faults
            .iter()
            .filter(|(happened, _)| *happened)
            .for_each(|&(_, count)| self.shared.counters.bump(count));
        let flawless = faults.iter().all(|(happened, _)| !happened)
            && matches!(outcome.trust, None | Some(Trust::Trusted));
        match outcome.status {
            Some(_) if !outcome.sent && !self.spec.terms.actions.is_empty() => {
                outlet.go_safe(SafeReason::Congested)
            }
            Some(Status::Safe) => outlet.enter(State::Safe),
            None if outcome.withheld => outlet.enter(State::Safe),
            None if outlet.state() == State::Safe => {}
            _ => outlet.enter(if flawless { State::Running } else { State::Degraded }),
        }
    }
}

fn note_reset(outlet: &mut Outlet, cause: ResetCause) {
    outlet.counters.bump(Count::Resets);
    outlet.note(Event::Reset { cause });
}
