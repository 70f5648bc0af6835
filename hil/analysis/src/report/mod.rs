//! Turns a recording into one offline page. `docs/how-to/report.md` says what the page shows.
//!
//! The files are read twice. The [`survey`] sees every record, in memory that barely grows. Recordings hold no
//! particles, so a [`selection`] of bounded size is then replayed for the [`clip`]s and the [`ranks`].

mod clip;
mod latency;
mod lookahead;
mod packed;
mod page;
mod panel;
mod ranks;
mod recompute;
mod run_reader;
mod scene;
mod selection;
mod standings;
mod survey;
mod timeline;
mod view;

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use sbfm_core::{
    adaptation::Standing,
    math::timing::{Misses, PercentilesUs},
    spec::config::{EngineKind, Pacing},
};
use sbfm_hil::score::Scores;
use sbfm_runtime::recording::replay::{self, Replay};
use serde::Serialize;
use serde_json::json;

pub use self::page::is_report;
use self::{recompute::Recomputed, run_reader::RunReader, selection::Selection, survey::Survey, view::View};

const NS_PER_S: f64 = 1e9;

pub struct Options {
    /// The part to report on, in seconds from the first record.
    pub window_s: RangeInclusive<f64>,
    /// Those to plot; if empty, the first few.
    pub channels: Vec<String>,
    /// Unless given: the recording's if it is present, else tract.
    pub engine: Option<EngineKind>,
}

/// The page's figures.
#[derive(Serialize)]
pub struct Summary {
    pub ticks: u64,
    pub episodes: u64,
    #[serde(flatten)]
    pub misses: Misses,
    /// Of the answers that were in time.
    pub latency_us: PercentilesUs,
    pub faults: BTreeMap<String, u64>,
    /// Of the forecasts as they were sent, on every tick.
    pub scores: Scores,
    /// How each observed channel stood at the end, by name.
    pub channels: BTreeMap<String, Standing>,
    pub recomputed_ticks: u64,
    /// Of whole forecasts, on the recomputed ticks.
    pub particle_scores: Scores,
    pub notes: Vec<String>,
}

pub struct Report {
    pub summary: Summary,
    pub html: String,
}

/// `advance` is told each share of the work as that is done.
pub fn make(files: &[PathBuf], options: &Options, advance: &dyn Fn(f64)) -> Result<Report> {
    let mut run = RunReader::open(files)?;
    let setup = run.setup.clone();
    let view = View::new(&setup, &options.channels)?;
    let replay = Replay::new(run.reader(), replay::Options { engine: options.engine, ..Default::default() });
    // The timeline is worth having even where the model does not run, unless an engine was asked for by name.
    let replay = if options.engine.is_some() { Ok(replay?) } else { replay };

    let window_ns = [options.window_s.start(), options.window_s.end()].map(|s| (s * NS_PER_S) as u64);
    let survey = Survey::of(&mut run, window_ns[0]..=window_ns[1], &|share| advance(0.8 * share))?;
    ensure!(
        window_ns[0] <= survey.last_ns,
        "it ends after {:.3} s, before the part that was asked for",
        seconds(survey.last_ns)
    );
    let mut recomputed = Recomputed::new(&setup, &view);
    match replay {
        Ok(replay) => {
            let selection = Selection::new(&survey, &setup, &view, replay.engine().graph_ns);
            recomputed.fill(&mut run, replay, &selection, &|share| advance(0.2 * share))?;
        }
        Err(error) => {
            run.notes.push(format!("There are no fans or ranks, since the model does not run: {error:#}"))
        }
    }

    let summary = Summary {
        ticks: survey.ticks,
        episodes: survey.episodes,
        misses: survey.misses,
        latency_us: survey.latency.answered.percentiles_us(),
        faults: survey.timeline.lanes.iter().map(|(name, lane)| (name.clone(), lane.total)).collect(),
        scores: survey.score.scores(),
        channels: survey.standings.last().collect(),
        recomputed_ticks: recomputed.ticks,
        particle_scores: recomputed.score.scores(),
        notes: run.notes.clone(),
    };
    let (config, terms) = (&setup.config, &setup.terms);
    let facts = json!({
        // A page is passed around, so it names no folders.
        "files": run.files.iter().map(|file| last_part(file)).collect::<Vec<_>>(),
        "bundle": config.bundle.file_name().map(|name| name.to_string_lossy()),
        "engine": run.reader().origin.engine,
        "particles": setup.particles,
        "horizon": setup.manifest.horizon(),
        "started_ms": run.start_ns / 1_000_000,
        "period_us": config.period_s().map(|_| config.period_us),
        "latency_ticks": terms.latency_ticks,
        "deadline_us": (config.pacing != Pacing::Lockstep)
            .then(|| terms.latency_ns().saturating_sub(terms.wire_ns) as f64 / 1e3),
    });
    let html = page::render(&page::Data {
        facts,
        summary: &summary,
        counters: &survey.counters,
        timeline: &survey.timeline,
        latency: &survey.latency,
        standings: &survey.standings,
        view: &view,
        ranks: &recomputed.ranks,
        clips: &recomputed.clips,
    })?;
    Ok(Report { summary, html })
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / NS_PER_S
}

fn last_part(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
