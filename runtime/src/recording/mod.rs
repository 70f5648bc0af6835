//! Self-contained MCAP recordings, and their replay. `docs/reference/recording.md` gives the format.

mod comparison;
mod extent;
mod format;
mod reader;
mod recorder;
pub mod replay;
mod retention;
mod rotation;
mod series;
mod writer;

#[doc(hidden)]
pub use self::series::{Run, is_stub, place_in_run, runs};
pub use sbfm_core::tick::{
    controller::ResetCause,
    journal::{Event, Listener, Record, State, Tick, Timing},
};
pub use sbfm_wire::SafeReason;

pub use self::{
    extent::Extent,
    format::Origin,
    reader::Reader,
    recorder::Recorder,
    rotation::{Destination, Recorded},
};
