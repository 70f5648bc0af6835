//! How often a channel's forecasts are kept as cases to learn from. Memories are counted in horizons.

/// A shorter horizon counts as this long, since so few ticks tell nothing of a plant.
pub const LEAST_HORIZON_TICKS: usize = 16;
/// Forecasts that are closer than this share of the horizon have nearly the same errors.
const MOST_CASES_IN_HORIZON: usize = 32;
/// The most points of a grid that are cases on one tick.
const MOST_POINTS: usize = 4;

#[derive(Clone, Copy)]
pub struct Pace {
    /// The mean number of ticks from one case to the next.
    pub stride_ticks: usize,
    pub points: usize,
    /// The cases in a horizon.
    pub overlap: f32,
    /// The most cases that can wait for their truths.
    pub waiting: usize,
}

impl Pace {
    pub fn new(horizon: usize, plan_ticks: usize, grid_points: usize) -> Self {
        let (stride_ticks, points) = (horizon.div_ceil(MOST_CASES_IN_HORIZON), grid_points.min(MOST_POINTS));
        let apart_ticks = stride_ticks.max(plan_ticks);
        let overlap = (horizon.max(LEAST_HORIZON_TICKS).div_ceil(apart_ticks).max(2) * points) as f32;
        Self { stride_ticks, points, overlap, waiting: (horizon.div_ceil(apart_ticks) + 2) * points }
    }
}
