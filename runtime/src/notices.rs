//! Logs and prints on a thread of its own. Standard error blocks when its pipe is full or its terminal is stopped,
//! and no thread that a running loop needs may block with it.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use crossbeam_channel::{Sender, bounded};

/// A loop makes a few a second, so this outlasts a pause of a minute. Later ones are dropped.
const MOST_WAITING: usize = 512;
/// A live loop locks all of it in memory.
const STACK_BYTES: usize = 256 << 10;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

type Notice = Box<dyn FnOnce() + Send>;

static IS_IMMEDIATE: AtomicBool = AtomicBool::new(false);
static QUEUE: LazyLock<Sender<Notice>> = LazyLock::new(|| {
    let (sender, waiting) = bounded::<Notice>(MOST_WAITING);
    let thread = thread::Builder::new().name("sbfm-notices".into()).stack_size(STACK_BYTES);
    // With no thread the queue is closed, and notices are dropped.
    drop(thread.spawn(move || waiting.into_iter().for_each(|notice| notice())));
    sender
});

/// Has notices called at once from now on, with no thread. This is for a program whose log never blocks, and which may
/// fork: its children would lack the thread.
pub fn make_immediate() {
    IS_IMMEDIATE.store(true, Ordering::Relaxed);
}

/// Has `notice` called after all earlier ones, and never waits.
pub fn later(notice: impl FnOnce() + Send + 'static) {
    if IS_IMMEDIATE.load(Ordering::Relaxed) {
        return notice();
    }
    drop(QUEUE.try_send(Box::new(notice)));
}

/// Waits for the notices so far, unless they are stuck.
pub fn flush() {
    let (reached, told) = bounded::<()>(0);
    later(move || drop(reached));
    _ = told.recv_timeout(FLUSH_PATIENCE);
}
