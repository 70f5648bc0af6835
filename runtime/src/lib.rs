//! The sbfm runtime: runs a flow-matching network as a real-time filter.
//!
//! [`filter::Filter`] is all that a program with its own loop needs.
//!
//! [`setup::Setup`] loads a config and its bundle, and starts an engine on the [`graph`] composed from
//! them. The clock-free [`controller`] moves the particles, and the [`pipeline`] puts its results through
//! the [`guard`]. [`live`], [`check`] and [`recording::replay`] are drivers of that one pipeline.
//! [`board`] puts a loop on a board and keeps it there, and [`doctor`] says what is wrong with the board.

pub mod allocator;
pub mod arrays;
pub mod board;
pub mod bundle;
pub mod check;
pub mod clock;
pub mod config;
pub mod controller;
pub mod counters;
pub mod departure;
pub mod doctor;
pub mod engine;
pub mod files;
pub mod filter;
pub mod graph;
pub mod guard;
pub mod journal;
pub mod limits;
pub mod link;
pub mod live;
pub mod noise;
pub mod notices;
pub mod outlet;
pub mod pipeline;
pub mod realtime;
pub mod recording;
pub mod setup;
pub mod shipped;
pub mod sort;
pub mod summary;
pub mod terms;
pub mod timing;
