//! What a loop is meant to do: its config, its bundle's manifest, and the terms that they put on the wire.

pub mod config;
mod design;
pub mod limits;
pub mod manifest;
pub mod terms;
pub mod text;

use std::sync::Arc;

use anyhow::{Result, ensure};

use self::{
    config::{Config, Method},
    manifest::Manifest,
    terms::Terms,
};

const DEFAULT_PARTICLES: usize = 20;

/// A config and its bundle's manifest, checked against each other.
#[derive(Clone)]
pub struct Spec {
    /// The config, with the number of particles filled in.
    pub config: Config,
    /// The manifest as the config's method uses it.
    pub manifest: Manifest,
    /// The layout of the samples and the answers.
    pub terms: Terms,
    /// The full number of particles.
    pub particles: usize,
    /// How the networks are used.
    pub method: Method,
    /// What the online correction starts from, if anything.
    learnt: Arc<[f32]>,
}

impl Spec {
    /// Checks a config against the manifest of the bundle that has this hash.
    #[doc(hidden)]
    pub fn new(mut config: Config, mut manifest: Manifest, bundle_hash: [u8; 32]) -> Result<Self> {
        config.validate()?;
        let method = config.method.unwrap_or(Method::of(&manifest));
        config.apply_method(&mut manifest)?;
        let particles = *config.particles.get_or_insert(DEFAULT_PARTICLES);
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
        let terms = Terms::new(&config, &manifest, bundle_hash)?;
        Ok(Self { config, manifest, terms, particles, method, learnt: Arc::default() })
    }

    /// Returns the shape of the particles: [particles, steps, channels].
    pub fn particle_shape(&self) -> [usize; 3] {
        self.manifest.particle_shape(self.particles)
    }

    /// Returns the time that a plan may take.
    pub fn plan_us(&self) -> f64 {
        f64::from(self.config.period_us) * f64::from(self.config.plan_ticks())
    }
}
