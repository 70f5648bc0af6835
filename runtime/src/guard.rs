//! The guard makes every answer: only finite, in-range, slow enough and fresh values get through.

use anyhow::{Context, Result, ensure};
use sbfm_wire::{Encoding, Status};

use crate::{
    bundle::Manifest,
    config::{Actions, Config},
    controller::Controller,
    terms::Terms,
};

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
    limits: Actions,
    action_channels: Vec<usize>,
    particle_channels: usize,
    /// Where each value of the forecast comes from: a column of the summary, and which of its rows.
    selection: Vec<(usize, sbfm_wire::Statistic)>,
    encoding: Encoding,
    latency_ticks: usize,
    /// [H, A]: the actions of the first particle, which is one coherent plan where a mean may be none.
    plan: Vec<f32>,
    /// The tick whose observation the plan answers.
    plan_tick: Option<u32>,
    answer: Answer,
}

impl Guard {
    pub fn new(config: &Config, manifest: &Manifest, terms: &Terms) -> Result<Self> {
        let (names, horizon) = (&manifest.particle.actions, manifest.horizon());
        ensure!(
            names.is_empty() || config.actions.is_some(),
            "the bundle has the actions {names:?}, so the config needs [actions] with min, max, max_step and safe"
        );
        let limits = config.actions.clone().unwrap_or_default();
        limits.validate(names).context("in [actions]")?;
        let latency_ticks = usize::from(config.latency_ticks);
        ensure!(
            names.is_empty() || latency_ticks <= horizon,
            "a plan of {horizon} steps is over before it takes effect; lower `latency_ticks`"
        );
        ensure!(
            names.is_empty() || terms.answer_batch == 1,
            "actions would age in a batch; set `[answers] batch` to 1"
        );
        let channels = manifest.particle.count();
        let columns = terms
            .leads
            .iter()
            .flat_map(|&lead| (0..channels).map(move |channel| (usize::from(lead) - 1) * channels + channel));
        let selection: Vec<_> = columns
            .flat_map(|column| terms.statistics.iter().map(move |statistic| (column, statistic)))
            .collect();
        Ok(Self {
            answer: Answer {
                status: Status::Safe,
                actions: limits.safe.clone(),
                forecast: vec![f32::NAN; selection.len()],
            },
            plan: vec![0.0; horizon * names.len()],
            plan_tick: None,
            limits,
            action_channels: terms.actions.clone(),
            particle_channels: channels,
            selection,
            encoding: terms.answer_encoding,
            latency_ticks,
        })
    }

    pub fn forget_plan(&mut self) {
        self.plan_tick = None;
    }

    /// Forgets the plan, and returns the safe actions, which later ones then start from.
    pub fn go_safe(&mut self) -> &[f32] {
        self.forget_plan();
        self.answer.actions.copy_from_slice(&self.limits.safe);
        &self.answer.actions
    }

    /// The answer to `tick`. `trusted` is the controller, if its update can be trusted.
    pub fn answer(&mut self, tick: u32, trusted: Option<&Controller>, whole_sample: bool) -> &Answer {
        let trusted = trusted.filter(|controller| self.select_forecast(controller));
        match trusted {
            Some(controller) => self.adopt_plan(tick, controller.particles()),
            None => self.answer.forecast.fill(f32::NAN),
        }
        let width = self.action_channels.len();
        let age = self
            .plan_tick
            .and_then(|planned| tick.checked_sub(planned))
            .filter(|&age| age <= self.limits.max_plan_age_ticks);
        let planned = age
            .and_then(|age| self.plan.get((age as usize + self.latency_ticks - 1) * width..)?.get(..width));
        let planned = planned.filter(|actions| actions.iter().all(|action| action.is_finite()));
        let Actions { min, max, max_step, safe, .. } = &self.limits;
        for (channel, (sent, wanted)) in
            self.answer.actions.iter_mut().zip(planned.unwrap_or(safe)).enumerate()
        {
            *sent = step_towards(*sent, wanted.clamp(min[channel], max[channel]), max_step[channel]);
        }
        self.answer.status = match (trusted.is_some(), planned.is_some() || width == 0) {
            (_, false) => Status::Safe,
            (false, true) => Status::Invalid,
            (true, true) if whole_sample => Status::Valid,
            (true, true) => Status::Imputed,
        };
        &self.answer
    }

    pub fn last_answer(&self) -> &Answer {
        &self.answer
    }

    /// The number of values that `save` appends.
    pub fn saved_len(&self) -> usize {
        self.answer.actions.len() + self.plan.len()
    }

    /// Appends the last actions and the plan, and returns the plan's tick.
    pub fn save(&self, out: &mut Vec<f32>) -> Option<u32> {
        out.extend_from_slice(&self.answer.actions);
        out.extend_from_slice(&self.plan);
        self.plan_tick
    }

    pub fn restore(&mut self, plan_tick: Option<u32>, saved: &[f32]) {
        let (actions, plan) = saved.split_at(self.answer.actions.len());
        self.answer.actions.copy_from_slice(actions);
        self.plan.copy_from_slice(plan);
        self.plan_tick = plan_tick;
    }

    /// Returns whether all of it is finite, which a value too large for f16 is not.
    fn select_forecast(&mut self, controller: &Controller) -> bool {
        for (value, &(column, statistic)) in self.answer.forecast.iter_mut().zip(&self.selection) {
            *value = self.encoding.rounded(controller.summary().row(statistic)[column]);
        }
        self.answer.forecast.iter().all(|value| value.is_finite())
    }

    fn adopt_plan(&mut self, tick: u32, particles: &[f32]) {
        let steps = particles.chunks_exact(self.particle_channels);
        let actions = steps.flat_map(|step| self.action_channels.iter().map(|&channel| step[channel]));
        self.plan.iter_mut().zip(actions).for_each(|(planned, action)| *planned = action);
        self.plan_tick = Some(tick);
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
