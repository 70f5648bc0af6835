//! What a config and its bundle put on the wire: the layout of rows.

mod budget;
mod encoding;
mod handshake;
mod more;

use anyhow::{Context, Result, bail, ensure};
use sbfm_wire::{Encoding, Leads, MAX_LEADS, Statistic, Statistics};

pub use self::{
    budget::LinkLoad,
    encoding::{F16_MIN_NORMAL, f16_step},
    handshake::channel_list,
    more::MoreStatistic,
};
use crate::spec::{
    config::{Config, NS_PER_US, Pacing},
    manifest::{Channels, Manifest},
};

/// What a config and its bundle put on the wire. The handshake tells the bench most of it.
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
    /// What rows hold after `statistics`, for each lead and channel.
    pub more_statistics: Vec<MoreStatistic>,
    pub leads: Leads,
    /// The number of values in a sample: the observed channels, and then the images' bytes.
    pub sample_values: usize,
    image_values: usize,
    /// Which of the particles' channels are actions.
    pub actions: Vec<usize>,
    pub forecast_channels: Vec<String>,
    pub link_load: Option<LinkLoad>,
    /// The observations' and the answers' time on the link, together, and the part of it that adapters add.
    pub wire_ns: u64,
    pub delay_ns: u64,
    /// The handshake's texts: the observed, action and forecast channels, and the names of `more_statistics`.
    lists: [String; 4],
}

impl Terms {
    pub fn new(config: &Config, manifest: &Manifest, bundle_hash: [u8; 32]) -> Result<Self> {
        let (observed, particle) = (&manifest.observation, &manifest.particle);
        let (horizon, life_ticks) = (manifest.horizon(), config.planning.life_ticks());
        let farthest = (horizon + 1).saturating_sub(life_ticks as usize);
        ensure!(
            farthest > 0,
            "the bundle's horizon of {horizon} steps is over before the next plan; lower `every` or \
             `worker_ticks` under [planning]"
        );
        let default_lead = usize::from(config.latency_ticks).min(farthest) as u16;
        let has_limits = config.answers.above.len() + config.answers.below.len() > 0;
        let default_leads = [default_lead, farthest as u16];
        let default_leads =
            &default_leads[..if has_limits && default_lead < default_leads[1] { 2 } else { 1 }];
        let leads = Leads::from_slice(config.answers.leads.as_deref().unwrap_or(default_leads));
        let leads = leads.ok().with_context(|| format!("`leads` may list at most {MAX_LEADS}"))?;
        if let Some(lead) = leads.iter().find(|&&lead| !(1..=farthest).contains(&lead.into())) {
            bail!("the lead {lead} is outside the bundle's horizon; use leads from 1 to {farthest}");
        }
        let readout =
            config.answers.statistics.iter().find(|statistic| !Statistic::OF_PARTICLES.contains(statistic));
        if let (Some(statistic), None) = (readout, &manifest.posterior) {
            bail!(
                "the statistic `{}` needs a pfm method; take it out of `statistics` under [answers]",
                statistic.name()
            );
        }
        let more_statistics = MoreStatistic::all(config, particle).context("in [answers]")?;
        let list = |channels: &Channels, names: &[String]| {
            let unit = |name: &str| channels.position(name).map_or("", |channel| channels.unit(channel));
            channel_list(names.iter().map(|name| (&**name, unit(name))), &channels.shape, &channels.images)
        };
        // A bench in lockstep waits for each answer, so no adapter can make one late.
        let delay_us = config.link.delay_us.filter(|_| config.pacing != Pacing::Lockstep);
        let delay_ns = u64::from(delay_us.unwrap_or(0)) * NS_PER_US;
        let mut terms = Self {
            period_us: config.period_us,
            latency_ticks: config.latency_ticks,
            bundle_hash,
            observation_encoding: config.observations.encoding,
            observation_batch: config.observations.batch,
            answer_encoding: config.answers.encoding,
            answer_every: config.answers.every,
            answer_batch: config.answers.batch,
            statistics: config.answers.statistics.iter().copied().collect(),
            leads,
            sample_values: observed.count() + observed.image_values(),
            image_values: observed.image_values(),
            lists: [
                list(observed, &observed.names),
                list(particle, &particle.actions),
                list(particle, &particle.names),
                more_statistics.iter().map(|statistic| statistic.name() + "\n").collect(),
            ],
            more_statistics,
            actions: particle.action_values(),
            forecast_channels: (0..particle.count()).map(|channel| particle.name(channel)).collect(),
            link_load: None,
            wire_ns: delay_ns,
            delay_ns,
        };
        terms.fit_to(&config.link)?;
        Ok(terms)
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

    /// Returns the time from one frame of observations to the next.
    pub fn observation_frame_ns(&self) -> u64 {
        u64::from(self.observation_batch) * self.period_ns()
    }

    /// Counts the values in an answer's forecast: one for each lead, channel and statistic.
    pub fn forecast_values(&self) -> usize {
        self.leads.len() * self.forecast_channels.len() * self.statistic_count()
    }

    /// Counts the values for each lead and channel.
    pub fn statistic_count(&self) -> usize {
        self.statistics.iter().count() + self.more_statistics.len()
    }

    /// Names the values for each lead and channel.
    pub fn statistic_names(&self) -> impl Iterator<Item = &str> {
        self.statistics.iter().map(|statistic| statistic.name()).chain(self.lists[3].lines())
    }

    /// Names each value of an answer: the actions, then the forecast.
    pub fn answer_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self
            .actions
            .iter()
            .map(|&channel| format!("{} action", self.forecast_channels[channel]))
            .collect();
        for lead in &self.leads {
            for channel in &self.forecast_channels {
                let statistics = self.statistic_names();
                names.extend(statistics.map(|statistic| format!("{channel} {statistic} at lead {lead}")));
            }
        }
        names
    }

    pub fn observation_row_bytes(&self) -> usize {
        self.channels() * self.observation_encoding.value_bytes() + self.image_values
    }

    /// Appends a sample to a frame's rows, in the observations' encoding.
    pub fn write_sample(&self, sample: &[f32], row: &mut Vec<u8>) {
        let (values, pixels) = sample.split_at(self.channels());
        self.observation_encoding.write(values, row);
        row.extend(pixels.iter().map(|&pixel| pixel as u8));
    }

    pub fn read_sample(&self, row: &[u8]) -> impl Iterator<Item = f32> {
        let (values, pixels) = row.split_at(row.len() - self.image_values);
        self.observation_encoding.read(values).chain(pixels.iter().map(|&pixel| pixel.into()))
    }

    /// Counts the observed values that are not images.
    pub fn channels(&self) -> usize {
        self.sample_values - self.image_values
    }

    pub fn answer_row_bytes(&self) -> usize {
        1 + self.actions.len() * Encoding::F32.value_bytes()
            + self.forecast_values() * self.answer_encoding.value_bytes()
    }
}
