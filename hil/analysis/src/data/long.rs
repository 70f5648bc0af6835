//! Long tables, in which a column says which sensor each row is of.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use super::{
    Request,
    field::{Cell, Field},
    names::{as_argument, plain, split_unit, words},
    roles::{Role, Roles},
    row_units,
    table::{Table, require_decoded},
    time::steps::Steps,
};

/// A column with one of these words in its name may name sensors.
const LABEL_WORDS: [&str; 24] = [
    "name",
    "tag",
    "tagname",
    "sensor",
    "channel",
    "ch",
    "kanal",
    "address",
    "signal",
    "variable",
    "field",
    "metric",
    "parameter",
    "pv",
    "topic",
    "entity",
    "key",
    "measurement",
    "id",
    "device",
    "node",
    "series",
    "item",
    "station",
];
/// The names of a column that holds the samples of many sensors.
const VALUE_NAMES: [&str; 10] =
    ["value", "values", "val", "reading", "state", "data", "wert", "messwert", "varvalue", "measurement"];

/// Only the likeliest columns of labels are tried, since each pair of them costs a pass over the rows.
const MAX_LABELS: usize = 8;
/// Whether labels part the samples is judged by this many rows.
const JUDGED_ROWS: usize = 4096;
/// A column of numbers that has no telling name is suspected of naming at most this many sensors.
const MAX_NUMBERED_SENSORS: usize = 16;
/// Columns with these words go round too, and samples may well follow them.
const CALENDAR_WORDS: [&str; 7] = ["hour", "day", "weekday", "dayofweek", "month", "quarter", "season"];

/// The sensors of a long table.
pub struct Sensors {
    pub names: Vec<String>,
    /// The rows of each.
    pub rows: Vec<Vec<u32>>,
    /// The column of their samples, if one is named as such.
    pub value: Option<usize>,
    /// The unit of each, if a column gives them.
    pub units: Option<Vec<String>>,
}

/// Rows in groups, by the labels that some columns give them.
struct Groups {
    names: Vec<String>,
    of_row: Vec<u32>,
}

impl Groups {
    fn one(rows: usize) -> Self {
        Self { names: vec![String::new()], of_row: vec![0; rows] }
    }

    /// Splits each group by the cells of a further column. It gives up when they look like remarks, by their number.
    fn split(&self, field: &Field, most: usize) -> Option<Self> {
        let (mut known, mut names, mut of_row) =
            (HashMap::new(), Vec::new(), Vec::with_capacity(self.of_row.len()));
        for (&group, cell) in self.of_row.iter().zip(field.cells()) {
            let (bits, text) = match cell {
                Cell::Number(number) => (Some(number.to_bits()), ""),
                Cell::Text(text) => (None, text),
                Cell::Absent => (None, ""),
            };
            of_row.push(*known.entry((group, bits, text)).or_insert_with(|| {
                // A number alone would make a poor name.
                let column = if bits.is_some() { split_unit(&field.header).0 } else { "" };
                let parts = [&*self.names[group as usize], column, &cell.text()].map(str::to_owned);
                names.push(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" "));
                names.len() as u32 - 1
            }));
            if names.len() > most {
                return None;
            }
        }
        Some(Self { names, of_row })
    }

    fn rows(&self) -> Vec<Vec<u32>> {
        let mut rows = vec![Vec::new(); self.names.len()];
        (0..).zip(&self.of_row).for_each(|(row, &group)| rows[group as usize].push(row));
        rows
    }

    /// How the times go within each group.
    fn steps(&self, times_s: &[f64]) -> Vec<Steps> {
        self.rows().iter().map(|rows| Steps::of(rows.iter().map(|&row| times_s[row as usize]))).collect()
    }

    /// Whether a column moves far less within each group than from row to row, as the samples of mixed sensors do.
    fn calm(&self, field: &Field) -> bool {
        let (mut lasts, mut last, mut within, mut across) =
            (vec![f64::NAN; self.names.len()], f64::NAN, 0.0, 0.0);
        for (&group, &value) in
            self.of_row.iter().zip(&field.values).take(JUDGED_ROWS).filter(|it| it.1.is_finite())
        {
            within += (value - std::mem::replace(&mut lasts[group as usize], value)).abs().max(0.0);
            across += (value - std::mem::replace(&mut last, value)).abs().max(0.0);
        }
        within > 0.0 && 5.0 * within < across
    }

    /// Whether some group comes back again and again for a single row, as a slow sensor does and a state does not.
    fn has_lone_rows(&self) -> bool {
        self.rows().iter().any(|rows| rows.len() >= 4 && rows.windows(2).all(|pair| pair[1] > pair[0] + 1))
    }

    /// The share of rows that have the time of their group's last row, or an earlier one.
    fn clashing_share(&self, times_s: &[f64]) -> f64 {
        let steps = self.steps(times_s);
        let sum = |count: fn(&Steps) -> usize| steps.iter().map(count).sum::<usize>() as f64;
        sum(|steps| steps.count - steps.rising) / sum(|steps| steps.count).max(1.0)
    }
}

