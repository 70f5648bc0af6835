//! Recomputes a recording and compares. The recorded decisions stand in for the clock.

use std::{
    io::Read,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use sbfm_core::{
    clock::Clock,
    spec::config::EngineKind,
    tick::{
        controller::Position,
        guard::Stops,
        journal::{Event, Record},
        pipeline::{NEVER_NS, Pipeline},
    },
};
use sbfm_engine::bundle::Bundle;
use sbfm_wire::SafeReason;
use serde::Serialize;

pub use super::comparison::{Change, Difference};
use super::{Destination, Extent, Origin, Reader, Recorder, comparison::Comparison};
use crate::{
    backend::backend,
    error::{Error, ErrorKind, OfKind},
    neighbours,
    setup::{Choice, Setup},
};

/// The tolerance between machines: twice the step between f16 values, which a tiny change can round an answer across.
pub const DEFAULT_TOLERANCE: f64 = 2e-3;

/// What to change in a replay. The default recomputes the run as it was recorded.
#[derive(Clone, Default)]
pub struct Options {
    /// The engine to replay on. Unless given, it is the recording's if that is present and free, and otherwise tract.
    pub engine: Option<EngineKind>,
    /// The largest error that passes. Unless given, it is none from the same origin, and otherwise
    /// [`DEFAULT_TOLERANCE`].
    pub tolerance: Option<f64>,
    /// Another bundle to put the same observations through.
    pub model: Option<Bundle>,
    /// Another seed for the noise.
    pub seed: Option<u64>,
    /// Where to record the recomputed run.
    pub record: Option<Destination>,
}

/// How a replay compares with its recording, as `sbfm replay --json` prints it.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Whether all ticks were within the tolerance. Neither this nor `bit_exact` holds if there was no tick to compare.
    pub passed: bool,
    /// The ticks that were recomputed.
    pub ticks: u64,
    /// Whether every answer and every particle had the recorded bits.
    pub bit_exact: bool,
    /// The largest |replayed − recorded| / max(1, |recorded|), over answers and keyframes.
    pub max_error: f64,
    /// The largest error that passes, or `None` if only a bit-exact replay does.
    pub tolerance: Option<f64>,
    /// The first place that is past the tolerance.
    pub first_difference: Option<Difference>,
    /// Each value of the answers that changed, and by how much.
    pub changes: Vec<Change>,
    /// The engine that recomputed the run.
    pub engine: EngineKind,
    /// What computed the recording.
    pub recorded_by: Origin,
    /// The places where the recorder lost events.
    pub gaps: u64,
    /// The ticks between a gap and the next keyframe, which cannot be recomputed.
    pub unchecked_ticks: u64,
    /// Whether the file ended without being closed, as after a kill.
    pub cut_short: bool,
    /// What the online correction had learnt by the end, for [`Saving::save`](crate::Saving::save).
    #[serde(skip)]
    pub learnt: Vec<f32>,
}

/// The time of the record in hand, which only stamps a new recording.
#[derive(Default)]
struct RecordedTime(AtomicU64);

impl Clock for RecordedTime {
    fn now_ns(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    fn sleep_until(&self, deadline_ns: u64) {
        thread::sleep(Duration::from_nanos(deadline_ns.saturating_sub(self.now_ns())));
    }
}

/// The particles [N, H, D] that a tick gave.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Particles<'a> {
    /// The tick that their step 0 is for.
    pub from_tick: u32,
    pub values: &'a [f32],
}

/// Recomputes the ticks of one file of a recording, and compares them with it.
pub struct Replay {
    setup: Setup,
    engine: Choice,
    pipeline: Pipeline,
    time: Arc<RecordedTime>,
    recorder: Option<Recorder>,
    comparison: Comparison,
    extent: Extent,
    /// Whether keyframes describe the run being computed, which they do not for another model.
    resynchronises: bool,
    /// Whether the recorded correction is in the model's units. It then stays, so that a mere re-export replays alike.
    has_same_units: bool,
    /// False from a gap to the next keyframe.
    in_step: bool,
    started: bool,
    /// From a jump to the next keyframe or episode.
    is_landing: bool,
    may_begin: bool,
    ticks: u64,
    gaps: u64,
    unchecked_ticks: u64,
}

impl Replay {
    /// Starts an engine on the recording's config and bundle.
    pub fn new(reader: &Reader<impl Read>, options: Options) -> Result<Self, Error> {
        Self::start(reader, options).of_kind(ErrorKind::Recording)
    }

