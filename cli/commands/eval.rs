use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use sbfm_hil::{
    baselines::{Climatology, Persistence},
    evaluate::{Evaluation, Forecaster, Model, truth_channels},
    plant, rollout,
};
use sbfm_runtime::{config, setup::Setup};
use serde::Serialize;
use serde_json::json;

use crate::{
    options,
    output::{Output, progress},
};

/// Climatology draws from these episodes, which are never the scored ones.
const CLIMATE_EPISODES: std::ops::Range<u32> = u32::MAX - 1000..u32::MAX;

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Method {
    /// The update network on carried particles
    Sbfm,
    /// The prior, from fresh noise on every tick
    Prior,
    /// Carried particles, with the prior as the update network
    WarmStart,
    /// Fresh draws from the plant's true posterior
    Exact,
    /// The last sample, repeated
    Persistence,
    /// Samples from other episodes, at random
    Climatology,
}

#[derive(Args)]
pub struct Arguments {
    config: PathBuf,
    /// What to score, if not the config's own method
    #[arg(long)]
    method: Option<Method>,
    /// Solver steps in a tick, if not the bundle's
    #[arg(long)]
    steps: Option<usize>,
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(1..))]
    episodes: u32,
    /// Another episode length than the plant's own
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    ticks: Option<u32>,
    #[command(flatten)]
    settings: options::Loop,
    #[command(flatten)]
    record: options::Record,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let mut config = arguments.settings.open(&arguments.config)?;
    config.steps = arguments.steps.or(config.steps);
    config.method = match arguments.method {
        Some(Method::Sbfm) => config::Method::Sbfm,
        Some(Method::Prior) => config::Method::Prior,
        Some(Method::WarmStart) => config::Method::WarmStart,
        _ => config.method,
    };
    let mut plant = plant::open(&config, config.seed)?;
    let setup = Setup::load(config)?;
    plant::require_match(&*plant, &setup.terms)?;
    let (manifest, ticks) = (&setup.bundle.manifest, arguments.ticks.unwrap_or(plant.episode_ticks()));
    let (particles, horizon, truth) = (setup.particles, manifest.horizon(), truth_channels(manifest));

    let baseline: Option<Box<dyn Forecaster>> = match arguments.method {
        Some(Method::Exact) => {
            ensure!(
                truth == [Some(0)],
                "the exact posterior forecasts the observed channel alone, unlike this bundle"
            );
            Some(plant.exact_posterior(particles, horizon).context("this plant has no exact posterior")?)
        }
        Some(Method::Persistence) => Some(Box::new(Persistence::new(horizon, truth.clone()))),
        Some(Method::Climatology) => {
            let own_ticks = plant.episode_ticks();
            let pool: Vec<_> = CLIMATE_EPISODES
                .map(|episode| rollout::simulate(&mut *plant, episode, own_ticks))
                .collect::<Result<_>>()?;
            Some(Box::new(Climatology::new(&pool, particles, horizon, &truth, setup.config.seed)))
        }
        _ => None,
    };
    let (forecaster, engine, nfe, method) = match baseline {
        Some(baseline) => {
            ensure!(
                arguments.record.record.is_none(),
                "this method runs no model, so there is nothing to record"
            );
            (baseline, None, 0, json!(arguments.method))
        }
        None => {
            let (model, choice) = Model::start(&setup, arguments.record.destination())?;
            (
                Box::new(model) as _,
                Some(choice.kind),
                setup.bundle.calls_per_tick(),
                json!(setup.config.method),
            )
        }
    };

    let mut evaluation = Evaluation::new(forecaster, horizon, truth);
    let bar = progress(u64::from(arguments.episodes) * u64::from(ticks));
    for episode in 0..arguments.episodes {
        evaluation.run(episode, rollout::simulate(&mut *plant, episode, ticks)?.view(), |_, _| {
            bar.inc(1);
            Ok(())
        })?;
    }
    let (scores, particles, ticks) =
        (evaluation.scores(), evaluation.forecaster.particles(), evaluation.ticks);
    let report = json!({
        "method": method, "engine": engine, "nfe": nfe, "particles": particles, "seed": setup.config.seed,
        "episodes": arguments.episodes, "ticks": ticks, "scores": scores, "counters": evaluation.forecaster.finish()?,
    });
    Ok(Output::new(report)?
        .line(
            "method",
            format!(
                "{}, {nfe} network call(s) a tick, {particles} particle(s)",
                method.as_str().unwrap_or_default()
            ),
        )
        .lines("engine", engine.map(|engine| engine.to_string()))
        .line("ticks", format!("{ticks} in {} episodes", arguments.episodes))
        .counts("noticed", "/counters")
        .scores("scores", "/scores"))
}
