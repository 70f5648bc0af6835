//! Chooses the column that holds a table's time, and any others that hold the times of some channels.

use anyhow::{Result, bail};

use super::{dates::looks_dated, names, parts, steps::Steps, unit};
use crate::data::{
    Request,
    field::{Calendar, Field},
    names::{plain, split_unit, words},
    request::NONE,
    roles::{Role, Roles},
    table::Table,
};

/// Columns that count rows, whatever they hold.
const INDICES: [&str; 5] = ["", "index", "tick", "unnamed0", "indexlevel0"];
/// A name with one of these words is a counter's if its column rises by one.
const COUNTERS: [&str; 18] = [
    "record", "rec", "index", "idx", "sample", "samples", "no", "nr", "number", "seq", "sequence", "scan",
    "frame", "row", "id", "point", "pt", "counter",
];

/// A column of times.
pub struct Clock {
    pub column: usize,
    /// Since the calendar's origin, for each row. It is not finite where a row has no time.
    pub seconds: Vec<f64>,
    pub calendar: Calendar,
}

/// Why a column could be the time. The strongest is first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Name(usize),
    Dates,
    /// Its name speaks of time, and it rises.
    Hint,
    /// It is the first column of numbers, and rises evenly or counts from 1970.
    Shape,
}

/// The table's time, and after it the times that later columns have of their own.
pub fn clocks(table: &mut Table, roles: &mut Roles, request: &Request) -> Result<Vec<Clock>> {
    let given = request.time_column.as_deref().map(|name| roles.find(name)).transpose()?.flatten();
    given.into_iter().for_each(|column| roles.set(column, Role::Free));
    let is_off = request.time_column.as_deref() == Some(NONE);
    if !is_off {
        parts::read_dates(table, roles, given, request);
    }
    let steps: Vec<_> = table.fields.iter().map(|field| Steps::of(field.numbers())).collect();
    set_counters_aside(table, roles, &steps, given);
    let first =
        (0..steps.len()).find(|&column| table.fields[column].is_usual && roles.get(column) != Role::Aside);
    let has_others = table.fields.iter().filter(|field| field.is_usual).count() > 1;
    let mut signs: Vec<_> = (0..steps.len())
        .filter(|&column| roles.is_free(column))
        .filter_map(|column| {
            Some((column, sign(table, column, &steps[column], has_others && first == Some(column))?))
        })
        .collect();
    signs.retain(|&(_, sign)| !is_off || matches!(sign, Sign::Name(_)));
    let likelihood = |&&(column, sign): &&(usize, Sign)| {
        let (field, steps) = (&table.fields[column], &steps[column]);
        // Dates that could not be read are refused, rather than passed over for a worse column.
        let is_unread = field.numbers().next().is_none() && !field.texts.is_empty();
        let has_holes = sign == Sign::Dates && field.numbers().count() < table.rows;
        // The part of a second rises more strictly than the whole seconds do, and is no time by itself.
        let is_weak = sign == Sign::Shape || (sign == Sign::Hint && steps.falling > 0);
        (!(steps.go_on() || is_unread), is_weak, !(steps.are_strict() || is_unread), sign, has_holes)
    };
    let best = signs.iter().min_by_key(likelihood).copied().filter(|_| !is_off);
    let main = given.or(best.map(|(column, _)| column));
    for &(column, sign) in &signs {
        if sign != Sign::Shape || Some(column) == main {
            roles.set(column, Role::Aside);
        }
    }
    let Some(main) = main else {
        warn_of_no_time(table, roles, &steps, first.filter(|_| has_others), request);
        return Ok(Vec::new());
    };
    if given.is_none() && best == Some((main, Sign::Shape)) {
        let name = &table.fields[main].header;
        table.warn(format!(
            "`{name}` rises as a time does, and is taken for it; if it is a channel, say --time-column none"
        ));
    }
    let mut clocks = vec![read(table, roles, main, request)?];
    if given.is_none() && !table.is_exact {
        for column in main + 1..steps.len() {
            let is_twin =
                table.is_unnamed && steps[column].is_even() && steps[column].first == steps[main].first;
            let could_be =
                (is_twin && roles.is_free(column)) || signs.binary_search_by_key(&column, |it| it.0).is_ok();
            if could_be && steps[column].go_on() && is_of_own_channels(table, roles, &steps, main, column) {
                clocks.push(read(table, roles, column, request)?);
            }
        }
    }
    Ok(clocks)
}

fn sign(table: &Table, column: usize, steps: &Steps, is_first: bool) -> Option<Sign> {
    let field = &table.fields[column];
    if let Some(rank) = names::rank(&field.header) {
        return Some(Sign::Name(rank));
    }
    if field.calendar.is_some() {
        return steps.go_on().then_some(Sign::Dates);
    }
    if table.is_exact || !field.is_usual {
        return (!table.is_exact && has_unread_dates(field)).then_some(Sign::Dates);
    }
    if names::hints(&field.header) && steps.are_steady() && (is_first || steps.are_telling()) {
        return Some(Sign::Hint);
    }
    let is_epoch = steps.are_telling()
        && steps.are_steady()
        && steps.first > 1e9
        && unit::epoch_unit_s(steps.first).is_some();
    (is_first && (steps.is_even() || is_epoch) && split_unit(&field.header).1.is_empty())
        .then_some(Sign::Shape)
}

/// Whether a column of texts has what look like dates that differ from row to row, in a format that is not known.
fn has_unread_dates(field: &Field) -> bool {
    let mut texts = field.texts.iter();
    let first = texts.next().filter(|first| looks_dated(first));
    first.is_some_and(|first| texts.take(8).all(|text| text != first && looks_dated(text)))
}

