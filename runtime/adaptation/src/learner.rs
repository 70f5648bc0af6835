//! Learns the correction of one forecast channel, and judges its answers. The points of a grid share both.

use bytemuck::Zeroable;
use sbfm_math::summary::Summary;
use sbfm_wire::Statistic;

use crate::{
    cases::{Case, Cases, Origin},
    contest::quantile_loss,
    correction::Correction,
    design::{Design, Output},
    features::{Features, MOST_FEATURES},
    group::{Group, Outcome},
    knots::{Knots, LANES, Lanes, MOST_KNOTS},
    pace::Pace,
    skill::{Scores, Skill},
    state::{State, mapped, numbers_of},
    tails::{LEAST_PARTICLES, Tails},
    truths::Truths,
    whitener::Whitener,
};

/// What a learner keeps from one run to the next.
pub struct Learnt {
    whitener: Whitener,
    groups: Vec<Group>,
    tails: Tails,
}

impl State for Learnt {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32])) {
        self.whitener.visit(visit);
        self.groups.iter_mut().for_each(|group| group.visit(visit));
        visit(numbers_of(&mut self.tails));
    }
}

pub struct Learner {
    pub output: Output,
    pub truths: Truths,
    pub skill: Skill,
    pub learnt: Learnt,
    cases: Cases,
    knots: Knots,
    pace: Pace,
    features: Features,
    /// The features of the plan under way, as [points, features], with how many of them are known and its level.
    read: Vec<f32>,
    read_len: usize,
    known_features: usize,
    is_warming_up: bool,
    log_level: f32,
}

impl Learner {
    pub fn new(design: &Design, output: &Output) -> Self {
        let (knots, pace) =
            (Knots::new(design.horizon), Pace::new(design.horizon, design.plan_ticks, design.points));
        let history = if design.learns { design.history } else { 1 };
        let features = Features::new(output.input, design.inputs.len(), history);
        let group = |group: usize| {
            Group::new((knots.steps.len() - group * LANES).min(LANES), features.len(), pace.overlap)
        };
        let groups = (0..knots.groups()).map(group).collect();
        Self {
            output: output.clone(),
            truths: Truths::new(design.horizon, design.points),
            skill: Skill::zeroed(),
            learnt: Learnt {
                whitener: Whitener::new(features.len(), features.levels()),
                groups,
                tails: Tails::zeroed(),
            },
            cases: Cases::new(pace, features.len(), knots.groups()),
            read: mapped(design.points * features.len()),
            read_len: features.len(),
            known_features: 0,
            is_warming_up: false,
            log_level: 0.0,
            knots,
            pace,
            features,
        }
    }

    /// Adds a tick, for which `sample` gives each point's believed value.
    pub fn observe(&mut self, design: &Design, sample: impl Fn(usize) -> Option<f32>) {
        self.truths.push(|point| sample(point).map(|value| [value, design.normalised(&self.output, value)]));
        self.cases.pass_tick();
        if self.truths.is_dead() {
            self.skill = Skill::zeroed();
        }
    }

    /// Reads the context that a plan starts from, of which so many `ticks` are the episode's.
    ///
    /// A padded context may make a far worse forecast, with other errors. It is no case unless `episodes_are_short`.
    pub fn read(
        &mut self,
        design: &Design,
        window: &[f32],
        ticks: usize,
        episodes_are_short: bool,
        log_level: f32,
    ) {
        self.is_warming_up = ticks < design.history && !episodes_are_short;
        (self.known_features, self.log_level) = (self.features.known_after(ticks), log_level);
        for (point, out) in self.read.chunks_exact_mut(self.read_len).enumerate() {
            self.features.read(window, design.points * design.inputs.len(), design.place(0, point), out);
        }
    }

    /// Whether the correction changes any value.
    pub fn is_active(&self) -> bool {
        self.log_level != 0.0 || self.learnt.groups.iter().any(|group| group.shares().change_anything())
    }

