//! The mean and the 5, 50 and 95 % quantiles of the particles, at every step and channel.

use std::cell::RefCell;

use fearless_simd::{Level, dispatch, f32x16, prelude::*};
use sbfm_wire::Statistic;

use crate::sort::{BlockVisitor, ColumnSorter, Row, WIDTH};

const QUANTILES: [f64; 3] = [0.05, 0.5, 0.95];
const GROUP_PARTICLES: usize = 8;

/// A quantile as a point between two ranks. It lies at rank p·(N + 1), which leaves the share p of new
/// draws below it; the more usual p·(N − 1) + 1 makes a "90 %" band of 20 particles cover 81 %.
#[derive(Clone, Copy)]
pub struct Between {
    pub below: usize,
    pub above: usize,
    pub weight: f32,
}

impl Between {
    pub fn new(share: f64, particles: usize) -> Self {
        let rank = (share * (particles + 1) as f64 - 1.0).clamp(0.0, (particles - 1) as f64);
        Self { below: rank.floor() as usize, above: rank.ceil() as usize, weight: rank.fract() as f32 }
    }

    /// Returns the quantile of values that are in order.
    pub fn of(&self, sorted: &[f32]) -> f32 {
        sorted[self.below] + (sorted[self.above] - sorted[self.below]) * self.weight
    }

    #[inline(always)]
    fn write(&self, sorted: &[Row], out: &mut [f32]) {
        for (out, (below, above)) in
            out.iter_mut().zip(sorted[self.below].0.iter().zip(&sorted[self.above].0))
        {
            *out = below + (above - below) * self.weight;
        }
    }
}

pub fn quantiles(particles: usize) -> [Between; 3] {
    QUANTILES.map(|share| Between::new(share, particles))
}

/// The rows of a summary: those of [`Statistic::OF_PARTICLES`], then the lowest and the highest particle.
pub const ROWS: usize = 6;

/// A summary's rows, each with a value for every step and channel, padded to whole blocks.
struct Rows {
    quantiles: [Between; 3],
    /// The statistics, in the order of [`Statistic::OF_PARTICLES`].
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
            at.write(rows, &mut out[first..][..WIDTH]);
        }
        self.lowest[first..][..WIDTH].copy_from_slice(&rows[0].0);
        self.highest[first..][..WIDTH].copy_from_slice(&rows[rows.len() - 1].0);
    }
}

impl Rows {
    /// Finds the mean and the extremes alone. It takes a few particles at a time, which reads the memory nearly in
    /// order.
    #[inline(always)]
    fn bound<S: Simd>(&mut self, simd: S, particles: &[f32], columns: usize) {
        const LANES: usize = 16;
        let share = 1.0 / (particles.len() / columns) as f32;
        let mut rows = [&mut self.statistics[0], &mut self.lowest, &mut self.highest];
        rows.iter_mut().zip([0.0, f32::INFINITY, f32::NEG_INFINITY]).for_each(|(row, start)| row.fill(start));
        for group in (0..particles.len()).step_by(GROUP_PARTICLES * columns) {
            let end = particles.len().min(group + GROUP_PARTICLES * columns);
            for first in (0..columns).step_by(LANES) {
                let mut kept = [f32x16::splat(simd, 0.0); 3];
                for (kept, row) in kept.iter_mut().zip(&rows) {
                    *kept = f32x16::from_slice(simd, &row[first..][..LANES]);
                }
                let mut at = group + first;
                while at < end {
                    let mut last = [0.0; LANES];
                    let values = particles[at..].first_chunk().unwrap_or_else(|| {
                        last[..particles.len() - at].copy_from_slice(&particles[at..]);
                        &last
                    });
                    let values = f32x16::from_slice(simd, values);
                    kept = [kept[0] + values * share, kept[1].min(values), kept[2].max(values)];
                    at += columns;
                }
                for (kept, row) in kept.iter().zip(&mut rows) {
                    kept.store_slice(&mut row[first..][..LANES]);
                }
            }
        }
    }
}

struct Quantile<'a>(Between, &'a mut [f32]);

impl BlockVisitor for Quantile<'_> {
    #[inline(always)]
    fn sorted(&mut self, first: usize, rows: &[Row]) {
        self.0.write(rows, &mut self.1[first..]);
    }
}

pub struct Summary {
    sorter: RefCell<ColumnSorter>,
    columns: usize,
    rows: Rows,
    /// One particle is its own summary, and the first row stands for all.
    is_single: bool,
    has_quantiles: bool,
}

impl Summary {
    /// Makes room to summarise so many particles, each of `columns` = steps × channels values.
    pub fn new(particles: usize, columns: usize) -> Self {
        let quantiles = quantiles(particles);
        let ranks = quantiles.iter().flat_map(|at| [at.below, at.above]).chain([0, particles - 1]);
        let row = || vec![0.0; columns.next_multiple_of(WIDTH)];
        let rows =
            Rows { quantiles, statistics: [row(), row(), row(), row()], lowest: row(), highest: row() };
        Self {
            sorter: ColumnSorter::new(particles).only_ranks(ranks).into(),
            columns,
            rows,
            is_single: particles == 1,
            has_quantiles: true,
        }
    }

