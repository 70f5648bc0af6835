//! Works out the [`MoreStatistic`]s from the particles.

use crate::{
    math::summary::Between,
    spec::{Spec, terms::MoreStatistic},
};

pub struct MoreStatistics {
    statistics: Vec<MoreStatistic>,
    channels: usize,
    horizon: usize,
    /// One value of every particle, in order.
    sorted: Vec<f32>,
    /// For the chances above and below: how many particles have passed the limit by each step.
    passed: [Vec<f32>; 2],
}

impl MoreStatistics {
    pub fn new(spec: &Spec) -> Self {
        let ([particles, horizon, channels], statistics) =
            (spec.particle_shape(), spec.terms.more_statistics.clone());
        let passed = [(); 2].map(|()| vec![f32::NAN; horizon + 1]);
        Self { statistics, channels, horizon, sorted: vec![f32::NAN; particles], passed }
    }

    /// Writes the last values of each cell of `rows`, which is [`steps`, channels, all statistics]. The steps before
    /// `next_step` are past.
    pub fn write(
        &mut self,
        particles: &[f32],
        next_step: usize,
        steps: impl Iterator<Item = usize> + Clone,
        rows: &mut [f32],
        width: usize,
    ) {
        let Self { statistics, channels, horizon, sorted, passed } = self;
        let (paths, first) = (particles.chunks_exact(*horizon * *channels), width - statistics.len());
        let (count, until) = (paths.len(), steps.clone().max().map_or(0, |last| last + 1));
        for channel in (0..*channels).filter(|_| !statistics.is_empty()) {
            for statistic in &*statistics {
                let (passed, limit, sign) = match statistic {
                    MoreStatistic::Quantile(_) => continue,
                    MoreStatistic::Above(limits) => (&mut passed[0], limits[channel], 1.0),
                    MoreStatistic::Below(limits) => (&mut passed[1], limits[channel], -1.0),
                };
                passed.fill(0.0);
                for path in paths.clone() {
                    let mut values = path[channel..].iter().step_by(*channels).take(until).skip(next_step);
                    let first = values.position(|value| sign * (value - limit) > 0.0);
                    passed[first.map_or(until, |first| next_step + first)] += 1.0;
                }
                (1..until).for_each(|step| passed[step] += passed[step - 1]);
            }
            for (row, step) in steps.clone().enumerate() {
                if let MoreStatistic::Quantile(_) = statistics[0] {
                    sorted
                        .iter_mut()
                        .zip(paths.clone())
                        .for_each(|(value, path)| *value = path[step * *channels + channel]);
                    sorted[..count].sort_unstable_by(f32::total_cmp);
                }
                for (out, statistic) in
                    rows[(row * *channels + channel) * width + first..].iter_mut().zip(&*statistics)
                {
                    *out = match statistic {
                        MoreStatistic::Quantile(share) => Between::new(*share, count).of(sorted),
                        MoreStatistic::Above(_) => passed[0][step] / count as f32,
                        MoreStatistic::Below(_) => passed[1][step] / count as f32,
                    };
                }
            }
        }
    }
}
