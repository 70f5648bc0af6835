//! What happened, in order, handed from the tick to another thread without allocating or waiting.

use std::sync::Arc;

use rtrb::{Consumer, Producer, RingBuffer};
use sbfm_adaptation::Standing;
use sbfm_wire::{SafeReason, Status};
use serde::{Deserialize, Serialize};

use crate::{
    clock::Clock,
    counters::{Count, Counters},
    tick::{
        controller::{Position, ResetCause},
        guard::Stops,
    },
};

/// The queue's length in a recorded run, which lets a disk hold the reader up for seconds unless the rows are huge.
const MOST_RECORDS: usize = 32_768;
/// The queue's length when nothing is recorded, so that the reader waits for no disk.
const MOST_UNRECORDED: usize = 8_192;
const LEAST_RECORDS: usize = 64;
const QUEUE_VALUES: usize = 8 << 20;
const KEYFRAME_BUFFERS: usize = 3;
/// How long a run with no deadline sleeps before it looks again for room in the queue.
const WAIT_NS: u64 = 200_000;

/// Where the loop stands with its bench.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// No bench has shaken hands yet.
    #[default]
    Starting,
    /// The handshake is agreed, and no episode is running.
    Armed,
    /// An episode is running, and its last tick was valid.
    Running,
    /// The last tick was missed, imputed or invalid.
    Degraded,
    /// The safe output stands until a tick succeeds.
    Safe,
}

/// What the clock decided for a tick.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Timing {
    /// The tick was computed before its deadline.
    InTime,
    /// The tick was computed, but too late to send.
    Late,
    /// The tick was observed, but not computed.
    Skipped,
}

/// How one tick went.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Tick {
    /// The number of the episode.
    pub episode: u32,
    /// The number of the tick within its episode, from 0.
    pub tick: u32,
    /// Whether the tick met its deadline.
    pub timing: Timing,
    /// The worker had not finished the plan that was due.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plan_late: bool,
    /// The answer's status, or `None` if no answer was made.
    pub status: Option<Status>,
    /// The CRC-32 of all the model's own particles, if there were any.
    pub digest: Option<u32>,
    /// The time from reading the observation to sending the answer.
    pub react_us: f32,
}

/// Something that happened in a run, which a replay needs or a report shows.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "event")]
pub enum Event {
    /// An episode has started.
    Begin {
        /// The number of the episode.
        episode: u32,
        /// Whether the bench announced it, which leaves time to draw the first particles.
        announced: bool,
        /// The number of particles, if there are fewer than all, since a replay may take up here.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        particles: Option<usize>,
    },
    /// A request for so many particles, from the next plan on.
    Resize { particles: usize },
    /// A tick has run. The record's values are the sample and, if there was an answer, the actions and the forecast.
    Tick(Tick),
    /// The particles were given up, and are drawn afresh.
    Reset { cause: ResetCause },
    /// An injected fault has made the particles NaN.
    Poison,
    /// The bench said Hello within an episode, so it may have fallen back and moved the plant itself.
    Rejoin,
    /// The loop went safe. The record's values are the Safe frame's actions, unless that was `withheld`.
    Safe {
        reason: SafeReason,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        withheld: bool,
    },
    /// The loop has changed its state.
    State { state: State },
    /// How good the forecasts of an observed channel have lately been.
    Standing {
        /// The channel's place among the observed ones.
        channel: usize,
        #[serde(flatten)]
        standing: Standing,
    },
    /// The loop's whole state. The record's values are the controller's, the guard's, those that watch for frozen
    /// sensors, and the online correction's.
    Keyframe {
        position: Position,
        plan_tick: Option<u32>,
        #[serde(default)]
        stops: Stops,
    },
    /// Events were lost here. Replay takes up again at the next keyframe.
    Gap { lost: u64 },
}

/// An event with its time and its values.
#[derive(Clone, Debug)]
pub struct Record {
    /// When the event happened, on the monotonic clock.
    pub time_ns: u64,
    /// What happened.
    pub event: Event,
    /// The numbers that go with the event, as each kind of [`Event`] describes.
    pub values: Vec<f32>,
}

/// What to do when the reader has fallen behind.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenFull {
    /// Events are lost and the gap is marked, since a live loop must not stall.
    Drop,
    Wait,
}

pub struct Journal {
    records: Producer<Record>,
    rows: Consumer<Vec<f32>>,
    keyframes: Consumer<Vec<f32>>,
    when_full: WhenFull,
    clock: Arc<dyn Clock>,
    counters: Arc<Counters>,
    lost: u64,
    /// The ticks between keyframes, or `None` if nothing is recorded.
    keyframe_ticks: Option<u32>,
    ticks_to_keyframe: u32,
}

/// The end of the journal that another thread reads.
pub struct JournalReader {
    records: Consumer<Record>,
    rows: Producer<Vec<f32>>,
    keyframes: Producer<Vec<f32>>,
}

/// How many values a keyframe holds, and how many ticks lie between two.
#[derive(Clone, Copy)]
pub struct Keyframes {
    pub values: usize,
    pub ticks: u32,
}

