//! Reads the numbers that a table has as texts: with decimal commas, thousands separators or units.
//!
//! One cell cannot say what `1,234` is, so the marks are settled by its column, or failing that by the table.

use std::collections::HashSet;

use super::{
    Request,
    field::{Field, UNUSABLE},
    names::{split_unit, with_unit},
    numbers::{self, parse_with, split_quantity},
    table::Table,
    time::dates,
    units,
};

/// A column with more texts than numbers still holds samples if it has at most this many different texts, as when a
/// sensor was off for most of a log.
const FEW_STRAYS: usize = 3;

/// What a column's texts are. Each `Option` has the first row of its kind.
#[derive(Default)]
struct Census<'a> {
    numerals: usize,
    switches: usize,
    strays: usize,
    different_strays: HashSet<&'a str>,
    /// Numerals that fit only a decimal comma, only a decimal point, or both with different values.
    comma: Option<usize>,
    point: Option<usize>,
    either: Option<usize>,
    unit: Option<&'a str>,
    has_prefixes: bool,
    /// A numeral with a unit that cannot be scaled to the others', and one that is not 0 and has no unit.
    other_unit: Option<usize>,
    bare: Option<usize>,
    /// A text that starts as a number does, or has digits and no words. It is more likely a damaged sample than an instrument's message.
    damaged: Option<usize>,
}

/// How a column of samples is read.
struct Reading {
    mark: char,
    unit: String,
    fault: Option<(usize, String)>,
    is_usual: bool,
    has_switches: bool,
}

/// Leaves texts only in columns of labels and dates, and where they stand among samples.
pub fn read_numbers(table: &mut Table, request: &Request) {
    let censuses: Vec<_> = table.fields.iter().map(|field| Census::of(field, request)).collect();
    let of_samples =
        || censuses.iter().zip(&table.fields).filter(|(census, field)| census.holds_numbers(field));
    let has_commas = of_samples().any(|(census, _)| census.comma.is_some());
    let has_points = of_samples().any(|(census, field)| field.has_decimal_point || census.point.is_some());
    let readings: Vec<_> = (censuses.iter().zip(&table.fields))
        .map(|(census, field)| census.reading(field, request, has_commas, has_points))
        .collect();
    for (field, reading) in table.fields.iter_mut().zip(readings) {
        match reading {
            Some(reading) => reading.apply(field, request),
            None => field.is_usual = false,
        }
    }
}

/// Tells the user of a column that is left out although its cells look like samples, as `$10.50` and `0x03F5` do.
pub fn warn_of_unread(table: &Table, column: usize) {
    let field = &table.fields[column];
    let texts: HashSet<_> = field.texts.iter().take(64).collect();
    let is_numeral = |text: &&&str| {
        numbers::starts_as_number(text.trim_start_matches(['$', '€', '£', '¥', '[', ' ']))
            && !dates::looks_dated(text)
    };
    let example = field.texts.iter().next().filter(|_| !field.is_usual && field.calendar.is_none());
    if let Some(text) =
        example.filter(|_| texts.len() > 1 && 2 * texts.iter().filter(is_numeral).count() > texts.len())
    {
        let name = &field.header;
        table.warn(format!(
            "`{name}` is left out, since cells such as `{text:.40}` are no numbers with a known unit"
        ));
    }
}

/// Whether a column has both `987` and `1.104`, and nothing between to show that the second is about 1.
fn skips_to_hundreds(field: &Field) -> bool {
    field.numbers().all(|it| if it.fract() == 0.0 { it.abs() < 1000.0 } else { it.abs() < 100.0 })
        && field.numbers().any(|it| it.abs() >= 100.0)
        && field.numbers().any(|it| it.fract() != 0.0)
}

impl<'a> Census<'a> {
    fn of(field: &'a Field, request: &Request) -> Self {
        let mut census = Self::default();
        let is_formatted = request.time_format.is_some() && request.names_time(&field.header);
        if (is_formatted || field.texts.iter().next().is_some_and(dates::looks_dated))
            && field.numbers().next().is_none()
        {
            return Self { strays: field.texts.iter().len(), ..census };
        }
        for (row, text) in field.placed_texts() {
            if split_quantity(text).is_some_and(|(numeral, unit)| census.count_numeral(row, numeral, unit)) {
                continue;
            } else if numbers::truth(text).is_some() {
                census.numerals += 1;
            } else if !numbers::is_absent(text) && !request.missing.iter().any(|marker| marker == text) {
                census.strays += 1;
                census.switches += usize::from(numbers::switch(text).is_some());
                if census.different_strays.len() <= FEW_STRAYS {
                    census.different_strays.insert(text);
                }
                // Windows writes an infinity as `1.#INF`.
                let is_wordless = text.contains(char::is_numeric)
                    && !text.contains(|it: char| it.is_alphabetic() || "<>".contains(it));
                if (numbers::starts_as_number(text) || is_wordless) && !text.contains('#') {
                    census.damaged.get_or_insert(row);
                }
            }
        }
        let bare = census.unit.and_then(|_| field.values.iter().position(|it| it.is_finite() && *it != 0.0));
        Self { bare: census.bare.or(bare), ..census }
    }

