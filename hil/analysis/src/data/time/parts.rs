//! Times that a table spreads over several columns, or writes as texts. Each becomes one column of seconds.

use anyhow::{Result, ensure};
use jiff::civil::Date;

use super::{
    dates::{self, day_number, looks_dated},
    duration::{DAY_S, unit_s},
    names,
    steps::Steps,
    unit::spells_clock,
};
use crate::data::{
    Request,
    field::{Calendar, Cell, Field},
    names::{plain, split_unit, words},
    roles::{Role, Roles},
    table::Table,
};

/// The names of the columns that give a clock time by its parts, in order, each with its unit in seconds.
const CLOCK_PARTS: [(&[&str], f64); 3] = [
    (&["hour", "hr", "hh", "h"], 3600.0),
    (&["minute", "min", "mn", "mm", "mi"], 60.0),
    (&["second", "sec", "ss", "s"], 1.0),
];
/// The fraction of a second is looked for in this many columns to each side of the seconds.
const MAX_COLUMNS_APART: usize = 8;
/// The years of a number that spells a date, as 20260131 does.
const SPELLED_YEARS: std::ops::Range<f64> = 1900.0..2100.0;

/// Turns each column of dates into seconds. A clock time takes its day from a column of dates beside it.
pub fn read_dates(table: &mut Table, roles: &mut Roles, given: Option<usize>, request: &Request) {
    join_parts(table, roles);
    let (fields, format) = (&mut table.fields, request.time_format.as_deref());
    let is_named =
        |at: usize, field: &Field| Some(at) == given || (given.is_none() && names::is_named(&field.header));
    for at in (0..fields.len()).filter(|&at| roles.is_free(at)) {
        let field = &fields[at];
        let has_digits = match format {
            Some(_) => is_named(at, field),
            None => {
                (is_named(at, field) || names::hints(&field.header) || at == 0)
                    && spells_dates(field, request)
            }
        };
        if has_digits && field.calendar.is_none() && field.numbers().next().is_some() {
            fields[at] = Field { is_usual: field.is_usual, ..as_texts(field, |_| Cell::Absent) };
        }
    }
    let is_day = |field: &Field| {
        field.texts.iter().next().is_some_and(|text| !text.contains(':') || text.ends_with("00:00:00"))
            && (names::is_of_a_day(&field.header) || field.texts.iter().take(1).any(looks_dated))
    };
    let named_day = fields.iter().position(|field| names::is_of_a_day(&field.header));
    for at in (0..fields.len()).rev() {
        let field = &fields[at];
        let Some(first) = field.texts.iter().next().filter(|_| roles.is_free(at)) else { continue };
        if !(is_named(at, field)
            || looks_dated(first)
            || (field.is_usual && field.numbers().next().is_none()))
        {
            continue;
        }
        let day = [at.checked_sub(1), named_day, Some(at + 1)]
            .into_iter()
            .flatten()
            .find(|&day| day != at && day < fields.len() && roles.is_free(day) && is_day(&fields[day]));
        let day = day.filter(|_| {
            dates::holds_clock(field) || (format.is_some() && (is_named(at, field) || looks_dated(first)))
        });
        let joined = day.and_then(|day| {
            let mut days = fields[day].cells();
            dates::read(&as_texts(field, |_| days.next().unwrap_or(Cell::Absent)), format)
                .map(|read| (day, read))
        });
        match joined {
            Some((day, read)) => {
                fields[at] = read;
                roles.set(day, Role::Used);
            }
            // A clock time must not be read without a day that could not be.
            None if day.is_some_and(|day| names::is_of_a_day(&fields[day].header)) && format.is_none() => {}
            None => dates::read(field, format).into_iter().for_each(|read| fields[at] = read),
        }
    }
}

