//! The values that go with each answer, kept for as long as their plan is the current one.

use std::ops::Range;

use sbfm_adaptation::blank;
use sbfm_wire::{Encoding, Statistic};

use super::more::MoreStatistics;
use crate::{
    math::summary::ROWS,
    spec::{
        Spec,
        terms::{F16_MIN_NORMAL, f16_step},
    },
    tick::controller::Proposal,
};

/// The fewest particles whose spread is judged, since fewer may lie close together by chance.
const LEAST_SPREAD_PARTICLES: usize = 8;
/// Particles that are closer than this share of their value differ only by rounding, and have no spread to lose.
const ROUNDING_SHARE: f32 = 32.0 * f32::EPSILON;

/// Whether every value is finite. It has no early exit, so that the loop is vectorised.
pub fn are_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |all, value| all & value.is_finite())
}

pub struct Forecasts {
    /// A row for each age of the plan, as the bench will read it.
    pub rows: Vec<f32>,
    /// For each age and lead, its step of the particles.
    steps: Vec<usize>,
    channels: usize,
    statistics: Vec<Statistic>,
    more: MoreStatistics,
    /// The values for each lead and channel.
    width: usize,
    /// The next plan's rows, until they are known to be finite.
    drafted: Vec<f32>,
    ages: Range<u32>,
    encoding: Encoding,
    /// The channels whose size the bundle does not state, so that f16 could not be checked for them at load.
    unscaled: Vec<usize>,
    /// The places in a particle whose spread f16 must resolve: the forecasts that are sent in it, and the next
    /// samples that will come in it.
    resolved: Vec<usize>,
}

impl Forecasts {
    pub fn new(spec: &Spec) -> Self {
        let (terms, planning) = (&spec.terms, &spec.config.planning);
        let (channels, ages) =
            (terms.forecast_channels.len(), planning.worker_ticks.into()..planning.life_ticks());
        let steps =
            ages.clone().flat_map(|age| terms.leads.iter().map(move |&lead| age + u32::from(lead) - 1));
        let steps: Vec<_> = steps.map(|step| step as usize).collect();
        let statistics: Vec<_> = terms.statistics.iter().collect();
        let rows = vec![f32::NAN; steps.len() * channels * terms.statistic_count()];
        let sent = (0..channels).filter(|channel| !terms.actions.contains(channel));
        let sent = sent.flat_map(|channel| steps.iter().map(move |step| step * channels + channel));
        let sent = sent.filter(|_| terms.answer_encoding == Encoding::F16 && terms.statistic_count() > 0);
        let observed = spec.manifest.forecasts_of_observed().into_iter().flatten();
        Self {
            resolved: sent.chain(observed.filter(|_| terms.observation_encoding == Encoding::F16)).collect(),
            drafted: rows.clone(),
            rows,
            steps,
            channels,
            statistics,
            more: MoreStatistics::new(spec),
            width: terms.statistic_count(),
            ages,
            encoding: terms.answer_encoding,
            unscaled: (0..channels)
                .filter(|&channel| !spec.manifest.particle.is_normalised(channel))
                .collect(),
        }
    }

    /// Takes a proposal's forecasts, `lag` steps late, and returns whether the encoding can carry them. The endpoints
    /// are those of the particle whose values start at `offset`.
    pub fn adopt(&mut self, proposal: &Proposal, offset: usize, lag: usize) -> bool {
        // The model's own particles count too, since a correction that widens them may be withdrawn at any time.
        let summaries = [proposal.summary.rows(), proposal.rows];
        if proposal.count >= LEAST_SPREAD_PARTICLES && summaries.into_iter().any(|it| self.is_too_narrow(it))
        {
            return false;
        }
        let (channels, count) = (self.channels, self.width);
        for (place, &statistic) in self.statistics.iter().enumerate() {
            let source = match statistic {
                Statistic::EndpointMean => &proposal.endpoint_means[offset..],
                Statistic::EndpointVariance => &proposal.endpoint_variances[offset..],
                _ => proposal.rows[statistic as usize],
            };
            for (row, step) in self.steps.iter().enumerate() {
                let answers = self.drafted[row * channels * count..].chunks_exact_mut(count);
                answers
                    .zip(&source[step.saturating_sub(lag) * channels..][..channels])
                    .for_each(|(answer, &value)| answer[place] = value);
            }
        }
        let leads = (self.steps.len() / self.ages.len()).max(1);
        let by_age = self.steps.chunks(leads).zip(self.drafted.chunks_mut((leads * channels * count).max(1)));
        for (age, (steps, rows)) in self.ages.clone().zip(by_age) {
            let steps = steps.iter().map(|step| step.saturating_sub(lag));
            self.more.write(proposal.particles, (age as usize).saturating_sub(lag), steps, rows, count);
        }
        blank(&mut self.drafted, proposal.blind, count, 0.0);
        if self.encoding != Encoding::F32 {
            if self.unscaled.iter().any(|&channel| self.is_too_small(channel)) {
                return false;
            }
            self.drafted.iter_mut().for_each(|value| *value = self.encoding.rounded(*value));
        }
        let is_finite = are_finite(&self.drafted);
        if is_finite {
            blank(&mut self.drafted, proposal.blind, count, f32::NAN);
            std::mem::swap(&mut self.rows, &mut self.drafted);
        }
        is_finite
    }

    /// Whether the particles lie within one step of f16 somewhere that it has to carry them.
    fn is_too_narrow(&self, [.., lowest, highest]: [&[f32]; ROWS]) -> bool {
        self.resolved.iter().any(|&place| {
            let width = highest[place] - lowest[place];
            ROUNDING_SHARE * highest[place].abs() < width && width < f16_step(highest[place])
        })
    }

    /// Whether all of a channel's drafted values lie where f16 loses its digits, and not just one that crosses zero.
    fn is_too_small(&self, channel: usize) -> bool {
        let count = self.width.max(1);
        let values = self.drafted.chunks_exact(count).skip(channel).step_by(self.channels).flatten();
        let largest = values.fold(0.0, |largest: f32, value| largest.max(value.abs()));
        0.0 < largest && largest < F16_MIN_NORMAL
    }

    /// Returns the forecast of a plan of this age, or `None` once a newer plan should have come.
    pub fn at_age(&self, age: u32) -> Option<&[f32]> {
        let width = self.rows.len() / self.ages.len();
        self.ages.contains(&age).then(|| &self.rows[(age - self.ages.start) as usize * width..][..width])
    }
}
