//! `sbfm.read`, and the conversion of logs that Python has loaded.

use std::path::PathBuf;

use clap::{Arg, CommandFactory, Parser};
use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::{IntoPyObjectExt, exceptions::PySystemExit, prelude::*};
use sbfm_analysis::{
    conversion::{self, Conversion, Reading},
    data::Request,
};

use crate::{
    errors::{self, DataError},
    options, sources, work,
};

/// Returns the episodes end to end as [ticks, channels], the length of each, and the report as JSON.
#[pyfunction]
pub fn read<'py>(
    py: Python<'py>,
    data: Vec<Bound<PyAny>>,
    words: Vec<String>,
) -> PyResult<(Bound<'py, PyArray2<f32>>, Vec<usize>, String)> {
    let (reading, data) = (options::parse::<Reading>(words)?, sources::extract(&data)?);
    let (logs, report) = work::with_warnings(py, || {
        let logs = reading.read(data).map_err(errors::or_else(DataError::new_err))?;
        let report = conversion::Description::of(&logs, None).json.to_string();
        Ok((logs, report))
    })?;
    let values = PyArray1::from_iter(py, logs.episodes.iter().flatten().copied());
    let lengths = logs.episodes.iter().map(|episode| episode.nrows()).collect();
    Ok((values.reshape([logs.ticks(), logs.names.len()])?, lengths, report))
}

/// Returns the columns that these options name: the channels, the time, the episode, and all others.
#[pyfunction]
pub fn named_columns(py: Python, words: Vec<String>) -> PyResult<Py<PyAny>> {
    options::parse::<Reading>(words)?.named_columns().into_py_any(py)
}

/// Returns each of the reader's options: its name, the name of its value unless it is a flag, and its help.
#[pyfunction]
pub fn reading_options() -> Vec<(String, Option<String>, String)> {
    let described = |option: &Arg| {
        let value = option.get_value_names().filter(|_| option.get_action().takes_values());
        Some((
            option.get_long()?.into(),
            value.map(|names| names[0].to_string()),
            option.get_help()?.to_string(),
        ))
    };
    Request::command().get_arguments().filter_map(described).collect()
}

/// Read logs as `sbfm convert` does, and also HDF5 files, MAT files and ROS bags
#[derive(Parser)]
#[command(name = "sbfm-train convert", no_binary_name = true)]
struct Command {
    #[command(flatten)]
    conversion: Conversion,
    /// Print one JSON object on standard output, and nothing else there
    #[arg(long)]
    json: bool,
}

/// Runs the command line of `sbfm convert`, and returns what that would print.
///
/// `load` is given each path and the columns as `named_columns` gives them, and returns the source to read.
#[pyfunction]
pub fn convert(py: Python, words: Vec<PathBuf>, load: &Bound<PyAny>) -> PyResult<String> {
    let Command { conversion, json } = Command::try_parse_from(words).map_err(|error| {
        _ = error.print();
        PySystemExit::new_err(error.exit_code())
    })?;
    let named = conversion.reading.named_columns();
    let loaded = conversion.data.iter().map(|path| sources::source(&load.call1((path, named.clone()))?));
    let loaded = loaded.collect::<PyResult<_>>()?;
    let described =
        work::with_warnings(py, || conversion.run(loaded).map_err(errors::or_else(DataError::new_err)))?;
    Ok(if json { described.json.to_string() } else { described.printout.to_string() })
}
