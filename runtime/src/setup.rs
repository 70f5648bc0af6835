//! From a config to a checked, warm engine.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{
    bundle::Bundle,
    config::{Actions, Config, Fallback, Method},
    controller::{Resizable, Sampler},
    departure::Purpose,
    engine::{Engine, EngineKind, Options, Precision, gpu, shortcuts, verify},
    graph::{
        Rewrites,
        tick::{self, Step},
    },
    limits,
    terms::Terms,
};

const DEFAULT_PARTICLES: usize = 20;
const WARM_UP_TICKS: usize = 200;
const WARM_UP_NS: u64 = 100_000_000;
/// Of the period. The rest is for the noise, the summary and the link.
const MAX_GRAPH_SHARE: f64 = 0.7;

/// A config with its bundle loaded, and both checked against each other.
#[derive(Clone)]
pub struct Setup {
    pub config: Config,
    /// As the config's method uses it.
    pub bundle: Bundle,
    pub terms: Terms,
    pub particles: usize,
    pub method: Method,
    fixed_particles: bool,
}

/// Which engine runs, and why.
#[derive(Clone, Debug)]
pub struct Choice {
    pub kind: EngineKind,
    pub reason: String,
    /// The median time of a tick's two graphs, in warm-up.
    pub graph_ns: u64,
    /// Why `auto` could not use a GPU that is there. Being slower than the CPU is no fault.
    pub gpu_fault: Option<String>,
}

impl Setup {
    pub fn load(config: Config) -> Result<Self> {
        let bundle = config.open_bundle()?;
        Self::new(config, bundle)
    }

    /// For a run whose answers go nowhere, so that a policy needs no limits.
    pub fn load_unconnected(mut config: Config) -> Result<Self> {
        let bundle = config.open_bundle()?;
        config.safety.max_stops.get_or_insert(0);
        let each = |value| vec![value; bundle.manifest.particle.actions.len()];
        config.actions.get_or_insert_with(|| Actions {
            min: each(f32::MIN),
            max: each(f32::MAX),
            max_step: each(f32::MAX),
            // Four of these are a quaternion too.
            safe: each(0.5).into_iter().map(Fallback::Value).collect(),
            ..Actions::default()
        });
        Self::new(config, bundle)
    }

    pub fn new(mut config: Config, bundle: Bundle) -> Result<Self> {
        let method = config.method.unwrap_or(Method::of(&bundle.manifest));
        let bundle = config.apply_method(bundle)?;
        let manifest = &bundle.manifest;
        let fixed = bundle.fixed_particles()?;
        let particles = *config.particles.get_or_insert(fixed.unwrap_or(DEFAULT_PARTICLES));
        let most = limits::MAX_PARTICLES;
        ensure!(
            (1..=most).contains(&particles),
            "{particles} particles were asked for; use from 1 to {most}"
        );
        let (threads, most) = (config.threads.unwrap_or(1), limits::MAX_THREADS);
        ensure!((1..=most).contains(&threads), "{threads} threads were asked for; use from 1 to {most}");
        let (fewer, most) = (&config.fewer_particles, limits::MAX_FEWER_COUNTS);
        let is_new = |(index, count)| (1..particles).contains(count) && !fewer[..index].contains(count);
        ensure!(
            fewer.len() <= most && fewer.iter().enumerate().all(is_new),
            "`fewer_particles` must list at most {most} different counts, each above 0 and below {particles}"
        );
        limits::tensor_len(&manifest.particle_shape(particles))?;
        let terms = Terms::new(&config, &bundle)?;
        Ok(Self { config, bundle, terms, particles, method, fixed_particles: fixed.is_some() })
    }

    /// Refuses a loop whose answers would be wrong and yet flagged valid, and warns of one that may be.
    pub fn require_trustworthy(&self) -> Result<()> {
        self.terms.require_fit_encodings(&self.bundle.manifest)?;
        self.review_training(Purpose::Use)
    }

