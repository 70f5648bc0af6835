//! The bench: a plant, its faults and its scores, around a [`Session`] of the wire protocol.
//!
//! It does no I/O and reads no clock. Give it bytes with [`Bench::receive`], call [`Bench::advance`] then and at
//! [`Bench::wake_ns`], and send what that gives.

mod drive;
mod hearing;
mod ledger;
mod sampling;
mod speaking;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use sbfm_core::{
    counters::{Count, Counters},
    link::Unframer,
    math::timing::{Misses, PercentilesUs},
    spec::{
        Spec,
        config::{LinkSettings, Pacing},
        terms::Terms,
    },
};
use sbfm_wire::{AnswerFormat, Encoding, MAX_FRAME_BYTES, Message, Session};
use serde::Serialize;

pub use self::drive::drive;
use self::{ledger::Ledger, sampling::Sampling};
use crate::{
    faults::{Dice, Fault, Kind, Line, Posture},
    plant::{self, Plant},
    schedule::Schedule,
    score::{Outcomes, Scores, WireScore},
};

#[derive(Clone, Default)]
pub struct Options {
    pub episodes: u32,
    pub faults: Vec<Fault>,
    /// Shortens longer gaps between episodes to this.
    pub max_gap_ns: Option<u64>,
    /// Differs from run to run, so that the runtime can tell a restart.
    pub nonce: u32,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub period_us: u32,
    pub episodes: u32,
    pub ticks: u64,
    #[serde(flatten)]
    pub misses: Misses,
    /// From when a sample was due to be taken to when its answer was read.
    pub latency_us: PercentilesUs,
    pub invalid_answers: u64,
    /// Other than at the end of an episode.
    pub safe_outputs: u64,
    /// How often the runtime raised the alarm of lost skill.
    pub alarms: u64,
    /// How often the runtime went quiet and the bench fell back.
    pub timeouts: u64,
    /// Ticks on which the plant was owed an action, and was left to itself.
    pub fallback_ticks: u64,
    pub bad_frames: u64,
    /// How often each injected fault struck.
    pub faults: BTreeMap<&'static str, u64>,
    pub scores: Scores,
}

pub struct Bench {
    pub line: Line,
    options: Options,
    terms: Terms,
    lockstep: bool,
    timeout_ticks: u64,
    sampling: Sampling,
    ledger: Ledger,
    schedule: Schedule,
    score: WireScore,
    outcomes: Outcomes,
    session: Session,
    answer_format: AnswerFormat,
    /// Room for one frame and the zero before it.
    outbox: Vec<u8>,
    /// Taken out while its frames are handled.
    unframer: Option<Unframer>,
    counters: Arc<Counters>,
    has_heard_runtime: bool,
    has_left: bool,
    has_alarm: bool,
    /// The counts so far. [`Bench::report`] adds the rest.
    tally: Report,
}

impl Bench {
    pub fn new(spec: &Spec, plant: Box<dyn Plant>, options: Options) -> Result<Self> {
        let (config, terms) = (&spec.config, spec.terms.clone());
        terms.require_sendable()?;
        // The runtime would refuse it too, but a sample of another size cannot even be sent.
        plant::require_match(&*plant, &terms)?;
        let dice = Dice::new(&options.faults, config.seed);
        let baud = |rate: f64| {
            (rate > 0.0)
                .then_some(rate as u32)
                .or(config.link.baud)
                .context("say baud=RATE, or set `baud` under [link]")
        };
        let baud = dice.value(Kind::Baud).map(baud).transpose()?;
        let serial =
            baud.map_or_else(LinkSettings::default, |_| LinkSettings { baud, ..config.link.clone() });
        let lockstep = config.pacing == Pacing::Lockstep;
        let allowed_ns = if lockstep { config.timeouts().give_up_ns } else { terms.latency_ns() };
        let answer_ns = if lockstep { allowed_ns } else { terms.period_ns() * u64::from(terms.answer_every) };
        let (action_bytes, row_bytes) =
            (terms.actions.len() * Encoding::F32.value_bytes(), terms.answer_row_bytes());
        Ok(Self {
            line: Line::new(dice, serial, terms.period_ns()),
            lockstep,
            timeout_ticks: config.timeouts().silence_ns.div_ceil(answer_ns),
            schedule: Schedule::new(&*plant),
            sampling: Sampling::new(plant, &terms),
            ledger: Ledger::new(allowed_ns),
            score: WireScore::new(&terms, &spec.manifest),
            outcomes: Outcomes::default(),
            session: Session::new(options.nonce, 0),
            answer_format: AnswerFormat { action_bytes, row_bytes, every: terms.answer_every },
            outbox: vec![0; 1 + MAX_FRAME_BYTES],
            unframer: None,
            counters: Arc::default(),
            has_heard_runtime: false,
            has_left: false,
            has_alarm: false,
            tally: Report::default(),
            options,
            terms,
        })
    }

