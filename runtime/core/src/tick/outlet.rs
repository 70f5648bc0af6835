//! The one way to the link. The tick and the watchdog share it, and neither holds it while it calls an engine.

use std::sync::Arc;

use sbfm_wire::{Encoding, Message, SafeReason, Status};

use crate::{
    clock::Clock,
    counters::{Count, Counters},
    link::{Framer, Link, Urgency},
    spec::{Spec, config::Pacing, terms::Terms},
    tick::{
        controller::Sight,
        guard::Guard,
        journal::{Event, Journal, State},
    },
};

/// What became of a tick's answer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Answered {
    Sent(Status),
    /// The link had no room for the answer.
    Unsent(Status),
    /// An action needed a position that was not known.
    Withheld,
}

pub struct Outlet {
    pub guard: Guard,
    pub journal: Option<Journal>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) counters: Arc<Counters>,
    terms: Terms,
    is_lockstep: bool,
    /// How long after its answer was due a sample still says anything of where the plant is.
    recent_ns: u64,
    /// How long a sample says where the plant is after a stop, when the bench may fall back at any moment.
    fresh_ns: u64,
    newest: Newest,
    safe_actions: Vec<f32>,
    link: Option<Arc<dyn Link>>,
    framer: Framer,
    state: State,
    episode: u16,
    /// Answers waiting for their batch to fill, and the tick and the deadline of the first.
    rows: Vec<u8>,
    first_tick: u32,
    first_due_ns: u64,
}

/// The episode's newest tick.
#[derive(Clone, Copy, Default)]
struct Newest {
    tick: u32,
    /// Nothing has been sent in reply to this tick.
    is_open: bool,
    /// The newest tick that was not skipped, and when its answer was due.
    timed: (u32, u64),
    /// There has been a stop since the last answer.
    is_stopped: bool,
}

impl Outlet {
    pub(crate) fn new(guard: Guard, spec: &Spec, clock: Arc<dyn Clock>, counters: Arc<Counters>) -> Self {
        let timeouts = spec.config.timeouts();
        Self {
            guard,
            journal: None,
            clock,
            counters,
            terms: spec.terms.clone(),
            is_lockstep: spec.config.pacing == Pacing::Lockstep,
            recent_ns: spec.terms.observation_frame_ns() + 2 * timeouts.silence_ns.max(timeouts.watchdog_ns),
            fresh_ns: spec.terms.observation_frame_ns() + timeouts.watchdog_ns,
            newest: Newest::default(),
            safe_actions: vec![f32::NAN; spec.terms.actions.len()],
            link: None,
            framer: Framer::default(),
            state: State::Starting,
            episode: 0,
            rows: Vec::new(),
            first_tick: 0,
            first_due_ns: 0,
        }
    }

    pub fn connect(&mut self, link: Arc<dyn Link>) {
        self.rows.reserve(self.terms.answer_row_bytes() * usize::from(self.terms.answer_batch));
        self.link = Some(link);
    }

