use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use sbfm_hil::data::{NpzWriter, ParticleFile};
use sbfm_runtime::{
    bundle::Bundle,
    engine::EngineKind,
    recording::{
        Destination, Extent, Reader,
        replay::{Options, Replay, Report},
    },
};
use serde_json::json;

use crate::output::Output;

#[derive(Args)]
pub struct Arguments {
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The largest error that passes, relative above 1 and absolute below. Unless given: 0 with the build,
    /// engine and processor that recorded it, and otherwise 0.002
    #[arg(long)]
    tolerance: Option<f64>,
    /// Put the recorded observations through another bundle, and summarise the change
    #[arg(long, value_name = "BUNDLE")]
    model: Option<PathBuf>,
    /// tract, ort-cpu or cuda. Unless given: the recording's if it is present, and otherwise tract
    #[arg(long)]
    engine: Option<EngineKind>,
    /// Another seed than the recording's
    #[arg(long)]
    seed: Option<u64>,
    /// Replace each file with the run as it is recomputed here
    #[arg(long)]
    regenerate: bool,
    /// Gets `particles` [episodes, ticks, N, H, D], in physical units
    #[arg(long, value_name = "F.npz")]
    out: Option<PathBuf>,
    /// Keep ticks 0, K, 2K, … in the output
    #[arg(long, value_name = "K", default_value = "1", requires = "out")]
    every: NonZeroUsize,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    ensure!(arguments.out.is_none() || arguments.files.len() == 1, "--out takes one recording at a time");
    ensure!(arguments.tolerance.is_none_or(|tolerance| tolerance >= 0.0), "--tolerance must not be negative");
    let model = arguments.model.as_ref().map(|model| Bundle::open(model, Path::new(""))).transpose()?;
    let options = Options {
        engine: arguments.engine,
        tolerance: arguments.tolerance,
        model,
        seed: arguments.seed,
        record: None,
    };
    let replay_file = |file: &PathBuf| {
        replay(file, options.clone(), &arguments).with_context(|| format!("cannot replay {}", file.display()))
    };
    let reports: Vec<_> = arguments.files.iter().map(replay_file).collect::<Result<_>>()?;

    let files = arguments.files.iter().zip(&reports).map(|(file, report)| {
        let mut entry = json!(report);
        entry["file"] = json!(file.to_string_lossy());
        entry
    });
    let passed = reports.iter().all(|report| report.passed);
    let output = Output::new(json!({
        "passed": passed,
        "ticks": reports.iter().map(|report| report.ticks).sum::<u64>(),
        "bit_exact": reports.iter().all(|report| report.bit_exact),
        "max_error": reports.iter().map(|report| report.max_error).fold(0.0, f64::max),
        "first_difference": reports.iter().find_map(|report| report.first_difference.as_ref()),
        "files": files.collect::<Vec<_>>(),
    }))?;
    // A change is what these two are for, unless they are also given a limit.
    let gates = !arguments.regenerate && (arguments.model.is_none() || arguments.tolerance.is_some());
    let output = arguments
        .files
        .iter()
        .zip(&reports)
        .fold(output, |output, (file, report)| describe(output, file, report));
    Ok(output.passed(passed || !gates))
}

fn replay(file: &Path, mut options: Options, arguments: &Arguments) -> Result<Report> {
    let mut reader = Reader::open(file)?;
    let fresh = arguments
        .regenerate
        .then(|| tempfile::tempdir_in(file.canonicalize()?.with_file_name("")))
        .transpose()?;
    let fresh_path = fresh.as_ref().map(|folder| folder.path().join("fresh.mcap"));
    options.record = fresh_path.clone().map(|path| Destination { path, overwrite: false });
    let replay = Replay::new(&reader, options)?;

    let create = |path: &PathBuf| {
        let extent = Extent::of(&mut Reader::open(file)?)?;
        ParticleFile::new(
            NpzWriter::create(path, &[file])?,
            extent.episodes,
            extent.ticks,
            arguments.every.get(),
            replay.particle_shape(),
        )
    };
    let mut out = arguments.out.as_ref().map(create).transpose()?;
    let report = replay.run(&mut reader, |episode, tick, particles| {
        out.as_mut().map_or(Ok(()), |out| out.add(episode, tick, particles))
    })?;
    out.map(ParticleFile::finish).transpose()?;
    if let Some(fresh_path) = fresh_path {
        ensure!(
            report.unchecked_ticks == 0,
            "it has ticks that cannot be recomputed, and regenerating would lose them"
        );
        std::fs::rename(fresh_path, file.canonicalize()?)?;
    }
    Ok(report)
}

fn describe(output: Output, file: &Path, report: &Report) -> Output {
    let verdict = match (&report.first_difference, report.tolerance) {
        (Some(at), _) => format!(
            "first differs at episode {}, tick {}, in {}: recorded {}, replayed {}",
            at.episode, at.tick, at.channel, at.recorded, at.replayed
        ),
        (None, Some(tolerance)) if !report.bit_exact => {
            format!("within {tolerance:e}; the largest error is {:.2e}", report.max_error)
        }
        (None, _) => "bit-exact".to_owned(),
    };
    let changes = report.changes.iter().filter(|_| !report.passed);
    let changes = changes.map(|change| {
        format!("{}: mean {:+.4}, rms {:.4}, max {:.4}", change.channel, change.mean, change.rms, change.max)
    });
    let gaps = (report.gaps > 0).then(|| {
        format!("{} gap(s); {} ticks after them could not be checked", report.gaps, report.unchecked_ticks)
    });
    output
        .line(
            "recording",
            format!(
                "{}: {} ticks, recorded on {}, replayed on {}",
                file.display(),
                report.ticks,
                report.recorded_by.engine,
                report.engine
            ),
        )
        .lines(
            "note",
            gaps.into_iter().chain(
                report.cut_short.then(|| "the file was cut short; it is replayed as far as it goes".into()),
            ),
        )
        .line("verdict", verdict)
        .lines("change", changes)
}
