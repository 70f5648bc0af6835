//! What the online correction is told of a spec.

use anyhow::{Result, ensure};
use sbfm_adaptation::{Adaptation, Design, Input, Output, State};

use super::{Spec, manifest::Transform};

impl Spec {
    /// Makes the loop's adaptation, which starts from what the bundle has learnt.
    pub fn adaptation(&self) -> Adaptation {
        let mut adaptation = Adaptation::new(self.design(), self.particles);
        adaptation.learnt().restore(&self.learnt);
        adaptation
    }

    /// Starts the adaptation from the values that [`Adaptation::learnt`] gave in an earlier run, unless it is off.
    pub fn start_from(&mut self, learnt: Vec<f32>) -> Result<()> {
        if self.config.adaptation.on {
            let fits = Adaptation::new(self.design(), 0).learnt().restore(&learnt);
            ensure!(
                fits && learnt.iter().all(|value| value.is_finite()),
                "it was not learnt with this bundle's channels, history and horizon; remove [adaptation] from the manifest"
            );
            self.learnt = learnt.into();
        }
        Ok(())
    }

    /// Whether an episode's answers depend on the episodes before it.
    pub fn learns_across_episodes(&self) -> bool {
        let corrects =
            self.config.adaptation.on && self.manifest.forecasts_of_observed().iter().any(Option::is_some);
        corrects || !self.manifest.observation.relative.is_empty()
    }

    fn design(&self) -> Design {
        let (manifest, planning) = (&self.manifest, &self.config.planning);
        let (observed, particle) = (&manifest.observation, &manifest.particle);
        let input = |channel| Input {
            limits: observed.range(channel),
            usual: manifest.trained.usual_range(observed, channel),
            plausible: manifest.trained.plausible_range(observed, channel),
            is_relative: observed.is_relative(channel),
        };
        let forecasts = manifest.forecasts_of_observed();
        let output = |input: usize| {
            let channel = forecasts[input]?;
            let (mean, scale, limits) =
                (particle.mean(channel), particle.scale(channel), particle.range(channel));
            Some(Output { channel, input, mean, scale, limits })
        };
        let outputs: Vec<_> = (0..observed.names.len()).filter_map(output).collect();
        let is_unobserved =
            |value: &usize| outputs.iter().all(|output| output.channel != value % particle.names.len());
        let last_lead = self.terms.leads.iter().copied().max().map_or(1, usize::from);
        Design {
            learns: self.config.adaptation.on,
            history: manifest.history(),
            horizon: manifest.horizon(),
            plan_ticks: planning.every.into(),
            answered_steps: last_lead + planning.life_ticks() as usize - 1,
            max_gap_ticks: manifest.max_gap_ticks(),
            points: observed.count() / observed.names.len(),
            inputs: (0..observed.names.len()).map(input).collect(),
            step_values: particle.count(),
            is_log: particle.transform == Transform::Log,
            unobserved: (0..particle.count()).filter(is_unobserved).collect(),
            outputs,
        }
    }
}
