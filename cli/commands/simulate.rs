use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, value_parser};
use sbfm_hil::{data::NpzWriter, plant};
use sbfm_runtime::config::Config;
use serde_json::json;

use crate::output::{Output, progress};

#[derive(Args)]
pub struct Arguments {
    /// A plant's name, or a config with a [plant]
    plant: PathBuf,
    /// Gets `observation` [episodes, ticks, O] and `action` [episodes, ticks, A]
    #[arg(long, value_name = "F.npz")]
    out: PathBuf,
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    episodes: u32,
    /// Another length than the plant's own
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    ticks: Option<u32>,
    #[arg(long)]
    seed: Option<u64>,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let config = Config::open(&arguments.plant)?;
    let mut plant = plant::open(&config, arguments.seed.unwrap_or(config.seed))?;
    let (episodes, ticks) = (arguments.episodes, arguments.ticks.unwrap_or(plant.episode_ticks()));
    let bar = progress(u64::from(episodes) * u64::from(ticks));
    plant::write_episodes(
        &mut *plant,
        episodes,
        ticks,
        NpzWriter::create(&arguments.out, &[&arguments.plant])?,
        || bar.inc(ticks.into()),
    )?;
    let shown = arguments.out.display().to_string();
    Ok(Output::new(json!({"out": shown, "episodes": episodes, "ticks": ticks}))?
        .line("wrote", format!("{shown}: {episodes} episodes of {ticks} ticks")))
}
