//! Reads the bench's frames, shakes hands with it, and hands its samples to the ticker.

use std::sync::Arc;

use anyhow::Result;
use sbfm_wire::{Frame, Header, Hello, Message, Refusal, SafeReason};

use super::{
    gate::Gate,
    order::{Fit, Order},
    pacer::Arrival,
    ticker::{Tally, Ticker},
};
use crate::{
    counters::{Count, Counters},
    link::{Link, READ_BYTES, Received, Unframer},
    spec::{
        Spec,
        config::{NS_PER_MS, Pacing},
        terms::Terms,
    },
    tick::{
        journal::State,
        outlet::Outlet,
        pipeline::{NEVER_NS, Pipeline, Shared},
    },
};

/// The longest that `step` blocks, and so how soon a request to stop is seen.
const IDLE_NS: u64 = 20 * NS_PER_MS;
/// Bounds the reading of a flood, so that ticks still run.
const MAX_READS_PER_STEP: usize = 1024;
const NOT_ARMED_REPEAT_NS: u64 = 10 * NS_PER_MS;

pub struct Server {
    buffer: Vec<u8>,
    unframer: Unframer,
    /// Reads the frames that come from another port than the bench's.
    strangers_unframer: Unframer,
    /// When nothing was last waiting on the link.
    empty_ns: u64,
    session: Session,
}

struct Session {
    link: Arc<dyn Link>,
    shared: Arc<Shared>,
    terms: Terms,
    ticker: Ticker,
    order: Order,
    /// The nonce of the agreed handshake.
    armed: Option<u32>,
    gate: Arc<Gate>,
    unplugged: bool,
    /// When the bench last sent a new sample, and when it last sent any frame.
    heard_ns: u64,
    spoke_ns: u64,
    takeover_ns: u64,
    /// How long the bench may send no sample, or `None` in lockstep.
    silence_ns: Option<u64>,
    next_not_armed_ns: u64,
}

impl Server {
    /// Connects a pipeline to a link. `cost_ns` is about what a tick takes.
    pub fn new(spec: &Spec, pipeline: Pipeline, link: Arc<dyn Link>, cost_ns: u64) -> Self {
        let (shared, terms) = (pipeline.shared().clone(), spec.terms.clone());
        shared.outlet().connect(link.clone());
        let period_ns = (spec.config.pacing != Pacing::Lockstep).then(|| terms.period_ns());
        let timeouts = spec.config.timeouts();
        let empty_ns = shared.clock.now_ns();
        let session = Session {
            link,
            shared,
            ticker: Ticker::new(spec, pipeline, cost_ns),
            order: Order::new(period_ns, terms.observation_batch),
            armed: None,
            gate: Arc::default(),
            unplugged: false,
            heard_ns: 0,
            spoke_ns: 0,
            takeover_ns: timeouts.takeover_ns,
            silence_ns: period_ns.map(|_| terms.observation_frame_ns() + timeouts.silence_ns),
            next_not_armed_ns: 0,
            terms,
        };
        let (unframer, strangers_unframer) = Default::default();
        Self { buffer: vec![0; READ_BYTES], unframer, strangers_unframer, empty_ns, session }
    }

    pub fn poison_every(&mut self, ticks: Option<u64>) {
        self.session.ticker.poison_every = ticks;
    }

    pub fn set_particles(&mut self, particles: usize) -> Result<()> {
        self.session.ticker.pipeline.set_particles(particles)
    }

    pub fn share_gate(&mut self, gate: Arc<Gate>) {
        self.session.gate = gate;
    }

    /// Returns what the online correction has learnt.
    pub fn learnt(&mut self) -> Vec<f32> {
        self.session.ticker.pipeline.learnt()
    }

    pub fn tally(&self) -> &Tally {
        &self.session.ticker.tally
    }

    /// Drops what came while the engine loaded. A bench repeats its Hello; old ones may be of a bench that has gone,
    /// and many would leave no room for the first samples.
    pub fn discard_input(&mut self) {
        let mut reads = (0..16 * MAX_READS_PER_STEP).map(|_| self.session.link.receive(&mut self.buffer, 0));
        reads.find(|received| !matches!(received, Received::Bytes(_)));
    }

    /// Waits for bytes or for the timer, and does all that is then due. It fails only when the engine
    /// has failed for good.
    pub fn step(&mut self) -> Result<()> {
        self.listen()?;
        let session = &mut self.session;
        let shared = session.shared.clone();
        // Taken before the work, whose own duration is not the bench's silence.
        let listened_ns = shared.clock.now_ns();
        if session.silent_at_ns().is_some_and(|silent_ns| listened_ns >= silent_ns) {
            shared.counters.bump(Count::Silences);
            session.ticker.abandon();
            shared.outlet().go_safe(SafeReason::Silence);
        }
        session.ticker.work(listened_ns)?;
        if session.terms.answer_batch > 1 {
            shared.outlet().flush_if_due();
        }
        session.order.pass(session.ticker.next_tick());
        if session.armed.is_some() { session.ticker.prepare() } else { Ok(()) }
    }

