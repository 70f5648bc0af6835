//! Scores whole particle forecasts against the future that came.

use sbfm_core::math::sort::{BlockVisitor, ColumnSorter, Row, WIDTH};

use super::{Scores, Sums};

/// Central intervals of 10, 20, … 90 %.
const LEVELS: usize = 9;
/// The fewest particles that span the widest of them.
const BAND_PARTICLES: usize = 19;
/// The steps that `energy_near` covers. The long horizon would otherwise drown them.
const NEAR_STEPS: usize = 10;

const COUNT: usize = 0;
const ENERGY: usize = 1;
const NEAR_COUNT: usize = 2;
const NEAR_ENERGY: usize = 3;
const MEAN_SQUARES: usize = 4;
const PARTICLE_SQUARES: usize = 5;
const JUMP_COUNT: usize = 6;
const JUMP_SQUARES: usize = 7;
const INSIDE: usize = 8;
const SUMS: usize = INSIDE + LEVELS;

pub struct ParticleScore {
    sorter: ColumnSorter,
    particles: usize,
    channels: usize,
    /// For each level, the particles outside its interval on each side.
    outside: [usize; LEVELS],
    sums: Sums<SUMS>,
    /// The mean forecasts of this tick and the last; NaN where there was none.
    means: Vec<f32>,
    last_means: Vec<f32>,
}

impl ParticleScore {
    pub fn new(particles: usize, horizon: usize, channels: usize) -> Self {
        let outside = |level: usize| {
            ((1.0 - (level + 1) as f64 / 10.0) * (particles + 1) as f64 / 2.0).round() as usize
        };
        let means = vec![f32::NAN; (horizon + 1) * channels + WIDTH];
        Self {
            sorter: ColumnSorter::new(particles),
            particles,
            channels,
            outside: std::array::from_fn(|level| outside(level).min(particles / 2).max(1)),
            sums: Sums::default(),
            last_means: means.clone(),
            means,
        }
    }

    pub fn begin_episode(&mut self) {
        self.sums.next_episode();
        self.means.fill(f32::NAN);
    }

    /// Call it for every tick. `particles` is [N, H, D]. `future` is [up to H, D], with NaN where it is not
    /// known; steps past its end are not scored.
    pub fn add(&mut self, particles: Option<&[f32]>, future: &[f32]) {
        std::mem::swap(&mut self.means, &mut self.last_means);
        self.means.fill(f32::NAN);
        let Some(particles) = particles else { return };
        let mut tick = TickScore {
            future,
            last_means: &self.last_means[self.channels..],
            means: &mut self.means,
            near_columns: NEAR_STEPS * self.channels,
            outside: &self.outside,
            sums: self.sums.current(),
        };
        self.sorter.visit(particles, future.len(), &mut tick);
    }

    pub fn scores(&self) -> Scores {
        let (mut scores, sums) = (Scores::new(), &self.sums);
        sums.report(&mut scores, "energy", |sum| sum[ENERGY] / sum[COUNT]);
        sums.report(&mut scores, "energy_near", |sum| sum[NEAR_ENERGY] / sum[NEAR_COUNT]);
        sums.report(&mut scores, "rmse", |sum| (sum[MEAN_SQUARES] / sum[COUNT]).sqrt());
        sums.report(&mut scores, "particle_rmse", |sum| (sum[PARTICLE_SQUARES] / sum[COUNT]).sqrt());
        sums.report(&mut scores, "jump", |sum| (sum[JUMP_SQUARES] / sum[JUMP_COUNT]).sqrt());
        if self.particles > 1 {
            if self.particles >= BAND_PARTICLES {
                sums.report(&mut scores, "coverage_90", |sum| sum[INSIDE + LEVELS - 1] / sum[COUNT]);
            }
            // N particles cut the line into N + 1 equally likely pieces.
            let nominal = |outside: usize| 1.0 - 2.0 * outside as f64 / (self.particles + 1) as f64;
            sums.report(&mut scores, "coverage_error", |sum| {
                let errors = self
                    .outside
                    .iter()
                    .zip(&sum[INSIDE..])
                    .map(|(&outside, inside)| (inside / sum[COUNT] - nominal(outside)).abs());
                errors.sum::<f64>() / LEVELS as f64
            });
        }
        scores
    }
}

struct TickScore<'a> {
    future: &'a [f32],
    last_means: &'a [f32],
    means: &'a mut [f32],
    near_columns: usize,
    outside: &'a [usize; LEVELS],
    sums: &'a mut [f64; SUMS],
}

