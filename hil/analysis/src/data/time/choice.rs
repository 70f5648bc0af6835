//! Chooses the column that holds a table's time, and any others that hold the times of some channels.

use anyhow::{Result, bail, ensure};

use super::{
    dates::{self, looks_dated},
    duration::{DAY_S, show_duration},
    names, parts,
    steps::Steps,
    unit,
};
use crate::data::{
    Request,
    field::{Calendar, Field},
    names::{as_argument, plain, split_unit, words},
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

/// Dates and a column of numbers whose spans differ by more than this factor are not the same time.
const MAX_SPAN_RATIO: f64 = 10.0;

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
    let has_others = table.fields.iter().filter(|field| field.is_usual).count() > 1;
    set_counters_aside(table, roles, &steps, given, has_others);
    let first =
        (0..steps.len()).find(|&column| table.fields[column].is_usual && roles.get(column) != Role::Aside);
    let mut signs: Vec<_> = (0..steps.len())
        .filter(|&column| roles.is_free(column))
        .filter_map(|column| {
            let is_first = has_others && first == Some(column);
            let has_nanoseconds = || {
                is_first
                    && steps[column].are_steady()
                    && parts::found_fraction(table, roles, column).is_some_and(|(_, unit_s)| unit_s == 1e-9)
            };
            let sign = sign(table, column, &steps[column], is_first);
            Some((column, sign.or_else(|| has_nanoseconds().then_some(Sign::Shape))?))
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
        let is_doubtful =
            table.claimed_unit_s.and(table.period_s).filter(|_| request.sample_period_s.is_none());
        if let Some(period_s) = is_doubtful {
            bail!(
                "one setting gives a step of {}, and one another unit of time; give --sample-period",
                show_duration(period_s)
            );
        }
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
            let is_twin = letters(&table.fields[column].header) == letters(&table.fields[main].header)
                && steps[column].is_even()
                && steps[column].first == steps[main].first;
            let could_be =
                (is_twin && roles.is_free(column)) || signs.binary_search_by_key(&column, |it| it.0).is_ok();
            if could_be && steps[column].go_on() && is_of_own_channels(table, roles, &steps, main, column) {
                clocks.push(read(table, roles, column, request)?);
            }
        }
        if let Some(second) = clocks.get(1) {
            let [main, own] = [main, second.column].map(|column| &table.fields[column].header);
            table.warn(format!(
                "`{own}` is taken for the time of its own channels; if it is not, say --time-column {}",
                as_argument(main)
            ));
        }
    }
    for &(column, sign) in &signs {
        let (field, own) = (&table.fields[column], &steps[column]);
        if roles.get(column) != Role::Aside {
            continue;
        } else if field.calendar.is_some() {
            if given.is_none()
                && table.fields[main].calendar.is_none()
                && steps[main].falling == 0
                && own.rising >= 7
            {
                require_agreement(table, &clocks[0], field)?;
            }
        } else if is_measured(field, own, sign, &clocks[0]) {
            roles.set(column, Role::Free);
        } else if let Some((part, _)) = parts::found_fraction(table, roles, column) {
            roles.set(part, Role::Aside);
        }
    }
    Ok(clocks)
}

fn span(values: &[f64]) -> f64 {
    let mut given = values.iter().filter(|it| it.is_finite());
    given.next().zip(given.next_back()).map_or(0.0, |(first, last)| (last - first).abs())
}

fn letters(header: &str) -> String {
    plain(split_unit(header).0).replace(char::is_numeric, "")
}

fn require_agreement(table: &Table, clock: &Clock, dates: &Field) -> Result<()> {
    let (name, own_s, dated_s) =
        (&table.fields[clock.column].header, span(&clock.seconds), span(&dates.values));
    ensure!(
        (1.0 / MAX_SPAN_RATIO..MAX_SPAN_RATIO).contains(&(own_s / dated_s)),
        "`{name}` spans {}, and `{}` {}; say --time-column {} or --time-column {}",
        show_duration(own_s),
        dates.header,
        show_duration(dated_s),
        as_argument(&dates.header),
        as_argument(name)
    );
    Ok(())
}

