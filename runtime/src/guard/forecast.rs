//! The values that go with each answer, kept for as long as their plan is the current one.

use std::ops::Range;

use sbfm_wire::{Encoding, Statistic};

use crate::{controller::Controller, setup::Setup};

pub struct Forecasts {
    /// A row for each age of the plan, as the bench will read it.
    pub rows: Vec<f32>,
    /// Where each of those values comes from: a step and channel of the particles, and a statistic.
    selection: Vec<(usize, Statistic)>,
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
        let selection: Vec<_> = steps
            .flat_map(|step| (0..channels).map(move |channel| step as usize * channels + channel))
            .flat_map(|column| terms.statistics.iter().map(move |statistic| (column, statistic)))
            .collect();
        let rows = vec![f32::NAN; selection.len()];
        Self { drafted: rows.clone(), rows, selection, ages, encoding: terms.answer_encoding }
    }

    /// Takes the controller's, unless one is not finite, as a value too large for f16 is not. The
    /// endpoints are those of the particle whose values start at `offset`.
    pub fn adopt(&mut self, controller: &Controller, offset: usize) -> bool {
        for (value, &(column, statistic)) in self.drafted.iter_mut().zip(&self.selection) {
            *value = self.encoding.rounded(match statistic {
                Statistic::EndpointMean => controller.endpoints().0[offset + column],
                Statistic::EndpointVariance => controller.endpoints().1[offset + column],
                _ => controller.summary().row(statistic)[column],
            });
        }
        let is_finite = self.drafted.iter().all(|value| value.is_finite());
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
