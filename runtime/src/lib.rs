//! Runs a flow-matching network as a real-time filter: each sample in, a forecast or an action out.
//!
//! - [`Filter`] is all that a program with its own loop needs.
//! - [`Setup`] is a [`config`] with its [`bundle`] loaded, for a loop that is put together in code.
//! - [`live`] serves a link in real time, as `sbfm run` does, and [`recording`] reads and replays what it recorded.
//! - An [`Error`] has a [kind](ErrorKind) to match on, and a message for a person.
//!
//! The `shipped` feature builds in the demos' configs and bundles, so that names such as `spill` can be opened.
//!
//! What this documentation shows is stable. The hidden modules, and the other `sbfm-*` crates, serve the `sbfm` command
//! and may change in any release.

#![warn(missing_docs)]

pub mod bundle;
pub mod config;
mod error;
pub mod filter;
pub mod live;
pub mod recording;
mod resizable;
mod saving;
pub mod setup;
mod socket;

#[doc(hidden)]
pub mod backend;
#[doc(hidden)]
pub mod check;
#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod departure;
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod link;
#[doc(hidden)]
pub mod neighbours;
#[doc(hidden)]
pub mod notices;
#[doc(hidden)]
pub mod realtime;
#[doc(hidden)]
pub mod shipped;

/// The global allocator that keeps tract's own operators from taking memory on each step.
pub mod allocator {
    pub use sbfm_engine::allocator::{TickAllocator, release_recycled};
}

pub use self::{
    error::{Error, ErrorKind},
    filter::Filter,
    saving::Saving,
    setup::Setup,
};
