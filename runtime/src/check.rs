//! Will this machine and model hold the period? Runs the real pipeline and times it.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use anyhow::Result;
use serde::Serialize;

use crate::{
    allocator,
    bundle::Manifest,
    clock::{Clock, Monotonic},
    controller::Verdict,
    engine::{Engine, EngineKind},
    graph::{BufferId, tick::Step},
    pipeline::{NEVER_NS, Outcome, Pipeline},
    realtime::{self, Granted},
    setup::Setup,
    terms::LinkLoad,
    timing::{Durations, PercentilesUs},
};

const LEAST_TICKS: u64 = 20;
const GREY: f32 = 128.0;
/// Untimed: the first of them may run the whole prior.
const OPENING_PLANS: u32 = 3;

#[derive(Clone, Copy)]
pub struct Options {
    pub duration_ns: u64,
    /// Leaves out the wait between ticks, as a benchmark of other software would.
    pub back_to_back: bool,
}

#[derive(Serialize)]
pub struct Report {
    pub holds: bool,
    /// Why it does not.
    pub problems: Vec<String>,
    pub engine: EngineKind,
    pub engine_reason: String,
    pub period_us: u32,
    pub particles: usize,
    pub ticks: u64,
    /// All the work of a period.
    pub tick_us: PercentilesUs,
    /// The part between observation and answer.
    pub react_us: PercentilesUs,
    pub allocations: u64,
    pub stages: BTreeMap<&'static str, PercentilesUs>,
    pub prior_us: f64,
    pub link: Option<LinkLoad>,
    pub realtime: Granted,
}

/// How long the last run of each half took.
type GraphTimes = Rc<RefCell<[u64; 2]>>;

struct Timed(Box<dyn Engine>, GraphTimes);

impl Engine for Timed {
    fn input(&mut self, buffer: BufferId) -> &mut [f32] {
        self.0.input(buffer)
    }

    fn run(&mut self, stage: usize) -> Result<()> {
        let start_ns = Monotonic.now_ns();
        self.0.run(stage)?;
        if let Some(time_ns) = self.1.borrow_mut().get_mut(stage) {
            *time_ns = Monotonic.now_ns() - start_ns;
        }
        Ok(())
    }

    fn output(&self, buffer: BufferId) -> &[f32] {
        self.0.output(buffer)
    }
}

