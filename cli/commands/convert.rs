use anyhow::Result;
pub use sbfm_analysis::conversion::Conversion as Arguments;

use crate::output::Output;

pub fn run(arguments: Arguments) -> Result<Output> {
    let files = arguments.data.iter().map(Into::into).collect();
    let described = arguments.run(files)?;
    Ok(Output::new(described.json)?.with_printout(described.printout))
}
