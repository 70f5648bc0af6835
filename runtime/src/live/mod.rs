//! The live loop: a tick thread that serves the link, with the calling thread as its watchdog.

mod order;
mod pacer;
mod server;
mod status_log;
mod ticker;
mod watchdog;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow};
use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use serde::Serialize;

use self::status_log::StatusLog;
pub use self::{server::Server, ticker::Tally, watchdog::Watchdog};
use crate::{
    allocator,
    clock::Monotonic,
    engine::{Engine, EngineKind},
    journal::WhenFull,
    link::{self, End},
    pipeline::{Pipeline, Shared},
    realtime::{self, Granted},
    recording::{Destination, Listener, Recorded, Recorder},
    setup::{Choice, Setup},
    timing::{Misses, PercentilesUs},
};

/// How long a stopped run waits for its tick thread, which may have hung.
const STOP_PATIENCE: Duration = Duration::from_millis(500);

pub type WrapEngine = Box<dyn FnOnce(Box<dyn Engine>) -> Box<dyn Engine> + Send>;

#[derive(Default)]
pub struct Options {
    /// Ends the run when set, as a signal handler would.
    pub stop: Arc<AtomicBool>,
    /// Ends the run after this many.
    pub episodes: Option<u64>,
    pub record: Option<Destination>,
    /// Hears every event, off the tick thread.
    pub listener: Option<Box<dyn Listener>>,
    /// These two inject faults.
    pub wrap_engine: Option<WrapEngine>,
    pub poison_every: Option<u64>,
}

/// The run ended because the engine did not come back.
#[derive(Debug)]
pub struct EngineLost;

impl std::fmt::Display for EngineLost {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the run ended with the safe output")
    }
}

#[derive(Serialize)]
pub struct Report {
    pub engine: EngineKind,
    pub engine_reason: String,
    pub period_us: u32,
    pub particles: usize,
    pub episodes: u64,
    pub ticks: u64,
    #[serde(flatten)]
    pub misses: Misses,
    /// From reading an observation to sending its answer.
    pub latency_us: PercentilesUs,
    /// The tick thread's calls to the system allocator, once it was ready.
    pub allocations: u64,
    pub counters: BTreeMap<&'static str, u64>,
    pub realtime: Granted,
    pub recording: Option<Recorded>,
}

struct Ready {
    shared: Arc<Shared>,
    recorder: Recorder,
    choice: Choice,
    realtime: Granted,
}

/// Serves the config's link until stopped. However it ends, the safe output is the last thing sent.
pub fn run(setup: &Setup, options: Options) -> Result<Report> {
    setup.terms.require_sendable()?;
    let (stop, (ready_sender, ready), (done_sender, done)) = (options.stop.clone(), bounded(1), bounded(1));
    let owned = setup.clone();
    thread::Builder::new()
        .name("sbfm-tick".into())
        .spawn(move || drop(done_sender.send(serve(&owned, options, ready_sender))))?;
    let panicked = || anyhow!("the tick thread panicked");
    let Ok(Ready { shared, recorder, choice, realtime }) = ready.recv() else {
        return Err(done.recv().ok().and_then(Result::err).unwrap_or_else(panicked));
    };
    log::info!("engine: {} ({})", choice.kind, choice.reason);
    realtime.refused.iter().for_each(|refusal| log::warn!("{refusal}"));
    log::info!("waiting for a bench on {}", setup.config.link.address);
    if let Some(priority) = realtime.fifo_priority {
        realtime::set_fifo(priority + 1)?;
    }

    let mut watchdog = Watchdog::new(shared.clone(), &setup.config.safety);
    let interval = Duration::from_nanos(watchdog.interval_ns());
    let ended = loop {
        match done.recv_timeout(interval) {
            Ok(ended) => break Some(ended),
            Err(RecvTimeoutError::Disconnected) => break Some(Err(panicked())),
            Err(RecvTimeoutError::Timeout) if stop.load(Ordering::Relaxed) => break None,
            Err(RecvTimeoutError::Timeout) => {}
        }
        if let Err(hung) = watchdog.check() {
            break Some(Err(hung));
        }
    };
    shared.shut_down();
    stop.store(true, Ordering::Relaxed);
    let recording = recorder.finish();
    let ended = ended
        .or_else(|| done.recv_timeout(STOP_PATIENCE).ok())
        .unwrap_or_else(|| Err(anyhow!("the engine has hung")));
    let (tally, allocations) = ended.map_err(|error| error.context(EngineLost))?;
    Ok(Report {
        engine: choice.kind,
        engine_reason: choice.reason,
        period_us: setup.config.period_us,
        particles: setup.particles,
        episodes: tally.episodes,
        ticks: tally.ticks,
        misses: tally.misses,
        latency_us: tally.latency.percentiles_us(),
        allocations,
        counters: shared.counters.totals(),
        realtime,
        recording: recording?,
    })
}

/// The tick thread. The engine is made here, since its warm-up fills this thread's caches and pools.
fn serve(setup: &Setup, options: Options, ready: Sender<Ready>) -> Result<(Tally, u64)> {
    let counters = Arc::default();
    let link = link::open(&setup.config.link, End::Runtime, &counters)?;
    let (engine, choice) = setup.engine()?;
    let engine = options.wrap_engine.into_iter().fold(engine, |engine, wrap| wrap(engine));
    let mut pipeline = Pipeline::new(setup, engine, Monotonic::shared(), counters.clone())?;
    let listeners = options.listener.into_iter().chain([Box::new(StatusLog::new(counters)) as _]).collect();
    let recorder =
        Recorder::start(&mut pipeline, setup, choice.kind, options.record, listeners, WhenFull::Drop)?;
    let shared = pipeline.shared().clone();
    let mut server = Server::new(setup, pipeline, link, choice.graph_ns);
    server.poison_every(options.poison_every);
    ready
        .send(Ready { shared, recorder, choice, realtime: realtime::enter(&setup.config.realtime) })
        .map_err(|_| anyhow!("the watchdog has gone"))?;

    let before = allocator::system_calls();
    while !options.stop.load(Ordering::Relaxed)
        && options.episodes.is_none_or(|wanted| server.tally().episodes < wanted)
    {
        server.step()?;
    }
    let allocations = allocator::system_calls() - before;
    Ok((server.tally().clone(), allocations))
}
