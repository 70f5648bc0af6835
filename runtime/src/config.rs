//! A loop's settings. `docs/reference/configuration.md` is the reference.

use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use sbfm_core::spec::config::{
    Actions, Allow, Answers, Config, EngineKind, Fallback, LinkSettings, Method, Observations, Pacing,
    ParticleChoice, Planning, Precision, Realtime, Recording, Safety,
};
use sbfm_core::spec::{limits, text};
pub use sbfm_wire::{Encoding, Statistic};

use crate::{
    error::{Error, ErrorKind, OfKind},
    files, shipped,
};

/// Opens a shipped config by its bare name, or else a file.
pub fn open(name: impl AsRef<Path>) -> Result<Config, Error> {
    read(name.as_ref()).of_kind(ErrorKind::Config)
}

/// Reads a config from TOML text. Its `bundle` is relative to the current folder.
pub fn parse(text: &str) -> Result<Config, Error> {
    Config::parse(text).of_kind(ErrorKind::Config)
}

fn read(name: &Path) -> Result<Config> {
    let warn = |fault: &str| log::warn!("{} {fault}", name.display());
    if let Some(bytes) = name.to_str().and_then(|name| shipped::file(&format!("configs/{name}.toml"))) {
        return Config::parse(&text::decode(bytes, warn));
    }
    ensure!(
        name.is_file(),
        "the config {} is neither a file nor one of the shipped configs ({})",
        name.display(),
        shipped::show(&shipped::config_names())
    );
    let bytes = files::read_at_most(name, limits::MAX_TOML_BYTES)?;
    let config =
        Config::parse(&text::decode(&bytes, warn)).with_context(|| format!("in {}", name.display()))?;
    Ok(Config { folder: name.parent().unwrap_or(name).to_owned(), ..config })
}

/// Replaces settings of a config, each given as `KEY=VALUE` or `TABLE.KEY=VALUE`. What is no TOML value is
/// text, and no value at all removes the key.
#[doc(hidden)]
pub fn with_settings(old: Config, settings: &[String]) -> Result<Config> {
    let mut root = toml::Table::try_from(&old)?;
    for setting in settings {
        let (path, text) =
            setting.split_once('=').with_context(|| format!("write `{setting}` as KEY=VALUE"))?;
        let (mut table, mut keys) = (&mut root, path.split('.').map(str::trim));
        let most = limits::MAX_KEY_PARTS;
        ensure!(keys.clone().count() <= most, "a key has at most {most} parts");
        let last = keys.next_back().unwrap_or_default();
        for key in keys {
            let inner = table.entry(key).or_insert(toml::Table::new().into()).as_table_mut();
            table = inner.with_context(|| format!("`{key}` is not a table"))?;
        }
        match text.trim() {
            "" => table.remove(last),
            value => table.insert(last.into(), value.parse().unwrap_or_else(|_| text.into())),
        };
    }
    let mut config = Config { folder: old.folder, ..text::parse_table(root)? };
    // TOML cannot carry a name that is not UTF-8.
    if config.bundle == Path::new(&*old.bundle.to_string_lossy()) {
        config.bundle = old.bundle;
    }
    config.validate()?;
    Ok(config)
}
