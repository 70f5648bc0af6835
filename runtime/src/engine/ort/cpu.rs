//! The `ort-cpu` engine.

use anyhow::Result;
use ort::{
    memory::MemoryInfo,
    session::{RunOptions, Session},
};

use super::{environment, sessions::Sessions, text};
use crate::{
    engine::Engine,
    graph::{BufferId, Program},
};

pub struct Cpu(Sessions);

impl Cpu {
    pub fn new(program: &Program, threads: usize) -> Result<Self> {
        // Any other call into `ort` panics if the library is missing.
        let environment = environment()?;
        let open = |stage: usize| {
            let mut builder =
                Session::builder(environment).map_err(text)?.with_intra_threads(threads).map_err(text)?;
            builder.commit_from_memory(&program.stages[stage].to_onnx_bytes()?).map_err(text)
        };
        Sessions::new(program, open, MemoryInfo::default(), RunOptions::new().map_err(text)?).map(Self)
    }
}

impl Engine for Cpu {
    fn input(&mut self, buffer: BufferId) -> &mut [f32] {
        self.0.tensors[buffer.0].extract_tensor_mut().1
    }

    fn run(&mut self, stage: usize) -> Result<()> {
        self.0.run(stage)
    }

    fn output(&self, buffer: BufferId) -> &[f32] {
        self.0.tensors[buffer.0].extract_tensor().1
    }
}
