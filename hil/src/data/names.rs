//! Names of columns, as people write them.

use anyhow::{Result, ensure};

const OPENING: [char; 3] = ['(', '[', '（'];
const CLOSING: [char; 3] = [')', ']', '）'];

/// Without case, spacing or punctuation, except what marks a lead.
pub fn plain(name: &str) -> String {
    let kept = name.chars().filter(|&letter| letter.is_alphanumeric() || "@+".contains(letter));
    kept.flat_map(char::to_lowercase).collect()
}

/// `level (m)` is `level` in `m`. The brackets of `coil[2]` hold no unit.
pub fn split_unit(header: &str) -> (&str, &str) {
    let parts = header.trim_end().strip_suffix(CLOSING).and_then(|open| open.split_once(OPENING));
    parts
        .filter(|(name, unit)| !name.trim().is_empty() && unit.parse::<u32>().is_err())
        .map_or((header.trim(), ""), |(name, unit)| (name.trim(), unit.trim()))
}

pub fn with_unit(name: &str, unit: &str) -> String {
    match unit.trim_matches(|letter| OPENING.contains(&letter) || CLOSING.contains(&letter)) {
        "" | "-" => name.to_owned(),
        _ if !split_unit(name).1.is_empty() => name.to_owned(),
        unit => format!("{name} ({unit})"),
    }
}

/// `heater@+8` is the column `heater`, 8 ticks later; `heater@-1` is one tick earlier.
pub fn split_lead(name: &str) -> (&str, i32) {
    let parts = name.rsplit_once('@').filter(|(_, lead)| lead.starts_with(['+', '-']));
    parts.and_then(|(column, lead)| Some((column, lead.parse().ok()?))).unwrap_or((name, 0))
}

pub fn with_lead(name: &str, lead: i32) -> String {
    if lead == 0 { name.to_owned() } else { format!("{name}@{lead:+}") }
}

/// Which of `names` is `wanted`. An exact match wins; otherwise case, spacing and a unit in brackets
/// do not matter.
pub fn find_name(names: &[String], wanted: &str) -> Result<Option<usize>> {
    let plainly = plain(wanted);
    let tests: [&dyn Fn(&str) -> bool; 3] =
        [&|name| name == wanted, &|name| plain(name) == plainly, &|name| {
            plain(split_unit(name).0) == plainly
        }];
    for test in tests.into_iter().take(if plainly.is_empty() { 1 } else { 3 }) {
        let found: Vec<_> = (0..names.len()).filter(|&index| test(&names[index])).collect();
        ensure!(found.len() < 2, "`{wanted}` is there {} times; rename all but one", found.len());
        if let [index] = found[..] {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

/// The columns that `wanted` are made from, each once.
pub fn base_names<'a>(wanted: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    let bases = wanted.into_iter().map(|name| split_lead(name).0);
    bases.filter(|base| seen.insert(*base)).map(str::to_owned).collect()
}

/// Names for `count` columns that have none: `wanted` in order if they are as many, else `x0`, `x1`, ….
pub fn for_unnamed(count: usize, wanted: Vec<String>) -> Vec<String> {
    let numbered: Vec<_> = (0..count).map(|column| format!("x{column}")).collect();
    let by_place = wanted.len() == count && !wanted.iter().all(|name| numbered.contains(name));
    if by_place { wanted } else { numbered }
}
