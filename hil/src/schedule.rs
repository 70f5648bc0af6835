//! Which action the plant gets on each tick.
//!
//! A plant with a regulator of its own is left to it on every tick that has no valid answer to a whole sample. Any other keeps
//! the last action, and takes the guard's safe ones.

use std::collections::VecDeque;

use sbfm_wire::Status;

use crate::plant::Plant;

pub struct Schedule {
    has_regulator: bool,
    waiting: VecDeque<(u32, Vec<f32>)>,
    /// `None` while the runtime is not in control.
    applied: Option<Vec<f32>>,
}

impl Schedule {
    pub fn new(plant: &dyn Plant) -> Self {
        Self { has_regulator: !plant.own_action().is_empty(), waiting: VecDeque::new(), applied: None }
    }

    /// Whether the actions of such an answer are to be added.
    pub fn takes(&self, status: Status) -> bool {
        status == Status::Valid || !self.has_regulator
    }

    pub fn add(&mut self, effective_tick: u32, actions: Vec<f32>) {
        self.waiting.push_back((effective_tick, actions));
    }

    /// Drops what waits. With no `safe` actions, the plant is left to itself.
    pub fn fall_back(&mut self, safe: Option<Vec<f32>>) {
        self.waiting.clear();
        self.applied = safe;
    }

    pub fn at(&mut self, tick: u32) -> Option<&[f32]> {
        self.applied.take_if(|_| self.has_regulator);
        while let Some((_, actions)) = self.waiting.pop_front_if(|(effective, _)| *effective <= tick) {
            self.applied = Some(actions);
        }
        self.applied.as_deref()
    }
}
