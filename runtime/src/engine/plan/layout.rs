//! Decides which slots exist. Temporaries share them, so that a tick touches little memory.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use tract_onnx::prelude::Tensor;

use super::{matmul::Weights, memory::Slot, step::Step, view::View};

enum Request {
    Own(Slot),
    Temporary { len: usize },
}

/// Hands out slot numbers while stages are lowered.
#[derive(Default)]
pub struct Layout {
    requests: Vec<Request>,
    weights: HashMap<(Arc<Tensor>, usize), Arc<Weights>>,
}

impl Layout {
    /// A zeroed slot that nothing else uses.
    pub fn own(&mut self, shape: &[usize]) -> View {
        self.requests.push(Request::Own(Slot::zeroed(shape.iter().product())));
        View::dense(self.requests.len() - 1, shape)
    }

    pub fn constant(&mut self, values: &[f32], shape: &[usize]) -> View {
        let mut slot = Slot::zeroed(values.len());
        slot.copy_from_slice(values);
        self.requests.push(Request::Own(slot));
        View::dense(self.requests.len() - 1, shape)
    }

    /// A slot that is only good from its first step to its last, within one stage.
    pub fn temporary(&mut self, shape: &[usize], value_bytes: usize) -> View {
        let len = (shape.iter().product::<usize>() * value_bytes).div_ceil(size_of::<f32>());
        self.requests.push(Request::Temporary { len });
        View::dense(self.requests.len() - 1, shape)
    }

    pub fn weights(&mut self, tensor: &Arc<Tensor>, rows: usize) -> Result<Arc<Weights>> {
        let key = (tensor.clone(), rows);
        if !self.weights.contains_key(&key) {
            self.weights.insert(key.clone(), Arc::new(Weights::pack(tensor, rows)?));
        }
        Ok(self.weights[&key].clone())
    }

    /// Takes the memory, and points each temporary at a slot that is free while it lives.
    pub fn finish(self, stages: &mut [Vec<Step>]) -> Vec<Slot> {
        let mut last_use = vec![0; self.requests.len()];
        for (time, step) in stages.iter_mut().flatten().enumerate() {
            step.views_mut().for_each(|view| last_use[view.slot] = time);
        }
        struct Shared {
            len: usize,
            busy_until: usize,
        }
        let mut shared: Vec<Shared> = Vec::new();
        let mut placed = HashMap::new();
        for (time, step) in stages.iter_mut().flatten().enumerate() {
            for view in step.views_mut() {
                let Request::Temporary { len } = self.requests[view.slot] else { continue };
                let index = *placed.entry(view.slot).or_insert_with(|| {
                    let free = shared
                        .iter()
                        .enumerate()
                        .filter(|(_, slot)| slot.busy_until < time && slot.len >= len);
                    let index =
                        free.min_by_key(|(_, slot)| slot.len).map_or(shared.len(), |(index, _)| index);
                    if index == shared.len() {
                        shared.push(Shared { len, busy_until: 0 });
                    }
                    shared[index].busy_until = last_use[view.slot];
                    index
                });
                view.slot = self.requests.len() + index;
            }
        }
        let own = self.requests.into_iter().map(|request| match request {
            Request::Own(slot) => slot,
            Request::Temporary { .. } => Slot::default(),
        });
        own.chain(shared.iter().map(|slot| Slot::zeroed(slot.len))).collect()
    }
}
