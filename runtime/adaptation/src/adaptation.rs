//! The adaptation of one loop: its inputs, a learner for each forecast channel, and the corrected forecast.

use std::cell::{Cell, OnceCell, RefCell};

use fearless_simd::{Level, dispatch};
use sbfm_math::summary::{ROWS, Summary};

use crate::{
    correction::Correction,
    design::Design,
    inputs::Inputs,
    learner::Learner,
    skill::Standing,
    state::{State, numbers},
};

/// An episode is short if it has fewer ticks than so many contexts. Much of it is then forecast from a padded one.
const SHORT_CONTEXTS: usize = 4;

/// Corrects a loop's forecasts, and judges them.
///
/// Call [`begin`](Self::begin) for each episode and [`observe`](Self::observe) for each sample. For each plan, call
/// [`start_plan`](Self::start_plan), and [`finish_plan`](Self::finish_plan) if its particles can be trusted. The
/// corrected values can then be read until the next of those calls, or of [`learn`](Self::learn). That one may be
/// called between two ticks, and only makes the next one quicker.
pub struct Adaptation {
    design: Design,
    inputs: Inputs,
    learners: Vec<Learner>,
    correction: RefCell<Correction>,
    /// Whether the last plan's correction changes any value.
    is_active: bool,
    rows: [Vec<f32>; ROWS],
    /// The corrected particles are made only when they are asked for, in the buffer that is otherwise spare.
    particles: OnceCell<Vec<f32>>,
    spare: Cell<Vec<f32>>,
    /// For each value of a particle's step, whether its sensor has long been missing.
    blind: Vec<bool>,
    /// The length of the last episode that had a sample, and of this one so far.
    episode_ticks: [f32; 2],
    has_learnt: bool,
    level: Level,
}

impl Adaptation {
    /// Makes room for up to so many particles.
    pub fn new(design: Design, particles: usize) -> Self {
        let path = if design.outputs.is_empty() { 0 } else { design.horizon * design.step_values };
        Self {
            inputs: Inputs::new(&design),
            learners: design.outputs.iter().map(|output| Learner::new(&design, output)).collect(),
            correction: Correction::new(&design).into(),
            is_active: false,
            rows: std::array::from_fn(|_| vec![f32::NAN; path]),
            particles: OnceCell::new(),
            spare: vec![f32::NAN; particles * path].into(),
            blind: Vec::with_capacity(design.step_values),
            episode_ticks: [0.0; 2],
            has_learnt: false,
            level: Level::new(),
            design,
        }
    }

    /// Ends the last episode, whose forecasts teach as much as has come true of them.
    pub fn begin(&mut self) {
        self.learn();
        self.learn_from_cases(true);
        if self.episode_ticks[1] > 0.0 {
            self.episode_ticks = [self.episode_ticks[1], 0.0];
        }
        let points = self.learners.iter_mut().flat_map(|learner| &mut learner.truths.points);
        points.for_each(|point| point.missing_ticks = 0.0);
    }

