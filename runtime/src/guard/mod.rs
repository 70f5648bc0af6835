//! The guard makes every answer: only finite, in-range, slow enough and fresh values get through.

mod forecast;
mod plan;

use sbfm_wire::Status;

use self::{forecast::Forecasts, plan::Plan};
use crate::{bundle::Channels, config::Actions, controller::Controller, setup::Setup};

/// One row for the bench.
#[derive(Clone, Debug)]
pub struct Answer {
    pub status: Status,
    /// For the tick `latency_ticks` after the observation. Between answers: what the bench last got.
    pub actions: Vec<f32>,
    /// As the bench will read it; all NaN unless the status is trusted.
    pub forecast: Vec<f32>,
}

pub struct Guard {
    /// Its `safe` values move with the observed channels that they follow.
    limits: Actions,
    followed: Vec<usize>,
    observed: Channels,
    plan: Plan,
    forecasts: Forecasts,
    particle_values: usize,
    played_steps: usize,
    answer: Answer,
}

impl Guard {
    pub fn new(setup: &Setup) -> Self {
        let (manifest, limits) = (&setup.bundle.manifest, setup.config.action_limits(&setup.bundle.manifest));
        let observed = manifest.observation.clone();
        Self {
            answer: Answer {
                status: Status::Safe,
                actions: limits.safe.clone(),
                forecast: vec![f32::NAN; setup.terms.forecast_values()],
            },
            followed: limits.safe_follows.iter().filter_map(|name| observed.position(name)).collect(),
            observed,
            limits,
            plan: Plan::new(setup),
            forecasts: Forecasts::new(setup),
            particle_values: manifest.horizon() * manifest.particle.count(),
            played_steps: setup.config.planning.every.into(),
        }
    }

    pub fn forget_plan(&mut self) {
        self.plan.tick = None;
    }

    /// Forgets the plan, and returns the safe actions, which later ones then start from.
    pub fn go_safe(&mut self) -> &[f32] {
        self.forget_plan();
        self.answer.actions.copy_from_slice(&self.limits.safe);
        &self.answer.actions
    }

    /// Moves the safe actions that follow the plant. If it `opens` an episode, the next answer starts there.
    pub fn observe(&mut self, sample: &[f32], opens: bool) {
        let Actions { safe, min, max, .. } = &mut self.limits;
        for (action, &channel) in self.followed.iter().enumerate() {
            // Unseen, the plant is most likely where it was last sent.
            let seen = self.observed.normalise(channel, sample[channel]).map(|_| sample[channel]);
            safe[action] = seen.unwrap_or(self.answer.actions[action]).clamp(min[action], max[action]);
            if opens {
                self.answer.actions[action] = safe[action];
            }
        }
    }

    /// Takes the controller's trusted particles at `tick`. Returns whether they were sure and finite enough.
    pub fn adopt(&mut self, controller: &Controller, tick: u32) -> bool {
        let offset = self.plan.choose(controller, tick) * self.particle_values;
        let sure_steps = self.sure_steps(controller, offset, tick);
        let adopted = sure_steps.is_none_or(|steps| steps >= self.played_steps)
            && self.forecasts.adopt(controller, offset);
        if adopted {
            let particle = self.plan.candidates(controller)[offset..].chunks(self.particle_values).next();
            self.plan.adopt(particle.unwrap_or_default(), controller.plan_tick(), tick);
            sure_steps.into_iter().for_each(|steps| self.plan.end_after(tick, steps));
        }
        adopted
    }

    pub fn answer(&mut self, tick: u32, whole_sample: bool) -> &Answer {
        let planned = self.plan.at(tick).filter(|actions| actions.iter().all(|action| action.is_finite()));
        let age = self.plan.tick.and_then(|planned| tick.checked_sub(planned));
        let forecast = age.and_then(|age| self.forecasts.at_age(age)).filter(|_| planned.is_some());
        match forecast {
            Some(forecast) => self.answer.forecast.copy_from_slice(forecast),
            None => self.answer.forecast.fill(f32::NAN),
        }
        let Actions { min, max, max_step, safe, .. } = &self.limits;
        for (channel, (sent, wanted)) in
            self.answer.actions.iter_mut().zip(planned.unwrap_or(safe)).enumerate()
        {
            *sent = step_towards(*sent, wanted.clamp(min[channel], max[channel]), max_step[channel]);
        }
        self.answer.status = match (forecast, planned) {
            (_, None) => Status::Safe,
            (None, _) => Status::Invalid,
            _ if whole_sample => Status::Valid,
            _ => Status::Imputed,
        };
        &self.answer
    }

    pub fn last_answer(&self) -> &Answer {
        &self.answer
    }

    /// The number of values that `save` appends.
    pub fn saved_len(&self) -> usize {
        self.state().iter().map(|part| part.len()).sum()
    }

    /// Appends the last and the safe actions, the plan and its forecasts, and returns the plan's tick.
    pub fn save(&self, out: &mut Vec<f32>) -> Option<u32> {
        self.state().iter().for_each(|part| out.extend_from_slice(part));
        self.plan.tick
    }

    pub fn restore(&mut self, plan_tick: Option<u32>, saved: &[f32]) {
        let parts = [
            &mut self.answer.actions,
            &mut self.limits.safe,
            &mut self.plan.actions,
            &mut self.forecasts.rows,
        ];
        parts.into_iter().flatten().zip(saved).for_each(|(value, saved)| *value = *saved);
        self.plan.tick = plan_tick;
    }

    fn state(&self) -> [&[f32]; 4] {
        [&self.answer.actions, &self.limits.safe, &self.plan.actions, &self.forecasts.rows]
    }

    /// The steps from `tick` on before the first whose endpoint variance is past its limit, if one is.
    fn sure_steps(&self, controller: &Controller, offset: usize, tick: u32) -> Option<usize> {
        let limits = Some(&self.limits.max_endpoint_variance).filter(|limits| !limits.is_empty())?;
        let particle = &controller.endpoints().1[offset..][..self.particle_values];
        let variances = self.plan.actions_of(particle, self.plan.step(controller.plan_tick(), tick));
        let unsure =
            variances.zip(limits.iter().cycle()).position(|(variance, most)| !(..=*most).contains(&variance));
        Some(unsure? / limits.len())
    }
}

/// As near to `wanted` as `max_step` allows, with rounding never making the step larger.
fn step_towards(from: f32, wanted: f32, max_step: f32) -> f32 {
    let reached = wanted.clamp(from - max_step, from + max_step);
    match f64::from(reached) - f64::from(from) {
        step if step > max_step.into() => reached.next_down(),
        step if -step > max_step.into() => reached.next_up(),
        _ => reached,
    }
}