    /// Whether the correction moves the tails of so many `particles`.
    pub fn stretches_tails(&self, particles: usize) -> bool {
        particles >= LEAST_PARTICLES && self.learnt.tails.stretch > 0.0
    }

    /// Gives the innovations of a point's known features, in `room`.
    #[inline(always)]
    fn innovations<'a>(&self, point: usize, room: &'a mut [f32; MOST_FEATURES]) -> &'a [f32] {
        let known = &mut room[..self.known_features];
        known.copy_from_slice(&self.read[point * self.read_len..][..self.known_features]);
        self.learnt.whitener.whiten(known);
        known
    }

    /// Gives one of a summary's statistics at a group of a point's knots, in the networks' units.
    #[inline(always)]
    fn at_knots(&self, design: &Design, row: &[f32], point: usize, group: usize) -> Lanes {
        let column = design.column(&self.output, point);
        self.knots
            .gather(group, |step| design.normalised(&self.output, row[step * design.step_values + column]))
    }

    /// Writes this channel's part of the correction of a forecast's first `steps`.
    #[inline(always)]
    pub fn correct(&self, design: &Design, summary: &Summary, steps: usize, correction: &mut Correction) {
        let [lows, medians, highs] =
            [Statistic::Q05, Statistic::Q50, Statistic::Q95].map(|it| summary.row(it));
        let Output { mean, scale, .. } = self.output;
        let groups = self.knots.places[steps - 1].0 / LANES + 1;
        let regresses =
            self.learnt.groups[..groups].iter().any(|group| group.shares().applied_regression() > 0.0);
        // The shift at each knot for a median of zero, how far it moves with the median, and the stretch.
        let [mut offsets, mut gains, mut stretches] = [[0.0; MOST_KNOTS]; 3];
        for knot in 0..=self.knots.places[steps - 1].0 {
            let group = &self.learnt.groups[knot / LANES];
            let [bias, gain, log_widening] = group.applied_at(knot % LANES);
            (offsets[knot], gains[knot]) = (bias, gain);
            stretches[knot] = if log_widening == 0.0 { 0.0 } else { log_widening.exp_m1() };
        }
        let mut room = [0.0; MOST_FEATURES];
        for point in 0..design.points {
            let innovations = if regresses { self.innovations(point, &mut room) } else { &[] };
            for (at, group) in self.learnt.groups[..groups].iter().enumerate().filter(|_| regresses) {
                let forecast = group.correct(innovations, self.at_knots(design, medians, point, at));
                for (lane, offset) in offsets[at * LANES..][..LANES].iter_mut().enumerate() {
                    *offset = forecast.shift(lane) - gains[at * LANES + lane] * forecast.median[lane];
                }
            }
            let places = (design.column(&self.output, point)..).step_by(design.step_values);
            for (place, &(knot, share)) in places.zip(&self.knots.places[..steps]) {
                let between = |list: &[f32]| list[knot] + share * (list[knot.saturating_sub(1)] - list[knot]);
                let pivot = if design.is_log { medians[place].ln() } else { medians[place] };
                let shift = between(&offsets) * scale + between(&gains) * (pivot - mean);
                correction.shift[place] = self.log_level + if shift.is_finite() { shift } else { 0.0 };
                (correction.stretch[place], correction.pivot[place]) =
                    (between(&stretches), pivot.max(f32::MIN));
                if correction.stretch[place] != 0.0 {
                    correction.limit_stretch(place, lows[place], highs[place]);
                }
                if correction.has_tails {
                    let (lowest, highest) = summary.extremes();
                    let sides = [[lows[place], lowest[place]], [highs[place], highest[place]]];
                    correction.stretch_tails(place, sides, self.learnt.tails.stretch);
                }
            }
        }
    }

    /// Keeps a forecast as a case, if it is time for one. It was made of so many `particles`, `age_ticks` ago.
    #[inline(always)]
    pub fn keep(&mut self, design: &Design, summary: &Summary, particles: usize, age_ticks: usize) {
        if age_ticks >= design.horizon || self.is_warming_up || !self.cases.take_turn() {
            return;
        }
        for _ in 0..self.pace.points {
            let (point, level) =
                (if design.points > 1 { self.cases.draw(design.points) } else { 0 }, self.log_level.exp());
            let [last, teaching] = self.truths.ago(age_ticks, point);
            let persistence = design.normalised(&self.output, last / level);
            if persistence.is_nan() {
                continue;
            }
            let read = &self.read[point * self.read_len..][..self.read_len];
            let teaches = design.learns
                && !teaching.is_nan()
                && !self.learnt.whitener.fears(&read[..self.known_features]);
            let climate = design.physical(&self.output, self.truths.points[point].climate);
            let origin = Origin {
                particles: particles as f32,
                age_ticks: age_ticks as f32,
                point: point as f32,
                known_features: self.known_features as f32,
                is_new: teaches.into(),
                teaches: teaches.into(),
                level,
                persistence,
                climatology: design.normalised(&self.output, climate / level),
            };
            let (mut room, mut forecasts) = ([0.0; MOST_FEATURES], [Zeroable::zeroed(); MOST_KNOTS / LANES]);
            let innovations = self.innovations(point, &mut room);
            for (at, (group, forecast)) in self.learnt.groups.iter().zip(&mut forecasts).enumerate() {
                let [low, median, high] = [Statistic::Q05, Statistic::Q50, Statistic::Q95]
                    .map(|statistic| self.at_knots(design, summary.row(statistic), point, at));
                *forecast = group.correct(innovations, median).with_band(&low, &high);
                if particles >= LEAST_PARTICLES {
                    forecast.outermost = <[_; 2]>::from(summary.extremes()).map(|row| {
                        let ends = self.at_knots(design, row, point, at);
                        std::array::from_fn(|lane| (ends[lane] - median[lane]).abs())
                    });
                }
            }
            let case = self.cases.open();
            *case.origin = origin;
            case.features.copy_from_slice(read);
            case.forecasts.copy_from_slice(&forecasts[..case.forecasts.len()]);
        }
    }

    /// Learns from the cases whose whole horizon has passed, or from all if the episode `is_over`.
    #[inline(always)]
    pub fn learn(&mut self, design: &Design, is_over: bool) {
        for slot in self.cases.slots() {
            let Origin { particles, age_ticks, is_new, .. } = *self.cases.origin(slot);
            if is_new > 0.0 {
                // A change shows most at the far knots.
                let rates = self.learnt.groups[self.learnt.groups.len() - 1].rates();
                let Case { origin, features, .. } = self.cases.at(slot);
                let known = (origin.known_features as usize).min(features.len());
                self.learnt.whitener.learn(&mut features[..known], rates);
                origin.is_new = 0.0;
                if self.learnt.whitener.is_poisoned()
                    || self.learnt.groups.iter().any(Group::is_regression_lost)
                {
                    self.learnt.whitener.visit(&mut |part| part.fill(0.0));
                    self.learnt.groups.iter_mut().for_each(Group::forget_regression);
                    // The waiting cases' innovations are of the old sweep.
                    self.cases.slots().for_each(|slot| self.cases.at(slot).origin.teaches = 0.0);
                }
            }
            if particles > 0.0 && (is_over || age_ticks >= design.horizon as f32) {
                self.close(design, slot);
                self.heal(slot);
            }
        }
    }

    #[inline(always)]
    fn close(&mut self, design: &Design, slot: usize) {
        let Case { origin, features, forecasts } = self.cases.at(slot);
        let origin = std::mem::replace(origin, Origin::zeroed());
        let (age, point) =
            ((origin.age_ticks as usize).min(design.horizon), origin.point as usize % design.points);
        let innovations = &features[..(origin.known_features as usize).min(features.len())];
        // N particles cut the line into N + 1 equally likely pieces, and the band leaves out at least the outer two.
        let miss_share = (origin.particles > 1.0).then(|| (2.0 / (origin.particles + 1.0)).max(0.1));
        let (mut sums, mut tail_weight) = ([0.0; 6], 0.0);
        let step_weight = 1.0 / (design.horizon as f32 * self.pace.overlap);
        for (at, (group, forecast)) in self.learnt.groups.iter_mut().zip(&*forecasts).enumerate() {
            let entry = |step: usize| {
                age.checked_sub(step + 1).map_or([f32::NAN; 2], |ago| self.truths.ago(ago, point))
            };
            let truths =
                self.knots.gather(at, |step| design.normalised(&self.output, entry(step)[0] / origin.level));
            let widths = self.knots.widths(at);
            for (lane, width) in widths.into_iter().enumerate() {
                let error = truths[lane] - forecast.median[lane] - forecast.shift(lane);
                if !error.is_nan() {
                    let [below, above] = group.band(forecast, lane, forecast.shares.applied_spread());
                    let [persistence, climatology] =
                        [origin.persistence, origin.climatology].map(|it| truths[lane] - it);
                    let rounding = 4.0 * f32::EPSILON * truths[lane].abs();
                    let miss = f32::from(!(-below - rounding..=above + rounding).contains(&error));
                    let scores =
                        [1.0, error, persistence, climatology, miss, quantile_loss(error, below, above)];
                    sums.iter_mut().zip(scores).for_each(|(sum, score)| *sum += width * score.abs());
                }
            }
            if origin.teaches > 0.0 {
                // A sample less itself is 0, unless it should teach nothing.
                let mask = self.knots.gather(at, |step| entry(step)[0] - entry(step)[1]);
                let truths = &std::array::from_fn(|lane| truths[lane] + mask[lane]);
                let outcome = Outcome { forecast, truths, innovations, miss_share };
                if origin.particles >= LEAST_PARTICLES as f32 {
                    for (lane, reach) in group.tail_reaches(&outcome) {
                        // A repeated sample may be the start of a stuck run, and a few of those would fill the tails.
                        let agos = [age, age - 1 - self.knots.steps[at * LANES + lane]];
                        let is_doubtful = agos.into_iter().any(|ago| self.truths.is_repeated(ago, point));
                        let weight = widths[lane] * step_weight;
                        self.learnt.tails.add(if is_doubtful { 0.0 } else { reach }, weight);
                        tail_weight += weight;
                    }
                }
                group.learn(&outcome, &self.learnt.whitener);
            }
        }
        if tail_weight > 0.0 {
            self.learnt.tails.settle(origin.particles, tail_weight);
        }
        if sums[0] > 0.0 && sums.iter().all(|sum| sum.is_finite()) {
            let [_, model, persistence, climatology, misses, quantile_loss] = sums.map(|sum| sum / sums[0]);
            let share = sums[0] / design.horizon as f32;
            let scores = Scores { model, persistence, climatology, misses, quantile_loss, share };
            self.skill.add(&scores, origin.particles, miss_share, self.pace.overlap);
        }
    }

    /// Starts afresh if anything that was learnt is not finite, since that would never mend by itself. It looks once
    /// in each round of the slots.
    fn heal(&mut self, slot: usize) {
        if slot > 0 {
            return;
        }
        let mut is_finite = true;
        self.learnt
            .visit(&mut |part| is_finite &= part.iter().fold(true, |all, value| all & value.is_finite()));
        if !is_finite {
            self.learnt.visit(&mut |part| part.fill(0.0));
        }
    }
}

impl State for Learner {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32])) {
        self.truths.visit(visit);
        visit(numbers_of(&mut self.skill));
        self.learnt.visit(visit);
        self.cases.visit(visit);
    }
}
