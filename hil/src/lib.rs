//! The hardware-in-the-loop bench: plants to test against, data files, scores and injected faults.

pub mod baselines;
pub mod bench;
pub mod data;
pub mod evaluate;
pub mod faults;
pub mod plant;
pub mod report;
pub mod rollout;
mod schedule;
pub mod score;