    /// The config's engine, or an error. Only `auto` ever falls back.
    pub fn engine(&self) -> Result<(Box<dyn Engine>, Choice)> {
        let (full, choice) = self.fixed_engine()?;
        if self.config.fewer_particles.is_empty() {
            return Ok((full, choice));
        }
        let mut engines = vec![(self.particles, full)];
        for &particles in &self.config.fewer_particles {
            let started = Self { particles, ..self.on(choice.kind) }.fixed_engine();
            let (engine, _) = started.with_context(|| format!("for {particles} in `fewer_particles`"))?;
            engines.push((particles, engine));
        }
        Ok((Box::new(Resizable::new(engines)), choice))
    }

    fn fixed_engine(&self) -> Result<(Box<dyn Engine>, Choice)> {
        if self.config.engine != EngineKind::Auto {
            return self.start(self.config.engine, "asked for by name".into());
        }
        let on_gpu = EngineKind::Cuda
            .require_present()
            .and_then(|()| self.start(EngineKind::Cuda, "CUDA works and holds the period".into()));
        let (why, is_fault) = match on_gpu {
            Ok((engine, choice)) => {
                let (graph_us, allowed_us) = (choice.graph_ns as f64 / 1e3, self.plan_us());
                if graph_us <= MAX_GRAPH_SHARE * allowed_us {
                    return Ok((engine, choice));
                }
                (format!("it takes {graph_us:.0} µs of {allowed_us} µs"), false)
            }
            Err(why) => (format!("{why:#}"), gpu::is_present()),
        };
        let (engine, choice) = self.start(EngineKind::Tract, format!("not cuda, because {why}"))?;
        Ok((engine, Choice { gpu_fault: is_fault.then_some(why), ..choice }))
    }

    /// The same loop on another engine.
    pub fn on(&self, engine: EngineKind) -> Self {
        Self { config: Config { engine, ..self.config.clone() }, ..self.clone() }
    }

    /// [N, H, D]
    pub fn particle_shape(&self) -> [usize; 3] {
        self.bundle.manifest.particle_shape(self.particles)
    }

    /// The time that a plan may take.
    pub fn plan_us(&self) -> f64 {
        f64::from(self.config.period_us) * f64::from(self.config.plan_ticks())
    }

    pub fn sampler(&self, engine: Box<dyn Engine>) -> Sampler {
        Sampler::new(&self.bundle.manifest, engine, self.particles, self.config.seed)
    }

    fn start(&self, kind: EngineKind, reason: String) -> Result<(Box<dyn Engine>, Choice)> {
        let program = match kind {
            EngineKind::Tract => tick::compose_in_blocks(&self.bundle, self.particles)?,
            _ => tick::compose(&self.bundle, self.particles, Rewrites::All)?,
        };
        let precision = if kind == EngineKind::Cuda { self.config.precision } else { Precision::F32 };
        let mut engine =
            kind.build_with(&program, Options { precision, threads: self.config.threads.unwrap_or(1) })?;
        verify::check_pairs(&self.bundle, kind)?;
        verify::against_plain(&self.bundle, &mut *engine, self.particles, self.fixed_particles, precision)?;
        shortcuts::check(&mut *engine, self.particles)?;
        let graph_ns = warm_up(&mut *engine)?;
        Ok((engine, Choice { kind, reason, graph_ns, gpu_fault: None }))
    }
}

/// No later result depends on it: noise is keyed, and every episode draws its own particles.
fn warm_up(engine: &mut dyn Engine) -> Result<u64> {
    let mut times_ns = Vec::new();
    while times_ns.len() < WARM_UP_TICKS && times_ns.iter().sum::<u64>() < WARM_UP_NS {
        engine.run(Step::Load as usize)?;
        let start = Instant::now();
        engine.run(Step::Ahead as usize)?;
        engine.run(Step::React as usize)?;
        times_ns.push(start.elapsed().as_nanos() as u64);
    }
    times_ns.sort_unstable();
    Ok(times_ns[times_ns.len() / 2])
}
