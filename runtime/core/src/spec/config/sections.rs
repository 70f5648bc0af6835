//! The tables of a config, with their defaults.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::{Result, ensure};
use sbfm_wire::{Encoding, Statistic};
use serde::{Deserialize, Serialize};

use crate::spec::limits;

/// `[link]`: where the bench is.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct LinkSettings {
    /// A serial device, `udp://ADDR:PORT` or `pty:PATH`.
    pub address: String,
    /// The rate of a serial line, which the frames must fit.
    pub baud: Option<u32>,
    /// The stop bits after each byte on a serial line: 1 unless given, or 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_bits: Option<u8>,
    /// What adapters add to a round trip. Unless given, a live loop takes that of its own port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_us: Option<u32>,
    /// The level of a serial port's DTR line, or as the driver sets it. Many microcontrollers reset when it changes.
    pub dtr: Option<bool>,
    /// Whether a serial driver is asked for its low-latency mode.
    pub low_latency: bool,
    /// The only host that may be the bench, over UDP.
    pub peer: Option<IpAddr>,
}

impl Default for LinkSettings {
    fn default() -> Self {
        let address = "udp://127.0.0.1:7450".into();
        Self {
            address,
            baud: None,
            stop_bits: None,
            delay_us: None,
            dtr: None,
            low_latency: true,
            peer: None,
        }
    }
}

impl LinkSettings {
    /// Whether the address is neither UDP nor a pseudo-terminal.
    pub fn is_serial_device(&self) -> bool {
        !self.address.starts_with("udp://") && !self.address.starts_with("pty:")
    }

    /// Counts the bits that a byte takes on a UART: a start bit, eight data bits and the stop bits.
    pub fn bits_per_byte(&self) -> u64 {
        9 + u64::from(self.stop_bits.unwrap_or(1))
    }

    /// Returns the time that `bytes` take on the line, which is none if there is no `baud`.
    pub fn serial_ns(&self, bytes: usize) -> u64 {
        self.baud.map_or(0, |baud| bytes as u64 * self.bits_per_byte() * 1_000_000_000 / u64::from(baud))
    }
}

/// `[observations]`: how samples cross the link.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Observations {
    /// The size of each value.
    pub encoding: Encoding,
    /// The samples in a frame.
    pub batch: u16,
}

impl Default for Observations {
    fn default() -> Self {
        Self { encoding: Encoding::F32, batch: 1 }
    }
}

/// `[answers]`: what each answer holds, and how it crosses the link.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Answers {
    /// The ticks after the observation that are forecast. Unless given, it is the tick at which the answer takes
    /// effect, and also the horizon's last if there is a limit.
    pub leads: Option<Vec<u16>>,
    /// What is sent of the particles, for each lead and channel.
    pub statistics: Vec<Statistic>,
    /// Further quantiles to send, as shares between 0 and 1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub quantiles: Vec<f64>,
    /// A limit for each named channel. The answers then hold the chance of rising above it by each lead.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub above: BTreeMap<String, f32>,
    /// As `above`, for the chance of falling below a limit.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub below: BTreeMap<String, f32>,
    /// The size of each forecast value. Actions are always f32.
    pub encoding: Encoding,
    /// One tick in so many is answered.
    pub every: u16,
    /// The answers in a frame.
    pub batch: u16,
}

impl Default for Answers {
    fn default() -> Self {
        Self {
            leads: None,
            statistics: Statistic::OF_PARTICLES.into(),
            quantiles: Vec::new(),
            above: BTreeMap::new(),
            below: BTreeMap::new(),
            encoding: Encoding::F32,
            every: 1,
            batch: 1,
        }
    }
}

/// `[adaptation]`: the online correction of forecasts.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Adaptation {
    /// Whether forecasts are corrected by what their truths have shown. If not, they are the model's own.
    pub on: bool,
}

impl Default for Adaptation {
    fn default() -> Self {
        Self { on: true }
    }
}

impl Adaptation {
    pub(super) fn is_default(&self) -> bool {
        self.on
    }
}

/// `[allow]`: the ways in which a run is meant to differ from its bundle's training.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Allow {
    /// The solver may take a number of steps that was not trained for.
    pub other_steps: bool,
    /// Particles may be re-noised to a level that was not trained for.
    pub other_renoise: bool,
    /// Samples may come at another period than in training.
    pub other_period: bool,
    /// Actions may take effect after another delay than in training.
    pub other_delay: bool,
    /// Channels and images that may stand still for longer than the bundle's `max_unchanged_ticks`.
    pub unchanged: Vec<String>,
}

impl Allow {
    pub(super) fn is_nothing(&self) -> bool {
        *self == Self::default()
    }
}

/// `[realtime]`: what the tick thread asks of the kernel.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Realtime {
    /// The SCHED_FIFO priority of the tick thread; 0 asks for none.
    pub priority: u8,
    /// The core that the tick thread is pinned to.
    pub core: Option<usize>,
    /// Whether the process's memory is locked, so that no tick takes a page fault.
    pub lock_memory: bool,
}

impl Default for Realtime {
    fn default() -> Self {
        // Below the 50 of PREEMPT_RT's interrupt threads, which deliver the link's bytes.
        Self { priority: 40, core: None, lock_memory: true }
    }
}

impl Realtime {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(self.priority <= 98, "`priority` must be at most 98, since the watchdog runs one above it");
        let cores = limits::MAX_CORES;
        ensure!(self.core.is_none_or(|core| core < cores), "`core` must be below {cores}");
        Ok(())
    }
}

/// `[recording]`: how a recording is cut into files.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Recording {
    /// The ticks from one saved state to the next.
    pub keyframe_ticks: u32,
    /// The size past which a file is closed, at its next keyframe.
    pub file_mb: u32,
    /// How many files of the run, or of a board's service, are kept; 0 keeps all.
    pub files: u32,
}

impl Default for Recording {
    fn default() -> Self {
        Self { keyframe_ticks: 2000, file_mb: 256, files: 16 }
    }
}

impl Recording {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(
            self.keyframe_ticks > 0 && self.file_mb > 0,
            "`keyframe_ticks` and `file_mb` must be at least 1"
        );
        Ok(())
    }
}
