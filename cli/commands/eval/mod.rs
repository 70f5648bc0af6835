mod control;
mod forecasts;
mod method;
mod source;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use sbfm_analysis::{baselines::read_training, model::Model};
use sbfm_core::spec::config::Config;
use sbfm_hil::{plant, score::Scores};
use sbfm_runtime::{bundle, departure::Purpose, setup::Setup};
use serde::Serialize;
use serde_json::json;

use self::{method::Method, source::Source};
use super::play::Play;
use crate::{options, output::Output};

const PLANT_EPISODES: u32 = 200;

#[derive(Args)]
pub struct Arguments {
    config: PathBuf,
    /// What to score, if not the config's own method
    #[arg(long)]
    method: Option<Method>,
    /// Solver steps for a plan or a forecast, if not the bundle's
    #[arg(long)]
    steps: Option<usize>,
    /// Other logs, for climatology or the linear predictor to learn from
    #[arg(long, value_name = "DATA", requires = "paths")]
    train: Vec<PathBuf>,
    /// Leave the first so many ticks of each played episode unscored, while the context fills
    #[arg(long, value_name = "TICKS", default_value_t = 0, requires = "paths")]
    warm_up: usize,
    /// Also give each episode's own forecast scores in the JSON, to compare methods pair by pair
    #[arg(long)]
    by_episode: bool,
    /// Unless given: 200, or all that are played
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    episodes: Option<u32>,
    /// Another episode length than the plant's own
    #[arg(long, conflicts_with = "paths", value_parser = value_parser!(u32).range(1..))]
    ticks: Option<u32>,
    #[command(flatten)]
    settings: options::Loop,
    #[command(flatten)]
    record: options::Record,
    #[command(flatten)]
    play: Play,
}

/// Who is scored.
enum Subject {
    Model(Box<Model>),
    Baseline(Method),
}

/// How many of a plant's episodes are scored, and how long each is.
#[derive(Clone, Copy)]
struct Episodes {
    count: u32,
    ticks: u32,
}

#[derive(Serialize)]
struct Scored {
    particles: usize,
    ticks: u64,
    scores: Scores,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    by_episode: Vec<Scores>,
    counters: std::collections::BTreeMap<&'static str, u64>,
    /// From the observation to the answer, on the ticks that make a plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan_us: Option<sbfm_core::math::timing::PercentilesUs>,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let mut config = arguments.settings.open(&arguments.config)?;
    config.steps = arguments.steps.or(config.steps);
    let has_bundle = arguments.settings.bundle.is_some();
    let mut baseline = None;
    match arguments.method {
        Some(Method::Config(method)) => config.method = Some(method),
        Some(Method::Objective(objective)) => objective.apply(&mut config, &arguments.config, has_bundle)?,
        other => baseline = other,
    }
    let source = open_source(&arguments, &config)?;
    let load = |source: &Source| {
        let setup = Setup::load(config.clone())?;
        source.plant().map_or(Ok(()), |plant| plant::require_match(plant, &setup.terms)).map(|()| setup)
    };

    let mut loaded = None;
    let (engine, nfe, method, subject) = if let Some(baseline) = baseline {
        ensure!(
            arguments.record.record.is_none(),
            "this method runs no model, so there is nothing to record"
        );
        (None, 0, baseline.name(), Subject::Baseline(baseline))
    } else {
        let setup = loaded.insert(load(&source)?);
        setup.review_training(Purpose::Measure)?;
        setup.terms.require_fit_encodings(&setup.manifest).unwrap_or_else(|error| log::warn!("{error}"));
        let model = Model::start(setup, arguments.record.destination())?;
        let method = arguments.method.unwrap_or(Method::Config(setup.method));
        (Some(model.engine), setup.manifest.calls_per_plan(), method.name(), Subject::Model(model.into()))
    };
    let (episodes, acts) =
        (source.episodes(), source.plant().is_some_and(|plant| !plant.actions().is_empty()));
    let scored = match source {
        Source::Plant(mut plant, episodes) if acts => {
            ensure!(!arguments.by_episode, "--by-episode is only for forecasts");
            control::score(subject, &mut *plant, config.latency_ticks, episodes)?
        }
        source => {
            let setup = loaded.map_or_else(|| load(&source), Ok)?;
            forecasts::score(subject, source, &setup, &arguments)?
        }
    };

    let unit = if acts { "plan" } else { "tick" };
    let described = format!("{method}, {nfe} network call(s) a {unit}, {} particle(s)", scored.particles);
    let mut output = Output::new(json!({
        "method": method, "engine": engine, "nfe": nfe, "seed": config.seed, "episodes": episodes,
    }))?;
    output.json.extend(Output::new(&scored)?.json);
    Ok(output
        .line("method", described)
        .lines("engine", engine.map(|engine| engine.to_string()))
        .line("ticks", format!("{} in {episodes} episodes", scored.ticks))
        .percentiles("plan", "/plan_us")
        .counts("noticed", "/counters")
        .scores("scores", "/scores"))
}

fn open_source(arguments: &Arguments, config: &Config) -> Result<Source> {
    if arguments.play.paths.is_empty() {
        let plant = plant::open(config, config.seed)?;
        let (most, ticks) = (plant.distinct_episodes(), arguments.ticks.unwrap_or(plant.episode_ticks()));
        let count = arguments.episodes.unwrap_or(PLANT_EPISODES).min(most.unwrap_or(u32::MAX));
        return Ok(Source::Plant(plant, Episodes { count, ticks }));
    }
    arguments.record.spare(arguments.play.paths.iter().chain(&arguments.train))?;
    let (bundle, play) = (bundle::of_config(config)?, &arguments.play);
    let mut scored = play.logs(config, &bundle.manifest, Purpose::Measure)?;
    scored.episodes.truncate(arguments.episodes.map_or(usize::MAX, |count| count as usize));
    let train = read_training(arguments.train.clone(), &scored, &bundle.manifest, &play.reading)?;
    Ok(Source::Logs { scored: scored.episodes, train: train.map(|logs| logs.episodes) })
}
