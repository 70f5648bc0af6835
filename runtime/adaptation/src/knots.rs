//! The steps of the horizon at which a correction is learnt. Between them it is interpolated.

/// The knots that are worked on together, and that share their evidence.
pub const LANES: usize = 16;
pub type Lanes = [f32; LANES];
pub const MOST_KNOTS: usize = 4 * LANES;

/// Every step of a horizon of up to 64. Of a longer one, the first 16 steps and 48 more that are evenly spaced.
pub struct Knots {
    pub steps: Vec<usize>,
    /// For each step, the first knot that is not before it, and the share that the knot before that has in it.
    pub places: Vec<(usize, f32)>,
}

impl Knots {
    pub fn new(horizon: usize) -> Self {
        let count = horizon.min(MOST_KNOTS);
        let step = |knot: usize| match knot.checked_sub(LANES) {
            None => knot,
            Some(later) => LANES - 1 + (later + 1) * (horizon - LANES) / (count - LANES),
        };
        let steps: Vec<_> = (0..count).map(step).collect();
        let place = |step| match steps.binary_search(&step) {
            Ok(knot) => (knot, 0.0),
            Err(knot) => (knot, (steps[knot] - step) as f32 / (steps[knot] - steps[knot - 1]) as f32),
        };
        Self { places: (0..horizon).map(place).collect(), steps }
    }

    pub fn groups(&self) -> usize {
        self.steps.len().div_ceil(LANES)
    }

    /// Gives each knot of a group the value of its step, and NaN to the lanes past the last knot.
    pub fn gather(&self, group: usize, value: impl Fn(usize) -> f32) -> Lanes {
        std::array::from_fn(|lane| self.steps.get(group * LANES + lane).map_or(f32::NAN, |&step| value(step)))
    }

    /// Returns the number of steps that each knot of a group stands for.
    pub fn widths(&self, group: usize) -> Lanes {
        let end = |knot: usize| self.steps.get(knot).map_or(self.places.len(), |step| step + 1) as f32;
        std::array::from_fn(|lane| {
            end(group * LANES + lane) - (group * LANES + lane).checked_sub(1).map_or(0.0, end)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knots_span_any_horizon_and_interpolate_a_line_exactly() {
        for horizon in [1, 5, 16, 17, 64, 65, 300, 4096] {
            let knots = Knots::new(horizon);
            assert!(knots.steps.is_sorted_by(|a, b| a < b) && knots.steps.last() == Some(&(horizon - 1)));
            assert_eq!(
                (0..knots.groups()).flat_map(|group| knots.widths(group)).sum::<f32>(),
                horizon as f32
            );
            for (step, &(knot, share)) in knots.places.iter().enumerate() {
                let [before, after] = [knot.saturating_sub(1), knot].map(|knot| knots.steps[knot] as f32);
                assert!((after + share * (before - after) - step as f32).abs() < 1e-3);
            }
        }
    }
}
