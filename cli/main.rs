//! The `sbfm` command: argument parsing and printing.

mod commands;
mod options;
mod output;
mod signals;

use std::{io::Write, process::ExitCode};

use clap::{Parser, Subcommand};
use sbfm_runtime::allocator::TickAllocator;

use crate::{commands::*, output::Output};

#[global_allocator]
static ALLOCATOR: TickAllocator = TickAllocator;

const CHECK_FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;

/// Real-time runtime for Sequential Bayesian Flow Matching.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 success, 1 a check or a run failed, 2 bad input.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object on standard output, and nothing else there
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a bench and the runtime as two processes on a pseudo-terminal, in real time
    Demo(demo::Arguments),
    /// Run the runtime on a link, until it is stopped
    Run(run::Arguments),
    /// Run the bench on a link
    Hil(hil::Arguments),
    /// Recompute recordings, and compare
    Replay(replay::Arguments),
    /// Stream a CSV, .npy or .npz file through a model
    Forecast(forecast::Arguments),
    /// Write a plant's episodes to a file
    Simulate(simulate::Arguments),
    /// Score a model or a baseline on a plant, in lockstep
    Eval(eval::Arguments),
    /// Search for the best gains of a plant's PID, or optimise its expert
    Tune(tune::Arguments),
    /// Find out whether this machine, model and link hold the period
    Check(check::Arguments),
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("SBFM_LOG", "sbfm=info"))
        .format(|out, record| match record.level() {
            log::Level::Warn => writeln!(out, "warning: {}", record.args()),
            _ => writeln!(out, "{}", record.args()),
        })
        .init();
    let output = match arguments.command {
        Command::Demo(arguments) => demo::run(arguments),
        Command::Run(arguments) => run::run(arguments),
        Command::Hil(arguments) => hil::run(arguments),
        Command::Replay(arguments) => replay::run(arguments),
        Command::Forecast(arguments) => forecast::run(arguments),
        Command::Simulate(arguments) => simulate::run(arguments),
        Command::Eval(arguments) => eval::run(arguments),
        Command::Tune(arguments) => tune::run(arguments),
        Command::Check(arguments) => check::run(arguments),
    };
    match output.and_then(|output: Output| output.print(arguments.json)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => CHECK_FAILED.into(),
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            BAD_INPUT.into()
        }
    }
}
