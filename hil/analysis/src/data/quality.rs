//! Samples that a file itself marks as bad, in a column beside them or by a value that no sensor gives.

use anyhow::Result;

use super::{
    Request,
    field::{Cell, Field, UNUSABLE},
    names::{plain, words},
    numbers,
    request::NONE,
    roles::{Role, Roles},
    table::Table,
};

const QUALITY_WORDS: [&str; 6] = ["quality", "qual", "q", "severity", "status", "statuscode"];
/// The names of a column that is true where the samples are good.
const VALIDITY_NAMES: [&str; 5] = ["good", "isgood", "valid", "isvalid", "validity"];
/// A column of only these holds qualities, whatever its name.
const VERDICTS: [&str; 3] = ["good", "bad", "uncertain"];
/// The starts of the texts that mark a sample as bad. A machine's own `error` or `fault` is no such mark.
const BAD: [&str; 5] = ["bad", "invalid", "disconnected", "notconnected", "commfail"];
/// OPC's quality codes are bytes, and good from here on.
const OPC_GOOD: f64 = 192.0;
/// The status codes of OPC UA are 0 if good, and from these on uncertain and bad.
const UA_UNCERTAIN: f64 = 0x4000_0000u32 as f64;
const UA_BAD: f64 = 0x8000_0000u32 as f64;
/// The severity of an EPICS value that is invalid. The lesser ones are alarms about a value that is true.
const EPICS_INVALID: f64 = 3.0;
/// Meters write 9.9e37 for an overload, and netCDF fills with 9.97e36.
pub const OVERLOAD: f64 = 9e36;
/// A value of nines is a marker if it lies this many of the other samples' ranges away from them.
const MARKER_RANGES: f64 = 3.0;
const MAX_MARKERS: usize = 8;

/// Makes unusable each sample whose column of qualities says that it is bad.
pub fn apply_columns(table: &mut Table, roles: &mut Roles, request: &Request) -> Result<()> {
    let given = request
        .quality_column
        .as_deref()
        .map(|it| it.split_once('=').map_or((it, None), |(a, b)| (a, Some(b))));
    let good = given.and_then(|(_, good)| good);
    let columns: Vec<_> = match given {
        Some((name, _)) => roles.find(name)?.into_iter().collect(),
        None if table.is_exact => Vec::new(),
        None => (0..table.fields.len())
            .filter(|&it| roles.is_free(it) && holds_qualities(table, roles, it))
            .collect(),
    };
    columns.iter().for_each(|&column| roles.set(column, Role::Used));
    let is_sample = |table: &Table, at: usize| table.fields[at].is_usual && roles.get(at) != Role::Used;
    let spelled: Vec<_> =
        table.fields.iter().take_while(|_| !columns.is_empty()).map(|it| words(&it.header)).collect();
    for (place, &column) in columns.iter().enumerate() {
        let field = &table.fields[column];
        let is_severity = table.is_unnamed || spelled[column].iter().any(|word| word == "severity");
        let is_opc = !is_severity && field.numbers().any(|code| (OPC_GOOD..256.0).contains(&code));
        let is_validity = VALIDITY_NAMES.contains(&&*plain(&field.header));
        let is_bad = |cell: Cell| match (cell, good) {
            (Cell::Absent, _) => false,
            (Cell::Number(code), Some(good)) => {
                good.parse().ok().or(numbers::truth(good)).or(numbers::switch(good)) != Some(code)
            }
            (Cell::Text(text), Some(good)) => !text.eq_ignore_ascii_case(good),
            (Cell::Text(text), None) => says_bad(text),
            (Cell::Number(code), None) => {
                (is_opc && code < OPC_GOOD)
                    || code >= UA_BAD
                    || (is_validity && code == 0.0)
                    || (is_severity && code == EPICS_INVALID)
            }
        };
        // A status that follows a severity only explains it.
        if table.is_unnamed && given.is_none() && place > 0 {
            continue;
        }
        let bad: Vec<_> =
            field.cells().enumerate().filter(|&(_, cell)| is_bad(cell)).map(|(row, _)| row).collect();
        let Some(&first) = bad.first() else { continue };
        let mut own = spelled[column].clone();
        own.retain(|word| !QUALITY_WORDS.contains(&word.as_str()));
        let samples = || (0..table.fields.len()).filter(|&at| is_sample(table, at));
        let is_namesake = |&at: &usize| !own.is_empty() && own.iter().all(|it| spelled[at].contains(it));
        let mut judged: Vec<_> = samples().filter(is_namesake).collect();
        if judged.is_empty() {
            // Several such columns each stand beside their samples, and a single one judges its whole row.
            let has_twins = columns.iter().filter(|&&it| table.fields[it].header == field.header).count() > 1;
            judged = if !has_twins && (own.is_empty() || columns.len() == 1) {
                samples().collect()
            } else if samples().all(|at| at > columns[0]) {
                samples().find(|&at| at > column).into_iter().collect()
            } else {
                samples().rfind(|&at| at < column).into_iter().collect()
            };
        }
        let (name, count) = (&field.header, bad.len());
        table.warn(format!(
            "`{name}` marks {count} row(s) as bad, from {} on, and their samples are missing",
            table.place(first)
        ));
        for at in judged {
            let values = &mut table.fields[at].values;
            // A text keeps its place, and is missing already.
            bad.iter().for_each(|&row| {
                values[row] = if values[row].is_infinite() { values[row] } else { UNUSABLE }
            });
        }
    }
    Ok(())
}