    /// Spares the sort, and leaves the rows of the quantiles NaN. A single particle needs no sort, and keeps them.
    pub fn without_quantiles(mut self) -> Self {
        if self.is_single {
            return self;
        }
        self.rows.statistics[1..].iter_mut().for_each(|row| row.fill(f32::NAN));
        Self { has_quantiles: false, ..self }
    }

    /// Summarises `particles`, which is [N, columns]. A column with a non-finite value gets a non-finite mean.
    pub fn update(&mut self, particles: &[f32]) {
        if self.is_single {
            return self.rows.statistics[0][..self.columns].copy_from_slice(particles);
        }
        if self.has_quantiles {
            return self.sorter.get_mut().visit(particles, self.columns, &mut self.rows);
        }
        dispatch!(Level::new(), simd => self.rows.bound(simd, particles, self.columns));
    }

    /// Writes the median of the `particles` that were last summarised, and sorts them now if that was spared.
    pub fn write_median(&self, particles: &[f32], out: &mut [f32]) {
        if self.has_quantiles {
            return out.copy_from_slice(self.row(Statistic::Q50));
        }
        self.sorter.borrow_mut().visit(particles, self.columns, &mut Quantile(self.rows.quantiles[1], out));
    }

    /// Takes the [`ROWS`] that an engine has made, in place of [`Self::update`].
    pub fn adopt(&mut self, rows: &[f32]) {
        let Rows { statistics, lowest, highest, .. } = &mut self.rows;
        let pairs = statistics.iter_mut().chain([lowest, highest]).zip(rows.chunks(self.columns));
        for (place, (kept, row)) in pairs.enumerate() {
            // A recording then holds the same on every engine.
            if self.has_quantiles || !(1..=QUANTILES.len()).contains(&place) {
                kept[..row.len()].copy_from_slice(row);
            }
        }
    }

    /// Shows one statistic for every step and channel, as [H, D].
    pub fn row(&self, statistic: Statistic) -> &[f32] {
        &self.rows.statistics[if self.is_single { 0 } else { statistic as usize }][..self.columns]
    }

    /// Shows all the [`ROWS`].
    pub fn rows(&self) -> [&[f32]; ROWS] {
        let ([mean, low, median, high], (lowest, highest)) =
            (Statistic::OF_PARTICLES.map(|statistic| self.row(statistic)), self.extremes());
        [mean, low, median, high, lowest, highest]
    }

    /// Shows the smallest and the largest particle, each [H, D].
    pub fn extremes(&self) -> (&[f32], &[f32]) {
        if self.is_single {
            return [self.row(Statistic::Mean); 2].into();
        }
        (&self.rows.lowest[..self.columns], &self.rows.highest[..self.columns])
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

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
    fn an_engines_quantiles_are_taken_only_where_the_host_would_make_them() {
        let rows = |mut summary: Summary| {
            summary.adopt(&[2.5, 1.5, 2.0, 3.5, 1.0, 4.0]);
            assert_eq!(summary.extremes(), (&[1.0][..], &[4.0][..]));
            Statistic::OF_PARTICLES
                .map(|statistic| Some(summary.row(statistic)[0]).filter(|value| !value.is_nan()))
        };
        assert_eq!(rows(Summary::new(20, 1)), [2.5, 1.5, 2.0, 3.5].map(Some));
        assert_eq!(rows(Summary::new(20, 1).without_quantiles()), [Some(2.5), None, None, None]);
    }

    #[test]
    fn a_nan_shows_in_the_mean() {
        for mut summary in [Summary::new(3, 2), Summary::new(3, 2).without_quantiles()] {
            summary.update(&[1.0, 1.0, 2.0, f32::NAN, 3.0, 3.0]);
            assert!(summary.row(Statistic::Mean)[0].is_finite() && summary.row(Statistic::Mean)[1].is_nan());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn the_network_agrees_with_a_plain_sort(particles in 1usize..300, columns in 1usize..80, seed: u64) {
            let mut values = vec![0.0; particles * columns];
            Noise::new(seed).fill(Purpose::Check, 0, 0, &mut values);
            let mut summary = Summary::new(particles, columns);
            summary.update(&values);
            let (mut unsorted, mut median) = (Summary::new(particles, columns).without_quantiles(), vec![0.0; columns]);
            unsorted.update(&values);
            unsorted.write_median(&values, &mut median);
            prop_assert_eq!(unsorted.extremes(), summary.extremes());
            prop_assert_eq!(unsorted.row(Statistic::Mean), summary.row(Statistic::Mean));
            prop_assert_eq!(median, summary.row(Statistic::Q50));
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
