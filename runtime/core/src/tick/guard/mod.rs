//! The guard makes every answer: only finite, in-range, slow enough and fresh values get through.

mod choice;
mod commands;
mod forecast;
mod groups;
mod more;
mod plan;
mod sent;
mod stops;

use sbfm_wire::Status;

pub use self::stops::Stops;
use self::{
    choice::Chooser,
    commands::Commands,
    forecast::{Forecasts, are_finite},
    plan::Plan,
};
use crate::{
    spec::{Spec, config::NS_PER_MS},
    tick::controller::{Proposal, Sight},
};

/// Fault stops are forgiven once the loop has run for the longer of these without one.
const FORGIVEN_NS: u64 = 60_000 * NS_PER_MS;
const FORGIVEN_TICKS: u64 = 1000;

/// What one tick gives: its status, its actions and its forecast.
#[derive(Clone, Debug)]
pub struct Answer {
    /// Whether the answer can be trusted.
    pub status: Status,
    /// The actions, which are due `latency_ticks` after the observation.
    pub actions: Vec<f32>,
    /// The forecast as [leads, channels, statistics], rounded as on the wire. It is all NaN unless the status is
    /// trusted. A channel whose sensor has long been missing is NaN even then.
    pub forecast: Vec<f32>,
}

/// Turns particles into answers that are safe to send.
pub struct Guard {
    commands: Commands,
    plan: Plan,
    chooser: Chooser,
    forecasts: Forecasts,
    max_endpoint_variance: Vec<f32>,
    particle_values: usize,
    played_steps: usize,
    /// The faults after which the loop stays safe, or `None` if it never does, as one with no actions need not.
    max_stops: Option<u32>,
    forgiven_ticks: u32,
    answer: Answer,
}

impl Guard {
    pub fn new(spec: &Spec) -> Self {
        let (manifest, commands) = (&spec.manifest, Commands::new(spec));
        Self {
            answer: Answer {
                status: Status::Safe,
                actions: commands.last.clone(),
                forecast: vec![f32::NAN; spec.terms.forecast_values()],
            },
            commands,
            plan: Plan::new(spec),
            chooser: Chooser::new(spec),
            forecasts: Forecasts::new(spec),
            max_endpoint_variance: spec.config.action_limits(manifest).max_endpoint_variance,
            particle_values: manifest.horizon() * manifest.particle.count(),
            played_steps: spec.config.planning.every.into(),
            max_stops: spec.config.safety.max_stops().filter(|_| !spec.terms.actions.is_empty()),
            forgiven_ticks: (FORGIVEN_NS / spec.terms.period_ns()).max(FORGIVEN_TICKS) as u32,
        }
    }

    /// Starts an episode, with no plan. One that `is_resumed` under its old number keeps its faults and its commands.
    pub fn begin(&mut self, is_resumed: bool) {
        self.plan.tick = None;
        self.plan.stops.restart(is_resumed);
        if is_resumed { self.commands.renumber() } else { self.forget_plant() }
    }

    /// Forgets where the plant is and what it was sent, since the bench has gone or has started another episode.
    pub fn forget_plant(&mut self) {
        self.commands.forget();
    }

    /// Notes that the bench may have fallen back. A plant that is steered by position then needs a new sample and plan.
    pub fn rejoin(&mut self) {
        if self.commands.steers_by_position() {
            self.plan.withdraw();
        }
        self.commands.lose_position();
    }

    /// Counts a fault towards `max_stops`. Returns whether the loop now stays safe because of it.
    pub fn count_fault(&mut self) -> bool {
        let was_latched = self.is_latched();
        self.plan.stops.fault(self.forgiven_ticks);
        if self.is_latched() {
            self.plan.tick = None;
        }
        self.is_latched() && !was_latched
    }

    /// Writes the actions of a Safe frame that the bench gets at `now_tick`, if that is known. Returns whether every
    /// action has a safe value that is known.
    pub fn write_safe(&mut self, now_tick: Option<u32>, out: &mut [f32]) -> bool {
        self.commands.write_safe(now_tick, out)
    }

    /// Gives up the plan, and any that is being made. `actions` are those of the Safe frame, if one was sent.
    pub fn stop(&mut self, actions: Option<&[f32]>) {
        self.plan.withdraw();
        self.commands.stop(actions);
    }

    /// Notes where the plant is, for the actions that follow it.
    pub fn observe(&mut self, tick: u32, sample: &[f32]) {
        self.commands.observe(tick, sample);
    }

