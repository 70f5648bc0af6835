//! The names and JSON messages of a recording.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    sync::LazyLock,
};

use anyhow::{Context, Result, ensure};
use sbfm_core::{
    spec::{config::EngineKind, terms::Terms},
    tick::journal::{Event, Record, Tick},
};
use serde::{Deserialize, Serialize, de::IntoDeserializer};
use serde_json::{Value, json};

use crate::backend::backend;

const FORMAT: &str = "1";
pub const METADATA: &str = "sbfm";
pub const CONFIG_ATTACHMENT: &str = "config.json";
/// The key of the metadata that holds the online correction's version. A recording without it had no correction.
pub const ADAPTATION_KEY: &str = "adaptation";
pub const BUNDLE_PREFIX: &str = "bundle/";

const STANDING_SHARES: [&str; 4] =
    ["coverage", "skill_over_persistence", "skill_over_climatology", "outside_training"];

#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    Tick,
    Event,
    Keyframe,
    Counters,
}

impl Topic {
    pub const ALL: [Self; 4] = [Self::Tick, Self::Event, Self::Keyframe, Self::Counters];

    pub fn name(self) -> &'static str {
        ["/tick", "/event", "/keyframe", "/counters"][self as usize]
    }

    /// Foxglove plots only the fields that a schema lists.
    pub fn schema(self, counters: &[&str]) -> Value {
        let typed = |kind: &str, names: &[&str]| {
            names.iter().map(|&name| (name.to_owned(), json!({"type": kind}))).collect::<Vec<_>>()
        };
        let arrays = |names: &[&str]| {
            names
                .iter()
                .map(|&name| (name.to_owned(), json!({"type": "array", "items": {"type": "number"}})))
                .collect()
        };
        let properties = match self {
            Self::Tick => [
                typed("number", &["episode", "tick", "digest", "react_us"]),
                [typed("string", &["timing", "status"]), typed("boolean", &["plan_late"])].concat(),
                arrays(&["observation", "action", "forecast"]),
            ],
            Self::Event => [
                [
                    typed("number", &["episode", "lost", "particles", "channel"]),
                    typed("number", &STANDING_SHARES),
                ]
                .concat(),
                typed("string", &["event", "cause", "reason", "state"]),
                [typed("boolean", &["announced", "withheld", "alarm"]), arrays(&["values"])].concat(),
            ],
            Self::Keyframe => [typed("string", &["event"]), arrays(&["values"]), Vec::new()],
            Self::Counters => [typed("number", counters), Vec::new(), Vec::new()],
        };
        json!({"type": "object", "properties": properties.concat().into_iter().collect::<serde_json::Map<_, _>>()})
    }
}

/// What computed a recording. A replay from the same origin must match it bit for bit.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Origin {
    /// The engine that ran.
    pub engine: EngineKind,
    /// The version and checksum of the program, and the engine's library if it has one.
    pub build: String,
    /// The instruction sets that the kernels used.
    pub processor: String,
}

impl Origin {
    /// Describes this program on this machine.
    pub fn here(engine: EngineKind) -> Self {
        static BINARY: LazyLock<u32> = LazyLock::new(|| own_checksum().unwrap_or_default());
        let build = format!("{} {:08x} {}", env!("CARGO_PKG_VERSION"), *BINARY, backend(engine).library());
        Self { engine, build: build.trim_end().to_owned(), processor: sbfm_engine::processor() }
    }

    pub(super) fn to_metadata(&self) -> BTreeMap<String, String> {
        let entries = [
            ("format", FORMAT),
            ("engine", &self.engine.to_string()),
            ("build", &self.build),
            ("processor", &self.processor),
        ];
        entries.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    pub(super) fn from_metadata(metadata: BTreeMap<String, String>) -> Result<Self> {
        let format = metadata.get("format").context("it does not say its format")?;
        ensure!(format == FORMAT, "it has format {format}, and this sbfm reads {FORMAT}; upgrade sbfm");
        Ok(Self::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(metadata))?)
    }
}

/// Read in pieces, since the program is larger than all the other memory of a small loop.
fn own_checksum() -> io::Result<u32> {
    let (mut file, mut hasher) = (BufReader::new(File::open("/proc/self/exe")?), crc32fast::Hasher::new());
    while !file.fill_buf()?.is_empty() {
        hasher.update(file.buffer());
        file.consume(file.buffer().len());
    }
    Ok(hasher.finalize())
}

/// JSON has `null` for a value that is not finite.
#[derive(Deserialize, Serialize)]
struct TickMessage<Values> {
    #[serde(flatten)]
    tick: Tick,
    observation: Values,
    action: Values,
    forecast: Values,
}

#[derive(Deserialize, Serialize)]
struct EventMessage<Values> {
    #[serde(flatten)]
    event: Event,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    values: Option<Values>,
}

/// Appends the record's JSON to `out`.
pub fn encode(record: &Record, terms: &Terms, out: &mut Vec<u8>) -> Result<Topic> {
    let values = &record.values[..];
    Ok(match record.event {
        Event::Tick(tick) => {
            let (observation, answer) = values.split_at(terms.sample_values);
            let (action, forecast) = answer.split_at(terms.actions.len().min(answer.len()));
            serde_json::to_writer(out, &TickMessage { tick, observation, action, forecast })?;
            Topic::Tick
        }
        event => {
            let is_keyframe = matches!(event, Event::Keyframe { .. });
            serde_json::to_writer(
                out,
                &EventMessage { event, values: Some(values).filter(|values| !values.is_empty()) },
            )?;
            if is_keyframe { Topic::Keyframe } else { Topic::Event }
        }
    })
}

/// `None` for a topic that replay has no use for.
pub fn decode(topic: Topic, time_ns: u64, json: &[u8]) -> Result<Option<Record>> {
    let (event, values) = match topic {
        Topic::Counters => return Ok(None),
        Topic::Tick => {
            let message: TickMessage<Vec<Option<f32>>> = serde_json::from_slice(json)?;
            (Event::Tick(message.tick), [message.observation, message.action, message.forecast].concat())
        }
        Topic::Event | Topic::Keyframe => {
            let message: EventMessage<Vec<Option<f32>>> = serde_json::from_slice(json)?;
            (message.event, message.values.unwrap_or_default())
        }
    };
    Ok(Some(Record {
        time_ns,
        event,
        values: values.into_iter().map(|value| value.unwrap_or(f32::NAN)).collect(),
    }))
}
