//! The Rust side of `python_step.py`. For each line of standard input, which holds samples, it runs one episode and
//! prints the time of each step in nanoseconds.

use std::{env, hint::black_box, io, time::Instant};

use anyhow::{Context, Result};
use sbfm_runtime::{Filter, Setup, allocator::TickAllocator, config, shipped};

#[global_allocator]
static ALLOCATOR: TickAllocator = TickAllocator;

fn main() -> Result<()> {
    shipped::provide(sbfm_shipped::FILES);
    let name = env::args().nth(1).context("name a config")?;
    let mut filter = Filter::new(Setup::load(config::open(name)?)?.on(config::EngineKind::Tract))?;
    for line in io::stdin().lines() {
        let mut times_ns = Vec::new();
        filter.begin()?;
        for sample in serde_json::from_str::<Vec<Vec<f32>>>(&line?)? {
            filter.prepare()?;
            let start = Instant::now();
            black_box(filter.step(&sample)?);
            times_ns.push(start.elapsed().as_nanos());
        }
        println!("{times_ns:?}");
    }
    Ok(())
}
