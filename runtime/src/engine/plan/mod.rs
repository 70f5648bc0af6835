//! The `tract` engine: a static plan over memory that is laid out at load.

mod chain;
mod draft;
mod function;
mod fuse;
mod layers;
mod layout;
mod lower;
mod matmul;
mod memory;
mod operators;
mod reduce;
mod shuffle;
mod step;
mod stock;
mod term;
mod view;
mod walk;

use std::ops::Range;

use anyhow::Result;

use self::{layout::Layout, memory::Arena, step::Step};
use super::Engine;
use crate::graph::{BufferId, Program};

#[derive(Clone, Copy, PartialEq)]
pub enum Kernels {
    Fast,
    /// tract's own operators for the arithmetic: the reference that the fast ones are checked against.
    Stock,
}

pub struct Plan {
    memory: Arena,
    buffers: Vec<Range<usize>>,
    stages: Vec<Vec<Step>>,
}

impl Plan {
    pub fn new(program: &Program, kernels: Kernels) -> Result<Self> {
        let mut layout = Layout::default();
        let starts = program.buffers.iter().map(|buffer| (layout.own(&buffer.shape).1, buffer.count()));
        let buffers = starts.map(|(start, len)| start..start + len).collect();
        let mut stages: Vec<_> = program
            .stages
            .iter()
            .map(|stage| lower::lower(stage, &mut layout, kernels))
            .collect::<Result<_>>()?;
        Ok(Self { memory: layout.finish(&mut stages)?, buffers, stages })
    }
}

impl Engine for Plan {
    fn input(&mut self, buffer: BufferId) -> &mut [f32] {
        &mut self.memory[self.buffers[buffer.0].clone()]
    }

    fn run(&mut self, stage: usize) -> Result<()> {
        self.stages[stage].iter_mut().try_for_each(|step| step.run(&mut self.memory))
    }

    fn output(&self, buffer: BufferId) -> &[f32] {
        &self.memory[self.buffers[buffer.0].clone()]
    }
}
