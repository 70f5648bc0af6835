//! From a config to a checked, warm engine.

mod choice;
mod paced;
mod start;

use std::ops::Deref;

use anyhow::{Context, Result};
use sbfm_core::spec::config::{Actions, Config, EngineKind, Fallback, LinkSettings};
pub use sbfm_core::spec::{Spec, terms::Terms};
use sbfm_wire::Encoding;

pub use self::choice::Choice;
use crate::{
    bundle::{self, Bundle},
    departure::{self, Purpose},
    error::{Error, ErrorKind, OfKind},
};

/// A config with its bundle loaded, and both checked against each other. It derefs to the [`Spec`] of the two.
#[derive(Clone)]
pub struct Setup {
    pub(crate) spec: Spec,
    bundle: Bundle,
    fixed_particles: bool,
}

impl Deref for Setup {
    type Target = Spec;

    fn deref(&self) -> &Spec {
        &self.spec
    }
}

impl Setup {
    /// Opens the bundle that a config names, and checks the two against each other.
    pub fn load(config: Config) -> Result<Self, Error> {
        let bundle = bundle::of_config(&config)?;
        Self::new(config, bundle)
    }

    /// Loads a config for a run whose answers go nowhere, so that a policy needs no limits.
    pub fn load_unconnected(mut config: Config) -> Result<Self, Error> {
        let bundle = bundle::of_config(&config)?;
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

    /// Checks a config against a bundle that is already open, in place of the one that it names.
    pub fn new(mut config: Config, mut bundle: Bundle) -> Result<Self, Error> {
        // The method decides which networks run, and so which of them may fix the number of particles.
        let manifest = bundle.manifest.clone();
        config.apply_method(&mut bundle.manifest).of_kind(ErrorKind::Config)?;
        let fixed = bundle.fixed_particles().of_kind(ErrorKind::Bundle)?;
        config.particles = config.particles.or(fixed);
        let mut spec = Spec::new(config, manifest, bundle.hash()).of_kind(ErrorKind::Config)?;
        if let Some(learnt) = &bundle.manifest.adaptation {
            let values = Encoding::F32.read(&bundle.files()[&learnt.file]).collect();
            spec.start_from(values)
                .with_context(|| format!("in {}", learnt.file))
                .of_kind(ErrorKind::Bundle)?;
        }
        Ok(Self { spec, bundle, fixed_particles: fixed.is_some() })
    }

    /// Shows the bundle, as the config's method uses it.
    pub fn bundle(&self) -> &Bundle {
        &self.bundle
    }

    /// Refuses a loop whose answers would be wrong and yet flagged valid, and warns of one that may be.
    #[doc(hidden)]
    pub fn require_trustworthy(&self) -> Result<(), Error> {
        let fits = self.terms.require_fit_encodings(&self.manifest);
        fits.and_then(|()| self.review_training(Purpose::Use)).of_kind(ErrorKind::Untrustworthy)
    }

    /// Refuses or warns of each way in which the config departs from what the bundle was trained for.
    #[doc(hidden)]
    pub fn review_training(&self, purpose: Purpose) -> Result<()> {
        departure::of_loop(self).try_for_each(|departure| departure.review(purpose))
    }

    /// Returns the same loop on another link, unless its frames do not fit that or leave no time to compute.
    pub(crate) fn on_link(&self, link: LinkSettings) -> Result<Self> {
        let mut setup = self.clone();
        setup.spec.config.link = link;
        setup.spec.terms = Terms::new(&setup.config, &self.manifest, self.terms.bundle_hash)?;
        setup.terms.require_sendable().map(|()| setup)
    }

    /// Returns the same loop on another engine.
    pub fn on(&self, engine: EngineKind) -> Self {
        let mut setup = self.clone();
        setup.spec.config.engine = engine;
        setup
    }
}
