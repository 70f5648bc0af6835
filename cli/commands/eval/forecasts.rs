//! Scores forecasts against what the plant goes on to do.

use anyhow::{Context, Result, bail, ensure};
use sbfm_hil::{
    baselines::{Climatology, Persistence},
    evaluate::{Evaluation, Forecaster, truth_channels},
    plant::Plant,
    rollout::simulate,
};
use sbfm_runtime::setup::Setup;

use super::{Extent, Method, Scored, Subject};
use crate::output::progress;

/// Climatology draws from these episodes, which are never the scored ones.
const CLIMATE_EPISODES: std::ops::Range<u32> = u32::MAX - 1000..u32::MAX;

pub fn score(subject: Subject, plant: &mut dyn Plant, setup: &Setup, extent: Extent) -> Result<Scored> {
    ensure!(
        setup.config.planning.life_ticks() == 1,
        "this scores a forecast made on every tick; remove `every` and `worker_ticks` from [planning], or use `demo`"
    );
    let manifest = &setup.bundle.manifest;
    let (particles, horizon, truth) = (setup.particles, manifest.horizon(), truth_channels(manifest));
    let forecaster: Box<dyn Forecaster> = match subject {
        Subject::Model(model) => model,
        Subject::Baseline(Method::Exact) => {
            ensure!(
                truth == [Some(0)],
                "the exact posterior forecasts the observed channel alone, unlike this bundle"
            );
            plant.exact_posterior(particles, horizon).context("this plant has no exact posterior")?
        }
        Subject::Baseline(Method::Persistence) => Box::new(Persistence::new(horizon, truth.clone())),
        Subject::Baseline(Method::Climatology) => {
            let own_ticks = plant.episode_ticks();
            let pool: Vec<_> =
                CLIMATE_EPISODES.map(|episode| simulate(plant, episode, own_ticks)).collect::<Result<_>>()?;
            Box::new(Climatology::new(&pool, particles, horizon, &truth, setup.config.seed))
        }
        Subject::Baseline(_) => bail!("this method only acts, and the plant takes no actions"),
    };
    let mut evaluation = Evaluation::new(forecaster, horizon, truth);
    let bar = progress(u64::from(extent.episodes) * u64::from(extent.ticks));
    for episode in 0..extent.episodes {
        evaluation.run(episode, simulate(plant, episode, extent.ticks)?.view(), |_, _| {
            bar.inc(1);
            Ok(())
        })?;
    }
    let (scores, particles, ticks) =
        (evaluation.scores(), evaluation.forecaster.particles(), evaluation.ticks);
    Ok(Scored { particles, ticks, scores, counters: evaluation.forecaster.finish()?, plan_us: None })
}
