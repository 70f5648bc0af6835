//! Reads the TOML that users write, with errors that help them to mend it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Serializer, de::DeserializeOwned};

/// Decodes a file as UTF-8, or as its byte-order mark says. `warn` hears of bytes that are neither.
pub fn decode(bytes: &[u8], warn: impl FnOnce(&str)) -> std::borrow::Cow<'_, str> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        warn("has bytes that are not UTF-8, which read as �; save it as UTF-8");
    }
    text
}

/// Parses TOML, and answers a misspelt key or value with the nearest right one.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(with_suggestion)
}

/// Reads a table that one reader left to another, with the same help as [`parse_toml`].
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

/// Writes a path as text, for a report or a recording. serde's own way fails on a name that is not UTF-8.
pub fn serialize_path<S: Serializer>(path: impl AsRef<Path>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.as_ref().display())
}
