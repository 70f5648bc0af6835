//! The disturbance is linear and Gaussian, so a Kalman filter conditions it exactly.

use faer::{Col, Mat, Scale};

use super::{LEAD_IN_TICKS, Settings, dynamics::phasors};

/// Keeps the covariance positive when a setting makes some of the state certain.
const JITTER: f64 = 1e-12;

/// Over the rows of the disturbance's state.
pub struct Kalman {
    pub transition: Mat<f64>,
    process_noise: Mat<f64>,
    pub mean: Col<f64>,
    pub covariance: Mat<f64>,
}

impl Kalman {
    pub fn before_spill(settings: &Settings) -> Self {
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

    pub fn predict(&mut self) {
        self.mean = &self.transition * &self.mean;
        self.covariance =
            &self.transition * &self.covariance * self.transition.transpose() + &self.process_noise;
    }

    /// `measured` is the last row, plus noise. Returns the gain.
    pub fn update(&mut self, measured: f64, noise_variance: f64) -> Col<f64> {
        let seen = self.mean.nrows() - 1;
        let shared = self.covariance.col(seen).to_owned();
        let gain = Scale(1.0 / (shared[seen] + noise_variance + JITTER)) * &shared;
        self.mean += Scale(measured - self.mean[seen]) * &gain;
        self.covariance -= &gain * shared.transpose();
        gain
    }
}
