use std::{
    io::{self, Write},
    panic,
    path::PathBuf,
    sync::Once,
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use sbfm_hil::{
    faults::{Dice, FaultyEngine, Kind},
    score::JournalScore,
};
use sbfm_runtime::{
    live::{self, Options, WrapEngine, status::Status},
    notices,
    setup::Setup,
};

use crate::{options, output::Output, signals, terminal};

#[derive(Args)]
pub struct Arguments {
    config: PathBuf,
    /// A serial device, udp://ADDR:PORT to listen on, or pty:PATH to make a pseudo-terminal
    #[arg(long)]
    link: Option<String>,
    /// Stop after so many
    #[arg(long)]
    episodes: Option<u64>,
    /// Stop when the process that started this one ends
    #[arg(long, hide = true)]
    with_parent: bool,
    #[command(flatten)]
    settings: options::Loop,
    #[command(flatten)]
    record: options::Record,
    #[command(flatten)]
    save: options::Save,
    #[command(flatten)]
    faults: options::Faults,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let stop = signals::stop_flag()?;
    if arguments.with_parent {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM))?;
    }
    print_only_the_first_panic();
    let setup = Setup::load(arguments.settings.open(&arguments.config)?.with_link(arguments.link))?;
    let saving = arguments.save.saving(&setup, &arguments.record.replace)?;

    let faults = arguments.faults.of_one_end(true)?;
    let dice = Dice::new(&faults, setup.config.seed);
    let poison_every = dice.value(Kind::Diverge).map(|chance| chance.recip().round() as u64);
    let stall = |ns| std::thread::sleep(Duration::from_nanos(ns));
    let wrap: WrapEngine =
        Box::new(move |engine| Box::new(FaultyEngine { engine, dice, stall: Box::new(stall) }));
    let score = JournalScore::new(&setup);
    // A parent has the terminal for its own progress.
    let line = (!arguments.with_parent).then(terminal::status_line);
    let options = Options {
        show_status: line
            .clone()
            .map(|line| Box::new(move |status: &Status| line.set_message(status.to_string())) as _),
        stop,
        episodes: arguments.episodes,
        record: arguments.record.destination(),
        listener: Some(Box::new(score.clone())),
        wrap_engine: (!faults.is_empty()).then_some(wrap),
        poison_every,
        ..Options::default()
    };
    let report = live::run(&setup, options);
    notices::later(move || line.iter().for_each(|line| line.finish_and_clear()));
    let report = report?;
    saving.zip(report.totals.as_ref()).map(|(saving, totals)| saving.save(&totals.learnt)).transpose()?;
    let mut output = Output::new(report)?;
    output.json.insert("scores".into(), serde_json::to_value(score.scores())?);
    Ok(output.live_summary())
}

/// The loop survives an engine's panics, and counts them. The panicking thread must not wait for standard error.
pub fn print_only_the_first_panic() {
    let first = Once::new();
    panic::set_hook(Box::new(move |panic| {
        first.call_once(|| {
            let text = panic.to_string();
            notices::later(move || _ = writeln!(io::stderr(), "{text}"));
        })
    }));
}
