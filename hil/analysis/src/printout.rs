//! The short table in which a command shows its report: a label, and one or more lines beside it.

use std::fmt::{self, Display};

const LABEL_WIDTH: usize = 13;

#[derive(Default)]
pub struct Printout(Vec<String>);

impl Printout {
    pub fn line(mut self, label: &str, text: impl Display) -> Self {
        self.0.push(format!("{label:LABEL_WIDTH$} {text}"));
        self
    }

    /// Adds several lines under one label.
    pub fn lines(self, label: &str, texts: impl IntoIterator<Item = String>) -> Self {
        let texts = texts.into_iter().enumerate();
        texts.fold(self, |printout, (index, text)| printout.line(if index == 0 { label } else { "" }, text))
    }
}

impl Display for Printout {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.join("\n"))
    }
}
