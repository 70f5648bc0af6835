//! Reads a recording from the front, in fixed memory, as far as it goes.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::Read,
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcap::{
    McapError, records,
    sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions},
};
use sbfm_core::{
    adaptation,
    spec::{config::Config, limits},
    tick::journal::Record,
};
use sbfm_engine::bundle::Bundle;

use super::format::{self, Origin, Topic};
use crate::{
    error::{Error, ErrorKind, OfKind},
    files,
};

const READ_BYTES: usize = 1 << 16;

/// What is the same in all the files of one run: the bundle's hash, and the config.
pub type Identity = ([u8; 32], serde_json::Value);

enum Item {
    Metadata(BTreeMap<String, String>),
    Attachment(String, Vec<u8>),
    Channel,
    Record(Record),
}

struct Items<R> {
    source: R,
    mcap: LinearReader,
    topics: HashMap<u16, Topic>,
    messages: u64,
    bytes: u64,
    /// The last bytes read.
    tail: Vec<u8>,
    cut_short: bool,
    ticks_to_skip: u64,
    /// The time and the JSON of the last totals, until they are taken.
    counters: Option<(u64, Vec<u8>)>,
}

/// Reads one file of a recording, from the front and in fixed memory.
pub struct Reader<R = File> {
    /// What computed the recording.
    pub origin: Origin,
    /// The config that the run had.
    pub config: Config,
    /// The bundle that the run had.
    pub bundle: Bundle,
    items: Items<R>,
}

impl Reader {
    /// Opens a file, and reads its config and bundle.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let why = || format!("{} is not a recording that can be replayed", path.display());
        files::open(path)
            .and_then(|file| Self::read_head(file).with_context(why))
            .of_kind(ErrorKind::Recording)
    }
}

impl<R: Read> Reader<R> {
    /// Reads the config and the bundle from the start of any source.
    pub fn new(source: R) -> Result<Self, Error> {
        Self::read_head(source).of_kind(ErrorKind::Recording)
    }

    fn read_head(source: R) -> Result<Self> {
        let options = LinearReaderOptions::default()
            .with_prevalidate_chunk_crcs(true)
            .with_record_length_limit(limits::MAX_RECORD_BYTES);
        let mcap = LinearReader::new_with_options(options);
        let mut items = Items {
            source,
            mcap,
            topics: HashMap::new(),
            messages: 0,
            bytes: 0,
            tail: Vec::new(),
            cut_short: false,
            ticks_to_skip: 0,
            counters: None,
        };
        let (mut origin, mut config, mut files) = (None, None, BTreeMap::new());
        let mut had_adaptation = false;
        loop {
            match items.next()? {
                Some(Item::Metadata(metadata)) => {
                    let (version, ours) =
                        (metadata.get(format::ADAPTATION_KEY), adaptation::VERSION.to_string());
                    if let Some(version) = version.filter(|&version| *version != ours) {
                        bail!(
                            "its online correction has version {version}, and this sbfm has {ours}; upgrade sbfm"
                        );
                    }
                    had_adaptation = version.is_some();
                    origin = Some(Origin::from_metadata(metadata)?);
                }
                Some(Item::Attachment(name, bytes)) if name == format::CONFIG_ATTACHMENT => {
                    let found: Config = serde_json::from_slice(&bytes).context("its config")?;
                    config.insert(found).validate().context("its config")?;
                }
                Some(Item::Attachment(name, bytes)) => files
                    .extend(name.strip_prefix(format::BUNDLE_PREFIX).map(|name| (name.to_owned(), bytes))),
                None if items.cut_short && (origin.is_some() || items.bytes == 0) => {
                    Err(anyhow!("it is cut short before its first event"))
                        .of_kind(ErrorKind::EmptyRecording)?
                }
                _ => break,
            }
        }
        let (origin, mut config) =
            origin.zip(config).context("it does not start with sbfm's metadata and config")?;
        config.adaptation.on &= had_adaptation;
        Ok(Self { origin, config, bundle: Bundle::from_files(&files).context("its bundle")?, items })
    }

