//! What a running loop says of itself, and how to ask it.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use sbfm_core::{
    adaptation::Standing, counters::Count, math::timing::PercentilesUs, spec::config::EngineKind,
    tick::journal::State,
};
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, ErrorKind, OfKind},
    neighbours,
    realtime::Granted,
    setup::{Choice, Setup},
    socket::{self, STATUS_SERVICE},
};

/// What a running loop says of itself, as `sbfm status --json` prints it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Status {
    /// The loop's process.
    pub pid: u32,
    /// The folder of the release, if the loop is a deployed one.
    pub release: Option<PathBuf>,
    /// The bundle's hash, in hexadecimal.
    pub bundle_sha256: String,
    /// The address that the loop serves.
    pub link: String,
    /// The time from one tick to the next.
    pub period_us: u32,
    /// The engine that runs.
    pub engine: EngineKind,
    /// Why that engine was chosen.
    pub engine_reason: String,
    /// Why `auto` could not use a GPU that is there.
    pub gpu_fault: Option<String>,
    /// The loop's `CUDA_VISIBLE_DEVICES`, which says which of several GPUs is its own.
    pub visible_gpus: Option<String>,
    /// What the kernel did not grant.
    pub realtime_refused: Vec<String>,
    /// The time since the loop was ready.
    pub uptime_s: f64,
    /// The loop's state in the last whole second.
    pub state: State,
    /// The time from an observation to its answer, in the last whole second.
    pub latency_us: Option<PercentilesUs>,
    /// Whether a bench has shaken hands and not left.
    pub armed: bool,
    /// The tick thread has not gone round for `give_up_ms`.
    pub stalled: bool,
    /// The number of particles in the last plan.
    pub particles: usize,
    /// The episodes that have ended.
    pub episodes: u64,
    /// The ticks that have passed, with or without their samples.
    pub ticks: u64,
    /// The answers that were skipped or finished late.
    pub missed: u64,
    /// The most answers in a row that were missed.
    pub longest_miss_run: u64,
    /// How good the forecasts of each observed channel have lately been, by name.
    pub channels: BTreeMap<String, Standing>,
    /// How often each thing has gone wrong, by name.
    pub counters: BTreeMap<String, u64>,
}

impl Status {
    /// Makes the status of a loop that has just started.
    pub(super) fn new(setup: &Setup, choice: &Choice, realtime: &Granted) -> Self {
        Self {
            pid: std::process::id(),
            bundle_sha256: hex::encode(setup.terms.bundle_hash),
            link: setup.config.link.address.clone(),
            period_us: setup.config.period_us,
            engine: choice.kind,
            engine_reason: choice.reason.clone(),
            gpu_fault: choice.gpu_fault.clone(),
            visible_gpus: neighbours::visible_gpus(),
            realtime_refused: realtime.refused.clone(),
            ..Self::default()
        }
    }

    #[doc(hidden)]
    pub fn count(&self, count: Count) -> u64 {
        self.counters.get(count.name()).copied().unwrap_or(0)
    }

    #[doc(hidden)]
    pub fn runs(&self, release: &Path) -> bool {
        self.release.as_deref() == Some(release)
    }
}

/// Shows the status in one line.
impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.stalled, self.armed) {
            (true, _) => write!(out, "stalled")?,
            (_, false) => write!(out, "waiting for a bench")?,
            _ if self.state == State::Starting => write!(out, "armed")?,
            _ => self.state.serialize(&mut *out)?,
        }
        write!(out, " on {}; {} ticks, {} missed", self.engine, self.ticks, self.missed)?;
        if self.channels.values().any(|standing| standing.alarm) {
            write!(out, "; ALARM: skill is lost")?;
        }
        match self.latency_us {
            Some(us) => write!(out, "; answers in {:.0} µs, p99 {:.0} µs", us.p50, us.p99),
            None => Ok(()),
        }
    }
}

/// Asks every loop on this machine for its status. One that is ending or suspended is left out.
pub fn of_all_loops() -> Result<Vec<Status>, Error> {
    socket::ask_all(STATUS_SERVICE).of_kind(ErrorKind::Other)
}

/// Asks the loops of one process for their status.
pub fn of_process(pid: u32) -> Result<Vec<Status>, Error> {
    socket::ask_all(&format!("{STATUS_SERVICE}/{pid}")).of_kind(ErrorKind::Other)
}
