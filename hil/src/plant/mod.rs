//! Simulated plants, which know ticks but no clock.

pub mod pusht;
pub mod spill;

use anyhow::{Context, Result, bail};
use sbfm_runtime::{
    bundle::Image,
    config::Config,
    files,
    terms::{Terms, channel_list},
};
use sbfm_wire::Hello;

use crate::evaluate::Forecaster;

/// A name and a unit.
pub type Channel = (&'static str, &'static str);

pub trait Plant: Send {
    fn observed(&self) -> &[Channel];

    /// Their values follow the observed channels' in a sample.
    fn images(&self) -> &[Image] {
        &[]
    }

    fn actions(&self) -> &[Channel] {
        &[]
    }

    /// The most that an episode has.
    fn episode_ticks(&self) -> u32;

    /// The idle ticks between this episode and the next.
    fn gap_ticks(&self, episode: u32) -> u64;

    /// An episode depends only on the seed, its number and the actions.
    fn begin(&mut self, episode: u32);

    /// One tick. With no `action`, the plant is left to its own regulator.
    fn step(&mut self, action: Option<&[f32]>, sample: &mut [f32]);

    /// Whether the episode is over before its last tick.
    fn has_ended(&self) -> bool {
        false
    }

    /// The task's own scores for the episode so far.
    fn outcome(&self) -> Vec<(&'static str, f64)> {
        Vec::new()
    }

    /// What the plant's own regulator asked for on the last tick.
    fn own_action(&self) -> &[f32] {
        &[]
    }

    /// The length of the expert's plans; 0 if there is no expert.
    fn expert_steps(&self) -> usize {
        0
    }

    /// [steps, A]: what an expert that sees the true state would do from the next tick on.
    fn expert_plan(&mut self) -> &[f32] {
        &[]
    }

    /// Draws from the true law of the future given the past, for a plant that has one in closed form.
    fn exact_posterior(&self, _particles: usize, _horizon: usize) -> Option<Box<dyn Forecaster>> {
        None
    }

    fn sample_len(&self) -> usize {
        self.observed().len() + self.images().iter().map(Image::values).sum::<usize>()
    }
}

/// The plant of the config's `[plant]` table.
pub fn open(config: &Config, seed: u64) -> Result<Box<dyn Plant>> {
    let mut table =
        config.plant.clone().context("the config has no [plant]; add one with name = \"spill\"")?;
    let name = table.remove("name");
    let name = name.as_ref().and_then(toml::Value::as_str);
    let name = name.context("[plant] needs a name, such as name = \"spill\"")?;
    let build = || -> Result<Box<dyn Plant>> {
        Ok(match name {
            "pusht" => Box::new(pusht::PushT::new(files::parse_table(table)?, seed)?),
            "spill" => Box::new(spill::Spill::new(files::parse_table(table)?, seed)?),
            other => bail!("there is no plant named `{other}`; the plants are: pusht, spill"),
        })
    };
    build().context("in [plant]")
}

/// Refuses a bundle that the handshake would.
pub fn require_match(plant: &dyn Plant, terms: &Terms) -> Result<()> {
    let [observed, actions] = channel_lists(plant);
    let offer =
        Hello { observation_channels: &observed, action_channels: &actions, ..terms.accept(0).agreed };
    terms
        .objection(&offer)
        .map_or(Ok(()), |objection| bail!("the bundle does not suit the plant: {objection}"))
}

/// The observed and the action channels, as the handshake has them.
pub(crate) fn channel_lists(plant: &dyn Plant) -> [String; 2] {
    [(plant.observed(), plant.images()), (plant.actions(), &[])]
        .map(|(channels, images)| channel_list(channels.iter().copied(), images))
}
