//! The logs that baselines learn from.

use anyhow::{Result, bail};
use sbfm_core::spec::manifest::Manifest;

use crate::data::{Logs, Request, Source, read_for, show_duration};

/// Reads `sources`, if there are any, and refuses them at another period than that of the `scored` logs.
pub fn read_training(
    sources: Vec<impl Into<Source>>,
    scored: &Logs,
    manifest: &Manifest,
    request: &Request,
) -> Result<Option<Logs>> {
    let train = (!sources.is_empty()).then(|| read_for(sources, manifest, request)).transpose()?;
    let period_s = train.as_ref().and_then(|train| train.period_s);
    if let Some(period_s) = period_s.filter(|&period_s| scored.has_another_period(period_s)) {
        bail!(
            "the rows of --train are {} apart, unlike the scored ones; bring all to one period with --resample",
            show_duration(period_s)
        );
    }
    Ok(train)
}
