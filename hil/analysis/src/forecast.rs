//! `sbfm forecast`: streams logs through a model, and scores it beside baselines.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use clap::Args;
use sbfm_core::spec::config::{Config, EngineKind};
use sbfm_hil::{
    evaluate::Evaluation,
    forecaster::{Forecaster, truth_channels},
    score::Scores,
};
use sbfm_runtime::{Saving, departure::Purpose, recording::Destination, setup::Setup};
use serde_json::{Map, Value, json};

use crate::{
    baselines::{Climatology, Linear, Persistence, read_training},
    data::{Logs, Request, Source, read_for, require_no_input},
    model::Model,
};

#[derive(Args)]
pub struct Options {
    /// Keep ticks 0, K, 2K, … in the output; all are still computed and scored
    #[arg(long, value_name = "K", default_value = "1")]
    every: NonZeroUsize,
    /// Only the first so many
    #[arg(long)]
    episodes: Option<NonZeroUsize>,
    /// Leave the first so many ticks of each episode unscored, while the context fills
    #[arg(long, value_name = "TICKS", default_value_t = 0)]
    warm_up: usize,
    #[command(flatten)]
    reading: Request,
}

/// Loads a config's bundle, and refuses one that cannot forecast every tick or cannot be trusted to.
pub fn load(config: Config) -> Result<Setup> {
    let setup = Setup::load_unconnected(config)?;
    ensure!(
        setup.config.planning.life_ticks() == 1,
        "`forecast` makes a forecast on every tick; remove [planning]"
    );
    setup.require_trustworthy()?;
    Ok(setup)
}

/// A model with the logs that it is to forecast.
pub struct Forecast {
    pub setup: Setup,
    pub logs: Logs,
    /// Where the bundle is saved at the end, with what the online correction has learnt.
    pub saving: Option<Saving>,
    train: Option<Logs>,
    options: Options,
    record: Option<Destination>,
}

pub struct Report {
    pub json: Value,
    pub engine: EngineKind,
    pub baselines: Vec<&'static str>,
    pub has_valid_tick: bool,
}

impl Forecast {
    /// Reads the logs to forecast, and any in `train` for the linear predictor and climatology to learn from.
    pub fn read(
        setup: Setup,
        data: Vec<Source>,
        train: Vec<Source>,
        options: Options,
        record: Option<Destination>,
    ) -> Result<Self> {
        if let Some(record) = &record {
            let files = data.iter().chain(&train).filter_map(|source| match source {
                Source::File(path) => Some(path),
                _ => None,
            });
            require_no_input(&record.path, files)?;
        }
        let (reading, manifest) = (&options.reading, &setup.manifest);
        let mut logs = read_for(data, manifest, reading)?;
        logs.episodes.truncate(options.episodes.map_or(usize::MAX, NonZeroUsize::get));
        logs.review_period(&setup.config, manifest, Purpose::Use)?;
        let train = read_training(train, &logs, manifest, reading)?;
        Ok(Self { setup, logs, saving: None, train, options, record })
    }

    pub fn longest_episode(&self) -> usize {
        self.logs.episodes.iter().map(|episode| episode.nrows()).max().unwrap_or(0)
    }

    /// Returns the ticks from one whose particles are to be kept to the next.
    pub fn every(&self) -> usize {
        self.options.every.get()
    }

    /// Returns the shape of the particles that are to be kept: [episodes, ticks, N, H, D].
    pub fn kept_shape(&self) -> [usize; 5] {
        let [particles, steps, channels] = self.setup.particle_shape();
        [self.logs.episodes.len(), self.longest_episode().div_ceil(self.every()), particles, steps, channels]
    }

