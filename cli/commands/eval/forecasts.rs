//! Scores forecasts against what the plant or the logs go on to do.

use anyhow::{Context, Result, bail, ensure};
use sbfm_hil::{
    baselines::{Climatology, Linear, Persistence},
    evaluate::{Evaluation, Forecaster, truth_channels},
};
use sbfm_runtime::setup::Setup;

use super::{Method, Scored, Subject, source::Source};
use crate::output::progress;

pub fn score(subject: Subject, mut source: Source, setup: &Setup, warm_up_ticks: usize) -> Result<Scored> {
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
            let plant = source.plant().context("logs have no exact posterior")?;
            plant.exact_posterior(particles, horizon).context("this plant has no exact posterior")?
        }
        Subject::Baseline(Method::Persistence) => Box::new(Persistence::new(horizon, truth.clone())),
        Subject::Baseline(Method::Climatology) => {
            Box::new(Climatology::new(&source.others(0)?, particles, horizon, &truth, setup.config.seed))
        }
        // Its episodes run on, so that every tick has a whole future to learn from.
        Subject::Baseline(Method::Linear) => {
            Box::new(Linear::fit(&source.others(horizon as u32)?, setup, warm_up_ticks)?)
        }
        Subject::Baseline(_) => bail!("this method only acts, and here nothing takes actions"),
    };
    let mut evaluation = Evaluation::new(forecaster, horizon, truth).after(warm_up_ticks);
    let bar = progress(source.ticks());
    for episode in 0..source.episodes() {
        evaluation.run(episode, source.episode(episode)?.view(), |_, _| {
            bar.inc(1);
            Ok(())
        })?;
    }
    let (scores, particles, ticks) =
        (evaluation.scores(), evaluation.forecaster.particles(), evaluation.ticks);
    Ok(Scored { particles, ticks, scores, counters: evaluation.forecaster.finish()?, plan_us: None })
}
