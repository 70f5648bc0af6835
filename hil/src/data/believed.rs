//! Logs as a bundle observes them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ndarray::{Array2, s};
use sbfm_runtime::bundle::Channels;

use super::{Logs, Request, names::units_differ};

/// One file's episodes of [ticks, O], with no options.
pub fn read(path: &Path, observed: &Channels) -> Result<Vec<Array2<f32>>> {
    Ok(read_for(&[path], observed, &Request::default())?.episodes)
}

/// The bundle's channels, with NaN for a sample that is missing or that it does not believe.
pub fn read_for(paths: &[impl AsRef<Path>], observed: &Channels, request: &Request) -> Result<Logs> {
    ensure!(observed.images.is_empty(), "a bundle that sees images cannot be run on a file");
    let request =
        Request { channels: observed.names.clone(), shape: observed.shape.clone(), ..request.clone() };
    let mut logs = Logs::read(paths, &request)?;
    for (channel, (name, unit)) in logs.names.iter().zip(&logs.units).enumerate() {
        if units_differ(unit, observed.unit(channel)) {
            log::warn!("`{name}` is in {unit}, and the bundle takes it as {}", observed.unit(channel));
        }
    }
    if logs.gaps.count > 0 {
        let (count, ticks) = (logs.gaps.count, logs.gaps.ticks);
        log::warn!("the times have {count} gap(s), of {ticks} tick(s) in all; `sbfm convert` lists them");
    }
    let shown: Vec<_> = paths.iter().map(|path| path.as_ref().display().to_string()).collect();
    forget_unbelieved(&mut logs.episodes, observed).with_context(|| format!("in {}", shown.join(", ")))?;
    Ok(logs)
}

/// A few wild samples are a sensor's faults, but mostly wild ones are the wrong units.
fn forget_unbelieved(episodes: &mut [Array2<f32>], observed: &Channels) -> Result<()> {
    for (channel, name) in observed.names.iter().enumerate() {
        let (mut given, mut wild) = (0, 0);
        for value in episodes
            .iter_mut()
            .flat_map(|episode| episode.slice_mut(s![.., channel..;observed.names.len()]))
            .filter(|value| value.is_finite())
        {
            *value = observed.believed(channel, *value);
            (given, wild) = (given + 1, wild + usize::from(value.is_nan()));
        }
        let (range, unit) = (observed.range(channel), observed.unit(channel));
        let fault = format!(
            "{wild} of {given} samples of `{name}` are outside what the bundle takes ({range:?} {unit})"
        );
        ensure!(2 * wild <= given, "{fault}; scale them to its units");
        if wild > 0 {
            log::warn!("{fault}, and count as missing");
        }
    }
    Ok(())
}
