//! Gives each row of a file its tick.
//!
//! The stream with the most rows leads: its steps are counted in ticks one by one, so a clock that drifts does no
//! harm. The rows of the other streams get the ticks that are nearest in time.

use std::{collections::HashMap, f64::consts::TAU, ops::Range};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Request,
    rows::Rows,
    stream::Stream,
    time::{
        duration::{as_option, show_duration},
        steps::{self, MAX_JITTER, Steps, between},
    },
};

/// A file is refused if more of its steps than this are uneven. Fewer go to their nearest ticks.
const MAX_UNEVEN_SHARE: f64 = 0.05;
/// A late row is in its place if the rows have made up for it within this many.
const CATCH_UP_ROWS: usize = 4;
/// Of a tick: a sensor that is read this much before the leading one is still of the same round.
const MAX_EARLY: f64 = 0.1;
/// More ticks than this are refused later, so counts stop here rather than overflow.
const MOST_TICKS: f64 = 1e15;

pub struct Ticks {
    /// For each stream, the tick of each row, counted within its take.
    pub of_rows: Vec<Vec<i64>>,
    /// For each stream, its usual step. These and `tick` are in the unit of the streams' times.
    pub steps: Vec<f64>,
    pub tick: f64,
    pub leader: usize,
    pub period_s: Option<f64>,
    /// Each value stands until the next.
    pub holds: bool,
}

impl Ticks {
    pub fn new(rows: &Rows, request: &Request) -> Result<Self> {
        let streams = &rows.streams;
        let leader = (0..streams.len()).rev().max_by_key(|&at| streams[at].rows.len()).unwrap_or(0);
        let (leading, is_timed) = (&streams[leader], rows.time_column.is_some());
        let stated_s = request.sample_period_s.or(rows.table.period_s);
        let holds = request.hold || (is_timed && logs_edges(rows, leading));
        let usual = steps::usual(leading.steps());
        let unrounded =
            stated_s.zip(usual).filter(|_| is_timed).and_then(|(it, usual)| unround(leading, it, usual));
        let step = match (is_timed, holds) {
            (false, _) => Some(1.0),
            _ if unrounded.is_some() => stated_s,
            (_, false) => request.sample_period_s.or(usual),
            (_, true) => request.sample_period_s.or(usual.map(|usual| finest_step(leading, usual))),
        };
        let unit_s = if is_timed { Some(1.0) } else { stated_s };
        let advice =
            "it has no time column to resample by; name one with --time-column, or give --sample-period";
        let resampled =
            request.resample_s.map(|it| unit_s.map(|unit_s| it / unit_s).context(advice)).transpose()?;
        let own_period_s =
            step.zip(unit_s).and_then(|(step, unit_s)| format!("{:.5e}", step * unit_s).parse().ok());
        let step = step.or(resampled).unwrap_or(1.0);

        let placer =
            Placer { rows, leading, times: unrounded.as_ref().unwrap_or(&leading.times), step, holds };
        streams.iter().try_for_each(|stream| placer.require_order(stream))?;
        let own_step = |(at, stream): (usize, &Stream)| steps::usual(stream.steps()).filter(|_| at != leader);
        let steps: Vec<_> = streams.iter().enumerate().map(|it| own_step(it).unwrap_or(step)).collect();
        let of_rows = match resampled {
            Some(tick) => placer.resample(&steps, tick),
            None => placer.follow(placer.count()?, &steps),
        };
        let (tick, period_s) = (resampled.unwrap_or(step), request.resample_s.or(own_period_s));
        Ok(Self { of_rows, steps, tick, leader, period_s, holds })
    }
}

/// Whether a stream is a logic analyser's: levels of 0 and 1, with a row at each edge and at no other time.
fn logs_edges(rows: &Rows, stream: &Stream) -> bool {
    let levels =
        |row: u32| stream.channels.iter().map(move |&(_, it)| rows.table.fields[it].values[row as usize]);
    // The last row only marks the end.
    let edges = stream.rows.windows(2).take(stream.rows.len().saturating_sub(2));
    edges.len() >= 2
        && stream.rows.iter().all(|&row| levels(row).all(|level| level == 0.0 || level == 1.0))
        && { edges }.all(|pair| !levels(pair[0]).eq(levels(pair[1])))
}

/// The tick of a log that is written on change is its shortest step, unless most of its steps are alike.
fn finest_step(stream: &Stream, usual: f64) -> f64 {
    let even = stream.steps().filter(|step| (step / usual - 1.0).abs() <= MAX_JITTER).count();
    let shortest = stream.steps().filter(|&step| step > 0.0).fold(usual, f64::min);
    if 4 * even >= 3 * stream.steps().count() { usual } else { shortest }
}

