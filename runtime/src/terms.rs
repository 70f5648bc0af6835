//! What a config and its bundle put on the wire: the layout of rows, the handshake and the budget.

use anyhow::{Context, Result, bail, ensure};
use sbfm_wire::{Accept, Encoding, Hello, Leads, MAX_FRAME_BYTES, MAX_LEADS, Statistics, wire_bytes};
use serde::Serialize;

use crate::{
    bundle::{Bundle, Channels},
    config::{Config, NS_PER_US},
};

/// A start bit, eight data bits and a stop bit.
const BITS_PER_BYTE: u64 = 10;
const MAX_LINK_PERCENT: u64 = 80;

/// The time that `bytes` take on a UART.
pub fn serial_ns(bytes: usize, baud: u32) -> u64 {
    bytes as u64 * BITS_PER_BYTE * 1_000_000_000 / u64::from(baud)
}

/// The handshake's form of a list of (name, unit).
pub fn channel_list<'a>(channels: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    channels.into_iter().map(|(name, unit)| format!("{name}\t{unit}\n")).collect()
}

/// How much of a serial link the selection takes, in the busier direction.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LinkLoad {
    pub baud: u32,
    pub bytes_per_tick: f64,
    pub share: f64,
}

#[derive(Clone)]
pub struct Terms {
    pub period_us: u32,
    pub latency_ticks: u16,
    pub bundle_hash: [u8; 32],
    pub observation_encoding: Encoding,
    pub observation_batch: u16,
    pub answer_encoding: Encoding,
    pub answer_every: u16,
    pub answer_batch: u16,
    pub statistics: Statistics,
    pub leads: Leads,
    pub observations: usize,
    /// Which of the particles' channels are actions.
    pub actions: Vec<usize>,
    pub forecast_channels: Vec<String>,
    pub link_load: Option<LinkLoad>,
    /// The observations' and the answers' time on the wire, together.
    pub wire_ns: u64,
    lists: [String; 3],
}

impl Terms {
    pub fn new(config: &Config, bundle: &Bundle) -> Result<Self> {
        let (observed, particle) = (&bundle.manifest.observation, &bundle.manifest.particle);
        let horizon = bundle.manifest.horizon();
        let default_lead = usize::from(config.latency_ticks).min(horizon) as u16;
        let leads = Leads::from_slice(config.answers.leads.as_deref().unwrap_or(&[default_lead]));
        let leads = leads.ok().with_context(|| format!("`leads` may list at most {MAX_LEADS}"))?;
        if let Some(lead) = leads.iter().find(|&&lead| !(1..=horizon).contains(&lead.into())) {
            bail!("the lead {lead} is outside the bundle's horizon; use leads from 1 to {horizon}");
        }
        let actions: Vec<_> = particle.actions.iter().filter_map(|name| particle.position(name)).collect();
        let list = |channels: &Channels, picked: &mut dyn Iterator<Item = usize>| {
            channel_list(picked.map(|channel| (&*channels.names[channel], channels.unit(channel))))
        };
        let mut terms = Self {
            period_us: config.period_us,
            latency_ticks: config.latency_ticks,
            bundle_hash: bundle.hash(),
            observation_encoding: config.observations.encoding,
            observation_batch: config.observations.batch,
            answer_encoding: config.answers.encoding,
            answer_every: config.answers.every,
            answer_batch: config.answers.batch,
            statistics: config.answers.statistics.iter().copied().collect(),
            leads,
            observations: observed.count(),
            lists: [
                list(observed, &mut (0..observed.count())),
                list(particle, &mut actions.iter().copied()),
                list(particle, &mut (0..particle.count())),
            ],
            actions,
            forecast_channels: particle.names.clone(),
            link_load: None,
            wire_ns: 0,
        };
        if let Some(baud) = config.link.baud {
            terms.fit_to(baud)?;
        }
        Ok(terms)
    }

    /// What only a loop on a link must meet.
    pub fn require_sendable(&self) -> Result<()> {
        let handshake = self.lists.iter().map(String::len).max().unwrap_or(0);
        ensure!(
            handshake <= u16::MAX.into(),
            "the channels' names take {handshake} bytes, past the limit of 65535"
        );
        for (what, bytes) in self.frame_bytes() {
            ensure!(
                bytes <= MAX_FRAME_BYTES,
                "a frame of {what} takes {bytes} bytes, past the limit of {MAX_FRAME_BYTES}; send or batch less"
            );
        }
        let (batching_us, latency_us) = (self.batching_ns() / NS_PER_US, self.latency_ns() / NS_PER_US);
        ensure!(
            self.batching_ns() + self.wire_ns < self.latency_ns(),
            "batching takes {batching_us} µs and the wire {} µs, which leaves none of the {latency_us} µs until an \
             answer is due; raise `latency_ticks` or `baud`, or batch less",
            self.wire_ns / NS_PER_US
        );
        Ok(())
    }

    /// Whether `tick` is one that is answered.
    pub fn answers(&self, tick: u32) -> bool {
        tick % u32::from(self.answer_every) == u32::from(self.answer_every) - 1
    }

    pub fn period_ns(&self) -> u64 {
        u64::from(self.period_us) * NS_PER_US
    }

    pub fn latency_ns(&self) -> u64 {
        u64::from(self.latency_ticks) * self.period_ns()
    }

    /// From one frame of observations to the next.
    pub fn observation_frame_ns(&self) -> u64 {
        u64::from(self.observation_batch) * self.period_ns()
    }

