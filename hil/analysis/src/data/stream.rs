//! The rows that some channels share, oldest first, with their times and episodes.

use std::ops::Range;

use anyhow::{Context, Result, bail};

use super::{
    Request,
    table::{Noun, Table},
    time::{
        Clock,
        steps::{self, MAX_JITTER, between},
        zone,
    },
};

/// The run of a row that its flag drops.
pub const NO_RUN: u32 = u32::MAX;

/// Names an episode in every stream of a file: its run of rows, and how often the clock has been set back in that.
pub type Take = (u32, u32);

pub struct Stream {
    /// The table's rows.
    pub rows: Vec<u32>,
    /// For each, in seconds, or in ticks if the table has no time.
    pub times: Vec<f64>,
    /// Places in `rows`.
    pub takes: Vec<(Take, Range<usize>)>,
    /// Each channel's place among the file's, and its column.
    pub channels: Vec<(usize, usize)>,
}

impl Stream {
    /// `runs` has the run of each row of the table. `clocks` are the stream's own and the table's first.
    pub fn new(
        table: &Table,
        mut rows: Vec<u32>,
        channels: Vec<(usize, usize)>,
        runs: &[u32],
        clocks: Option<(&Clock, &Clock)>,
        request: &Request,
    ) -> Result<Self> {
        let run = |row: &u32| runs[*row as usize];
        rows.retain(|row| run(row) != NO_RUN);
        rows.sort_by_key(run);
        let mut times = match clocks {
            Some((clock, _)) => timed(table, &mut rows, &channels, clock)?,
            None if table.numbering.noun == Noun::Tick => {
                rows.iter().map(|&row| table.numbering.number(row as usize) as f64).collect()
            }
            None => (0..rows.len()).map(|place| place as f64).collect(),
        };
        let (mut takes, mut start) = (Vec::new(), 0);
        while let Some(own_run) = rows.get(start).map(run) {
            let end = start + rows[start..].partition_point(|row| run(row) == own_run);
            if let Some((clock, first)) = clocks {
                put_in_order(table, &mut rows[start..end], &mut times[start..end], clock, request)?;
                let apart_s =
                    clock.calendar.origin_s.zip(first.calendar.origin_s).map(|(own, first)| own - first);
                apart_s
                    .filter(|&it| it != 0.0)
                    .into_iter()
                    .for_each(|by_s| times[start..end].iter_mut().for_each(|it| *it += by_s));
            }
            // A clock that is set back to where it began is a new take.
            let (first, mut count) = (times[start], 0);
            let step = times.get(start + 1).map_or(0.0, |second| second - first);
            // A device that restarts takes about as long as before to write its first row.
            let starts_again = |before: f64, own: f64| {
                (own == first && before > first)
                    || ((own - first).abs() < step / 2.0 && before > first + 4.0 * step)
            };
            for place in start + 1..=end {
                if place == end || starts_again(times[place - 1], times[place]) {
                    takes.push(((own_run, count), std::mem::replace(&mut start, place)..place));
                    count += 1;
                }
            }
        }
        Ok(Self { rows, times, takes, channels })
    }

    /// The steps within its takes.
    pub fn steps(&self) -> impl Iterator<Item = f64> + Clone {
        self.takes.iter().flat_map(|(_, places)| between(&self.times[places.clone()]))
    }
}

/// Gives the times of `rows`, and drops those that have no sample and no time on the step.
fn timed(table: &Table, rows: &mut Vec<u32>, channels: &[(usize, usize)], clock: &Clock) -> Result<Vec<f64>> {
    let has_time = |row: &u32| clock.seconds[*row as usize].is_finite();
    let has_sample =
        |row: u32| channels.iter().any(|&(_, it)| table.fields[it].values[row as usize].is_finite());
    if let Some(&row) = rows.iter().find(|row| !has_time(row) && has_sample(**row)) {
        let (field, row) = (&table.fields[clock.column], row as usize);
        let (place, cell) = (table.place(row), field.cell(row).text());
        bail!("{place}: `{cell:.40}` is not a time for `{}`; mend or delete that row", field.header);
    }
    rows.retain(has_time);
    let time_s = |row: &u32| clock.seconds[*row as usize];
    // A logger may write an event, such as a key being pressed, as a row with no samples between two that have them.
    let is_empty = |row: u32| channels.iter().all(|&(_, it)| table.fields[it].values[row as usize].is_nan());
    if rows.iter().any(|&row| is_empty(row)) {
        let step_s = steps::usual(rows.windows(2).map(|pair| (time_s(&pair[1]) - time_s(&pair[0])).abs()));
        let is_on_step = |a: &u32, b: &u32| {
            step_s.is_none_or(|it| ((time_s(b) - time_s(a)).abs() / it - 1.0).abs() <= MAX_JITTER)
        };
        let is_event = |at: usize| {
            is_empty(rows[at])
                && !rows[at.saturating_sub(1)..rows.len().min(at + 2)]
                    .windows(2)
                    .all(|it| is_on_step(&it[0], &it[1]))
        };
        *rows = (0..rows.len()).filter(|&at| !is_event(at)).map(|at| rows[at]).collect();
    }
    Ok(rows.iter().map(time_s).collect())
}

/// Turns a run round if it is newest first, and takes its times from the wall clock to UTC.
fn put_in_order(
    table: &Table,
    rows: &mut [u32],
    times_s: &mut [f64],
    clock: &Clock,
    request: &Request,
) -> Result<()> {
    let count = |test: fn(&f64) -> bool| between(times_s).filter(test).count();
    if count(|step| *step < 0.0) > 4 * count(|step| *step > 0.0) {
        rows.reverse();
        times_s.reverse();
    }
    let place = |at: usize| table.place(rows[at] as usize);
    match (&request.time_zone, clock.calendar.origin_s) {
        _ if !clock.calendar.is_local => Ok(()),
        (Some(zone), origin_s) => {
            let origin_s =
                origin_s.context("its day and month could be swapped, so --time-zone needs --time-format")?;
            zone::to_utc(times_s, origin_s, zone, place)
        }
        (None, Some(origin_s)) => zone::require_no_change(times_s, origin_s, place),
        (None, None) => Ok(()),
    }
}
