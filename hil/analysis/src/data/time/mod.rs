//! The times of a table's rows: which columns hold them, and what they are in seconds.

mod choice;
pub mod dates;
pub mod duration;
mod names;
mod parts;
pub mod steps;
mod unit;
pub mod zone;

pub use self::{
    choice::{Clock, clocks},
    names::{is_named, is_pattern},
};
