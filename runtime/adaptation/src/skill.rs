//! How good one channel's answers have lately been, and the alarm for lost skill.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::{
    contest::{Contest, Rules},
    evidence::Evidence,
};

const RULES: Rules = Rules { memory_horizons: 32.0, case_variance: 0.1 };
/// The alarm is raised when a score is below its least by so many standard errors, and clears within the second.
const RAISE_ERRORS: f32 = 3.0;
const CLEAR_ERRORS: f32 = 1.0;
/// A model may be worse than a baseline by this share, and its band may miss so much more than it should.
const LEAST_SKILL: f32 = -0.02;
const MOST_EXCESS_MISSES: f32 = 0.15;
/// It is raised at once if, over so many horizons, the band has lost this share of the truths that it should hold.
const SUDDEN_HORIZONS: f32 = 4.0;
const RAISE_LOST_SHARE: f32 = 0.6;
const CLEAR_LOST_SHARE: f32 = 0.3;

/// How an observed channel stands, over the last few dozen horizons.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Standing {
    /// The share of truths within the 5 to 95 % band. It is `None` until one has come, or if there is no band.
    pub coverage: Option<f32>,
    /// One less the median's absolute error over that of the last sample. Above 0, the forecast is the better one.
    pub skill_over_persistence: Option<f32>,
    /// The same against the channel's recent median.
    pub skill_over_climatology: Option<f32>,
    /// The share of samples outside the range of training, if the bundle tells that range.
    pub outside_training: Option<f32>,
    /// Whether the forecast is clearly worse than a baseline, or its band clearly too narrow or far too wide.
    pub alarm: bool,
}

/// Shows all that is known, in one line.
impl fmt::Display for Standing {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let parts = [
            self.alarm.then(|| "ALARM, skill is lost".to_owned()),
            self.coverage.map(|share| format!("coverage {:.0} %", 100.0 * share)),
            self.skill_over_persistence.map(|skill| format!("skill {skill:+.2} over persistence")),
            self.skill_over_climatology.map(|skill| format!("{skill:+.2} over climatology")),
            self.outside_training.map(|share| format!("{:.0} % outside training", 100.0 * share)),
        ];
        out.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}

/// The mean absolute errors of one case, and the share of its truths outside the band.
pub struct Scores {
    pub model: f32,
    pub persistence: f32,
    pub climatology: f32,
    pub misses: f32,
    /// The loss of the model's quantiles.
    pub quantile_loss: f32,
    /// The share of the horizon that had a truth.
    pub share: f32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Skill {
    over_persistence: Contest,
    over_climatology: Contest,
    /// The model's quantiles against climatology's median with no band at all. Only a far too wide band loses that.
    over_no_band: Contest,
    misses: Evidence,
    /// The share of the truths that the band should have held lately, and did not.
    lost_share: f32,
    alarm: f32,
}

impl Skill {
    /// Adds a case of so many `particles`. Their band should miss `miss_share` of the truths, if they have one.
    pub fn add(&mut self, scores: &Scores, particles: f32, miss_share: Option<f32>, overlap: f32) {
        let Scores { model, persistence, climatology, misses, quantile_loss: loss, share } = *scores;
        self.over_persistence.add(model, persistence, share, overlap, RULES);
        self.over_climatology.add(model, climatology, share, overlap, RULES);
        // With no band, each of the three quantiles is the median, and their losses add up to 1.5 times its error.
        self.over_no_band.add(loss, 1.5 * climatology, share, overlap, RULES);
        if let Some(usual) = miss_share {
            self.lost_share +=
                share / (overlap * SUDDEN_HORIZONS) * ((misses - usual) / (1.0 - usual) - self.lost_share);
            self.misses.add(share * misses, share, overlap, overlap * RULES.memory_horizons);
        }

        let [errors, most_lost] = if self.has_alarm() {
            [CLEAR_ERRORS, CLEAR_LOST_SHARE]
        } else {
            [RAISE_ERRORS, RAISE_LOST_SHARE]
        };
        let margin = errors * self.misses.error(RULES.case_variance * overlap * overlap);
        // The median of a few particles has an error of its own, which is no loss of skill.
        let least = LEAST_SKILL + 1.0 - (1.0 + (std::f32::consts::FRAC_PI_2 / particles).min(1.0)).sqrt();
        let contests = [&self.over_persistence, &self.over_climatology, &self.over_no_band];
        let is_beaten = contests.iter().any(|contest| contest.lead(least, overlap, RULES) < -errors);
        let is_narrow =
            miss_share.is_some_and(|usual| self.misses.ratio() - margin > usual + MOST_EXCESS_MISSES);
        self.alarm = f32::from(is_beaten || is_narrow || self.lost_share > most_lost);
    }

    pub fn has_alarm(&self) -> bool {
        self.alarm > 0.0
    }

    pub fn standing(&self) -> Standing {
        let ratio = |evidence: &Evidence| (!evidence.is_empty()).then(|| evidence.ratio());
        Standing {
            coverage: ratio(&self.misses).map(|misses| 1.0 - misses),
            skill_over_persistence: ratio(&self.over_persistence.evidence),
            skill_over_climatology: ratio(&self.over_climatology.evidence),
            outside_training: None,
            alarm: self.has_alarm(),
        }
    }
}
