//! The correction of one channel at one group of knots, and the evidence that each part of it is worth applying.
//!
//! The three parts are a bias, the [regression](crate::regression) and the [spread](crate::spread). All three are
//! always learnt. Each is proposed as far as it has pointed the right way for forecasts whose truths had not yet come.
//! A proposal is vetoed while it would have given a worse score than the model's own forecast.

use bytemuck::{Pod, Zeroable};

use crate::{
    change::{Change, LONG_MEMORY_HORIZONS, SHORT_MEMORY_HORIZONS},
    contest::{Contest, Rules, quantile_loss},
    correction::{BAND_DEVIATIONS, STRETCHED_BANDS},
    evidence::Evidence,
    forecast::{Forecast, Shares},
    knots::{LANES, Lanes},
    reaches::MOST_LOG_REACH,
    regression::{Lesson, Regression},
    running::Rates,
    spread::{Debt, Spread, miss},
    state::{State, numbers_of},
    whitener::Whitener,
};

/// A Gaussian's mean absolute error, in deviations.
const MEAN_DEVIATIONS: f32 = 0.8;
/// An error counts only up to so many deviations, which comes near fitting the median. A skewed forecast has that right.
const ERROR_DEVIATIONS: f32 = 1.2;
/// The share of Gaussian errors within that, by which a clipped error is too small.
const UNCLIPPED_SHARE: f32 = 0.77;
/// After one horizon, a bias is plain to see if it is so many times the mean error about it.
const PLAIN_BIAS: f32 = 3.0;
/// The widest few of the errors set the spread, so those from just after a change must fade so much faster.
const SPREAD_HASTE: f32 = 2.0;
/// For so many horizons, a change is reason enough to widen the band.
const UNSETTLED_HORIZONS: f32 = 24.0;
/// Evidence starts with this share of the variance that a horizon's cases would have if they all erred alike.
const ALIKE_SHARE: f32 = 0.15;
/// A proposal is applied whole if it leads the model by the first number of standard errors, and not at all at the second.
/// The score hardly tells a band that holds 87 % from one that holds 90 %, so a widening has the benefit of the doubt.
const SHIFT_LEADS: [f32; 2] = [0.4, -0.6];
const SPREAD_LEADS: [f32; 2] = [-0.75, -1.75];
/// A proposal differs little from the model's own forecast, so a case's lead varies little.
const VETO_RULES: Rules = Rules { memory_horizons: 96.0, case_variance: 0.01 };
const LOST_HORIZONS: f32 = 8.0;
const LOST_RATIO: f32 = 2.0;
/// An error below this share of the usual counts as that, since its logarithm would otherwise be all noise.
const LEAST_SHARE: f32 = 0.05;
const TINY: f32 = 1e-18;

/// A running centre of errors that is near their median, with the mean size of what it leaves.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offset {
    value: Lanes,
    usual_error: Lanes,
}

impl Offset {
    /// Takes the error that is `left` at a knot, and returns it as bounded, and its deviation.
    ///
    /// That is the band's `deviation` if there is one, and at least the share `floor` of the usual error.
    #[inline(always)]
    fn follow(
        &mut self,
        lane: usize,
        left: f32,
        deviation: Option<f32>,
        floor: f32,
        [gain, weight]: [f32; 2],
    ) -> [f32; 2] {
        let (usual, size) = (&mut self.usual_error[lane], left.abs() + TINY);
        *usual += if *usual == 0.0 { size } else { gain * (size.min(10.0 * *usual) - *usual) };
        let deviation = deviation.unwrap_or(*usual / MEAN_DEVIATIONS).max(floor * *usual);
        let error = bounded(left, ERROR_DEVIATIONS * deviation);
        self.value[lane] += (gain * weight).min(0.5) * error;
        [error, deviation]
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Learnt {
    /// The model's own mean error, and the regression's constant. The two differ while a level wanders.
    bias: Offset,
    constant: Offset,
    usual_band: Lanes,
    spread: Spread,
    debt: Debt,
    change: Change,
    for_bias: Evidence,
    for_regression: Evidence,
    for_spread: Evidence,
    shifted: Contest,
    widened: Contest,
    shares: Shares,
}

pub struct Group {
    learnt: Learnt,
    regression: Regression,
    knots: f32,
    /// The cases in a horizon.
    overlap: f32,
}

/// A forecast with its truths, which are NaN where there is none.
#[derive(Clone, Copy)]
pub struct Outcome<'a> {
    pub forecast: &'a Forecast,
    pub truths: &'a Lanes,
    pub innovations: &'a [f32],
    /// The share of truths that its band should not hold, or `None` if a single particle made it.
    pub miss_share: Option<f32>,
}

impl Outcome<'_> {
    #[inline(always)]
    fn known(&self) -> impl Iterator<Item = usize> {
        (0..LANES).filter(|&lane| !self.own_error(lane).is_nan())
    }

