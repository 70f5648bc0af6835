//! A run's series of files: each starts with a keyframe, so that it replays alone.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::writer::{Head, Writer};
use crate::{
    config,
    counters::Counters,
    journal::{Event, Record},
};

/// After a write has failed, a new file is tried no more often than this.
const RETRY_NS: u64 = 5_000_000_000;

#[derive(Clone, Debug)]
pub struct Destination {
    pub path: PathBuf,
    pub overwrite: bool,
}

impl Destination {
    fn create(&self) -> Result<File> {
        let shown = self.path.display();
        if let Some(later) = later_files(&self.path).first() {
            bail!(
                "{} belongs to an earlier recording named {shown}; move its files, or choose another name",
                later.display()
            );
        }
        let created = if self.overwrite { File::create(&self.path) } else { File::create_new(&self.path) };
        created.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => anyhow!("{shown} exists; choose another name, or pass --overwrite"),
            _ => anyhow!("cannot create {shown}: {error}"),
        })
    }
}

/// The files that rotation has made from this name, oldest first.
pub fn later_files(first: &Path) -> Vec<PathBuf> {
    let number = |file: &Path| Path::new(file.file_stem()?).extension()?.to_str()?.parse().ok();
    let neighbours = Path::new(".").join(first).parent().and_then(|folder| fs::read_dir(folder).ok());
    let files =
        neighbours.into_iter().flatten().flatten().map(|entry| first.with_file_name(entry.file_name()));
    let mut files: Vec<_> =
        files.filter(|file| number(file).is_some_and(|number| numbered(first, number) == *file)).collect();
    files.sort_by_key(|file| number(file));
    files
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Recorded {
    /// Oldest first.
    pub files: VecDeque<PathBuf>,
    /// Those that rotation removed.
    pub deleted_files: u64,
    pub lost_events: u64,
    /// The last failure to write.
    pub error: Option<String>,
}

pub struct Rotation {
    head: Head,
    settings: config::Recording,
    first_path: PathBuf,
    number: u32,
    writer: Option<Writer>,
    /// Events not written since the last failure, and when to try again.
    unwritten: u64,
    retry_ns: u64,
    time_ns: u64,
    recorded: Recorded,
}

impl Rotation {
    pub fn create(destination: &Destination, head: Head, settings: &config::Recording) -> Result<Self> {
        let first_path = destination.path.clone();
        let writer = Writer::new(destination.create()?, &head)
            .with_context(|| format!("cannot write {}", first_path.display()))?;
        let recorded = Recorded { files: [first_path.clone()].into(), ..Recorded::default() };
        let (writer, settings) = (Some(writer), settings.clone());
        Ok(Self {
            head,
            settings,
            first_path,
            number: 0,
            writer,
            unwritten: 0,
            retry_ns: 0,
            time_ns: 0,
            recorded,
        })
    }

    pub fn write(&mut self, record: &Record) {
        self.time_ns = record.time_ns;
        match record.event {
            Event::Keyframe { .. } => {
                let rotated = self.rotate();
                self.check(rotated);
            }
            Event::Gap { lost } => self.recorded.lost_events += lost,
            _ => {}
        }
        self.with_writer(|writer, head| writer.write(record, head));
        if self.writer.is_none() {
            self.unwritten += 1;
            self.recorded.lost_events += 1;
        }
    }

    pub fn flush(&mut self, counters: &Counters) {
        let time_ns = self.time_ns;
        self.with_writer(|writer, head| {
            // Before the first event there is no time to give them.
            if time_ns > 0 {
                writer.write_counters(counters, time_ns, head)?;
            }
            writer.flush()
        });
    }

    pub fn finish(mut self) -> Recorded {
        let finished = self.writer.take().map_or(Ok(()), Writer::finish);
        self.check(finished);
        self.recorded
    }

    /// Starts the next file, if this one is full or has failed.
    fn rotate(&mut self) -> Result<()> {
        let due = match &self.writer {
            Some(writer) => writer.bytes()? >= u64::from(self.settings.file_mb) * 1_000_000,
            None => self.time_ns >= self.retry_ns,
        };
        if !due {
            return Ok(());
        }
        self.writer.take().map_or(Ok(()), Writer::finish)?;
        self.number += 1;
        let path = numbered(&self.first_path, self.number);
        let file = File::create_new(&path)?;
        // A file that cannot even take its head must not push a good one out.
        let mut writer = Writer::new(file, &self.head).inspect_err(|_| drop(fs::remove_file(&path)))?;
        self.recorded.files.push_back(path);
        if self.unwritten > 0 {
            let event = Event::Gap { lost: std::mem::take(&mut self.unwritten) };
            writer.write(&Record { time_ns: self.time_ns, event, values: Vec::new() }, &self.head)?;
        }
        self.writer = Some(writer);
        if (1..self.recorded.files.len()).contains(&(self.settings.files as usize))
            && let Some(oldest) = self.recorded.files.pop_front()
        {
            log::info!("deleting {}, to keep {} files", oldest.display(), self.settings.files);
            // The user may have moved it away already.
            self.recorded.deleted_files += u64::from(fs::remove_file(oldest).is_ok());
        }
        Ok(())
    }

    fn with_writer(&mut self, work: impl FnOnce(&mut Writer, &Head) -> Result<()>) {
        let result = self.writer.as_mut().map_or(Ok(()), |writer| work(writer, &self.head));
        self.check(result);
    }

    fn check(&mut self, result: Result<()>) {
        if let Err(error) = result {
            let error =
                format!("cannot write the recording {}: {}", self.first_path.display(), error.root_cause());
            log::warn!("{error}");
            (self.writer, self.recorded.error, self.retry_ns) = (None, Some(error), self.time_ns + RETRY_NS);
        }
    }
}

/// `run.mcap` is followed by `run.0001.mcap`.
fn numbered(first: &Path, number: u32) -> PathBuf {
    let extension = first.extension().map_or("mcap".into(), |extension| extension.to_string_lossy());
    first.with_extension(format!("{number:04}.{extension}"))
}
