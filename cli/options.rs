//! Options that several commands share.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::Args;
use sbfm_analysis::data;
use sbfm_core::spec::config::{Config, EngineKind, Precision};
use sbfm_hil::faults::{Fault, Kind};
use sbfm_runtime::{Saving, Setup, config, recording::Destination};

/// These take the place of the config's settings.
#[derive(Args)]
pub struct Model {
    /// auto, tract, ort-cpu or cuda
    #[arg(long)]
    pub engine: Option<EngineKind>,
    /// Cores that an engine on the CPU may use
    #[arg(long)]
    pub threads: Option<usize>,
    /// f32, tf32 or f16, for the large products of cuda
    #[arg(long)]
    pub precision: Option<Precision>,
    #[arg(long)]
    pub particles: Option<usize>,
    #[arg(long)]
    pub seed: Option<u64>,
}

impl Model {
    pub fn apply(&self, config: Config) -> Config {
        Config {
            engine: self.engine.unwrap_or(config.engine),
            threads: self.threads.or(config.threads),
            precision: self.precision.unwrap_or(config.precision),
            particles: self.particles.or(config.particles),
            seed: self.seed.unwrap_or(config.seed),
            ..config
        }
    }

    /// The same options, for another process.
    pub fn words(&self) -> impl Iterator<Item = OsString> {
        let engine = self.engine.map(|engine| format!("--engine={engine}"));
        let particles = self.particles.map(|particles| format!("--particles={particles}"));
        let threads = self.threads.map(|threads| format!("--threads={threads}"));
        let precision = self.precision.map(|precision| format!("--precision={precision}"));
        [engine, threads, precision, particles, self.seed.map(|seed| format!("--seed={seed}"))]
            .into_iter()
            .flatten()
            .map(Into::into)
    }
}

#[derive(Args)]
pub struct Loop {
    #[command(flatten)]
    pub model: Model,
    /// Another bundle than the config's
    #[arg(long)]
    pub bundle: Option<PathBuf>,
    #[command(flatten)]
    pub set: Set,
}

#[derive(Args)]
pub struct Set {
    /// Replace a setting of the config, as in latency_ticks=2 or planning.every=8
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
}

impl Set {
    pub fn apply(&self, config: Config) -> Result<Config> {
        if self.settings.is_empty() {
            return Ok(config);
        }
        config::with_settings(config, &self.settings)
            .with_context(|| format!("--set {:.500}", self.settings.join(" --set ")))
    }
}

impl Loop {
    pub fn open(&self, config: &Path) -> Result<Config> {
        self.apply(config::open(config)?)
    }

    pub fn apply(&self, config: Config) -> Result<Config> {
        let config = self.model.apply(self.set.apply(config)?);
        Ok(match &self.bundle {
            Some(bundle) => Config { bundle: bundle.clone(), folder: PathBuf::new(), ..config },
            None => config,
        })
    }
}

#[derive(Args)]
pub struct Switch {
    /// Switch even though a bench has armed the running loop. It gets the safe output meanwhile
    #[arg(long)]
    pub force: bool,
    /// As for ssh, such as -o Port=2222
    #[arg(short = 'o', long = "ssh-option", value_name = "KEY=VALUE")]
    pub ssh_options: Vec<String>,
}

#[derive(Args)]
pub struct Record {
    /// Record the run as MCAP, for `sbfm replay`
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub replace: Replace,
}

#[derive(Args)]
pub struct Replace {
    /// Let an output replace a file that exists
    #[arg(long)]
    pub overwrite: bool,
}

impl Record {
    /// Not even --overwrite lets a recording replace the logs that its run reads.
    pub fn spare<'a>(&self, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        self.record.as_ref().map_or(Ok(()), |path| data::require_no_input(path, inputs))
    }

    pub fn destination(&self) -> Option<Destination> {
        self.record.clone().map(|path| Destination::new(path, self.replace.overwrite))
    }
}

#[derive(Args)]
pub struct Save {
    /// Save the bundle in this folder at the end, with what the online correction has learnt
    #[arg(long, value_name = "FOLDER")]
    pub save_bundle: Option<PathBuf>,
}

impl Save {
    pub fn saving(&self, setup: &Setup, replace: &Replace) -> Result<Option<Saving>> {
        Ok(self
            .save_bundle
            .as_ref()
            .map(|folder| Saving::new(setup, folder, replace.overwrite))
            .transpose()?)
    }
}

#[derive(Args)]
pub struct Faults {
    /// Inject a fault: NAME, NAME=CHANCE per tick, baud[=RATE] or all (see docs/reference/safety.md)
    #[arg(long = "fault", value_name = "FAULT", value_delimiter = ',')]
    names: Vec<String>,
}

impl Faults {
    /// Those that happen inside the runtime, and those of the bench.
    pub fn by_end(&self) -> Result<(Vec<Fault>, Vec<Fault>)> {
        let all = self
            .names
            .iter()
            .any(|name| name == "all")
            .then(Kind::recoverable)
            .into_iter()
            .flatten()
            .map(Fault::from);
        let named: Vec<_> = self.named().collect::<Result<_>>()?;
        Ok(all.chain(named).partition(|fault| fault.kind.is_runtimes()))
    }

    /// One end's faults; naming one of the other's is an error.
    pub fn of_one_end(&self, runtime: bool) -> Result<Vec<Fault>> {
        if let Some(stray) = self.named().flatten().find(|fault| fault.kind.is_runtimes() != runtime) {
            let command = if runtime { "hil" } else { "run" };
            bail!(
                "the fault `{}` happens at the other end; give it to `sbfm {command}` or `sbfm demo`",
                stray.kind.name()
            );
        }
        let (runtimes, benchs) = self.by_end()?;
        Ok(if runtime { runtimes } else { benchs })
    }

    fn named(&self) -> impl Iterator<Item = Result<Fault>> {
        let parse = |name: &String| {
            name.parse().map_err(|error: anyhow::Error| error.context(format!("--fault {name}")))
        };
        self.names.iter().filter(|name| *name != "all").map(parse)
    }
}