/// Gives even times for a stream whose own are printed too coarsely for its stated `period`, if they bear that out.
fn unround(stream: &Stream, period: f64, printed_step: f64) -> Option<Vec<f64>> {
    let has_repeats = stream.steps().any(|step| step == 0.0);
    if !has_repeats && (printed_step / period - 1.0).abs() < 0.02 {
        return None;
    }
    // Times with a set number of digits are rounded more coarsely as they grow.
    let repeated =
        stream.times.windows(3).filter(|three| three[0] == three[1]).map(|three| three[2] - three[1]);
    let rounding = repeated.filter(|&step| step < 10.5 * printed_step).fold(printed_step, f64::max);
    let mut even = Vec::with_capacity(stream.times.len());
    for (_, places) in &stream.takes {
        for piece in stream.times[places.clone()].chunk_by(|a, b| b - a < 1.5 * rounding + period) {
            let span = period * (piece.len() - 1) as f64;
            if (piece[piece.len() - 1] - piece[0] - span).abs() > 1.01 * rounding + 0.002 * span {
                return None;
            }
            even.extend((0..piece.len()).map(|at| piece[0] + period * at as f64));
        }
    }
    Some(even)
}

struct Placer<'a> {
    rows: &'a Rows,
    leading: &'a Stream,
    /// The leading stream's, and its step.
    times: &'a [f64],
    step: f64,
    holds: bool,
}