    #[inline(always)]
    fn own_error(&self, lane: usize) -> f32 {
        self.truths[lane] - self.forecast.median[lane]
    }
}

impl Group {
    pub fn new(knots: usize, features: usize, overlap: f32) -> Self {
        Self { learnt: Learnt::zeroed(), regression: Regression::new(features), knots: knots as f32, overlap }
    }

    pub fn shares(&self) -> Shares {
        self.learnt.shares
    }

    pub fn rates(&self) -> Rates {
        self.learnt.change.rates(self.overlap)
    }

    /// Makes the correction of a forecast with these medians.
    #[inline(always)]
    pub fn correct(&self, innovations: &[f32], median: Lanes) -> Forecast {
        let Learnt { bias, constant, shares, spread, .. } = &self.learnt;
        let explained = self.regression.foretell(innovations, &median).error;
        let foretold = std::array::from_fn(|lane| constant.value[lane] + explained[lane]);
        Forecast {
            median,
            bias: bias.value,
            foretold,
            shares: *shares,
            log_widening: spread.shared,
            ..Forecast::zeroed()
        }
    }

    /// Returns what is applied at a knot: the shift if there is no regression, how far the shift moves with the model's
    /// median, and the logarithm of the band's widening.
    #[inline(always)]
    pub fn applied_at(&self, lane: usize) -> [f32; 3] {
        let Learnt { bias, shares, spread, .. } = &self.learnt;
        [
            (1.0 - shares.shift_veto) * shares.bias * bias.value[lane],
            shares.applied_regression() * self.regression.gains()[lane],
            shares.applied_spread() * spread.log_widening(lane) + shares.owed,
        ]
    }

    /// Returns how far a kept forecast's band reached below and above its median, with this share of its widening.
    #[inline(always)]
    pub fn band(&self, forecast: &Forecast, lane: usize, share: f32) -> [f32; 2] {
        let log_widening = forecast.log_widening_at(self.learnt.spread.own[lane], share);
        let widening = if log_widening == 0.0 { 1.0 } else { log_widening.exp() };
        [forecast.below[lane] * widening, forecast.above[lane] * widening]
    }

    /// Lists the knots that have a truth and tails, each with the size of its answered error over the distance of the
    /// outermost particle on that side, as widened.
    ///
    /// That distance counts as at least a little of the usual error, or a tiny miss of collapsed particles would ask for vast tails.
    #[inline(always)]
    pub fn tail_reaches(&self, outcome: &Outcome) -> impl Iterator<Item = (usize, f32)> {
        let (forecast, spread) = (outcome.forecast, &self.learnt.spread);
        (0..LANES).filter_map(move |lane| {
            let error = outcome.own_error(lane) - forecast.shift(lane);
            let distance = forecast.outermost[usize::from(error > 0.0)][lane];
            let stretch =
                forecast.log_widening_at(spread.own[lane], forecast.shares.applied_spread()).exp_m1();
            let stretched = distance.min(STRETCHED_BANDS * (forecast.below[lane] + forecast.above[lane]));
            let widened = (distance + stretch * stretched).max(self.slight_error(lane));
            (!error.is_nan() && !distance.is_nan()).then(|| (lane, error.abs() / widened))
        })
    }

    /// Returns the size of a miss that is tiny beside a knot's usual error.
    #[inline(always)]
    fn slight_error(&self, lane: usize) -> f32 {
        LEAST_SHARE * self.learnt.bias.usual_error[lane] + TINY
    }

    #[inline(always)]
    pub fn learn(&mut self, outcome: &Outcome, whitener: &Whitener) {
        let share = outcome.known().count() as f32 / self.knots;
        if share > 0.0 {
            self.hold_contests(outcome, share);
            self.notice_change(outcome, share);
            outcome
                .miss_share
                .into_iter()
                .for_each(|miss_share| self.learn_spread(outcome, miss_share, share));
            let deviations = self.learn_shift(outcome, whitener, share);
            self.weigh(outcome, &deviations);
        }
    }

