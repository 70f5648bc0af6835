//! Rust's log, as Python's warnings.
//!
//! Warnings wait in a list until a call returns. The threads that log them must not take the GIL: one that waits for
//! it while the interpreter exits never comes back.

use std::{
    mem,
    sync::{Mutex, MutexGuard, PoisonError},
};

use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;
use sbfm_runtime::notices;

static WAITING: Waiting = Waiting(Mutex::new(Vec::new()));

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
            self.texts().push(record.args().to_string());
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

/// Passes on all that wait. It fails where the user has made warnings errors.
pub fn pass_on(py: Python) -> PyResult<()> {
    let texts = mem::take(&mut *WAITING.texts());
    texts.into_iter().try_for_each(|text| py.import("sbfm.errors")?.call_method1("warn", (text,)).map(drop))
}
