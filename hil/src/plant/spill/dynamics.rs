//! The spill's equations, stepped for any number of copies at once: one on the bench, and one for each
//! particle in the exact posterior.
//!
//! ln(intensity) = setpoint + pipe(disturbance) + pipe(delayed correction) + monitor noise

use std::{collections::VecDeque, f64::consts::TAU};

use super::settings::{SAMPLE_MS, Settings};

/// One tick of a source: phasor ← turn·phasor + kick·noise, in which each part keeps a variance of 1.
#[derive(Clone, Copy)]
pub struct Phasor {
    pub cos: f64,
    pub sin: f64,
    pub kick: f64,
    pub rms: f64,
}

pub fn phasors(settings: &Settings) -> Vec<Phasor> {
    let phasor = |source: &super::Source| {
        let decay = (-SAMPLE_MS / source.coherence_ms).exp();
        let (sin, cos) = (TAU * f64::from(source.harmonic) * settings.mains_hz * SAMPLE_MS / 1e3).sin_cos();
        Phasor { cos: decay * cos, sin: decay * sin, kick: (1.0 - decay * decay).sqrt(), rms: source.rms }
    };
    settings.sources.iter().map(phasor).collect()
}

pub struct Disturbance {
    phasors: Vec<Phasor>,
    pipe_gain: f32,
    copies: usize,
    /// [rows, copies]: each source's two parts, then the sum as the beam sees it through the pipe.
    pub state: Vec<f32>,
}

impl Disturbance {
    pub fn new(settings: &Settings, copies: usize) -> Self {
        let phasors = phasors(settings);
        Self {
            state: vec![0.0; (2 * phasors.len() + 1) * copies],
            phasors,
            pipe_gain: settings.pipe_gain() as f32,
            copies,
        }
    }

    /// `noise` is shaped like the state, and its last row is not used.
    pub fn step(&mut self, noise: &[f32]) {
        let pair = 2 * self.copies;
        let (parts, seen) = self.state.split_at_mut(self.phasors.len() * pair);
        seen.iter_mut().for_each(|seen| *seen *= 1.0 - self.pipe_gain);
        for ((phasor, parts), noise) in
            self.phasors.iter().zip(parts.chunks_exact_mut(pair)).zip(noise.chunks_exact(pair))
        {
            let (cos, sin, kick, weight) = (
                phasor.cos as f32,
                phasor.sin as f32,
                phasor.kick as f32,
                phasor.rms as f32 * self.pipe_gain,
            );
            let ((real, imaginary), (real_noise, imaginary_noise)) =
                (parts.split_at_mut(self.copies), noise.split_at(self.copies));
            for (((real, imaginary), seen), (a, b)) in
                real.iter_mut().zip(imaginary).zip(&mut *seen).zip(real_noise.iter().zip(imaginary_noise))
            {
                (*real, *imaginary) =
                    (cos * *real - sin * *imaginary + kick * a, sin * *real + cos * *imaginary + kick * b);
                *seen += weight * *real;
            }
        }
    }

    fn seen(&self) -> &[f32] {
        &self.state[self.state.len() - self.copies..]
    }
}

/// The PID, its delay and its path through the pipe, for one copy.
#[derive(Clone, Default)]
pub struct Regulator {
    in_transit: VecDeque<f32>,
    correction: f32,
    integral: f32,
    last_error: Option<f32>,
}

impl Regulator {
    /// Moves on a tick, and returns the correction that the beam then sees.
    pub fn correction(&mut self, settings: &Settings, pipe_gain: f32) -> f32 {
        let arrived =
            if self.in_transit.len() == settings.delay_ticks { self.in_transit.pop_front() } else { None };
        self.correction += pipe_gain * (arrived.unwrap_or(0.0) - self.correction);
        self.correction
    }

    pub fn output(&self) -> &f32 {
        self.in_transit.back().unwrap_or(&0.0)
    }

    /// `error` is the setpoint less the measured log-intensity.
    pub fn respond(&mut self, settings: &Settings, error: f32) {
        let limit = settings.correction_limit;
        let change = error - self.last_error.replace(error).unwrap_or(error);
        self.integral = (self.integral + settings.ki * error).clamp(-limit, limit);
        self.in_transit
            .push_back((settings.kp * error + self.integral + settings.kd * change).clamp(-limit, limit));
    }
}

/// Copies of the closed loop.
pub struct Loops {
    pub settings: Settings,
    pub disturbance: Disturbance,
    pub regulators: Vec<Regulator>,
}

impl Loops {
    pub fn new(settings: Settings, copies: usize) -> Self {
        Self {
            disturbance: Disturbance::new(&settings, copies),
            regulators: vec![Regulator::default(); copies],
            settings,
        }
    }

    /// Gives each copy's intensity. `noise` is shaped like the disturbance's state; its last row is the monitor's.
    pub fn step<'a>(&mut self, noise: &[f32], intensities: impl Iterator<Item = &'a mut f32>) {
        self.disturbance.step(noise);
        let (settings, monitor) = (&self.settings, &noise[noise.len() - self.regulators.len()..]);
        for (((regulator, seen), noise), intensity) in
            self.regulators.iter_mut().zip(self.disturbance.seen()).zip(monitor).zip(intensities)
        {
            let excess = seen
                + regulator.correction(settings, self.disturbance.pipe_gain)
                + settings.monitor_noise * noise;
            regulator.respond(settings, -excess);
            *intensity = (settings.setpoint + excess).exp();
        }
    }
}
