//! A plant with one autoregressive channel, and a model of it whose particles are exact while the plant keeps to it.

use sbfm_adaptation::{Adaptation, Design, Input, Output};
use sbfm_math::{
    noise::{Noise, Purpose},
    summary::Summary,
};

pub const HORIZON: usize = 16;
const HISTORY: usize = 32;
/// The share of a sample that the model expects to last until the next.
const MODEL_MEMORY: f32 = 0.9;
const KICK_TICKS: u32 = 401;
const CYCLE_TICKS: f32 = 23.0;

#[derive(Clone, Copy)]
pub struct Plant {
    pub memory: f32,
    pub level: f32,
    pub scale: f32,
    /// The size of a sine wave that the model knows nothing of.
    pub ripple: f32,
    /// The size of a kick that comes once in `KICK_TICKS`, which nothing foretells.
    pub kick: f32,
}

pub const MATCHED: Plant = Plant { memory: MODEL_MEMORY, level: 0.0, scale: 1.0, ripple: 0.0, kick: 0.0 };

pub fn design(learns: bool) -> Design {
    let limits = f32::MIN..=f32::MAX;
    Design {
        learns,
        history: HISTORY,
        horizon: HORIZON,
        plan_ticks: 1,
        answered_steps: HORIZON,
        max_gap_ticks: 4,
        points: 1,
        inputs: vec![Input {
            limits: limits.clone(),
            usual: Some(-10.0..=10.0),
            plausible: None,
            is_relative: false,
        }],
        step_values: 1,
        is_log: false,
        outputs: vec![Output { channel: 0, input: 0, mean: 0.0, scale: 1.0, limits }],
        unobserved: Vec::new(),
    }
}

/// The scores of a stretch of ticks, over all leads.
#[derive(Debug, Default)]
pub struct Scores {
    /// The corrected median's mean absolute error over that of the model's own.
    pub error_ratio: f32,
    pub error: f32,
    pub coverage: f32,
    /// The share of truths outside all particles, and the mean distance between the outermost two.
    pub outside: f32,
    pub range: f32,
    pub changed_ticks: usize,
    pub alarm_ticks: usize,
}

pub struct Loop {
    pub adaptation: Adaptation,
    pub plant: Plant,
    pub model_memory: f32,
    /// Whether `learn` is called between the ticks.
    pub has_slack: bool,
    /// Each tick's corrected median at the last lead.
    pub answers: Vec<f32>,
    summary: Summary,
    noise: Noise,
    particles: Vec<f32>,
    window: Vec<f32>,
    state: f32,
    tick: u32,
}

impl Loop {
    pub fn new(design: Design, particles: usize, seed: u64) -> Self {
        Self {
            adaptation: Adaptation::new(design, particles),
            plant: MATCHED,
            model_memory: MODEL_MEMORY,
            has_slack: true,
            answers: Vec::new(),
            summary: Summary::new(particles, HORIZON),
            noise: Noise::new(seed),
            particles: vec![0.0; particles * HORIZON],
            window: vec![0.0; HISTORY],
            state: 0.0,
            tick: 0,
        }
    }

    pub fn run(&mut self, ticks: usize) -> Scores {
        self.run_with_sensor(ticks, |_, truth| truth)
    }

    /// Runs so many ticks, and scores those whose truths came among them. `sensor` is given each tick and its truth.
    pub fn run_with_sensor(&mut self, ticks: usize, mut sensor: impl FnMut(usize, f32) -> f32) -> Scores {
        let (mut truths, mut forecasts, mut scores) = (Vec::new(), Vec::new(), Scores::default());
        for tick in 0..ticks {
            truths.push(self.next_truth());
            self.forecast(sensor(tick, truths[tick]));
            let (rows, own) = (self.adaptation.rows(&self.summary), self.summary.rows());
            forecasts.push([rows[1], rows[2], rows[3], rows[4], rows[5], own[2]].map(<[f32]>::to_vec));
            self.answers.push(rows[2][HORIZON - 1]);
            scores.changed_ticks += usize::from(rows != own);
            scores.alarm_ticks += usize::from(self.adaptation.standing(0).alarm);
            if self.has_slack {
                self.adaptation.learn();
            }
        }
        let (mut count, mut own_error) = (0.0, 0.0);
        for (tick, [low, median, high, lowest, highest, own]) in forecasts.iter().enumerate() {
            for (step, truth) in truths[tick + 1..].iter().take(HORIZON).enumerate() {
                scores.error += (truth - median[step]).abs();
                scores.coverage += f32::from((low[step]..=high[step]).contains(truth));
                scores.outside += f32::from(!(lowest[step]..=highest[step]).contains(truth));
                scores.range += highest[step] - lowest[step];
                (count, own_error) = (count + 1.0, own_error + (truth - own[step]).abs());
            }
        }
        Scores {
            error_ratio: scores.error / own_error,
            error: scores.error / count,
            coverage: scores.coverage / count,
            outside: scores.outside / count,
            range: scores.range / count,
            ..scores
        }
    }

    fn next_truth(&mut self) -> f32 {
        let (Plant { memory, level, scale, ripple, kick }, mut noise) = (self.plant, [0.0]);
        self.tick += 1;
        self.noise.fill(Purpose::Plant, 0, self.tick, &mut noise);
        self.state = memory * self.state + noise[0] + kick * f32::from(self.tick.is_multiple_of(KICK_TICKS));
        level + scale * self.state + ripple * (std::f32::consts::TAU * self.tick as f32 / CYCLE_TICKS).sin()
    }

    fn forecast(&mut self, sample: f32) {
        let seen = self.adaptation.observe(0, &[sample], |_, _| ())[0];
        let newest = if seen.is_finite() { seen } else { self.window[HISTORY - 1] };
        self.window.rotate_left(1);
        self.window[HISTORY - 1] = newest;
        self.noise.fill(Purpose::Prior, 0, self.tick, &mut self.particles);
        for path in self.particles.chunks_exact_mut(HORIZON) {
            path.iter_mut().fold(newest, |last, value| {
                *value += self.model_memory * last;
                *value
            });
        }
        self.summary.update(&self.particles);
        self.adaptation.start_plan(&self.window, self.tick as usize, false);
        self.adaptation.finish_plan(&self.summary, self.particles.len() / HORIZON, 0, false);
    }

    /// Shows the last tick's particles as corrected, and their summary as corrected.
    pub fn corrected(&self) -> (&[f32], [&[f32]; 6]) {
        (self.adaptation.particles(&self.summary, &self.particles), self.adaptation.rows(&self.summary))
    }
}
