use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::Result;
use clap::Args;
use sbfm_hil::{
    baselines::{Climatology, Persistence},
    data::{self, NpzWriter, ParticleFile},
    evaluate::{Evaluation, Model, truth_channels},
};
use sbfm_runtime::{config::Config, setup::Setup};
use serde_json::json;

use crate::{
    options,
    output::{Output, progress},
};

#[derive(Args)]
pub struct Arguments {
    bundle: PathBuf,
    /// A row for each tick, and a column for each of the bundle's observed channels
    data: PathBuf,
    /// Gets `particles` [episodes, ticks, N, H, D], in physical units
    #[arg(long, value_name = "F.npz")]
    out: Option<PathBuf>,
    /// Keep ticks 0, K, 2K, … in the output; all are still computed and scored
    #[arg(long, value_name = "K", default_value = "1")]
    every: NonZeroUsize,
    /// Only the first so many
    #[arg(long)]
    episodes: Option<NonZeroUsize>,
    #[command(flatten)]
    model: options::Model,
    #[command(flatten)]
    record: options::Record,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let setup = Setup::load_unconnected(arguments.model.apply(Config::offline(&arguments.bundle)?))?;
    let manifest = &setup.bundle.manifest;
    let mut episodes = data::read(&arguments.data, &manifest.observation)?;
    episodes.truncate(arguments.episodes.map_or(usize::MAX, NonZeroUsize::get));
    let longest = episodes.iter().map(|episode| episode.nrows()).max().unwrap_or(0);
    let create = |path: &PathBuf| {
        let writer = NpzWriter::create(path, &[&arguments.data])?;
        ParticleFile::new(writer, episodes.len(), longest, arguments.every.get(), setup.particle_shape())
    };
    let mut file = arguments.out.as_ref().map(create).transpose()?;

    let (horizon, truth) = (manifest.horizon(), truth_channels(manifest));
    let (model, choice) = Model::start(&setup, arguments.record.destination())?;
    let mut evaluation = Evaluation::new(Box::new(model), horizon, truth.clone());
    let mut persistence =
        Evaluation::new(Box::new(Persistence::new(horizon, truth.clone())), horizon, truth.clone());
    let climatology = Climatology::new(&episodes, setup.particles, horizon, &truth, setup.config.seed);
    let mut climatology = Evaluation::new(Box::new(climatology), horizon, truth);
    let bar = progress(episodes.iter().map(|episode| episode.nrows() as u64).sum());
    for (index, episode) in episodes.iter().enumerate() {
        evaluation.run(index as u32, episode.view(), |tick, particles| {
            bar.inc(1);
            file.as_mut().map_or(Ok(()), |file| file.add(index, tick as usize, particles))
        })?;
        for baseline in [&mut persistence, &mut climatology] {
            baseline.run(index as u32, episode.view(), |_, _| Ok(()))?;
        }
    }
    file.map(ParticleFile::finish).transpose()?;

    let (scores, ticks, counters) = (evaluation.scores(), evaluation.ticks, evaluation.forecaster.finish()?);
    let any_valid = counters["invalid_answers"] < ticks;
    if !any_valid {
        log::warn!("no tick had a valid forecast: the model diverges, collapses or gives NaN");
    }
    let report = json!({
        "engine": choice.kind, "nfe": manifest.calls_per_plan(), "particles": setup.particles,
        "episodes": episodes.len(), "ticks": ticks, "scores": scores, "counters": counters,
        "baselines": {"persistence": persistence.scores(), "climatology": climatology.scores()},
    });
    Ok(Output::new(report)?
        .passed(any_valid)
        .line("engine", choice.kind)
        .line("ticks", format!("{ticks} in {} episode(s)", episodes.len()))
        .counts("noticed", "/counters")
        .scores("model", "/scores")
        .scores("persistence", "/baselines/persistence")
        .scores("climatology", "/baselines/climatology")
        .lines("wrote", arguments.out.map(|path| path.display().to_string())))
}
