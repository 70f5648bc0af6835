//! One forecast at a group of knots, with the correction that it got when it was new.

use bytemuck::{Pod, Zeroable};

use crate::knots::Lanes;

/// How far each part of the correction is applied.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Shares {
    /// What the evidence for each part proposes, from 0 to 1.
    pub bias: f32,
    pub regression: f32,
    pub spread: f32,
    /// How much of the proposed shift and widening is withheld, since they would have made the forecasts worse.
    pub shift_veto: f32,
    pub spread_veto: f32,
    /// The logarithm of a further widening, for the band's [debt](crate::spread::Debt).
    pub owed: f32,
}

impl Shares {
    /// Returns the shift that is proposed, from a mean error and the error that the regression foretells.
    #[inline(always)]
    pub fn proposed(&self, bias: f32, foretold: f32) -> f32 {
        self.bias * bias + self.regression * (foretold - self.bias * bias)
    }

    pub fn applied_regression(&self) -> f32 {
        self.regression * (1.0 - self.shift_veto)
    }

    pub fn applied_spread(&self) -> f32 {
        self.spread * (1.0 - self.spread_veto)
    }

    pub fn change_anything(&self) -> bool {
        (self.bias + self.regression) * (1.0 - self.shift_veto) + self.applied_spread() + self.owed > 0.0
    }
}

/// All is in the networks' units.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Forecast {
    pub median: Lanes,
    /// The band's distances from the median.
    pub below: Lanes,
    pub above: Lanes,
    /// The distances of the lowest and the highest particle from the median, if there are enough to have [tails](crate::tails).
    pub outermost: [Lanes; 2],
    /// The model's mean error, and the one that the regression foretold.
    pub bias: Lanes,
    pub foretold: Lanes,
    pub shares: Shares,
    /// The logarithm of the widening that the group's band needed.
    pub log_widening: f32,
}

impl Forecast {
    pub fn with_band(self, low: &Lanes, high: &Lanes) -> Self {
        let below = std::array::from_fn(|lane| (self.median[lane] - low[lane]).max(0.0));
        Self { below, above: std::array::from_fn(|lane| (high[lane] - self.median[lane]).max(0.0)), ..self }
    }

    #[inline(always)]
    pub fn proposed_shift(&self, lane: usize) -> f32 {
        self.shares.proposed(self.bias[lane], self.foretold[lane])
    }

    #[inline(always)]
    pub fn shift(&self, lane: usize) -> f32 {
        (1.0 - self.shares.shift_veto) * self.proposed_shift(lane)
    }

    /// Returns the logarithm of the band's widening with this `share` of what was learnt, at a knot that needs so much
    /// more than its group.
    #[inline(always)]
    pub fn log_widening_at(&self, own: f32, share: f32) -> f32 {
        share * (self.log_widening + own) + self.shares.owed
    }

    /// Returns the size of an error from the median over that of the band on its side.
    ///
    /// Particles in two clusters, or at a limit, may have next to no band on one side. That side then counts as a
    /// quarter of the whole band that ends at the same edge, or a tiny miss would ask for a vast widening.
    #[inline(always)]
    pub fn reach(&self, lane: usize, error: f32) -> f32 {
        let side = if error < 0.0 { self.below[lane] } else { self.above[lane] };
        let rounding = 4.0 * f32::EPSILON * self.median[lane].abs() + 1e-18;
        let counted = side.max((self.below[lane] + self.above[lane]) / 4.0);
        (error.abs() + (counted - side)) / (counted + rounding)
    }
}
