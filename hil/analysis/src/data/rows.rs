//! Arranges a table as streams of timed rows: one for the whole table, or one for each sensor that has its own times.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, bail, ensure};

use super::{
    Request,
    channels::{self, ChannelSource},
    field::{Cell, UNUSABLE},
    long::{self, Sensors},
    names::{base_names, for_unnamed, includes, split_unit, with_unit},
    numbers, quality,
    roles::{Role, Roles},
    row_units, spelling,
    stream::{NO_RUN, Stream},
    table::Table,
    time::{self, Clock},
};

/// So many channels with unusable samples are named, and the others only counted.
const NAMED_CHANNELS: usize = 5;

/// One file's samples, before they are put on a grid of ticks.
pub struct Rows {
    pub table: Table,
    pub channels: Vec<ChannelSource>,
    pub streams: Vec<Stream>,
    /// The header of the time column. Without one, the streams' times count ticks.
    pub time_column: Option<String>,
    /// What the streams' times count from, in seconds that compare with another file's.
    pub origin_s: Option<f64>,
    /// The named columns that were not used.
    pub ignored: Vec<String>,
}

/// What could be a channel: a column, or in a long table one sensor's rows of a column.
struct Signal {
    column: usize,
    sensor: Option<usize>,
    is_usual: bool,
}

impl Rows {
    pub fn arrange(mut table: Table, request: &Request) -> Result<Self> {
        ensure!(table.rows > 0, "it holds no samples");
        if let Some(values) = table.fields.iter().position(|field| long::value_rank(&field.header).is_some())
        {
            row_units::split_off(&mut table, values);
        }
        spelling::read_numbers(&mut table, request);
        name_by_place(&mut table, request, |table, column| table.fields[column].is_usual || table.is_exact);
        let mut roles = Roles::new(&table, request)?;
        let clocks = time::clocks(&mut table, &mut roles, request)?;
        quality::apply_columns(&mut table, &mut roles, request)?;
        name_by_place(&mut table, request, |table, column| {
            table.fields[column].is_usual && roles.is_free(column)
        });
        let times_s = clocks.first().map(|clock| &clock.seconds[..]);
        let sensors = long::sensors(&mut table, &mut roles, times_s, request)?;
        if sensors.is_none() {
            row_units::apply_to_columns(&mut table, &mut roles);
        }

        let (headers, signals) = signals(&table, &roles, sensors.as_ref());
        let channels = channels::choose(&headers, request, |signal| signals[signal].is_usual)?;
        let chosen: Vec<_> = channels.iter().map(|channel| &signals[channel.signal]).collect();
        let columns: HashSet<_> = chosen.iter().map(|signal| signal.column).collect();
        (0..table.fields.len())
            .filter(|it| columns.contains(it))
            .try_for_each(|it| require_samples(&table, it))?;
        let is_unused = |&it: &usize| !columns.contains(&it) && roles.get(it) != Role::Used;
        for column in (0..table.fields.len()).filter(|it| is_unused(it) && request.channels.is_empty()) {
            spelling::warn_of_unread(&table, column);
        }
        let unused = (0..table.fields.len()).filter(is_unused).map(|column| &table.fields[column].header);
        let ignored = unused.chain(&table.unread).filter(|name| !name.is_empty()).cloned().collect();

        let runs = runs(&table, &roles, sensors.is_some())?;
        let streams = streams(&table, &chosen, sensors, &clocks, &runs, request)?;
        let time_column = clocks.first().map(|clock| table.fields[clock.column].header.clone());
        let origin_s = clocks.first().and_then(|clock| clock.calendar.origin_s);
        let mut rows = Self { table, channels, streams, time_column, origin_s, ignored };
        if !rows.table.is_exact {
            rows.count_unusable(request);
        }
        Ok(rows)
    }

