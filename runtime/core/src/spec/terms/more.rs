//! The statistics that a config asks for beyond the summary's: any quantile, and the chance of passing a limit.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::spec::{config::Config, limits, manifest::Channels};

#[derive(Clone, Debug)]
pub enum MoreStatistic {
    /// The value that this share of the truths should lie below.
    Quantile(f64),
    /// The chance that a value passes its limit at any step up to the lead. There is a limit for each value of a step.
    Above(Vec<f32>),
    Below(Vec<f32>),
}

impl MoreStatistic {
    /// Lists what a config asks for, in the order of an answer's row.
    pub(super) fn all(config: &Config, particle: &Channels) -> Result<Vec<Self>> {
        let (answers, most) = (&config.answers, limits::MAX_QUANTILES);
        ensure!(answers.quantiles.len() <= most, "`quantiles` may list at most {most}");
        let particles = config.particle_counts().min().unwrap_or(1);
        for (place, &share) in answers.quantiles.iter().enumerate() {
            ensure!(
                0.0 < share && share < 1.0,
                "the quantile {share} must lie between 0 and 1; 99 % is 0.99"
            );
            ensure!(!answers.quantiles[..place].contains(&share), "the quantile {share} is listed twice");
            // Further out, the quantile would only be the extreme particle under another name.
            let least = (1.0 / share.min(1.0 - share) - 1.0 - 1e-6).ceil();
            ensure!(
                particles as f64 >= least,
                "the quantile {share} needs at least {least} particles, and the loop may have {particles}; raise `particles`"
            );
        }
        let limits = |given: &BTreeMap<String, f32>, none: f32| -> Result<_> {
            let mut limits = vec![none; particle.names.len()];
            for (name, &limit) in given {
                let known = || {
                    format!("`{name}` has a limit, and is none of the forecast channels {:?}", particle.names)
                };
                ensure!(limit.is_finite(), "the limit of `{name}` must be finite");
                limits[particle.position(name).with_context(known)?] = limit;
            }
            Ok((!given.is_empty()).then(|| limits.repeat(particle.count() / limits.len())))
        };
        let chances = [
            limits(&answers.above, f32::INFINITY)?.map(Self::Above),
            limits(&answers.below, f32::NEG_INFINITY)?.map(Self::Below),
        ];
        Ok(answers
            .quantiles
            .iter()
            .copied()
            .map(Self::Quantile)
            .chain(chances.into_iter().flatten())
            .collect())
    }

    /// Returns a name such as `q01`, `q99.9` or `above`.
    pub fn name(&self) -> String {
        match self {
            Self::Quantile(share) => {
                let percent = (share * 1e10).round() / 1e8;
                format!("q{}{percent}", if percent < 10.0 { "0" } else { "" })
            }
            Self::Above(_) => "above".into(),
            Self::Below(_) => "below".into(),
        }
    }
}
