//! A fading histogram of the logarithms of reaches, which gives their quantiles.

use bytemuck::{Pod, Zeroable};

const BINS: usize = 64;
/// The logarithms of the reaches that are told apart lie within ± this.
pub const MOST_LOG_REACH: f32 = 7.0;
pub const BIN_WIDTH: f32 = 2.0 * MOST_LOG_REACH / (BINS - 2) as f32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Reaches([f32; BINS]);

impl Reaches {
    /// Keeps this share of each weight.
    #[inline(always)]
    pub fn fade(&mut self, kept: f32) {
        self.0.iter_mut().for_each(|bin| *bin = (*bin * kept).max(1e-12));
    }

    #[inline(always)]
    pub fn add(&mut self, log_reach: f32, weight: f32) {
        let place = (log_reach.clamp(-MOST_LOG_REACH, MOST_LOG_REACH) + MOST_LOG_REACH) / BIN_WIDTH;
        self.0[place as usize] += weight * (1.0 - place.fract());
        self.0[place as usize + 1] += weight * place.fract();
    }

    #[inline(always)]
    pub fn weight(&self) -> f32 {
        self.0.iter().sum()
    }

    /// Returns the log-reach that has so much `weight` beyond it.
    #[inline(always)]
    pub fn exceeded_by(&self, mut weight: f32) -> f32 {
        for (place, &bin) in self.0.iter().enumerate().rev() {
            if bin >= weight {
                return (place as f32 + 0.5 - weight / bin) * BIN_WIDTH - MOST_LOG_REACH;
            }
            weight -= bin;
        }
        -MOST_LOG_REACH
    }
}
