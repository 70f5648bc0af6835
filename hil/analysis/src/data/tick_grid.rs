//! Puts a file's samples on a grid of ticks, and notes where there are none.

use std::{collections::BTreeMap, ops::Range};

use anyhow::{Context, Result, ensure};
use ndarray::Array2;
use sbfm_core::spec::limits;
use serde::Serialize;

use super::{Request, rows::Rows, ticks::Ticks};

/// Rows up to this many of their usual steps apart have lost none between them.
const MAX_UNBROKEN_STEPS: f64 = 1.5;
const USUAL_MAX_GAP_TICKS: u64 = 16;
/// A file with more gaps than this, and after more than a quarter of its rows, is more likely written on change.
const SOME_GAPS: u64 = 8;
const LISTED_GAPS: usize = 10;

#[derive(Debug, Serialize)]
pub struct Gap {
    pub file: String,
    pub before: String,
    pub ticks: u64,
    /// A new episode begins after it. Otherwise its ticks are missing samples.
    pub splits: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Gaps {
    pub count: u64,
    pub ticks: u64,
    pub splits: u64,
    /// Longest first.
    pub longest: Vec<Gap>,
}

impl Gaps {
    fn add(&mut self, gap: Gap) {
        (self.count, self.ticks) = (self.count + 1, self.ticks.saturating_add(gap.ticks));
        self.splits += u64::from(gap.splits);
        self.longest.insert(self.longest.partition_point(|known| known.ticks >= gap.ticks), gap);
        self.longest.truncate(LISTED_GAPS);
    }
}

/// The rows of one take in one stream: the stream, and their places in it.
type Part = (usize, Range<usize>);

pub struct TickGrid<'a> {
    rows: &'a Rows,
    request: &'a Request,
    ticks: Ticks,
    /// The values that each channel has on a tick.
    points: usize,
}

impl<'a> TickGrid<'a> {
    pub fn new(rows: &'a Rows, request: &'a Request) -> Result<Self> {
        Ok(Self { rows, request, ticks: Ticks::new(rows, request)?, points: request.shape.iter().product() })
    }

    pub fn period_s(&self) -> Option<f64> {
        self.ticks.period_s
    }

    /// Each is [ticks, width].
    pub fn episodes(&self, gaps: &mut Gaps) -> Result<Vec<Array2<f32>>> {
        let mut takes = BTreeMap::<_, Vec<Part>>::new();
        for (at, stream) in self.rows.streams.iter().enumerate() {
            stream
                .takes
                .iter()
                .for_each(|(take, places)| takes.entry(take).or_default().push((at, places.clone())));
        }
        let earlier_gaps = gaps.count;
        let extents: Vec<_> = takes.values().map(|parts| self.extents(parts, gaps)).collect();
        let (count, rows) =
            (gaps.count - earlier_gaps, self.rows.streams[self.ticks.leader].rows.len() as u64);
        ensure!(
            count < SOME_GAPS
                || 4 * count <= rows
                || self.request.max_gap_ticks.is_some()
                || self.rows.table.is_exact,
            "its times have {count} gaps in {rows} rows; say --hold if values are logged only when they change, \
             --max-gap {USUAL_MAX_GAP_TICKS} if samples were lost, or --name-column if its rows are of several sensors"
        );
        let lengths = extents.iter().flatten().map(|extent| (extent.end - extent.start) as usize);
        let width = self.rows.channels.len() * self.points;
        limits::tensor_len(&[lengths.fold(0, usize::saturating_add), width]).context(
            match self.request.max_gap_ticks {
                Some(_) => "its gaps are too long to fill; lower --max-gap",
                None => "resample it less finely, with --resample",
            },
        )?;

        let mut episodes = Vec::new();
        for (parts, extents) in takes.values().zip(extents) {
            let blank = |extent: &Range<i64>| vec![f32::NAN; (extent.end - extent.start) as usize * width];
            let mut values: Vec<_> = extents.iter().map(blank).collect();
            parts.iter().for_each(|part| self.fill(part, &extents, &mut values));
            for values in values {
                episodes.push(Array2::from_shape_vec((values.len() / width, width), values)?);
            }
        }
        Ok(episodes)
    }

