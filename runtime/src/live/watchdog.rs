//! Sends the safe output when the tick thread does not come back in time, whatever holds it up. It has a thread of
//! its own, which waits for no engine, worker, disk or log.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use sbfm_wire::SafeReason;

use crate::{
    config::{Config, NS_PER_MS},
    counters::Count,
    journal::Journal,
    pipeline::{NEVER_NS, Shared},
    realtime,
};

/// The longest between two checks, and so how soon a request to stop is seen.
const LONGEST_INTERVAL_NS: u64 = 20 * NS_PER_MS;
/// A live loop locks all of it in memory.
const STACK_BYTES: usize = 256 << 10;

pub struct Watchdog {
    shared: Arc<Shared>,
    bound_ns: u64,
    give_up_ns: u64,
    tripped_for_ns: u64,
    /// When it last checked, and for how long it has seen the present work overdue.
    checked_ns: u64,
    seen_hung_ns: u64,
}

/// The thread ends once it has sent the last safe output. It gives the journal, and an error if the engine has hung.
pub(super) type Watch = JoinHandle<(Option<Journal>, Result<()>)>;

impl Watchdog {
    pub fn new(shared: Arc<Shared>, config: &Config) -> Self {
        let timeouts = config.timeouts();
        let (bound_ns, give_up_ns) = (timeouts.watchdog_ns, timeouts.give_up_ns);
        Self { shared, bound_ns, give_up_ns, tripped_for_ns: NEVER_NS, checked_ns: 0, seen_hung_ns: 0 }
    }

    /// How often to call `check`. It trips after half the bound, which leaves a quarter for waking late.
    pub fn interval_ns(&self) -> u64 {
        (self.bound_ns / 4).min(LONGEST_INTERVAL_NS)
    }

    /// Fails once the engine has hung for good.
    pub fn check(&mut self) -> Result<()> {
        let (now_ns, due_ns) = (self.shared.clock.now_ns(), self.shared.due_ns());
        let overdue_ns = now_ns.saturating_sub(due_ns);
        if overdue_ns >= self.bound_ns / 2 && self.tripped_for_ns != due_ns {
            self.tripped_for_ns = due_ns;
            self.shared.outlet().go_safe(SafeReason::EngineHung);
            self.shared.counters.bump(Count::WatchdogTrips);
        }
        // If this thread slept for long too, the whole process was suspended, and nothing has hung.
        let slept_ns = now_ns.saturating_sub(std::mem::replace(&mut self.checked_ns, now_ns));
        self.seen_hung_ns = overdue_ns.min(self.seen_hung_ns + slept_ns.min(self.give_up_ns / 4));
        let give_up_ms = self.give_up_ns / NS_PER_MS;
        ensure!(
            self.seen_hung_ns < self.give_up_ns,
            "the engine has hung for {give_up_ms} ms; if the model is just that slow, raise `give_up_ms` under [safety]"
        );
        Ok(())
    }

    /// Watches until `stop` is set, the engine has hung for good, or the sender of `ticking` is dropped. Also returns
    /// the SCHED_FIFO priority that is left for a tick that asks for `tick_priority`: the watchdog must outrank it.
    pub(super) fn start(
        mut self,
        tick_priority: u8,
        stop: Arc<AtomicBool>,
        ticking: Receiver<()>,
    ) -> Result<(Watch, u8)> {
        let (tell, told) = bounded(1);
        let thread = thread::Builder::new().name("sbfm-watchdog".into()).stack_size(STACK_BYTES);
        let watch = thread.spawn(move || {
            let mut wanted = [tick_priority + 1, tick_priority].into_iter().filter(|_| tick_priority > 0);
            // If both are refused, so is the tick's, and it reports that.
            let granted = wanted.find(|&priority| realtime::set_fifo(priority).is_ok());
            _ = tell.send(granted.map_or(tick_priority, |priority| priority - 1));
            let (interval, mut verdict) = (Duration::from_nanos(self.interval_ns()), Ok(()));
            while verdict.is_ok()
                && ticking.recv_timeout(interval) == Err(RecvTimeoutError::Timeout)
                && !stop.load(Ordering::Relaxed)
            {
                verdict = self.check();
            }
            (self.shared.outlet().shut_down(), verdict)
        })?;
        Ok((watch, told.recv().map_err(|_| anyhow!("the watchdog panicked"))?))
    }
}
