//! Sends the safe output when the engine does not come back in time. It never waits for the engine.

use std::sync::Arc;

use anyhow::{Result, ensure};
use sbfm_wire::SafeReason;

use crate::{
    config::{NS_PER_MS, Safety},
    counters::Count,
    pipeline::{NEVER_NS, Shared},
};

pub struct Watchdog {
    shared: Arc<Shared>,
    bound_ns: u64,
    give_up_ns: u64,
    tripped_for_ns: u64,
}

impl Watchdog {
    pub fn new(shared: Arc<Shared>, safety: &Safety) -> Self {
        Self {
            shared,
            bound_ns: safety.watchdog_ns(),
            give_up_ns: safety.give_up_ns(),
            tripped_for_ns: NEVER_NS,
        }
    }

    /// How often to call `check`. It trips after half the bound, which leaves a quarter for waking late.
    pub fn interval_ns(&self) -> u64 {
        self.bound_ns / 4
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
        let give_up_ms = self.give_up_ns / NS_PER_MS;
        ensure!(
            overdue_ns < self.give_up_ns,
            "the engine has hung for {give_up_ms} ms; if the model is just that slow, raise `give_up_ms` under [safety]"
        );
        Ok(())
    }
}