    /// Scores the proposed shift and the proposed widening, each against the forecast without it.
    #[inline(always)]
    fn hold_contests(&mut self, outcome: &Outcome, share: f32) {
        let (forecast, mut sums) = (outcome.forecast, [0.0; 4]);
        let loss = |error: f32, [below, above]: [f32; 2]| quantile_loss(error, below, above);
        for lane in outcome.known() {
            let (own, shares) = (outcome.own_error(lane), &forecast.shares);
            let [applied, proposed, plain] =
                [shares.applied_spread(), shares.spread, 0.0].map(|it| self.band(forecast, lane, it));
            let (shifted, answered) = (own - forecast.proposed_shift(lane), own - forecast.shift(lane));
            let losses =
                [loss(shifted, applied), loss(own, applied), loss(answered, proposed), loss(answered, plain)];
            sums.iter_mut().zip(losses).for_each(|(sum, loss)| *sum += loss / (share * self.knots));
        }
        let Learnt { shifted, widened, shares, .. } = &mut self.learnt;
        let contests = [
            (shifted, &mut shares.shift_veto, &sums[..2], SHIFT_LEADS),
            (widened, &mut shares.spread_veto, &sums[2..], SPREAD_LEADS),
        ];
        for (contest, veto, sums, [whole, none]) in contests {
            contest.add(sums[0], sums[1], share, self.overlap, VETO_RULES);
            let lead = contest.lead(0.0, self.overlap, VETO_RULES);
            *veto = ((whole - lead) / (whole - none)).clamp(0.0, 1.0);
        }
    }

    /// Forgets the evidence from before a change in the size of the errors that the proposed shift leaves.
    #[inline(always)]
    fn notice_change(&mut self, outcome: &Outcome, share: f32) {
        let (learnt, forecast) = (&mut self.learnt, outcome.forecast);
        let size = |lane: usize| {
            let error = outcome.own_error(lane) - forecast.proposed_shift(lane);
            match outcome.miss_share {
                Some(_) => forecast
                    .reach(lane, error)
                    .min(1e18)
                    .ln()
                    .max(learnt.change.settled_size + LEAST_SHARE.ln())
                    .max(-40.0),
                None => (error.abs() + LEAST_SHARE * learnt.constant.usual_error[lane] + TINY).ln(),
            }
        };
        let size = outcome.known().map(size).sum::<f32>() / (share * self.knots);
        let kept = learnt.change.notice(size, share, self.overlap).powi(2);
        learnt.for_spread.fade(kept);
        // Errors also shrink when the bias has caught up, which is no evidence against it.
        learnt.for_bias.fade(if learnt.change.have_errors_grown() { kept } else { 1.0 });
    }

    #[inline(always)]
    fn learn_spread(&mut self, outcome: &Outcome, miss_share: f32, share: f32) {
        let (gain, forecast, overlap) = (self.rates().centres, outcome.forecast, self.overlap);
        let misses = outcome.known().map(|lane| self.answered_miss(outcome, lane)).sum::<f32>();
        let Learnt { spread, debt, change, for_spread, shares, .. } = &mut self.learnt;
        let log_reaches: Lanes = std::array::from_fn(|lane| {
            let reach = forecast.reach(lane, outcome.own_error(lane) - forecast.shift(lane));
            reach.ln().clamp(-MOST_LOG_REACH, MOST_LOG_REACH)
        });
        debt.add(misses / (share * self.knots) - miss_share, share / overlap);
        shares.owed = debt.log_widening();
        let haste = SPREAD_HASTE.min(SHORT_MEMORY_HORIZONS / change.settled_horizons).max(1.0);
        spread.learn(&log_reaches, (haste * gain).min(0.5) * share, miss_share, change.horizons, overlap);
        let excess =
            outcome.known().map(|lane| miss(log_reaches[lane]) - miss_share).sum::<f32>() / self.knots;
        for_spread.add(excess, share, overlap, overlap * LONG_MEMORY_HORIZONS);
        let trust = for_spread.trust(ALIKE_SHARE * miss_share * (1.0 - miss_share) * overlap * overlap);
        let agreed = trust * spread.agrees_with(for_spread.ratio());
        shares.spread = agreed.max(change.within(UNSETTLED_HORIZONS) * spread.widens());
    }

    /// Returns 1 for a truth outside the answered band. A miss that is tiny beside the usual error counts for less, since
    /// a band that hugs a repeated value would otherwise run up a debt by missing it in the last digits.
    #[inline(always)]
    fn answered_miss(&self, outcome: &Outcome, lane: usize) -> f32 {
        let forecast = outcome.forecast;
        let [below, above] = self.band(forecast, lane, forecast.shares.applied_spread());
        let error = outcome.own_error(lane) - forecast.shift(lane);
        ((-error - below).max(error - above) / self.slight_error(lane)).clamp(0.0, 1.0)
    }

