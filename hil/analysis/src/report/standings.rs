//! How each channel stood over time, in a bounded number of points that thin out as the run goes on.

use sbfm_core::adaptation::Standing;
use serde::Serialize;

const MOST_POINTS: usize = 256;

#[derive(Default, Serialize)]
pub struct Standings(Vec<Channel>);

#[derive(Serialize)]
struct Channel {
    name: String,
    /// Each has its time in ns. The last is the newest that was heard.
    points: Vec<(u64, Standing)>,
    /// One standing in so many becomes a point.
    #[serde(skip)]
    stride: u64,
    #[serde(skip)]
    heard: u64,
}

impl Standings {
    pub fn new(names: &[String]) -> Self {
        Self(
            names
                .iter()
                .map(|name| Channel { name: name.clone(), points: Vec::new(), stride: 1, heard: 0 })
                .collect(),
        )
    }

    /// Returns the channel's name, unless the bundle has no such channel.
    pub fn add(&mut self, channel: usize, time_ns: u64, standing: Standing) -> Option<&str> {
        let Channel { name, points, stride, heard } = self.0.get_mut(channel)?;
        if !heard.is_multiple_of(*stride) {
            points.pop();
        } else if points.len() == MOST_POINTS {
            (*points, *stride) = (points.iter().skip(1).step_by(2).copied().collect(), 2 * *stride);
        }
        points.push((time_ns, standing));
        *heard += 1;
        Some(name)
    }

    /// Lists each channel's last standing, with its name.
    pub fn last(&self) -> impl Iterator<Item = (String, Standing)> {
        self.0.iter().filter_map(|channel| Some((channel.name.clone(), channel.points.last()?.1)))
    }
}
