//! The first reading: everything that needs no particles, and where a replay can start.

use std::{
    collections::BTreeMap,
    ops::{Range, RangeInclusive},
};

use anyhow::Result;
use sbfm_core::{
    adaptation::Standing,
    counters::Count,
    math::timing::Misses,
    tick::journal::{Event, Listener, Record, State, Tick, Timing},
};
use sbfm_hil::score::JournalScore;
use sbfm_wire::{SafeReason, Status};
use serde::Serialize;

use super::{
    latency::Latency,
    run_reader::RunReader,
    standings::Standings,
    timeline::{Moment, Severity, Timeline},
};

/// The timeline marks a channel while more than this share of its samples lie outside the range of training.
const OUTSIDE_SHARE: f32 = 0.1;
/// The counters of faults that leave no event or tick of their own.
const COUNTED_ONLY: [Count; 10] = [
    Count::BadFrames,
    Count::WrongVersionFrames,
    Count::LostFrames,
    Count::UnsentFrames,
    Count::UnarmedFrames,
    Count::StrangerDatagrams,
    Count::RefusedHandshakes,
    Count::DroppedSamples,
    Count::Resynchronisations,
    Count::RefusedPlans,
];
const TICKS_PER_ADVANCE: u64 = 4096;

#[derive(Default)]
pub struct Survey {
    pub ticks: u64,
    pub episodes: u64,
    pub misses: Misses,
    pub latency: Latency,
    pub timeline: Timeline,
    pub score: JournalScore,
    /// The last totals, which count from the start of the run.
    pub counters: BTreeMap<String, u64>,
    /// The places of each unbroken part of an episode in the window.
    pub passages: Vec<Range<u64>>,
    /// The places before which a replay can take up: a keyframe, or the start of an episode that stands alone.
    pub entries: Vec<u64>,
    pub last_ns: u64,
    pub standings: Standings,
    answer_every: u32,
    /// Nothing is learnt from one episode for the next.
    has_lone_episodes: bool,
    /// The last tick, or else the episode that has begun.
    at: Moment,
    /// `None` if the ticks before the next were not ours to answer, or are not on record.
    next_tick: Option<u32>,
    is_in_passage: bool,
    /// The first totals hold faults from before the first file.
    joins_late: bool,
}

impl Survey {
    pub fn of(run: &mut RunReader, window_ns: RangeInclusive<u64>, advance: &dyn Fn(f64)) -> Result<Self> {
        let mut survey = Self {
            timeline: Timeline::new(*window_ns.start()),
            score: JournalScore::new(&run.setup),
            entries: vec![0],
            standings: Standings::new(&run.setup.manifest.observation.names),
            has_lone_episodes: !run.setup.learns_across_episodes(),
            answer_every: run.setup.terms.answer_every.into(),
            ..Self::default()
        };
        let (mut told, mut is_first) = (0.0, true);
        loop {
            let (place, record) = (run.place, run.next_record()?);
            if let Some((time_ns, totals)) = run.take_counters()? {
                survey.count(time_ns, totals);
            }
            let Some(record) = record else { break };
            if std::mem::take(&mut is_first)
                && matches!(record.event, Event::Keyframe { .. } | Event::Gap { .. })
            {
                survey.joins_late = true;
                run.notes
                    .push("It starts in the middle of its run, whose earlier files are not here.".into());
            }
            survey.last_ns = record.time_ns.min(*window_ns.end());
            if !(..=*window_ns.end()).contains(&record.time_ns) {
                break;
            }
            (survey.at.time_ns, survey.at.place) = (record.time_ns, place);
            survey.take(&record, window_ns.contains(&record.time_ns));
            if place.is_multiple_of(TICKS_PER_ADVANCE) {
                let share = run.share_read();
                advance(share - std::mem::replace(&mut told, share));
            }
        }
        survey.timeline.enter(survey.last_ns, None);
        advance(1.0 - told);
        Ok(survey)
    }

