//! The `tract` engine: a static plan on tract's kernels, over memory that is laid out at load.

mod layout;
mod lower;
mod matmul;
mod memory;
mod operators;
mod step;
mod stock;
mod sum;
mod view;

use anyhow::Result;

use self::{layout::Layout, memory::Slot, step::Step};
use super::Engine;
use crate::graph::{BufferId, Program};

pub struct Plan {
    slots: Vec<Slot>,
    stages: Vec<Vec<Step>>,
}

impl Plan {
    pub fn new(program: &Program) -> Result<Self> {
        let mut layout = Layout::default();
        for buffer in &program.buffers {
            layout.own(&buffer.shape);
        }
        let mut stages: Vec<_> =
            program.stages.iter().map(|stage| lower::lower(stage, &mut layout)).collect::<Result<_>>()?;
        Ok(Self { slots: layout.finish(&mut stages), stages })
    }
}

impl Engine for Plan {
    fn input(&mut self, buffer: BufferId) -> &mut [f32] {
        &mut self.slots[buffer.0]
    }

    fn run(&mut self, stage: usize) -> Result<()> {
        self.stages[stage].iter_mut().try_for_each(|step| step.run(&mut self.slots))
    }

    fn output(&self, buffer: BufferId) -> &[f32] {
        &self.slots[buffer.0]
    }
}
