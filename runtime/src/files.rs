//! Opening, reading and replacing users' files.

use std::{
    fs::{self, File},
    io::Read,
    path::{Component, Path},
};

use anyhow::{Context, Result, anyhow, ensure};
use atomic_write_file::AtomicWriteFile;
use serde::{Serializer, de::DeserializeOwned};

/// Opens a regular file. Opening a pipe could wait for ever.
pub fn open(path: &Path) -> Result<File> {
    let cannot_read = || format!("cannot read {}", path.display());
    ensure!(
        fs::metadata(path).with_context(cannot_read)?.is_file(),
        "{} is not a regular file",
        path.display()
    );
    File::open(path).with_context(cannot_read)
}

/// Reads a whole file, unless it is larger than `max_bytes`.
pub fn read_at_most(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let (mut file, mut contents) = (open(path)?, Vec::new());
    let bytes = file.metadata()?.len();
    ensure!(bytes <= max_bytes, "{} has {bytes} bytes, past the limit of {max_bytes}", path.display());
    file.read_to_end(&mut contents).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(contents)
}

/// Writes a path as text, for a report or a recording. serde's own way fails on a name that is not UTF-8.
pub fn serialize_path<S: Serializer>(path: impl AsRef<Path>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.as_ref().display())
}

/// Starts a file that takes the place of `path` when it is committed. Until then it has no name, so a full disk, an
/// error or a kill leaves an older file whole, and nothing beside it.
pub fn replacement(path: &Path) -> Result<AtomicWriteFile> {
    let shown = path.display();
    ensure!(
        !path.exists() || path.is_file(),
        "{shown} is not a regular file; choose another name for the output"
    );
    // A link stays a link.
    AtomicWriteFile::open(path.canonicalize().as_deref().unwrap_or(path))
        .with_context(|| format!("cannot create {shown}"))
}

/// Whether a name, joined to a folder, is within that folder.
pub fn stays_inside(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// UTF-8, or what a byte-order mark says.
pub fn decode_text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Parses TOML, and answers a misspelt key or value with the nearest right one.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(with_suggestion)
}

/// As [`parse_toml`], for a table that one reader left to another.
pub fn parse_table<T: DeserializeOwned>(table: toml::Table) -> Result<T> {
    table.try_into().map_err(with_suggestion)
}

fn with_suggestion(error: toml::de::Error) -> anyhow::Error {
    // serde writes "unknown field `given`, expected one of `a`, `b`".
    let mut quoted = error.message().split('`').skip(1).step_by(2);
    let nearest = quoted.next().filter(|_| error.message().starts_with("unknown")).and_then(|given| {
        quoted
            .map(|known| (strsim::jaro_winkler(&given.to_lowercase(), known), known))
            .filter(|&(likeness, _)| likeness > 0.8)
            .max_by(|a, b| a.0.total_cmp(&b.0))
    });
    let text = error.to_string();
    match nearest {
        Some((_, known)) => anyhow!("{}\ndid you mean `{known}`?", text.trim_end()),
        None => anyhow!("{}", text.trim_end()),
    }
}

/// Refuses a file of another format version before its other keys can confuse the message.
pub fn require_format(text: &str, supported: i64) -> Result<()> {
    let format = parse_toml::<toml::Table>(text)?.get("format").and_then(toml::Value::as_integer);
    let format = format.with_context(|| format!("it must start with `format = {supported}`"))?;
    ensure!(format == supported, "it has format {format}, and this sbfm reads {supported}; upgrade sbfm");
    Ok(())
}
