//! Logs as `sbfm/sources.py` hands them over, for the one reader.

use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use pyo3::{prelude::*, pybacked::PyBackedStr, types::PyBytes};
use sbfm_analysis::data::{Cells, Column, Source};

/// Each of `given` is the bytes of a `.npy` file, a path, or a list of columns.
pub fn extract(given: &[Bound<PyAny>]) -> PyResult<Vec<Source>> {
    given.iter().map(source).collect()
}

pub fn source(given: &Bound<PyAny>) -> PyResult<Source> {
    if let Ok(bytes) = given.cast::<PyBytes>() {
        return Ok(Source::Npy(bytes.as_bytes().to_vec()));
    }
    if let Ok(path) = given.extract::<PathBuf>() {
        return Ok(Source::File(path));
    }
    Ok(Source::Table(given.try_iter()?.map(|given| column(&given?)).collect::<PyResult<_>>()?))
}

fn column(given: &Bound<PyAny>) -> PyResult<Column> {
    let (header, kind, cells): (String, PyBackedStr, Bound<PyAny>) = given.extract()?;
    let nanoseconds = || PyResult::Ok(cells.extract::<PyReadonlyArray1<i64>>()?.as_array().to_vec());
    let cells = match &*kind {
        "numbers" => Cells::Numbers(cells.extract::<PyReadonlyArray1<f64>>()?.as_array().to_vec()),
        "local dates" => Cells::LocalDates(nanoseconds()?),
        "instants" => Cells::Instants(nanoseconds()?),
        _ => Cells::Texts(cells.extract::<Vec<PyBackedStr>>()?.iter().map(|text| &**text).collect()),
    };
    Ok(Column { header, cells })
}
