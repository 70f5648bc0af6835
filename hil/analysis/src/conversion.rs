//! `sbfm convert`: reads logs, describes them, and writes them as one clean file.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, Parser};
use serde_json::{Value, json};

use crate::{
    data::{ChannelSummary, Gaps, Logs, NpzWriter, Request, Source, show_duration},
    printout::Printout,
};

#[derive(Args)]
pub struct Conversion {
    /// Tables, .npy or .npz files, or recordings
    #[arg(required = true)]
    pub data: Vec<PathBuf>,
    /// Gets `observation` [ticks, channels], `episode_ends`, `channels`, `units` and `period_s`. Without it,
    /// the files are only described
    #[arg(long, alias = "output", value_name = "F.npz")]
    out: Option<PathBuf>,
    /// Let an output replace a file that exists
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    pub reading: Reading,
}

impl Conversion {
    /// Converts `sources`, which are the files of `data` or what was loaded from them.
    pub fn run(self, sources: Vec<Source>) -> Result<Description> {
        let create = |path: &PathBuf| {
            let is_npz = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"));
            ensure!(is_npz, "--out writes a NumPy archive, so its name must end in .npz");
            NpzWriter::create(path, "convert", &self.data, self.overwrite)
        };
        let writer = self.out.as_ref().map(create).transpose()?;
        let logs = self.reading.read(sources)?;
        writer.map(|writer| logs.write(writer)).transpose()?;
        Ok(Description::of(&logs, self.out.as_deref()))
    }
}

// The options for logs whose channels no bundle names. clap would show a doc comment as the command's help.
#[derive(Parser)]
pub struct Reading {
    /// The columns to keep; unless given, all that hold numbers. NAME@+K is a column K ticks later
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    channels: Vec<String>,
    /// One more channel, after the others
    #[arg(long, value_name = "NAME")]
    also: Vec<String>,
    #[command(flatten)]
    request: Request,
}

impl Reading {
    pub fn read(self, sources: Vec<Source>) -> Result<Logs> {
        let trimmed = |names: Vec<String>| names.iter().map(|name| name.trim().to_owned()).collect();
        Logs::read(
            sources,
            &Request { channels: trimmed(self.channels), also: trimmed(self.also), ..self.request },
        )
    }

    /// Lists the columns that the options name: the channels, the time, the episode, and all others.
    pub fn named_columns(&self) -> (Vec<&str>, Option<&str>, Option<&str>, Vec<&str>) {
        let Self { channels, also, request } = self;
        let quality = request.quality_column.as_deref().and_then(|given| given.split('=').next());
        let others = also.iter().chain(&request.name_column).chain(&request.flag_column);
        let others = others.chain(&request.nanoseconds_column).map(|name| name.trim()).chain(quality);
        let channels = channels.iter().map(|name| name.trim()).collect();
        (channels, request.time_column.as_deref(), request.episode_column.as_deref(), others.collect())
    }
}

/// What was read, for a program and for a person.
pub struct Description {
    pub json: Value,
    pub printout: Printout,
}

impl Description {
    /// Describes logs that were written to `out`, and warns of channels that have lost their detail.
    pub fn of(logs: &Logs, out: Option<&Path>) -> Self {
        let channels: Vec<_> = (0..logs.names.len()).map(|channel| logs.summary(channel)).collect();
        for ChannelSummary { name, min, .. } in channels.iter().filter(|channel| channel.is_coarse()) {
            log::warn!(
                "`{name}` barely moves from {min}, and samples keep about 7 digits; if it has finer changes, subtract an offset first"
            );
        }
        let lengths = || logs.episodes.iter().map(|episode| episode.nrows());
        let (shortest, longest) = (lengths().min().unwrap_or(0), lengths().max().unwrap_or(0));
        let out = out.map(|path| path.display().to_string());
        let json = json!({
            "out": out, "channels": channels, "episodes": logs.episodes.len(), "ticks": logs.ticks(),
            "shortest_episode": shortest, "longest_episode": longest, "period_s": logs.period_s,
            "time_column": logs.time_column, "gaps": logs.gaps, "ignored": logs.ignored,
        });
        let extent = match logs.episodes.len() {
            1 => "one episode".to_owned(),
            count => format!("{count} episodes of {shortest} to {longest}"),
        };
        let period = match (logs.period_s, &logs.time_column) {
            (Some(period_s), Some(name)) => format!("{}, by `{name}`", show_duration(period_s)),
            (Some(period_s), None) => show_duration(period_s),
            (None, Some(_)) => "unknown: no episode has two rows".into(),
            (None, None) => "unknown: there is no time column".into(),
        };
        let printout = Printout::default()
            .lines("channels", channels.iter().map(describe_channel))
            .lines("ignored", (!logs.ignored.is_empty()).then(|| format!("{:?}", logs.ignored)))
            .line("ticks", format!("{} in {extent}", logs.ticks()))
            .line("period", period)
            .lines("gaps", describe_gaps(&logs.gaps))
            .lines("wrote", out);
        Self { json, printout }
    }
}

fn describe_channel(ChannelSummary { name, unit, missing, min, mean, max }: &ChannelSummary) -> String {
    let unit = if unit.is_empty() { String::new() } else { format!(" {unit}") };
    format!("{name}: {min} to {max}{unit}, mean {mean}; {missing} missing")
}

fn describe_gaps(Gaps { count, ticks, splits, longest }: &Gaps) -> impl Iterator<Item = String> {
    let total = match count {
        0 => "none".to_owned(),
        _ => format!("{count}, of {ticks} tick(s) in all; {splits} of them start an episode"),
    };
    let listed =
        longest.iter().map(|gap| format!("{} tick(s) before {} of {}", gap.ticks, gap.before, gap.file));
    [total].into_iter().chain(listed)
}