    fn take(&mut self, record: &Record, is_shown: bool) {
        match record.event {
            Event::Begin { episode, announced, .. } => {
                (self.at.episode, self.at.tick) = (episode, 0);
                (self.next_tick, self.is_in_passage) = (announced.then_some(0), false);
                if self.has_lone_episodes {
                    self.note_entry();
                }
            }
            Event::Standing { channel, standing } if is_shown => self.stand(channel, standing),
            Event::Standing { .. } => {}
            Event::Keyframe { position, .. } => {
                (self.at.episode, self.at.tick) = (position.episode, position.next_tick.saturating_sub(1));
                self.note_entry();
            }
            Event::Tick(tick) => {
                let next_tick = self.next_tick.replace(tick.tick.saturating_add(1));
                let is_same_episode = self.at.episode == tick.episode;
                (self.at.episode, self.at.tick) = (tick.episode, tick.tick);
                if is_shown {
                    self.extend_passage(record, is_same_episode);
                    self.judge(&tick, next_tick.unwrap_or(tick.tick).min(tick.tick));
                }
            }
            Event::Gap { .. } => {
                (self.next_tick, self.is_in_passage) = (None, false);
                self.timeline.enter(record.time_ns, None);
                self.mark("not recorded", Severity::Link, 1);
            }
            Event::State { state } => self.timeline.enter(record.time_ns, Some(state)),
            Event::Reset { cause } => self.mark(&format!("reset: {}", words(cause)), Severity::Fault, 1),
            Event::Resize { particles } => self.mark(&format!("to {particles} particles"), Severity::Link, 1),
            Event::Rejoin => self.mark("the bench said Hello again", Severity::Link, 1),
            Event::Poison => self.mark("injected divergence", Severity::Link, 1),
            // These are how an episode or a run ends, unless they cut one off.
            Event::Safe { reason: SafeReason::EpisodeOver, .. } => self.next_tick = None,
            Event::Safe { reason: SafeReason::Shutdown, .. } => {}
            Event::Safe { reason: SafeReason::BenchLeft, .. } if self.next_tick.is_none() => {}
            Event::Safe { reason, .. } => self.mark(&format!("safe: {}", words(reason)), Severity::Fault, 1),
        }
    }

    fn stand(&mut self, channel: usize, standing: Standing) {
        let Some(name) = self.standings.add(channel, self.at.time_ns, standing) else { return };
        let (lost, outside) = (format!("lost skill: {name}"), format!("outside training: {name}"));
        self.mark(&lost, Severity::Fault, standing.alarm.into());
        self.mark(
            &outside,
            Severity::Link,
            standing.outside_training.is_some_and(|share| share > OUTSIDE_SHARE).into(),
        );
    }

    fn note_entry(&mut self) {
        if self.entries.last() != Some(&self.at.place) {
            self.entries.push(self.at.place);
        }
    }

    fn extend_passage(&mut self, record: &Record, is_same_episode: bool) {
        if !(std::mem::replace(&mut self.is_in_passage, true) && is_same_episode) {
            self.passages.push(self.at.place..self.at.place);
            self.episodes += 1;
            let event = Event::Begin { episode: self.at.episode, announced: true, particles: None };
            self.score.hear(&Record { time_ns: record.time_ns, event, values: Vec::new() });
        }
        self.passages.last_mut().into_iter().for_each(|passage| passage.end += 1);
        self.score.hear(record);
        self.ticks += 1;
    }

    /// The samples from `lost_from` up to this tick never came.
    fn judge(&mut self, tick: &Tick, lost_from: u32) {
        let every = self.answer_every;
        self.misses.miss((tick.tick / every - lost_from / every).into());
        match tick.status {
            Some(_) => self.misses.hit(),
            None => self.misses.miss((tick.tick % every == every - 1).into()),
        }
        let faults = [
            ("lost sample", u64::from(tick.tick - lost_from)),
            ("late tick", (tick.timing == Timing::Late).into()),
            ("skipped tick", (tick.timing == Timing::Skipped).into()),
            ("overdue plan", tick.plan_late.into()),
            ("filled-in sample", (tick.status == Some(Status::Imputed)).into()),
            ("invalid answer", tick.status.is_some_and(|status| !status.is_trusted()).into()),
        ];
        faults.into_iter().for_each(|(name, count)| self.mark(name, Severity::Miss, count));
        // Only changes of state are recorded, so after a gap or in a later file a tick must tell.
        if self.timeline.state.is_none() {
            let is_flawless = faults[1..].iter().all(|&(_, count)| count == 0);
            self.timeline
                .enter(self.at.time_ns, Some(if is_flawless { State::Running } else { State::Degraded }));
        }
        self.latency.add(tick);
    }

    fn count(&mut self, time_ns: u64, totals: BTreeMap<String, u64>) {
        let before = std::mem::replace(&mut self.counters, totals);
        if !std::mem::take(&mut self.joins_late) {
            for name in COUNTED_ONLY.map(Count::name) {
                let [then, now] =
                    [&before, &self.counters].map(|totals| totals.get(name).copied().unwrap_or(0));
                let at = Moment { time_ns: time_ns.min(self.at.time_ns), ..self.at };
                self.timeline.mark(&name.replace('_', " "), Severity::Link, at, now.saturating_sub(then));
            }
        }
    }

    fn mark(&mut self, lane: &str, severity: Severity, count: u64) {
        self.timeline.mark(lane, severity, self.at, count);
    }
}

/// A variant's name in a recording, with spaces.
fn words(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().replace('-', " ")
}
