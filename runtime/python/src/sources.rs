//! Logs as `sbfm/sources.py` hands them over, for the one reader.

use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use pyo3::{prelude::*, pybacked::PyBackedStr, types::PyBytes};
use sbfm_analysis::data::{Cells, Column, Source};

const ZIP_START: &[u8] = b"PK";

/// Each of `given` is a path, or a name with a list of columns or with the bytes of a `.npy` or `.npz` file.
pub fn extract(given: &[Bound<PyAny>]) -> PyResult<Vec<Source>> {
    given.iter().map(source).collect()
}

pub fn source(given: &Bound<PyAny>) -> PyResult<Source> {
    let Ok((name, content)) = given.extract::<(String, Bound<PyAny>)>() else {
        return Ok(Source::File(given.extract::<PathBuf>()?));
    };
    Ok(match content.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
        Ok(bytes) if bytes.starts_with(ZIP_START) => Source::Logs(name, bytes.to_vec()),
        Ok(bytes) => Source::Npy(name, bytes.to_vec()),
        Err(_) => {
            Source::Table(name, content.try_iter()?.map(|given| column(&given?)).collect::<PyResult<_>>()?)
        }
    })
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
