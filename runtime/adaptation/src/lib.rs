//! What a loop learns of its plant while it runs, and how good its forecasts are. `docs/reference/adaptation.md` is
//! the manual.
//!
//! Each forecast's truth arrives a few ticks later. [`Adaptation`] keeps some forecasts until then, learns from their
//! errors how to shift and stretch later ones, and scores what was answered. It leaves the carried particles alone.
//! It reads no clock, and allocates only in [`Adaptation::new`]. Its API is not stable.

#![forbid(unsafe_code)]

mod adaptation;
mod cases;
mod change;
mod contest;
mod correction;
mod design;
mod evidence;
mod features;
mod forecast;
mod group;
mod inputs;
mod knots;
mod learner;
mod pace;
mod reaches;
mod regression;
mod running;
mod skill;
mod spread;
mod state;
mod tails;
mod truths;
mod whitener;

pub use self::{
    adaptation::{Adaptation, blank},
    design::{Design, Input, Output},
    skill::Standing,
    state::State,
};

/// Rises when what is learnt changes its layout or its meaning. Recordings and bundles state theirs.
pub const VERSION: u32 = 1;