fn pool(count: usize, values: usize) -> (Producer<Vec<f32>>, Consumer<Vec<f32>>) {
    let (mut sender, receiver) = RingBuffer::new(count);
    // Not zeros, which the system may leave unmapped until the tick writes to them.
    (0..count).for_each(|_| drop(sender.push(vec![f32::NAN; values])));
    (sender, receiver)
}

impl Journal {
    pub fn new(
        row_values: usize,
        keyframes: Option<Keyframes>,
        when_full: WhenFull,
        clock: Arc<dyn Clock>,
        counters: Arc<Counters>,
    ) -> (Self, JournalReader) {
        let most = if keyframes.is_some() { MOST_RECORDS } else { MOST_UNRECORDED };
        let count = (QUEUE_VALUES / row_values).clamp(LEAST_RECORDS, most);
        // Every record holds a buffer, so one that has its buffer always finds room in the queue.
        let (mut records, mut queued) = RingBuffer::new(count + KEYFRAME_BUFFERS);
        // The queue's memory is written once now, so that the tick takes no page fault in it.
        for _ in 0..count + KEYFRAME_BUFFERS {
            drop((
                records.push(Record { time_ns: 0, event: Event::Poison, values: Vec::new() }),
                queued.pop(),
            ));
        }
        let rows = pool(count, row_values);
        let saved = pool(KEYFRAME_BUFFERS, keyframes.map_or(0, |keyframes| keyframes.values));
        let keyframe_ticks = keyframes.map(|keyframes| keyframes.ticks);
        let ticks_to_keyframe = keyframe_ticks.unwrap_or(0);
        (
            Self {
                records,
                rows: rows.1,
                keyframes: saved.1,
                when_full,
                clock,
                counters,
                lost: 0,
                keyframe_ticks,
                ticks_to_keyframe,
            },
            JournalReader { records: queued, rows: rows.0, keyframes: saved.0 },
        )
    }

    pub fn is_half_full(&self) -> bool {
        self.records.buffer().capacity() - self.records.slots() > self.rows.slots()
    }

    pub fn note(&mut self, time_ns: u64, event: Event, parts: &[&[f32]]) {
        if let Event::Tick(_) = event {
            self.ticks_to_keyframe = self.ticks_to_keyframe.saturating_sub(1);
        }
        let buffer = self.mark_gap(time_ns).then(|| self.take(false)).flatten();
        let Some(mut values) = buffer else {
            self.lost += 1;
            return self.counters.bump(Count::UnrecordedEvents);
        };
        parts.iter().for_each(|part| values.extend_from_slice(part));
        self.send(Record { time_ns, event, values });
    }

    /// Returns an empty buffer for [`Self::send`], if it is time for a keyframe.
    pub fn keyframe_buffer(&mut self) -> Option<Vec<f32>> {
        let ticks = self.keyframe_ticks.filter(|_| self.ticks_to_keyframe == 0 && self.lost == 0)?;
        let buffer = self.take(true)?;
        self.ticks_to_keyframe = ticks;
        Some(buffer)
    }

    pub fn send(&mut self, record: Record) {
        drop(self.records.push(record));
    }

    /// Ends the journal. If its last events were lost, this waits for room to say so.
    pub fn close(mut self, time_ns: u64) {
        self.when_full = WhenFull::Wait;
        self.mark_gap(time_ns);
    }

    /// Journals any loss of events that is not yet marked, and returns whether none is left unmarked.
    fn mark_gap(&mut self, time_ns: u64) -> bool {
        if self.lost > 0
            && let Some(values) = self.take(false)
        {
            self.send(Record { time_ns, event: Event::Gap { lost: self.lost }, values });
            (self.lost, self.ticks_to_keyframe) = (0, 0);
        }
        self.lost == 0
    }

    /// Takes a free buffer for a row of values, or for a keyframe.
    fn take(&mut self, is_keyframe: bool) -> Option<Vec<f32>> {
        let pool = if is_keyframe { &mut self.keyframes } else { &mut self.rows };
        while self.when_full == WhenFull::Wait && pool.is_empty() && !pool.is_abandoned() {
            self.clock.sleep_until(self.clock.now_ns() + WAIT_NS);
        }
        let mut buffer = pool.pop().ok()?;
        buffer.clear();
        Some(buffer)
    }
}

impl JournalReader {
    /// Shows `read` the oldest record, and returns whether there was one. It never waits.
    pub fn read_next(&mut self, read: impl FnOnce(&Record)) -> bool {
        let Ok(record) = self.records.pop() else { return false };
        read(&record);
        let pool =
            if let Event::Keyframe { .. } = record.event { &mut self.keyframes } else { &mut self.rows };
        drop(pool.push(record.values));
        true
    }

    /// Whether the journal has been closed, and all of it read.
    pub fn has_ended(&self) -> bool {
        self.records.is_abandoned() && self.records.is_empty()
    }
}

/// Hears every record of a journal, off the tick thread.
pub trait Listener: Send {
    /// Is called with each record, in order.
    fn hear(&mut self, record: &Record);

    /// Is called about once a second, and once at the end.
    fn each_second(&mut self) {}
}
