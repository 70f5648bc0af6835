//! Byte links between a runtime and its bench. No call waits past its deadline, and sending never waits.

mod framing;
mod serial;
mod tty;
mod udp;

use std::{os::fd::BorrowedFd, sync::Arc};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};

pub use self::framing::{Framer, Unframer};
use crate::{
    clock::{self, Clock, Monotonic},
    config,
    counters::Counters,
};

/// Enough for any datagram.
pub const READ_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Received {
    Bytes(usize),
    /// Bytes from another port of the held peer's host, which may be that bench, restarted.
    Stranger(usize),
    /// Nothing came by the deadline.
    Nothing,
    /// The device is gone. Later calls reopen it when it is back.
    Unplugged,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// Dropped if earlier frames are still stuck.
    Normal,
    /// Waits behind them.
    Patient,
    /// Frames that are stuck make way for it.
    Urgent,
}

/// One thread receives; any may send.
pub trait Link: Send + Sync {
    fn receive(&self, buffer: &mut [u8], deadline_ns: u64) -> Received;

    /// Returns whether the frame is on its way.
    fn send(&self, frame: &[u8], urgency: Urgency) -> bool;

    /// While held, only the sender of the last bytes received is heard.
    fn hold_peer(&self, _held: bool) {}

    /// Makes the last [`Received::Stranger`] the peer, and the peer that stranger.
    fn swap_peer_and_stranger(&self) {}

    /// Closes the device, as if its plug were pulled, until the next `receive`.
    fn unplug(&self) {}
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Runtime,
    Bench,
}

/// Opens `udp://ADDR:PORT`, a serial device, or `pty:PATH`: a new pseudo-terminal with its other end at PATH.
pub fn open(settings: &config::Link, end: End, counters: &Arc<Counters>) -> Result<Arc<dyn Link>> {
    Ok(match settings.address.strip_prefix("udp://") {
        Some(address) => Arc::new(udp::Udp::open(address, end, settings.peer, counters.clone())?),
        None => Arc::new(serial::Serial::open(settings)?),
    })
}

/// Blocks until one of `events`, a signal or the deadline. Returns whether there is any use in reading.
pub(crate) fn wait(fd: BorrowedFd, events: PollFlags, deadline_ns: u64) -> bool {
    match deadline_ns.checked_sub(Monotonic.now_ns()) {
        Some(left_ns) => poll(&mut [PollFd::new(&fd, events)], Some(&clock::timespec(left_ns)))
            .is_ok_and(|ready| ready > 0),
        None => true,
    }
}