    /// Takes a sample's channels after so many lost ticks, and returns them as the networks are to see them.
    ///
    /// `moved` is called with each relative channel whose level has moved, and the logarithm of that move.
    pub fn observe<'a>(
        &'a mut self,
        lost_ticks: usize,
        sample: &'a [f32],
        moved: impl FnMut(usize, f32),
    ) -> &'a [f32] {
        for _ in 0..lost_ticks.min(self.design.horizon.max(self.design.max_gap_ticks) + 1) {
            self.learn();
            self.learners.iter_mut().for_each(|learner| learner.observe(&self.design, |_| None));
            self.has_learnt = false;
        }
        self.learn();
        self.has_learnt = false;
        self.episode_ticks[1] += 1.0 + lost_ticks as f32;
        self.inputs.take(&self.design, sample, moved);
        let (design, screened) = (&self.design, self.inputs.screened(sample));
        for learner in &mut self.learners {
            let (input, limits) = (learner.output.input, &design.inputs[learner.output.input].limits);
            let place =
                |point| Some(design.place(input, point)).filter(|&place| limits.contains(&screened[place]));
            learner.observe(design, |point| place(point).map(|place| sample[place]));
        }
        screened
    }

    /// Learns from the forecasts whose last truth has just come.
    pub fn learn(&mut self) {
        if !std::mem::replace(&mut self.has_learnt, true) {
            self.learn_from_cases(false);
        }
    }

    fn learn_from_cases(&mut self, is_over: bool) {
        for learner in &mut self.learners {
            dispatch!(self.level, _ => learner.learn(&self.design, is_over));
        }
    }

    /// Whether some forecast channel has had a sample within the last `max_gap_ticks`.
    pub fn sees_any(&self) -> bool {
        let mut points = self.learners.iter().flat_map(|learner| &learner.truths.points);
        points.any(|point| point.missing_ticks <= self.design.max_gap_ticks as f32)
    }

    /// Reads the normalised context, [C, O], that a plan starts from. So many `ticks` of it are the episode's.
    ///
    /// If some sensor has long been missing, the plan `is_partial`: the values that depend on one become NaN.
    pub fn start_plan(&mut self, window: &[f32], ticks: usize, is_partial: bool) {
        self.blind.clear();
        self.add_blind(is_partial);
        let episodes_are_short =
            (1.0..(SHORT_CONTEXTS * self.design.history) as f32).contains(&self.episode_ticks[0]);
        for learner in &mut self.learners {
            learner.read(
                &self.design,
                window,
                ticks,
                episodes_are_short,
                self.inputs.log_level(learner.output.input),
            );
        }
    }

    /// Takes the summary of a plan that started `age_ticks` ago. It also `is_partial` if a sensor has died since.
    pub fn finish_plan(&mut self, summary: &Summary, particles: usize, age_ticks: usize, is_partial: bool) {
        for learner in &mut self.learners {
            dispatch!(self.level, _ => learner.keep(&self.design, summary, particles, age_ticks));
        }
        self.add_blind(is_partial);
        self.particles.take().into_iter().for_each(|buffer| self.spare.set(buffer));
        let has_tails = self.learners.iter().any(|learner| learner.stretches_tails(particles));
        self.correction.get_mut().has_tails = has_tails;
        self.is_active = has_tails || !self.blind.is_empty() || self.learners.iter().any(Learner::is_active);
        if self.is_active {
            self.correct(summary, self.design.answered_steps);
            let len = self.design.answered_steps * self.design.step_values;
            self.correction.get_mut().apply_to_summary(summary, &mut self.rows, len);
        }
    }

    /// Forgets the last plan's correction, so that particles which cannot be trusted are shown as they are.
    pub fn drop_plan(&mut self) {
        self.is_active = false;
    }

    fn add_blind(&mut self, is_partial: bool) {
        if is_partial {
            self.blind.resize(self.design.step_values, false);
            self.design.unobserved.iter().for_each(|&column| self.blind[column] = true);
            for learner in &self.learners {
                for (at, point) in learner.truths.points.iter().enumerate() {
                    self.blind[self.design.column(&learner.output, at)] |=
                        point.missing_ticks > self.design.max_gap_ticks as f32;
                }
            }
        }
    }

    /// Works out the correction of the first `steps`.
    fn correct(&self, summary: &Summary, steps: usize) {
        let correction = &mut self.correction.borrow_mut();
        for learner in &self.learners {
            dispatch!(self.level, _ => learner.correct(&self.design, summary, steps, correction));
        }
    }

    /// Shows the last plan's summary as corrected. Only its `answered_steps` hold.
    pub fn rows<'a>(&'a self, summary: &'a Summary) -> [&'a [f32]; ROWS] {
        if self.is_active { self.rows.each_ref().map(Vec::as_slice) } else { summary.rows() }
    }

    /// Says for each value of a step whether the last plan has no forecast of it. It is empty if there is no such value.
    pub fn blind(&self) -> &[bool] {
        &self.blind
    }

    /// Shows the last plan's `particles` as corrected.
    pub fn particles<'a>(&'a self, summary: &Summary, particles: &'a [f32]) -> &'a [f32] {
        let corrected = || {
            self.correct(summary, self.design.horizon);
            let (mut buffer, path) = (self.spare.take(), self.design.horizon * self.design.step_values);
            for (particle, out) in particles.chunks_exact(path).zip(buffer.chunks_exact_mut(path)) {
                self.correction.borrow().apply(particle, out);
                blank(out, &self.blind, 1, f32::NAN);
            }
            buffer
        };
        if self.is_active { &self.particles.get_or_init(corrected)[..particles.len()] } else { particles }
    }

    /// Says how an observed channel stands.
    pub fn standing(&self, input: usize) -> Standing {
        let learner = self.learners.iter().find(|learner| learner.output.input == input);
        let standing = learner.map_or_else(Standing::default, |learner| learner.skill.standing());
        Standing { outside_training: self.inputs.outside_share(input), ..standing }
    }

    /// Lists the observed channels whose forecasts have lost their skill.
    pub fn alarms(&self) -> impl Iterator<Item = usize> {
        self.learners.iter().filter(|learner| learner.skill.has_alarm()).map(|learner| learner.output.input)
    }

    /// Gives the part of the state that is worth keeping from one run to the next.
    pub fn learnt(&mut self) -> impl State {
        self.learn();
        Learnt(self)
    }
}

/// Fills the [`Adaptation::blind`] channels with a value, in rows that have `each` values for every channel.
pub fn blank(rows: &mut [f32], blind: &[bool], each: usize, value: f32) {
    for (values, _) in
        rows.chunks_mut(each.max(1)).zip(blind.iter().cycle()).filter(|(_, is_blind)| **is_blind)
    {
        values.fill(value);
    }
}

impl State for Adaptation {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32])) {
        // Restored cases may be due.
        self.has_learnt = false;
        visit(&mut self.episode_ticks);
        self.inputs.visit(visit);
        self.learners.iter_mut().for_each(|learner| learner.visit(visit));
    }
}

struct Learnt<'a>(&'a mut Adaptation);

impl State for Learnt<'_> {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32])) {
        visit(numbers(&mut self.0.inputs.levels));
        self.0.learners.iter_mut().for_each(|learner| learner.learnt.visit(visit));
    }
}
