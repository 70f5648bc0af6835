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

const QUALITY_WORDS: [&str; 5] = ["quality", "qual", "severity", "status", "statuscode"];
/// The starts of the texts that mark a sample as bad. A machine's own `error` or `fault` is no such mark.
const BAD: [&str; 5] = ["bad", "invalid", "disconnected", "notconnected", "commfail"];
/// OPC's quality codes are bytes, and good from here on.
const OPC_GOOD: f64 = 192.0;
/// The severity of an EPICS value that is invalid. The lesser ones are alarms about a value that is true.
const EPICS_INVALID: f64 = 3.0;
/// Meters write 9.9e37 for an overload, and netCDF fills with 9.97e36.
const OVERLOAD: f64 = 9e36;
/// A value of nines is a marker if it lies this many of the other samples' ranges away from them.
const MARKER_RANGES: f64 = 3.0;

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
        let is_opc = !is_severity && field.numbers().any(|code| code >= OPC_GOOD);
        let is_bad = |cell: Cell| match (cell, good) {
            (Cell::Absent, _) => false,
            (Cell::Number(code), Some(good)) => {
                good.parse().ok().or(numbers::truth(good)).or(numbers::switch(good)) != Some(code)
            }
            (Cell::Text(text), Some(good)) => !text.eq_ignore_ascii_case(good),
            (Cell::Text(text), None) => BAD.iter().any(|bad| plain(text).starts_with(bad)),
            (Cell::Number(code), None) => {
                (is_opc && code < OPC_GOOD) || (is_severity && code == EPICS_INVALID)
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
            // Several such columns each follow their samples, and a single one judges its whole row.
            let has_twins = columns.iter().filter(|&&it| table.fields[it].header == field.header).count() > 1;
            let before = samples().rfind(|&at| at < column);
            judged = if has_twins || (!own.is_empty() && given.is_none()) {
                before.into_iter().collect()
            } else {
                samples().collect()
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
    match field.is_usual {
        false => QUALITY_WORDS.into_iter().any(has) && !field.texts.is_empty(),
        true if has("severity") => are_codes(EPICS_INVALID),
        true => {
            (has("quality") || has("qual")) && are_codes(255.0) && {
                let good = field.numbers().filter(|&code| code == OPC_GOOD).count();
                2 * good > field.numbers().count()
            }
        }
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
