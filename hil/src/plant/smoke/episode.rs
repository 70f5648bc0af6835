//! One episode: its draws, and the state that they and the actions lead to.

use std::sync::Arc;

use glam::{DVec2, dvec2};
use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{
    Maps, Settings, Start,
    flow::Flow,
    map::{self, OFFSET_RANGES, POINTS, RING_POINTS},
    tracer::Tracer,
};

pub const STEPS: u32 = 64;
pub const INITIAL_SMOKE: f64 = 16.0;
const PUFF_SIDE: usize = 4;

#[derive(Clone)]
pub struct Episode {
    pub flow: Arc<Flow>,
    pub velocity: Vec<DVec2>,
    pub tracer: Tracer,
    /// What led to this frame, which a disturbance may have put in place of the action.
    pub applied: Vec<DVec2>,
    pub steps: u32,
    pub start_column: usize,
    pub random: Xoshiro256PlusPlus,
}

impl Episode {
    pub fn new(settings: &Settings, fixed: &Arc<Flow>, mut random: Xoshiro256PlusPlus) -> Self {
        let rows = if settings.start == Start::Anywhere { 9..=51 } else { 11..=13 };
        let (i, j) = (random.random_range(11..=49), random.random_range(rows));
        let offsets = OFFSET_RANGES.map(|bar| bar.map(|range| random.random_range(range) as isize));
        let flow = if settings.maps == Maps::Random { Arc::new(Flow::new(&offsets)) } else { fixed.clone() };
        Self::starting(flow, [j, i], settings.initial_velocity, random)
    }

    /// With the puff's lowest corner at cell (j, i).
    pub fn starting(flow: Arc<Flow>, [j, i]: [usize; 2], upward: f64, random: Xoshiro256PlusPlus) -> Self {
        let mut density = vec![0.0; POINTS];
        map::indices(&(j..=j + PUFF_SIDE - 1, i..=i + PUFF_SIDE - 1)).for_each(|at| density[at] = 1.0);
        Self {
            flow,
            velocity: vec![dvec2(0.0, upward); POINTS],
            tracer: Tracer::new(density),
            applied: vec![DVec2::ZERO; RING_POINTS],
            steps: 0,
            start_column: i,
            random,
        }
    }

    /// Returns whether the action was applied, and not replaced by a disturbance.
    pub fn step(&mut self, action: Vec<DVec2>, disturbance_chance: f64) -> bool {
        let is_disturbed = self.random.random_bool(disturbance_chance);
        self.applied = action;
        if is_disturbed {
            let mut draw = |range| self.random.random_range(range);
            self.applied.fill_with(|| dvec2(draw(-10.0..10.0), draw(-2.0..10.0)));
        }
        self.flow.step(&mut self.velocity, &self.applied);
        self.tracer.step(&self.velocity);
        self.steps += 1;
        !is_disturbed
    }
}
