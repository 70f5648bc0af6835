//! What a channel list says about the size of a row.

use crate::Error;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Width {
    /// A channel on a grid counts once for each point.
    pub values: usize,
    pub image_bytes: usize,
}

impl Width {
    pub fn of(channel_list: &str) -> Result<Self, Error> {
        let mut width = Self::default();
        for line in channel_list.lines() {
            let (name, unit) = line.split_once('\t').unwrap_or((line, ""));
            let (total, more) = match (shaped(unit), shaped(name)) {
                (Some(("u8", bytes)), _) => (&mut width.image_bytes, bytes),
                (_, grid) => (&mut width.values, grid.map_or(1, |(_, points)| points)),
            };
            *total = total.checked_add(more).ok_or(Error::TooLong)?;
        }
        Ok(width)
    }
}

/// `density[64,64]` gives `density` and 4096.
fn shaped(text: &str) -> Option<(&str, usize)> {
    let (stem, shape) = text.strip_suffix(']')?.rsplit_once('[')?;
    let points = shape.split(',').try_fold(1usize, |points, size| points.checked_mul(size.parse().ok()?))?;
    Some((stem, points))
}
