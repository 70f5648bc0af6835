//! Scores forecasts against what the plant or the logs go on to do.

use anyhow::{Context, Result, bail, ensure};
use sbfm_analysis::{
    baselines::{Climatology, Linear, Persistence},
    forecast::warn_of_invalid_ticks,
};
use sbfm_hil::{
    evaluate::Evaluation,
    forecaster::{Forecaster, truth_channels},
    score::Outcomes,
};
use sbfm_runtime::setup::Setup;

use super::{Arguments, Method, Scored, Subject, method::Reference, source::Source};
use crate::output::progress;

pub fn score(subject: Subject, mut source: Source, setup: &Setup, arguments: &Arguments) -> Result<Scored> {
    ensure!(
        setup.config.planning.life_ticks() == 1,
        "this scores a forecast made on every tick; remove `every` and `worker_ticks` from [planning], or use `demo`"
    );
    let (manifest, warm_up_ticks) = (&setup.manifest, arguments.warm_up);
    let (particles, horizon, truth) = (setup.particles, manifest.horizon(), truth_channels(manifest));
    let forecaster: Box<dyn Forecaster> = match subject {
        Subject::Model(model) => model,
        Subject::Baseline(Method::Reference(Reference::Exact)) => {
            ensure!(
                truth == [Some(0)],
                "the exact posterior forecasts the observed channel alone, unlike this bundle"
            );
            let plant = source.plant().context("logs have no exact posterior")?;
            plant.exact_posterior(particles, horizon).context("this plant has no exact posterior")?
        }
        Subject::Baseline(Method::Reference(Reference::Persistence)) => Box::new(Persistence::new(setup)),
        Subject::Baseline(Method::Reference(Reference::Climatology)) => {
            Box::new(Climatology::new(&source.others(0)?, setup))
        }
        // Its episodes run on, so that every tick has a whole future to learn from.
        Subject::Baseline(Method::Reference(Reference::Linear)) => {
            Box::new(Linear::fit(&source.others(horizon as u32)?, setup, warm_up_ticks)?)
        }
        Subject::Baseline(Method::Peer(peer)) => {
            let own = source.plant().and_then(|plant| plant.peer(peer, particles, horizon));
            own.context("this method is made for another plant")?
        }
        Subject::Baseline(_) => bail!("this method only acts, and here nothing takes actions"),
    };
    let own_ticks = source.plant().and_then(|plant| plant.scored_ticks());
    let scored = own_ticks.map_or(warm_up_ticks..usize::MAX, |own| own.start as usize..own.end as usize);
    let shape = [forecaster.particles(), horizon, truth.len()];
    let mut evaluation = Evaluation::new(forecaster, horizon, truth).during(scored.clone());
    evaluation.by_episode = arguments.by_episode.then(Vec::new);
    let (bar, mut outcomes) = (progress(source.ticks()), Outcomes::default());
    for episode in 0..source.episodes() {
        let samples = source.episode(episode)?.into_owned();
        evaluation.run(episode, samples.view(), None, |tick, particles| {
            bar.inc(1);
            match (&mut source, particles) {
                (Source::Plant(plant, _), Some(particles)) => plant.judge(tick, particles, shape),
                _ => Ok(()),
            }
        })?;
        bar.inc(samples.nrows().saturating_sub(scored.end) as u64);
        outcomes.add(source.plant().map(|plant| plant.judgement()).unwrap_or_default());
    }
    let (mut scores, particles, ticks) =
        (evaluation.scores(), evaluation.forecaster.particles(), evaluation.ticks);
    scores.extend(outcomes.scores());
    warn_of_invalid_ticks(&scores, "the scores");
    let (by_episode, counters) = (evaluation.by_episode.unwrap_or_default(), evaluation.forecaster.finish()?);
    Ok(Scored { particles, ticks, scores, by_episode, counters, plan_us: None })
}