    pub fn receive(&mut self, now_ns: u64, bytes: &[u8]) {
        self.line.receive(now_ns, bytes);
    }

    /// Does all that is due. It fails if the runtime refuses the handshake.
    pub fn advance(&mut self, now_ns: u64, mut send: impl FnMut(&[u8])) -> Result<()> {
        while let Some((arrival_ns, bytes)) = self.line.next_inbound(now_ns) {
            let (mut unframer, counters) = (self.unframer.take().unwrap_or_default(), self.counters.clone());
            let taken = unframer.feed(&bytes, &counters, |frame| self.take(frame, arrival_ns));
            self.unframer = Some(unframer);
            taken?;
        }
        self.ledger.judge(now_ns);
        if self.session.hello_ns.is_none() && self.ledger.misses.run >= self.timeout_ticks {
            self.tally.timeouts += 1;
            self.schedule.fall_back(None);
            self.session.time_out(now_ns);
        }
        if !self.has_left && self.session.take_hello(now_ns) {
            self.say_hello(now_ns)?;
        }
        while self.sample_ns().is_some_and(|due_ns| due_ns <= now_ns) {
            self.sample(now_ns)?;
        }
        // After the last episode the bench waits for the last answers; and for the runtime, if it has gone.
        if !self.session.running && self.ledger.open_until_ns().is_none() && self.session.hello_ns.is_none() {
            self.leave(now_ns)?;
        }
        while let Some(bytes) = self.line.next_outbound(now_ns) {
            if self.line.posture(now_ns) != Posture::Unplugged {
                send(&bytes);
            }
        }
        Ok(())
    }

    /// When `advance` must next be called; `None` once the run is over.
    pub fn wake_ns(&self) -> Option<u64> {
        if self.has_left {
            return self.line.outbound_due_ns();
        }
        // Otherwise the next sample wakes us soon enough, and answers keep their own times of arrival.
        let waiting =
            self.sample_ns().is_none().then(|| [self.ledger.open_until_ns(), self.line.inbound_due_ns()]);
        [self.sample_ns(), self.session.hello_ns, self.line.outbound_due_ns()]
            .into_iter()
            .chain(waiting.into_iter().flatten())
            .flatten()
            .min()
    }

    /// Ends the run now.
    pub fn leave(&mut self, now_ns: u64) -> Result<()> {
        self.session.end();
        if std::mem::replace(&mut self.has_left, true) {
            return Ok(());
        }
        self.send(now_ns, 0, Message::Bye)
    }

    pub fn episode(&self) -> u32 {
        self.sampling.episode
    }

    pub fn ticks(&self) -> u64 {
        self.tally.ticks
    }

    pub fn most_ticks(&self) -> u64 {
        self.sampling.plant.most_ticks(self.options.episodes)
    }

    pub fn report(&mut self) -> Report {
        Report {
            period_us: self.terms.period_us,
            episodes: self.sampling.episode,
            misses: self.ledger.misses,
            latency_us: self.ledger.latency.percentiles_us(),
            bad_frames: self.counters.get(Count::BadFrames),
            faults: self.line.dice.counts(),
            scores: self.score.scores().into_iter().chain(self.outcomes.scores()).collect(),
            ..self.tally
        }
    }
}