/// Whether a column that speaks of time holds samples, as a latency does, and is not another way to write the time.
fn is_measured(field: &Field, steps: &Steps, sign: Sign, clock: &Clock) -> bool {
    if sign != Sign::Hint {
        return field.is_usual && !steps.go_on() && steps.falling > 0;
    }
    let (step, step_s) =
        (steps.usual.unwrap_or(0.0), Steps::of(clock.seconds.iter().copied()).usual.unwrap_or(0.0));
    let (own, span_s) = (span(&field.values), span(&clock.seconds));
    let keeps_pace = |unit_s: f64| {
        (step * unit_s - step_s).abs() <= 0.1 * step_s
            || (own * unit_s - span_s).abs() <= 0.1 * span_s + (step * unit_s).min(span_s / 2.0)
    };
    unit::epoch_unit_s(steps.first).is_none()
        && match names::stated_unit_s(&field.header) {
            Some(unit_s) => !keeps_pace(unit_s),
            None => ![1e-9, 1e-7, 1e-6, 1e-3, 1.0, 60.0, 3600.0, DAY_S].into_iter().any(keeps_pace),
        }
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
    (is_first && (steps.is_even() || is_epoch(steps)) && split_unit(&field.header).1.is_empty())
        .then_some(Sign::Shape)
}

fn is_epoch(steps: &Steps) -> bool {
    steps.are_telling()
        && steps.are_steady()
        && steps.first > 1e9
        && unit::epoch_unit_s(steps.first).is_some()
}

/// Whether a column of texts has what look like dates that differ from row to row, in a format that is not known.
fn has_unread_dates(field: &Field) -> bool {
    let mut texts = field.texts.iter();
    let first = texts.next().filter(|first| looks_dated(first));
    first.is_some_and(|first| texts.take(8).all(|text| text != first && looks_dated(text)))
}

fn set_counters_aside(
    table: &Table,
    roles: &mut Roles,
    steps: &[Steps],
    given: Option<usize>,
    has_others: bool,
) {
    for (column, (Field { header, calendar, .. }, steps)) in table.fields.iter().zip(steps).enumerate() {
        if !roles.is_free(column)
            || Some(column) == given
            || calendar.is_some()
            || (column == 0 && is_epoch(steps))
        {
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
            let name = as_argument(header);
            table.warn(format!(
                "`{header}` counts the rows, and is left out; say --also {name} to keep it, or --time-column {name}"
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
        table.warn(format!(
            "`{name}` is not taken for the time; if it is, say --time-column {}",
            as_argument(name)
        ));
    }
}

/// Whether a second column of times is of the channels after it, and not another way to write the first.
fn is_of_own_channels(table: &Table, roles: &Roles, steps: &[Steps], main: usize, column: usize) -> bool {
    let (first, own) = (&table.fields[main], &table.fields[column]);
    let is_channel = |at: usize| {
        table.fields.get(at).is_some_and(|field| field.is_usual)
            && matches!(roles.get(at), Role::Free | Role::Asked)
    };
    let owner = names::owner(&own.header);
    let names_next = || {
        !owner.is_empty() && owner.iter().all(|word| words(&table.fields[column + 1].header).contains(word))
    };
    let has_other_rows =
        || first.values.iter().zip(&own.values).any(|(one, other)| one.is_finite() != other.is_finite());
    let has_other_step = || {
        let ratio = steps[main].usual.zip(steps[column].usual).map_or(1.0, |(one, other)| one / other);
        // `time A` and `time B` are two of a kind, and `time` and `heater on time` are not.
        steps[column].is_even()
            && names::owner(&first.header).len() == owner.len()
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
        let formats = match dates::has_four_parts(&text) {
            true => "'%d:%H:%M:%S' or '%H:%M:%S:%f'",
            false => "'%d/%m/%Y %H:%M'",
        };
        bail!(
            "{}: `{text:.40}` is not a time for `{}`, or could be read in two ways; describe it, as in --time-format \
             {formats}, or say --time-column none",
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
        None => unit::of(table, field, request)?,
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
