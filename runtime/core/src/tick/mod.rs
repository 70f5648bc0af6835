//! One tick, from its observation to its answer.
//!
//! The [`pipeline`] gives each observation to the [`controller`], which moves the particles. The [`guard`] turns those
//! into an answer that is safe to send, the [`outlet`] sends it, and the [`journal`] notes what happened.

pub mod controller;
pub mod guard;
pub mod journal;
pub mod outlet;
pub mod pipeline;
mod redo;
mod standings;