    /// The values in a row's forecast: for each lead, each channel, each statistic.
    pub fn forecast_values(&self) -> usize {
        self.leads.len() * self.forecast_channels.len() * self.statistics.iter().count()
    }

    /// What each value of an answer is: the actions, then the forecast.
    pub fn answer_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self
            .actions
            .iter()
            .map(|&channel| format!("{} action", self.forecast_channels[channel]))
            .collect();
        for lead in &self.leads {
            for channel in &self.forecast_channels {
                let statistics =
                    self.statistics.iter().map(|statistic| format!("{statistic:?}").to_lowercase());
                names.extend(statistics.map(|statistic| format!("{channel} {statistic} at lead {lead}")));
            }
        }
        names
    }

    pub fn observation_row_bytes(&self) -> usize {
        self.observations * self.observation_encoding.value_bytes()
    }

    pub fn answer_row_bytes(&self) -> usize {
        1 + self.actions.len() * Encoding::F32.value_bytes()
            + self.forecast_values() * self.answer_encoding.value_bytes()
    }

    pub fn accept(&self, nonce: u32) -> Accept<'_> {
        let [observation_channels, action_channels, forecast_channels] =
            self.lists.each_ref().map(String::as_str);
        let (period_us, bundle_hash) = (self.period_us, self.bundle_hash);
        Accept {
            agreed: Hello { nonce, period_us, bundle_hash, observation_channels, action_channels },
            latency_ticks: self.latency_ticks,
            observation_encoding: self.observation_encoding,
            observation_batch: self.observation_batch,
            answer_encoding: self.answer_encoding,
            answer_every: self.answer_every,
            statistics: self.statistics,
            leads: self.leads.clone(),
            forecast_channels,
        }
    }

    /// Why a bench's offer cannot be accepted, if it cannot.
    pub fn objection(&self, offer: &Hello) -> Option<String> {
        let ours = self.accept(offer.nonce).agreed;
        let differ = |what, bench: String, runtime: String| {
            Some(format!(
                "{what}: the bench has {bench:.1000} and the runtime {runtime:.1000}; give both the same config"
            ))
        };
        if offer.period_us != ours.period_us {
            return differ(
                "the periods differ",
                format!("{} µs", offer.period_us),
                format!("{} µs", ours.period_us),
            );
        }
        let lists = [
            ("the observed channels differ", offer.observation_channels, ours.observation_channels),
            ("the action channels differ", offer.action_channels, ours.action_channels),
        ];
        if let Some((what, bench, runtime)) =
            lists.into_iter().find(|(_, bench, runtime)| !same_channels(bench, runtime))
        {
            return differ(what, show_channels(bench), show_channels(runtime));
        }
        if offer.bundle_hash != [0; 32] && offer.bundle_hash != ours.bundle_hash {
            return differ(
                "the bundles differ",
                hex::encode(&offer.bundle_hash[..8]),
                hex::encode(&ours.bundle_hash[..8]),
            );
        }
        None
    }

    fn frame_bytes(&self) -> [(&'static str, usize); 2] {
        [
            ("observations", wire_bytes(self.observation_row_bytes() * usize::from(self.observation_batch))),
            ("answers", wire_bytes(self.answer_row_bytes() * usize::from(self.answer_batch))),
        ]
    }

    /// The longest that a sample and its answer can wait for their batches to fill.
    fn batching_ns(&self) -> u64 {
        let (batch, every) = (u64::from(self.observation_batch), u64::from(self.answer_every));
        let for_observations = if every.is_multiple_of(batch) { 0 } else { batch - 1 };
        let for_answers = (u64::from(self.answer_batch) - 1) * every;
        (for_observations + for_answers).saturating_mul(self.period_ns()).min(u64::MAX / 2)
    }

    fn fit_to(&mut self, baud: u32) -> Result<()> {
        let ticks_per_frame =
            [self.observation_batch.into(), u64::from(self.answer_batch) * u64::from(self.answer_every)];
        let capacity = f64::from(baud) / BITS_PER_BYTE as f64 * f64::from(self.period_us) / 1e6;
        for ((what, bytes), ticks) in self.frame_bytes().into_iter().zip(ticks_per_frame) {
            let bytes_per_tick = bytes as f64 / ticks as f64;
            let share = bytes_per_tick / capacity;
            ensure!(
                100.0 * share <= MAX_LINK_PERCENT as f64,
                "the {what} do not fit the link: a frame of {bytes} bytes every {ticks} tick(s) is {bytes_per_tick:.1} \
                 bytes a tick, and {baud} baud carries {capacity:.1} in {} µs; that is {:.0} %, and the limit is \
                 {MAX_LINK_PERCENT} %. Send fewer leads or statistics, use f16, raise `every`, `batch` or `baud`, \
                 or remove `baud` if the link is UDP",
                self.period_us,
                100.0 * share
            );
            if self.link_load.is_none_or(|load| load.share < share) {
                self.link_load = Some(LinkLoad { baud, bytes_per_tick, share });
            }
            self.wire_ns += serial_ns(bytes, baud);
        }
        Ok(())
    }
}

fn channels(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.lines().map(|line| line.split_once('\t').unwrap_or((line, "")))
}

/// A bundle that declares no unit accepts any.
fn same_channels(bench: &str, runtime: &str) -> bool {
    channels(bench).count() == channels(runtime).count()
        && channels(bench).zip(channels(runtime)).all(|(bench, ours)| bench == ours || (bench.0, "") == ours)
}

fn show_channels(list: &str) -> String {
    format!("{:?}", channels(list).map(|(name, unit)| format!("{name} in {unit}")).collect::<Vec<_>>())
}