/// The place of a header among the names for a column of many sensors' samples.
pub fn value_rank(header: &str) -> Option<usize> {
    let name = plain(split_unit(header).0);
    VALUE_NAMES.iter().position(|known| *known == name)
}

fn label_rank(field: &Field) -> Option<usize> {
    words(&field.header).iter().filter_map(|it| LABEL_WORDS.iter().position(|word| word == it)).min()
}

pub fn varies(mut values: impl Iterator<Item: PartialEq>) -> bool {
    values.next().is_some_and(|first| values.any(|value| value != first))
}

/// Finds whether a table is long. `times_s` are its rows', if it has any.
pub fn sensors(
    table: &mut Table,
    roles: &mut Roles,
    times_s: Option<&[f64]>,
    request: &Request,
) -> Result<Option<Sensors>> {
    let fields = &table.fields;
    let is_open = |at: usize| matches!(roles.get(at), Role::Free | Role::Asked);
    let holds_numbers = |at: usize| fields[at].numbers().next().is_some();
    let is_label = |field: &Field| label_rank(field).is_some() && field.numbers().all(|it| it.fract() == 0.0);
    let samples: Vec<_> = (0..fields.len())
        .filter(|&at| {
            is_open(at) && fields[at].is_usual && varies(fields[at].numbers()) && !is_label(&fields[at])
        })
        .collect();
    // Beside other samples, a `state` is one more of them.
    let is_state = |at: usize| plain(&fields[at].header) == "state" && samples.iter().any(|&it| it != at);
    let value = (0..fields.len())
        .filter(|&at| {
            is_open(at) && value_rank(&fields[at].header).is_some() && holds_numbers(at) && !is_state(at)
        })
        .min_by_key(|&at| value_rank(&fields[at].header));
    let unit = fields.iter().position(row_units::holds_units);
    let given = request.name_column.iter().filter_map(|name| roles.find(name).transpose());
    let given: Vec<_> = given.collect::<Result<_>>()?;
    let (columns, groups) = if !given.is_empty() {
        let split = |groups: Groups, &at: &usize| groups.split(&fields[at], usize::MAX).unwrap_or(groups);
        let groups = given.iter().fold(Groups::one(table.rows), split);
        (given, groups)
    } else if request.name_column.is_empty() && !table.is_exact {
        let others: Vec<_> = (0..fields.len())
            .filter(|&at| {
                matches!(roles.get(at), Role::Free | Role::Aside) && ![value, unit].contains(&Some(at))
            })
            .collect();
        let Some((columns, groups)) = find_labels(table, &others, value, &samples, times_s) else {
            return require_no_numbered_sensors(table, &others, &samples).map(|()| None);
        };
        let labels = &fields[columns[0]];
        if value.and(label_rank(labels)).is_none() || samples.len() > 1 {
            let name = &labels.header;
            table.warn(format!("`{name}` is taken to name sensors; if it does not, say --name-column none"));
        }
        (columns, groups)
    } else {
        return Ok(None);
    };
    // A file of one sensor may be asked for by its column.
    if groups.names.len() == 1 && value.is_some_and(|at| roles.get(at) == Role::Asked) {
        return Ok(None);
    }
    let rows = groups.rows();
    for (name, rows) in groups.names.iter().zip(&rows) {
        require_decoded(name)?;
        let column = &fields[columns[0]].header;
        ensure!(
            !name.is_empty(),
            "{} has no name in `{column}`; give it one, or delete it",
            table.place(rows[0] as usize)
        );
    }
    let is_sample = |&at: &usize| is_open(at) && fields[at].is_usual && !columns.contains(&at);
    let measured =
        unit.and_then(|unit| value.or((0..unit).rfind(is_sample)).or((unit..fields.len()).find(is_sample)));
    let units = (measured.zip(unit))
        .map(|(measured, unit)| row_units::scale(table, measured, unit, &groups.of_row, groups.names.len()));
    columns.into_iter().chain(unit).for_each(|column| roles.set(column, Role::Used));
    Ok(Some(Sensors { names: groups.names, rows, value, units }))
}

