//! Where logs come from, and which reader each goes to.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use sbfm_core::spec::{limits::MAX_DATA_BYTES, manifest::Channels};
use sbfm_runtime::{files, recording::runs};

use super::{
    Request,
    channels::no_such,
    names::{Finder, split_unit, units_differ},
    numpy::{self, ArrayFile},
    parquet, recording,
    request::NONE,
    rows::Rows,
    table::{Column, Table},
    text,
};

/// The starts of the formats that `sbfm-train` reads, each with its name and the extra that it needs.
const PYTHON_FORMATS: [(&[u8], &str, &str); 4] = [
    (b"\x89HDF", "an HDF5 file", "hdf5"),
    (b"MATLAB ", "a MAT file", "mat"),
    (b"SQLite format 3", "a database, as a ROS 2 bag may be", "ros"),
    (b"#ROSBAG", "a ROS bag", "ros"),
];
/// An MCAP file names its profile after this many bytes.
const MCAP_PROFILE_AT: usize = 21;

#[derive(Clone, Debug)]
pub enum Source {
    File(PathBuf),
    /// What is in memory comes after its name for messages.
    Table(String, Vec<Column>),
    /// The bytes of a `.npy` file.
    Npy(String, Vec<u8>),
    /// The bytes of a `.npz` file of logs that were read before, so that each column is a channel.
    Logs(String, Vec<u8>),
}

impl<P: AsRef<Path>> From<P> for Source {
    fn from(path: P) -> Self {
        Self::File(path.as_ref().into())
    }
}

impl Source {
    /// As messages show it.
    pub fn name(&self) -> String {
        match self {
            Self::File(path) => path.display().to_string(),
            Self::Table(name, _) | Self::Npy(name, _) | Self::Logs(name, _) => name.clone(),
        }
    }

    /// Finds a bundle's channels among the `headers` of one row, as they would be found in a table.
    pub fn places_in_row(headers: &[String], observed: &Channels) -> Result<Vec<usize>> {
        let finder = Finder::new(headers);
        let place = |(channel, name): (usize, &String)| {
            let place = finder.find(name)?.with_context(|| no_such(name, headers))?;
            let (unit, taken) = (split_unit(&headers[place]).1, observed.unit(channel));
            if headers[place] != *name && units_differ(unit, taken) {
                log::warn!("`{name}` is in {unit}, and the bundle takes it as {taken}");
            }
            Ok(place)
        };
        observed.names.iter().enumerate().map(place).collect()
    }
}

/// What is read as one log.
pub enum Log {
    One(Source),
    /// The files of a recorded run, oldest first.
    Run(Vec<PathBuf>),
}

impl Log {
    /// Keeps the sources in order, each alone except for the files of a recorded run.
    pub fn gather(sources: Vec<Source>) -> Result<Vec<Self>> {
        let (mut logs, mut places, mut recordings) = (Vec::new(), Vec::new(), Vec::new());
        for (place, source) in sources.into_iter().enumerate() {
            match source {
                Source::File(path) if extension(&path) == "mcap" && !is_bag(&path) => {
                    places.push(place);
                    recordings.push(path);
                }
                source => logs.push((place, Self::One(source))),
            }
        }
        logs.extend(runs(&recordings)?.into_iter().map(|run| (places[run.named_at], Self::Run(run.files))));
        logs.sort_by_key(|(place, _)| *place);
        Ok(logs.into_iter().map(|(_, log)| log).collect())
    }

    pub fn name(&self) -> String {
        match self {
            Self::One(source) => source.name(),
            Self::Run(files) => files[0].display().to_string(),
        }
    }

    pub fn rows(self, request: &Request) -> Result<Rows> {
        let name = self.name();
        let table = match self {
            Self::One(Source::File(path)) => return file_rows(&path, request),
            Self::One(Source::Npy(_, bytes)) => numpy::read(ArrayFile::npy(&bytes), request)?,
            Self::One(Source::Logs(_, bytes)) => return logs_rows(name, &bytes, request.clone()),
            _ if !request.shape.is_empty() => bail!(NO_FIELDS),
            Self::One(Source::Table(_, columns)) => Table::of_columns(columns)?,
            Self::Run(files) => {
                let request = Request { time_column: Some(NONE.into()), ..request.clone() };
                return Rows::arrange(Table { name, ..recording::read(&files)? }, &request);
            }
        };
        Rows::arrange(Table { name, ..table }, request)
    }
}

