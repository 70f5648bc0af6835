//! Names of columns, as people write them.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};

const OPENING: [char; 3] = ['(', '[', '（'];
const CLOSING: [char; 3] = [')', ']', '）'];

/// Without case, spacing or punctuation, except what marks a lead or a sign, as in `V-`.
pub fn plain(name: &str) -> String {
    let name = name.trim();
    let is_sign = |at: usize| at == 0 || at + 1 == name.len() || name[..at].ends_with('@');
    let kept = name.char_indices().filter(|&(at, letter)| {
        letter.is_alphanumeric() || "@+".contains(letter) || (letter == '-' && name.len() > 1 && is_sign(at))
    });
    kept.flat_map(|(_, letter)| letter.to_lowercase()).collect()
}

/// The words of a name, in lower case: `Test_Time(s)` and `testTime [s]` both have `test`, `time` and `s`.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.extend(letter.to_lowercase());
    }
    spaced
        .split(|it: char| !it.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

/// An unknown unit differs from none, and case matters only between milli and mega.
pub fn units_differ(one: &str, other: &str) -> bool {
    let is_milli_and_mega = |milli: &str, mega: &str| {
        let base = milli.strip_prefix('m').filter(|base| base.starts_with(char::is_uppercase));
        base.is_some() && base == mega.strip_prefix('M')
    };
    !one.is_empty()
        && !other.is_empty()
        && (plain(one) != plain(other) || is_milli_and_mega(one, other) || is_milli_and_mega(other, one))
}

/// `level (m)` is `level` in `m`. The brackets of `coil[2]` hold no unit.
pub fn split_unit(header: &str) -> (&str, &str) {
    let parts = header.trim_end().strip_suffix(CLOSING).and_then(split_at_open_bracket);
    parts
        .filter(|(name, unit)| !name.trim().is_empty() && unit.parse::<u32>().is_err())
        .map_or((header.trim(), ""), |(name, unit)| (name.trim(), unit.trim()))
}

/// Around the last bracket that is not closed, so that `p (in) [kg/(m s)` keeps both of its pairs.
fn split_at_open_bracket(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    let (at, bracket) = text.char_indices().rev().find(|(_, letter)| {
        depth += i32::from(CLOSING.contains(letter)) - i32::from(OPENING.contains(letter));
        depth == 0
    })?;
    Some((&text[..at], &text[at + bracket.len_utf8()..]))
}

pub fn with_unit(name: &str, unit: &str) -> String {
    match unit.strip_prefix(OPENING).and_then(|inner| inner.strip_suffix(CLOSING)).unwrap_or(unit) {
        "" | "-" => name.to_owned(),
        unit if plain(split_unit(name).1) == plain(unit) && !split_unit(name).1.is_empty() => name.to_owned(),
        unit => format!("{name} ({unit})"),
    }
}

/// Quotes a name if a shell needs that, so that an option in a message can be pasted.
pub fn as_argument(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "_.".contains(it));
    if is_bare { name.into() } else { format!("'{}'", name.replace('\'', r"'\''")) }
}

/// `heater@+8` is the column `heater`, 8 ticks later; `heater@-1` is one tick earlier.
pub fn split_lead(name: &str) -> (&str, i32) {
    let parts = name.rsplit_once('@').filter(|(_, lead)| lead.starts_with(['+', '-']));
    parts.and_then(|(column, lead)| Some((column, lead.parse().ok()?))).unwrap_or((name, 0))
}

/// Finds names among many.
pub struct Finder {
    /// By the name with and without its unit, as it is and then plain, and last without a note in brackets too:
    /// the first that has it, and how many do.
    spellings: [HashMap<String, (usize, usize)>; 5],
}

impl Finder {
    pub fn new(names: &[String]) -> Self {
        let spellings: [fn(&str) -> String; 5] = [
            str::to_owned,
            |name| split_unit(name).0.to_owned(),
            plain,
            |name| plain(split_unit(name).0),
            |name| plain(split_unit(split_unit(name).0).0),
        ];
        let index = |spell: fn(&str) -> String| {
            let mut known = HashMap::with_capacity(names.len());
            for (at, name) in names.iter().enumerate() {
                known.entry(spell(name)).or_insert((at, 0)).1 += 1;
            }
            known
        };
        Self { spellings: spellings.map(index) }
    }

    /// An exact match wins; otherwise case, spacing and a unit in brackets do not matter.
    pub fn find(&self, wanted: &str) -> Result<Option<usize>> {
        let ((exact, loose), plainly) = (self.spellings.split_at(2), plain(wanted));
        let exactly = exact.iter().find_map(|known| known.get(wanted));
        let loosely = || loose.iter().find_map(|known| known.get(&plainly)).filter(|_| !plainly.is_empty());
        let Some(&(at, count)) = exactly.or_else(loosely) else { return Ok(None) };
        ensure!(count == 1, "`{wanted}` is there {count} times; rename all but one");
        Ok(Some(at))
    }

    /// The column and the lead of a channel. A file may hold it shifted already.
    pub fn locate(&self, channel: &str) -> Result<Option<(usize, i32)>> {
        match (self.find(channel)?, split_lead(channel)) {
            (Some(column), _) => Ok(Some((column, 0))),
            (None, (_, 0)) => Ok(None),
            (None, (base, lead)) => Ok(self.find(base)?.map(|column| (column, lead))),
        }
    }
}

/// Whether each of `wanted` is one of `names`, exactly.
pub fn includes(names: &[String], wanted: &[String]) -> bool {
    let names: HashSet<_> = names.iter().collect();
    wanted.iter().all(|name| names.contains(name))
}

/// The columns that `wanted` are made from, each once.
pub fn base_names<'a>(wanted: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut seen = HashSet::new();
    let bases = wanted.into_iter().map(|name| split_lead(name).0);
    bases.filter(|base| seen.insert(*base)).map(str::to_owned).collect()
}

/// Names for `count` columns that have none: `wanted` in order if they are as many, else `x0`, `x1`, ….
pub fn for_unnamed(count: usize, wanted: Vec<String>) -> Vec<String> {
    let numbered: Vec<_> = (0..count).map(|column| format!("x{column}")).collect();
    let by_place = wanted.len() == count && !includes(&numbered, &wanted);
    if by_place { wanted } else { numbered }
}
