//! Episodes from NumPy arrays.

use anyhow::{Context, Result, bail};
use ndarray::{Array2, ArrayD, Axis};
use sbfm_runtime::{
    arrays::{self, Archive},
    bundle::Channels,
};

use super::{find_all, find_name};

/// A matrix of one channel with this few columns might be a table and not a list of episodes.
const TABLE_COLUMNS: usize = 16;

pub fn from_npy(bytes: &[u8], observed: &Channels) -> Result<Vec<Array2<f32>>> {
    episodes(arrays::read_npy(bytes)?, observed)
}

/// From `observation`, or an array for each channel, or the only array.
pub fn from_npz(bytes: &[u8], observed: &Channels) -> Result<Vec<Array2<f32>>> {
    let (mut archive, channels) = (Archive::new(bytes)?, &observed.names);
    let names = archive.names();
    let whole = find_name(&names, "observation")?.or((names.len() == 1).then_some(0));
    let array = match (whole, find_all(&names, channels)?) {
        (Some(index), _) => archive.read(&names[index])?,
        (None, Some(found)) => {
            let columns = found.iter().map(|&index| archive.read(&names[index]).map(without_last_unit_axis));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            let views: Vec<_> = columns.iter().map(|column| column.view()).collect();
            ndarray::stack(Axis(columns[0].ndim()), &views).context("the channels' arrays differ in shape")?
        }
        (None, None) => {
            bail!("it has the arrays {names:?}; it needs `observation`, or one for each of {channels:?}")
        }
    };
    episodes(array, observed)
}

fn without_last_unit_axis(array: ArrayD<f32>) -> ArrayD<f32> {
    match *array.shape() {
        [_, .., 1] => array.index_axis(Axis(array.ndim() - 1), 0).to_owned(),
        _ => array,
    }
}

fn episodes(array: ArrayD<f32>, observed: &Channels) -> Result<Vec<Array2<f32>>> {
    let channels = observed.count();
    let flattened =
        array.shape().strip_suffix(&observed.axes()[..]).map(|front| [front, &[channels]].concat());
    let shape = match *flattened.as_deref().unwrap_or(array.shape()) {
        [count, ticks, width] if width == channels => [count, ticks, width],
        [ticks, width] if width == channels => [1, ticks, width],
        [ticks] if channels == 1 => [1, ticks, 1],
        [count, ticks] if channels == 1 && (ticks > TABLE_COLUMNS || count <= ticks) => [count, ticks, 1],
        ref other => bail!(
            "its array has shape {other:?}, and the bundle observes {channels} channel(s); \
             save it as [ticks, {channels}] or [episodes, ticks, {channels}]"
        ),
    };
    let count = if array.is_empty() { 0 } else { shape[0] };
    Ok(array.to_shape(shape)?.outer_iter().take(count).map(|episode| episode.to_owned()).collect())
}