    /// Makes markers such as 9.9e37 missing, and tells the user of those and of texts among the samples.
    fn count_unusable(&mut self, request: &Request) {
        let mut marked = 0;
        for stream in &self.streams {
            for &(channel, column) in &stream.channels {
                let field = &self.table.fields[column];
                let mut rows = quality::markers(field, &stream.rows, request);
                let is_text = |row: &&u32| field.has_text(**row as usize);
                let texts = stream.rows.iter().take_while(|_| !field.texts.is_empty()).filter(is_text);
                let count = rows.len() + texts.clone().count();
                let Some(&first) = texts.chain(&rows).min() else { continue };
                marked += 1;
                if marked <= NAMED_CHANNELS {
                    let (name, cell) = (&self.channels[channel].name, field.cell(first as usize));
                    let shown = match cell {
                        Cell::Number(number) if number.abs() > 1e15 => format!("{number:e}").into(),
                        _ => cell.text(),
                    };
                    let place = self.table.place(first as usize);
                    self.table.warn(format!(
                        "{count} sample(s) of `{name}`, such as `{shown:.40}` at {place}, are missing"
                    ));
                }
                rows.drain(..).for_each(|row| self.table.fields[column].values[row as usize] = UNUSABLE);
            }
        }
        if marked > NAMED_CHANNELS {
            self.table.warn(format!("{} more channel(s) have such samples", marked - NAMED_CHANNELS));
        }
    }

    /// The first and the last time, if they can be compared with another file's.
    pub fn span_s(&self) -> Option<[f64; 2]> {
        let ends =
            self.streams.iter().flat_map(|stream| [stream.times.first(), stream.times.last()]).flatten();
        let [first, last] =
            ends.fold([f64::MAX, f64::MIN], |[first, last], &it| [first.min(it), last.max(it)]);
        self.origin_s.map(|origin_s| [origin_s + first, origin_s + last])
    }
}

/// Gives columns without names the wanted channels' in order, if those that `is_meant` picks are as many.
fn name_by_place(table: &mut Table, request: &Request, is_meant: impl Fn(&Table, usize) -> bool) {
    if !table.is_unnamed || request.channels.is_empty() {
        return;
    }
    let columns: Vec<_> = (0..table.fields.len()).filter(|&column| is_meant(table, column)).collect();
    let (wanted, headers) = (base_names(request.wanted()), table.headers());
    if for_unnamed(columns.len(), wanted.clone()) == wanted && !includes(&headers, &wanted) {
        columns.into_iter().zip(wanted).for_each(|(column, name)| table.fields[column].header = name);
    }
}

/// With their headers.
fn signals(table: &Table, roles: &Roles, sensors: Option<&Sensors>) -> (Vec<String>, Vec<Signal>) {
    let is_usual = |column: usize| {
        table.fields[column].is_usual && matches!(roles.get(column), Role::Free | Role::Asked)
    };
    let Some(sensors) = sensors else {
        let signal = |column| Signal { column, sensor: None, is_usual: is_usual(column) };
        return (number_namesakes(table.headers(), is_usual), (0..table.fields.len()).map(signal).collect());
    };
    let mut columns: Vec<_> =
        (0..table.fields.len()).filter(|&it| is_usual(it) || Some(it) == sensors.value).collect();
    columns.sort_by_key(|&column| Some(column) != sensors.value);
    let (mut headers, mut signals) = (Vec::new(), Vec::new());
    for (sensor, (name, rows)) in sensors.names.iter().zip(&sensors.rows).enumerate() {
        for &column in &columns {
            let field = &table.fields[column];
            let is_value = Some(column) == sensors.value || columns.len() == 1;
            let unit = sensors.units.as_ref().map_or(split_unit(&field.header).1, |units| &units[sensor]);
            headers.push(if is_value { with_unit(name, unit) } else { format!("{name} {}", field.header) });
            let numbers = || rows.iter().map(|&row| field.values[row as usize]).filter(|it| it.is_finite());
            // Beside the values, a number that never changes only describes the sensor.
            let is_usual = if is_value || sensors.value.is_none() {
                numbers().next().is_some()
            } else {
                long::varies(numbers())
            };
            signals.push(Signal { column, sensor: Some(sensor), is_usual });
        }
    }
    (headers, signals)
}

/// Calls two channels that are both `Voltage (V)` `Voltage 1 (V)` and `Voltage 2 (V)`.
fn number_namesakes(mut headers: Vec<String>, is_channel: impl Fn(usize) -> bool) -> Vec<String> {
    let mut namesakes = HashMap::<_, Vec<_>>::new();
    for (column, header) in headers.iter().enumerate().filter(|(column, _)| is_channel(*column)) {
        namesakes.entry(header.clone()).or_default().push(column);
    }
    for (header, columns) in namesakes.iter().filter(|(_, columns)| columns.len() > 1) {
        let (name, unit) = split_unit(header);
        (1..)
            .zip(columns)
            .for_each(|(number, &it)| headers[it] = with_unit(&format!("{name} {number}"), unit));
    }
    headers
}

