//! Keyword arguments, parsed as the command line that `sbfm/options.py` makes of them.

use clap::{
    Parser,
    error::{ContextKind, ErrorKind},
};
use pyo3::{exceptions::PyTypeError, prelude::*};

use crate::errors::ConfigError;

pub fn parse<Options: Parser>(words: Vec<String>) -> PyResult<Options> {
    let command = Options::command().no_binary_name(true).disable_help_flag(true);
    // Python has lists, so a name may hold a comma.
    let command =
        command.mut_args(|it| if it.get_id() == "channels" { it.value_delimiter(None) } else { it });
    let options = command.try_get_matches_from(words).and_then(|found| Options::from_arg_matches(&found));
    options.map_err(|error| {
        let keyword = |kind| Some(error.get(kind)?.to_string().trim_start_matches('-').replace('-', "_"));
        if let (ErrorKind::UnknownArgument, Some(unknown)) = (error.kind(), keyword(ContextKind::InvalidArg))
        {
            let advice =
                keyword(ContextKind::SuggestedArg).map(|similar| format!("; did you mean '{similar}'?"));
            return PyTypeError::new_err(format!(
                "unexpected keyword argument '{unknown}'{}",
                advice.unwrap_or_default()
            ));
        }
        // The usage of a command follows the first paragraph.
        let text = error.to_string();
        ConfigError::new_err(text.split("\n\n").next().unwrap_or_default().trim().replacen("error: ", "", 1))
    })
}