impl Placer<'_> {
    fn place(&self, stream: &Stream, at: usize) -> String {
        self.rows.table.place(stream.rows[at] as usize)
    }

    fn times_of<'s>(&'s self, stream: &'s Stream) -> &'s [f64] {
        if std::ptr::eq(stream, self.leading) { self.times } else { &stream.times }
    }

    fn require_order(&self, stream: &Stream) -> Result<()> {
        for at in stream.takes.iter().flat_map(|(_, places)| places.clone().skip(1)) {
            let back_s = stream.times[at - 1] - stream.times[at];
            ensure!(
                back_s <= 0.0,
                "the time goes back by {} at {}; if the rows are in order, say --time-column none, or describe a \
                 misread time with --time-format; else sort them, or mark episodes with --episode-column, or sensors \
                 with --name-column",
                show_duration(back_s),
                self.place(stream, at)
            );
        }
        Ok(())
    }

    /// Counts the leading stream's steps in ticks.
    fn count(&self) -> Result<Vec<i64>> {
        let (mut ticks, mut uneven, mut first_uneven) = (Vec::with_capacity(self.times.len()), 0, None);
        for (_, places) in &self.leading.takes {
            let (times, mut tick, mut caught_up) = (&self.times[places.clone()], 0, 0);
            ticks.push(0);
            for at in 1..times.len() {
                let steps = (times[at] - times[at - 1]) / self.step;
                let is_off = |steps: f64, count: usize| (steps - count as f64).abs() > MAX_JITTER;
                if at > caught_up && is_off(steps, 1) {
                    let is_on_time =
                        |&to: &usize| !is_off((times[to] - times[at - 1]) / self.step, to + 1 - at);
                    let later =
                        (at + 1..times.len()).take(CATCH_UP_ROWS).take_while(|&to| times[to] > times[to - 1]);
                    caught_up =
                        { later }.find(is_on_time).filter(|_| steps > 0.0 && !self.holds).unwrap_or(0);
                    let is_whole = (steps - steps.round()).abs() < 0.1 && steps > 0.5;
                    if at > caught_up
                        && (steps < 2.0 - MAX_JITTER || (self.holds && steps < 8.0 && !is_whole))
                    {
                        uneven += 1;
                        first_uneven.get_or_insert(places.start + at);
                    }
                }
                tick += if at <= caught_up { 1 } else { steps.round().min(MOST_TICKS) as i64 };
                tick = tick.min(i64::MAX / 4);
                ticks.push(tick);
            }
        }
        if let Some(at) = first_uneven {
            self.judge_uneven(at, uneven)?;
        }
        Ok(ticks)
    }

    /// Refuses uneven steps with the option that suits them, unless they are few. The first is to the row `at`.
    fn judge_uneven(&self, at: usize, count: usize) -> Result<()> {
        let (place, apart_s) = (self.place(self.leading, at), self.times[at] - self.times[at - 1]);
        let (step, steps) = (show_duration(self.step), self.times.len() - 1);
        if count as f64 <= MAX_UNEVEN_SHARE * steps as f64 {
            let message = format!(
                "{count} row(s), from {place} on, are off the step of {step}, and go to the nearest tick"
            );
            self.rows.table.warn(message);
            return Ok(());
        }
        let shortest = self.leading.steps().filter(|&step| step > 0.0).fold(self.step, f64::min);
        let even_out =
            format!("--resample {}", as_option(if self.holds { shortest } else { self.step }, 0.1));
        if apart_s > 0.0 {
            bail!(
                "{place} is {} after the row before, where the step is {step}; even the rows out with {even_out}, or \
                 take them as they are with --time-column none",
                show_duration(apart_s)
            );
        }
        let times = &self.times[self.leading.takes[0].1.clone()];
        let span_s = times[times.len() - 1] - times[0];
        // Rows that share each time of an even clock are a step's share apart.
        let shares: Vec<_> = times.chunk_by(|a, b| a == b).map(<[f64]>::len).skip(1).collect();
        let share = shares.first().copied().filter(|rows| shares.iter().rev().skip(1).all(|it| it == rows));
        let period = match share.filter(|&rows| rows > 1) {
            Some(rows) => as_option(self.step / rows as f64, 1e-3),
            None => as_option(span_s / (times.len() - 1).max(1) as f64, self.step / span_s),
        };
        let rounded = match Steps::of(times.iter().copied()).is_even() || share > Some(1) {
            true => format!("if the times are rounded, say --sample-period {period}; "),
            false => String::new(),
        };
        bail!(
            "{place} has the same time as the row before; {rounded}if each is of another sensor, name their column \
             with --name-column; or merge such rows with {even_out}"
        )
    }

    /// How long after the leading stream's rows those of a stream at the same rate usually come. Sensors that are
    /// read in turn are then of one tick.
    fn lag(&self, stream: &Stream, step: f64) -> f64 {
        let Some((take, places)) = stream.takes.first().filter(|_| (step / self.step - 1.0).abs() < 0.1)
        else {
            return 0.0;
        };
        let Some((_, own)) = self.leading.takes.iter().find(|(own, _)| own == take) else { return 0.0 };
        let leading = &self.times[own.clone()];
        let angles = self.times_of(stream)[places.clone()].iter().take(4096).map(|&time| {
            TAU * (time - leading[leading.partition_point(|&it| it <= time).saturating_sub(1)]) / self.step
        });
        let (sine, cosine) =
            angles.fold((0.0, 0.0), |(sine, cosine), it: f64| (sine + it.sin(), cosine + it.cos()));
        ((f64::atan2(sine, cosine) / TAU + MAX_EARLY).rem_euclid(1.0) - MAX_EARLY) * self.step
    }

    /// Gives every stream's ticks, from those of the leading one.
    fn follow(&self, leading_ticks: Vec<i64>, steps: &[f64]) -> Vec<Vec<i64>> {
        let takes: HashMap<_, &Range<usize>> =
            self.leading.takes.iter().map(|(take, it)| (take, it)).collect();
        let others =
            self.rows.streams.iter().zip(steps).filter(|(stream, _)| !std::ptr::eq(*stream, self.leading));
        let starts = self.starts();
        let of_stream = |(stream, &step): (&Stream, &f64)| {
            let (lag, mut ticks) = (self.lag(stream, step), Vec::with_capacity(stream.times.len()));
            for (take, places) in &stream.takes {
                let alone = ([starts[take]], [0]);
                let (times, own) = takes.get(take).map_or((&alone.0[..], &alone.1[..]), |&places| {
                    (&self.times[places.clone()], &leading_ticks[places.clone()])
                });
                ticks.extend(stream.times[places.clone()].iter().map(|time| {
                    let before = times.partition_point(|&it| it <= time - lag).saturating_sub(1);
                    let since =
                        ((time - lag - times[before]) / self.step).round().clamp(-MOST_TICKS, MOST_TICKS);
                    (own[before] + since as i64).min(own.get(before + 1).copied().unwrap_or(i64::MAX))
                }));
            }
            ticks
        };
        let mut all: Vec<_> = others.map(of_stream).collect();
        let place = self.rows.streams.iter().position(|stream| std::ptr::eq(stream, self.leading));
        all.insert(place.unwrap_or(0), leading_ticks);
        all
    }

    /// The first time of each take.
    fn starts(&self) -> HashMap<super::stream::Take, f64> {
        let mut starts = HashMap::new();
        for stream in &self.rows.streams {
            for (take, places) in &stream.takes {
                let start = starts.entry(*take).or_insert(f64::MAX);
                *start = start.min(stream.times[places.start]);
            }
        }
        starts
    }

    /// Gives every stream's ticks on an even grid of `tick`.
    fn resample(&self, steps: &[f64], tick: f64) -> Vec<Vec<i64>> {
        let (starts, mut all) = (self.starts(), Vec::new());
        for (stream, &step) in self.rows.streams.iter().zip(steps) {
            let times = self.times_of(stream);
            if let Some(at) = between(times).position(|step| step == 0.0).filter(|_| stream.takes.len() == 1)
            {
                let place = self.place(stream, at + 1);
                self.rows.table.warn(format!(
                    "{place} has the same time as the row before, and resampling averages them; if each is of another \
                     sensor, name their column with --name-column"
                ));
            }
            // The edges lie between the rows of an even file, where rounding cannot move one across.
            let lag = if tick < 0.9 * self.step { 0.0 } else { self.lag(stream, step) };
            let early = self.step.min(tick) / 2.0 - lag;
            let of_take = |(take, places): &(_, Range<usize>)| {
                let start = starts[take];
                times[places.clone()]
                    .iter()
                    .map(move |time| ((time - start + early) / tick).floor().min(MOST_TICKS) as i64)
            };
            all.push(stream.takes.iter().flat_map(of_take).collect());
        }
        all
    }
}
