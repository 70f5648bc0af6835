//! Turns wanted actions into commands that are in range and slow enough, and knows the safe ones.
//!
//! NaN stands for a value that is not known. No command is made from one: a guessed position is a jump.

use super::groups::Group;
use crate::{
    bundle::Channels,
    config::{Actions, Fallback},
    setup::Setup,
};

/// What is known of the plant when a Safe frame is due.
#[derive(Clone, Copy, PartialEq)]
pub enum Whereabouts {
    /// It is where its newest sample shows it.
    Seen,
    /// It has gone on to the last command since that sample.
    Commanded,
    /// The bench may have moved it since.
    Unknown,
}

pub struct Commands {
    limits: Actions,
    groups: Vec<Group>,
    /// The actions that follow the plant, each with its observed channel.
    followed: Vec<(usize, usize)>,
    observed: Channels,
    /// What the bench last got, where that still says where the plant is going.
    pub last: Vec<f32>,
    /// The safe values that are given, and the followed channels as the newest sample has them.
    pub safe: Vec<f32>,
    /// Where the next command starts from, and what it is to be.
    from: Vec<f32>,
    next: Vec<f32>,
}

impl Commands {
    pub fn new(setup: &Setup) -> Self {
        let manifest = &setup.bundle.manifest;
        let (limits, observed) = (setup.config.action_limits(manifest), manifest.observation.clone());
        let safe: Vec<_> = limits.safe.iter().map(|safe| safe.value().unwrap_or(f32::NAN)).collect();
        let channels = limits.safe.iter().map(|safe| observed.position(safe.followed()?));
        Self {
            groups: Group::all(manifest, &limits),
            followed: channels.enumerate().filter_map(|(action, channel)| Some((action, channel?))).collect(),
            last: safe.clone(),
            from: safe.clone(),
            next: safe.clone(),
            safe,
            limits,
            observed,
        }
    }

    /// Takes the positions from a sample. One that is more than a step outside the limits counts as unknown, since
    /// no command could be both in range and slow enough.
    pub fn observe(&mut self, sample: &[f32]) {
        if self.followed.is_empty() {
            return;
        }
        let Actions { min, max, max_step, .. } = &self.limits;
        for &(action, channel) in &self.followed {
            let position = self.observed.believed(channel, sample[channel]);
            let is_near = (position.clamp(min[action], max[action]) - position).abs() <= max_step[action];
            (self.from[action], self.safe[action]) = (position, if is_near { position } else { f32::NAN });
        }
        for group in
            self.groups.iter().filter(|group| self.limits.safe[group.places.start].followed().is_some())
        {
            group.write(group.reachable(group.read(&self.from)), &mut self.safe);
        }
    }

    /// Whether these are actions that can be limited and sent.
    pub fn are_sound(&self, actions: &[f32]) -> bool {
        actions.iter().fold(true, |all, action| all & action.is_finite())
            && self.groups.iter().all(|group| !group.within_limits(group.read(actions))[0].is_nan())
    }

    /// The command that goes towards `planned`, or else towards the safe actions; `None` if the plant's position is
    /// needed and not known.
    pub fn step(&mut self, planned: Option<&[f32]>) -> Option<&[f32]> {
        self.from.copy_from_slice(&self.last);
        for &(action, _) in &self.followed {
            self.from[action] = known_or(self.last[action], self.safe[action]);
            if self.from[action].is_nan() {
                return None;
            }
        }
        match planned {
            Some(planned) => self.next.copy_from_slice(planned),
            None => self.aim_at_safe(Whereabouts::Seen)?,
        }
        let Actions { min, max, max_step, .. } = &self.limits;
        for (action, (last, (&from, &wanted))) in
            self.last.iter_mut().zip(self.from.iter().zip(&self.next)).enumerate()
        {
            let wanted = wanted.clamp(min[action], max[action]);
            // Nothing says where an action that holds is before its first command.
            *last = if from.is_nan() { wanted } else { step_towards(from, wanted, max_step[action]) };
        }
        for group in &self.groups {
            group.write(
                group.step(group.read(&self.from), group.within_limits(group.read(&self.next))),
                &mut self.last,
            );
        }
        Some(&self.last)
    }

    /// The actions of a Safe frame, if all are known. Later commands start from them, or from the plant if they follow it.
    pub fn stop(&mut self, whereabouts: Whereabouts) -> Option<&[f32]> {
        let known = self.aim_at_safe(whereabouts);
        for (last, safe) in self.last.iter_mut().zip(&self.limits.safe) {
            *last = safe.value().unwrap_or(*last);
        }
        self.release();
        known?;
        self.from.copy_from_slice(&self.next);
        let Actions { min, max, .. } = &self.limits;
        self.next
            .iter_mut()
            .zip(min.iter().zip(max))
            .for_each(|(next, (&min, &max))| *next = next.clamp(min, max));
        for group in &self.groups {
            group.write(group.within_limits(group.read(&self.from)), &mut self.next);
        }
        Some(&self.next)
    }

    /// Makes the next command start from where the plant is then, since the bench may move it meanwhile.
    pub fn release(&mut self) {
        self.followed.iter().for_each(|&(action, _)| self.last[action] = f32::NAN);
    }

    /// Forgets all that was seen or commanded, as for another episode or another bench.
    pub fn forget(&mut self) {
        for (action, _) in self.limits.safe.iter().enumerate().filter(|(_, safe)| safe.value().is_none()) {
            (self.last[action], self.safe[action]) = (f32::NAN, f32::NAN);
        }
    }

    /// Puts the safe actions in `next`; `None` if one is not known.
    fn aim_at_safe(&mut self, whereabouts: Whereabouts) -> Option<()> {
        for (action, safe) in self.limits.safe.iter().enumerate() {
            self.next[action] = match (safe, whereabouts) {
                (Fallback::Value(value), _) => *value,
                (_, Whereabouts::Unknown) => f32::NAN,
                // Unseen, the plant is most likely where it was last sent.
                (Fallback::Follow(_), Whereabouts::Seen) => known_or(self.safe[action], self.last[action]),
                _ => self.last[action],
            };
        }
        self.next.iter().all(|action| !action.is_nan()).then_some(())
    }
}

fn known_or(value: f32, other: f32) -> f32 {
    if value.is_nan() { other } else { value }
}

/// As near to `wanted` as `max_step` allows, with rounding never making the step larger.
pub fn step_towards(from: f32, wanted: f32, max_step: f32) -> f32 {
    let reached = wanted.clamp(from - max_step, from + max_step);
    match f64::from(reached) - f64::from(from) {
        step if step > max_step.into() => reached.next_down(),
        step if -step > max_step.into() => reached.next_up(),
        _ => reached,
    }
}