    fn start(reader: &Reader<impl Read>, options: Options) -> Result<Self> {
        let recorded = Setup::new(reader.config.clone(), reader.bundle.clone())?;
        let mut config = recorded.config.clone();
        let usable = Some(reader.origin.engine).filter(|&engine| {
            (engine != EngineKind::Cuda || neighbours::require_gpu_free().is_ok())
                && backend(engine).require_present().is_ok()
        });
        config.engine = options.engine.or(usable).unwrap_or(EngineKind::Tract);
        config.seed = options.seed.unwrap_or(config.seed);
        if options.record.is_some() {
            // One file stays one file.
            config.recording.file_mb = u32::MAX;
        }
        let setup = Setup::new(config, options.model.unwrap_or_else(|| reader.bundle.clone()))?;
        let observed = |setup: &Setup| {
            let observation = &setup.manifest.observation;
            (observation.names.clone(), observation.shape.clone(), observation.images.clone())
        };
        ensure!(
            observed(&setup) == observed(&recorded)
                && setup.terms.answer_names() == recorded.terms.answer_names(),
            "the other model must have the recording's channels, in the same order"
        );
        let (engine, choice) = setup.engine()?;
        let time = Arc::new(RecordedTime::default());
        let mut pipeline = Pipeline::new(&setup, engine, time.clone(), Arc::default())?;
        let recorder = Recorder::offline(&mut pipeline, &setup, choice.kind, options.record)?;

        let same_model = setup.terms.bundle_hash == recorded.terms.bundle_hash;
        let same_origin = same_model && reader.origin == Origin::here(choice.kind);
        let tolerance = options.tolerance.or((!same_origin).then_some(DEFAULT_TOLERANCE));
        Ok(Self {
            engine: choice,
            pipeline,
            time,
            comparison: Comparison::new(setup.terms.answer_names(), tolerance),
            resynchronises: same_model && recorder.is_none(),
            has_same_units: setup.manifest.particle.is_scaled_as(&recorded.manifest.particle),
            recorder,
            extent: Extent::default(),
            in_step: true,
            started: false,
            is_landing: false,
            may_begin: true,
            ticks: 0,
            gaps: 0,
            unchecked_ticks: 0,
            setup,
        })
    }

    /// Returns the shape of a tick's particles: [particles, steps, channels].
    pub fn particle_shape(&self) -> [usize; 3] {
        self.setup.particle_shape()
    }

    /// Says which engine recomputes the run, and why.
    pub fn engine(&self) -> &Choice {
        &self.engine
    }

    /// Shows the first difference so far that is past the tolerance.
    pub fn first_difference(&self) -> Option<&Difference> {
        self.comparison.first_difference.as_ref()
    }

    /// Says that records were left out. The replay takes up at the next keyframe, or at the next start of an episode if
    /// it `may_begin` there.
    #[doc(hidden)]
    pub fn jump(&mut self, may_begin: bool) {
        self.pipeline.shared().outlet().go_safe(SafeReason::EpisodeOver);
        (self.is_landing, self.may_begin, self.started, self.in_step) = (true, may_begin, false, true);
    }

    /// Recomputes one record. If it is a tick, `each` is called, with the particles if there is their full count.
    #[doc(hidden)]
    pub fn feed(
        &mut self,
        record: &Record,
        each: impl FnOnce(Option<Particles>) -> Result<()>,
    ) -> Result<()> {
        let values = self.particle_shape().iter().product::<usize>();
        self.feed_any_count(record, |particles| each(particles.filter(|it| it.values.len() == values)))
    }

    fn feed_any_count(
        &mut self,
        record: &Record,
        each: impl FnOnce(Option<Particles>) -> Result<()>,
    ) -> Result<()> {
        let begins = self.may_begin && matches!(record.event, Event::Begin { .. });
        self.is_landing &= !(begins || matches!(record.event, Event::Keyframe { .. }));
        let has_particles =
            !self.is_landing && self.apply(record).with_context(|| format!("after {} ticks", self.ticks))?;
        if let Event::Tick(_) = record.event {
            let controller = self.pipeline.controller();
            each(has_particles.then(|| Particles {
                from_tick: controller.plan_tick() + 1,
                values: controller.particles(),
            }))?;
            self.pipeline.prepare(NEVER_NS)?;
        }
        Ok(())
    }

    /// Numbers the ticks on from those of the run's earlier files.
    #[doc(hidden)]
    pub fn after(self, extent: Extent) -> Self {
        Self { extent, ..self }
    }

