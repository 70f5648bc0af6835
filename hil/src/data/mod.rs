//! Users' data files in, and NumPy archives out.

mod episode_file;
mod npz_writer;
mod numbers;
mod numpy;
mod particle_file;
mod table;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ndarray::{Array2, s};
use sbfm_runtime::{bundle::Channels, files, limits};

pub use self::{episode_file::EpisodeFile, npz_writer::NpzWriter, particle_file::ParticleFile};

/// Episodes of [ticks, channels], with NaN for a sample that is missing or that the bundle does not
/// believe. The extension gives the format, and anything but `.npy` and `.npz` is a text table.
pub fn read(path: &Path, observed: &Channels) -> Result<Vec<Array2<f32>>> {
    ensure!(observed.images.is_empty(), "a bundle that sees images cannot be run on a file");
    let channels = &observed.names;
    let bytes = files::read_at_most(path, limits::MAX_DATA_BYTES)?;
    let parse = || {
        let mut episodes = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "npy" => numpy::from_npy(&bytes, observed)?,
            Some(extension) if extension == "npz" => numpy::from_npz(&bytes, observed)?,
            _ if !observed.shape.is_empty() => bail!("a table cannot hold fields; save them as .npy"),
            _ => table::read(&files::decode_text(&bytes), channels)?,
        };
        ensure!(episodes.iter().flatten().any(|value| value.is_finite()), "it holds no samples");
        forget_unbelieved(&mut episodes, observed)?;
        Ok(episodes)
    };
    parse().with_context(|| format!("in {}", path.display()))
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

/// Which of `names` is `wanted`. An exact match wins; otherwise case, spacing and a unit in brackets
/// do not matter.
fn find_name(names: &[String], wanted: &str) -> Result<Option<usize>> {
    let plain = |name: &str| {
        name.chars()
            .filter(|letter| letter.is_alphanumeric())
            .flat_map(char::to_lowercase)
            .collect::<String>()
    };
    let without_unit = |name: &str| plain(name.split(['(', '[']).next().unwrap_or(name));
    let tests: [&dyn Fn(&str) -> bool; 3] =
        [&|name| name == wanted, &|name| plain(name) == plain(wanted), &|name| {
            without_unit(name) == plain(wanted)
        }];
    for test in tests.into_iter().take(if plain(wanted).is_empty() { 1 } else { 3 }) {
        let found: Vec<_> = (0..names.len()).filter(|&index| test(&names[index])).collect();
        ensure!(found.len() < 2, "`{wanted}` is there {} times; rename all but one", found.len());
        if let [index] = found[..] {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

/// Where each of `channels` is among `names`, if all are.
fn find_all(names: &[String], channels: &[String]) -> Result<Option<Vec<usize>>> {
    channels.iter().map(|channel| find_name(names, channel)).collect()
}
