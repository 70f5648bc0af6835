//! Joins the page's files and its data into one document.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufWriter, Read},
    path::Path,
};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use serde::Serialize;

use super::{
    Summary, clip::Clip, latency::Latency, ranks::Ranks, standings::Standings, timeline::Timeline, view::View,
};

const TEMPLATE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
/// They share one scope, and the last one starts the page.
const SCRIPTS: [&str; 11] = [
    include_str!("page/elements.js"),
    include_str!("page/chart.js"),
    include_str!("page/overview.js"),
    include_str!("page/timeline.js"),
    include_str!("page/distributions.js"),
    include_str!("page/standings.js"),
    include_str!("page/fans.js"),
    include_str!("page/pictures.js"),
    include_str!("page/scenes.js"),
    include_str!("page/player.js"),
    include_str!("page/main.js"),
];
/// How every report starts.
const MARK: &[u8] = b"<!doctype html>\n<!-- sbfm report -->\n";

#[derive(Serialize)]
pub struct Data<'a> {
    pub facts: serde_json::Value,
    pub summary: &'a Summary,
    pub counters: &'a BTreeMap<String, u64>,
    pub timeline: &'a Timeline,
    pub latency: &'a Latency,
    pub standings: &'a Standings,
    pub view: &'a View,
    pub ranks: &'a Ranks,
    pub clips: &'a [Clip],
}

/// The data is gzipped JSON in Base64, so no name from a file ever meets the HTML parser.
pub fn render(data: &Data) -> Result<String> {
    let mut json = BufWriter::new(GzEncoder::new(Vec::new(), Compression::new(4)));
    serde_json::to_writer(&mut json, data)?;
    let packed = json.into_inner().map_err(|error| error.into_error())?.finish()?;
    let page = TEMPLATE.replace("{{style}}", STYLE).replace("{{scripts}}", &SCRIPTS.join("\n"));
    Ok(page.replace("{{data}}", &BASE64_STANDARD.encode(packed)))
}

/// Whether this file is an earlier report, which is no loss to replace.
pub fn is_report(path: &Path) -> bool {
    let mut start = [0; MARK.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == MARK
}
