//! The promises, checked on the bytes that cross the link and on nothing else.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use sbfm_core::{
    counters::Counters,
    link::Unframer,
    spec::{
        config::{Actions, Planning},
        terms::Terms,
    },
};
use sbfm_hil::faults::Kind;
use sbfm_wire::{Encoding, Frame, Message, SafeReason, Status};

use super::{
    plants::Body,
    scenario::{MAX_UNCHANGED_TICKS, Scenario},
};
use crate::support::sample;

/// The longest that the line holds a frame back.
const LINE_DELAY_TICKS: u64 = 61;

pub struct Invariants {
    inbound: Unframer,
    outbound: Unframer,
    seen: Seen,
}

struct Seen {
    seed: u64,
    terms: Terms,
    limits: Actions,
    planning: Planning,
    is_corrected: bool,
    oldest_ns: u64,
    hang_ns: u64,
    /// When each tick of the episodes in hand last reached the runtime.
    delivered_ns: HashMap<(u16, u32), u64>,
    /// The value of each tick that has come in a frame of the right length.
    offered: HashMap<(u16, u32), f32>,
    /// The value behind the last valid answer, and how many valid answers in a row have had it.
    repeated: (f32, usize),
    /// `None` for an arm, whose own jumps are checked.
    safe: Option<Vec<f32>>,
    /// The episode of the last trusted answer, whether the last word was one, and the fault stops that have followed one.
    stops: (u16, bool, u32),
    stopped_tick: u32,
    /// Of the last Hello.
    nonce: u32,
    max_stops: Option<u32>,
    episode_ticks: u32,
    /// The episode and the tick of the last answer.
    answered: (u16, u32),
    accepted: bool,
    /// Whether the last word on the link was an answer, and not the safe output.
    moving: bool,
    actions: Vec<f32>,
    /// The episode and the ticks of the newest unbroken run of answers that were not trusted.
    untrusted: Option<(u16, Range<u32>)>,
    /// The newest episode, and its answers: tick, status and mean forecast.
    number: u16,
    episode: Vec<(u32, Status, f32)>,
    /// The tick and the bits of the first action of every answer that was valid, for a plant with a regulator.
    valid: Option<HashSet<(u32, u32)>>,
    /// A panic inside the engine's call would be taken for the engine's own.
    broken: Vec<String>,
}

impl Invariants {
    pub fn new(scenario: &Scenario) -> Self {
        let (config, terms) = (&scenario.spec.config, scenario.spec.terms.clone());
        let limits = config.actions.clone().unwrap_or_default();
        let safe = limits.safe.iter().map(|safe| safe.value()).collect::<Option<Vec<_>>>();
        // The runtime cannot know how long the line kept its newest sample.
        let delays =
            scenario.bench.faults.iter().any(|fault| matches!(fault.kind, Kind::Late | Kind::Reordered));
        let unknown_ticks = if delays { LINE_DELAY_TICKS + u64::from(terms.observation_batch) } else { 0 };
        let seen = Seen {
            seed: scenario.seed,
            is_corrected: config.adaptation.on,
            oldest_ns: terms.latency_ns() + unknown_ticks * terms.period_ns(),
            hang_ns: terms.latency_ns() + config.timeouts().watchdog_ns,
            delivered_ns: HashMap::new(),
            answered: (0, 0),
            accepted: false,
            moving: false,
            actions: safe.clone().unwrap_or(vec![f32::NAN]),
            safe,
            offered: HashMap::new(),
            repeated: (f32::NAN, 0),
            stops: (0, false, 0),
            stopped_tick: 0,
            nonce: 0,
            max_stops: config.safety.max_stops().filter(|_| !terms.actions.is_empty()),
            episode_ticks: scenario.plant.episode_ticks,
            untrusted: None,
            number: 0,
            episode: Vec::new(),
            valid: matches!(scenario.plant.body, Body::Regulated(_)).then(HashSet::new),
            broken: Vec::new(),
            planning: config.planning.clone(),
            terms,
            limits,
        };
        Self { inbound: Unframer::default(), outbound: Unframer::default(), seen }
    }

    pub fn delivered(&mut self, now_ns: u64, bytes: &[u8]) {
        let seen = &mut self.seen;
        each_frame(&mut self.inbound, bytes, |Frame { header, message }| match message {
            Message::Observations(rows) if rows.len() <= 4 * usize::from(seen.terms.observation_batch) => {
                for (tick, value) in
                    (0..).map(|row| header.tick.wrapping_add(row)).zip(Encoding::F32.read(rows))
                {
                    seen.offered.insert((header.episode, tick), value);
                    // A frame with a wild tick says nothing of when that tick was.
                    match value == sample(tick) {
                        true => seen.delivered_ns.insert((header.episode, tick), now_ns),
                        false => seen.delivered_ns.remove(&(header.episode, tick)),
                    };
                }
            }
            // A restarted bench may use an episode's number again.
            Message::Hello(hello) if std::mem::replace(&mut seen.nonce, hello.nonce) != hello.nonce => {
                seen.stops.2 = 0;
            }
            Message::Begin => {
                (seen.number, seen.episode) = (header.episode, Vec::new());
                seen.moving &= seen.safe.is_some();
                seen.stops.2 *= u32::from(seen.stops.0 != header.episode);
                seen.offered.retain(|&(episode, _), _| {
                    header.episode.wrapping_sub(episode) <= 1 || header.episode == 0
                });
            }
            _ => {}
        });
    }

