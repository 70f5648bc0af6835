//! The live loop: a tick thread that serves the link, and a watchdog thread beside it. The calling thread only waits for them.

mod monitor;
#[doc(hidden)]
pub mod resize;
pub mod status;
mod status_log;
mod watch;
mod worker;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow};
use crossbeam_channel::{Sender, bounded};
pub use sbfm_core::math::timing::{Misses, PercentilesUs};
use sbfm_core::{
    adaptation::Standing,
    engine::Engine,
    math::timing::Durations,
    protocol::{Gate, Server, Tally},
    spec::config::{EngineKind, Method, Pacing, Realtime},
    tick::{
        controller::{Runner, Sampler},
        journal::{Journal, Listener, WhenFull},
        pipeline::{Pipeline, Shared},
    },
};
use sbfm_engine::allocator;
use serde::Serialize;

pub use self::monitor::ShowStatus;
use self::{
    monitor::{Monitor, Progress},
    status::Status,
    status_log::StatusLog,
    watch::Watch,
    worker::Worker,
};
pub use crate::realtime::Granted;
use crate::{
    clock::Monotonic,
    error::{Error, ErrorKind, OfKind},
    link::{self, End, device},
    notices, realtime,
    recording::{Destination, Recorded, Recorder},
    setup::{Choice, Setup},
};

/// How long a stopped run waits for its tick thread, which may have hung.
const STOP_PATIENCE: Duration = Duration::from_millis(500);
#[doc(hidden)]
pub const DISK_PATIENCE: Duration = Duration::from_secs(20);

#[doc(hidden)]
pub type WrapEngine = Box<dyn FnOnce(Box<dyn Engine>) -> Box<dyn Engine> + Send>;

/// How a live run ends, and who hears of it. The default runs until `stop` is set, and records nothing.
#[derive(Default)]
pub struct Options {
    /// Ends the run when set, as a signal handler would.
    pub stop: Arc<AtomicBool>,
    /// Ends the run after this many episodes.
    pub episodes: Option<u64>,
    /// Where to record the run.
    pub record: Option<Destination>,
    /// Hears every event, off the tick thread.
    pub listener: Option<Box<dyn Listener>>,
    /// Is given the status a few times a second, off the tick thread.
    pub show_status: Option<ShowStatus>,
    /// The folder of the release, for a deployed loop.
    #[doc(hidden)]
    pub release: Option<PathBuf>,
    #[doc(hidden)]
    pub gate: Arc<Gate>,
    /// Wraps the engine in one that injects faults.
    #[doc(hidden)]
    pub wrap_engine: Option<WrapEngine>,
    #[doc(hidden)]
    pub poison_every: Option<u64>,
}

/// What a live run did, as `sbfm run --json` prints it.
#[derive(Serialize)]
pub struct Report {
    /// The engine that ran.
    pub engine: EngineKind,
    /// Why that engine was chosen.
    pub engine_reason: String,
    /// The time from one tick to the next.
    pub period_us: u32,
    /// The full number of particles.
    pub particles: usize,
    /// How the networks were used.
    pub method: Method,
    /// Calls of the flow network for a plan or a forecast.
    pub nfe: usize,
    /// What the loop did, or `None` if the engine took the tick thread with it.
    #[serde(flatten)]
    pub totals: Option<Totals>,
    /// How each observed channel stood at the end, by name.
    pub channels: BTreeMap<String, Standing>,
    /// How often each thing went wrong, by name.
    pub counters: BTreeMap<&'static str, u64>,
    /// The real-time treatment that the tick thread got.
    pub realtime: Granted,
    /// The files that were written, if the run was recorded.
    pub recording: Option<Recorded>,
    /// Why the run failed, if it did.
    pub error: Option<String>,
}

/// The counts and times of a live run's ticks.
#[derive(Serialize)]
pub struct Totals {
    /// The episodes that ended.
    pub episodes: u64,
    /// The ticks that passed, with or without their samples.
    pub ticks: u64,
    /// The answers that were skipped or finished late.
    #[serde(flatten)]
    pub misses: Misses,
    /// The time from reading an observation to sending its answer.
    pub latency_us: PercentilesUs,
    /// The latency of just the ticks that brought a plan.
    pub plan_us: PercentilesUs,
    /// The tick thread's calls to the system allocator, once it was ready.
    pub allocations: u64,
    /// What the online correction had learnt by the end, for [`Saving::save`](crate::Saving::save).
    #[serde(skip)]
    pub learnt: Vec<f32>,
}

