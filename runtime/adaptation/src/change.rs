//! Notices that the plant has changed, by the size of the errors, and sets how fast things are learnt after that.

use bytemuck::{Pod, Zeroable};

use crate::{running::Rates, whitener::FADING};

/// The memories of the bias and the spread, and of their evidence and the regression.
pub const SHORT_MEMORY_HORIZONS: f32 = 96.0;
pub const LONG_MEMORY_HORIZONS: f32 = 512.0;
/// The size of errors is watched over so many horizons.
const RECENT_HORIZONS: f32 = 1.5;
/// When the mean logarithm of their size has moved by the first, the plant may have changed. By the second, it has.
const SURPRISES: [f32; 2] = [0.7, 1.1];
/// After a change, the regression waits for so many horizons, and takes as many again to learn at its full rate.
const PAUSE_HORIZONS: f32 = 3.0;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Change {
    /// The horizons of cases since the start, and since the plant last changed.
    pub horizons: f32,
    pub settled_horizons: f32,
    /// The mean logarithm of the errors' size, lately and since the plant last changed.
    recent_size: f32,
    pub settled_size: f32,
}

impl Change {
    /// Takes the mean logarithm of the size of a case's errors, of whose knots this `share` had a truth. Returns how
    /// much of the time since the last change still counts.
    #[inline(always)]
    pub fn notice(&mut self, size: f32, share: f32, overlap: f32) -> f32 {
        for horizons in [&mut self.horizons, &mut self.settled_horizons] {
            *horizons = (*horizons + share / overlap).min(LONG_MEMORY_HORIZONS);
        }
        let (first_gain, gain) = (share / (self.horizons * overlap), self.rates(overlap).centres);
        self.recent_size += (share / (RECENT_HORIZONS * overlap)).max(first_gain) * (size - self.recent_size);
        self.settled_size += (share * gain / FADING).max(first_gain) * (size - self.settled_size);
        let surprise =
            ((self.recent_size - self.settled_size).abs() - SURPRISES[0]) / (SURPRISES[1] - SURPRISES[0]);
        let kept = (1.0 - surprise).clamp(0.0, 1.0).max(1.0 / self.settled_horizons.max(1.0));
        self.settled_horizons *= kept;
        kept
    }

    pub fn have_errors_grown(&self) -> bool {
        self.recent_size > self.settled_size
    }

    /// Returns 1 for so many horizons after the plant has changed, and 0 from twice as many on.
    #[inline(always)]
    pub fn within(&self, horizons: f32) -> f32 {
        let has_changed = (self.horizons - self.settled_horizons).clamp(0.0, 1.0);
        has_changed * (2.0 - self.settled_horizons / horizons).clamp(0.0, 1.0)
    }

    #[inline(always)]
    pub fn rates(&self, overlap: f32) -> Rates {
        Rates {
            centres: (FADING / (overlap * self.settled_horizons.clamp(1.0, SHORT_MEMORY_HORIZONS))).min(0.5),
            weight: 1.0 - self.within(PAUSE_HORIZONS),
            memory_cases: overlap * LONG_MEMORY_HORIZONS,
        }
    }
}