    pub fn sent(&mut self, now_ns: u64, bytes: &[u8]) {
        let seen = &mut self.seen;
        each_frame(&mut self.outbound, bytes, |Frame { header, message }| match message {
            Message::Accept(_) => {
                (seen.accepted, seen.repeated.1) = (true, 0);
                // A Hello ends an arm's plan, so the next fault has none to stop, and no position to stop it at.
                seen.stops.1 &= seen.safe.is_some();
                seen.moving &= seen.safe.is_some();
                seen.release_arm();
            }
            Message::Safe(reason, actions) => {
                (seen.actions, seen.moving, seen.repeated.1) =
                    (Encoding::F32.read(actions).collect(), false, 0);
                let is_right = seen.safe.as_ref().is_none_or(|safe| seen.actions == *safe);
                seen.require(seen.accepted && is_right, "the safe output is the config's", header.tick);
                seen.release_arm();
                // The answer that found no room may have ended the plan already.
                let is_counted = reason.is_fault() && reason != SafeReason::Congested;
                let was_playing = std::mem::take(&mut seen.stops.1);
                seen.stopped_tick =
                    if was_playing && is_counted { seen.answered.1 } else { seen.stopped_tick };
                seen.stops.2 = if reason == SafeReason::BenchLeft {
                    0
                } else {
                    seen.stops.2 + u32::from(was_playing && is_counted)
                };
            }
            Message::Answers(rows) => {
                for (index, row) in rows.chunks(seen.terms.answer_row_bytes()).enumerate() {
                    seen.answer(
                        now_ns,
                        header.episode,
                        header.tick + index as u32 * u32::from(seen.terms.answer_every),
                        row,
                    );
                }
            }
            _ => {}
        });
    }

    pub fn engine_busy_for(&mut self, ns: u64) {
        self.seen.require(
            ns <= self.seen.hang_ns || !self.seen.moving,
            "a hung engine leads to the safe output in time",
            0,
        );
    }

    pub fn require(&mut self, holds: bool, promise: &str) {
        self.seen.require(holds, promise, 0);
    }

    pub fn was_valid(&self, tick: u32, action: f32) -> bool {
        self.seen.valid.iter().any(|valid| valid.contains(&(tick, action.to_bits())))
    }

    pub fn assert_kept(&self) {
        let Seen { seed, broken, .. } = &self.seen;
        assert!(broken.is_empty(), "seed {seed}: {} times, first: {}", broken.len(), broken[0]);
    }

    /// The last episode must be as if nothing had ever gone wrong.
    pub fn assert_recovered(&self) {
        let Seen { seed, terms, episode, planning, .. } = &self.seen;
        let (first, every) = (u32::from(planning.worker_ticks), u32::from(planning.every));
        // A worker's first plan takes a while, and the episode's end hurries the ticks that wait for its last.
        let ticks = first..self.seen.episode_ticks - 2 * first;
        let episode: Vec<_> = episode.iter().copied().filter(|(tick, ..)| ticks.contains(tick)).collect();
        let found: Vec<_> = episode.iter().map(|&(tick, status, _)| (tick, status)).collect();
        let expected: Vec<_> =
            ticks.filter(|&tick| terms.answers(tick)).map(|tick| (tick, Status::Valid)).collect();
        let odd = found.iter().zip(&expected).find(|(found, expected)| found != expected);
        assert!(
            found == expected,
            "seed {seed} did not recover: {} answers, the first odd one {odd:?}",
            found.len()
        );
        if self.seen.safe.is_none() {
            return;
        }
        let distance = |aim: &dyn Fn(u32) -> f32| {
            episode.iter().map(|&(tick, _, mean)| (mean - aim(tick)).abs()).sum::<f32>()
                / episode.len() as f32
        };
        // The model itself only repeats the newest sample, and its correction learns to foretell the plant.
        let error = match self.seen.is_corrected {
            true => distance(&|tick| sample(tick + u32::from(terms.leads[0]))),
            false => distance(&|tick| sample((tick - first) / every * every)),
        };
        // An update goes three quarters of the way, so rarer ones lag more.
        assert!(error < 0.15 * (every as f32).sqrt(), "seed {seed}: the forecast is {error} off");
    }
}

