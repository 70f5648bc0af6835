//! The runtime for a program that has its own loop. `docs/how-to/library.md` is the manual.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::anyhow;
use sbfm_core::tick::pipeline::{NEVER_NS, Pipeline};
pub use sbfm_core::{adaptation::Standing, tick::guard::Answer};
use sbfm_wire::SafeReason;
pub use sbfm_wire::Status;

use crate::{
    clock::Monotonic,
    config,
    error::{Error, ErrorKind, OfKind},
    recording::{Destination, Recorder},
    saving::Saving,
    setup::Setup,
};

/// Turns each sample into a forecast or an action, with no link, thread or deadline of its own.
///
/// Call [`begin`](Self::begin) for each episode, and then [`step`](Self::step) for each of its samples. A filter may be
/// moved to another thread.
pub struct Filter {
    pipeline: Pipeline,
    setup: Setup,
    recorder: Option<Recorder>,
    episode: Option<u32>,
    answer: Answer,
    has_particles: bool,
    /// The folder that was last saved in, which may be saved in again.
    saving: Option<(PathBuf, Saving)>,
}

impl Filter {
    /// Loads a config and its bundle, and starts the engine. `config` is a file, or a shipped config's name.
    pub fn open(config: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(Setup::load(config::open(config)?)?)
    }

    /// Starts the engine of a setup, checks it and warms it up.
    pub fn new(setup: Setup) -> Result<Self, Error> {
        Self::start(setup, None)
    }

    /// Does as [`new`](Self::new), and records every step for `sbfm replay`. A step waits for a disk that falls behind,
    /// so nothing is lost. Call [`finish`](Self::finish) to learn whether all was written.
    pub fn recorded(setup: Setup, destination: Destination) -> Result<Self, Error> {
        Self::start(setup, Some(destination))
    }

    fn start(setup: Setup, destination: Option<Destination>) -> Result<Self, Error> {
        setup.require_trustworthy()?;
        let (engine, choice) = setup.loop_engine()?;
        let pipeline = Pipeline::new(&setup, engine, Monotonic::shared(), Arc::default());
        let mut pipeline = pipeline.of_kind(ErrorKind::Config)?;
        let recorder = Recorder::offline(&mut pipeline, &setup, choice.kind, destination);
        let recorder = recorder.of_kind(ErrorKind::Recording)?;
        let answer = pipeline.shared().outlet().guard.last_answer().clone();
        Ok(Self { pipeline, setup, recorder, episode: None, answer, has_particles: false, saving: None })
    }

    /// Shows the config, the bundle and the layout of the answers.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Starts an episode, and forgets the last one. It may run the prior, which takes many ticks' time.
    pub fn begin(&mut self) -> Result<(), Error> {
        let episode = self.episode.map_or(0, |last| last.wrapping_add(1));
        (self.episode, self.has_particles) = (Some(episode), false);
        self.pipeline.shared().outlet().go_safe(SafeReason::EpisodeOver);
        self.pipeline.begin(episode, true, NEVER_NS).of_kind(ErrorKind::EngineFailed)
    }

    /// Takes the next tick's sample, and returns the answer that `sbfm run` would send.
    ///
    /// A sample is the channels and then the images' bytes, with NaN for what is missing. There is no answer on the ticks
    /// that `[answers] every` leaves out, nor when an action needs a position of the plant that is not known.
    pub fn step(&mut self, sample: &[f32]) -> Result<Option<&Answer>, Error> {
        let tick = self.pipeline.controller().position().next_tick;
        if self.episode.is_none() || tick == u32::MAX {
            return Err(anyhow!("no episode is running; call `begin` first")).of_kind(ErrorKind::NoEpisode);
        }
        let (given, wanted) = (sample.len(), self.setup.terms.sample_values);
        if given != wanted {
            return Err(anyhow!("the sample has {given} values, and the bundle takes {wanted}"))
                .of_kind(ErrorKind::SampleLength);
        }
        self.has_particles = false;
        // Only `prepare` writes the keyframes at which a recording starts a new file, and the caller need not call it.
        if self.recorder.is_some() {
            self.prepare()?;
        }
        let outcome = self.pipeline.step(tick, sample).of_kind(ErrorKind::EngineFailed)?;
        self.has_particles = outcome.has_trusted_particles();
        let outlet = self.pipeline.shared().outlet();
        let sent = outlet.guard.last_answer();
        self.answer.status = sent.status;
        self.answer.actions.copy_from_slice(&sent.actions);
        self.answer.forecast.copy_from_slice(&sent.forecast);
        Ok(outcome.status.map(|_| &self.answer))
    }

    /// Shows the corrected particles as [particles, steps, channels] in physical units, if the last step made some that can be trusted.
    pub fn particles(&self) -> Option<&[f32]> {
        self.has_particles.then(|| self.pipeline.controller().particles())
    }

    /// Says how good the forecasts of each observed channel have lately been, in the bundle's order.
    pub fn standings(&self) -> impl Iterator<Item = Standing> {
        let adaptation = &self.pipeline.controller().adaptation;
        (0..self.setup.manifest.observation.names.len()).map(|channel| adaptation.standing(channel))
    }

    /// Saves the bundle with what the online correction has learnt. Unless it may `overwrite`, the folder must be new,
    /// empty or the bundle's own.
    pub fn save_bundle(&mut self, folder: impl AsRef<Path>, overwrite: bool) -> Result<(), Error> {
        let saving = match self.saving.take().filter(|(saved_in, _)| saved_in == folder.as_ref()) {
            Some((_, saving)) => saving,
            None => Saving::new(&self.setup, folder.as_ref(), overwrite)?,
        };
        let (_, saving) = self.saving.insert((folder.as_ref().to_owned(), saving));
        // The last step's particles are corrected now, since saving learns from the newest truths.
        self.has_particles.then(|| self.pipeline.controller().particles());
        saving.save(&self.pipeline.learnt())
    }

    /// Drops or branches particles for the next plan, to the config's `particles` or one of its `fewer_particles`.
    pub fn set_particles(&mut self, particles: usize) -> Result<(), Error> {
        self.pipeline.set_particles(particles).of_kind(ErrorKind::ParticleCount)
    }

    /// Does all of the next step that does not need its sample. It shortens that step, and changes no result.
    ///
    /// It overwrites the last step's [`particles`](Self::particles), so read those first.
    pub fn prepare(&mut self) -> Result<(), Error> {
        self.has_particles = false;
        self.episode.map_or(Ok(()), |_| self.pipeline.prepare(NEVER_NS)).of_kind(ErrorKind::EngineFailed)
    }

    /// Ends the recording, if there is one, and says whether it is whole. Dropping a filter ends its recording too.
    pub fn finish(mut self) -> Result<(), Error> {
        self.end_recording()
    }

    fn end_recording(&mut self) -> Result<(), Error> {
        let Some(recorder) = self.recorder.take() else { return Ok(()) };
        self.pipeline.shared().shut_down();
        recorder.finish_whole().of_kind(ErrorKind::Recording)
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        if let Err(error) = self.end_recording() {
            log::warn!("the recording is not whole: {error:#}");
        }
    }
}
