//! Watches the observed channels: for glitches, for values that training never saw, and for the level of a relative one.

use bytemuck::{Pod, Zeroable};

use crate::{
    design::{Design, Input},
    pace::LEAST_HORIZON_TICKS,
    state::{State, mapped, numbers, numbers_of},
};

/// A level is the geometric mean over so many contexts, of at least so many ticks each.
const LEVEL_CONTEXTS: f32 = 128.0;
const LEAST_CONTEXT_TICKS: usize = 64;
/// If the logarithms of the level and of the last context's mean differ by more than this, the level starts afresh.
const STEP_LOG: f32 = 1.0;
/// One sample moves a level as if it were at most so far off.
const MOST_SAMPLE_LOG: f32 = 3.0;
/// The share of samples outside the range of training is taken over so many horizons.
const OUTSIDE_HORIZONS: usize = 8;
/// The most points of a grid that are compared with that range on one tick.
const MOST_POINTS: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Level {
    log: f32,
    samples: f32,
    recent_log: f32,
}

impl Level {
    fn follow(&mut self, log: f32, context_ticks: f32) {
        self.samples = (self.samples + 1.0).min(LEVEL_CONTEXTS * context_ticks);
        // The first samples may move it further, since the very first may have been a glitch.
        let most = MOST_SAMPLE_LOG * (1.0 + 64.0 / self.samples.powi(2));
        self.log += (log - self.log).max(-most).min(most) / self.samples;
        self.recent_log += (log - self.recent_log).max(-most).min(most) / self.samples.min(context_ticks);
        if (self.recent_log - self.log).abs() > STEP_LOG {
            (self.log, self.samples) = (self.recent_log, self.samples.min(context_ticks));
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Watch {
    outside_share: f32,
    samples: f32,
    /// The implausible samples in a row, and the ticks for which such samples are still believed.
    wild_ticks: f32,
    believed_ticks: f32,
}

impl Watch {
    /// Returns whether a sample is a glitch. Implausible samples that last are where the plant has gone.
    fn is_glitch(&mut self, is_wild: bool, design: &Design) -> bool {
        self.wild_ticks = if is_wild { (self.wild_ticks + 1.0).min(1e6) } else { 0.0 };
        let is_news = is_wild && (self.wild_ticks > design.max_gap_ticks as f32 || self.believed_ticks > 0.0);
        let grace_ticks = design.history.max(LEAST_CONTEXT_TICKS) as f32;
        self.believed_ticks = if is_news { grace_ticks } else { (self.believed_ticks - 1.0).max(0.0) };
        is_wild && !is_news
    }
}

pub struct Inputs {
    pub levels: Vec<Level>,
    watches: Vec<Watch>,
    /// The first of the points that are compared next.
    next_point: f32,
    /// The sample as the networks are to see it. It is empty if that is always the sample itself.
    screened: Vec<f32>,
}

impl Inputs {
    pub fn new(design: &Design) -> Self {
        let may_change = |input: &Input| input.is_relative || input.plausible.is_some();
        let changes = design.points == 1 && design.inputs.iter().any(may_change);
        let count = design.inputs.len();
        Self {
            levels: mapped(count),
            watches: mapped(count),
            next_point: 0.0,
            screened: mapped(count * usize::from(changes)),
        }
    }

    pub fn log_level(&self, input: usize) -> f32 {
        self.levels[input].log
    }

    pub fn outside_share(&self, input: usize) -> Option<f32> {
        Some(&self.watches[input]).filter(|watch| watch.samples > 0.0).map(|watch| watch.outside_share)
    }

    /// Shows the channels of the sample that was last taken, as the networks are to see them.
    pub fn screened<'a>(&'a self, sample: &'a [f32]) -> &'a [f32] {
        if self.screened.is_empty() { sample } else { &self.screened }
    }

    /// Takes a sample's channels. `moved` is called with each input whose level has moved, and the logarithm of that move.
    pub fn take(&mut self, design: &Design, sample: &[f32], mut moved: impl FnMut(usize, f32)) {
        for (at, (input, screened)) in design.inputs.iter().zip(&mut self.screened).enumerate() {
            *screened = sample[at];
            if input.is_relative {
                let (before, level) = (self.levels[at], &mut self.levels[at]);
                if sample[at].is_normal() && sample[at] > 0.0 {
                    level.follow(sample[at].ln(), design.history.max(LEAST_CONTEXT_TICKS) as f32);
                    moved(at, if before.samples > 0.0 { level.log - before.log } else { 0.0 });
                }
                *screened /= level.log.exp();
            }
            if let Some(plausible) = input.plausible.as_ref().filter(|_| input.limits.contains(screened))
                && self.watches[at].is_glitch(!plausible.contains(screened), design)
            {
                *screened = f32::NAN;
            }
        }
        self.count_outside(design, sample);
    }

    fn count_outside(&mut self, design: &Design, sample: &[f32]) {
        let sample = if self.screened.is_empty() { sample } else { &self.screened };
        let (first, points) = (self.next_point as usize % design.points, design.points.min(MOST_POINTS));
        self.next_point = ((first + 1) % design.points) as f32;
        let memory = (OUTSIDE_HORIZONS * design.horizon.max(LEAST_HORIZON_TICKS) * points) as f32;
        for (at, (input, watch)) in design.inputs.iter().zip(&mut self.watches).enumerate() {
            let Some(usual) = &input.usual else { continue };
            let points = (0..points).map(|nth| (first + nth * design.points / points) % design.points);
            for value in points.map(|point| sample[design.place(at, point)]).filter(|value| value.is_finite())
            {
                watch.samples = (watch.samples + 1.0).min(memory);
                let share = watch.outside_share
                    + (f32::from(!usual.contains(&value)) - watch.outside_share) / watch.samples;
                // A share that faded on would become subnormal, which is slow.
                watch.outside_share = if share < 1e-6 { 0.0 } else { share };
            }
        }
    }
}

impl State for Inputs {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32])) {
        visit(numbers(&mut self.levels));
        visit(numbers(&mut self.watches));
        visit(numbers_of(&mut self.next_point));
    }
}