    /// The tick at which the row `at` of a part no longer stands, if the next row follows it with no gap.
    fn reach(&self, (stream, places): &Part, at: usize) -> Option<i64> {
        let (times, ticks) = (&self.rows.streams[*stream].times, &self.ticks.of_rows[*stream]);
        let next = *ticks[..places.end].get(at + 1)?;
        let is_held = self.ticks.holds
            && self.request.max_gap_ticks.is_none_or(|most| next - ticks[at] - 1 <= most as i64);
        let is_near = || times[at + 1] - times[at] < MAX_UNBROKEN_STEPS * self.ticks.steps[*stream];
        (next <= ticks[at] + 1 || is_held || is_near()).then_some(next)
    }

    /// The ticks of each episode of a take. A gap is a stretch in which no stream has samples.
    fn extents(&self, parts: &[Part], gaps: &mut Gaps) -> Vec<Range<i64>> {
        let mut stretches = Vec::new();
        for part @ (stream, places) in parts {
            let (ticks, mut first) = (&self.ticks.of_rows[*stream], places.start);
            for at in places.clone().filter(|&at| self.reach(part, at).is_none()) {
                stretches.push((ticks[first]..ticks[at] + 1, self.rows.streams[*stream].rows[first]));
                first = at + 1;
            }
        }
        stretches.sort_by_key(|(stretch, _)| stretch.start);
        let mut extents = Vec::<Range<i64>>::new();
        for (stretch, row) in stretches {
            let empty = extents.last().map(|last| (stretch.start - last.end).max(0) as u64);
            let splits =
                empty.is_none_or(|it| it > self.request.max_gap_ticks.unwrap_or(USUAL_MAX_GAP_TICKS));
            if let Some(ticks @ 1..) = empty {
                let table = &self.rows.table;
                gaps.add(Gap { file: table.name.clone(), before: table.place(row as usize), ticks, splits });
            }
            match extents.last_mut().filter(|_| !splits) {
                Some(last) => last.end = last.end.max(stretch.end),
                None => extents.push(stretch),
            }
        }
        extents
    }

    /// Writes a part's channels into the episodes of its take. A tick has the mean of its rows. Between the rows of
    /// a slower stream it repeats the last, since interpolation would show it the future.
    fn fill(&self, part @ (stream, places): &Part, extents: &[Range<i64>], episodes: &mut [Vec<f32>]) {
        let (own, ticks, holds) =
            (&self.rows.streams[*stream], &self.ticks.of_rows[*stream], self.ticks.holds);
        let (channels, points) = (self.rows.channels.len(), self.points);
        let columns = own.channels.iter().flat_map(|&(channel, column)| {
            let values = &self.rows.table.fields[column].values[..];
            (0..points).map(move |point| (point * channels + channel, &values[point..]))
        });
        let columns: Vec<_> = columns.collect();
        // The last row before a gap stands for a step of its own, if that is longer than the leading stream's.
        let last_ticks = match *stream == self.ticks.leader {
            _ if holds && self.request.max_gap_ticks.is_none() => i64::MAX / 2,
            true => 1,
            false => (self.ticks.steps[*stream] / self.ticks.tick).round().max(1.0) as i64,
        };
        let (mut held, mut first) = (vec![f32::NAN; columns.len()], places.start);
        let mut episode = extents.partition_point(|extent| extent.end <= ticks[first]);
        for shared in ticks[places.clone()].chunk_by(|a, b| a == b) {
            let (tick, rows) = (shared[0], &own.rows[first..][..shared.len()]);
            first += shared.len();
            while extents[episode].end <= tick {
                episode += 1;
                held.fill(f32::NAN);
            }
            let end = self
                .reach(part, first - 1)
                .unwrap_or(tick.saturating_add(last_ticks))
                .min(extents[episode].end);
            let offset = |tick: i64| (tick - extents[episode].start) as usize * channels * points;
            let (now, later) = episodes[episode][offset(tick)..offset(end)].split_at_mut(channels * points);
            for (&(place, values), held) in columns.iter().zip(&mut held) {
                let given = || rows.iter().map(|&row| values[row as usize * points]);
                let finite = given().filter(|value| value.is_finite());
                let (sum, count) = finite.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
                let mean = if count == 1.0 { sum } else { sum / count } as f32;
                let last = given()
                    .rfind(|value| !value.is_nan())
                    .map(|it| if it.is_finite() { it as f32 } else { f32::NAN });
                now[place] = if holds && last.is_none() { *held } else { mean };
                *held = if holds { last.unwrap_or(*held) } else { mean };
                later.chunks_mut(channels * points).for_each(|tick| tick[place] = *held);
            }
        }
    }
}