impl BlockVisitor for TickScore<'_> {
    #[inline(always)]
    fn sorted(&mut self, first: usize, rows: &[Row]) {
        let known = &self.future[first..self.future.len().min(first + WIDTH)];
        let mut truth = [f32::NAN; WIDTH];
        truth[..known.len()].copy_from_slice(known);

        // With the particles sorted, the sum over pairs of |a − b| is a weighted sum over ranks.
        let count = rows.len() as f32;
        let (share, pair_share) = (1.0 / count, 1.0 / (count * (count - 1.0)).max(1.0));
        let [mut bias, mut energy, mut squares] = [[0.0; WIDTH]; 3];
        for (rank, row) in rows.iter().enumerate() {
            let weight = (2.0 * rank as f32 + 1.0 - count) * pair_share;
            for lane in 0..WIDTH {
                let error = row.0[lane] - truth[lane];
                bias[lane] += error * share;
                energy[lane] += error.abs() * share - error * weight;
                squares[lane] += error * error * share;
            }
        }
        for (&outside, inside) in self.outside.iter().zip(&mut self.sums[INSIDE..]) {
            let bounds = rows[outside - 1].0.iter().zip(&rows[rows.len() - outside].0);
            *inside += f64::from(
                bounds
                    .zip(&truth)
                    .map(|((low, high), truth)| u32::from((low <= truth) & (truth <= high)))
                    .sum::<u32>(),
            );
        }

        let mut add = |sum: usize, value: f32| self.sums[sum] += f64::from(value);
        for lane in (0..known.len()).filter(|&lane| bias[lane].is_finite()) {
            let (column, mean) = (first + lane, truth[lane] + bias[lane]);
            add(COUNT, 1.0);
            add(ENERGY, energy[lane]);
            add(MEAN_SQUARES, bias[lane] * bias[lane]);
            add(PARTICLE_SQUARES, squares[lane]);
            if column < self.near_columns {
                add(NEAR_COUNT, 1.0);
                add(NEAR_ENERGY, energy[lane]);
            }
            self.means[column] = mean;
            if self.last_means[column].is_finite() {
                add(JUMP_COUNT, 1.0);
                add(JUMP_SQUARES, (mean - self.last_means[column]).powi(2));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use sbfm_core::math::noise::{Noise, Purpose};

    use super::*;

    #[test]
    fn a_small_case_worked_by_hand() {
        let mut score = ParticleScore::new(3, 2, 1);
        score.begin_episode();
        // Step 0: particles 0, 1, 5 against 2 give 6/3 − 2·(1 + 5 + 4)/(2·3·2) = 1/3. Step 1: all 4 against 1 give 3.
        score.add(Some(&[5.0, 4.0, 0.0, 4.0, 1.0, 4.0]), &[2.0, 1.0]);
        // The episode ends after one more step, whose mean forecast has moved from 4 to 1.
        score.add(Some(&[1.0, 99.0, 1.0, 99.0, 1.0, 99.0]), &[1.0]);
        let scores = score.scores();
        let expected = [
            ("energy", 10.0 / 9.0),
            ("rmse", 3f64.sqrt()),
            ("particle_rmse", (41.0f64 / 9.0).sqrt()),
            ("jump", 3.0),
            ("coverage_error", 1.0 / 6.0),
        ];
        for (name, expected) in expected {
            assert!((scores[name] - expected).abs() < 1e-6, "{name}: {scores:?}");
        }
        assert!(!scores.contains_key("energy_stderr"));
    }

    fn gaussian_scores(spread: f32) -> Scores {
        let (mut score, mut values) = (ParticleScore::new(20, 100, 1), vec![0.0; 2100]);
        for episode in 0..400 {
            Noise::new(1).fill(Purpose::Check, episode, 0, &mut values);
            let (future, particles) = values.split_at_mut(100);
            particles.iter_mut().for_each(|value| *value *= spread);
            future[7] = f32::NAN;
            score.begin_episode();
            score.add(Some(particles), future);
        }
        score.scores()
    }

    #[test]
    fn the_true_gaussian_scores_one_over_root_pi_and_a_narrow_one_is_caught() {
        let (right, narrow) = (gaussian_scores(1.0), gaussian_scores(0.7));
        assert!(
            (right["energy"] - std::f64::consts::FRAC_2_SQRT_PI / 2.0).abs() < 3.0 * right["energy_stderr"]
        );
        assert!(
            (0.0015..0.003).contains(&right["energy_stderr"]) && right["coverage_error"] < 0.005,
            "{right:?}"
        );
        assert!(narrow["energy"] > right["energy"] && narrow["coverage_error"] > 0.08);
    }
}