pub fn check(setup: &Setup, options: Options) -> Result<Report> {
    let (engine, choice) = setup.engine()?;
    let graph_ns = GraphTimes::default();
    let mut pipeline =
        Pipeline::new(setup, Box::new(Timed(engine, graph_ns.clone())), Monotonic::shared(), Arc::default())?;
    let mut sample = Feedback::new(&setup.bundle.manifest);
    let [mut tick, mut react, mut noise, mut ahead_graph, mut react_graph, mut readout] =
        [(); 6].map(|()| Durations::default());
    // A thread that never sleeps would be throttled if it were a real-time one.
    let realtime =
        if options.back_to_back { Granted::default() } else { realtime::enter(&setup.config.realtime) };

    let opened_ns = Monotonic.now_ns();
    pipeline.begin(0, true, NEVER_NS)?;
    idle(&mut pipeline, &sample.values)?;
    step(&mut pipeline, &sample.values)?;
    let prior_ns = Monotonic.now_ns() - opened_ns;
    for _ in 1..OPENING_PLANS {
        idle(&mut pipeline, &sample.values)?;
        pipeline.prepare(NEVER_NS)?;
        step(&mut pipeline, &sample.values)?;
    }

    let (period_ns, start_ns, calls_before) =
        (setup.terms.period_ns(), Monotonic.now_ns(), allocator::system_calls());
    let (mut ticks, mut untrusted) = (0, 0);
    while ticks < LEAST_TICKS || Monotonic.now_ns() - start_ns < options.duration_ns {
        idle(&mut pipeline, &sample.values)?;
        let prepare_ns = Monotonic.now_ns();
        pipeline.prepare(NEVER_NS)?;
        let prepared_ns = Monotonic.now_ns();
        if !options.back_to_back {
            Monotonic.sleep_until(start_ns + ((prepared_ns - start_ns) / period_ns + 1) * period_ns);
        }
        let observed_ns = Monotonic.now_ns();
        let outcome = step(&mut pipeline, &sample.values)?;
        let (ahead_ns, react_ns) = (prepared_ns - prepare_ns, Monotonic.now_ns() - observed_ns);
        if outcome.has_particles() {
            sample.follow(pipeline.controller().particles());
        }
        let graph_ns = graph_ns.take();
        tick.record(ahead_ns + react_ns);
        react.record(react_ns);
        noise.record(ahead_ns.saturating_sub(graph_ns[Step::Ahead as usize]));
        ahead_graph.record(graph_ns[Step::Ahead as usize]);
        react_graph.record(graph_ns[Step::React as usize]);
        readout.record(react_ns - graph_ns[Step::React as usize]);
        ticks += 1;
        untrusted += u64::from(outcome.verdict != Some(Verdict::Trusted));
    }
    let allocations = allocator::system_calls() - calls_before;

    let (tick_us, react_us) = (tick.percentiles_us(), react.percentiles_us());
    let mut problems = problems(setup, tick_us.p99, react_us.p99);
    if 2 * untrusted > ticks {
        problems.push(format!(
            "{untrusted} of {ticks} ticks had no valid particles: the model diverges, collapses or gives NaN"
        ));
    }
    let stages =
        [("noise", noise), ("ahead_graph", ahead_graph), ("react_graph", react_graph), ("readout", readout)];
    Ok(Report {
        holds: problems.is_empty(),
        problems,
        engine: choice.kind,
        engine_reason: choice.reason,
        period_us: setup.config.period_us,
        particles: setup.particles,
        ticks,
        tick_us,
        react_us,
        allocations,
        stages: stages.map(|(name, durations)| (name, durations.percentiles_us())).into(),
        prior_us: prior_ns as f64 / 1e3,
        link: setup.terms.link_load,
        realtime,
    })
}

fn step(pipeline: &mut Pipeline, sample: &[f32]) -> Result<Outcome> {
    pipeline.step(pipeline.controller().position().next_tick, sample)
}

/// Runs the ticks before the next one that brings a plan. They cost next to nothing, and are not timed.
fn idle(pipeline: &mut Pipeline, sample: &[f32]) -> Result<()> {
    while !pipeline.controller().plans_next() {
        step(pipeline, sample)?;
    }
    Ok(())
}

fn problems(setup: &Setup, tick_us: f64, react_us: f64) -> Vec<String> {
    let (allowed_us, terms) = (setup.plan_us(), &setup.terms);
    let left_us = terms.latency_ns().saturating_sub(terms.wire_ns) as f64 / 1e3;
    let remedy = "use fewer particles or steps, a smaller network, a longer period or a worker";
    let slow = (tick_us > allowed_us)
        .then(|| format!("1 tick in 100 takes {tick_us:.0} µs, and has {allowed_us} µs; {remedy}"));
    let late = (react_us > left_us && slow.is_none() && setup.config.planning.worker_ticks == 0)
        .then(|| format!("1 answer in 100 takes {react_us:.0} µs, and the wire leaves {left_us:.0} µs; raise `latency_ticks`"));
    [slow, late, terms.require_sendable().err().map(|error| error.to_string())]
        .into_iter()
        .flatten()
        .collect()
}

/// Plausible samples with no plant: each is the first particle's own forecast of it.
struct Feedback {
    values: Vec<f32>,
    from_channel: Vec<Option<usize>>,
}

impl Feedback {
    fn new(manifest: &Manifest) -> Self {
        let observed = &manifest.observation;
        let channels = (0..observed.count()).map(|channel| observed.typical(channel));
        Self {
            values: channels.chain(std::iter::repeat_n(GREY, observed.image_values())).collect(),
            from_channel: observed.counterparts(&manifest.particle),
        }
    }

    fn follow(&mut self, particles: &[f32]) {
        for (value, channel) in self.values.iter_mut().zip(&self.from_channel) {
            *value = channel.map_or(*value, |channel| particles[channel]);
        }
    }
}
