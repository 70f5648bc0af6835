//! The exact law of a spill's future, given its past: the floor under every forecast score.
//!
//! The PID is a known function of the intensities, so taking its correction away leaves a linear Gaussian
//! view of the disturbance, which a Kalman filter conditions exactly. Each particle draws a disturbance
//! from that posterior and rolls the true closed loop forward, limits and all.

use anyhow::{Context, Result};
use faer::{Col, Mat, Scale, Side};
use fearless_simd::{Level, dispatch};
use sbfm_runtime::noise::{Noise, Purpose};

use super::{
    LEAD_IN_TICKS, Settings,
    dynamics::{Loops, Regulator, phasors},
};
use crate::evaluate::Forecaster;

/// Keeps the covariance positive when a setting makes some of the state certain.
const JITTER: f64 = 1e-12;

/// Over the rows of the disturbance's state.
struct Kalman {
    transition: Mat<f64>,
    process_noise: Mat<f64>,
    mean: Col<f64>,
    covariance: Mat<f64>,
}

impl Kalman {
    fn before_spill(settings: &Settings) -> Self {
        let (phasors, gain) = (phasors(settings), settings.pipe_gain());
        let seen = 2 * phasors.len();
        let (mut transition, mut kicks) = (Mat::zeros(seen + 1, seen + 1), Mat::zeros(seen + 1, seen + 1));
        transition[(seen, seen)] = 1.0 - gain;
        for (source, phasor) in phasors.iter().enumerate() {
            let (real, imaginary) = (2 * source, 2 * source + 1);
            for (row, weight) in [(real, 1.0), (seen, gain * phasor.rms)] {
                (transition[(row, real)], transition[(row, imaginary)]) =
                    (weight * phasor.cos, -weight * phasor.sin);
                kicks[(row, real)] = weight * phasor.kick;
            }
            (transition[(imaginary, real)], transition[(imaginary, imaginary)]) = (phasor.sin, phasor.cos);
            kicks[(imaginary, imaginary)] = phasor.kick;
        }
        let process_noise =
            &kicks * kicks.transpose() + Scale(JITTER) * Mat::<f64>::identity(seen + 1, seen + 1);
        let covariance =
            Mat::from_fn(seen + 1, seen + 1, |row, column| f64::from(row == column && row < seen));
        let mut kalman = Self { transition, process_noise, mean: Col::zeros(seen + 1), covariance };
        (0..LEAD_IN_TICKS).for_each(|_| kalman.predict());
        kalman
    }

    fn predict(&mut self) {
        self.mean = &self.transition * &self.mean;
        self.covariance =
            &self.transition * &self.covariance * self.transition.transpose() + &self.process_noise;
    }

    /// `measured` is the last row, plus noise.
    fn update(&mut self, measured: f64, noise_variance: f64) {
        let seen = self.mean.nrows() - 1;
        let shared = self.covariance.col(seen).to_owned();
        let gain = Scale(1.0 / (shared[seen] + noise_variance + JITTER)) * &shared;
        self.mean += Scale(measured - self.mean[seen]) * &gain;
        self.covariance -= &gain * shared.transpose();
    }
}

pub struct Posterior {
    kalman: Kalman,
    /// What the real regulator has done.
    regulator: Regulator,
    loops: Loops,
    noise: Noise,
    draws: Vec<f32>,
    episode: u32,
    horizon: usize,
    /// One step of every particle.
    step: Vec<f32>,
    particles: Vec<f32>,
}

impl Posterior {
    pub fn new(settings: Settings, seed: u64, particles: usize, horizon: usize) -> Self {
        let (kalman, loops) = (Kalman::before_spill(&settings), Loops::new(settings, particles));
        Self {
            kalman,
            regulator: Regulator::new(&loops.settings, 1),
            step: vec![0.0; particles],
            noise: Noise::new(seed),
            draws: vec![0.0; (horizon + 1) * loops.disturbance.state.len()],
            loops,
            episode: 0,
            horizon,
            particles: vec![0.0; particles * horizon],
        }
    }

    #[inline(always)]
    fn roll_forward(&mut self) {
        for (step, noise) in self.draws.chunks_exact(self.loops.disturbance.state.len()).skip(1).enumerate() {
            self.loops.step(noise, &mut self.step);
            self.particles
                .chunks_exact_mut(self.horizon)
                .zip(&self.step)
                .for_each(|(path, &value)| path[step] = value);
        }
    }
}

impl Forecaster for Posterior {
    fn particles(&self) -> usize {
        self.step.len()
    }

    fn begin(&mut self, episode: u32) -> Result<()> {
        let settings = &self.loops.settings;
        (self.kalman, self.regulator) = (Kalman::before_spill(settings), Regulator::new(settings, 1));
        self.episode = episode;
        Ok(())
    }

    fn forecast(&mut self, tick: u32, sample: &[f32]) -> Result<Option<&[f32]>> {
        let (settings, copies) = (&self.loops.settings, self.particles());
        let excess = sample[0].ln() - settings.setpoint;
        let correction = self.regulator.correction(settings.pipe_gain() as f32)[0];
        self.regulator.respond(settings, &[excess]);
        self.kalman.predict();
        self.kalman.update((excess - correction).into(), f64::from(settings.monitor_noise).powi(2));

        self.noise.fill(Purpose::Baseline, self.episode, tick, &mut self.draws);
        let state = &mut self.loops.disturbance.state;
        let start = &self.draws[..state.len()];
        let root =
            self.kalman.covariance.llt(Side::Lower).ok().context("the posterior's covariance is singular")?;
        let spread = root.L()
            * Mat::from_fn(self.kalman.mean.nrows(), copies, |row, copy| {
                f64::from(start[row * copies + copy])
            });
        for (index, value) in state.iter_mut().enumerate() {
            *value = (self.kalman.mean[index / copies] + spread[(index / copies, index % copies)]) as f32;
        }
        self.loops.regulator.follow(&self.regulator);
        // faer can leave the wide registers in use, which makes narrow code after it several times slower.
        dispatch!(Level::new(), _ => self.roll_forward());
        Ok(Some(&self.particles))
    }
}
