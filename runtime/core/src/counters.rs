//! Totals of the things that go wrong. The tick only adds to them; another thread turns them into words.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
};

macro_rules! counts {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Count { $($(#[$doc])* $variant,)* }

        const NAMES: &[&str] = &[$($name,)*];
    };
}

counts! {
    /// Bytes that were not a frame, or a frame that made no sense here.
    BadFrames = "bad_frames",
    /// Observations that are not from one to `batch` whole rows.
    WrongLengthFrames = "wrong_length_frames",
    WrongVersionFrames = "wrong_version_frames",
    /// Holes in the peer's sequence numbers.
    LostFrames = "lost_frames",
    UnsentFrames = "unsent_frames",
    UnarmedFrames = "unarmed_frames",
    StrangerDatagrams = "stranger_datagrams",
    Takeovers = "takeovers",
    RefusedHandshakes = "refused_handshakes",
    /// Samples that were late, repeated, overtaken, or implausibly far ahead.
    DroppedSamples = "dropped_samples",
    LostSamples = "lost_samples",
    /// Samples that were not finite, outside the bundle's limits, or frozen.
    BadSamples = "bad_samples",
    FrozenSamples = "frozen_samples",
    Resynchronisations = "resynchronisations",
    SkippedTicks = "skipped_ticks",
    LateTicks = "late_ticks",
    /// Ticks on which the worker had not finished a plan that was due.
    OverduePlans = "overdue_plans",
    /// Plans that were made before a stop, were too unsure, or did not fit the encoding.
    RefusedPlans = "refused_plans",
    InvalidAnswers = "invalid_answers",
    /// Answers that were not sent, since an action needed a position that was not known.
    WithheldAnswers = "withheld_answers",
    /// Episodes in which the loop stayed safe after `max_stops` faults.
    LatchedEpisodes = "latched_episodes",
    /// Times that a channel's forecast lost its skill.
    Alarms = "alarms",
    Resets = "resets",
    EngineFailures = "engine_failures",
    WatchdogTrips = "watchdog_trips",
    Silences = "silences",
    Unplugs = "unplugs",
    UnrecordedEvents = "unrecorded_events",
}

impl Count {
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

#[derive(Default)]
pub struct Counters([AtomicU64; NAMES.len()]);

impl Counters {
    pub fn add(&self, count: Count, amount: u64) {
        self.0[count as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub fn bump(&self, count: Count) {
        self.add(count, 1);
    }

    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Ordering::Relaxed)
    }

    pub fn totals(&self) -> BTreeMap<&'static str, u64> {
        NAMES.iter().zip(&self.0).map(|(&name, total)| (name, total.load(Ordering::Relaxed))).collect()
    }
}