/// Refuses a table in which a few whole numbers take turns and the samples jump with them. They could be sensors, or
/// a signal that drives the others.
fn require_no_numbered_sensors(table: &Table, columns: &[usize], samples: &[usize]) -> Result<()> {
    let turns = |&at: &usize| {
        let values = &table.fields[at].values[..table.rows.min(JUDGED_ROWS)];
        let count = 1 + values[1..].iter().take(MAX_NUMBERED_SENSORS).position(|it| *it == values[0])?;
        let repeats = values.iter().zip(&values[count..]).filter(|(a, b)| a == b && a.fract() == 0.0).count();
        let is_dated = words(&table.fields[at].header).iter().any(|it| CALENDAR_WORDS.contains(&it.as_str()));
        let goes_round = count > 1 && repeats >= 3 * count && 10 * repeats >= 9 * (values.len() - count);
        (goes_round && !is_dated).then_some((at, count))
    };
    for (at, count) in columns.iter().filter_map(turns).take(MAX_LABELS) {
        let Some(groups) = Groups::one(table.rows.min(JUDGED_ROWS)).split(&table.fields[at], count) else {
            continue;
        };
        if groups.names.len() == count && samples.iter().any(|&it| groups.calm(&table.fields[it])) {
            let name = &table.fields[at].header;
            bail!(
                "`{name}` goes round {count} numbers, which could be of sensors; say --name-column {} or --name-column none",
                as_argument(name)
            );
        }
    }
    Ok(())
}

/// The columns whose labels part the rows into sensors, if there is evidence that they do.
fn find_labels(
    table: &Table,
    columns: &[usize],
    value: Option<usize>,
    samples: &[usize],
    times_s: Option<&[f64]>,
) -> Option<(Vec<usize>, Groups)> {
    let fields = &table.fields;
    let rank = |at: usize| label_rank(&fields[at]);
    let is_value_alone = value.is_some() && samples.iter().all(|&at| Some(at) == value);
    let is_label = |&at: &usize| match fields[at].is_usual {
        true => rank(at).is_some() && fields[at].numbers().all(|number| number.fract() == 0.0),
        false => fields[at].calendar.is_none() && !fields[at].texts.is_empty(),
    };
    let mut labels: Vec<_> = columns.iter().copied().filter(is_label).collect();
    labels.sort_by_key(|&at| (rank(at).is_none(), fields[at].is_usual, rank(at)));
    labels.truncate(MAX_LABELS);
    labels.first()?;
    let (all, most) = (Groups::one(table.rows), table.rows.div_ceil(2).max(2));
    let clashing = |groups: &Groups| times_s.map_or(0.0, |times_s| groups.clashing_share(times_s));
    let shares_times = clashing(&all) > 0.1;

    let mut alone = None;
    for &first in &labels {
        let Some(mut groups) = all.split(&fields[first], most) else { continue };
        let is_declared = rank(first).is_some() && is_value_alone;
        if groups.names.len() == 1 {
            alone = alone.or((is_declared && !fields[first].is_usual).then_some((vec![first], groups)));
            continue;
        }
        // One label may not be enough, as with a host and a field.
        let mut used = vec![first];
        for &further in labels.iter().filter(|&&it| it != first) {
            let share = clashing(&groups);
            let finer = (share > 0.0).then(|| groups.split(&fields[further], most)).flatten();
            if let Some(finer) = finer.filter(|finer| {
                clashing(finer) < share
                    && ((rank(first).is_some() && value.is_some()) || clashing(finer) < 0.6 * share)
            }) {
                (groups, used) = (finer, [used, vec![further]].concat());
            }
        }
        let changes = groups.of_row.windows(2).filter(|pair| pair[0] != pair[1]).count();
        let are_calmed = || samples.iter().any(|&at| groups.calm(&fields[at]));
        let has_slow_sensor =
            is_value_alone && !fields[first].is_usual && groups.has_lone_rows() && are_calmed();
        let take_turns = 2 * changes >= table.rows
            && (rank(first).is_some() || samples.len() < 2 || are_calmed())
            && times_s.is_some_and(|times_s| groups.steps(times_s).iter().all(Steps::is_even));
        // Runs of one sensor lie one below another too, and are episodes.
        let is_stacked = 4 * changes < table.rows || changes < groups.names.len();
        let may_stack = (value.is_some() || rank(first).is_some())
            && !fields[first].is_usual
            && !is_of_runs(&fields[first]);
        let are_parted = clashing(&groups) <= 0.05
            && if is_stacked { may_stack && clashing(&all) > 0.0 } else { shares_times };
        let is_named_in_turn = rank(first).is_some() && !fields[first].is_usual && !is_stacked;
        if (is_declared && !(fields[first].is_usual && changes < 2))
            || are_parted
            || take_turns
            || has_slow_sensor
            || is_named_in_turn
        {
            return Some((used, groups));
        }
    }
    alone
}

fn is_of_runs(field: &Field) -> bool {
    words(&field.header)
        .iter()
        .any(|word| ["run", "trial", "test", "batch", "take", "session"].contains(&word.as_str()))
}
