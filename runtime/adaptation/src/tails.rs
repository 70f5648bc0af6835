//! How much further a channel's outermost particles must reach to hold their share of the truths.
//!
//! A plant may have rare trouble that nothing foretells, and that the model never met. The band can then hold its share
//! while far too many truths lie outside all particles. Here, a reach is an error's size over the distance of the
//! outermost particle on its side. Weights are in horizons: a horizon of forecasts that all miss at every lead weighs 1.

use bytemuck::{Pod, Zeroable};

use crate::{reaches::Reaches, spread::miss};

/// Fewer particles have no 1 % quantile, and next to no tails beyond their band.
pub const LEAST_PARTICLES: usize = 99;
/// A thousand particles should miss only two horizons in this time, so a shorter memory would know nothing.
const MEMORY_HORIZONS: f32 = 1000.0;
/// Misses that come within about so many horizons of each other weigh 1 at most, so that one step of the plant is no pattern.
const BURST_HORIZONS: f32 = 8.0;
/// The stretch sets in once the misses pass this multiple of their due, and the weight of so many bursts more.
const CHANCE_MULTIPLE: f32 = 1.25;
const FORGIVEN_BURSTS: f32 = 2.0;
/// The tails grow at most a hundred times.
const MOST_LOG_STRETCH: f32 = 4.6;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tails {
    reaches: Reaches,
    /// The weight of the truths that were outside all particles, of those that should have been, and of the latest misses.
    missed: f32,
    due: f32,
    burst: f32,
    /// The outermost particles move outwards by this multiple of their distance from the median.
    pub stretch: f32,
}

impl Tails {
    /// Learns from a truth of this `weight`, whose `reach` is against tails that were not stretched.
    #[inline(always)]
    pub fn add(&mut self, reach: f32, weight: f32) {
        // A truth that no tail could grow to hold is wild, and counts as held.
        let log_reach = if reach < MOST_LOG_STRETCH.exp() { reach.ln() } else { f32::MIN };
        let all = weight * miss(log_reach);
        let counted = all.min(1.0 - self.burst).max(0.0);
        self.reaches.add(log_reach, weight - all + counted);
        self.missed += counted;
        self.burst += counted;
    }

    /// Ends a case of so many `particles`, whose truths had this `weight` in all.
    #[inline(always)]
    pub fn settle(&mut self, particles: f32, weight: f32) {
        let kept = 1.0 - weight / MEMORY_HORIZONS;
        self.reaches.fade(kept);
        self.missed *= kept;
        self.due = self.due * kept + weight * 2.0 / (particles + 1.0);
        self.burst *= 1.0 - weight / BURST_HORIZONS;
        let trust = (self.missed - CHANCE_MULTIPLE * self.due - FORGIVEN_BURSTS).clamp(0.0, 1.0);
        // The worst burst is left out, since it may be the only one of its kind.
        self.stretch =
            (trust * self.reaches.exceeded_by(self.due + 1.0).clamp(0.0, MOST_LOG_STRETCH)).exp_m1();
    }
}
