//! Units that each row states for itself, as in a long table or the log of a meter that changes its range.

use super::{
    field::{Cell, Field},
    long::varies,
    names::{as_argument, plain, split_unit, with_unit},
    numbers::split_quantity,
    quality::OVERLOAD,
    roles::{Role, Roles},
    table::Table,
    units::{is_known, split_prefix},
};

pub fn holds_units(field: &Field) -> bool {
    let name = plain(split_unit(&field.header).0);
    ["unit", "units", "unitofmeasurement", "einheit"].contains(&&*name) && !field.is_usual
}

/// Moves the units of a column's cells to a column of their own if they are unlike, since each may be of a sensor.
pub fn split_off(table: &mut Table, column: usize) {
    let field = &table.fields[column];
    let units = field.texts.iter().filter_map(split_quantity).map(|(_, unit)| split_prefix(unit).1);
    if !varies(units.filter(|base| !base.is_empty())) {
        return;
    }
    let mut numerals =
        Field { fault: field.fault.clone(), ..Field::of_numbers(field.header.clone(), Vec::new()) };
    let mut units = Field::of_numbers("unit".into(), Vec::new());
    for text in field.cells().map(Cell::text) {
        let (numeral, unit) = split_quantity(&text).unwrap_or((&text, ""));
        numerals.push(numeral);
        units.push_text(unit);
    }
    table.fields[column] = numerals;
    table.fields.push(units);
}

/// Scales the samples of each sensor to its first unit, and gives those units.
pub fn scale(
    table: &mut Table,
    samples: usize,
    units: usize,
    sensor_of_row: &[u32],
    sensors: usize,
) -> Vec<String> {
    let mut firsts = vec![""; sensors];
    let Ok([field, units]) = table.fields.get_disjoint_mut([samples, units]) else {
        return vec![String::new(); sensors];
    };
    for (row, unit) in units.placed_texts() {
        let (first, value) = (&mut firsts[sensor_of_row[row] as usize], &mut field.values[row]);
        if !(..OVERLOAD).contains(&value.abs()) || unit == *first {
            continue;
        } else if first.is_empty() {
            *first = unit;
        }
        let [(own_scale, own_base), (scale, base)] = [unit, first].map(split_prefix);
        *value *= own_scale / scale;
        if own_base != base && field.fault.is_none() {
            let (name, option) = (&field.header, as_argument(&units.header));
            let cause = format!(
                "`{name}` is in {unit}, and was in {first}; use one unit, or part them with --name-column {option}"
            );
            field.fault = Some((row, cause));
        }
    }
    firsts.into_iter().map(str::to_owned).collect()
}

/// Gives each column of units in a wide table to the samples before it.
pub fn apply_to_columns(table: &mut Table, roles: &mut Roles) {
    for units in 0..table.fields.len() {
        let field = &table.fields[units];
        if !roles.is_free(units) || !holds_units(field) || field.texts.is_empty() {
            continue;
        }
        let is_sample =
            |&at: &usize| table.fields[at].is_usual && matches!(roles.get(at), Role::Free | Role::Asked);
        // `Unit` may also name a machine, as in `Pump 2`.
        let Some(samples) = (0..units).rfind(is_sample).filter(|_| field.texts.iter().take(64).any(is_known))
        else {
            continue;
        };
        let unit = scale(table, samples, units, &vec![0; table.rows], 1).concat();
        let header = &mut table.fields[samples].header;
        if split_unit(header).1.is_empty() {
            *header = with_unit(header, &unit);
        }
        roles.set(units, Role::Used);
    }
}
