//! Simulated plants, which know ticks but no clock.

pub mod spill;

use anyhow::{Context, Result, bail, ensure};
use ndarray::Array2;
use sbfm_runtime::{
    config::Config,
    files, limits,
    terms::{Terms, channel_list},
};
use sbfm_wire::Hello;

use crate::{data::NpzWriter, evaluate::Forecaster};

/// A name and a unit.
pub type Channel = (&'static str, &'static str);

pub trait Plant: Send {
    fn observed(&self) -> &[Channel];

    fn actions(&self) -> &[Channel] {
        &[]
    }

    fn episode_ticks(&self) -> u32;

    /// The idle ticks between this episode and the next.
    fn gap_ticks(&self, episode: u32) -> u64;

    /// An episode depends only on the seed and its number.
    fn begin(&mut self, episode: u32);

    /// One tick. With no `action`, the plant is left to its own regulator.
    fn step(&mut self, action: Option<&[f32]>, observation: &mut [f32]);

    /// What the plant's own regulator asked for on the last tick.
    fn own_action(&self) -> &[f32] {
        &[]
    }

    /// Draws from the true law of the future given the past, for a plant that has one in closed form.
    fn exact_posterior(&self, _particles: usize, _horizon: usize) -> Option<Box<dyn Forecaster>> {
        None
    }
}

/// The plant of the config's `[plant]` table.
pub fn open(config: &Config, seed: u64) -> Result<Box<dyn Plant>> {
    let mut table =
        config.plant.clone().context("the config has no [plant]; add one with name = \"spill\"")?;
    match table.remove("name").as_ref().and_then(toml::Value::as_str) {
        Some("spill") => Ok(Box::new(
            files::parse_table(table)
                .and_then(|settings| spill::Spill::new(settings, seed))
                .context("in [plant]")?,
        )),
        Some(other) => bail!("there is no plant named `{other}`; the plants are: spill"),
        None => bail!("[plant] needs a name, such as name = \"spill\""),
    }
}

/// One episode under the plant's own regulator, as [ticks, O].
pub fn simulate(plant: &mut dyn Plant, episode: u32, ticks: u32) -> Result<Array2<f32>> {
    simulate_with(plant, episode, ticks, |_| ())
}

fn simulate_with(
    plant: &mut dyn Plant,
    episode: u32,
    ticks: u32,
    mut stepped: impl FnMut(&dyn Plant),
) -> Result<Array2<f32>> {
    let shape = [ticks as usize, plant.observed().len()];
    ensure!(limits::tensor_len(&shape)? > 0, "an episode needs at least one tick");
    let mut values = vec![0.0; shape[0] * shape[1]];
    plant.begin(episode);
    for observation in values.chunks_exact_mut(shape[1]) {
        plant.step(None, observation);
        stepped(plant);
    }
    Ok(Array2::from_shape_vec(shape, values)?)
}

/// Writes `observation` and `action`, and calls `done` after each episode.
pub fn write_episodes(
    plant: &mut dyn Plant,
    episodes: u32,
    ticks: u32,
    mut out: NpzWriter,
    mut done: impl FnMut(),
) -> Result<()> {
    let shape = |channels: usize| [episodes as usize, ticks as usize, channels];
    // The actions wait in memory until the observations have been written.
    limits::tensor_len(&shape(plant.own_action().len()))?;
    out.start("observation", &shape(plant.observed().len()))?;
    let mut actions = Vec::new();
    for episode in 0..episodes {
        let observations =
            simulate_with(plant, episode, ticks, |plant| actions.extend_from_slice(plant.own_action()))?;
        out.write(&observations.into_raw_vec_and_offset().0)?;
        done();
    }
    out.start("action", &shape(plant.own_action().len()))?;
    out.write(&actions)?;
    out.finish()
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
    [plant.observed(), plant.actions()].map(|channels| channel_list(channels.iter().copied()))
}
