//! Numbers as people, instruments and spreadsheets write them.

use super::units;

const ABSENT: [&str; 12] =
    ["", "nan", "na", "n/a", "#n/a", "#div/0!", "#value!", "#num!", "null", "none", "<na>", "nat"];
/// Parts of what instruments write in the place of a sample that they could not take.
const LOST: [&str; 8] = ["∞", "inf", "timeout", "err", "overflow", "overload", "range", "no data"];
const SIGNS: [char; 3] = ['-', '+', '−'];
const GROUPING: [char; 8] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
const TRUTHS: [(&str, f64); 2] = [("false", 0.0), ("true", 1.0)];
const SWITCHES: [(&str, f64); 4] = [("no", 0.0), ("yes", 1.0), ("off", 0.0), ("on", 1.0)];
/// The letters that may start an exponent. Fortran writes `D`.
const EXPONENTS: [char; 4] = ['e', 'E', 'D', 'd'];
/// In letters.
const LONGEST_UNIT: usize = 12;

pub fn is_absent(cell: &str) -> bool {
    ABSENT.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Whether a text says that a sample was lost, as `I/O Timeout` and `-∞` do.
pub fn says_lost(cell: &str) -> bool {
    let lower = cell.to_lowercase();
    let word = lower.trim_start_matches(SIGNS).trim_start_matches("i/o ").trim_start_matches(['#', '*']);
    let word = word.strip_prefix("over ").or(word.strip_prefix("under ")).unwrap_or(word);
    LOST.contains(&word) || ["error", "infinity"].contains(&word)
}

pub fn truth(cell: &str) -> Option<f64> {
    look_up(cell, &TRUTHS)
}

pub fn switch(cell: &str) -> Option<f64> {
    look_up(cell, &SWITCHES)
}

fn look_up(cell: &str, words: &[(&str, f64)]) -> Option<f64> {
    words.iter().find(|(word, _)| cell.eq_ignore_ascii_case(word)).map(|&(_, value)| value)
}

pub fn starts_as_number(cell: &str) -> bool {
    cell.trim_start_matches(SIGNS)
        .trim_start_matches(['.', ',', '('])
        .starts_with(|it: char| it.is_ascii_digit())
}

/// Spreadsheets may write a negative number as `(1.5)` or as `1.5-`.
fn without_ledger_sign(numeral: &str) -> Option<&str> {
    let size = numeral.strip_suffix('-').or_else(|| numeral.strip_prefix('(')?.strip_suffix(')'));
    size.filter(|size| {
        size.starts_with(|it: char| it.is_ascii_digit()) && size.ends_with(|it: char| it.is_ascii_digit())
    })
}

/// Splits `22,7 °C` into its numeral and its unit, which is empty if there is none.
pub fn split_quantity(cell: &str) -> Option<(&str, &str)> {
    if !starts_as_number(cell) {
        return None;
    }
    if without_ledger_sign(cell).is_some() {
        return Some((cell, ""));
    }
    let unsigned = cell.strip_prefix(SIGNS).unwrap_or(cell);
    let rest = unsigned.trim_start_matches(|it: char| it.is_ascii_digit() || GROUPING.contains(&it));
    let exponent = rest.strip_prefix(EXPONENTS).map(|it| it.strip_prefix(SIGNS).unwrap_or(it));
    let digits = exponent.filter(|it| it.starts_with(|letter: char| letter.is_ascii_digit()));
    let unit = digits.map_or(rest, |it| it.trim_start_matches(|it: char| it.is_ascii_digit())).trim_start();
    let written = &cell[..cell.len() - unit.len()];
    let numeral = written.trim_end();
    let is_word = numeral.len() < written.len()
        && unit.chars().count() <= LONGEST_UNIT
        && !unit.contains([' ', ':'])
        && unit.starts_with(|letter: char| letter.is_alphabetic() || !letter.is_ascii());
    (unit.is_empty() || is_word || units::is_known(unit)).then_some((numeral, unit))
}

/// Reads a numeral whose decimal `mark` is known. The other mark, a space or an apostrophe may group thousands.
pub fn parse_with(numeral: &str, mark: char) -> Option<f64> {
    if let Some(size) = without_ledger_sign(numeral) {
        return Some(-parse_with(size, mark)?);
    }
    let unsigned = numeral.strip_prefix(SIGNS).unwrap_or(numeral);
    let (mantissa, exponent) = unsigned.split_once(EXPONENTS).unwrap_or((unsigned, ""));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let mut groups = whole.split(GROUPING);
    let first = groups.next()?;
    let is_grouped =
        || (1..=3).contains(&first.len()) && !first.starts_with('0') && groups.all(|group| group.len() == 3);
    if first.len() < whole.len() && !{ is_grouped }() {
        return None;
    }
    let mut plain = String::with_capacity(numeral.len() + 2);
    plain.extend(whole.split(GROUPING).chain([".", fraction]));
    if mantissa.len() < unsigned.len() {
        plain.extend(["e", &exponent.replace('−', "-")]);
    }
    let sign = if numeral.starts_with(['-', '−']) { -1.0 } else { 1.0 };
    plain.parse().ok().map(|size: f64| sign * size)
}

/// Reads a number that has a decimal comma and is otherwise plain, with no allocation.
pub fn parse_plain_comma(cell: &str) -> Option<f64> {
    let comma = cell.bytes().position(|byte| byte == b',')?;
    let mut buffer = [0; 32];
    let plain = buffer.get_mut(..cell.len())?;
    plain.copy_from_slice(cell.as_bytes());
    plain[comma] = b'.';
    str::from_utf8(plain).ok()?.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Reads a number by itself, with whichever mark fits, and gives its unit too.
pub fn quantity(cell: &str) -> Option<(f64, &str)> {
    let (numeral, unit) = split_quantity(cell)?;
    let number =
        numeral.parse().ok().or_else(|| parse_with(numeral, ',')).or_else(|| parse_with(numeral, '.'));
    Some((number?, unit))
}
