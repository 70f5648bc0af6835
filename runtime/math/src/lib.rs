//! The arithmetic that the engines, the core and the online correction share: noise, elementwise functions, quantiles
//! and histograms of durations. Its API is not stable.

#![forbid(unsafe_code)]

pub mod function;
pub mod noise;
pub mod sort;
pub mod summary;
pub mod timing;
