//! The one way to the link. The tick and the watchdog share it, and neither holds it while it calls an engine.

use std::sync::Arc;

use sbfm_wire::{Encoding, Message, SafeReason, Status};

use crate::{
    clock::Clock,
    config::Pacing,
    counters::{Count, Counters},
    guard::{Guard, Whereabouts},
    journal::{Event, Journal, State},
    link::{Framer, Link, Urgency},
    setup::Setup,
    terms::Terms,
};

/// What became of a tick's answer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Answered {
    Sent(Status),
    /// The link had no room for it.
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
    newest: Newest,
    link: Option<Arc<dyn Link>>,
    framer: Framer,
    state: State,
    episode: u16,
    /// Answers waiting for their batch to fill, and the tick and the deadline of the first.
    rows: Vec<u8>,
    first_tick: u32,
    first_due_ns: u64,
}

/// The newest tick that the loop has meant to answer.
#[derive(Default)]
struct Newest {
    tick: u32,
    due_ns: u64,
    /// Nothing has been sent in reply to it.
    is_open: bool,
    /// The last tick of the episode that got an answer.
    answered_tick: Option<u32>,
}

impl Outlet {
    pub(crate) fn new(guard: Guard, setup: &Setup, clock: Arc<dyn Clock>, counters: Arc<Counters>) -> Self {
        let timeouts = setup.config.timeouts();
        Self {
            guard,
            journal: None,
            clock,
            counters,
            terms: setup.terms.clone(),
            is_lockstep: setup.config.pacing == Pacing::Lockstep,
            recent_ns: setup.terms.observation_frame_ns() + 2 * timeouts.silence_ns.max(timeouts.watchdog_ns),
            newest: Newest::default(),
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

    /// An episode that a bench only takes up again `keeps_faults`.
    pub(crate) fn begin(
        &mut self,
        episode: u32,
        announced: bool,
        particles: Option<usize>,
        keeps_faults: bool,
    ) {
        self.flush();
        self.guard.begin(keeps_faults);
        (self.episode, self.newest) = (episode as u16, Newest::default());
        self.note(Event::Begin { episode, announced, particles });
    }

    /// Takes a sample before the engine does, so that the plant's position is known if the engine hangs. A tick that
    /// is skipped has no `due_ns`.
    pub(crate) fn observe(&mut self, tick: u32, sample: &[f32], due_ns: Option<u64>) {
        self.guard.observe(sample);
        (self.newest.tick, self.newest.is_open) = (tick, true);
        self.newest.due_ns = due_ns.unwrap_or(self.newest.due_ns);
    }

    /// For a bench that may have fallen back: only its samples then say where the plant is, and no longer our commands.
    pub fn rejoin(&mut self) {
        self.guard.release_plant();
        self.newest.answered_tick = None;
        self.note(Event::Rejoin);
    }

    pub(crate) fn count_fault(&mut self) {
        self.counters.add(Count::LatchedEpisodes, self.guard.count_fault().into());
    }

    /// Sends the guard's answer to `tick`, or adds it to the batch.
    pub(crate) fn answer(&mut self, tick: u32, due_ns: u64, whole_sample: bool) -> Answered {
        let waiting = self.rows.len() / self.terms.answer_row_bytes();
        if u64::from(self.first_tick) + waiting as u64 * u64::from(self.terms.answer_every) != u64::from(tick)
        {
            self.flush();
        }
        let Some(answer) = self.guard.answer(tick, whole_sample) else {
            self.pass(tick);
            return Answered::Withheld;
        };
        let status = answer.status;
        (self.newest.is_open, self.newest.answered_tick) = (false, Some(tick));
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

    pub fn go_safe(&mut self, reason: SafeReason) {
        self.flush();
        // An episode's last answers are good, and must not be pushed aside.
        let urgency = if reason == SafeReason::EpisodeOver { Urgency::Patient } else { Urgency::Urgent };
        if reason.is_fault() {
            self.count_fault();
        }
        // Before the first handshake, nothing moves.
        let (is_heard, whereabouts) =
            (self.link.is_some() && self.state != State::Starting, self.whereabouts());
        match self.guard.go_safe(whereabouts).filter(|_| is_heard) {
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
        self.note(Event::Safe { reason });
        match (self.state, reason) {
            (State::Starting, _) => {}
            (_, SafeReason::EpisodeOver) => self.enter(State::Armed),
            _ => self.enter(State::Safe),
        }
    }

    /// Judged by the age of the newest sample. It only decides what a Safe frame carries, and no later answer
    /// depends on that, so a replay needs no clock.
    fn whereabouts(&self) -> Whereabouts {
        let (terms, now_ns, due_ns) = (&self.terms, self.clock.now_ns(), self.newest.due_ns);
        let next_sample_ns =
            due_ns.saturating_sub(terms.latency_ns()).saturating_add(terms.observation_frame_ns());
        let last_effect_tick =
            self.newest.answered_tick.map(|tick| tick.saturating_add(terms.latency_ticks.into()));
        if self.is_lockstep || now_ns <= next_sample_ns.saturating_add(terms.period_ns()) {
            Whereabouts::Seen
        } else if now_ns > due_ns.saturating_add(self.recent_ns) {
            Whereabouts::Unknown
        } else if last_effect_tick.is_some_and(|tick| tick > self.newest.tick) {
            Whereabouts::Commanded
        } else {
            Whereabouts::Seen
        }
    }

    /// Tells a bench in lockstep that no command is coming. Any other does not wait for one.
    fn pass(&mut self, tick: u32) {
        self.newest.is_open = false;
        if self.is_lockstep {
            self.send(tick, Message::Pass, Urgency::Patient);
        }
    }

    /// For the handshake's messages, which carry no values.
    pub(crate) fn say(&mut self, message: Message) {
        self.send(0, message, Urgency::Normal);
    }

    /// When a batch that has not filled must leave all the same.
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
