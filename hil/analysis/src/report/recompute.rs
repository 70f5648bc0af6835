//! The second reading: replays the selection, and scores and films its particles.

use anyhow::Result;
use sbfm_core::tick::journal::Event;
use sbfm_hil::{
    forecaster::{truth_channels, truth_in},
    score::ParticleScore,
};
use sbfm_runtime::{
    recording::replay::{Particles, Replay},
    setup::Setup,
};
use sbfm_wire::Status;

use super::{
    clip::{Clip, HeldParticles},
    lookahead::Lookahead,
    ranks::Ranks,
    run_reader::RunReader,
    selection::Selection,
    view::View,
};

pub struct Recomputed<'a> {
    pub ticks: u64,
    pub score: ParticleScore,
    pub ranks: Ranks,
    pub clips: Vec<Clip>,
    view: &'a View,
    truth_channels: Vec<Option<usize>>,
    /// The newest particles that could be trusted, in this episode.
    held: Option<HeldParticles>,
    is_scoring: bool,
}

impl<'a> Recomputed<'a> {
    pub fn new(setup: &Setup, view: &'a View) -> Self {
        let [particles, horizon, channels] = setup.particle_shape();
        Self {
            ticks: 0,
            score: ParticleScore::new(particles, horizon, channels),
            ranks: Ranks::new(setup, view),
            clips: Vec::new(),
            view,
            truth_channels: truth_channels(&setup.manifest),
            held: None,
            is_scoring: false,
        }
    }

    pub fn fill(
        &mut self,
        run: &mut RunReader,
        mut replay: Replay,
        selection: &Selection,
        advance: &dyn Fn(f64),
    ) -> Result<()> {
        let tick_share = 1.0 / selection.spans.iter().map(|span| span.end - span.start).sum::<u64>() as f64;
        let has_lone_episodes = !run.setup.learns_across_episodes();
        let mut ahead = Lookahead::new(run);
        for span in &selection.spans {
            ahead.seek(span.start)?;
            replay.jump(span.start == 0 || has_lone_episodes);
            (self.held, self.is_scoring) = (None, false);
            while let Some(entry) = ahead.next_entry()? {
                match entry.record.event {
                    Event::Begin { .. } | Event::Gap { .. } => (self.held, self.is_scoring) = (None, false),
                    Event::Reset { .. } => self.held = None,
                    _ => {}
                }
                let Event::Tick(tick) = entry.record.event else {
                    replay.feed(&entry.record, |_| Ok(()))?;
                    continue;
                };
                let is_trusted = tick.status.is_none_or(Status::is_trusted);
                replay.feed(&entry.record, |particles| {
                    let particles = particles.filter(|_| is_trusted);
                    if selection.window.contains(&entry.place) {
                        self.judge(particles, &ahead);
                    }
                    self.held =
                        particles.map(HeldParticles::from).or(self.held.take().filter(|_| is_trusted));
                    Ok(())
                })?;
                if let Some(places) = selection.clips.iter().find(|places| places.contains(&entry.place)) {
                    self.clips
                        .extend((entry.place == places.start).then(|| Clip::new(self.view, tick.episode)));
                    let is_last = entry.place + 1 == places.end;
                    let is_frame =
                        is_last || (entry.place - places.start).is_multiple_of(selection.ticks_per_frame);
                    let clip = self.clips.last_mut().expect("its first tick has made it");
                    clip.add(self.view, &entry, &tick);
                    is_frame.then(|| clip.add_frame(self.view, &entry, self.held.as_ref(), &ahead));
                    is_last.then(|| clip.finish(self.view, &ahead));
                }
                advance(tick_share);
                if entry.place + 1 == span.end {
                    break;
                }
            }
        }
        run.notes.extend(replay.first_difference().map(|at| {
            format!(
                "The recomputed particles differ from the run's, first at episode {}, tick {}, so the fans and ranks \
                 may not be what it had. `sbfm replay` says more.",
                at.episode, at.tick
            )
        }));
        Ok(())
    }

    fn judge(&mut self, particles: Option<Particles>, ahead: &Lookahead) {
        if !std::mem::replace(&mut self.is_scoring, true) {
            self.score.begin_episode();
        }
        self.ticks += 1;
        let future = particles.map(|particles| self.future(particles.from_tick, ahead)).unwrap_or_default();
        let values = particles.map(|particles| particles.values);
        self.score.add(values, &future);
        values.into_iter().for_each(|values| self.ranks.add(values, &future));
    }

    /// [up to H, D], with NaN for what is not known, or was already past when a worker's plan came.
    fn future(&self, from_tick: u32, ahead: &Lookahead) -> Vec<f32> {
        let (mut future, [_, horizon, _]) = (Vec::new(), self.view.particle_shape);
        for (tick, sample) in ahead.upcoming() {
            if let Some(step) = tick.checked_sub(from_tick).filter(|&step| (step as usize) < horizon) {
                future.resize(step as usize * self.truth_channels.len(), f32::NAN);
                future.extend(truth_in(sample, &self.truth_channels));
            }
        }
        future
    }
}
