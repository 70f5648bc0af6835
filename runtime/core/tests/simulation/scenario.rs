//! What a seed stands for: a loop, a plant, and some of the faults.

use std::sync::Arc;

use sbfm_core::spec::Spec;
use sbfm_hil::{
    bench,
    faults::{Dice, Fault, Kind},
};

use super::plants::{Body, Rig};
use crate::support::{HORIZON, Model};

/// The last episodes have no faults, and last longer than any outage that is still under way.
pub const CALM_EPISODES: u32 = 4;
pub const KEYFRAME_TICKS: u64 = 700;
pub const MAX_UNCHANGED_TICKS: usize = 8;
pub const ARM_MAX_STEP: f32 = 0.005;
const EPISODE_TICKS: u32 = 500;
/// A long episode has the ticks of so many ordinary ones.
const LONG_EPISODES: u32 = 8;
const GAP_US: u64 = 250_000;

pub struct Scenario {
    pub seed: u64,
    pub model: Model,
    pub spec: Spec,
    pub plant: Rig,
    pub bench: bench::Options,
    pub engine_faults: Vec<Fault>,
    pub poison_every: Option<u64>,
    /// The tick thread is now and then not scheduled while it reads the link.
    pub stalls: bool,
    /// Of one network call.
    pub cost_ns: u64,
}

impl Scenario {
    /// With faults in about as many ticks as `episodes` ordinary ones have.
    pub fn new(seed: u64, episodes: u32) -> Self {
        Self::at(seed, episodes, [100, 100, 250, 250, 1000, 1000, 100_000][(seed % 7) as usize])
    }

    pub fn at(seed: u64, episodes: u32, period_us: u64) -> Self {
        let mut dice = Dice::new(&[], seed);
        let [acts, early, timer, batched, is_arm, is_long, stalls] =
            [3, 2, 4, 4, 3, 8, 4].map(|odds| dice.pick(0..odds) == 0);
        let (acts, is_arm, latency) = (!acts, is_arm && !acts, dice.pick(6..12));
        let (every, worker_ticks) = [(1, 0), (1, 0), (1, 0), (3, 0), (3, 3), (2, 2)][(seed % 6) as usize];
        let lengthened = if is_long { LONG_EPISODES } else { 1 };
        let latency = latency.min(HORIZON as u64 + 1 - every - worker_ticks);
        // With longer plans the prior runs on the first observation.
        let early = early && every == 1;
        let batch = if batched { 2 } else { 1 };

        // An arm at rest rightly reads the same.
        let watched = format!("max_unchanged_ticks.level = {MAX_UNCHANGED_TICKS}");
        // The particles settle on the newest sample, with a spread that often crosses the action's limits.
        let mut model = Model::tracking()
            .replacing(
                "#observation",
                &format!(
                    "min = [-50.0]\nmax = [50.0]\n{}",
                    if is_arm { "padding = 'repeat'" } else { &watched }
                ),
            )
            .replacing("channels = [\"level\"]\nhorizon", "channels = ['level', 'drive']\nhorizon")
            .replacing("#prior", &format!("before_episode = {early}"));
        let mut config = format!(
            "period_us = {period_us}\nlatency_ticks = {latency}\nparticles = 4\nseed = {seed}\npacing = '{}'\n\
             adaptation.on = {}\n[planning]\nevery = {every}\nworker_ticks = {worker_ticks}\n\
             [observations]\nbatch = {batch}\n[recording]\nkeyframe_ticks = {KEYFRAME_TICKS}\n[answers]\nevery = {}\n",
            if timer { "timer" } else { "bench" },
            !seed.is_multiple_of(5),
            dice.pick(1..batch + 1),
        );
        if acts {
            model = model.replacing("#particle", "actions = ['drive']");
            let limits = match is_arm {
                true => format!(
                    "min = [-45.0]\nmax = [45.0]\nmax_step = [{ARM_MAX_STEP}]\nsafe = [{{ follow = 'level' }}]"
                ),
                false => "min = [0.1]\nmax = [1.3]\nmax_step = [0.3]\nsafe = [0.2]".into(),
            };
            let (age_ticks, stops) = (dice.pick(0..4), [0, 0, 1, 3][dice.pick(0..4) as usize]);
            config += &format!(
                "[actions]\n{limits}\nmax_plan_age_ticks = {age_ticks}\n[safety]\nmax_stops = {stops}"
            );
        } else {
            config += &format!("batch = {}", if timer { 1 } else { batch });
        }

        let mut chosen: Vec<_> =
            Kind::recoverable().filter(|_| dice.pick(0..2) == 0).map(Fault::from).collect();
        chosen.iter_mut().for_each(|fault| fault.value *= dice.pick(1..5) as f64);
        let (engine_faults, faults): (Vec<_>, Vec<_>) =
            chosen.into_iter().partition(|fault| fault.kind.is_runtimes());
        // With these, a frame or a sample may be far older than the runtime can know.
        let is_stale = |fault: &Fault| matches!(fault.kind, Kind::Deaf | Kind::Frozen | Kind::Late);
        let body = match is_arm {
            true => Body::Arm { sags: !faults.iter().any(is_stale), longest_jump: Arc::default() },
            false => Body::Tank { acts },
        };
        let episodes = episodes.div_ceil(lengthened) + CALM_EPISODES;
        Self {
            seed,
            stalls,
            spec: model.spec(&config).unwrap(),
            model,
            plant: Rig::new(
                body,
                EPISODE_TICKS * lengthened,
                (GAP_US / period_us).max(1) * if period_us < 1000 { 1 } else { 10 },
            ),
            bench: bench::Options { episodes, faults, max_gap_ns: None, nonce: 1 },
            poison_every: engine_faults
                .iter()
                .any(|fault| fault.kind == Kind::Diverge)
                .then(|| dice.pick(20..900)),
            engine_faults,
            // The timer leaves only half of the latency, which must hold the whole prior if that runs on tick 0.
            // So must a worker's ticks, less a batch.
            cost_ns: period_us * dice.pick(100..700)
                / if (timer && !early) || worker_ticks > 0 { 2 } else { 1 },
        }
    }
}
