//! How much wider the band must be to hold its share of the truths, for one group of knots.
//!
//! An error's [reach](crate::forecast::Forecast::reach) is its size over the model's band on its side, so the band holds a truth whose reach is
//! below 1. The right width is a quantile of the reaches, whatever the shape of the errors.

use bytemuck::{Pod, Zeroable};

use crate::{
    knots::Lanes,
    reaches::{BIN_WIDTH, MOST_LOG_REACH, Reaches},
};

/// The density of a Gaussian error's log-reach at the edge of the band.
const EDGE_DENSITY: f32 = 0.34;
/// A truth counts as a whole miss once its log-reach is so far beyond the band.
const EDGE_WIDTH: f32 = 0.03;
/// A knot's own width starts as if it had equalled the group's for so many horizons.
const PRIOR_HORIZONS: f32 = 16.0;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Spread {
    /// The log-reaches, each less its knot's `own`.
    reaches: Reaches,
    /// The logarithm of the widening that the group needs, and of what each knot needs beyond that.
    pub shared: f32,
    pub own: Lanes,
}

/// Returns 1 for a truth outside the band and 0 for one inside. It has no jump, so that rounding cannot send two
/// replays different ways.
#[inline(always)]
pub fn miss(log_reach: f32) -> f32 {
    (log_reach / EDGE_WIDTH).clamp(0.0, 1.0)
}

impl Spread {
    #[inline(always)]
    pub fn log_widening(&self, lane: usize) -> f32 {
        self.shared + self.own[lane]
    }

    /// Returns 1 if the band is to be wider than the model's and 0 if narrower, with no jump between.
    #[inline(always)]
    pub fn widens(&self) -> f32 {
        (self.shared / BIN_WIDTH * 4.0).clamp(0.0, 1.0)
    }

    /// Returns 0 if the width is to change against an `excess` of misses, and otherwise 1, with no jump between.
    ///
    /// The two disagree when truths gather at the band's very edge, as whole numbers do, since a bin straddles it.
    #[inline(always)]
    pub fn agrees_with(&self, excess: f32) -> f32 {
        (1.0 + excess.signum() * self.shared / BIN_WIDTH * 16.0).clamp(0.0, 1.0)
    }

    /// Learns from the log-reaches of one case, which are NaN where there is no truth.
    ///
    /// `gain` is the share of the histogram that a whole case replaces, and `miss_share` the share of truths that the
    /// band should not hold. So many `horizons` have been learnt from, with `overlap` cases in each.
    #[inline(always)]
    pub fn learn(&mut self, log_reaches: &Lanes, gain: f32, miss_share: f32, horizons: f32, overlap: f32) {
        let known = || log_reaches.iter().enumerate().filter(|(_, reach)| !reach.is_nan());
        let (count, mut misses) = (known().count() as f32, 0.0);
        self.reaches.fade(1.0 - gain);
        for (lane, reach) in known() {
            self.reaches.add(reach - self.own[lane], gain / count);
            misses += miss(reach - self.log_widening(lane)) / count;
        }
        let own_gain = 1.0 / (EDGE_DENSITY * overlap * (horizons + PRIOR_HORIZONS));
        for (lane, reach) in known() {
            let own = self.own[lane] + own_gain * (miss(reach - self.log_widening(lane)) - misses);
            self.own[lane] = own.clamp(-MOST_LOG_REACH / 2.0, MOST_LOG_REACH / 2.0);
        }
        self.shared = self.reaches.exceeded_by(miss_share * self.reaches.weight());
    }
}

/// Each horizon adds this times its excess of misses to the debt. A band may miss so much more than it should for nothing.
const DEBT_GAIN: f32 = 0.1;
const FREE_MISS_SHARE: f32 = 0.005;
/// The debt that one change of the plant runs up is forgiven, and the debt widens a band at most ten times.
const FORGIVEN_DEBT: f32 = 0.3;
const MOST_DEBT: f32 = 2.6;

/// The misses of the answered band beyond its share, summed over time.
///
/// If trouble comes in bursts, a widening that follows each is too late, and is vetoed. The debt then widens the band
/// for good, so that it holds its share of the truths in the long run.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Debt(f32);

impl Debt {
    /// Adds a share of misses above the usual one that lasted for so many `horizons`.
    #[inline(always)]
    pub fn add(&mut self, excess_share: f32, horizons: f32) {
        self.0 = (self.0 + DEBT_GAIN * horizons * (excess_share - FREE_MISS_SHARE)).clamp(0.0, MOST_DEBT);
    }

    pub fn log_widening(&self) -> f32 {
        (self.0 - FORGIVEN_DEBT).max(0.0)
    }
}
