//! How a column goes from row to row.

/// Of the usual step: how far a step may be from it, and still be even.
pub const MAX_JITTER: f64 = 0.35;
/// A column is judged by this many of its first values.
const JUDGED_VALUES: usize = 4096;
/// Fewer steps than this can be even by chance.
const LEAST_STEPS: usize = 7;

/// Counts of a column's steps. One that mostly falls is counted backwards, since logs may be newest first.
#[derive(Default)]
pub struct Steps {
    pub count: usize,
    pub rising: usize,
    pub falling: usize,
    even: usize,
    pub is_backwards: bool,
    pub usual: Option<f64>,
    pub first: f64,
    /// The values are whole numbers.
    pub are_whole: bool,
    /// All values lie along one line, to within the usual step, as times do that were printed too coarsely.
    is_straight: bool,
}

impl Steps {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().filter(|it| it.is_finite()).take(JUDGED_VALUES).collect();
        let count =
            |values: &[f64], test: &dyn Fn(f64) -> bool| between(values).filter(|&it| test(it)).count();
        let is_backwards = count(&values, &|step| step < 0.0) > count(&values, &|step| step > 0.0);
        if is_backwards {
            values.reverse();
        }
        let (Some(&first), Some(&last)) = (values.first(), values.last()) else { return Self::default() };
        let (usual, steps) = (usual(between(&values)), values.len() - 1);
        let size = usual.unwrap_or(f64::NAN);
        let is_on_line = |(at, value): (usize, &f64)| {
            (first + (last - first) * at as f64 / steps as f64 - value).abs() <= size
        };
        Self {
            count: steps,
            rising: count(&values, &|step| step > 0.0),
            falling: count(&values, &|step| step < 0.0),
            even: count(&values, &|step| (step / size - 1.0).abs() <= MAX_JITTER),
            is_backwards,
            usual,
            first,
            are_whole: values.iter().all(|value| value.fract() == 0.0),
            is_straight: values.iter().enumerate().all(is_on_line),
        }
    }

    /// Whether it goes one way, but for a few restarts.
    pub fn go_on(&self) -> bool {
        4 * self.falling < self.rising
    }

    /// Whether it goes one way so steadily that it is no noisy signal.
    pub fn are_steady(&self) -> bool {
        20 * self.falling < self.rising
    }

    /// Whether hardly any value repeats the last.
    pub fn are_strict(&self) -> bool {
        self.go_on() && 20 * (self.rising + self.falling) >= 19 * self.count
    }

    /// Whether it rises evenly, but for a few gaps.
    pub fn is_even(&self) -> bool {
        let is_rounded = self.is_straight && self.falling == 0 && self.rising >= LEAST_STEPS;
        !self.is_backwards && self.count >= LEAST_STEPS && (10 * self.even >= 9 * self.count || is_rounded)
    }

    /// Whether there is evidence that it rises: many steps, or a few that are all alike.
    pub fn are_telling(&self) -> bool {
        !self.is_backwards && (self.count >= LEAST_STEPS || (self.count >= 2 && self.even == self.count))
    }

    pub fn count_rows(&self) -> bool {
        self.are_whole && !self.is_backwards && self.usual == Some(1.0) && 3 * self.even > 2 * self.count
    }
}

pub fn between(times: &[f64]) -> impl Iterator<Item = f64> + Clone {
    times.windows(2).map(|pair| pair[1] - pair[0])
}

/// The mean of the steps near the median one, which sees through times that were rounded.
pub fn usual(steps: impl Iterator<Item = f64> + Clone) -> Option<f64> {
    let forward = steps.filter(|&step| step > 0.0);
    // An odd stride keeps both of two steps that alternate.
    let stride = (forward.clone().count() / JUDGED_VALUES) | 1;
    let mut some: Vec<_> = forward.clone().step_by(stride).collect();
    let middle = some.len().checked_sub(1)? / 2;
    let median = *some.select_nth_unstable_by(middle, f64::total_cmp).1;
    let near = forward.filter(|step| (step - median).abs() < 0.55 * median || *step == median);
    let (sum, count) = near.fold((0.0, 0.0), |(sum, count), step| (sum + step, count + 1.0));
    Some(sum / count)
}
