//! The real-time core of sbfm: all that must be trusted for a safe output.
//!
//! The core has no `unsafe`, thread, socket, file or real clock. Its driver passes in a [`clock::Clock`], a
//! [`link::Link`] and an [`engine::Engine`], so a live run, a replay and a simulation on virtual time run the same code.
//!
//! - [`spec`] checks a config and a bundle's manifest against each other.
//! - [`tick`] takes one observation through the controller and the guard, and journals what happened.
//! - [`protocol`] is the runtime's end of the link: it decides when each tick runs, and when to go safe.
//! - [`math`] holds the noise and the summary of the particles, and [`adaptation`] the online correction. The guard
//!   checks what both give.
//!
//! Programs should depend on `sbfm-runtime`, since this crate's API is not stable.

#![forbid(unsafe_code)]

pub mod clock;
pub mod counters;
pub mod engine;
pub mod link;
pub mod protocol;
pub mod spec;
pub mod tick;

pub use sbfm_adaptation as adaptation;
pub use sbfm_math as math;