struct Ready {
    shared: Arc<Shared>,
    recorder: Recorder,
    watch: Watch,
    choice: Choice,
    realtime: Granted,
    progress: Arc<Progress>,
}

/// Serves the config's link until stopped. However it ends, the safe output is the last thing sent.
/// An error means that it never started; a later failure is in the report.
pub fn run(setup: &Setup, options: Options) -> Result<Report, Error> {
    let link = device::with_device_delay(Path::new("/"), &setup.config.link);
    let setup = &setup.on_link(link).of_kind(ErrorKind::Config)?;
    setup.require_trustworthy()?;
    supervise(setup, options).of_kind(ErrorKind::Other)
}

/// Starts the threads, waits for the watchdog to end the run, and sums it up.
fn supervise(setup: &Setup, mut options: Options) -> Result<Report> {
    // Its thread starts here, since one that the tick started would share the tick's core.
    notices::later(|| ());
    let (stop, (ready_sender, ready), (done_sender, done)) = (options.stop.clone(), bounded(1), bounded(1));
    let (show, release, gate) = (options.show_status.take(), options.release.take(), options.gate.clone());
    let owned = setup.clone();
    thread::Builder::new()
        .name("sbfm-tick".into())
        .spawn(move || drop(done_sender.send(serve(&owned, options, ready_sender))))?;
    let panicked = || anyhow!("the tick thread panicked");
    let Ok(Ready { shared, recorder, watch, choice, realtime, progress }) = ready.recv() else {
        return Err(done.recv().ok().and_then(Result::err).unwrap_or_else(panicked));
    };
    let warn = |warning: String| notices::later(move || log::warn!("{warning}"));
    let inform = |news: String| notices::later(move || log::info!("{news}"));
    inform(format!("engine: {} ({})", choice.kind, choice.reason));
    realtime.refused.iter().cloned().for_each(warn);
    let monitor = Monitor {
        status: Status { release, ..Status::new(setup, &choice, &realtime) },
        progress: progress.clone(),
        gate,
        counters: shared.counters.clone(),
        give_up_ns: setup.config.timeouts().give_up_ns,
        show: show.map(|show| Arc::new(show.into())),
    };
    if let Err(error) = monitor.start() {
        warn(format!("{error:#}"));
    }
    if !setup.config.fewer_particles.is_empty()
        && let Err(error) = resize::serve(setup.config.clone(), progress.clone())
    {
        warn(format!("{error:#}"));
    }
    inform(format!("waiting for a bench on {}", setup.config.link.address));

    let (journal, watched) =
        watch.join().unwrap_or_else(|_| (shared.outlet().shut_down(), Err(anyhow!("the watchdog panicked"))));
    stop.store(true, Ordering::Relaxed);
    progress.ended.store(true, Ordering::Relaxed);
    let recording = close(journal, recorder, shared.clock.now_ns());
    let ended = watched.and_then(|()| match done.recv_timeout(STOP_PATIENCE) {
        Ok(ended) => ended,
        Err(error) if error.is_timeout() => Err(anyhow!("the engine has hung")),
        Err(_) => Err(panicked()),
    });
    Ok(Report {
        engine: choice.kind,
        engine_reason: choice.reason,
        period_us: setup.config.period_us,
        particles: setup.particles,
        method: setup.method,
        nfe: setup.manifest.calls_per_plan(),
        error: ended.as_ref().err().or(recording.as_ref().err()).map(|error| format!("{error:#}")),
        totals: ended.ok(),
        channels: progress.standings(),
        counters: shared.counters.totals(),
        realtime,
        recording: recording.ok().flatten(),
    })
}

/// Ends the recording on another thread, so that a disk that is stuck cannot keep the process from ending.
fn close(journal: Option<Journal>, recorder: Recorder, now_ns: u64) -> Result<Option<Recorded>> {
    let (sender, closed) = bounded(1);
    thread::Builder::new().spawn(move || {
        journal.into_iter().for_each(|journal| journal.close(now_ns));
        drop(sender.send(recorder.finish()));
    })?;
    closed
        .recv_timeout(DISK_PATIENCE)
        .map_err(|_| anyhow!("the disk is stuck, so the recording is cut short"))?
}

