//! What the correction reads of the context: a few levels, and the changes between ever older stretches of it.

use std::ops::Range;

/// The context is cut into about so many stretches.
const STRETCHES: usize = 32;
/// The most channels beside its own that a channel's correction reads.
const MOST_OTHERS: usize = 6;

pub const MOST_FEATURES: usize = 64;

/// The features of one channel, at any point of its grid.
///
/// First come the newest samples of the channel and of its neighbours in the list, and then the neighbours' last
/// changes. The channel's own changes follow from the newest to the oldest, so that a young episode has a first part
/// of the list.
pub struct Features {
    /// The observed channels that are read. The first is the channel itself.
    sources: Vec<usize>,
    /// The channel's own stretches, in ticks before the newest. Near ones are short.
    stretches: Vec<Range<usize>>,
}

impl Features {
    pub fn new(channel: usize, observed_channels: usize, history: usize) -> Self {
        let mut sources: Vec<_> = (0..observed_channels).collect();
        sources.sort_by_key(|source| source.abs_diff(channel));
        sources.truncate(1 + MOST_OTHERS);
        let after =
            |last: &Range<usize>| Some(last.end..last.end + last.end.min(history.div_ceil(STRETCHES)));
        let stretches = std::iter::successors(Some(0..1), after).take_while(|it| it.end <= history);
        let stretches = stretches.take(MOST_FEATURES - 2 * MOST_OTHERS).collect();
        Self { sources, stretches }
    }

    /// Counts the features at the front that are levels. The others are changes, whose mean is zero.
    pub fn levels(&self) -> usize {
        self.sources.len()
    }

    pub fn len(&self) -> usize {
        self.known_after(usize::MAX)
    }

    /// Counts the features that an episode has after so many ticks.
    pub fn known_after(&self, ticks: usize) -> usize {
        match self.stretches.partition_point(|stretch| stretch.end <= ticks) {
            0 => 0,
            1 => self.levels(),
            stretches => 2 * self.levels() + stretches - 2,
        }
    }

    /// Writes the features of the point whose channels start at `first`, in a window of rows that are `width` wide.
    pub fn read(&self, window: &[f32], width: usize, first: usize, out: &mut [f32]) {
        let at = |source: usize, back: usize| window[window.len() - (back + 1) * width + first + source];
        let (levels, changes) = out.split_at_mut(self.levels());
        levels.iter_mut().zip(&self.sources).for_each(|(level, &source)| *level = at(source, 0));
        let mut changes = changes.iter_mut();
        for (&source, change) in self.sources[1..].iter().zip(&mut changes) {
            *change = at(source, 1) - at(source, 0);
        }
        let mut newer = levels[0];
        for (stretch, change) in self.stretches[1..].iter().zip(changes) {
            let rows = &window[window.len() - stretch.end * width..window.len() - stretch.start * width];
            let sum: f32 = match width {
                1 => rows.iter().sum(),
                _ => rows[first + self.sources[0]..].iter().step_by(width).sum(),
            };
            let mean = sum / stretch.len() as f32;
            *change = mean - std::mem::replace(&mut newer, mean);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_young_episode_has_the_features_at_the_front() {
        let features = Features::new(1, 2, 3);
        let mut found = vec![0.0; features.len()];
        features.read(&[1.0, 10.0, 2.0, 30.0, 4.0, 70.0], 2, 0, &mut found);
        assert_eq!(found, [70.0, 4.0, -2.0, -40.0, -20.0]);
        assert_eq!([0, 1, 2, 3, 9].map(|ticks| features.known_after(ticks)), [0, 2, 4, 5, 5]);
        assert_eq!([1, 256].map(|history| Features::new(0, 1, history).len()), [1, 35]);
    }
}