    /// Replays all of a reader's records. `each` gets every tick's episode and place in it, and its particles if it has
    /// any, with NaN for those that were dropped.
    pub fn run(
        self,
        reader: &mut Reader<impl Read>,
        each: impl FnMut(usize, usize, Option<&[f32]>) -> Result<()>,
    ) -> Result<Report, Error> {
        self.compare_all(reader, each).of_kind(ErrorKind::Recording)
    }

    fn compare_all(
        mut self,
        reader: &mut Reader<impl Read>,
        mut each: impl FnMut(usize, usize, Option<&[f32]>) -> Result<()>,
    ) -> Result<Report> {
        let (mut extent, mut first_ns) = (self.extent, None);
        let mut padded = vec![0.0; self.particle_shape().iter().product()];
        while let Some(record) = reader.next_record()? {
            let since_ns = record.time_ns.saturating_sub(*first_ns.get_or_insert(record.time_ns));
            self.time.0.store(since_ns.min(NEVER_NS / 4), Ordering::Relaxed);
            let (episode, tick) = extent.place(&record.event).unwrap_or_default();
            self.feed_any_count(&record, |particles| {
                let Some(Particles { values, .. }) = particles else { return each(episode, tick, None) };
                let (kept, dropped) = padded.split_at_mut(values.len());
                kept.copy_from_slice(values);
                dropped.fill(f32::NAN);
                each(episode, tick, Some(&padded))
            })?;
        }
        self.pipeline.shared().shut_down();
        if self.ticks == 0 && reader.cut_short() {
            Err(anyhow!("it is cut short before its first tick")).of_kind(ErrorKind::EmptyRecording)?;
        }
        self.recorder.map(Recorder::finish_whole).transpose()?;
        let comparison = self.comparison;
        Ok(Report {
            passed: self.ticks > 0 && comparison.first_difference.is_none(),
            ticks: self.ticks,
            bit_exact: self.ticks > 0 && comparison.bit_exact,
            max_error: comparison.max_error,
            tolerance: comparison.tolerance,
            changes: comparison.changes(),
            first_difference: comparison.first_difference,
            engine: self.engine.kind,
            recorded_by: reader.origin.clone(),
            gaps: self.gaps,
            unchecked_ticks: self.unchecked_ticks,
            cut_short: reader.cut_short(),
            learnt: self.pipeline.learnt(),
        })
    }

    /// Recomputes one record, and returns whether it was a tick that gave particles that could be trusted.
    fn apply(&mut self, record: &Record) -> Result<bool> {
        match record.event {
            Event::Gap { .. } => (self.gaps, self.in_step) = (self.gaps + 1, false),
            Event::Keyframe { position, plan_tick, stops } => {
                self.keyframe(position, plan_tick, stops, &record.values)?
            }
            Event::Tick(_) if !self.in_step => self.unchecked_ticks += 1,
            _ if !self.in_step => {}
            event => {
                self.started |= matches!(event, Event::Begin { .. });
                if let (Event::Tick(recorded), Some(outcome)) = (event, self.pipeline.redo(record)?) {
                    let digest = outcome.has_particles().then(|| self.pipeline.controller().digest());
                    let outlet = self.pipeline.shared().outlet();
                    let replayed = outcome.status.map(|_| outlet.guard.last_answer());
                    self.comparison.tick(
                        &recorded,
                        &record.values[self.setup.terms.sample_values..],
                        replayed,
                        digest,
                    )?;
                    self.ticks += 1;
                    return Ok(outcome.has_trusted_particles());
                }
            }
        }
        Ok(false)
    }

    fn keyframe(
        &mut self,
        position: Position,
        plan_tick: Option<u32>,
        stops: Stops,
        values: &[f32],
    ) -> Result<()> {
        let follows = std::mem::replace(&mut self.started, true) & std::mem::replace(&mut self.in_step, true);
        if !self.resynchronises && follows {
            return Ok(());
        }
        // Another model takes over the recorded state, if that has its shapes, and otherwise draws its own.
        if !self.resynchronises {
            let restored = self.pipeline.restore(position, plan_tick, stops, values);
            if !self.has_same_units {
                self.pipeline.forget_adaptation();
            }
            self.pipeline.set_particles(position.wanted_particles.unwrap_or(self.setup.particles))?;
            return restored.or_else(|_| self.pipeline.begin(position.episode, false, NEVER_NS));
        }
        if follows && position.carries_particles() {
            let mut ours = Vec::new();
            self.pipeline.save(&mut ours)?;
            let particles = self.setup.particles * self.setup.manifest.latent_values();
            self.comparison.keyframe(position, values.get(..particles).unwrap_or_default(), &ours);
        }
        self.pipeline.restore(position, plan_tick, stops, values)
    }
}