/// Writes each cell as a text, after what `before` gives for it. An empty cell there repeats the one above.
fn as_texts<'a>(field: &Field, mut before: impl FnMut(Cell) -> Cell<'a>) -> Field {
    let (mut texts, mut last) = (Field { header: field.header.clone(), ..Field::default() }, Cell::Absent);
    let mut joined = String::new();
    for cell in field.cells() {
        last = Some(before(cell)).filter(|it| *it != Cell::Absent).unwrap_or(last);
        joined.clear();
        if cell != Cell::Absent {
            joined.extend([last.text().trim_end_matches(" 00:00:00"), " ", &cell.text()]);
        }
        texts.push_text(joined.trim_start());
    }
    texts
}

/// Whether every number spells a date, with or without a time, as 202601311230 does.
fn spells_dates(field: &Field, request: &Request) -> bool {
    let Some(first) = field.numbers().next().filter(|_| request.time_unit_s.is_none()) else { return false };
    let Some(pairs) = (0..4).find(|&pairs| SPELLED_YEARS.contains(&(first / 1e4 / 100f64.powi(pairs))))
    else {
        return false;
    };
    let is_date = |number: f64| {
        let part = |pair: i32| (number / 100f64.powi(pair)).floor() % 100.0;
        let is_time = (0..pairs).all(|pair| part(pair) <= if pair == pairs - 1 { 24.0 } else { 59.0 });
        is_time
            && number.fract() == 0.0
            && (1.0..=12.0).contains(&part(pairs + 1))
            && (1.0..=31.0).contains(&part(pairs))
    };
    field.numbers().all(is_date) && names::stated_unit_s(&field.header).is_none()
}

/// Puts the time that columns of years, months, days and so on give in the place of the years.
fn join_parts(table: &mut Table, roles: &mut Roles) {
    let named: Vec<_> = table.fields.iter().map(|field| plain(split_unit(&field.header).0)).collect();
    let mut used = Vec::new();
    let mut take = |spellings: &[&str]| {
        let is_part =
            |at: &usize| spellings.contains(&named[*at].as_str()) && roles.is_free(*at) && !used.contains(at);
        (0..named.len()).find(is_part).inspect(|&column| used.push(column))
    };
    let Some(year) = take(&["year", "yr", "yy", "yyyy"]) else { return };
    let month = take(&["month", "mon", "mo", "mm"]);
    let Some(day) = take(if month.is_some() { &["day", "dy", "dd"] } else { &["doy", "day", "julianday"] })
    else {
        return;
    };
    let mut clock: Vec<_> =
        CLOCK_PARTS.iter().map_while(|&(names, unit_s)| Some((take(names)?, unit_s))).collect();
    // After a day of the year, a logger writes 08:30 as 830.
    let digits = Some(day + 1)
        .filter(|&at| clock.len() < 2 && table.fields.get(at).is_some_and(|it| spells_clock(it, 1)));
    if let Some(digits) = digits {
        clock.clear();
        used.push(digits);
    }

    let value = |column: usize, row: usize| table.fields[column].values[row];
    let day_s = |row: usize| {
        let year = Some(value(year, row))
            .filter(|it| it.is_finite())
            .map(|it| if it < 100.0 { it + 2000.0 } else { it })?;
        let first = Date::new(year as i16, month.map_or(1, |month| value(month, row) as i8), 1).ok()?;
        Some((day_number(first) + value(day, row).floor() - 1.0) * DAY_S)
    };
    let Some(origin_s) = (0..table.rows).filter_map(day_s).find(|it| it.is_finite()) else { return };
    let seconds = |row: usize| {
        let spelled_s =
            digits.map_or(0.0, |at| 60.0 * (value(at, row) - 40.0 * (value(at, row) / 100.0).floor()));
        let of_day_s =
            clock.iter().fold(spelled_s, |sum, &(column, unit_s)| sum + value(column, row) * unit_s);
        day_s(row).map_or(f64::NAN, |day_s| day_s - origin_s + of_day_s)
    };
    let joined = Field::of_numbers(table.fields[year].header.clone(), (0..table.rows).map(seconds).collect());
    let calendar = Some(Calendar { origin_s: Some(origin_s), is_local: true });
    table.fields[year] = Field { calendar, is_usual: false, ..joined };
    used[1..].iter().for_each(|&column| roles.set(column, Role::Used));
}

