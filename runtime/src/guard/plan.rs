//! The plan in force: which particle it comes from, and how it joins the one before.

use sbfm_wire::Statistic;

use crate::{config::Choice, controller::Controller, setup::Setup};

pub struct Plan {
    /// [H, A]: the actions of one particle. A mean of several may be a plan that none of them would follow.
    pub actions: Vec<f32>,
    /// The tick whose observation it answers.
    pub tick: Option<u32>,
    /// A: the actions of one step.
    width: usize,
    /// [H, A]: where each action is among a particle's values.
    sources: Vec<usize>,
    particle_values: usize,
    /// Makes the actions' distances comparable: 1 over the square of each one's range.
    weights: Vec<f32>,
    latency_ticks: usize,
    max_age_ticks: u32,
    seam_ticks: usize,
    choice: Choice,
    /// What the last plan would have done at the seam.
    continued: Vec<f32>,
}

impl Plan {
    pub fn new(setup: &Setup) -> Self {
        let (config, manifest, channels) = (&setup.config, &setup.bundle.manifest, &setup.terms.actions);
        let limits = config.action_limits(manifest);
        let steps = (0..manifest.horizon()).map(|step| step * manifest.particle.count());
        let ranges = limits.max.iter().zip(&limits.min).map(|(max, min)| max - min);
        Self {
            actions: vec![0.0; manifest.horizon() * channels.len()],
            tick: None,
            width: channels.len(),
            sources: steps.flat_map(|first| channels.iter().map(move |channel| first + channel)).collect(),
            particle_values: manifest.horizon() * manifest.particle.count(),
            weights: ranges.map(|range| if range > 0.0 { range.powi(-2) } else { 0.0 }).collect(),
            latency_ticks: config.latency_ticks.into(),
            max_age_ticks: limits.max_plan_age_ticks.max(config.planning.life_ticks() - 1),
            seam_ticks: config.planning.seam_ticks().into(),
            choice: config.planning.particle,
            continued: Vec::with_capacity(channels.len()),
        }
    }

    /// The step of a plan made at `planned` that the answer to `tick` carries.
    pub fn step(&self, planned: u32, tick: u32) -> usize {
        (tick - planned) as usize + self.latency_ticks - 1
    }

    /// The actions for the answer to `tick`, if the plan reaches that far and is not too old.
    pub fn at(&self, tick: u32) -> Option<&[f32]> {
        self.remaining(tick, 0).get(..self.width)
    }

    /// [steps, A] from the answer to `tick` on, if the plan is at most `grace_ticks` too old.
    fn remaining(&self, tick: u32, grace_ticks: u32) -> &[f32] {
        let oldest = tick.saturating_sub(self.max_age_ticks.saturating_add(grace_ticks));
        let planned = self.tick.filter(|planned| (oldest..=tick).contains(planned));
        let rest = planned.and_then(|planned| self.actions.get(self.step(planned, tick) * self.width..));
        let (rest, width) = (rest.unwrap_or_default(), self.width.max(1));
        &rest[..width * rest.iter().step_by(width).take_while(|action| !action.is_nan()).count()]
    }

    /// Leaves only so many steps from the answer to `tick` on.
    pub fn end_after(&mut self, tick: u32, steps: usize) {
        let end = self.tick.map_or(0, |planned| self.step(planned, tick) + steps);
        self.actions.iter_mut().skip(end * self.width).for_each(|action| *action = f32::NAN);
    }

    /// The particles; or none if there are no actions, since a GPU would have to send them.
    pub fn candidates<'a>(&self, controller: &'a Controller) -> &'a [f32] {
        if self.width == 0 { &[] } else { controller.particles() }
    }

    /// The particle to act on from `tick` on.
    pub fn choose(&self, controller: &Controller, tick: u32) -> usize {
        let particles = self.candidates(controller).chunks_exact(self.particle_values);
        if particles.len() <= 1 {
            return 0;
        }
        let first = self.step(controller.plan_tick(), tick);
        let (old, median) = (self.remaining(tick, 1), controller.summary().row(Statistic::Q50));
        let distance = |particle: &[f32]| match self.choice {
            Choice::Nearest if !old.is_empty() => self.distance(particle, first, old.iter().copied()),
            _ => self.distance(particle, first, self.actions_of(median, first)),
        };
        particles.map(distance).enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(index, _)| index)
    }

    /// Takes a particle's actions. Their distance from the old plan at `tick` is closed in equal parts.
    pub fn adopt(&mut self, particle: &[f32], planned: u32, tick: u32) {
        let (width, mut continued) = (self.width, std::mem::take(&mut self.continued));
        continued.clear();
        continued.extend(self.remaining(tick, 1).iter().take(width));
        let mut actions = std::mem::take(&mut self.actions);
        actions.iter_mut().zip(self.actions_of(particle, 0)).for_each(|(kept, action)| *kept = action);
        let seam = actions.get_mut(self.step(planned, tick) * width..).unwrap_or_default();
        for (channel, old) in continued.iter().enumerate().filter(|_| self.seam_ticks > 0) {
            let gap = seam.get(channel).map_or(0.0, |new| old - new);
            let parts = (1..=self.seam_ticks).rev().map(|left| left as f32 / (self.seam_ticks + 1) as f32);
            seam.iter_mut()
                .skip(channel)
                .step_by(width)
                .zip(parts)
                .for_each(|(new, part)| *new += gap * part);
        }
        (self.actions, self.continued, self.tick) = (actions, continued, Some(planned));
    }

    /// [steps, A] from step `first` on, out of values shaped like a particle.
    pub fn actions_of(&self, particle: &[f32], first: usize) -> impl Iterator<Item = f32> {
        self.sources.get(first * self.width..).unwrap_or_default().iter().map(|&source| particle[source])
    }

    fn distance(&self, particle: &[f32], first: usize, to: impl Iterator<Item = f32>) -> f32 {
        let gaps = self.actions_of(particle, first).zip(to).map(|(ours, theirs)| ours - theirs);
        gaps.zip(self.weights.iter().cycle()).map(|(gap, weight)| gap * gap * weight).sum()
    }
}
