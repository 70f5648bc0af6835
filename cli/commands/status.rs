use anyhow::Result;
use clap::Args;
use sbfm_runtime::live::status;
use serde_json::json;

use crate::output::Output;

#[derive(Args)]
pub struct Arguments {
    /// Only the loop of this process
    pid: Option<u32>,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let loops = arguments.pid.map_or_else(status::of_all_loops, status::of_process)?;
    let none = loops.is_empty().then(|| "no such loop is running on this machine".into());
    let mut output = Output::new(json!({ "loops": loops }))?.failed_with(none);
    for (index, status) in loops.into_iter().enumerate() {
        output = output
            .line(&format!("loop {}", status.pid), &status)
            .lines("release", status.release.map(|release| release.display().to_string()))
            .line(
                "link",
                format!("{}, every {} µs, for {:.0} s", status.link, status.period_us, status.uptime_s),
            )
            .line("engine", format!("{} ({})", status.engine, status.engine_reason))
            .line("particles", status.particles)
            .lines("channel", status.channels.iter().map(|(name, standing)| format!("{name}: {standing}")))
            .lines("real time", status.realtime_refused)
            .counts("noticed", &format!("/loops/{index}/counters"))
            .passed(!status.stalled);
    }
    Ok(output)
}
