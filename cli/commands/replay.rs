use std::{
    num::NonZeroUsize,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use sbfm_analysis::data::{NpzWriter, ParticleFile};
use sbfm_core::spec::config::EngineKind;
use sbfm_runtime::{
    Saving, Setup, bundle, files,
    recording::{
        self, Destination, Extent, Reader,
        replay::{Options, Replay, Report},
    },
};
use serde_json::json;

use crate::{options, output::Output};

#[derive(Args)]
pub struct Arguments {
    /// A recording stands for the files that rotation made from it too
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
    /// Gets `particles` [episodes, ticks, N, H, D], in physical units, with NaN on ticks that are not valid
    #[arg(long, value_name = "F.npz")]
    out: Option<PathBuf>,
    /// Keep ticks 0, K, 2K, … in the output
    #[arg(long, value_name = "K", default_value = "1", requires = "out")]
    every: NonZeroUsize,
    #[command(flatten)]
    save: options::Save,
    #[command(flatten)]
    replace: options::Replace,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let runs = recording::runs(&arguments.files)?;
    ensure!(arguments.out.is_none() || runs.len() == 1, "--out takes one recording at a time");
    ensure!(arguments.tolerance.is_none_or(|tolerance| tolerance >= 0.0), "--tolerance must not be negative");
    let model = arguments.model.as_ref().map(|model| bundle::open(model, Path::new(""))).transpose()?;
    let options = Options {
        engine: arguments.engine,
        tolerance: arguments.tolerance,
        model,
        seed: arguments.seed,
        record: None,
    };
    let saving = arguments.save.save_bundle.as_ref().map(|_| saving(&runs, &arguments)).transpose()?;
    let (mut replayed, mut passed) = (Vec::new(), true);
    for run in &runs {
        let reports = replay_run(&run.files, &options, &arguments)?;
        // A run that ends just after it rotates leaves a file with no tick, which fails nothing.
        let mut compared = reports.iter().filter(|(_, report)| report.ticks > 0).peekable();
        passed &= compared.peek().is_some() && compared.all(|(_, report)| report.passed);
        replayed.extend(reports);
    }
    let last = replayed.iter().rfind(|(_, report)| report.ticks > 0).filter(|_| passed);
    saving.flatten().zip(last).map(|(saving, (_, report))| saving.save(&report.learnt)).transpose()?;

    let files = replayed.iter().map(|(file, report)| {
        let mut entry = json!(report);
        entry["file"] = json!(file.to_string_lossy());
        entry
    });
    let reports = || replayed.iter().map(|(_, report)| report);
    let output = Output::new(json!({
        "passed": passed,
        "ticks": reports().map(|report| report.ticks).sum::<u64>(),
        "bit_exact": passed && reports().all(|report| report.bit_exact || report.ticks == 0),
        "max_error": reports().map(|report| report.max_error).fold(0.0, f64::max),
        "first_difference": reports().find_map(|report| report.first_difference.as_ref()),
        "files": files.collect::<Vec<_>>(),
    }))?;
    // A change is what these two are for, unless they are also given a limit.
    let gates = !arguments.regenerate && (arguments.model.is_none() || arguments.tolerance.is_some());
    let output = replayed.iter().fold(output, |output, (file, report)| describe(output, file, report));
    Ok(output.passed(passed || !gates))
}

/// Prepares to save the bundle that the one run is replayed with.
fn saving(runs: &[recording::Run], arguments: &Arguments) -> Result<Option<Saving>> {
    let [run] = runs else { bail!("--save-bundle takes one recording at a time") };
    let reader = Reader::open(&run.files[0])?;
    ensure!(
        reader.config.adaptation.on && arguments.model.is_none(),
        "--save-bundle needs a recording that had the online correction, and its own model; to learn from any other, use \
         `sbfm forecast BUNDLE RECORDING --save-bundle FOLDER`"
    );
    let setup = Setup::new(reader.config, reader.bundle)?;
    arguments.save.saving(&setup, &arguments.replace)
}

/// Replays each of a run's files alone, and writes their particles as one array.
fn replay_run<'a>(
    run: &'a [PathBuf],
    options: &Options,
    arguments: &Arguments,
) -> Result<Vec<(&'a Path, Report)>> {
    let cannot_replay = |file: &Path| format!("cannot replay {}", file.display());
    let is_stub = |file, error: &_| recording::is_stub(error, run, Some(file) == run.last());
    let mut extents = vec![Extent::default(); run.len() + 1];
    for (index, file) in run.iter().enumerate().filter(|_| arguments.out.is_some()) {
        let measure = || extents[index].with(&mut Reader::open(file)?);
        extents[index + 1] = match measure() {
            Err(error) if is_stub(file, &error) => extents[index],
            extent => extent.with_context(|| cannot_replay(file))?,
        };
    }
    let whole = extents[run.len()];
    let create = |path: &PathBuf| NpzWriter::create(path, "replay", run, arguments.replace.overwrite);
    let (mut writer, mut out, mut reports) =
        (arguments.out.as_ref().map(create).transpose()?, None, Vec::new());
    for (file, extent) in run.iter().zip(extents) {
        let replayed = with_replay(file, options.clone(), arguments.regenerate, |replay, reader| {
            let (every, shape) = (arguments.every.get(), replay.particle_shape());
            if let Some(writer) = writer.take() {
                out = Some((shape, ParticleFile::new(writer, whole.episodes, whole.ticks, every, shape)?));
            }
            ensure!(
                out.as_ref().is_none_or(|(known, _)| *known == shape),
                "it is not of the same run as the file before"
            );
            Ok(replay.after(extent).run(reader, |episode, tick, particles| {
                out.as_mut().map_or(Ok(()), |(_, out)| out.add(episode, tick, particles))
            })?)
        });
        match replayed {
            Err(error) if is_stub(file, &error) => {
                log::warn!("{} ends before its first tick", file.display())
            }
            report => reports.push((file.as_path(), report.with_context(|| cannot_replay(file))?)),
        }
    }
    out.map(|(_, out)| out.finish()).transpose()?;
    Ok(reports)
}

