//! `Filter`, and the `Answer` of its steps. The comments of their methods are Python's docstrings.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use numpy::{PyArray1, PyArray3, PyArrayMethods};
use pyo3::prelude::*;
use sbfm_core::spec::Spec;
use sbfm_runtime::{
    Error, Setup,
    config::{self, Config},
    filter::Status,
    recording::Destination,
};

use crate::{
    errors::{self, ConfigError, UsageError},
    samples,
    standing::Standing,
    work,
};

/// What one step gives, after the guard has checked it.
#[pyclass(frozen, module = "sbfm")]
pub struct Answer {
    status: Status,
    /// The actions, which are due `latency_ticks` after the sample.
    #[pyo3(get)]
    actions: Py<PyArray1<f32>>,
    /// [leads, channels, statistics], as the config's `[answers]` selects and rounds them. All NaN unless `trusted`.
    #[pyo3(get)]
    forecast: Py<PyArray3<f32>>,
}

#[pymethods]
impl Answer {
    /// "valid", "imputed" (valid, though some of the sample was missing), "invalid" or "safe".
    #[getter]
    fn status(&self) -> &'static str {
        match self.status {
            Status::Valid => "valid",
            Status::Imputed => "imputed",
            Status::Invalid => "invalid",
            Status::Safe => "safe",
        }
    }

    /// Whether the status is "valid" or "imputed".
    #[getter]
    fn trusted(&self) -> bool {
        self.status.is_trusted()
    }

    fn __repr__(&self) -> String {
        format!("Answer(status='{}', actions={}, forecast={})", self.status(), self.actions, self.forecast)
    }
}

#[pyclass(frozen, subclass, module = "sbfm._native")]
pub struct Filter {
    /// `None` once it is closed. It is locked only without the GIL, so threads that share a filter take turns.
    running: Mutex<Option<sbfm_runtime::Filter>>,
    spec: Spec,
}

impl Filter {
    fn with<T: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&mut sbfm_runtime::Filter) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        work::without_gil(py, || match &mut *self.running.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(filter) => call(filter).map_err(errors::of_runtime),
            None => Err(UsageError::new_err("the filter is closed")),
        })
    }
}

#[pymethods]
impl Filter {
    #[new]
    fn new(
        py: Python,
        path: PathBuf,
        settings: Vec<String>,
        record: Option<PathBuf>,
        overwrite: bool,
    ) -> PyResult<Self> {
        let open = || -> anyhow::Result<_> {
            let config = match config::open(&path) {
                Err(_) if path.is_dir() => Config::offline(&path)?,
                opened => opened?,
            };
            let setup = Setup::load(config::with_settings(config, &settings)?)?;
            Ok(match record {
                Some(file) => sbfm_runtime::Filter::recorded(setup, Destination::new(file, overwrite))?,
                None => sbfm_runtime::Filter::new(setup)?,
            })
        };
        let filter = work::with_warnings(py, || open().map_err(errors::or_else(ConfigError::new_err)))?;
        Ok(Self { spec: Spec::clone(filter.setup()), running: Mutex::new(Some(filter)) })
    }

    /// Starts an episode, and forgets the last one. It may run the prior, which takes many ticks' time.
    fn begin(&self, py: Python) -> PyResult<()> {
        self.with(py, sbfm_runtime::Filter::begin)
    }

    /// Takes the next tick's sample, and returns the answer that `sbfm run` would send, or None if it would send none.
    ///
    /// A sample is the `observed` channels in physical units, with NaN for what is missing, and then any images' bytes.
    /// A masked value is missing too. A dict, a named tuple, a record or a row of a frame is read by name.
    fn step(&self, py: Python, sample: &Bound<PyAny>) -> PyResult<Option<Answer>> {
        let sample = samples::values(sample, &self.spec.manifest.observation)?;
        let Some(answer) = self.with(py, |filter| Ok(filter.step(&sample)?.cloned()))? else {
            return Ok(None);
        };
        let terms = &self.spec.terms;
        let shape = [terms.leads.len(), terms.forecast_channels.len(), terms.statistic_count()];
        Ok(Some(Answer {
            status: answer.status,
            actions: PyArray1::from_slice(py, &answer.actions).unbind(),
            forecast: PyArray1::from_slice(py, &answer.forecast).reshape(shape)?.unbind(),
        }))
    }

