//! Logs as a bundle observes them.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use ndarray::{Array2, ArrayViewMut1, s};
use sbfm_core::spec::{
    config::Config,
    manifest::{Channels, Manifest},
};
use sbfm_runtime::departure::{Departure, Purpose};

use super::{Logs, Request, Source, names::units_differ, show_duration};

/// One file's episodes of [ticks, O], with no options.
pub fn read(path: &Path, manifest: &Manifest) -> Result<Vec<Array2<f32>>> {
    Ok(read_for([path], manifest, &Request::default())?.episodes)
}

/// The bundle's channels, with NaN for a sample that is missing or is a glitch outside the bundle's limits.
pub fn read_for(
    sources: impl IntoIterator<Item: Into<Source>>,
    manifest: &Manifest,
    request: &Request,
) -> Result<Logs> {
    let observed = &manifest.observation;
    ensure!(observed.images.is_empty(), "a bundle that sees images cannot be run on a file");
    let request =
        Request { channels: observed.names.clone(), shape: observed.shape.clone(), ..request.clone() };
    let sources: Vec<Source> = sources.into_iter().map(Into::into).collect();
    let shown: Vec<_> = sources.iter().map(Source::name).collect();
    let mut logs = Logs::read(sources, &request)?;
    for (channel, (name, unit)) in logs.names.iter().zip(&logs.units).enumerate() {
        if units_differ(unit, observed.unit(channel)) {
            log::warn!("`{name}` is in {unit}, and the bundle takes it as {}", observed.unit(channel));
        }
    }
    if logs.gaps.count > 0 {
        let (count, ticks) = (logs.gaps.count, logs.gaps.ticks);
        log::warn!("the times have {count} gap(s), of {ticks} tick(s) in all; `sbfm convert` lists them");
    }
    forget_unbelieved(&mut logs.episodes, manifest).with_context(|| format!("in {}", shown.join(", ")))?;
    Ok(logs)
}

impl Logs {
    /// Reads the logs that baselines learn from, if any are given, to be scored on these.
    pub fn training(
        &self,
        paths: &[PathBuf],
        manifest: &Manifest,
        request: &Request,
    ) -> Result<Option<Self>> {
        let train = (!paths.is_empty()).then(|| read_for(paths, manifest, request)).transpose()?;
        let period_s = train.as_ref().and_then(|train| train.period_s);
        if let Some(period_s) = period_s.filter(|&period_s| self.has_another_period(period_s)) {
            bail!(
                "the rows of --train are {} apart, unlike the scored ones; bring all to one period with --resample",
                show_duration(period_s)
            );
        }
        Ok(train)
    }

    /// Refuses rows at another period than the bundle was trained for, or warns of them.
    pub fn review_period(&self, config: &Config, manifest: &Manifest, purpose: Purpose) -> Result<()> {
        let departure = Departure::of_logs(config, manifest.trained.period_s, self.period_s);
        departure.map_or(Ok(()), |departure| departure.review(purpose))
    }
}

/// A few wild samples are a sensor's faults, but mostly wild ones are the wrong units.
fn forget_unbelieved(episodes: &mut [Array2<f32>], manifest: &Manifest) -> Result<()> {
    let (observed, glitch_ticks) = (&manifest.observation, manifest.max_gap_ticks());
    for (channel, name) in observed.names.iter().enumerate() {
        let (mut given, mut wild, mut lasting) = (0, 0, 0);
        for episode in episodes.iter_mut() {
            for column in episode.slice_mut(s![.., channel..;observed.names.len()]).columns_mut() {
                given += column.iter().filter(|value| value.is_finite()).count();
                let [own_wild, own_lasting] = screen(column, observed, channel, glitch_ticks);
                (wild, lasting) = (wild + own_wild, lasting + own_lasting);
            }
        }
        if let Some(plausible) =
            manifest.trained.plausible_range(observed, channel).filter(|_| !observed.is_relative(channel))
        {
            let columns = episodes.iter_mut().map(|episode| episode.column_mut(channel));
            let glitches: usize =
                columns.map(|column| forget_glitches(column, &plausible, glitch_ticks)).sum();
            if glitches > 0 {
                log::warn!(
                    "{glitches} sample(s) of `{name}` leave {plausible:?} only briefly, and count as missing"
                );
            }
        }
        let (range, unit) = (observed.sample_range(channel), observed.unit(channel));
        let fault = format!(
            "{wild} of {given} samples of `{name}` are outside what the bundle takes ({range:?} {unit})"
        );
        ensure!(2 * wild <= given, "{fault}; scale them to its units");
        if wild > 0 {
            log::warn!("{fault}, and count as missing");
        }
        if lasting > 0 {
            log::warn!(
                "{lasting} of them last too long to be glitches, so forecasts of them are scored against the limit"
            );
        }
    }
    Ok(())
}

/// Makes each run of up to `glitch_ticks` unbelieved samples NaN. A longer one is where the plant went, and the scores
/// must not pass over it: its samples are put just past the limit, which the model still takes as missing. Returns how
/// many were not believed, and how many of those lasted.
fn screen(
    mut column: ArrayViewMut1<f32>,
    observed: &Channels,
    channel: usize,
    glitch_ticks: usize,
) -> [usize; 2] {
    let (min, max) = observed.sample_range(channel).into_inner();
    let is_wild = |value: &f32| value.is_finite() && observed.believed(channel, *value).is_nan();
    let (mut tick, mut counts) = (0, [0, 0]);
    while tick < column.len() {
        let run = (tick..column.len()).take_while(|&tick| is_wild(&column[tick])).count();
        let lasts = run > glitch_ticks;
        for tick in tick..tick + run {
            column[tick] = if lasts { column[tick].clamp(min.next_down(), max.next_up()) } else { f32::NAN };
        }
        (tick, counts) = (tick + run + 1, [counts[0] + run, counts[1] + if lasts { run } else { 0 }]);
    }
    counts
}

/// Makes each run of up to `glitch_ticks` implausible samples NaN, and counts those.
fn forget_glitches(
    mut column: ArrayViewMut1<f32>,
    plausible: &RangeInclusive<f32>,
    glitch_ticks: usize,
) -> usize {
    let (mut tick, mut count) = (0, 0);
    while tick < column.len() {
        let is_wild = |value: f32| value.is_finite() && !plausible.contains(&value);
        let run = (tick..column.len()).take_while(|&tick| is_wild(column[tick])).count();
        if run <= glitch_ticks {
            column.slice_mut(s![tick..tick + run]).fill(f32::NAN);
            count += run;
        }
        tick += run + 1;
    }
    count
}
