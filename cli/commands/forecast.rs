use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use sbfm_analysis::{
    data::{NpzWriter, ParticleFile},
    forecast::{self, Forecast},
};
use sbfm_core::spec::config::Config;

use crate::{
    options,
    output::{Output, progress},
};

#[derive(Args)]
pub struct Arguments {
    bundle: PathBuf,
    /// Logs with a column for each of the bundle's observed channels, as for `sbfm convert`
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// Gets `particles` [episodes, ticks, N, H, D], in physical units, with NaN on ticks that are not valid
    #[arg(long, value_name = "F.npz")]
    out: Option<PathBuf>,
    /// Other logs, for a linear predictor and climatology to learn from
    #[arg(long, value_name = "DATA")]
    train: Vec<PathBuf>,
    #[command(flatten)]
    model: options::Model,
    #[command(flatten)]
    set: options::Set,
    #[command(flatten)]
    record: options::Record,
    #[command(flatten)]
    save: options::Save,
    #[command(flatten)]
    options: forecast::Options,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let Arguments { bundle, data, out, train, model, set, record, save, options } = arguments;
    let setup = forecast::load(model.apply(set.apply(Config::offline(&bundle)?)?))?;
    let [out_path, record_path] = [&out, &record.record].map(|path| std::path::absolute(path.as_ref()?).ok());
    ensure!(out_path.is_none() || out_path != record_path, "--out and --record name the same file");
    let files = |paths: &[PathBuf]| paths.iter().map(Into::into).collect();
    let mut job = Forecast::read(setup, files(&data), files(&train), options, record.destination())?;
    job.saving = save.saving(&job.setup, &record.replace)?;
    let (episodes, ticks) = (job.logs.episodes.len(), job.logs.ticks());
    let create = |path: &PathBuf| {
        let writer =
            NpzWriter::create(path, "forecast", &[&data[..], &train].concat(), record.replace.overwrite)?;
        ParticleFile::new(writer, episodes, job.longest_episode(), job.every(), job.setup.particle_shape())
    };
    let mut file = out.as_ref().map(create).transpose()?;

    let bar = progress(ticks as u64);
    let report = job.run(|episode, tick, particles| {
        bar.inc(1);
        file.as_mut().map_or(Ok(()), |file| file.add(episode, tick, particles))
    })?;
    file.map(ParticleFile::finish).transpose()?;

    let output = Output::new(report.json)?
        .passed(report.has_valid_tick)
        .line("engine", report.engine)
        .line("ticks", format!("{ticks} in {episodes} episode(s)"))
        .counts("noticed", "/counters")
        .scores("model", "/scores");
    let baselines = report.baselines.into_iter();
    let output = baselines.fold(output, |output, name| output.scores(name, &format!("/baselines/{name}")));
    Ok(output.lines("wrote", out.map(|path| path.display().to_string())))
}
