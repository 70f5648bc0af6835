//! Does again what a journal says was done. The recorded decisions stand in for the clock.

use anyhow::{Context, Result};

use super::{
    controller::ResetCause,
    journal::{Event, Record, Timing},
    pipeline::{Deadline, NEVER_NS, Outcome, Pipeline},
};

impl Pipeline {
    /// Repeats one record's event, and returns its outcome if it was a tick. Keyframes and gaps are left to the caller.
    pub fn redo(&mut self, Record { event, values, .. }: &Record) -> Result<Option<Outcome>> {
        match *event {
            Event::Begin { episode, announced, particles } => {
                self.set_particles(particles.unwrap_or(self.spec.particles))?;
                self.begin(episode, announced, NEVER_NS)?;
            }
            Event::Tick(tick) => {
                let sample =
                    values.get(..self.spec.terms.sample_values).context("a tick lacks its observation")?;
                let due_ns = if tick.timing == Timing::Late { 0 } else { NEVER_NS };
                let deadline = Deadline { read_ns: NEVER_NS, due_ns, plan_late: Some(tick.plan_late) };
                return self
                    .tick(tick.tick, sample, (tick.timing != Timing::Skipped).then_some(deadline))
                    .map(Some);
            }
            Event::Resize { particles } => self.set_particles(particles)?,
            Event::Rejoin => self.shared().outlet().rejoin(),
            Event::Poison => self.poison(),
            Event::Safe { reason, withheld: true } => self.shared().outlet().stop(reason, None),
            Event::Safe { reason, .. } => {
                // Version 0.1.0 recorded no actions here.
                let is_whole =
                    values.len() == self.spec.terms.actions.len() && values.iter().all(|it| it.is_finite());
                let mut outlet = self.shared().outlet();
                if is_whole { outlet.stop(reason, Some(values)) } else { outlet.go_safe(reason) }
            }
            Event::Reset { cause: cause @ ResetCause::EngineFailed } => self.reset(cause),
            // Other resets, and the state, follow from the rest.
            Event::Reset { .. }
            | Event::State { .. }
            | Event::Standing { .. }
            | Event::Keyframe { .. }
            | Event::Gap { .. } => {}
        }
        Ok(None)
    }
}
