//! Signals that ask a run to end in good order.

use std::sync::{Arc, atomic::AtomicBool};

use anyhow::Result;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ},
    flag,
};

/// Set by SIGINT, SIGTERM or a closed terminal.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        flag::register(signal, stop.clone())?;
    }
    // A file-size limit then fails a write, as a full disk does, and no longer kills the loop.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(stop)
}
