//! Rust's errors, as the exceptions of `sbfm/errors.py`.

use pyo3::{import_exception, prelude::*};
use sbfm_runtime::{Error, ErrorKind};

import_exception!(sbfm.errors, ConfigError);
import_exception!(sbfm.errors, DataError);
import_exception!(sbfm.errors, EngineError);
import_exception!(sbfm.errors, RecordingError);
import_exception!(sbfm.errors, UsageError);

pub fn of_runtime(error: Error) -> PyErr {
    of_kind(error.kind())(format!("{error:#}"))
}

/// Gives the exception for an error of the inner crates. `usual` makes it, unless the error says what kind it is.
pub fn or_else(usual: fn(String) -> PyErr) -> impl Fn(anyhow::Error) -> PyErr {
    move |error| match error.downcast::<PyErr>() {
        Ok(raised) => raised,
        Err(error) => error.downcast_ref().map(Error::kind).map_or(usual, of_kind)(format!("{error:#}")),
    }
}

fn of_kind(kind: ErrorKind) -> fn(String) -> PyErr {
    match kind {
        ErrorKind::Config | ErrorKind::Bundle | ErrorKind::Untrustworthy => ConfigError::new_err,
        ErrorKind::NoEpisode | ErrorKind::ParticleCount => UsageError::new_err,
        ErrorKind::SampleLength => DataError::new_err,
        ErrorKind::Recording | ErrorKind::EmptyRecording => RecordingError::new_err,
        _ => EngineError::new_err,
    }
}
