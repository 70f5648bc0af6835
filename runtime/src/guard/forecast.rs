//! The values that go with each answer, kept for as long as their plan is the current one.

use std::ops::Range;

use sbfm_wire::{Encoding, Statistic};

use crate::{controller::Controller, setup::Setup};

pub struct Forecasts {
    /// A row for each age of the plan, as the bench will read it.
    pub rows: Vec<f32>,
    /// For each age and lead, its step of the particles.
    steps: Vec<usize>,
    channels: usize,
    statistics: Vec<Statistic>,
    /// The next plan's, until they are known to be finite.
    drafted: Vec<f32>,
    ages: Range<u32>,
    encoding: Encoding,
}

impl Forecasts {
    pub fn new(setup: &Setup) -> Self {
        let (terms, planning) = (&setup.terms, &setup.config.planning);
        let (channels, ages) =
            (terms.forecast_channels.len(), planning.worker_ticks.into()..planning.life_ticks());
        let steps =
            ages.clone().flat_map(|age| terms.leads.iter().map(move |&lead| age + u32::from(lead) - 1));
        let steps: Vec<_> = steps.map(|step| step as usize).collect();
        let statistics: Vec<_> = terms.statistics.iter().collect();
        let rows = vec![f32::NAN; steps.len() * channels * statistics.len()];
        Self {
            drafted: rows.clone(),
            rows,
            steps,
            channels,
            statistics,
            ages,
            encoding: terms.answer_encoding,
        }
    }

    /// Takes the controller's, unless one is not finite, as a value too large for f16 is not. The
    /// endpoints are those of the particle whose values start at `offset`.
    pub fn adopt(&mut self, controller: &Controller, offset: usize) -> bool {
        let (channels, count) = (self.channels, self.statistics.len());
        for (place, &statistic) in self.statistics.iter().enumerate() {
            let source = match statistic {
                Statistic::EndpointMean => &controller.endpoints().0[offset..],
                Statistic::EndpointVariance => &controller.endpoints().1[offset..],
                _ => controller.summary().row(statistic),
            };
            for (row, step) in self.steps.iter().enumerate() {
                let answers = self.drafted[row * channels * count..].chunks_exact_mut(count);
                answers
                    .zip(&source[step * channels..][..channels])
                    .for_each(|(answer, &value)| answer[place] = value);
            }
        }
        if self.encoding != Encoding::F32 {
            self.drafted.iter_mut().for_each(|value| *value = self.encoding.rounded(*value));
        }
        // No early exit, so that this loop is vectorised.
        let is_finite = self.drafted.iter().fold(true, |all, value| all & value.is_finite());
        if is_finite {
            std::mem::swap(&mut self.rows, &mut self.drafted);
        }
        is_finite
    }

    /// `None` once a newer plan should have come.
    pub fn at_age(&self, age: u32) -> Option<&[f32]> {
        let width = self.rows.len() / self.ages.len();
        self.ages.contains(&age).then(|| &self.rows[(age - self.ages.start) as usize * width..][..width])
    }
}
