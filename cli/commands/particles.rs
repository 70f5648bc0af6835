use anyhow::Result;
use clap::Args;
use sbfm_runtime::live::resize;
use serde_json::json;

use crate::output::Output;

#[derive(Args)]
pub struct Arguments {
    /// The loop's process, as `sbfm status` shows it
    pid: u32,
    /// Its config's `particles`, or one of its `fewer_particles`
    particles: usize,
}

pub fn run(Arguments { pid, particles }: Arguments) -> Result<Output> {
    resize::request(pid, particles)?;
    Ok(Output::new(json!({"pid": pid, "particles": particles}))?
        .line(&format!("loop {pid}"), format!("{particles} particle(s) from its next plan on")))
}
