//! Rust's log, as Python's warnings.
//!
//! Warnings wait in a list until a call returns. The threads that log them must not take the GIL: one that waits for
//! it while the interpreter exits never comes back.

use std::{
    cell::RefCell,
    sync::{Mutex, MutexGuard, PoisonError},
};

use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;
use sbfm_runtime::notices;

/// The warnings of threads that are not in [`collect`], such as a recorder's. Any thread may pass them on.
static WAITING: Waiting = Waiting(Mutex::new(Vec::new()));

thread_local!(static COLLECTED: RefCell<Option<Vec<String>>> = const { RefCell::new(None) });

struct Waiting(Mutex<Vec<String>>);

impl Waiting {
    fn texts(&self) -> MutexGuard<'_, Vec<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Log for Waiting {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn && metadata.target().starts_with("sbfm")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let text = record.args().to_string();
            let collected =
                COLLECTED.try_with(|own| own.borrow_mut().as_mut().map(|own| own.push(text.clone())));
            if !matches!(collected, Ok(Some(()))) {
                self.texts().push(text);
            }
        }
    }

    fn flush(&self) {}
}

pub fn start() {
    notices::make_immediate();
    if log::set_logger(&WAITING).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

/// Keeps the warnings that `work` gives on this thread apart from those of other threads' calls.
pub fn collect<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    let outer = COLLECTED.replace(Some(Vec::new()));
    (work(), COLLECTED.replace(outer).unwrap_or_default())
}

/// Passes on `texts`, and all that wait. It fails where the user has made warnings errors.
pub fn pass_on(py: Python, mut texts: Vec<String>) -> PyResult<()> {
    texts.append(&mut WAITING.texts());
    texts.into_iter().try_for_each(|text| py.import("sbfm.errors")?.call_method1("warn", (text,)).map(drop))
}
