//! What a seed stands for: a loop, a plant, and some of the faults.

use std::sync::{Arc, Mutex};

use sbfm_hil::{
    bench,
    faults::{Dice, Fault, Kind},
    plant::{Channel, Plant},
};
use sbfm_runtime::setup::Setup;

use crate::support::bundles::{Files, HORIZON, linear, sample};

pub const EPISODE_TICKS: u32 = 500;
const LEVEL: [Channel; 1] = [("level", "m")];

#[derive(Clone)]
pub struct Tank {
    acts: bool,
    tick: u32,
    /// With this it has a regulator of its own, and notes what it gets on each tick.
    pub log: Option<Arc<Mutex<Vec<Step>>>>,
}

pub type Step = (u32, Option<f32>);

impl Plant for Tank {
    fn observed(&self) -> &[Channel] {
        &LEVEL
    }

    fn actions(&self) -> &[Channel] {
        if self.acts { &[("drive", "V")] } else { &[] }
    }

    fn episode_ticks(&self) -> u32 {
        EPISODE_TICKS
    }

    fn gap_ticks(&self, _: u32) -> u64 {
        2500
    }

    fn begin(&mut self, _: u32) {
        self.tick = 0;
    }

    fn own_action(&self) -> &[f32] {
        if self.log.is_some() { &[0.0] } else { &[] }
    }

    fn step(&mut self, action: Option<&[f32]>, observation: &mut [f32]) {
        self.log.iter().for_each(|log| log.lock().unwrap().push((self.tick, action.map(|action| action[0]))));
        observation[0] = sample(self.tick);
        self.tick += 1;
    }
}

pub struct Scenario {
    pub seed: u64,
    pub setup: Setup,
    pub plant: Tank,
    pub bench: bench::Options,
    pub engine_faults: Vec<Fault>,
    pub poison_every: Option<u64>,
    /// Of one network call.
    pub cost_ns: u64,
}

impl Scenario {
    pub fn new(seed: u64, episodes: u32) -> Self {
        let mut dice = Dice::new(&[], seed);
        let [acts, early, timer, batched] = [3, 2, 4, 4].map(|odds| dice.pick(0..odds) == 0);
        let (acts, period_us, latency) =
            (!acts, [100, 250, 1000][dice.pick(0..3) as usize], dice.pick(6..12));
        let (every, worker_ticks) = [(1, 0), (1, 0), (1, 0), (3, 0), (3, 3)][(seed % 5) as usize];
        let latency = latency.min(HORIZON as u64 + 1 - every - worker_ticks);
        // With longer plans the prior runs on the first observation.
        let early = early && every == 1;
        let batch = if batched { 2 } else { 1 };

        // The particles settle on the newest sample, with a spread that often crosses the action's limits.
        let mut files = Files::of(linear(2, 1.0, -1.5, 0.0))
            .replacing("#observation", "min = [-10.0]\nmax = [10.0]")
            .replacing("channels = [\"level\"]\nhorizon", "channels = ['level', 'drive']\nhorizon")
            .replacing("#prior", &format!("before_episode = {early}"));
        let mut config = format!(
            "period_us = {period_us}\nlatency_ticks = {latency}\nparticles = 4\nseed = {seed}\nengine = 'tract'\npacing = '{}'\n\
             [planning]\nevery = {every}\nworker_ticks = {worker_ticks}\n\
             [observations]\nbatch = {batch}\n[recording]\nkeyframe_ticks = 700\n[answers]\nevery = {}\n",
            if timer { "timer" } else { "bench" },
            dice.pick(1..batch + 1),
        );
        if acts {
            files = files.replacing("#particle", "actions = ['drive']");
            config += &format!(
                "[actions]\nmin = [0.1]\nmax = [1.3]\nmax_step = [0.3]\nsafe = [0.2]\nmax_plan_age_ticks = {}",
                dice.pick(0..4)
            );
        } else {
            config += &format!("batch = {}", if timer { 1 } else { batch });
        }

        let mut chosen: Vec<_> =
            Kind::recoverable().filter(|_| dice.pick(0..2) == 0).map(Fault::from).collect();
        chosen.iter_mut().for_each(|fault| fault.value *= dice.pick(1..5) as f64);
        let (engine_faults, faults): (Vec<_>, _) =
            chosen.into_iter().partition(|fault| fault.kind.is_runtimes());
        Self {
            seed,
            setup: files.setup(&config),
            plant: Tank { acts, tick: 0, log: None },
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