    /// Learns the bias and the regression, and returns the deviation of each knot's error.
    #[inline(always)]
    fn learn_shift(&mut self, outcome: &Outcome, whitener: &Whitener, share: f32) -> Lanes {
        let (rates, Outcome { forecast, innovations, .. }) = (self.rates(), *outcome);
        let Learnt { bias, constant, usual_band, spread, change, .. } = &mut self.learnt;
        let foretold = self.regression.foretell(innovations, &forecast.median);
        let mut lesson = Lesson { innovations, foretold, errors: [0.0; LANES], weights: [0.0; LANES] };
        // Just after a change, no band says how large the errors are.
        let (mut deviations, floor) = ([f32::NAN; LANES], LEAST_SHARE.max(change.within(2.0)));
        for lane in outcome.known() {
            let (band, usual) = (forecast.below[lane] + forecast.above[lane], &mut usual_band[lane]);
            *usual += if *usual == 0.0 { band } else { rates.centres * (band.min(10.0 * *usual) - *usual) };
            // The weight of one over the model's band, and not over its square, is that of the energy score.
            lesson.weights[lane] = (1.25 * *usual + TINY) / (band + 0.25 * *usual + TINY);
            let deviation =
                outcome.miss_share.map(|_| band * spread.log_widening(lane).exp() / BAND_DEVIATIONS);
            let (own, gains) = (outcome.own_error(lane), [rates.centres, lesson.weights[lane]]);
            bias.follow(lane, own - bias.value[lane], deviation, floor, gains);
            let left = own - constant.value[lane] - lesson.foretold.error[lane];
            [lesson.errors[lane], deviations[lane]] = constant.follow(lane, left, deviation, floor, gains);
        }
        self.regression.learn(&lesson, whitener, share, rates);
        deviations
    }

    /// Adds to the evidence for the bias, and for what the regression adds to it: the multiple that would have been best.
    #[inline(always)]
    fn weigh(&mut self, outcome: &Outcome, deviations: &Lanes) {
        let (forecast, mut sums) = (outcome.forecast, [[0.0; 2]; 2]);
        for lane in outcome.known() {
            let (own, biased) = (outcome.own_error(lane), forecast.shares.bias * forecast.bias[lane]);
            let parts = [
                (forecast.bias[lane], forecast.shares.bias, own - biased),
                (
                    forecast.foretold[lane] - biased,
                    forecast.shares.regression,
                    own - forecast.proposed_shift(lane),
                ),
            ];
            for ([gain, weight], (shift, proposed, error)) in sums.iter_mut().zip(parts) {
                let (shift, error) = (shift / deviations[lane], error / deviations[lane]);
                // A shift of many deviations counts as one of a few, or one wild case would outweigh all others.
                let part = shift / (1.0 + shift * shift / 9.0);
                *gain += part * (bounded(error, ERROR_DEVIATIONS.max(shift.abs())) + proposed * shift);
                *weight += part * shift;
            }
        }
        let (plain, Learnt { for_bias, for_regression, shares, .. }) = (self.plain_share(), &mut self.learnt);
        for ((evidence, share), [gain, weight]) in
            [(for_bias, &mut shares.bias), (for_regression, &mut shares.regression)].into_iter().zip(sums)
        {
            evidence.add(gain, weight, self.overlap, self.overlap * LONG_MEMORY_HORIZONS);
            *share = evidence.ratio().clamp(0.0, 1.0)
                * evidence.trust(ALIKE_SHARE * self.knots * self.overlap.powi(2));
        }
        shares.bias = shares.bias.max(plain);
    }

    /// Returns the share of the bias that chance could not explain, even if each horizon were a single case. After a
    /// large step this is known a horizon or two before any corrected forecast has met its truth.
    #[inline(always)]
    fn plain_share(&self) -> f32 {
        let Offset { value, usual_error } = &self.learnt.bias;
        let squares: f32 =
            value.iter().zip(usual_error).map(|(bias, usual)| (bias / (usual + TINY)).powi(2)).sum();
        let horizons = self.learnt.change.settled_horizons.min(SHORT_MEMORY_HORIZONS);
        (1.0 - PLAIN_BIAS.powi(2) * self.knots / (squares * horizons)).max(0.0)
    }

    /// Whether the regression has long left far larger errors than the bias alone, as after a wild first case.
    pub fn is_regression_lost(&self) -> bool {
        let [with, without] =
            [&self.learnt.constant, &self.learnt.bias].map(|it| it.usual_error.iter().sum::<f32>());
        self.learnt.change.settled_horizons > LOST_HORIZONS && with > LOST_RATIO * without
    }

    /// Starts the regression afresh.
    pub fn forget_regression(&mut self) {
        self.regression.visit(&mut |part| part.fill(0.0));
        (self.learnt.constant, self.learnt.for_regression) = (self.learnt.bias, Evidence::zeroed());
        self.learnt.shares.regression = 0.0;
    }
}

/// Holds an error within ± `most`, and makes up for what that takes from usual ones.
#[inline(always)]
fn bounded(error: f32, most: f32) -> f32 {
    error.max(-most).min(most) / UNCLIPPED_SHARE
}

impl State for Group {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32])) {
        visit(numbers_of(&mut self.learnt));
        self.regression.visit(visit);
    }
}
