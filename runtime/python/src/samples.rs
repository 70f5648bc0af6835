//! One tick's sample, in any of Python's forms, as the values that a filter takes.

use numpy::{PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods, dtype};
use pyo3::{
    intern,
    prelude::*,
    types::{PyFloat, PyInt, PyList, PyTuple},
};
use sbfm_analysis::data::Source;
use sbfm_core::spec::manifest::Channels;

use crate::{errors::DataError, work};

/// Numbers, and plain lists and arrays of them, are read here. `sbfm/samples.py` takes apart all else, more slowly.
pub fn values(sample: &Bound<PyAny>, observed: &Channels) -> PyResult<Vec<f32>> {
    let py = sample.py();
    // A subclass may have names or a mask.
    if sample.is_exact_instance_of::<PyUntypedArray>()
        && b"biuf".contains(&sample.cast::<PyUntypedArray>()?.dtype().kind())
    {
        return of_array(sample);
    }
    let plain = match sample.is_exact_instance_of::<PyList>() || sample.is_exact_instance_of::<PyTuple>() {
        true => sample.try_iter()?.map(|item| of_number(&item.ok()?)).collect(),
        false => of_number(sample).map(|value| vec![value]),
    };
    if let Some(values) = plain {
        return Ok(values);
    }
    let samples = py.import("sbfm.samples")?;
    let (headers, mut cells): (Option<Vec<String>>, Bound<PyAny>) =
        samples.call_method1("labelled", (sample,))?.extract()?;
    if let Some(headers) = headers {
        let refuse = |error| DataError::new_err(format!("in the sample: {error:#}"));
        let places = work::with_warnings(py, || Source::places_in_row(&headers, observed).map_err(refuse))?;
        let picked = places.into_iter().map(|place| cells.get_item(place)).collect::<PyResult<Vec<_>>>()?;
        cells = PyList::new(py, picked)?.into_any();
    }
    of_array(&samples.call_method1("numbers", (cells,))?)
}

fn of_number(value: &Bound<PyAny>) -> Option<f32> {
    let is_number = value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyInt>()
        || value.get_type().is(dtype::<f32>(value.py()).typeobj());
    is_number.then(|| value.extract().ok()).flatten()
}

fn of_array(array: &Bound<PyAny>) -> PyResult<Vec<f32>> {
    // A view counts its strides in whole values, which those of a packed record's field are not.
    if array.cast::<PyUntypedArray>()?.is_aligned() {
        if let Ok(array) = array.cast::<PyArrayDyn<f32>>() {
            return Ok(array.try_readonly()?.as_array().iter().copied().collect());
        }
        if let Ok(array) = array.cast::<PyArrayDyn<f64>>() {
            return Ok(array.try_readonly()?.as_array().iter().map(|&value| value as f32).collect());
        }
    }
    of_array(&array.call_method1(intern!(array.py(), "astype"), (dtype::<f32>(array.py()),))?)
}