    /// Sends the safe output, lets nothing follow it, and hands over the journal to be closed.
    pub fn shut_down(&mut self) -> Option<Journal> {
        self.go_safe(SafeReason::Shutdown);
        self.link = None;
        self.journal.take()
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub(crate) fn enter(&mut self, state: State) {
        if std::mem::replace(&mut self.state, state) != state {
            self.note(Event::State { state });
        }
    }

    pub(crate) fn note(&mut self, event: Event) {
        if let Some(journal) = &mut self.journal {
            journal.note(self.clock.now_ns(), event, &[]);
        }
    }

    /// Journals a tick with its sample and, if it `is_answered`, the guard's last answer.
    pub(crate) fn note_tick(&mut self, now_ns: u64, event: Event, sample: &[f32], is_answered: bool) {
        let answer = self.guard.last_answer();
        if let Some(journal) = &mut self.journal {
            journal.note(
                now_ns,
                event,
                &[sample, &answer.actions, &answer.forecast][..if is_answered { 3 } else { 1 }],
            );
        }
    }

    /// Starts an episode. It `is_resumed` if the bench only takes it up again.
    pub(crate) fn begin(
        &mut self,
        episode: u32,
        announced: bool,
        particles: Option<usize>,
        is_resumed: bool,
    ) {
        self.flush();
        self.guard.begin(is_resumed);
        (self.episode, self.newest) = (episode as u16, Newest::default());
        self.note(Event::Begin { episode, announced, particles });
    }

    /// Takes a sample before the engine does, so that the plant's position is known if the engine hangs. A tick that
    /// is skipped has no `due_ns`.
    pub(crate) fn observe(&mut self, tick: u32, sample: &[f32], due_ns: Option<u64>) {
        self.guard.observe(tick, sample);
        (self.newest.tick, self.newest.is_open) = (tick, true);
        self.newest.timed = due_ns.map_or(self.newest.timed, |due_ns| (tick, due_ns));
    }

    pub fn rejoin(&mut self) {
        self.guard.rejoin();
        self.note(Event::Rejoin);
    }

    pub(crate) fn count_fault(&mut self) {
        self.counters.add(Count::LatchedEpisodes, self.guard.count_fault().into());
    }

    /// Sends the guard's answer to `tick`, or adds it to the batch.
    pub(crate) fn answer(&mut self, tick: u32, due_ns: u64, sight: Sight) -> Answered {
        let waiting = self.rows.len() / self.terms.answer_row_bytes();
        if u64::from(self.first_tick) + waiting as u64 * u64::from(self.terms.answer_every) != u64::from(tick)
        {
            self.flush();
        }
        let Some(answer) = self.guard.answer(tick, sight) else {
            self.pass(tick);
            return Answered::Withheld;
        };
        let status = answer.status;
        (self.newest.is_open, self.newest.is_stopped) = (false, false);
        if self.link.is_none() {
            return Answered::Sent(status);
        }
        if self.rows.is_empty() {
            (self.first_tick, self.first_due_ns) = (tick, due_ns);
        }
        self.rows.push(status as u8);
        Encoding::F32.write(&answer.actions, &mut self.rows);
        self.terms.answer_encoding.write(&answer.forecast, &mut self.rows);
        let full = self.rows.len() == self.terms.answer_row_bytes() * usize::from(self.terms.answer_batch);
        if !full || self.flush() { Answered::Sent(status) } else { Answered::Unsent(status) }
    }

    /// Stops the plan, and sends a Safe frame unless that needs a position which is not known.
    pub fn go_safe(&mut self, reason: SafeReason) {
        let mut actions = std::mem::take(&mut self.safe_actions);
        let is_known = self.guard.write_safe(self.bench_tick(), &mut actions);
        self.stop(reason, is_known.then_some(&actions));
        self.safe_actions = actions;
    }

    /// Goes safe for a bench that has moved on without a word, so that nothing is known of its plant.
    pub(crate) fn go_safe_unseen(&mut self, reason: SafeReason) {
        self.guard.forget_plant();
        self.go_safe(reason);
    }

    /// Goes safe with the Safe frame's actions given. They depend on the clock, so a replay takes the recorded ones.
    pub(crate) fn stop(&mut self, reason: SafeReason, actions: Option<&[f32]>) {
        self.flush();
        if reason.is_fault() {
            self.count_fault();
        }
        self.guard.stop(actions);
        self.newest.is_stopped = true;
        // An episode's last answers are good, and must not be pushed aside.
        let urgency = if reason == SafeReason::EpisodeOver { Urgency::Patient } else { Urgency::Urgent };
        // Before the first handshake, nothing moves.
        match actions.filter(|_| self.link.is_some() && self.state != State::Starting) {
            Some(actions) => {
                Encoding::F32.write(actions, &mut self.rows);
                self.send_rows(0, urgency, |actions| Message::Safe(reason, actions));
                self.newest.is_open = false;
            }
            None if reason == SafeReason::EpisodeOver => self.pass(self.newest.tick.saturating_add(1)),
            None if self.newest.is_open => self.pass(self.newest.tick),
            None => {}
        }
        if matches!(reason, SafeReason::EpisodeOver | SafeReason::BenchLeft | SafeReason::Unplugged) {
            self.guard.forget_plant();
        }
        if let Some(journal) = &mut self.journal {
            let event = Event::Safe { reason, withheld: actions.is_none() };
            journal.note(self.clock.now_ns(), event, actions.as_slice());
        }
        match (self.state, reason) {
            (State::Starting, _) => {}
            (_, SafeReason::EpisodeOver) => self.enter(State::Armed),
            _ => self.enter(State::Safe),
        }
    }

    /// Returns the tick that the bench has reached by now, or `None` if it has been left alone for too long to tell.
    fn bench_tick(&self) -> Option<u32> {
        let (Newest { tick, is_open, timed: (timed_tick, due_ns), is_stopped }, now_ns) =
            (self.newest, self.clock.now_ns());
        if self.is_lockstep {
            return Some(tick.saturating_add((!is_open).into()));
        }
        let age_ns =
            (now_ns + self.terms.latency_ns()).saturating_sub(due_ns.saturating_add(self.terms.wire_ns));
        let passed_ticks = u32::try_from(age_ns / self.terms.period_ns()).unwrap_or(u32::MAX);
        (now_ns <= due_ns.saturating_add(if is_stopped { self.fresh_ns } else { self.recent_ns }))
            .then(|| tick.max(timed_tick.saturating_add(passed_ticks)))
    }

    /// Tells a bench in lockstep that no command is coming. Any other does not wait for one.
    fn pass(&mut self, tick: u32) {
        self.newest.is_open = false;
        if self.is_lockstep {
            self.send(tick, Message::Pass, Urgency::Patient);
        }
    }

    /// Sends one of the handshake's messages, which carry no values.
    pub(crate) fn say(&mut self, message: Message) {
        self.send(0, message, Urgency::Normal);
    }

    /// Tells the bench which channels have lost their skill.
    pub(crate) fn sound_alarm(&mut self, tick: u32, channels: &str) {
        self.send(tick, Message::Alarm(channels), Urgency::Normal);
    }

    /// Returns when a batch that has not filled must leave all the same.
    pub(crate) fn flush_by_ns(&self) -> Option<u64> {
        (!self.rows.is_empty()).then(|| self.first_due_ns.saturating_sub(self.terms.period_ns() / 2))
    }

    pub(crate) fn flush_if_due(&mut self) {
        if self.flush_by_ns().is_some_and(|by_ns| by_ns <= self.clock.now_ns()) {
            self.flush();
        }
    }

    fn flush(&mut self) -> bool {
        // A bench in lockstep waits for every answer, so none is too old to queue.
        let urgency = if self.is_lockstep { Urgency::Patient } else { Urgency::Normal };
        self.rows.is_empty() || self.send_rows(self.first_tick, urgency, |rows| Message::Answers(rows))
    }

    fn send_rows(&mut self, tick: u32, urgency: Urgency, message: impl FnOnce(&[u8]) -> Message) -> bool {
        let rows = std::mem::take(&mut self.rows);
        let sent = self.send(tick, message(&rows), urgency);
        self.rows = rows;
        self.rows.clear();
        sent
    }

    fn send(&mut self, tick: u32, message: Message, urgency: Urgency) -> bool {
        let Some(link) = &self.link else { return true };
        let sent =
            self.framer.encode(self.episode, tick, message).is_ok_and(|frame| link.send(frame, urgency));
        if !sent {
            self.counters.bump(Count::UnsentFrames);
        }
        sent
    }
}