    #[doc(hidden)]
    pub fn identity(&self) -> Result<Identity> {
        Ok((self.bundle.hash(), serde_json::to_value(&self.config)?))
    }

    /// Reads the next event with its values, or gives `None` at the end of the file.
    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        while let Some(item) = self.items.next().of_kind(ErrorKind::Recording)? {
            if let Item::Record(record) = item {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Passes over everything up to the end of so many more ticks, which is far quicker than decoding it.
    pub fn skip_ticks(&mut self, ticks: u64) {
        self.items.ticks_to_skip += ticks;
    }

    /// Returns the run's totals of faults and their time, if any were passed since this was last asked.
    #[doc(hidden)]
    pub fn take_counters(&mut self) -> Result<Option<(u64, BTreeMap<String, u64>)>> {
        let parse = |(time_ns, json): (u64, Vec<u8>)| serde_json::from_slice(&json).map(|all| (time_ns, all));
        self.items.counters.take().map(parse).transpose().context("its counters are damaged")
    }

    /// Returns how much of the file has been read.
    pub fn bytes_read(&self) -> u64 {
        self.items.bytes
    }

    /// Whether the file ended without being closed, as after a kill.
    pub fn cut_short(&self) -> bool {
        self.items.cut_short
    }
}

impl<R: Read> Items<R> {
    fn next(&mut self) -> Result<Option<Item>> {
        while let Some(event) = self.mcap.next_event().filter(|_| !self.cut_short) {
            let record = match event {
                Ok(LinearReadEvent::ReadRequest(_)) => {
                    // Never what a length in the file asks for: memory grows only with bytes that exist.
                    let space = self.mcap.insert(READ_BYTES);
                    let len = self.source.read(space)?;
                    self.tail.extend_from_slice(&space[len.saturating_sub(mcap::MAGIC.len())..len]);
                    self.tail.drain(..self.tail.len().saturating_sub(mcap::MAGIC.len()));
                    self.mcap.notify_read(len);
                    self.bytes += len as u64;
                    continue;
                }
                Ok(LinearReadEvent::Record { opcode, data }) => {
                    mcap::parse_record(opcode, data).context("it is damaged")?
                }
                // A file that was closed has lost no end, but has a wrong length in it.
                Err(McapError::UnexpectedEof) if self.tail != mcap::MAGIC => {
                    self.cut_short = true;
                    break;
                }
                Err(McapError::BadMagic) => bail!("it is not an MCAP file"),
                Err(error) => return Err(error).context("it is damaged"),
            };
            match record {
                records::Record::Metadata(found) if found.name == format::METADATA => {
                    return Ok(Some(Item::Metadata(found.metadata)));
                }
                records::Record::Attachment { header, data, .. } => {
                    return Ok(Some(Item::Attachment(header.name, data.into_owned())));
                }
                records::Record::Channel(channel) => {
                    self.topics.extend(
                        Topic::ALL
                            .into_iter()
                            .find(|topic| topic.name() == channel.topic)
                            .map(|topic| (channel.id, topic)),
                    );
                    return Ok(Some(Item::Channel));
                }
                records::Record::Message { header, data } => {
                    ensure!(
                        header.sequence == self.messages as u32,
                        "it is damaged: message {} is missing",
                        self.messages
                    );
                    self.messages += 1;
                    let Some(&topic) = self.topics.get(&header.channel_id) else { continue };
                    if self.ticks_to_skip > 0 {
                        self.ticks_to_skip -= u64::from(topic == Topic::Tick);
                        continue;
                    }
                    if topic == Topic::Counters {
                        self.counters = Some((header.log_time, data.to_vec()));
                    }
                    let decoded = format::decode(topic, header.log_time, &data);
                    if let Some(record) =
                        decoded.with_context(|| format!("message {} is damaged", header.sequence))?
                    {
                        return Ok(Some(Item::Record(record)));
                    }
                }
                records::Record::Statistics(totals) => {
                    ensure!(
                        totals.message_count == self.messages,
                        "it is damaged: its last messages are missing"
                    );
                }
                _ => {}
            }
        }
        Ok(None)
    }
}
