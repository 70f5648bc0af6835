//! Forecasts that wait for their truths.

use bytemuck::{Pod, Zeroable};

use crate::{
    forecast::Forecast,
    pace::Pace,
    state::{State, mapped, numbers, numbers_of},
};

/// 2³² over the golden ratio. Its multiples are spread evenly, and match no period of a signal.
const GOLDEN: u32 = 0x9E37_79B9;

/// When and from what a forecast was made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Origin {
    /// The number of particles, which is 0 if the slot is empty.
    pub particles: f32,
    /// The ticks since the observation that it answered.
    pub age_ticks: f32,
    pub point: f32,
    pub known_features: f32,
    /// Whether its features are still as they were read, and not yet their innovations.
    pub is_new: f32,
    /// Whether it is learnt from, and not only scored.
    pub teaches: f32,
    pub level: f32,
    /// What the baselines forecast, in the networks' units.
    pub persistence: f32,
    pub climatology: f32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Turn {
    /// The slot that is filled next, which holds the oldest case.
    slot: f32,
    draws: f32,
    ticks_to_next: f32,
}

pub struct Case<'a> {
    pub origin: &'a mut Origin,
    pub features: &'a mut [f32],
    pub forecasts: &'a mut [Forecast],
}

pub struct Cases {
    origins: Vec<Origin>,
    features: Vec<f32>,
    forecasts: Vec<Forecast>,
    turn: Turn,
    pace: Pace,
}

impl Cases {
    pub fn new(pace: Pace, features: usize, groups: usize) -> Self {
        let (features, forecasts) = (mapped(pace.waiting * features), mapped(pace.waiting * groups));
        Self { origins: mapped(pace.waiting), features, forecasts, turn: Turn::zeroed(), pace }
    }

    pub fn pass_tick(&mut self) {
        self.turn.ticks_to_next = (self.turn.ticks_to_next - 1.0).max(-1.0 - self.pace.stride_ticks as f32);
        self.origins.iter_mut().for_each(|origin| origin.age_ticks += origin.particles.min(1.0));
    }

    /// Returns whether the newest forecast is to be a case. If so, the next is due in about a stride.
    pub fn take_turn(&mut self) -> bool {
        let is_due = self.turn.ticks_to_next <= 0.0;
        if is_due {
            let stride = self.pace.stride_ticks;
            self.turn.ticks_to_next =
                (stride + self.draw(stride.div_ceil(4) + usize::from(stride > 1))) as f32;
        }
        is_due
    }

    /// Returns the next of a sequence of numbers below `count` that soon covers them all.
    pub fn draw(&mut self, count: usize) -> usize {
        self.turn.draws = (self.turn.draws + 1.0) % 1e7;
        ((u64::from((self.turn.draws as u32).wrapping_mul(GOLDEN)) * count as u64) >> u32::BITS) as usize
    }

    /// Gives the slot for a new case.
    pub fn open(&mut self) -> Case<'_> {
        let slot = self.turn.slot as usize % self.origins.len();
        self.turn.slot = (slot + 1) as f32;
        self.at(slot)
    }

    /// Lists the slots, from that of the oldest case on.
    pub fn slots(&self) -> impl Iterator<Item = usize> + use<> {
        let (oldest, count) = (self.turn.slot as usize % self.origins.len(), self.origins.len());
        (oldest..count).chain(0..oldest)
    }

    pub fn origin(&self, slot: usize) -> &Origin {
        &self.origins[slot]
    }

    pub fn at(&mut self, slot: usize) -> Case<'_> {
        let [features, groups] =
            [self.features.len(), self.forecasts.len()].map(|len| len / self.origins.len());
        Case {
            origin: &mut self.origins[slot],
            features: &mut self.features[slot * features..][..features],
            forecasts: &mut self.forecasts[slot * groups..][..groups],
        }
    }
}

impl State for Cases {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32])) {
        visit(numbers(&mut self.origins));
        visit(&mut self.features);
        visit(numbers(&mut self.forecasts));
        visit(numbers_of(&mut self.turn));
    }
}
