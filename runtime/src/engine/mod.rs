//! Engines run a [`Program`]'s graphs, and know nothing of what they compute.

mod ort;
mod plan;
pub mod verify;

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::IntoDeserializer};

pub use self::ort::{gpu, library as onnxruntime};
use crate::graph::{BufferId, Program};

/// Fill the inputs that a stage reads, run it, and read its outputs. Buffers keep their values between runs.
pub trait Engine {
    fn input(&mut self, buffer: BufferId) -> &mut [f32];
    fn run(&mut self, stage: usize) -> Result<()>;
    fn output(&self, buffer: BufferId) -> &[f32];
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum EngineKind {
    /// `Cuda` if it works and is fast enough, else `Tract`. [`crate::setup`] decides.
    #[default]
    Auto,
    Tract,
    OrtCpu,
    Cuda,
}

impl EngineKind {
    pub fn build(self, program: &Program) -> Result<Box<dyn Engine>> {
        self.build_on(program, 1)
    }

    pub fn build_on(self, program: &Program, threads: usize) -> Result<Box<dyn Engine>> {
        let build = || -> Result<Box<dyn Engine>> {
            Ok(match self {
                Self::Auto | Self::Tract => plan::build(program, threads)?,
                Self::OrtCpu => Box::new(ort::Cpu::new(program)?),
                Self::Cuda => Box::new(ort::Cuda::new(program)?),
            })
        };
        build().with_context(|| format!("the {self} engine cannot start"))
    }

    /// Says which library computes, where that is not part of this build.
    pub fn library(self) -> &'static str {
        let on_ort = matches!(self, Self::OrtCpu | Self::Cuda) && ort::environment().is_ok();
        if on_ort { ::ort::info() } else { "" }
    }

    /// Whether the libraries that it needs load; quick, and independent of any model.
    pub fn require_present(self) -> Result<()> {
        match self {
            Self::Auto | Self::Tract => Ok(()),
            Self::OrtCpu => ort::environment().map(drop),
            Self::Cuda => ort::environment().and_then(|_| gpu::require_usable()),
        }
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl FromStr for EngineKind {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(name.into_deserializer())
    }
}