    /// Returns whether it is a numeral.
    fn count_numeral(&mut self, row: usize, numeral: &str, unit: &'a str) -> bool {
        let (by_point, by_comma) = (parse_with(numeral, '.'), parse_with(numeral, ','));
        match (by_point, by_comma) {
            (None, None) => return false,
            // With no comma, `10.100.200.1` is more likely an address.
            (None, Some(_)) if !numeral.contains(',') && self.comma.is_none() => return false,
            (None, Some(_)) => _ = self.comma.get_or_insert(row),
            (Some(_), None) => _ = self.point.get_or_insert(row),
            (Some(one), Some(other)) if one != other && numeral.contains(',') => {
                self.either.get_or_insert(row);
            }
            _ => {}
        }
        self.numerals += 1;
        if unit.is_empty() {
            self.bare = self.bare.or((by_point.or(by_comma) != Some(0.0)).then_some(row));
        } else if *self.unit.get_or_insert(unit) != unit {
            self.has_prefixes = true;
            if self.unit.is_some_and(|first| units::split_prefix(first).1 != units::split_prefix(unit).1) {
                self.other_unit.get_or_insert(row);
            }
        }
        true
    }

    fn holds_numbers(&self, field: &Field) -> bool {
        if self.strays == 0 && self.other_unit.is_none() {
            return true;
        }
        let plain = field.numbers().count();
        // `3 faults` and `2 retries` are remarks.
        let are_remarks = self.other_unit.is_some() && !self.unit.is_some_and(units::is_known);
        let (numbers, strays) = match are_remarks {
            true => (plain, self.strays + self.numerals),
            false => (plain + self.numerals, self.strays),
        };
        let different = self.different_strays.len();
        numbers >= strays || (numbers >= 2 * different && (1..=FEW_STRAYS).contains(&different))
    }

    /// `None` for a column of labels. The truths say which decimal marks the table has.
    fn reading(
        &self,
        field: &Field,
        request: &Request,
        has_commas: bool,
        has_points: bool,
    ) -> Option<Reading> {
        let has_numbers = self.numerals > 0 || field.numbers().next().is_some();
        let has_switches = !has_numbers && self.switches > 0 && 2 * self.switches >= self.strays;
        if !has_switches && !self.holds_numbers(field) {
            return None;
        }
        let has_own_points = field.has_decimal_point || self.point.is_some();
        let is_comma = self.comma.is_some() || (has_commas && !has_points && self.either.is_some());
        let mark = request.decimal.unwrap_or(if is_comma { ',' } else { '.' });
        let (name, stated) = split_unit(&field.header);
        let base = |unit| units::split_prefix(unit).1;
        let unit = match self.unit.unwrap_or_default() {
            own if base(own) == base(stated) => stated,
            own if self.has_prefixes => base(own),
            own => own,
        };

        let at = |row: Option<usize>, cause: &str| {
            row.map(|row| (row, format!("`{:.40}` in `{name}` {cause}", field.cell(row).text())))
        };
        let unclear = "could have a decimal or a thousands separator; say --decimal point or --decimal comma";
        let marks = match (request.decimal, mark) {
            (Some('.'), _) => at(self.comma, "does not fit --decimal point"),
            (Some(_), _) => at(self.point, "does not fit --decimal comma"),
            (None, ',') if has_own_points => {
                at(self.point.or(field.point_row), "has a decimal point, and others there a comma; use one")
            }
            (None, ',') => at(field.point_row, unclear),
            (None, _) if has_own_points => None,
            (None, _) => at(
                self.either
                    .or(field.point_row.filter(|_| has_commas || (!has_points && skips_to_hundreds(field)))),
                unclear,
            ),
        };
        let bare = self.bare.filter(|_| !unit.is_empty() && unit != stated);
        let fault = marks
            .or_else(|| at(self.other_unit.or(bare), "is not in the unit of the other cells; use one unit"))
            .or_else(|| at(self.damaged, "is not a number; mend it, or give it to --missing"));
        Some(Reading { mark, unit: unit.into(), fault, is_usual: has_numbers, has_switches })
    }
}

impl Reading {
    fn apply(self, field: &mut Field, request: &Request) {
        let per_unit = units::split_prefix(&self.unit).0;
        let read = |text: &str| {
            let number = split_quantity(text).and_then(|(numeral, unit)| {
                let is_scaled = !unit.is_empty() && unit != self.unit;
                let scale = if is_scaled { units::split_prefix(unit).0 / per_unit } else { 1.0 };
                Some(parse_with(numeral, self.mark)? * scale)
            });
            number
                .or_else(|| numbers::truth(text))
                .or_else(|| numbers::switch(text).filter(|_| self.has_switches))
                .or_else(|| numbers::is_absent(text).then_some(f64::NAN))
                .or_else(|| request.missing.iter().any(|marker| marker == text).then_some(UNUSABLE))
        };
        if !field.texts.is_empty() {
            *field = field.with_texts_read(read);
        }
        field.header = with_unit(&field.header, &self.unit);
        field.is_usual &= self.is_usual;
        field.fault = field.fault.take().or(self.fault);
    }
}
