//! Engines run a [`Program`]'s graphs, and know nothing of what they compute.

mod ort;
mod plan;
mod precision;
pub mod shortcuts;
pub mod verify;

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::IntoDeserializer};

pub use self::{
    ort::{gpu, library as onnxruntime},
    precision::Precision,
};
use crate::{
    graph::{BufferId, Program},
    noise::Draw,
};

/// Fill the inputs that a stage reads, run it, and read its outputs. Buffers keep their values between runs.
pub trait Engine {
    fn input(&mut self, buffer: BufferId) -> &mut [f32];
    fn run(&mut self, stage: usize) -> Result<()>;
    fn output(&self, buffer: BufferId) -> &[f32];

    /// Fills an input with noise, which [`Self::input`] need not show.
    fn draw(&mut self, buffer: BufferId, draw: &Draw) -> Result<()> {
        draw.fill(self.input(buffer));
        Ok(())
    }

    /// The [`crate::summary::ROWS`] of [`Program::summarised`], if the engine makes them as it writes that.
    fn summary(&self) -> Option<&[f32]> {
        None
    }

    /// Drops or copies particles until there are so many. The buffers then have those shapes.
    fn resize(&mut self, particles: usize) -> Result<()> {
        anyhow::bail!("this engine cannot change to {particles} particles")
    }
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

/// An engine ignores those that it has no use for.
#[derive(Clone, Copy)]
pub struct Options {
    pub threads: usize,
    pub precision: Precision,
}

impl EngineKind {
    pub fn build(self, program: &Program) -> Result<Box<dyn Engine>> {
        self.build_with(program, Options { threads: 1, precision: Precision::F32 })
    }

    pub fn build_with(self, program: &Program, options: Options) -> Result<Box<dyn Engine>> {
        let build = || -> Result<Box<dyn Engine>> {
            Ok(match self {
                Self::Auto | Self::Tract => plan::build(program, options.threads)?,
                Self::OrtCpu => Box::new(ort::Cpu::new(program, options.threads)?),
                Self::Cuda => Box::new(ort::Cuda::new(program, options.precision)?),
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
            // In this order, so that a machine with no GPU never maps the large library.
            Self::Cuda => gpu::require_usable().and_then(|()| ort::environment().map(drop)),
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
