//! The one way to the link. The tick and the watchdog share it, and neither holds it while an engine runs.

use std::sync::Arc;

use sbfm_wire::{Encoding, Message, SafeReason, Status};

use crate::{
    clock::Clock,
    config::Pacing,
    counters::{Count, Counters},
    guard::Guard,
    journal::{Event, Journal, State},
    link::{Framer, Link, Urgency},
    setup::Setup,
    terms::Terms,
};

pub struct Outlet {
    pub guard: Guard,
    pub journal: Option<Journal>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) counters: Arc<Counters>,
    terms: Terms,
    answer_urgency: Urgency,
    link: Option<Arc<dyn Link>>,
    framer: Framer,
    state: State,
    episode: u16,
    /// Answers waiting for their batch to fill, and the tick and the deadline of the first.
    rows: Vec<u8>,
    first_tick: u32,
    first_due_ns: u64,
}

impl Outlet {
    pub(crate) fn new(guard: Guard, setup: &Setup, clock: Arc<dyn Clock>, counters: Arc<Counters>) -> Self {
        Self {
            guard,
            journal: None,
            clock,
            counters,
            terms: setup.terms.clone(),
            // A bench in lockstep waits for every answer, so none is too old to queue.
            answer_urgency: if setup.config.pacing == Pacing::Lockstep {
                Urgency::Patient
            } else {
                Urgency::Normal
            },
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

    pub(crate) fn begin(&mut self, episode: u32, announced: bool, particles: Option<usize>) {
        self.flush();
        self.guard.forget_plan();
        self.episode = episode as u16;
        self.note(Event::Begin { episode, announced, particles });
    }

    /// Sends the guard's answer to `tick`, or adds it to the batch. Returns its status, and whether it
    /// got as far as that.
    pub(crate) fn answer(&mut self, tick: u32, due_ns: u64, whole_sample: bool) -> (Status, bool) {
        let waiting = self.rows.len() / self.terms.answer_row_bytes();
        if u64::from(self.first_tick) + waiting as u64 * u64::from(self.terms.answer_every) != u64::from(tick)
        {
            self.flush();
        }
        let answer = self.guard.answer(tick, whole_sample);
        let status = answer.status;
        if self.link.is_none() {
            return (status, true);
        }
        if self.rows.is_empty() {
            (self.first_tick, self.first_due_ns) = (tick, due_ns);
        }
        self.rows.push(status as u8);
        Encoding::F32.write(&answer.actions, &mut self.rows);
        self.terms.answer_encoding.write(&answer.forecast, &mut self.rows);
        let full = self.rows.len() == self.terms.answer_row_bytes() * usize::from(self.terms.answer_batch);
        (status, !full || self.flush())
    }

    pub fn go_safe(&mut self, reason: SafeReason) {
        self.flush();
        // An episode's last answers are good, and must not be pushed aside.
        let urgency = if reason == SafeReason::EpisodeOver { Urgency::Patient } else { Urgency::Urgent };
        let actions = self.guard.go_safe();
        // Before the first handshake, nothing moves.
        if self.link.is_some() && self.state != State::Starting {
            Encoding::F32.write(actions, &mut self.rows);
            self.send_rows(0, urgency, |actions| Message::Safe(reason, actions));
        }
        self.note(Event::Safe { reason });
        match (self.state, reason) {
            (State::Starting, _) => {}
            (_, SafeReason::EpisodeOver) => self.enter(State::Armed),
            _ => self.enter(State::Safe),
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
        self.rows.is_empty()
            || self.send_rows(self.first_tick, self.answer_urgency, |rows| Message::Answers(rows))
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
