use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use sbfm_runtime::{
    check::{self, Options},
    config::{Config, NS_PER_MS},
    setup::Setup,
};

use crate::{options, output::Output};

#[derive(Args)]
pub struct Arguments {
    /// A config; or a bundle's folder, with --period-us
    config: PathBuf,
    /// Another period than the config's
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    period_us: Option<u32>,
    /// How long to measure for
    #[arg(long, default_value_t = 2000)]
    duration_ms: u32,
    /// Do not wait for the period between ticks, as when benchmarking
    #[arg(long)]
    back_to_back: bool,
    #[command(flatten)]
    settings: options::Loop,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let is_shipped = arguments.config.to_str().and_then(sbfm_runtime::shipped::config).is_some();
    let setup = if arguments.config.is_dir() && !is_shipped {
        let period_us =
            arguments.period_us.context("a bundle has no period of its own; give one with --period-us")?;
        Setup::load_unconnected(arguments.settings.apply(Config::for_bundle(&arguments.config, period_us)?)?)?
    } else {
        let config = arguments.settings.open(&arguments.config)?;
        Setup::load(Config { period_us: arguments.period_us.unwrap_or(config.period_us), ..config })?
    };
    let options = Options {
        duration_ns: u64::from(arguments.duration_ms) * NS_PER_MS,
        back_to_back: arguments.back_to_back,
    };
    let report = check::check(&setup, options)?;

    let stages = report.stages.iter().map(|(name, us)| format!("{name} {:.1} µs", us.p50));
    let link = report.link.map(|link| {
        format!("{:.1} bytes a tick, {:.0} % of {} baud", link.bytes_per_tick, 100.0 * link.share, link.baud)
    });
    let verdict = if report.holds {
        vec![format!("holds the period of {} µs", report.period_us)]
    } else {
        report.problems.clone()
    };
    Ok(Output::new(&report)?
        .line("engine", format!("{} ({})", report.engine, report.engine_reason))
        .percentiles("tick", "/tick_us")
        .percentiles("react", "/react_us")
        .line("stages", stages.collect::<Vec<_>>().join(", "))
        .line("prior", format!("{:.0} µs", report.prior_us))
        .line("allocations", format!("{} in {} ticks", report.allocations, report.ticks))
        .lines("link", link)
        .lines("real time", report.realtime.refused.clone())
        .lines("verdict", verdict)
        .passed(report.holds))
}
