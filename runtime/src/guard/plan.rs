//! The plan in force: which particle it comes from, and how it joins the one before.

use crate::{config::Choice, controller::Controller, setup::Setup};

/// Squared distances that differ by less than this share are a tie.
const TIE_SHARE: f32 = 1e-3;
const LANES: usize = 8;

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
    /// [H, D]. Makes the actions' distances comparable: 1 over the square of each one's range, and 0 for the rest.
    weights: Vec<f32>,
    /// [H, D]: what the chosen particle should be near.
    wanted: Vec<f32>,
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
        let mut step_weights = vec![0.0; manifest.particle.count()];
        for (&channel, range) in channels.iter().zip(ranges).filter(|&(_, range)| range > 0.0) {
            step_weights[channel] = range.powi(-2);
        }
        Self {
            actions: vec![0.0; manifest.horizon() * channels.len()],
            tick: None,
            width: channels.len(),
            sources: steps.flat_map(|first| channels.iter().map(move |channel| first + channel)).collect(),
            particle_values: manifest.horizon() * manifest.particle.count(),
            weights: step_weights.repeat(manifest.horizon()),
            wanted: step_weights.repeat(manifest.horizon()),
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
    pub fn choose(&mut self, controller: &Controller, tick: u32) -> usize {
        let particles = self.candidates(controller).chunks_exact(self.particle_values);
        if particles.len() <= 1 {
            return 0;
        }
        let (first, mut wanted) = (self.step(controller.plan_tick(), tick), std::mem::take(&mut self.wanted));
        let (old, mut sources) =
            (self.remaining(tick, 1), self.sources.get(first * self.width..).unwrap_or_default());
        if matches!(self.choice, Choice::Nearest) && !old.is_empty() {
            sources = &sources[..sources.len().min(old.len())];
            sources.iter().zip(old).for_each(|(&source, &action)| wanted[source] = action);
        } else {
            controller.summary().write_median(controller.particles(), &mut wanted);
        }
        let step_values = self.particle_values / (self.sources.len() / self.width);
        let start = self.particle_values.min(first * step_values);
        let span = start..start + sources.len() / self.width * step_values;
        let distances = particles
            .map(|particle| distance([particle, &wanted, &self.weights].map(|row| &row[span.clone()])));
        let nearest = first_of_the_nearest(distances);
        self.wanted = wanted;
        nearest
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
}

/// Two particles often lie exactly as far from their median. Rounding must not choose between them, or
/// engines would differ by a whole plan.
fn first_of_the_nearest(distances: impl Iterator<Item = f32>) -> usize {
    let nearer = |best: (usize, f32), next: (usize, f32)| {
        if next.1 < best.1 * (1.0 - TIE_SHARE) { next } else { best }
    };
    distances.enumerate().fold((0, f32::INFINITY), nearer).0
}

/// In lanes, which the compiler can vectorise.
fn distance(rows: [&[f32]; 3]) -> f32 {
    let square = |ours: f32, theirs: f32, weight: f32| {
        if weight > 0.0 { (ours - theirs).powi(2) * weight } else { 0.0 }
    };
    let ([ours, theirs, weights], mut lanes) = (rows.map(<[f32]>::as_chunks::<LANES>), [0.0; LANES]);
    for ((ours, theirs), weights) in ours.0.iter().zip(theirs.0).zip(weights.0) {
        (0..LANES).for_each(|lane| lanes[lane] += square(ours[lane], theirs[lane], weights[lane]));
    }
    let rest = (0..ours.1.len()).map(|index| square(ours.1[index], theirs.1[index], weights.1[index]));
    lanes.into_iter().chain(rest).sum()
}