    /// Notes that the engine is done with a tick. Call it before `adopt` and `answer`.
    pub fn pass(&mut self, tick: u32, in_time: bool) {
        self.plan.stops.pass(tick, in_time);
    }

    /// Takes the controller's trusted particles at `tick`. Returns whether they were recent, sure and finite enough.
    pub fn adopt(&mut self, proposal: &Proposal, tick: u32) -> bool {
        if self.is_latched() {
            return true;
        }
        if self.plan.width > 0 && self.plan.stops.have_outdated(proposal.tick) {
            return false;
        }
        let offset = self.chooser.choose(proposal, &self.plan, tick) * self.particle_values;
        let sure_steps = self.sure_steps(proposal, offset, tick);
        let adopted = sure_steps.is_none_or(|steps| steps >= self.played_steps)
            && self.forecasts.adopt(proposal, offset, self.plan.lag(proposal.tick, tick));
        if adopted {
            let particle = proposal.particles[offset..].chunks(self.particle_values).next();
            self.plan.adopt(particle.unwrap_or_default(), proposal.tick, tick);
            sure_steps.into_iter().for_each(|steps| self.plan.end_after(tick, steps));
        }
        adopted
    }

    /// Makes the answer to `tick`, or gives `None` if an action needs a position that is not known.
    pub fn answer(&mut self, tick: u32, sight: Sight) -> Option<&Answer> {
        let planned = self.plan.at(tick).filter(|actions| self.commands.are_sound(actions));
        let age = self.plan.tick.and_then(|planned| tick.checked_sub(planned));
        let forecast = age
            .and_then(|age| self.forecasts.at_age(age))
            .filter(|_| planned.is_some() && sight != Sight::Blind);
        let status = match (forecast, planned) {
            (_, None) => Status::Safe,
            (None, _) => Status::Invalid,
            // A plan from before a sensor came back still lacks that channel.
            (Some(values), _) if sight == Sight::Whole && are_finite(values) => Status::Valid,
            _ => Status::Imputed,
        };
        let actions = self.commands.step(tick, planned);
        match actions.filter(|_| status != Status::Safe) {
            Some(_) => self.plan.stops.play(tick),
            None => self.plan.stops.rest(),
        }
        self.answer.actions.copy_from_slice(actions?);
        match forecast {
            Some(forecast) => self.answer.forecast.copy_from_slice(forecast),
            None => self.answer.forecast.fill(f32::NAN),
        }
        self.answer.status = status;
        Some(&self.answer)
    }

    pub fn last_answer(&self) -> &Answer {
        &self.answer
    }

    /// Returns the number of values that `save` appends.
    pub fn saved_len(&self) -> usize {
        self.state().iter().map(|part| part.len()).sum()
    }

    /// Appends the last and the safe actions, the plan and its forecasts, and returns the rest of the state.
    pub fn save(&self, out: &mut Vec<f32>) -> (Option<u32>, Stops) {
        self.state().iter().for_each(|part| out.extend_from_slice(part));
        (self.plan.tick, self.plan.stops)
    }

    pub fn restore(&mut self, plan_tick: Option<u32>, stops: Stops, saved: &[f32]) {
        let parts = [
            &mut self.commands.last,
            &mut self.commands.safe,
            &mut self.plan.actions,
            &mut self.forecasts.rows,
        ];
        parts.into_iter().flatten().zip(saved).for_each(|(value, saved)| *value = *saved);
        (self.plan.tick, self.plan.stops) = (plan_tick, stops);
    }

    fn state(&self) -> [&[f32]; 4] {
        [&self.commands.last, &self.commands.safe, &self.plan.actions, &self.forecasts.rows]
    }

    fn is_latched(&self) -> bool {
        self.max_stops.is_some_and(|most| self.plan.stops.faults() >= most)
    }

    /// Counts the steps from `tick` on before the first whose endpoint variance is past its limit, if one is.
    fn sure_steps(&self, proposal: &Proposal, offset: usize, tick: u32) -> Option<usize> {
        let limits = Some(&self.max_endpoint_variance).filter(|limits| !limits.is_empty())?;
        let particle = &proposal.endpoint_variances[offset..][..self.particle_values];
        let variances = self.plan.actions_of(particle, self.plan.step(proposal.tick, tick));
        let unsure =
            variances.zip(limits.iter().cycle()).position(|(variance, most)| !(..=*most).contains(&variance));
        Some(unsure? / limits.len())
    }
}
