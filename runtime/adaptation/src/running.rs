//! Running means that one wild value cannot move far.

use bytemuck::{Pod, Zeroable};

/// A value counts only up to so many deviations.
pub const CLIP_DEVIATIONS: f32 = 5.0;
pub const LEAST_VARIANCE: f32 = 1e-24;
/// Each value in a row that lies beyond the clip on the same side counts for so much more than the last.
const GROWTH: f32 = 1.5;

/// Moves a mean of squares towards a value's square.
#[inline(always)]
pub fn follow_square(mean: &mut f32, value: f32, gain: f32) {
    let most = if *mean > LEAST_VARIANCE { CLIP_DEVIATIONS.powi(2) * *mean } else { f32::MAX };
    *mean += gain * ((value * value).min(most) - *mean);
}

/// A mean that soon follows a step of any size.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Centre {
    pub mean: f32,
    last_step: f32,
}

impl Centre {
    /// Moves the mean towards a value that lies this `distance` from it, where distances have this `variance`.
    #[inline(always)]
    pub fn follow(&mut self, distance: f32, variance: f32, gain: f32) {
        let usual = if variance > 0.0 { CLIP_DEVIATIONS * variance.sqrt() } else { f32::MAX };
        let most = usual.max(GROWTH * self.last_step * distance.signum());
        self.last_step = distance.max(-most).min(most);
        self.mean += gain * self.last_step;
    }
}

/// How fast a case is learnt from.
#[derive(Clone, Copy)]
pub struct Rates {
    /// The gain of the centres.
    pub centres: f32,
    /// The case's weight in a regression. It is 0 just after the plant has changed, while the centres catch up.
    pub weight: f32,
    /// The cases over which a regression forgets.
    pub memory_cases: f32,
}
