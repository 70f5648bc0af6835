//! The mean and the 5, 50 and 95 % quantiles of the particles, at every step and channel.

use sbfm_wire::Statistic;

use crate::sort::{BlockVisitor, ColumnSorter, Row, WIDTH};

const QUANTILES: [f64; 3] = [0.05, 0.5, 0.95];

/// A quantile as a point between two ranks. It lies at rank p·(N + 1), which leaves the share p of new
/// draws below it; the more usual p·(N − 1) + 1 makes a "90 %" band of 20 particles cover 81 %.
#[derive(Clone, Copy)]
pub(crate) struct Between {
    pub below: usize,
    pub above: usize,
    pub weight: f32,
}

impl Between {
    fn new(share: f64, particles: usize) -> Self {
        let rank = (share * (particles + 1) as f64 - 1.0).clamp(0.0, (particles - 1) as f64);
        Self { below: rank.floor() as usize, above: rank.ceil() as usize, weight: rank.fract() as f32 }
    }
}

pub(crate) fn quantiles(particles: usize) -> [Between; 3] {
    QUANTILES.map(|share| Between::new(share, particles))
}

/// Those of [`Statistic::OF_PARTICLES`], then the lowest and the highest particle.
pub const ROWS: usize = 6;

/// Each row has a value for every step and channel, padded to whole blocks.
struct Rows {
    quantiles: [Between; 3],
    /// In the order of [`Statistic::OF_PARTICLES`].
    statistics: [Vec<f32>; 4],
    lowest: Vec<f32>,
    highest: Vec<f32>,
}

impl BlockVisitor for Rows {
    #[inline(always)]
    fn unsorted(&mut self, first: usize, rows: &[Row]) {
        let mut mean = [0.0; WIDTH];
        let share = 1.0 / rows.len() as f32;
        for row in rows {
            mean.iter_mut().zip(row.0).for_each(|(mean, value)| *mean += value * share);
        }
        self.statistics[0][first..][..WIDTH].copy_from_slice(&mean);
    }

    #[inline(always)]
    fn sorted(&mut self, first: usize, rows: &[Row]) {
        for (out, at) in self.statistics[1..].iter_mut().zip(self.quantiles) {
            let pairs = rows[at.below].0.iter().zip(&rows[at.above].0);
            for (out, (below, above)) in out[first..][..WIDTH].iter_mut().zip(pairs) {
                *out = below + (above - below) * at.weight;
            }
        }
        self.lowest[first..][..WIDTH].copy_from_slice(&rows[0].0);
        self.highest[first..][..WIDTH].copy_from_slice(&rows[rows.len() - 1].0);
    }
}

pub struct Summary {
    sorter: ColumnSorter,
    columns: usize,
    rows: Rows,
    /// One particle is its own summary, and the first row stands for all.
    is_single: bool,
}

impl Summary {
    /// `columns` is steps × channels.
    pub fn new(particles: usize, columns: usize) -> Self {
        let quantiles = quantiles(particles);
        let ranks = quantiles.iter().flat_map(|at| [at.below, at.above]).chain([0, particles - 1]);
        let row = || vec![0.0; columns.next_multiple_of(WIDTH)];
        let rows =
            Rows { quantiles, statistics: [row(), row(), row(), row()], lowest: row(), highest: row() };
        Self {
            sorter: ColumnSorter::new(particles).only_ranks(ranks),
            columns,
            rows,
            is_single: particles == 1,
        }
    }

    /// `particles` is [N, columns]. A column with a non-finite value gets a non-finite mean.
    pub fn update(&mut self, particles: &[f32]) {
        if self.is_single {
            return self.rows.statistics[0][..self.columns].copy_from_slice(particles);
        }
        self.sorter.visit(particles, self.columns, &mut self.rows);
    }

    /// As `update`, from the [`ROWS`] that an engine has made.
    pub fn adopt(&mut self, rows: &[f32]) {
        let Rows { statistics, lowest, highest, .. } = &mut self.rows;
        for (kept, row) in statistics.iter_mut().chain([lowest, highest]).zip(rows.chunks(self.columns)) {
            kept[..row.len()].copy_from_slice(row);
        }
    }

    /// [H, D]
    pub fn row(&self, statistic: Statistic) -> &[f32] {
        &self.rows.statistics[if self.is_single { 0 } else { statistic as usize }][..self.columns]
    }

    /// The smallest and the largest particle, each [H, D].
    pub fn extremes(&self) -> (&[f32], &[f32]) {
        if self.is_single {
            return [self.row(Statistic::Mean); 2].into();
        }
        (&self.rows.lowest[..self.columns], &self.rows.highest[..self.columns])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::noise::{Noise, Purpose};

    #[test]
    fn twenty_particles_give_the_textbook_ranks() {
        let mut summary = Summary::new(20, 1);
        summary.update(&(0..20).map(|index| (index * 7 % 20 + 1) as f32).collect::<Vec<_>>());
        for (statistic, expected) in Statistic::OF_PARTICLES.into_iter().zip([10.5, 1.05, 10.5, 19.95]) {
            assert!((summary.row(statistic)[0] - expected).abs() < 1e-5, "{statistic:?}");
        }
    }

    #[test]
    fn a_nan_shows_in_the_mean() {
        let mut summary = Summary::new(3, 2);
        summary.update(&[1.0, 1.0, 2.0, f32::NAN, 3.0, 3.0]);
        assert!(summary.row(Statistic::Mean)[0].is_finite() && summary.row(Statistic::Mean)[1].is_nan());
    }

    proptest! {
        #[test]
        fn the_network_agrees_with_a_plain_sort(particles in 1usize..300, columns in 1usize..80, seed: u64) {
            let mut values = vec![0.0; particles * columns];
            Noise::new(seed).fill(Purpose::Check, 0, 0, &mut values);
            let mut summary = Summary::new(particles, columns);
            summary.update(&values);
            for column in 0..columns {
                let mut sorted: Vec<_> = values[column..].iter().step_by(columns).copied().collect();
                sorted.sort_by(f32::total_cmp);
                let quantiles = QUANTILES.map(|share| Between::new(share, particles));
                let quantiles = quantiles.map(|at| sorted[at.below] * (1.0 - at.weight) + sorted[at.above] * at.weight);
                let expected = [sorted.iter().sum::<f32>() / particles as f32].into_iter().chain(quantiles);
                for (statistic, expected) in Statistic::OF_PARTICLES.into_iter().zip(expected) {
                    prop_assert!((summary.row(statistic)[column] - expected).abs() < 1e-5);
                }
                let (lowest, highest) = summary.extremes();
                prop_assert_eq!((lowest[column], highest[column]), (sorted[0], sorted[particles - 1]));
            }
        }
    }
}
