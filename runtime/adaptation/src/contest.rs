//! Which of two forecasts has lately had the smaller errors.

use bytemuck::{Pod, Zeroable};

use crate::evidence::Evidence;

/// Errors count against their size over so many horizons, so that a storm is not remembered for longer than a calm.
const SIZE_HORIZONS: f32 = 8.0;

#[derive(Clone, Copy)]
pub struct Rules {
    pub memory_horizons: f32,
    /// About the variance of one case's lead, as a share of the rival's error.
    pub case_variance: f32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Contest {
    /// Its ratio is our skill: one less our error over the rival's.
    pub evidence: Evidence,
    /// The recent sum of both errors.
    size: f32,
    cases: f32,
}

impl Contest {
    /// Adds the two errors of a case, of whose horizon this `share` had a truth. A horizon has `overlap` cases.
    #[inline(always)]
    pub fn add(&mut self, ours: f32, rivals: f32, share: f32, overlap: f32, rules: Rules) {
        let (size, most) = (ours + rivals, if self.size > 0.0 { 100.0 * self.size } else { f32::MAX });
        self.cases = (self.cases + share).min(overlap * SIZE_HORIZONS);
        self.size += share / self.cases * (size.min(most) - self.size);
        let weight = share / (self.size.max(size / 3.0) + 1e-18);
        self.evidence.add(
            weight * (rivals - ours),
            weight * rivals,
            overlap,
            overlap * rules.memory_horizons,
        );
    }

    /// Returns by how many standard errors our skill is above `least`.
    #[inline(always)]
    pub fn lead(&self, least: f32, overlap: f32, rules: Rules) -> f32 {
        (self.evidence.ratio() - least) / self.evidence.error(rules.case_variance * overlap * overlap)
    }
}

/// Scores a forecast by the pinball losses of its 5, 50 and 95 % quantiles, which only a true one can minimise.
///
/// `error` is the truth less the median, and the band reaches so far `below` and `above` the median.
#[inline(always)]
pub fn quantile_loss(error: f32, below: f32, above: f32) -> f32 {
    0.5 * error.abs() + 0.05 * (below + above) + (-error - below).max(0.0) + (error - above).max(0.0)
}
