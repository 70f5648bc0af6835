//! Signals that ask a run to end in good order.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use sbfm_runtime::live::DISK_PATIENCE;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ},
    flag, low_level,
};

const POLL: Duration = Duration::from_millis(250);
/// How long a stopped command may take to print its report, and to do all that comes before that.
const PRINT_PATIENCE: Duration = Duration::from_secs(3);
const STOP_PATIENCE: Duration = DISK_PATIENCE.saturating_add(Duration::from_secs(5));
/// A live loop locks all of it in memory.
const STACK_BYTES: usize = 64 << 10;

/// When the command had only its report left to print, and its exit status.
static FINISHED: OnceLock<(Instant, u8)> = OnceLock::new();

/// Set by SIGINT, SIGTERM or a closed terminal. The process then ends even if its output is stuck.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    // Two flags, since a run that ends by itself sets `stop` too, and its reader may then take its time.
    let (stop, signalled): (Arc<AtomicBool>, Arc<AtomicBool>) = Default::default();
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        flag::register(signal, stop.clone())?;
        flag::register(signal, signalled.clone())?;
    }
    // A file-size limit then fails a write, as a full disk does, and no longer kills the loop.
    flag::register(SIGXFSZ, Arc::default())?;
    thread::Builder::new()
        .name("sbfm-exit".into())
        .stack_size(STACK_BYTES)
        .spawn(move || exit_if_stuck(&signalled))?;
    Ok(stop)
}

/// Says that only printing is left, after which the process exits with `status`.
pub fn finished(status: u8) {
    FINISHED.get_or_init(|| (Instant::now(), status));
}

fn exit_if_stuck(signalled: &AtomicBool) {
    let mut signalled_at = None;
    loop {
        thread::sleep(POLL);
        signalled_at = signalled_at.or(signalled.load(Ordering::Relaxed).then(Instant::now));
        match (signalled_at, FINISHED.get()) {
            (Some(_), Some(&(at, status))) if at.elapsed() > PRINT_PATIENCE => low_level::exit(status.into()),
            (Some(at), None) if at.elapsed() > STOP_PATIENCE => low_level::exit(crate::CHECK_FAILED.into()),
            _ => {}
        }
    }
}
