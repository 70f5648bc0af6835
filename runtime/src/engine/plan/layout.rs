//! Decides where each slot lies in the arena. Temporaries share space, so that a tick touches little memory.

use std::{
    cell::RefCell,
    collections::{HashMap, hash_map::Entry},
    rc::Rc,
    sync::Arc,
};

use anyhow::{Result, ensure};
use tract_onnx::prelude::Tensor;

use super::{
    layers::Prepared,
    matmul::Weights,
    memory::{Arena, CACHE_LINE_VALUES},
    step::{Kernel, Step},
    stock::Stock,
    view::View,
};
use crate::{graph::Layer, limits};

enum Slot {
    Own { start: usize },
    Temporary { len: usize },
}

/// Space that temporaries take turns in.
struct Shared {
    start: usize,
    len: usize,
    busy_until: usize,
}

/// Hands out slots while stages are lowered.
#[derive(Default)]
pub struct Layout {
    pub layers: Prepared,
    slots: Vec<Slot>,
    arena_len: usize,
    constants: Vec<(usize, Vec<f32>)>,
    weights: HashMap<Arc<Tensor>, Arc<Weights>>,
    /// Hashing the values again at every solver step would be slow. The tensor is held to keep its address.
    weights_by_address: HashMap<*const Tensor, (Arc<Tensor>, Arc<Weights>)>,
    stock: HashMap<Layer, Rc<RefCell<Stock>>>,
}

impl Layout {
    /// A zeroed slot that nothing else uses, and where it starts.
    pub fn own(&mut self, shape: &[usize]) -> (View, usize) {
        let start = self.take(shape.iter().product());
        self.slots.push(Slot::Own { start });
        (View::dense(self.slots.len() - 1, shape), start)
    }

    pub fn constant(&mut self, values: &[f32], shape: &[usize]) -> View {
        let (view, start) = self.own(shape);
        self.constants.push((start, values.to_vec()));
        view
    }

    /// A slot that is only good from its first step to its last, within one stage.
    pub fn temporary(&mut self, shape: &[usize], value_bytes: usize) -> View {
        let len = (shape.iter().product::<usize>() * value_bytes).div_ceil(size_of::<f32>());
        self.slots.push(Slot::Temporary { len });
        View::dense(self.slots.len() - 1, shape)
    }

    pub fn is_temporary(&self, view: &View) -> bool {
        matches!(self.slots[view.slot], Slot::Temporary { .. })
    }

    /// A matrix, packed. Solver steps and stages share one copy.
    pub fn weights(&mut self, matrix: &Arc<Tensor>) -> Result<Arc<Weights>> {
        let values = matrix.try_as_plain_ram()?.as_slice()?;
        let pack = || Arc::new(Weights::pack(values, matrix.shape()[0]));
        let find = || (matrix.clone(), self.weights.entry(matrix.clone()).or_insert_with(pack).clone());
        Ok(self.weights_by_address.entry(Arc::as_ptr(matrix)).or_insert_with(find).1.clone())
    }

    /// As `weights`, for an operator of tract's, which holds a packed copy of its own weights.
    pub fn stock(&mut self, layer: Layer, make: impl FnOnce() -> Result<Stock>) -> Result<Kernel> {
        let stock = match self.stock.entry(layer) {
            Entry::Occupied(made) => made.into_mut(),
            Entry::Vacant(place) => place.insert(Rc::new(make()?.into())),
        };
        Ok(Kernel::Stock(stock.clone()))
    }

    /// Takes the memory, and makes every view's offset count from the start of it.
    pub fn finish(mut self, stages: &mut [Vec<Step>]) -> Result<Arena> {
        let mut last_use = vec![0; self.slots.len()];
        for (time, step) in stages.iter_mut().flatten().enumerate() {
            step.views_mut().for_each(|view| last_use[view.slot] = time);
        }
        let mut shared = Vec::new();
        for (time, step) in stages.iter_mut().flatten().enumerate() {
            for view in step.views_mut() {
                let start = match self.slots[view.slot] {
                    Slot::Own { start } => start,
                    Slot::Temporary { len } => self.lend(&mut shared, len, time, last_use[view.slot]),
                };
                self.slots[view.slot] = Slot::Own { start };
                view.offset += start;
            }
        }
        let (needed_gb, most_gb) = ((self.arena_len * size_of::<f32>()) >> 30, limits::MAX_PLAN_GB);
        ensure!(
            needed_gb < most_gb,
            "it needs {needed_gb} GB, past the limit of {most_gb}; use fewer particles, steps or probes"
        );
        let mut arena = Arena::zeroed(self.arena_len);
        self.constants
            .iter()
            .for_each(|(start, values)| arena[*start..][..values.len()].copy_from_slice(values));
        Ok(arena)
    }

    /// The smallest shared space that is large enough and free at `time`, or else a new one.
    fn lend(&mut self, shared: &mut Vec<Shared>, len: usize, time: usize, until: usize) -> usize {
        let free = shared.iter_mut().filter(|space| space.busy_until < time && space.len >= len);
        if let Some(space) = free.min_by_key(|space| space.len) {
            space.busy_until = until;
            return space.start;
        }
        let start = self.take(len);
        shared.push(Shared { start, len, busy_until: until });
        start
    }

    fn take(&mut self, len: usize) -> usize {
        let start = self.arena_len;
        self.arena_len += len.next_multiple_of(CACHE_LINE_VALUES);
        start
    }
}
