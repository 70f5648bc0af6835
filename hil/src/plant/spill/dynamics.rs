//! The spill's equations, stepped for any number of copies at once: one on the bench, and one for each
//! particle in the exact posterior.
//!
//! ln(intensity) = setpoint + pipe(disturbance) + gain·pipe(delayed correction) + monitor noise

use std::f64::consts::TAU;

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
        Phasor {
            cos: decay * cos,
            sin: decay * sin,
            kick: (1.0 - decay * decay).sqrt(),
            rms: settings.disturbance_scale * source.rms,
        }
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
    #[inline(always)]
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
            for (((real, imaginary), a), b) in
                real.iter_mut().zip(imaginary).zip(real_noise).zip(imaginary_noise)
            {
                (*real, *imaginary) =
                    (cos * *real - sin * *imaginary + kick * a, sin * *real + cos * *imaginary + kick * b);
            }
            seen.iter_mut().zip(real).for_each(|(seen, real)| *seen += weight * *real);
        }
    }

    fn seen(&self) -> &[f32] {
        &self.state[self.state.len() - self.copies..]
    }
}

/// The PID, its delay and its path through the pipe.
pub struct Regulator {
    copies: usize,
    /// [rows, copies]: the correction that the beam sees, the integral, the last error, and then a ring of
    /// the outputs that are on their way.
    state: Vec<f32>,
    ticks: usize,
}

const ROWS_BEFORE_RING: usize = 3;

impl Regulator {
    pub fn new(settings: &Settings, copies: usize) -> Self {
        Self { copies, state: vec![0.0; (ROWS_BEFORE_RING + settings.delay_ticks) * copies], ticks: 0 }
    }

    /// Makes every copy like the one copy of `single`.
    pub fn follow(&mut self, single: &Self) {
        self.state.chunks_exact_mut(self.copies).zip(&single.state).for_each(|(row, &value)| row.fill(value));
        self.ticks = single.ticks;
    }

    /// The first copy's output that reaches the corrector on the next tick.
    pub fn arriving(&mut self) -> &mut f32 {
        let at = self.ring_row(self.ticks);
        &mut self.state[at]
    }

    /// Moves on a tick, and returns the correction that the beam then sees.
    #[inline(always)]
    pub fn correction(&mut self, pipe_gain: f32) -> &[f32] {
        let at = self.ring_row(self.ticks);
        let (front, arrived) = self.state.split_at_mut(at);
        let seen = &mut front[..self.copies];
        seen.iter_mut().zip(arrived).for_each(|(seen, arrived)| *seen += pipe_gain * (*arrived - *seen));
        seen
    }

    /// `excess` is the measured log-intensity less the setpoint.
    #[inline(always)]
    pub fn respond(&mut self, settings: &Settings, excess: &[f32]) {
        let (limit, kd) = (settings.correction_limit, if self.ticks == 0 { 0.0 } else { settings.kd });
        let at = self.ring_row(self.ticks);
        let (front, outputs) = self.state.split_at_mut(at);
        let (integrals, last_errors) = front[self.copies..].split_at_mut(self.copies);
        for (((output, integral), last_error), excess) in
            outputs.iter_mut().zip(integrals).zip(last_errors).zip(excess)
        {
            let error = settings.pid_aim - excess;
            *integral = (*integral + settings.ki * error).clamp(-limit, limit);
            *output = (settings.kp * error + *integral + kd * (error - *last_error)).clamp(-limit, limit);
            *last_error = error;
        }
        self.ticks += 1;
    }

    pub fn last_output(&self) -> &[f32] {
        &self.state[self.ring_row(self.ticks.saturating_sub(1))..][..self.copies]
    }

    fn ring_row(&self, tick: usize) -> usize {
        (ROWS_BEFORE_RING + tick % (self.state.len() / self.copies - ROWS_BEFORE_RING)) * self.copies
    }
}

/// Copies of the closed loop.
pub struct Loops {
    pub settings: Settings,
    pub disturbance: Disturbance,
    pub regulator: Regulator,
}

impl Loops {
    pub fn new(settings: Settings, copies: usize) -> Self {
        Self {
            disturbance: Disturbance::new(&settings, copies),
            regulator: Regulator::new(&settings, copies),
            settings,
        }
    }

    /// Gives each copy's intensity. `noise` is shaped like the disturbance's state; its last row is the
    /// monitor's.
    #[inline(always)]
    pub fn step(&mut self, noise: &[f32], intensities: &mut [f32]) {
        self.disturbance.step(noise);
        let (settings, monitor) = (&self.settings, &noise[noise.len() - intensities.len()..]);
        let parts = self.disturbance.seen().iter().zip(self.regulator.correction(self.disturbance.pipe_gain));
        for ((excess, (seen, correction)), noise) in intensities.iter_mut().zip(parts).zip(monitor) {
            *excess = seen + settings.corrector_gain * correction + settings.monitor_noise * noise;
        }
        self.regulator.respond(settings, intensities);
        intensities.iter_mut().for_each(|excess| *excess = (settings.setpoint + *excess).exp());
    }
}
