//! What a running loop says of itself, and how to ask it.
//!
//! Each loop answers on an abstract Unix socket, which needs no folder and goes with its process.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    io::{self, BufReader, Read},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use serde::{Deserialize, Serialize};

use crate::{
    clock::{Clock, Monotonic},
    counters::Count,
    engine::EngineKind,
    journal::State,
    realtime::Granted,
    setup::{Choice, Setup},
    timing::PercentilesUs,
};

const SOCKET_PREFIX: &str = "sbfm-status/";
const SOCKET_TABLE: &str = "/proc/net/unix";
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);
const MOST_BYTES: u64 = 1 << 16;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Status {
    pub pid: u32,
    /// Its folder, if the loop is a deployed one.
    pub release: Option<PathBuf>,
    pub bundle_sha256: String,
    pub link: String,
    pub period_us: u32,
    pub engine: EngineKind,
    pub engine_reason: String,
    pub gpu_fault: Option<String>,
    /// What the kernel did not grant.
    pub realtime_refused: Vec<String>,
    pub uptime_s: f64,
    /// These two are of the last whole second.
    pub state: State,
    pub latency_us: Option<PercentilesUs>,
    pub armed: bool,
    /// The tick thread has not gone round for `give_up_ms`.
    pub stalled: bool,
    pub episodes: u64,
    pub ticks: u64,
    pub missed: u64,
    pub longest_miss_run: u64,
    pub counters: BTreeMap<String, u64>,
}

impl Status {
    /// Of a loop that has just started.
    pub(super) fn new(setup: &Setup, choice: &Choice, realtime: &Granted) -> Self {
        Self {
            pid: std::process::id(),
            bundle_sha256: hex::encode(setup.terms.bundle_hash),
            link: setup.config.link.address.clone(),
            period_us: setup.config.period_us,
            engine: choice.kind,
            engine_reason: choice.reason.clone(),
            gpu_fault: choice.gpu_fault.clone(),
            realtime_refused: realtime.refused.clone(),
            ..Self::default()
        }
    }

    pub fn count(&self, count: Count) -> u64 {
        self.counters.get(count.name()).copied().unwrap_or(0)
    }

    pub fn runs(&self, release: &Path) -> bool {
        self.release.as_deref() == Some(release)
    }
}

/// One line.
impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.stalled, self.armed) {
            (true, _) => write!(out, "stalled")?,
            (_, false) => write!(out, "waiting for a bench")?,
            _ if self.state == State::Starting => write!(out, "armed")?,
            _ => self.state.serialize(&mut *out)?,
        }
        write!(out, " on {}; {} ticks, {} missed", self.engine, self.ticks, self.missed)?;
        match self.latency_us {
            Some(us) => write!(out, "; answers in {:.0} µs, p99 {:.0} µs", us.p50, us.p99),
            None => Ok(()),
        }
    }
}

pub(super) fn listen() -> io::Result<UnixListener> {
    // Containers may share their sockets and not their process numbers.
    let name = format!("{SOCKET_PREFIX}{}/{}", std::process::id(), Monotonic.now_ns());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// Those on this machine. One that is ending or suspended is left out.
pub fn of_all_loops() -> Result<Vec<Status>> {
    let table = fs::read(SOCKET_TABLE).with_context(|| format!("cannot read {SOCKET_TABLE}"))?;
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|line| Some(line.rsplit_once(" @")?.1));
    let names: BTreeSet<_> = names.filter(|name| name.starts_with(SOCKET_PREFIX)).collect();
    Ok(names.into_iter().filter_map(|name| ask(name).ok()).collect())
}

fn ask(name: &str) -> Result<Status> {
    // Not `UnixStream::connect_addr`, which would wait for ever once a suspended loop's queue is full.
    let socket = UnixStream::from(rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?);
    socket.set_write_timeout(Some(ANSWER_PATIENCE))?;
    socket.set_read_timeout(Some(ANSWER_PATIENCE))?;
    rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(serde_json::from_reader(BufReader::new(socket.take(MOST_BYTES)))?)
}
