//! The option that puts logs in the place of a config's plant.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use sbfm_hil::{
    data::{self, show_duration},
    plant::{self, Plant, playback::Playback},
};
use sbfm_runtime::setup::Setup;

use super::convert::Reading;

#[derive(Args)]
pub struct Play {
    /// Use these logs in place of the config's plant; repeat it for more files
    #[arg(long = "play", value_name = "DATA")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: Reading,
}

impl Play {
    /// The logs and the number of their episodes, or else the config's plant.
    pub fn plant(&self, setup: &Setup) -> Result<(Box<dyn Plant>, Option<u32>)> {
        if self.paths.is_empty() {
            return Ok((plant::open(&setup.config, setup.config.seed)?, None));
        }
        let logs = data::read_for(&self.paths, &setup.bundle.manifest.observation, &self.reading.request())?;
        let period_s = f64::from(setup.config.period_us) / 1e6;
        if let Some(own_s) = logs.period_s.filter(|_| logs.has_another_period(period_s)) {
            log::warn!(
                "the rows are {} apart, and are played {} apart; if the model was not trained on such rows, \
                 use --resample",
                show_duration(own_s),
                show_duration(period_s)
            );
        }
        let episodes = logs.episodes.len() as u32;
        Ok((Box::new(Playback::new(logs.episodes, setup)), Some(episodes)))
    }
}
