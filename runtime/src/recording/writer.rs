//! Writes one MCAP file: the config and the bundle first, then the events.

use std::{
    collections::BTreeMap,
    fs::File,
    io::BufWriter,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use mcap::{Attachment, Compression, WriteOptions, records};
use sbfm_core::{adaptation, counters::Counters, spec::terms::Terms, tick::journal::Record};

use super::{
    format::{self, Origin, Topic},
    retention::Worth,
};
use crate::setup::Setup;

/// What every file of a run starts with.
pub struct Head {
    metadata: BTreeMap<String, String>,
    attachments: Vec<(String, Vec<u8>)>,
    terms: Terms,
    /// The wall clock's time, less the loop's.
    epoch_ns: u64,
}

impl Head {
    pub fn new(setup: &Setup, origin: &Origin, now_ns: u64) -> Result<Self> {
        let mut metadata = origin.to_metadata();
        metadata.insert("seed".into(), setup.config.seed.to_string());
        metadata.insert(format::ADAPTATION_KEY.into(), adaptation::VERSION.to_string());
        metadata.insert("bundle_sha256".into(), hex::encode(setup.terms.bundle_hash));
        metadata
            .insert("forecast".into(), setup.terms.answer_names()[setup.terms.actions.len()..].join("\n"));
        let config = (format::CONFIG_ATTACHMENT.to_owned(), serde_json::to_vec_pretty(&setup.config)?);
        let files = setup
            .bundle()
            .files()
            .iter()
            .map(|(name, bytes)| (format!("{}{name}", format::BUNDLE_PREFIX), bytes.clone()));
        let wall_ns = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let attachments = [config].into_iter().chain(files).collect();
        Ok(Self {
            metadata,
            attachments,
            terms: setup.terms.clone(),
            epoch_ns: wall_ns.saturating_sub(now_ns),
        })
    }
}

pub struct Writer {
    mcap: mcap::Writer<BufWriter<File>>,
    file: File,
    channels: Vec<u16>,
    sequence: u32,
    json: Vec<u8>,
    counted: BTreeMap<&'static str, u64>,
}

impl Writer {
    pub fn new(file: File, head: &Head) -> Result<Self> {
        // Without seeking, a chunk reaches the file whole or not at all, which a cut file needs.
        let options =
            WriteOptions::new().library("sbfm").compression(Some(Compression::Zstd)).compression_level(1);
        let mut mcap =
            options.compression_threads(0).disable_seeking(true).create(BufWriter::new(file.try_clone()?))?;
        mcap.write_metadata(&records::Metadata {
            name: format::METADATA.into(),
            metadata: head.metadata.clone(),
        })?;
        for (name, bytes) in &head.attachments {
            let media_type = "application/octet-stream".into();
            mcap.attach(&Attachment {
                log_time: 0,
                create_time: 0,
                name: name.clone(),
                media_type,
                data: bytes.into(),
            })?;
        }
        let counters: Vec<_> = Counters::default().totals().into_keys().collect();
        let mut channels = Vec::new();
        for topic in Topic::ALL {
            let name = format!("sbfm{}", topic.name().replace('/', "."));
            let schema =
                mcap.add_schema(&name, "jsonschema", &serde_json::to_vec(&topic.schema(&counters))?)?;
            channels.push(mcap.add_channel(schema, topic.name(), "json", &BTreeMap::new())?);
        }
        mcap.flush()?;
        Ok(Self { mcap, file, channels, sequence: 0, json: Vec::new(), counted: BTreeMap::new() })
    }

    pub fn write(&mut self, record: &Record, head: &Head) -> Result<()> {
        self.json.clear();
        let topic = format::encode(record, &head.terms, &mut self.json)?;
        self.publish(topic, head.epoch_ns + record.time_ns)
    }

    pub fn write_counters(&mut self, counters: &Counters, time_ns: u64, head: &Head) -> Result<()> {
        // An idle run must not grow, since files only rotate at keyframes.
        let totals = counters.totals();
        if totals == self.counted {
            return Ok(());
        }
        (self.json, self.counted) = (serde_json::to_vec(&totals)?, totals);
        self.publish(Topic::Counters, head.epoch_ns + time_ns)
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.mcap.flush()?)
    }

    pub fn bytes(&self) -> Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn finish(mut self, worth: Worth) -> Result<()> {
        if let Some(mark) = worth.mark() {
            self.mcap.write_metadata(&records::Metadata { name: mark.into(), metadata: BTreeMap::new() })?;
        }
        self.mcap.finish()?;
        self.mcap.into_inner().into_inner()?;
        Ok(self.file.sync_data()?)
    }

    fn publish(&mut self, topic: Topic, time_ns: u64) -> Result<()> {
        let channel_id = self.channels[topic as usize];
        let header = records::MessageHeader {
            channel_id,
            sequence: self.sequence,
            log_time: time_ns,
            publish_time: time_ns,
        };
        self.sequence = self.sequence.wrapping_add(1);
        Ok(self.mcap.write_to_known_channel(&header, &self.json)?)
    }
}
