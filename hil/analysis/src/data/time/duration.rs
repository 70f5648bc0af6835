//! Units of time, and durations as users write and read them.

use anyhow::{Context, Result};

pub const DAY_S: f64 = 86_400.0;
/// Each with the name that it is shown by first.
const UNITS: [(f64, &[&str]); 7] = [
    (DAY_S, &["d", "day", "days"]),
    (3600.0, &["h", "hr", "hrs", "hour", "hours"]),
    (60.0, &["min", "mins", "minute", "minutes"]),
    (1.0, &["s", "sec", "secs", "second", "seconds"]),
    (1e-3, &["ms", "msec", "msecs", "millis", "millisecond", "milliseconds", "мс", "毫秒"]),
    (1e-6, &["µs", "us", "μs", "usec", "usecs", "micros", "microsecond", "microseconds"]),
    (1e-9, &["ns", "nsec", "nsecs", "nanos", "nanosec", "nanosecond", "nanoseconds"]),
];

pub fn unit_s(word: &str) -> Option<f64> {
    // `S`, `H` and `mS` are other units, so only a longer word may be in any case.
    let is_word = |name: &&str| *name == word || (word.len() > 2 && name.eq_ignore_ascii_case(word));
    let known = UNITS.iter().find(|(_, names)| names.iter().any(is_word)).map(|&(seconds, _)| seconds);
    known.or((word == "ps").then_some(1e-12))
}

pub fn parse_unit_s(word: &str) -> Result<f64> {
    unit_s(word)
        .or(parse_duration_s(word).ok())
        .context("use one of ns, us, ms, s, min, h and d, or a length such as 100ns")
}

/// As in `100us`, `2.5 ms` or `6h`.
pub fn parse_duration_s(text: &str) -> Result<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let seconds = number.trim().parse::<f64>().ok().zip(unit_s(&text[number.len()..]));
    let seconds = seconds.map(|(number, unit_s)| number * unit_s).filter(|&it| it > 0.0 && it.is_finite());
    seconds.context("write a number above 0 and its unit, as in 100us, 2.5ms, 10s or 6h")
}

pub fn show_duration(seconds: f64) -> String {
    let (unit_s, names) = UNITS.iter().find(|(unit_s, _)| seconds >= 0.9999 * unit_s).unwrap_or(&UNITS[6]);
    format!("{} {}", (seconds / unit_s * 1e4).round() / 1e4, names[0])
}

/// Writes the roundest duration within a share `slack` of `seconds`, as an option takes it.
pub fn as_option(seconds: f64, slack: f64) -> String {
    let unit_s =
        UNITS.iter().map(|unit| unit.0).find(|&unit_s| seconds * (1.0 + slack) >= unit_s).unwrap_or(1e-9);
    let rounded = (0..5).filter_map(|digits| format!("{:.digits$e}", seconds / unit_s).parse::<f64>().ok());
    let roundest =
        rounded.map(|count| count * unit_s).find(|round_s| (round_s / seconds - 1.0).abs() <= slack);
    show_duration(roundest.unwrap_or(seconds)).replace(' ', "").replace('µ', "u")
}