/// Knows `BadTimeout`, `Comm Fail`, `0 (Bad)` and `0x80310000`.
fn says_bad(text: &str) -> bool {
    let whole = plain(text);
    let is_bad = |word: &str| word.eq_ignore_ascii_case("bad");
    BAD.iter().any(|bad| whole.starts_with(bad))
        || text.split(|it: char| !it.is_alphabetic()).any(is_bad)
        || (whole.starts_with("0x8") && whole.len() == 10)
}

fn holds_qualities(table: &Table, roles: &Roles, column: usize) -> bool {
    let field = &table.fields[column];
    let are_codes =
        |most: f64| field.numbers().all(|code| code.fract() == 0.0 && (0.0..=most).contains(&code));
    if table.is_unnamed {
        // An archive of EPICS values has seconds, a value, its severity and status, and nanoseconds.
        let is_archive = table.fields.len() == 5 && [0, 4].iter().all(|&it| roles.get(it) == Role::Used);
        return is_archive && ((column == 2 && are_codes(EPICS_INVALID)) || (column == 3 && are_codes(21.0)));
    }
    let words = words(&field.header);
    let has = |wanted: &str| words.iter().any(|word| word == wanted);
    let is_named = QUALITY_WORDS.into_iter().any(has);
    let is_verdict = |text: &str| VERDICTS.iter().any(|verdict| plain(text).starts_with(verdict));
    let is_opc = || {
        // A signal's quality may pass through 192 too, but OPC's lesser codes lie in two narrow bands.
        let good = field.numbers().filter(|&code| code == OPC_GOOD).count();
        let are_in_bands = good > 0 && field.numbers().all(|code| code % 64.0 < 32.0);
        are_codes(255.0) && (are_in_bands || 2 * good > field.numbers().count())
    };
    let is_ua = || {
        let is_code = |code: f64| code == 0.0 || (UA_UNCERTAIN..UA_BAD + UA_UNCERTAIN).contains(&code);
        field.numbers().all(is_code)
            && (plain(&field.header) == "statuscode" || field.numbers().any(|it| it > 0.0))
    };
    match field.is_usual {
        false => !field.texts.is_empty() && (is_named || field.texts.iter().all(is_verdict)),
        true if has("severity") => are_codes(EPICS_INVALID),
        true if VALIDITY_NAMES.contains(&&*plain(&field.header)) => are_codes(1.0),
        true => ((has("quality") || has("qual")) && is_opc()) || (is_named && !has("q") && is_ua()),
    }
}

/// Finds the samples of one channel, in `rows` of a field, that stand for a missing one. Returns their rows.
pub fn markers(field: &Field, rows: &[u32], request: &Request) -> Vec<u32> {
    let given: Vec<_> = request.missing.iter().filter_map(|text| Some(numbers::quantity(text)?.0)).collect();
    let values = || rows.iter().map(|&row| field.values[row as usize]).filter(|value| value.is_finite());
    let range = |values: &mut dyn Iterator<Item = f64>| {
        values.fold([f64::MAX, f64::MIN], |[min, max], value| [min.min(value), max.max(value)])
    };
    let is_stated = |value: f64| value.abs() >= OVERLOAD || given.contains(&value);
    let (mut min, mut max, mut has_stated) = (f64::MAX, f64::MIN, false);
    for value in values() {
        match is_stated(value) {
            true => has_stated = true,
            false => (min, max) = (min.min(value), max.max(value)),
        }
    }
    let mut nines: Vec<_> = [min, max].into_iter().filter(|&end| is_all_nines(end)).collect();
    if request.missing.iter().any(|text| text == NONE) {
        nines.clear();
    } else if !nines.is_empty() {
        // A logger may have a marker for each kind of fault, and the outer one hides the others.
        for value in values().filter(|value| value.abs() >= 999.0) {
            if !nines.contains(&value) && nines.len() < MAX_MARKERS && is_all_nines(value) {
                nines.push(value);
            }
        }
        let [low, high] = range(&mut values().filter(|value| !is_stated(*value) && !nines.contains(value)));
        nines.retain(|&marker| match low <= high {
            // A switch between 0 and 999 is a signal.
            true if low == high && (0.0..9999.0).contains(&marker) => false,
            true => {
                (low - marker).max(marker - high) > (MARKER_RANGES * (high - low)).max(marker.abs() / 2.0)
            }
            false => marker < 0.0,
        });
    }
    let is_marker = |row: &&u32| {
        let value = field.values[**row as usize];
        value.is_finite() && (is_stated(value) || nines.contains(&value))
    };
    if has_stated || !nines.is_empty() {
        rows.iter().filter(is_marker).copied().collect()
    } else {
        Vec::new()
    }
}

/// Whether a value is written as −999, 9999.9, −7999 or the like.
fn is_all_nines(value: f64) -> bool {
    let size = value.abs();
    [6999.0, 7999.0].contains(&size)
        || ((999.0..1e10).contains(&size) && (size as f32).to_string().bytes().all(|it| b"9.".contains(&it)))
}