/// The column that holds the part of a second past each whole second of `time`, with its unit in seconds.
pub fn fraction(
    table: &Table,
    roles: &Roles,
    time: usize,
    request: &Request,
) -> Result<Option<(usize, f64)>> {
    let Some(given) = &request.nanoseconds_column else { return Ok(found_fraction(table, roles, time)) };
    let found = roles.find(given)?.map(|column| (column, 1e-9));
    ensure!(
        found.iter().all(|it| is_fraction(table, it)),
        "`{given}` holds more than whole nanoseconds below a second"
    );
    Ok(found)
}

fn is_fraction(table: &Table, &(column, unit_s): &(usize, f64)) -> bool {
    let fits = |it: f64| (0.0..(1.0 / unit_s).round()).contains(&it) && (unit_s == 1.0 || it.fract() == 0.0);
    table.fields[column].numbers().next().is_some() && table.fields[column].numbers().all(fits)
}

/// Gives what [`fraction`] does when no option names the column.
pub fn found_fraction(table: &Table, roles: &Roles, time: usize) -> Option<(usize, f64)> {
    let seconds = &table.fields[time];
    if table.is_exact || !Steps::of(seconds.numbers()).are_whole {
        return None;
    }
    let nearby = time.saturating_sub(MAX_COLUMNS_APART)..table.fields.len().min(time + MAX_COLUMNS_APART + 1);
    let others =
        || nearby.clone().filter(|&it| it != time && matches!(roles.get(it), Role::Free | Role::Aside));
    let by_name = |column: usize| {
        let mut own = words(&table.fields[column].header);
        let unit_s = match own.first()?.starts_with("frac") {
            true => Some(1.0),
            false => unit_s(&own.pop()?)
                .filter(|&it| it < 1.0 && own.iter().all(|it| words(&seconds.header).contains(it))),
        };
        Some((column, unit_s?))
    };
    // With no name to go by, it rises through most of its range within each second, and starts again with the next.
    let by_shape = |column: usize| {
        let pairs = || seconds.values.windows(2).zip(table.fields[column].values.windows(2)).take(4096);
        let within = || pairs().filter(|(seconds, _)| seconds[0] == seconds[1]);
        let most = within().map(|(_, own)| own[1]).fold(0.0, f64::max);
        let unit_s =
            [1.0, 1e-3, 1e-6, 1e-9].into_iter().find(|unit_s| (0.1..1.0).contains(&(most * unit_s)))?;
        let mut across = pairs().filter(|(seconds, _)| seconds[1] == seconds[0] + 1.0).peekable();
        let has_evidence = across.peek().is_some() || unit_s == 1e-9;
        let restarts = has_evidence && across.all(|(_, own)| own[1] < own[0]);
        (restarts && within().all(|(_, own)| own[1] > own[0])).then_some((column, unit_s))
    };
    // At a row a second only its place shows it: before the frame's name in ROS, and after two codes in EPICS.
    let by_place = |column: usize| {
        let is_code = |at: usize| table.fields[at].numbers().all(|code| code.fract() == 0.0 && code < 32.0);
        let is_placed = || match (column, table.fields.len()) {
            (1, 3..) if !table.fields[2].is_usual => !table.fields[2].texts.is_empty(),
            (4, 5) => is_code(2) && is_code(3),
            _ => false,
        };
        let is_dated = table.is_unnamed && time == 0 && seconds.numbers().next() > Some(1e9);
        (is_dated && is_placed() && table.fields[column].numbers().any(|it| it > 1e6))
            .then_some((column, 1e-9))
    };
    let steady = |&(column, unit_s): &(usize, f64)| {
        let whole = seconds.values.iter().zip(&table.fields[column].values);
        Steps::of(whole.map(|(seconds, part)| seconds + part * unit_s)).is_even() || unit_s == 1e-9
    };
    let unnamed = others().filter_map(|column| by_shape(column).or_else(|| by_place(column)));
    others().filter_map(by_name).chain(unnamed.filter(steady)).find(|it| is_fraction(table, it))
}
