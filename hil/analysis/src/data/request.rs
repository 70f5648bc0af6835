//! What the user says about their files. All of it is optional.

use anyhow::{Context, Result, bail};
use clap::Parser;
use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use super::{
    names::{plain, split_unit},
    time::{
        self,
        duration::{parse_duration_s, parse_unit_s},
    },
};

/// Switches off a column or a rule that would be found otherwise.
pub(super) const NONE: &str = "none";

/// The options of every command that reads logs. Each option's comment is its help.
#[derive(Clone, Parser)]
#[command(next_help_heading = "Reading logs")]
pub struct Request {
    /// The columns to read; with none, every column of numbers that has no other role.
    #[arg(skip)]
    pub channels: Vec<String>,
    /// More channels, which come last.
    #[arg(skip)]
    pub also: Vec<String>,
    /// The grid that each channel has a value on, if any.
    #[arg(skip)]
    pub shape: Vec<usize>,
    /// Of a text file with no byte-order mark, as in windows-1252 or shift_jis
    #[arg(long, value_name = "NAME", value_parser = parse_encoding, default_value = "utf-8")]
    pub encoding: &'static Encoding,
    /// The line of a text file that names the columns, or 0 if none does
    #[arg(long, value_name = "LINE")]
    pub header_line: Option<u64>,
    /// `point` or `comma`, where the numbers leave it open. The other one then groups thousands
    #[arg(long, value_name = "MARK", value_parser = parse_decimal)]
    pub decimal: Option<char>,
    /// A number or a text that stands for a missing sample. It may be repeated. Unless given: -999, 9999 and the
    /// like, if they are far from all other samples. `none` keeps those
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub missing: Vec<String>,
    /// Unless given: one that is named as a time, holds dates, or comes first and rises evenly. `none` takes rows as
    /// one period apart
    #[arg(long, value_name = "NAME")]
    pub time_column: Option<String>,
    /// Holds the nanoseconds past each whole second of the time column
    #[arg(long, value_name = "NAME")]
    pub nanoseconds_column: Option<String>,
    /// Of times that are numbers: ns, us, ms, s, min, h, d, or a length such as 100ns. Unless given: as the file
    /// says, or s if that is plausible
    #[arg(long = "time-unit", value_name = "UNIT", value_parser = parse_unit_s)]
    pub time_unit_s: Option<f64>,
    /// Of dates, as in '%d/%m/%Y %H:%M'
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<String>,
    /// Of dates that state no offset, as in Europe/Berlin or UTC
    #[arg(long, value_name = "ZONE", value_parser = parse_zone)]
    pub time_zone: Option<TimeZone>,
    /// Says which channel each row is of, in a table of times, names and values. It may be repeated
    #[arg(long, value_name = "NAME")]
    pub name_column: Vec<String>,
    /// Its rows' samples are missing where it says Bad or Invalid, or with NAME=GOOD anything but GOOD. Unless
    /// given: quality, severity or status
    #[arg(long, value_name = "NAME[=GOOD]")]
    pub quality_column: Option<String>,
    /// A change in it starts an episode. Unless given: episode or episode_index
    #[arg(long, value_name = "NAME")]
    pub episode_column: Option<String>,
    /// Each run of rows where it is not 0 is an episode, and other rows are dropped. Unless given: in_spill
    #[arg(long, value_name = "NAME")]
    pub flag_column: Option<String>,
    /// The time from one row to the next, as in 2.5ms, if the file does not say or its times are rounded
    #[arg(long = "sample-period", value_name = "PERIOD", value_parser = parse_duration_s)]
    pub sample_period_s: Option<f64>,
    /// Bring the rows to this period, as in 100us or 6h
    #[arg(long = "resample", value_name = "PERIOD", value_parser = parse_duration_s)]
    pub resample_s: Option<f64>,
    /// Each value stands until the next, as in a log that is written only on change
    #[arg(long)]
    pub hold: bool,
    /// A gap of up to this many ticks is missing samples, and a longer one starts an episode. Unless given: 16
    #[arg(long = "max-gap", value_name = "TICKS")]
    pub max_gap_ticks: Option<u64>,
}

fn parse_encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .context("use a name such as utf-8, utf-16le, windows-1252, shift_jis or gbk")
}

fn parse_decimal(mark: &str) -> Result<char> {
    match mark {
        "point" | "." => Ok('.'),
        "comma" | "," => Ok(','),
        _ => bail!("use point or comma"),
    }
}

fn parse_zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).ok().context("use a name of the IANA database, such as Europe/Berlin or UTC")
}

impl Request {
    /// Whether a column is the time by its header alone.
    pub(super) fn names_time(&self, header: &str) -> bool {
        match &self.time_column {
            Some(given) => [header, split_unit(header).0].map(plain).contains(&plain(given)),
            None => time::is_named(header),
        }
    }

    pub(super) fn wanted(&self) -> impl Iterator<Item = &String> {
        self.channels.iter().chain(&self.also)
    }
}

impl Default for Request {
    /// Gives the request of a command line with no options.
    fn default() -> Self {
        Self::parse_from(["sbfm"])
    }
}
