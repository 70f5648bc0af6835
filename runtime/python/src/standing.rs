//! `Standing`. The comments of its methods are Python's docstrings.

use pyo3::prelude::*;

/// How an observed channel stands, over the last few dozen horizons. A figure is None until it is known.
#[pyclass(frozen, module = "sbfm")]
pub struct Standing(pub sbfm_runtime::filter::Standing);

#[pymethods]
impl Standing {
    /// The share of truths within the 5 to 95 % band.
    #[getter]
    fn coverage(&self) -> Option<f32> {
        self.0.coverage
    }

    /// One less the median's absolute error over that of the last sample. Above 0, the forecast is the better one.
    #[getter]
    fn skill_over_persistence(&self) -> Option<f32> {
        self.0.skill_over_persistence
    }

    /// The same against the channel's recent median.
    #[getter]
    fn skill_over_climatology(&self) -> Option<f32> {
        self.0.skill_over_climatology
    }

    /// The share of samples outside the range of training.
    #[getter]
    fn outside_training(&self) -> Option<f32> {
        self.0.outside_training
    }

    /// Whether the forecast is clearly worse than a baseline, or its band clearly too narrow.
    #[getter]
    fn alarm(&self) -> bool {
        self.0.alarm
    }

    fn __repr__(&self) -> String {
        format!("Standing({})", self.0)
    }
}