/// Starts the engine on the thread that will run it, since its warm-up fills that thread's caches and pools.
fn start_engine(setup: &Setup, wrap: Option<WrapEngine>) -> Result<(Box<dyn Runner>, Choice)> {
    let owned = setup.clone();
    let build = move || {
        let (engine, choice) = owned.loop_engine()?;
        Ok((Sampler::new(&owned, wrap.into_iter().fold(engine, |engine, wrap| wrap(engine))), choice))
    };
    // A bench in lockstep waits, so there a plan is never late, and is computed when it is due.
    if setup.config.planning.worker_ticks == 0 || setup.config.pacing == Pacing::Lockstep {
        return build().map(|(sampler, choice)| (Box::new(sampler) as _, choice));
    }
    let context_values = setup.manifest.history() * setup.terms.sample_values;
    Worker::spawn(context_values, build).map(|(worker, choice)| (Box::new(worker) as _, choice))
}

/// Runs the tick thread: it opens the link, starts the engine and the watchdog, and steps the server until stopped.
fn serve(setup: &Setup, options: Options, ready: Sender<Ready>) -> Result<Totals> {
    let counters = Arc::default();
    let link = link::open(setup, End::Runtime, &counters).of_kind(ErrorKind::Link)?;
    let (runner, choice) = start_engine(setup, options.wrap_engine)?;
    let mut pipeline = Pipeline::with_runner(setup, runner, Monotonic::shared(), counters.clone())
        .of_kind(ErrorKind::Config)?;
    let progress = Arc::new(Progress::default());
    progress.wanted_particles.store(setup.particles, Ordering::Relaxed);
    let log = StatusLog::new(setup, counters, progress.clone());
    let listeners = options.listener.into_iter().chain([Box::new(log) as _]).collect();
    let recorder =
        Recorder::start(&mut pipeline, setup, choice.kind, options.record, listeners, WhenFull::Drop)
            .of_kind(ErrorKind::Recording)?;
    let shared = pipeline.shared().clone();
    let mut server = Server::new(setup, pipeline, link, choice.graph_ns);
    server.poison_every(options.poison_every);
    server.share_gate(options.gate);
    let ((_ticking, ticking), wanted) = (bounded(0), &setup.config.realtime);
    let (watch, priority) = watch::start(shared.clone(), &setup.config, options.stop.clone(), ticking)?;
    let mut realtime = realtime::enter(&Realtime { priority, ..*wanted }, choice.kind);
    realtime.refused.extend((priority < wanted.priority).then(|| {
        format!(
            "SCHED_FIFO {} was refused for the watchdog, so the tick runs below it, at {priority}; raise `ulimit -r`",
            wanted.priority + 1
        )
    }));
    server.discard_input();
    ready
        .send(Ready { shared: shared.clone(), recorder, watch, choice, realtime, progress: progress.clone() })
        .map_err(|_| anyhow!("the caller has gone"))?;

    let (before, patience_ns) = (allocator::system_calls(), setup.config.timeouts().give_up_ns / 2);
    let mut is_disk_stuck = false;
    while !options.stop.load(Ordering::Relaxed)
        && options.episodes.is_none_or(|wanted| server.tally().episodes < wanted)
    {
        if setup.config.pacing == Pacing::Lockstep {
            is_disk_stuck = !let_recorder_catch_up(&shared, if is_disk_stuck { 0 } else { patience_ns });
        }
        server.set_particles(progress.wanted_particles.load(Ordering::Relaxed))?;
        server.step()?;
        progress.went_round(server.tally());
    }
    let allocations = allocator::system_calls() - before;
    let Tally { ticks, episodes, misses, ref latency, ref plan_latency, .. } = *server.tally();
    let [latency_us, plan_us] = [latency, plan_latency].map(Durations::percentiles_us);
    Ok(Totals { episodes, ticks, misses, latency_us, plan_us, allocations, learnt: server.learnt() })
}

/// Waits for the recorder, which a bench in lockstep can outrun, and returns whether it has caught up. This holds no
/// lock, and takes no memory.
fn let_recorder_catch_up(shared: &Shared, patience_ns: u64) -> bool {
    let asked_ns = shared.clock.now_ns();
    while shared.outlet().journal.as_ref().is_some_and(Journal::is_half_full) {
        if shared.clock.now_ns() - asked_ns >= patience_ns {
            return false;
        }
        thread::sleep(Duration::from_micros(200));
    }
    true
}