fn each_frame(unframer: &mut Unframer, bytes: &[u8], mut take: impl FnMut(Frame)) {
    let Ok(()) = unframer.feed(bytes, &Counters::default(), |frame| {
        take(frame);
        Ok::<_, std::convert::Infallible>(())
    });
}

impl Seen {
    fn require(&mut self, holds: bool, promise: &str, tick: u32) {
        if !holds {
            self.broken.push(format!("at tick {tick}, it is not so that {promise}"));
        }
    }

    /// An arm's next command starts from wherever it is.
    fn release_arm(&mut self) {
        if self.safe.is_none() {
            self.actions.fill(f32::NAN);
        }
    }

    fn check_trusted(&mut self, episode: u16, tick: u32, status: Status) {
        // Faults are forgiven after a minute and 1,000 ticks without one.
        let is_forgiven = self.terms.period_us > 1000 && tick.saturating_sub(self.stopped_tick) > 980;
        let stops = if self.stops.0 == episode && !is_forgiven { self.stops.2 } else { 0 };
        self.stops = (episode, true, stops);
        self.require(
            self.max_stops.is_none_or(|most| stops < most),
            "a loop that has stopped too often stays safe",
            tick,
        );
        if status == Status::Valid {
            let value = self.offered.get(&(episode, tick)).copied();
            self.require(value.is_some(), "a valid answer has a sample", tick);
            let (last, run) = self.repeated;
            self.repeated = (value.unwrap_or(f32::NAN), if value == Some(last) { run + 1 } else { 0 });
            // Twice the limit, since a wrong tick may start the count afresh.
            let is_alive = self.safe.is_none() || self.repeated.1 <= 2 * MAX_UNCHANGED_TICKS + 1;
            self.require(is_alive, "a frozen sensor gives no valid answer", tick);
        }
    }

    fn answer(&mut self, now_ns: u64, episode: u16, tick: u32, row: &[u8]) {
        let status = Status::from_byte(row[0]).unwrap();
        let values: Vec<_> = Encoding::F32.read(&row[1..]).collect();
        let (actions, forecast) = values.split_at(self.actions.len());
        self.require(self.accepted, "nothing moves before the handshake", tick);
        let as_flagged = forecast
            .iter()
            .all(|value| if status.is_trusted() { value.abs() < 100.0 } else { value.is_nan() });
        self.require(as_flagged, "a forecast is sane or flagged", tick);
        if status.is_trusted() {
            self.check_trusted(episode, tick, status);
        }
        self.stops.1 &= status != Status::Safe;
        // Ticks that go back are those of a new episode, even under the old number.
        let (last_episode, last_tick) = std::mem::replace(&mut self.answered, (episode, tick));
        if last_episode != episode || last_tick > tick {
            self.release_arm();
        }
        let run = self.untrusted.take().filter(|(number, ticks)| (*number, ticks.end) == (episode, tick));
        let first_untrusted = run.map_or(tick, |(_, ticks)| ticks.start);
        self.untrusted = (!status.is_trusted()).then_some((episode, first_untrusted..tick + 1));
        for (channel, &action) in actions.iter().enumerate() {
            let (last, limits) = (self.actions[channel], self.limits.clone());
            self.require(
                (limits.min[channel]..=limits.max[channel]).contains(&action),
                "an action is in range",
                tick,
            );
            let step = (f64::from(action) - f64::from(last)).abs();
            self.require(
                last.is_nan() || step <= limits.max_step[channel].into(),
                "an action is slow enough",
                tick,
            );
            // The tick before the run may have brought a plan, even if it had no answer.
            let fresh = status.is_trusted()
                || (first_untrusted > 0
                    && tick - first_untrusted
                        < limits.max_plan_age_ticks.max(self.planning.life_ticks() - 1));
            let retreating = self
                .safe
                .as_ref()
                .is_none_or(|safe| (action - safe[channel]).abs() <= (last - safe[channel]).abs());
            self.require(
                if status == Status::Safe { retreating } else { fresh },
                "an action is from a fresh plan, or is going safe",
                tick,
            );
            // A sample that the timer filled in was never delivered.
            let age_ns = self
                .delivered_ns
                .get(&(episode, tick))
                .filter(|_| status == Status::Valid)
                .map_or(0, |ns| now_ns - ns);
            self.require(age_ns <= self.oldest_ns, "an action leaves before it is due", tick);
        }
        if let Some(valid) = self.valid.as_mut().filter(|_| status == Status::Valid) {
            valid.insert((tick, actions[0].to_bits()));
        }
        // An arm's bench drops an episode's answers when it begins the next, and is sent no Safe for them.
        (self.actions, self.moving) = (actions.into(), self.safe.is_some() || episode == self.number);
        self.episode.extend((episode == self.number).then_some((tick, status, forecast[0])));
    }
}
