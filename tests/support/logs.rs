//! Reads a log that a test has written, with the options of the command line.

use clap::Parser;
use sbfm_analysis::data::{Logs, Request};

use super::binary::Folder;

pub fn request(options: &str) -> Request {
    Request::parse_from(["sbfm"].into_iter().chain(options.split_whitespace()))
}

pub fn try_read(name: &str, bytes: impl AsRef<[u8]>, request: &Request) -> anyhow::Result<Logs> {
    Logs::read([Folder::new().write(name, bytes).path(name)], request)
}

pub fn read(text: &str) -> Logs {
    read_with(text, "")
}

pub fn read_with(text: &str, options: &str) -> Logs {
    try_read("a.csv", text, &request(options)).unwrap_or_else(|error| panic!("{error:#} in\n{text}"))
}

/// Requires that a log is refused by a message that names `options`, and reads it with those.
pub fn read_as_advised(text: &str, options: &str) -> Logs {
    let error = format!("{:#}", try_read("a.csv", text, &request("")).expect_err(text));
    assert!(error.contains(options), "{error}, and not {options}, in\n{text}");
    read_with(text, options)
}

/// Each episode's, with −1 for a missing one.
pub fn values(logs: &Logs) -> Vec<Vec<f32>> {
    let shown = |&value: &f32| if value.is_nan() { -1.0 } else { value };
    logs.episodes.iter().map(|episode| episode.iter().map(shown).collect()).collect()
}

/// A sample of a signal that wanders, so that no rule can take it for a time or a counter.
pub fn level(row: usize) -> f32 {
    (row * 7 % 11) as f32 + 0.25
}

/// Another such signal.
pub fn flow(row: usize) -> f32 {
    (row * 5 % 13) as f32 + 20.5
}

/// Writes a line for each of `count` rows.
pub fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|row| line(row) + "\n").collect()
}

/// Requires one episode of [`level`] and [`flow`].
#[track_caller]
pub fn assert_both(logs: &Logs, ticks: usize, period_s: f64, text: &str) {
    let expected: Vec<_> = (0..ticks).flat_map(|row| [level(row), flow(row)]).collect();
    assert_eq!(
        (values(logs), logs.period_s),
        (vec![expected], Some(period_s)),
        "{:?} in\n{text}",
        logs.names
    );
}