    /// Forecasts every tick in order. `each` is given its episode, its tick, and its particles if they are valid.
    pub fn run(&self, mut each: impl FnMut(usize, usize, Option<&[f32]>) -> Result<()>) -> Result<Report> {
        let Self { setup, logs, train, .. } = self;
        let (manifest, warm_up) = (&setup.manifest, self.options.warm_up);
        let truth = truth_channels(manifest);
        let evaluate = |forecaster: Box<dyn Forecaster>| {
            Evaluation::new(forecaster, manifest.horizon(), truth.clone())
                .during(warm_up..usize::MAX)
                .by_channel()
        };
        let climate = &train.as_ref().unwrap_or(logs).episodes;
        let mut baselines = vec![
            ("persistence", evaluate(Box::new(Persistence::new(setup)))),
            ("climatology", evaluate(Box::new(Climatology::new(climate, setup)))),
        ];
        if let Some(train) = train {
            baselines.push(("linear", evaluate(Box::new(Linear::fit(&train.episodes, setup, warm_up)?))));
        }
        let mut model = Model::start(setup, self.record.clone())?;
        model.saving = self.saving.clone();
        let (engine, mut evaluation) = (model.engine, evaluate(Box::new(model)));
        for (index, episode) in logs.episodes.iter().enumerate() {
            evaluation.run(index as u32, episode.view(), None, |tick, particles| {
                each(index, tick as usize, particles)
            })?;
            for (_, baseline) in &mut baselines {
                baseline.run(index as u32, episode.view(), Some(&evaluation), |_, _| Ok(()))?;
            }
        }

        let all =
            || [("model", &evaluation)].into_iter().chain(baselines.iter().map(|(name, it)| (*name, it)));
        let of_channel = |channel: usize| {
            let scores = all().map(|(name, it)| Some((name.to_owned(), json!(it.channel_scores(channel)?))));
            Some((manifest.particle.name(channel), Value::Object(scores.collect::<Option<_>>()?)))
        };
        let channels: Map<_, _> = (0..truth.len()).map_while(of_channel).collect();
        let others: Map<_, _> =
            all().skip(1).map(|(name, it)| (name.to_owned(), json!(it.scores()))).collect();
        let (scores, ticks, counters) =
            (evaluation.scores(), evaluation.ticks, evaluation.forecaster.finish()?);
        let has_valid_tick = counters["invalid_answers"] < ticks;
        self.warn(has_valid_tick.then_some(&scores), counters["frozen_samples"]);
        let json = json!({
            "engine": engine, "nfe": manifest.calls_per_plan(), "particles": setup.particles,
            "episodes": logs.episodes.len(), "ticks": ticks, "scores": scores, "counters": counters,
            "baselines": others, "channels": channels, "gaps": logs.gaps,
        });
        Ok(Report {
            json,
            engine,
            baselines: baselines.iter().map(|(name, _)| *name).collect(),
            has_valid_tick,
        })
    }

    /// Warns of all that leaves ticks out of the scores. There are no `scores` if no tick was valid.
    fn warn(&self, scores: Option<&Scores>, frozen_samples: u64) {
        match scores {
            Some(scores) => warn_of_invalid_ticks(scores, "all scores"),
            None => log::warn!("no tick had a valid forecast: the model diverges, collapses or gives NaN"),
        }
        if frozen_samples > 0 {
            let limits = &self.setup.manifest.observation.max_unchanged_ticks;
            log::warn!(
                "a channel stood still for longer than the bundle allows ({limits:?}), and was taken as frozen; if it may, \
                 pass --set 'allow.unchanged=[\"NAME\"]'"
            );
        }
        if self.longest_episode() <= self.options.warm_up.saturating_add(1) {
            log::warn!("no episode is long enough to score");
        }
    }
}

/// Warns if some ticks had no valid forecast, which `which_scores` then leave out.
pub fn warn_of_invalid_ticks(scores: &Scores, which_scores: &str) {
    if let Some(percent) = scores.get("valid_share").map(|share| 100.0 * (1.0 - share)) {
        log::warn!("{percent:.1} % of the ticks had no valid forecast, and are left out of {which_scores}");
    }
}
