//! The engines on ONNX Runtime, which is loaded at run time.

mod cpu;
mod cuda;
pub mod gpu;
pub mod library;
mod sessions;

pub use self::{cpu::Cpu, cuda::Cuda, library::environment};

/// `ort`'s errors may hold a builder, which cannot cross threads as `anyhow` requires.
fn text(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("ONNX Runtime: {error}")
}