    /// Does all of the next step that does not need its sample. It shortens that step, and changes no result.
    ///
    /// It discards the last step's `particles`, so read those first.
    fn prepare(&self, py: Python) -> PyResult<()> {
        self.with(py, sbfm_runtime::Filter::prepare)
    }

    /// A copy of the particles, [N, H, D] in physical units, or None unless the last step made some that can be trusted.
    #[getter]
    fn particles<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyArray3<f32>>>> {
        let [_, steps, channels] = self.spec.particle_shape();
        let shaped = |values: Vec<f32>| {
            let count = values.len() / (steps * channels);
            PyArray1::from_vec(py, values).reshape([count, steps, channels])
        };
        self.with(py, |filter| Ok(filter.particles().map(<[f32]>::to_vec)))?.map(shaped).transpose()
    }

    /// Drops or branches particles for the next plan, to the config's `particles` or one of its `fewer_particles`.
    fn set_particles(&self, py: Python, count: isize) -> PyResult<()> {
        let count =
            count.try_into().map_err(|_| UsageError::new_err("a number of particles cannot be negative"))?;
        self.with(py, |filter| filter.set_particles(count))
    }

    /// How good the forecasts of each observed channel have lately been, by name.
    #[getter]
    fn standings(&self, py: Python) -> PyResult<BTreeMap<String, Standing>> {
        self.with(py, |filter| {
            Ok(self.observed().into_iter().zip(filter.standings().map(Standing)).collect())
        })
    }

    /// Saves the bundle with what the online correction has learnt. Unless it may `overwrite`, the folder must be new,
    /// empty or the bundle's own.
    #[pyo3(signature = (folder, *, overwrite = false))]
    fn save_bundle(&self, py: Python, folder: PathBuf, overwrite: bool) -> PyResult<()> {
        self.with(py, |filter| filter.save_bundle(folder, overwrite))
    }

    /// Frees the engine, and ends the recording. It raises RecordingError if that is not whole.
    fn close(&self, py: Python) -> PyResult<()> {
        work::with_warnings(py, || {
            let filter = self.running.lock().unwrap_or_else(PoisonError::into_inner).take();
            filter.map_or(Ok(()), sbfm_runtime::Filter::finish).map_err(errors::of_runtime)
        })
    }

    /// The names of a sample's channels.
    #[getter]
    fn observed(&self) -> Vec<String> {
        self.spec.manifest.observation.names.clone()
    }

    /// The names along the channel axis of the particles and of a forecast.
    #[getter]
    fn channels(&self) -> Vec<String> {
        self.spec.terms.forecast_channels.clone()
    }

    /// The names of an answer's actions.
    #[getter]
    fn actions(&self) -> Vec<String> {
        let terms = &self.spec.terms;
        terms.actions.iter().map(|&channel| terms.forecast_channels[channel].clone()).collect()
    }

    /// The ticks ahead along the first axis of a forecast.
    #[getter]
    fn leads(&self) -> Vec<u16> {
        self.spec.terms.leads.to_vec()
    }

    /// The names along the last axis of a forecast.
    #[getter]
    fn statistics(&self) -> Vec<&str> {
        self.spec.terms.statistic_names().collect()
    }

    /// The time from one sample to the next: the config's, or else the one that the bundle was trained for.
    #[getter]
    fn period_s(&self) -> Option<f64> {
        self.spec.config.period_s().or(self.spec.manifest.trained.period_s)
    }
}
