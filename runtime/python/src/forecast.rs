//! `sbfm.forecast`: what `sbfm forecast` does, with the particles kept in memory.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::Parser;
use numpy::{PyArray1, PyArray5, PyArrayMethods};
use pyo3::{exceptions::PyMemoryError, prelude::*};
use sbfm_analysis::forecast::{Forecast, Options, load};
use sbfm_runtime::{
    Saving,
    config::{self, Config},
    recording::Destination,
};

use crate::{
    errors::{self, ConfigError, DataError, EngineError},
    options, sources, work,
};

/// Ctrl-C is looked for this often. Each look waits for the GIL, which another thread may keep for 5 ms.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Parser)]
struct Keywords {
    #[command(flatten)]
    options: Options,
    #[arg(long)]
    set: Vec<String>,
    #[arg(long)]
    record: Option<PathBuf>,
    #[arg(long)]
    save_bundle: Option<PathBuf>,
    #[arg(long)]
    overwrite: bool,
}

/// The particles as [episodes, ticks, N, H, D], the length of each episode, the names and units of the particles'
/// channels, the period in seconds, and the report as JSON.
type Forecasts<'py> = (Bound<'py, PyArray5<f32>>, Vec<usize>, Vec<(String, String)>, Option<f64>, String);

#[pyfunction]
pub fn forecast<'py>(
    py: Python<'py>,
    bundle: PathBuf,
    data: Vec<Bound<PyAny>>,
    train: Vec<Bound<PyAny>>,
    words: Vec<String>,
) -> PyResult<Forecasts<'py>> {
    let Keywords { options, set, record, save_bundle, overwrite } = options::parse(words)?;
    let (data, train) = (sources::extract(&data)?, sources::extract(&train)?);
    let record = record.map(|path| Destination::new(path, overwrite));
    let (job, particles, report) = work::with_warnings(py, || {
        let open = || load(config::with_settings(Config::offline(&bundle)?, &set)?);
        let setup = open().map_err(errors::or_else(ConfigError::new_err))?;
        let saving = save_bundle.map(|folder| Saving::new(&setup, &folder, overwrite)).transpose();
        let saving = saving.map_err(errors::of_runtime)?;
        let job = Forecast::read(setup, data, train, options, record);
        let mut job = job.map_err(errors::or_else(DataError::new_err))?;
        job.saving = saving;
        let (particles, report) = run(&job)?;
        Ok((job, particles, report))
    })?;
    let particle = &job.setup.manifest.particle;
    let channels =
        (0..particle.count()).map(|at| (particle.name(at), particle.unit(at).to_owned())).collect();
    let lengths = job.logs.episodes.iter().map(|episode| episode.nrows()).collect();
    let period_s = job.logs.period_s.or(job.setup.manifest.trained.period_s);
    let particles = PyArray1::from_vec(py, particles).reshape(job.kept_shape())?;
    Ok((particles, lengths, channels, period_s, report))
}

fn run(job: &Forecast) -> PyResult<(Vec<f32>, String)> {
    let (shape, every) = (job.kept_shape(), job.every());
    let (count, mut kept) = (shape.into_iter().fold(1, usize::saturating_mul), Vec::new());
    kept.try_reserve_exact(count).map_err(|_| {
        PyMemoryError::new_err(format!(
            "particles of shape {shape:?} do not fit in memory; keep fewer with `every`"
        ))
    })?;
    let mut looked = Instant::now();
    let report = job.run(|episode, tick, particles| {
        if let Some(particles) = particles.filter(|_| tick.is_multiple_of(every)) {
            kept.resize((episode * shape[1] + tick / every) * particles.len(), f32::NAN);
            kept.extend_from_slice(particles);
        }
        if looked.elapsed() > SIGNAL_INTERVAL {
            Python::attach(|py| py.check_signals())?;
            looked = Instant::now();
        }
        Ok(())
    });
    let report = report.map_err(errors::or_else(EngineError::new_err))?;
    kept.resize(count, f32::NAN);
    Ok((kept, report.json.to_string()))
}