fn require_samples(table: &Table, column: usize) -> Result<()> {
    table.require_fit(column)?;
    let field = &table.fields[column];
    // A sensor that was dead all day has only missing samples.
    let stray = field.placed_texts().find(|(_, text)| !numbers::says_lost(text));
    match stray.filter(|_| field.numbers().next().is_none()) {
        Some((row, text)) => {
            bail!("{}: `{text:.40}` is not a number for `{}`", table.place(row), field.header)
        }
        None => Ok(()),
    }
}

/// Numbers the run of rows that each row is in, by the table's flag, labels and breaks. An empty cell leaves the flag
/// or the label as it was. In a long table a label may come back with the next sensor, and is the same run.
fn runs(table: &Table, roles: &Roles, is_long: bool) -> Result<Vec<u32>> {
    let cells = |column: Option<usize>| column.into_iter().flat_map(|column| table.fields[column].cells());
    let (mut flags, mut labels, mut breaks) =
        (cells(roles.flag), cells(roles.episode), table.breaks.iter().peekable());
    let (mut run, mut last_run, mut label, mut is_flagged) = (0, 0, Cell::Absent, roles.flag.is_none());
    let (mut runs, mut known) = (Vec::with_capacity(table.rows), HashMap::new());
    for row in 0..table.rows {
        is_flagged = match flags.next() {
            Some(Cell::Number(flag)) => flag != 0.0,
            Some(Cell::Text(flag)) => match numbers::switch(flag).or(numbers::truth(flag)) {
                Some(flag) => flag != 0.0,
                None => {
                    bail!("{}: the flag `{flag:.40}` is neither a number, true nor false", table.place(row))
                }
            },
            _ => is_flagged,
        };
        let new_label = labels.next().filter(|own| ![Cell::Absent, label].contains(own));
        if new_label.is_some() || !is_flagged || breaks.next_if(|&&start| start <= row).is_some() {
            last_run += 1;
            run = new_label
                .filter(|_| is_long)
                .map_or(last_run, |it| *known.entry(it.text()).or_insert(last_run));
        }
        while breaks.next_if(|&&start| start <= row).is_some() {}
        label = new_label.unwrap_or(label);
        runs.push(if is_flagged { run } else { NO_RUN });
    }
    Ok(runs)
}

fn streams(
    table: &Table,
    chosen: &[&Signal],
    sensors: Option<Sensors>,
    clocks: &[Clock],
    runs: &[u32],
    request: &Request,
) -> Result<Vec<Stream>> {
    // Each time column comes before its channels, unless the last comes after all of them.
    let times_follow =
        clocks.last().is_some_and(|last| chosen.iter().all(|signal| signal.column < last.column))
            && chosen.iter().any(|signal| signal.column < clocks[0].column);
    let clock_of = |column: usize| match clocks.partition_point(|clock| clock.column < column) {
        before if times_follow => before,
        before => before.saturating_sub(1),
    };
    let is_given = |signal: &Signal, row: usize| !table.fields[signal.column].values[row].is_nan();
    // Where each row has the samples of only some channels, as in the log of a bus, each channel has its own times.
    let is_sparse = sensors.is_none() && clocks.len() == 1 && chosen.len() > 1 && !table.is_exact && {
        let count = |test: &dyn Fn(usize) -> bool| (0..table.rows.min(4096)).filter(|&row| test(row)).count();
        let rows = count(&|_| true);
        10 * count(&|row| chosen.iter().all(|signal| is_given(signal, row))) < rows
            && chosen.iter().all(|signal| 4 * count(&|row| is_given(signal, row)) < 3 * rows)
    };
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (channel, signal) in chosen.iter().enumerate() {
        let key = (clock_of(signal.column), signal.sensor, is_sparse.then_some(signal.column));
        groups.entry(key).or_default().push((channel, signal.column));
    }
    let mut streams = Vec::new();
    for ((clock, sensor, own_column), channels) in groups {
        let mut rows = match sensor.zip(sensors.as_ref()) {
            Some((sensor, sensors)) => sensors.rows[sensor].clone(),
            None => (0..table.rows as u32).collect(),
        };
        own_column
            .into_iter()
            .for_each(|it| rows.retain(|&row| !table.fields[it].values[row as usize].is_nan()));
        streams.push(Stream::new(
            table,
            rows,
            channels,
            runs,
            clocks.get(clock).zip(clocks.first()),
            request,
        )?);
    }
    streams.sort_by_key(|stream| stream.rows.first().copied());
    Ok(streams)
}