/// No column gets a role by its name, since the first reading has kept it as a channel.
fn logs_rows(name: String, bytes: &[u8], mut request: Request) -> Result<Rows> {
    let table = numpy::read(ArrayFile::npz(bytes)?, &request)?;
    let Request { time_column, episode_column, flag_column, quality_column, .. } = &mut request;
    for column in [time_column, episode_column, flag_column, quality_column] {
        column.get_or_insert(NONE.into());
    }
    Rows::arrange(Table { name, ..table }, &request)
}

const NO_FIELDS: &str = "a table cannot hold fields, nor are they read from a recording; save them as .npy";

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn is_bag(path: &Path) -> bool {
    let mut start = [0; MCAP_PROFILE_AT + 3];
    let is_ros = files::open(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok());
    (is_ros && start.ends_with(b"ros")) || path.join("metadata.yaml").is_file()
}

fn through_python<T>(path: &Path, format: &str, extra: &str) -> Result<T> {
    bail!(
        "it is {format}, which `sbfm-train` reads with its extra `{extra}`; make a file that every command reads with \
         `sbfm-train convert {} --out logs.npz`, or in Python use `sbfm_train.read`",
        path.display()
    )
}

/// The extension gives the format, and an unknown one is a text table.
fn file_rows(path: &Path, request: &Request) -> Result<Rows> {
    if is_bag(path) {
        return through_python(path, "a ROS 2 bag", "ros");
    }
    // Such files are often past the size limit, so only their start is read.
    let mut start = Vec::new();
    if let Ok(file) = files::open(path) {
        file.take(16).read_to_end(&mut start)?;
    }
    if let Some((_, format, extra)) = PYTHON_FORMATS.iter().find(|(magic, ..)| start.starts_with(magic)) {
        return through_python(path, format, extra);
    }
    let (mut bytes, mut kind) = (files::read_at_most(path, MAX_DATA_BYTES)?, extension(path));
    if kind == "gz" {
        (bytes, kind) = (unpack(&bytes)?, extension(&path.with_extension("")));
    }
    let name = path.display().to_string();
    let table = match &*kind {
        "npy" => numpy::read(ArrayFile::npy(&bytes), request),
        "npz" => numpy::read(ArrayFile::npz(&bytes)?, request),
        _ if !request.shape.is_empty() => bail!(NO_FIELDS),
        _ if kind == "parquet" || bytes.starts_with(b"PAR1") => parquet::read(bytes),
        "xlsx" | "xls" | "ods" | "zip" | "xz" | "bz2" | "zst" => {
            bail!(".{kind} files are not read; save it as CSV, Parquet or .npz")
        }
        _ => return text_rows(name, bytes, request),
    };
    Rows::arrange(Table { name, ..table? }, request)
}

fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut decoder = MultiGzDecoder::new(packed).take(MAX_DATA_BYTES + 1);
    decoder.read_to_end(&mut bytes).context("it is not a whole gzip file")?;
    ensure!(bytes.len() as u64 <= MAX_DATA_BYTES, "unpacked, it is past the limit of {MAX_DATA_BYTES} bytes");
    Ok(bytes)
}

/// A byte that the encoding lacks is an error where it matters, and a warning in a remark.
fn text_rows(name: String, bytes: Vec<u8>, request: &Request) -> Result<Rows> {
    let (text, encoding, has_errors) = request.encoding.decode(&bytes);
    let undecoded = has_errors.then(|| {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let (line, encoding) = (before.matches('\n').count() + 1, encoding.name());
        format!("line {line} is not {encoding} text; give the file's encoding, as in --encoding windows-1252")
    });
    let table = text::read(&name, &text, request);
    drop(text);
    drop(bytes);
    let rows = table.and_then(|table| Rows::arrange(table, request));
    match undecoded {
        Some(undecoded) => rows.inspect(|rows| rows.table.warn(&undecoded)).context(undecoded),
        None => rows,
    }
}