fn set_counters_aside(table: &Table, roles: &mut Roles, steps: &[Steps], given: Option<usize>) {
    let has_others = table.fields.iter().filter(|field| field.is_usual).count() > 1;
    for (column, (Field { header, .. }, steps)) in table.fields.iter().zip(steps).enumerate() {
        if !roles.is_free(column) || Some(column) == given {
            continue;
        }
        let could_count = has_others && !table.is_exact && !names::is_named(header) && !names::hints(header);
        let counts = could_count && steps.count_rows();
        let skips = could_count
            && steps.are_whole
            && steps.are_telling()
            && steps.rising == steps.count
            && column == 0;
        let is_named = words(header).iter().any(|word| COUNTERS.contains(&word.as_str()));
        // A frame's index may be its time.
        let is_time = !table.fields[column].is_usual || (column == 0 && steps.is_even() && !steps.are_whole);
        if (INDICES.contains(&&*plain(header)) && !is_time) || ((counts || skips) && is_named) {
            roles.set(column, Role::Aside);
        } else if counts && column == 0 && steps.is_even() && split_unit(header).1.is_empty() {
            table.warn(format!(
                "`{header}` counts the rows, and is left out; say --also {header} to keep it, or --time-column {header}"
            ));
            roles.set(column, Role::Aside);
        }
    }
}

fn warn_of_no_time(table: &Table, roles: &Roles, steps: &[Steps], first: Option<usize>, request: &Request) {
    let rises = |&column: &usize| {
        steps[column].count >= 7 && steps[column].are_strict() && !steps[column].is_backwards
    };
    let likely = (table.fields.iter().position(|field| field.header == "T")).or(first.filter(rises));
    let is_open = request.time_column.is_none() && !table.is_exact && table.period_s.is_none();
    if let Some(column) = likely.filter(|&column| is_open && roles.is_free(column)) {
        let name = split_unit(&table.fields[column].header).0;
        table.warn(format!("`{name}` is not taken for the time; if it is, say --time-column {name}"));
    }
}

/// Whether a second column of times is of the channels after it, and not another way to write the first.
fn is_of_own_channels(table: &Table, roles: &Roles, steps: &[Steps], main: usize, column: usize) -> bool {
    let (first, own) = (&table.fields[main], &table.fields[column]);
    let is_channel = |at: usize| {
        table.fields.get(at).is_some_and(|field| field.is_usual)
            && matches!(roles.get(at), Role::Free | Role::Asked)
    };
    let letters = |header: &str| plain(split_unit(header).0).replace(char::is_numeric, "");
    let owner = names::owner(&own.header);
    let names_next = || {
        !owner.is_empty() && owner.iter().all(|word| words(&table.fields[column + 1].header).contains(word))
    };
    let has_other_rows =
        || first.values.iter().zip(&own.values).any(|(one, other)| one.is_finite() != other.is_finite());
    let has_other_step = || {
        let ratio = steps[main].usual.zip(steps[column].usual).map_or(1.0, |(one, other)| one / other);
        steps[column].is_even()
            && names::stated_unit_s(&first.header) == names::stated_unit_s(&own.header)
            && (0.002..500.0).contains(&ratio)
            && (ratio - 1.0).abs() > 0.05
    };
    let is_last = column + 1 == table.fields.len() && main > 0 && is_channel(main - 1);
    first.calendar.is_some() == own.calendar.is_some()
        && (main + 1..column).any(is_channel)
        && match is_channel(column + 1) {
            true => {
                letters(&first.header) == letters(&own.header)
                    || names_next()
                    || has_other_rows()
                    || has_other_step()
            }
            false => is_last && letters(&first.header) == letters(&own.header),
        }
}

fn read(table: &mut Table, roles: &mut Roles, column: usize, request: &Request) -> Result<Clock> {
    roles.set(column, Role::Used);
    let field = &table.fields[column];
    if let Some((row, text)) = field.placed_texts().next().filter(|_| field.numbers().next().is_none()) {
        let day =
            table.fields.iter().find(|day| names::is_of_a_day(&day.header) && day.header != field.header);
        let text = day.map_or(text.into(), |day| format!("{} {text}", day.cell(row).text()));
        bail!(
            "{}: `{text:.40}` is not a time for `{}`, or could be read in two ways; describe it, as in --time-format \
             '%d/%m/%Y %H:%M', or say --time-column none",
            table.place(row),
            field.header
        );
    }
    if field.calendar.is_none() {
        table.require_fit(column)?;
    }
    let fraction = parts::fraction(table, roles, column, request)?;
    let unit_s = match request.time_unit_s {
        _ if field.calendar.is_some() => 1.0,
        Some(unit_s) => unit_s,
        None if fraction.is_some() => 1.0,
        None => unit::of(field, request.sample_period_s.or(table.period_s))?,
    };
    let first = field.numbers().next().unwrap_or(0.0);
    let calendar = field.calendar.unwrap_or(Calendar { origin_s: Some(first * unit_s), is_local: false });
    let from = if field.calendar.is_some() { 0.0 } else { first };
    let mut seconds: Vec<_> = field.values.iter().map(|value| (value - from) * unit_s).collect();
    if let Some((part, part_s)) = fraction {
        seconds.iter_mut().zip(&table.fields[part].values).for_each(|(whole, part)| *whole += part * part_s);
        roles.set(part, Role::Used);
    }
    Ok(Clock { column, seconds, calendar })
}
