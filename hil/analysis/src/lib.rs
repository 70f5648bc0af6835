//! Reads users' logs, runs a model on them beside baselines, and turns recordings into reports.
//!
//! This crate serves the `sbfm` command and the Python module, and its API is not stable.

pub mod baselines;
pub mod conversion;
pub mod data;
pub mod forecast;
pub mod model;
pub mod printout;
pub mod report;