    /// Reads all that has come, since only the newest sample says how old the others are.
    fn listen(&mut self) -> Result<()> {
        if !self.read(None)? {
            let (waited_from_ns, batch_ns) = (self.empty_ns, self.session.terms.observation_frame_ns());
            // After so short a wait nothing can have piled up, and another read would delay the answer: on a
            // terminal it waits for the kernel thread that has just woken us.
            if !self.read(Some(self.session.wake_ns()))? || self.empty_ns - waited_from_ns < 2 * batch_ns {
                return Ok(());
            }
        }
        for _ in 0..MAX_READS_PER_STEP {
            if !self.read(None)? {
                break;
            }
        }
        Ok(())
    }

    /// Reads from the link once and handles the frames, and returns whether there were bytes.
    fn read(&mut self, wait_until_ns: Option<u64>) -> Result<bool> {
        let Self { buffer, unframer, strangers_unframer, empty_ns, session } = self;
        let shared = session.shared.clone();
        session.expect_after(wait_until_ns.unwrap_or_else(|| shared.clock.now_ns()));
        let received = session.link.receive(buffer, wait_until_ns.unwrap_or(0));
        let read_ns = shared.clock.now_ns();
        session.set_unplugged(received == Received::Unplugged);
        let has_bytes = matches!(received, Received::Bytes(_) | Received::Stranger(_));
        if wait_until_ns.is_some() || !has_bytes {
            *empty_ns = read_ns;
        }
        match received {
            Received::Bytes(len) => {
                let came = Arrival { earliest_ns: *empty_ns, read_ns };
                unframer.feed(&buffer[..len], &shared.counters, |frame| session.take(frame, came))?;
            }
            Received::Stranger(len) if read_ns - session.spoke_ns >= session.takeover_ns => {
                let mut has_taken_over = false;
                strangers_unframer.feed(&buffer[..len], &Counters::default(), |frame| {
                    has_taken_over |= session.take_from_stranger(frame, read_ns);
                    anyhow::Ok(())
                })?;
                if has_taken_over {
                    std::mem::swap(unframer, strangers_unframer);
                }
            }
            _ => {}
        }
        Ok(has_bytes)
    }
}

impl Session {
    fn take(&mut self, frame: Frame, came: Arrival) -> Result<()> {
        let (episode, now_ns) = (frame.header.episode, came.read_ns);
        self.spoke_ns = now_ns;
        match frame.message {
            Message::Hello(offer) => self.greet(&offer),
            Message::Begin | Message::Observations(_) | Message::End if self.armed.is_none() => {
                self.refuse_unarmed(now_ns)
            }
            Message::Begin if self.order.begin(episode, now_ns) => self.ticker.begin(episode, true)?,
            Message::Observations(rows) => self.observe(frame.header, rows, came)?,
            Message::End if self.order.end(episode) => self.ticker.end()?,
            Message::Bye => self.disarm(SafeReason::BenchLeft, Outlet::go_safe),
            Message::Begin | Message::End => {}
            // Our own kinds of frame: an echo, or a second runtime.
            _ => self.shared.counters.bump(Count::BadFrames),
        }
        Ok(())
    }

    /// Lets a stranger's acceptable Hello take the loop from its silent bench, which is told. Returns whether it did.
    fn take_from_stranger(&mut self, frame: Frame, now_ns: u64) -> bool {
        let Message::Hello(offer) = frame.message else { return false };
        if let Some(objection) = self.terms.objection(&offer) {
            self.shared.counters.bump(Count::RefusedHandshakes);
            // The lock keeps the watchdog's frames from going to the stranger.
            let mut outlet = self.shared.outlet();
            self.link.swap_peer_and_stranger();
            outlet.say(Message::Refuse(Refusal::Mismatch, &objection));
            self.link.swap_peer_and_stranger();
            return false;
        }
        self.shared.counters.bump(Count::Takeovers);
        self.lose_bench();
        self.shared.outlet().say(Message::Refuse(Refusal::NotArmed, "another bench has taken over"));
        self.link.swap_peer_and_stranger();
        self.spoke_ns = now_ns;
        self.greet(&offer);
        true
    }

