//! Time as a value that is passed in, so that tests can move it by hand.

use std::{sync::Arc, time::Duration};

use rustix::{
    thread::clock_nanosleep_absolute,
    time::{ClockId, Timespec, clock_gettime},
};

pub trait Clock: Send + Sync {
    fn now_ns(&self) -> u64;
}

pub struct Monotonic;

impl Clock for Monotonic {
    fn now_ns(&self) -> u64 {
        let now = clock_gettime(ClockId::Monotonic);
        now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
    }
}

impl Monotonic {
    pub fn shared() -> Arc<dyn Clock> {
        Arc::new(Self)
    }

    /// Sleeps to an absolute time, so that a loop of such sleeps does not drift. A signal ends it early.
    pub fn sleep_until(&self, deadline_ns: u64) {
        let _ = clock_nanosleep_absolute(ClockId::Monotonic, &timespec(deadline_ns));
    }
}

pub(crate) fn timespec(ns: u64) -> Timespec {
    let duration = Duration::from_nanos(ns);
    Timespec { tv_sec: duration.as_secs() as i64, tv_nsec: duration.subsec_nanos().into() }
}