/// Has `run` carry out the replay of `file`. If that `regenerates` the file, it is replaced once the replay is whole.
fn with_replay(
    file: &Path,
    mut options: Options,
    regenerates: bool,
    run: impl FnOnce(Replay, &mut Reader) -> Result<Report>,
) -> Result<Report> {
    let mut reader = Reader::open(file)?;
    let fresh = regenerates.then(|| files::replacement(file)).transpose()?;
    // It has no name yet, and a recorder takes one.
    options.record = fresh
        .as_ref()
        .map(|fresh| Destination::new(format!("/proc/self/fd/{}", fresh.as_raw_fd()).into(), true));
    let report = run(Replay::new(&reader, options)?, &mut reader)?;
    if let Some(fresh) = fresh {
        ensure!(
            report.unchecked_ticks == 0,
            "it has ticks that cannot be recomputed, and regenerating would lose them"
        );
        fresh.commit()?;
    }
    Ok(report)
}

fn describe(output: Output, file: &Path, report: &Report) -> Output {
    let verdict = match (&report.first_difference, report.tolerance) {
        (Some(at), _) => format!(
            "first differs at episode {}, tick {}, in {}: recorded {}, replayed {}",
            at.episode, at.tick, at.channel, at.recorded, at.replayed
        ),
        _ if report.ticks == 0 => "it has no tick to compare".to_owned(),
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
    let version = report.recorded_by.build.split(' ').next().unwrap_or_default();
    let other_version = (report.first_difference.is_some() && version != env!("CARGO_PKG_VERSION"))
        .then(|| format!("sbfm {version} recorded it; CHANGELOG.md says which answers have changed since"));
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
            gaps.into_iter().chain(other_version).chain(
                report.cut_short.then(|| "the file was cut short; it is replayed as far as it goes".into()),
            ),
        )
        .line("verdict", verdict)
        .lines("change", changes)
}
