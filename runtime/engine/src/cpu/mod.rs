//! The `tract` engine: a fixed list of kernel calls for each stage, over memory that is laid out at load.

mod arena;
mod blocks;
mod call;
mod chain;
mod draft;
mod executor;
mod fuse;
mod layers;
mod lower;
mod matmul;
mod operands;
mod operators;
mod plane;
mod reduce;
mod schedule;
mod shuffle;
mod slots;
mod stock;
mod term;
mod view;
mod walk;
mod weights;

use anyhow::Result;
use sbfm_core::{engine::Engine, math::function::Function};

use self::{
    arena::Arena,
    blocks::InBlocks,
    call::{Call, Kernel},
    chain::Chain,
    draft::Draft,
    executor::Executor,
    lower::Lowering,
    matmul::{MatMul, Weights},
    operands::apart,
    plane::Plane,
    reduce::Reduce,
    schedule::Schedule,
    shuffle::Shuffle,
    slots::Slots,
    stock::Stock,
    term::{Action, Clause, Term, factors},
    view::{Axis, View, merged_axes},
    walk::Walk,
    weights::{WeightCache, prepared},
};
use crate::graph::{Blocks, Program};

/// Only a program in blocks can use more than one thread.
pub fn build(program: &Program, threads: usize) -> Result<Box<dyn Engine>> {
    let engine: Box<dyn Engine> = match &program.blocks {
        Some(blocks) => Box::new(InBlocks::new(program, blocks, threads)?),
        None => Box::new(Executor::new(program)?),
    };
    let blocks = program.blocks.as_ref().map_or(1, Blocks::count);
    if blocks < threads {
        log::warn!(
            "only {blocks} of the {threads} threads will work, since the particles make so many blocks"
        );
    }
    Ok(engine)
}
