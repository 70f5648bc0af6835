//! The real server, codec and bench on virtual time, through seeded schedules of every fault.

mod engine;
mod invariants;
mod scenario;
mod world;

use std::{
    fs,
    ops::Range,
    sync::{Arc, Mutex},
};

use sbfm_hil::{
    bench::Bench,
    faults::{Fault, Kind},
};
use sbfm_runtime::{
    counters::Counters,
    engine::EngineKind,
    journal::WhenFull,
    live::{Server, Watchdog},
    pipeline::Pipeline,
    recording::{
        Destination, Reader, Recorder,
        replay::{Options, Replay},
    },
};

use self::{
    scenario::{EPISODE_TICKS, Scenario},
    world::World,
};
use crate::support::binary::Folder;

/// The last episodes have no faults, and last longer than any outage that is still under way.
const CALM_EPISODES: u32 = 4;

/// Checks the guard's promises and the replay, and returns the world as it ended.
fn simulate(scenario: &Scenario, counters: &Arc<Counters>, folder: &Folder) -> Arc<World> {
    let (seed, episodes) = (scenario.seed, scenario.bench.episodes - CALM_EPISODES);
    let setup = &scenario.setup;
    let bench = Bench::new(setup, Box::new(scenario.plant.clone()), scenario.bench.clone()).unwrap();
    let world = Arc::new(World::new(bench, scenario, episodes));
    let mut pipeline =
        Pipeline::with_runner(setup, engine::runner(scenario, &world), world.clone(), counters.clone())
            .unwrap();
    let destination = Destination { path: folder.path("run.mcap"), overwrite: true };
    let recorder = Recorder::start(
        &mut pipeline,
        setup,
        EngineKind::Tract,
        Some(destination),
        Vec::new(),
        WhenFull::Wait,
    )
    .unwrap();
    let shared = pipeline.shared().clone();
    world.watch(Some(Watchdog::new(shared.clone(), &setup.config.safety)));
    let mut server = Server::new(setup, pipeline, world.clone(), scenario.cost_ns);

    while !world.is_over() {
        server.poison_every(scenario.poison_every.filter(|_| !world.is_calm()));
        server.step().unwrap();
    }
    shared.shut_down();
    world.watch(None);
    recorder.finish_whole().unwrap();
    world.assert_promises_kept();

    let mut reader = Reader::open(&folder.path("run.mcap")).unwrap();
    let report =
        Replay::new(&reader, Options::default()).unwrap().run(&mut reader, |_, _, _| Ok(())).unwrap();
    assert!(report.bit_exact && report.ticks >= EPISODE_TICKS.into(), "seed {seed}: {report:?}");
    world
}

fn resident_kb() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse().ok())
        .unwrap()
}

fn simulate_all(seeds: Range<u64>, episodes: u32, counters: &Arc<Counters>) -> u64 {
    let folder = Folder::new();
    let ticks = |seed| {
        let world = simulate(&Scenario::new(seed, episodes + CALM_EPISODES), counters, &folder);
        world.assert_recovered();
        world.report().ticks
    };
    seeds.map(ticks).sum()
}

#[test]
fn the_guard_holds_the_loop_recovers_and_replay_matches() {
    let counters = Arc::default();
    simulate_all(0..300, 8, &counters);
    // A hang just before a batch arrives, which is rare.
    simulate_all(3607..3608, 22, &counters);
    let unreachable = [
        "wrong_version_frames",
        "stranger_datagrams",
        "refused_handshakes",
        "refused_plans",
        "unrecorded_events",
    ];
    for (name, total) in counters.totals() {
        assert_eq!(total == 0, unreachable.contains(&name), "{name} is {total}");
    }
}

#[test]
fn on_every_fault_a_plant_with_a_regulator_is_left_to_it_and_never_to_an_old_or_safe_action() {
    let suits = |it: &Scenario| !it.setup.terms.actions.is_empty() && it.setup.terms.observation_batch == 1;
    let seed = (0..).step_by(5).find(|&seed| suits(&Scenario::new(seed, 0))).unwrap();
    // These cost no sample and no answer: repeats and zeros between frames are dropped, and a new
    // bench shakes hands before it samples.
    let harmless = [None, Some(Kind::Repeated), Some(Kind::Zeros), Some(Kind::Restart)];
    for kind in [None].into_iter().chain(Kind::recoverable().map(Some)) {
        let (mut scenario, log) = (Scenario::new(seed, 12 + CALM_EPISODES), Arc::new(Mutex::new(Vec::new())));
        let fault = kind.map(|kind| Fault { kind, value: 0.01 });
        (scenario.engine_faults, scenario.bench.faults) =
            fault.into_iter().partition(|fault| fault.kind.is_runtimes());
        (scenario.poison_every, scenario.plant.log) =
            ((kind == Some(Kind::Diverge)).then_some(100), Some(log.clone()));
        let world = simulate(&scenario, &Arc::default(), &Folder::new());

        let (log, latency) = (log.lock().unwrap(), u32::from(scenario.setup.terms.latency_ticks));
        let mut driven = log.iter().filter_map(|&(tick, action)| Some((tick, action?)));
        assert!(driven.all(|(tick, action)| world.was_valid(tick - latency, action)), "{kind:?}");
        let left = log.iter().filter(|&&(tick, action)| tick >= latency && action.is_none()).count();
        assert!(
            harmless.contains(&kind) == (left == 0) && left as u64 == world.report().fallback_ticks,
            "{kind:?}: {left}"
        );
    }
}

#[test]
fn a_model_slower_than_the_period_answers_as_many_ticks_as_it_can() {
    let unbatched = |scenario: &Scenario| {
        scenario.setup.terms.observation_batch == 1 && scenario.setup.config.planning.every == 1
    };
    for mut scenario in (0..20).map(|seed| Scenario::new(seed, CALM_EPISODES)).filter(unbatched) {
        scenario.cost_ns = 2 * scenario.setup.terms.period_ns();
        let report = simulate(&scenario, &Arc::default(), &Folder::new()).report();
        let missed = report.misses.missed as f64 / report.ticks as f64;
        // Half is the least; the timer loses some more, since it spends half of the latency waiting.
        assert!((0.45..0.75).contains(&missed), "seed {}: {missed}", scenario.seed);
    }
}

#[test]
fn an_engine_that_is_always_a_little_late_leads_to_the_safe_output() {
    let mut scenario = Scenario::new(2, CALM_EPISODES);
    scenario.setup.config.safety.silence_ms = 10;
    scenario.cost_ns = scenario.setup.terms.latency_ns() * 3 / 2;
    let counters = Arc::<Counters>::default();
    scenario.setup.config.safety.watchdog_ms = 1000;
    let report = simulate(&scenario, &counters, &Folder::new()).report();
    assert!(report.safe_outputs > 0 && counters.totals()["watchdog_trips"] == 0);
}

#[test]
#[ignore = "takes twenty minutes"]
fn soak_ten_thousand_seeds_in_flat_memory() {
    let (counters, mut ticks, mut resident) = (Arc::default(), 0, Vec::new());
    for thousand in 1..=10 {
        ticks += simulate_all(thousand * 1000..(thousand + 1) * 1000, 22, &counters);
        resident.push(resident_kb());
        println!("{ticks} ticks, {resident:?} kB, {:?}", counters.totals());
    }
    assert!(ticks >= 100_000_000 && resident[9] < resident[0] + 10_000);
}