    fn greet(&mut self, offer: &Hello) {
        let objection = self.terms.objection(offer);
        if self.armed != Some(offer.nonce) || objection.is_some() {
            self.lose_bench();
        } else if self.ticker.pacer.is_running() {
            self.shared.outlet().rejoin();
        }
        if let Some(objection) = objection {
            self.shared.counters.bump(Count::RefusedHandshakes);
            return self.shared.outlet().say(Message::Refuse(Refusal::Mismatch, &objection));
        }
        if !self.gate.arm() {
            // The bench's next Hello finds our successor.
            return;
        }
        let mut outlet = self.shared.outlet();
        outlet.say(Message::Accept(self.terms.accept(offer.nonce)));
        if self.armed.replace(offer.nonce).is_none() {
            self.link.hold_peer(true);
            outlet.enter(State::Armed);
        }
    }

    fn refuse_unarmed(&mut self, now_ns: u64) {
        self.shared.counters.bump(Count::UnarmedFrames);
        if now_ns >= self.next_not_armed_ns {
            self.next_not_armed_ns = now_ns + NOT_ARMED_REPEAT_NS;
            self.shared.outlet().say(Message::Refuse(Refusal::NotArmed, ""));
        }
    }

    fn observe(&mut self, header: Header, bytes: &[u8], came: Arrival) -> Result<()> {
        let (counters, row_bytes) = (&self.shared.counters, self.terms.observation_row_bytes());
        let rows = (bytes.len() / row_bytes) as u32;
        if !bytes.len().is_multiple_of(row_bytes)
            || !(1..=self.terms.observation_batch.into()).contains(&rows)
        {
            counters.bump(Count::WrongLengthFrames);
            return Ok(());
        }
        let fit = self.order.place(header.episode, header.tick, rows, came.read_ns);
        let old_rows = match fit {
            Fit::Continues { old_rows, .. } => old_rows,
            Fit::Dropped => rows,
            Fit::Starts | Fit::Resynchronises | Fit::Rewinds { .. } => {
                counters.add(Count::Resynchronisations, (fit != Fit::Starts).into());
                if let Fit::Rewinds { to_start } = fit {
                    // The episode has not ended, and the ticks that wait have wrong numbers.
                    self.ticker.abandon();
                    // The only samples may have been a restarted bench's old ones, with the plant elsewhere.
                    if to_start {
                        self.shared.outlet().rejoin();
                    }
                }
                self.ticker.begin(header.episode, false)?;
                0
            }
        };
        counters.add(Count::DroppedSamples, old_rows.into());
        if old_rows < rows {
            // A frame leaves with its last sample, so only that one's time is known.
            let follows_gap = matches!(fit, Fit::Continues { follows_gap: true, .. });
            self.ticker.pacer.heard(header.tick + rows - 1, came, follows_gap);
            self.heard_ns = came.read_ns;
        }
        for (index, row) in bytes.chunks_exact(row_bytes).enumerate().skip(old_rows as usize) {
            self.ticker.push(header.tick + index as u32, came.read_ns, self.terms.read_sample(row))?;
        }
        Ok(())
    }

    /// Has the watchdog expect this thread back soon after `until_ns`, if an episode depends on it.
    fn expect_after(&self, until_ns: u64) {
        let pacer = &self.ticker.pacer;
        self.shared.expect_by(if pacer.is_running() { pacer.due_after(until_ns) } else { NEVER_NS });
    }

    fn wake_ns(&self) -> u64 {
        let idle_ns = self.shared.clock.now_ns() + IDLE_NS;
        let flush_ns = (self.terms.answer_batch > 1).then(|| self.shared.outlet().flush_by_ns()).flatten();
        [self.ticker.wake_ns(), self.silent_at_ns(), flush_ns].into_iter().flatten().fold(idle_ns, u64::min)
    }

    /// Returns when the episode counts as silent, if one is under way.
    fn silent_at_ns(&self) -> Option<u64> {
        Some(self.heard_ns + self.silence_ns.filter(|_| self.ticker.pacer.is_running())?)
    }

    fn set_unplugged(&mut self, unplugged: bool) {
        if unplugged && !self.unplugged {
            self.shared.counters.bump(Count::Unplugs);
            // What is plugged in next may be another bench.
            self.disarm(SafeReason::Unplugged, Outlet::go_safe);
        }
        self.unplugged = unplugged;
    }

    /// Disarms the loop for a bench that has gone without a word. Nothing is known of the plant that its successor has.
    fn lose_bench(&mut self) {
        self.disarm(SafeReason::BenchLeft, Outlet::go_safe_unseen);
    }

    fn disarm(&mut self, reason: SafeReason, go_safe: fn(&mut Outlet, SafeReason)) {
        if self.armed.take().is_some() {
            self.ticker.abandon();
            go_safe(&mut self.shared.outlet(), reason);
            self.order.forget();
            self.link.hold_peer(false);
            self.gate.disarm();
        }
    }
}
