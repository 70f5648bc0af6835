//! What a column's name says about time.

use super::duration::unit_s;
use crate::data::{
    names::{plain, split_unit, words},
    units,
};

/// The names that make a column the time, whatever it holds. The likeliest is first.
const NAMES: [&str; 23] = [
    "time",
    "timestamp",
    "datetime",
    "elapsed",
    "elapsedtime",
    "seconds",
    "millis",
    "t",
    "zeit",
    "zeitstempel",
    "uhrzeit",
    "temps",
    "tiempo",
    "tijd",
    "czas",
    "время",
    "时间",
    "時間",
    "時刻",
    "date",
    "datum",
    "fecha",
    "日期",
];
/// From this place on, [`NAMES`] are of a day.
const FIRST_DATE: usize = 19;
/// A name with one of these words is the time's if its column rises.
const WORDS: [&str; 17] = [
    "time",
    "times",
    "timestamp",
    "datetime",
    "stamp",
    "elapsed",
    "epoch",
    "uptime",
    "utc",
    "ts",
    "sec",
    "secs",
    "second",
    "seconds",
    "tempo",
    "zeit",
    "date",
];

/// The name without the unit of `time (ms)`, `time_ms`, `time/ms` or `TimeMs`, and that unit.
fn split(header: &str) -> (String, Option<f64>) {
    let (written, unit) = split_unit(header);
    let (name, stated_s) = (plain(written), unit_s(&plain(unit)));
    let mut suffixed = NAMES.into_iter().filter_map(|stem| Some((stem, unit_s(name.strip_prefix(stem)?)?)));
    // `t_min` and `Ts` may well be temperatures.
    match suffixed.find(|&(stem, unit_s)| stem != "t" || (unit_s <= 1.0 && name.len() < written.len())) {
        Some((stem, unit_s)) if unit.is_empty() || stated_s.is_some() => {
            (stem.into(), stated_s.or(Some(unit_s)))
        }
        _ => (name, stated_s),
    }
}

/// How likely a column of this name is the time, with 0 the likeliest; `None` if the name does not settle it.
pub fn rank(header: &str) -> Option<usize> {
    let (name, unit_s) = split(header);
    // `T` and `t (°C)` may be temperatures too, and so may `temps`.
    let is_doubtful = unit_s.is_none() && ((name == "t" && header != "t") || name == "temps");
    NAMES.iter().position(|known| *known == name).filter(|_| !is_doubtful)
}

pub fn is_named(header: &str) -> bool {
    rank(header).is_some()
}

pub fn is_of_a_day(header: &str) -> bool {
    rank(header).is_some_and(|rank| rank >= FIRST_DATE)
}

/// Whether a name speaks of time, as `Test Time` and `X (s)` do.
pub fn hints(header: &str) -> bool {
    let unit = split_unit(header).1;
    stated_unit_s(header).is_some() || (speaks_of_time(header) && !units::is_known(unit))
}

fn speaks_of_time(header: &str) -> bool {
    words(header).iter().any(|word| WORDS.contains(&word.as_str()))
}

/// The seconds in the unit that a header gives, in brackets or as its last word.
pub fn stated_unit_s(header: &str) -> Option<f64> {
    let words = words(header);
    // `level_min` is a minimum, `axis_d` an axis, and `speed m/s` and `speed (m/s)` are speeds.
    let is_unit = |last: &&String| match words.len() {
        1 => last.len() > 1,
        count if words[count - 2] == "of" => false,
        _ => speaks_of_time(header) || (!header.contains(['/', '(', '[']) && unit_s(last) <= Some(1.0)),
    };
    let is_stated = |_: &&String| !units::is_known(split_unit(header).1);
    split(header).1.or_else(|| unit_s(words.last().filter(is_unit).filter(is_stated)?))
}

/// The seconds in the first unit that a header has anywhere, as `ms_elapsed` and `t/min` do. In `time of day` and
/// `time (100 ms)` that word is not the unit.
pub fn mentioned_unit_s(header: &str) -> Option<f64> {
    let words = words(header);
    let is_qualified = |word: &String| word == "of" || word.contains(char::is_numeric);
    let at = words.iter().position(|word| unit_s(word).is_some())?;
    unit_s(&words[at]).filter(|_| !words[..at].last().is_some_and(is_qualified))
}

/// Whether a text describes how times are written, as `hh:mm:ss` does.
pub fn is_pattern(text: &str) -> bool {
    let text = text.to_lowercase();
    (text.contains("h:mm") || text.contains("m:ss")) && plain(&text).chars().all(|it| "ymdhsf0".contains(it))
}

/// The words of a name that are not about time, which say whose time it is.
pub fn owner(header: &str) -> Vec<String> {
    let is_of_time = |word: &String| WORDS.contains(&word.as_str()) || word == "t" || unit_s(word).is_some();
    words(split_unit(header).0).into_iter().filter(|word| !is_of_time(word)).collect()
}
