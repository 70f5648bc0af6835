//! The last horizon of one channel's samples, and which of them should teach nothing.

use bytemuck::{Pod, Zeroable};

use crate::{
    pace::LEAST_HORIZON_TICKS,
    state::{State, mapped, numbers, numbers_of},
};

/// A value is stuck once it has been repeated so many times more than in any earlier run, and so many ticks beyond that.
const STUCK_RUNS: f32 = 2.0;
const STUCK_TICKS: f32 = 8.0;
/// The longest run and the climate are remembered over so many horizons.
const MEMORY_HORIZONS: usize = 64;
/// A sensor is dead once it has been missing for one part in so many of that time.
const DEAD_SHARE: f32 = 16.0;

/// What is known of the samples at one point.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Point {
    /// The ticks since the last sample that was believed.
    pub missing_ticks: f32,
    /// About the median of the samples, and their mean distance from it, in the networks' units.
    pub climate: f32,
    climate_spread: f32,
    samples: f32,
    last: f32,
    run_ticks: f32,
    longest_run_ticks: f32,
}

impl Point {
    /// Takes a sample, and returns whether it has repeated its value for far longer than this sensor ever did.
    fn is_stuck(&mut self, sample: f32, memory_ticks: f32) -> bool {
        let most = STUCK_RUNS * self.longest_run_ticks + STUCK_TICKS;
        if std::mem::replace(&mut self.last, sample) == sample {
            self.run_ticks = (self.run_ticks + 1.0).min(1e7);
        } else {
            let faded = (self.longest_run_ticks * (1.0 - 1.0 / memory_ticks)).max(1.0);
            self.longest_run_ticks = faded.max(std::mem::take(&mut self.run_ticks).min(most));
        }
        self.run_ticks > most
    }

    fn follow_climate(&mut self, normalised: f32, memory_ticks: f32) {
        self.samples = (self.samples + 1.0).min(memory_ticks);
        let distance = normalised - self.climate;
        let most = if self.climate_spread > 0.0 { self.climate_spread } else { f32::MAX };
        self.climate += distance.max(-most).min(most) / (self.samples / 2.0).max(1.0);
        if self.samples > 1.0 {
            self.climate_spread +=
                (distance.abs().min(100.0 * most) - self.climate_spread) / (self.samples - 1.0);
        }
    }
}

pub struct Truths {
    pub points: Vec<Point>,
    /// A ring of [horizon + 1, points]. Each entry is a sample in physical units, or NaN if it is missing, and then the
    /// same with NaN if it should teach nothing.
    ring: Vec<[f32; 2]>,
    newest_row: f32,
    rows: usize,
    memory_ticks: f32,
}

impl Truths {
    pub fn new(horizon: usize, points: usize) -> Self {
        let (rows, memory_ticks) = (horizon + 1, (MEMORY_HORIZONS * horizon.max(LEAST_HORIZON_TICKS)) as f32);
        Self {
            points: mapped(points),
            ring: vec![[f32::NAN; 2]; rows * points],
            newest_row: 0.0,
            rows,
            memory_ticks,
        }
    }

    /// Adds a tick. `sample` gives each point's value in physical and in the networks' units, unless it is missing.
    #[inline(always)]
    pub fn push(&mut self, sample: impl Fn(usize) -> Option<[f32; 2]>) {
        let row = (self.newest_row as usize).saturating_add(1) % self.rows;
        self.newest_row = row as f32;
        let kept = &mut self.ring[row * self.points.len()..];
        for (at, (point, kept)) in self.points.iter_mut().zip(kept).enumerate() {
            *kept = [f32::NAN; 2];
            let Some([physical, normalised]) = sample(at) else {
                point.missing_ticks = (point.missing_ticks + 1.0).min(1e7);
                continue;
            };
            point.missing_ticks = 0.0;
            kept[0] = physical;
            if !point.is_stuck(physical, self.memory_ticks) && !normalised.is_nan() {
                point.follow_climate(normalised, self.memory_ticks);
                kept[1] = physical;
            }
        }
    }

    /// Whether no point has had a sample for so long that its scores are out of date.
    pub fn is_dead(&self) -> bool {
        self.points.iter().all(|point| point.missing_ticks * DEAD_SHARE > self.memory_ticks)
    }

    /// Returns a point's entry of so many ticks before the newest, which must be at most a horizon.
    #[inline(always)]
    pub fn ago(&self, ticks: usize, point: usize) -> [f32; 2] {
        let row = (self.newest_row as usize).min(self.rows - 1);
        self.ring[row.checked_sub(ticks).unwrap_or(row + self.rows - ticks) * self.points.len() + point]
    }

    /// Whether a point's sample of so many `ticks` before the newest equals one next to it.
    #[inline(always)]
    pub fn is_repeated(&self, ticks: usize, point: usize) -> bool {
        let mut neighbours = [ticks.wrapping_sub(1), ticks + 1].into_iter().filter(|&it| it < self.rows);
        neighbours.any(|other| self.ago(other, point)[0] == self.ago(ticks, point)[0])
    }
}

impl State for Truths {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32])) {
        visit(numbers(&mut self.points));
        visit(self.ring.as_flattened_mut());
        visit(numbers_of(&mut self.newest_row));
    }
}
