//! Reads an intensity from each line of standard input, and prints its forecast for ten ticks later.

use std::{error::Error, io};

use sbfm_runtime::filter::Filter;

fn main() -> Result<(), Box<dyn Error>> {
    let mut filter = Filter::open("spill")?;
    println!("{:?}", filter.setup().terms.answer_names());
    filter.begin()?;
    for line in io::stdin().lines() {
        if let Some(answer) = filter.step(&[line?.trim().parse()?])? {
            println!("{:?} {:?}", answer.status, answer.forecast);
        }
        filter.prepare()?;
    }
    Ok(())
}
