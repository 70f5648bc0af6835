//! Scores the few numbers that cross the wire against the samples that follow them.

use std::collections::VecDeque;

use sbfm_core::spec::{limits::MAX_PENDING_TICKS, manifest::Manifest, terms::Terms};
use sbfm_wire::Statistic;

use super::{Scores, Sums};

const MEAN_COUNT: usize = 0;
const MEAN_SQUARES: usize = 1;
const PERSISTENCE_SQUARES: usize = 2;
const QUANTILE_COUNT: usize = 3;
const PINBALL: usize = 4;
const BAND_COUNT: usize = 5;
const INSIDE: usize = 6;
const BAND_SHARE: f64 = 0.9;

type ByTick = VecDeque<(u32, Vec<f32>)>;

#[derive(Default)]
pub struct WireScore {
    leads: Vec<u32>,
    statistics: Vec<Statistic>,
    /// The values for each lead and channel, of which `statistics` are the first.
    width: usize,
    /// For each forecast channel, the observed one that it foretells.
    truth_channels: Vec<Option<usize>>,
    /// A forecast is scored once it is this old, when all its truths have come.
    settle_ticks: u32,
    samples: ByTick,
    forecasts: ByTick,
    sums: Sums<7>,
}

impl WireScore {
    pub fn new(terms: &Terms, manifest: &Manifest) -> Self {
        let leads: Vec<u32> = terms.leads.iter().map(|&lead| lead.into()).collect();
        Self {
            settle_ticks: leads.iter().copied().fold(terms.latency_ticks.into(), u32::max)
                + MAX_PENDING_TICKS as u32,
            leads,
            statistics: terms.statistics.iter().collect(),
            width: terms.statistic_count(),
            truth_channels: crate::forecaster::truth_channels(manifest),
            ..Self::default()
        }
    }

    pub fn begin_episode(&mut self) {
        self.settle(u32::MAX);
        self.sums.next_episode();
    }

    /// Samples and forecasts each come in order of their ticks.
    pub fn sample(&mut self, tick: u32, values: &[f32]) {
        self.samples.push_back((tick, values.to_vec()));
        self.settle(tick.saturating_sub(self.settle_ticks));
    }

    pub fn forecast(&mut self, tick: u32, values: Vec<f32>) {
        self.forecasts.push_back((tick, values));
    }

    pub fn scores(&mut self) -> Scores {
        self.settle(u32::MAX);
        let (mut scores, sums) = (Scores::new(), &self.sums);
        sums.report(&mut scores, "rmse", |sum| (sum[MEAN_SQUARES] / sum[MEAN_COUNT]).sqrt());
        sums.report(&mut scores, "persistence_rmse", |sum| {
            (sum[PERSISTENCE_SQUARES] / sum[MEAN_COUNT]).sqrt()
        });
        sums.report(&mut scores, "pinball", |sum| sum[PINBALL] / sum[QUANTILE_COUNT]);
        sums.report(&mut scores, "coverage_90", |sum| sum[INSIDE] / sum[BAND_COUNT]);
        sums.report(&mut scores, "coverage_error", |sum| (sum[INSIDE] / sum[BAND_COUNT] - BAND_SHARE).abs());
        scores
    }

    /// Scores and forgets everything from before `tick`.
    fn settle(&mut self, tick: u32) {
        while let Some((made, values)) = self.forecasts.pop_front_if(|(made, _)| *made < tick) {
            self.score(made, &values);
        }
        while self.samples.pop_front_if(|(taken, _)| *taken < tick).is_some() {}
    }

    fn score(&mut self, made: u32, values: &[f32]) {
        let samples = &self.samples;
        let observed = |tick: u32, channel: usize| {
            let index = samples.binary_search_by_key(&tick, |&(tick, _)| tick).ok()?;
            Some(f64::from(samples[index].1[channel])).filter(|value| value.is_finite())
        };
        let cells = self
            .leads
            .iter()
            .flat_map(|&lead| self.truth_channels.iter().map(move |&channel| (lead, channel)));
        for ((lead, channel), values) in cells.zip(values.chunks(self.width.max(1))) {
            let pair = channel.and_then(|channel| {
                observed(made, channel).zip(observed(made.saturating_add(lead), channel))
            });
            let Some((last, truth)) = pair.filter(|_| !values[0].is_nan()) else { continue };
            let sums = self.sums.current();
            let error = |statistic| {
                Some(truth - f64::from(values[self.statistics.iter().position(|&sent| sent == statistic)?]))
            };
            if let Some(error) = error(Statistic::Mean) {
                sums[MEAN_COUNT] += 1.0;
                sums[MEAN_SQUARES] += error * error;
                sums[PERSISTENCE_SQUARES] += (truth - last).powi(2);
            }
            for (statistic, share) in [(Statistic::Q05, 0.05), (Statistic::Q50, 0.5), (Statistic::Q95, 0.95)]
            {
                if let Some(error) = error(statistic) {
                    sums[QUANTILE_COUNT] += 1.0;
                    sums[PINBALL] += (share * error).max((share - 1.0) * error);
                }
            }
            if let Some((above_low, above_high)) = error(Statistic::Q05).zip(error(Statistic::Q95)) {
                sums[BAND_COUNT] += 1.0;
                sums[INSIDE] += f64::from(above_low >= 0.0 && above_high <= 0.0);
            }
        }
    }
}
