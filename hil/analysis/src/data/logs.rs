//! Any number of files, of any format, as one set of episodes.

use anyhow::{Context, Result, bail, ensure};
use ndarray::{Array2, ArrayViewMut1};
use sbfm_runtime::departure::PERIOD_TOLERANCE;
use serde::Serialize;

use super::{
    Gaps, NpzWriter, Request, Source, names::units_differ, numpy::key, rows::Rows, show_duration,
    source::Log, tick_grid::TickGrid,
};

/// A channel that spans fewer of f32's steps has lost much of its detail.
const LEAST_F32_STEPS: f32 = 100.0;
/// With a finer step than this, a channel that reads as constant is taken to be so.
const COARSE_F32_STEP: f32 = 0.1;

/// [ticks, values], with NaN for a missing sample.
pub type Episode = Array2<f32>;

#[derive(Debug, Default)]
pub struct Logs {
    pub names: Vec<String>,
    pub units: Vec<String>,
    pub episodes: Vec<Episode>,
    pub period_s: Option<f64>,
    pub gaps: Gaps,
    /// These two are the first file's.
    pub time_column: Option<String>,
    pub ignored: Vec<String>,
}

#[derive(Serialize)]
pub struct ChannelSummary {
    pub name: String,
    pub unit: String,
    pub missing: usize,
    pub min: f32,
    pub mean: f32,
    pub max: f32,
}

impl ChannelSummary {
    /// Whether f32 may have rounded its changes away, as it does those of 10 MHz ± 0.1 Hz.
    pub fn is_coarse(&self) -> bool {
        let step = self.min.abs().max(self.max.abs()) * f32::EPSILON;
        self.max - self.min < LEAST_F32_STEPS * step && (self.max > self.min || step > COARSE_F32_STEP)
    }
}

impl Logs {
    /// The first file settles the channels. Files stay in order, unless their times give another.
    pub fn read(sources: impl IntoIterator<Item: Into<Source>>, request: &Request) -> Result<Self> {
        let (mut logs, mut request, mut parts) = (Self::default(), request.clone(), Vec::new());
        for log in Log::gather(sources.into_iter().map(Into::into).collect())? {
            let name = log.name();
            let read = || -> Result<_> {
                let rows = log.rows(&request)?;
                if logs.names.is_empty() {
                    logs.take_columns(&rows);
                }
                if request.channels.is_empty() {
                    (request.channels, request.also) = (logs.names.clone(), Vec::new());
                }
                Ok((rows.span_s(), logs.lay_out(&rows, &request)?))
            };
            parts.push(read().with_context(|| format!("in {name}"))?);
        }
        if let Some(mut spans) = parts.iter().map(|(span, _)| *span).collect::<Option<Vec<_>>>() {
            spans.sort_by(|a, b| a[0].total_cmp(&b[0]));
            if spans.windows(2).all(|pair| pair[0][1] <= pair[1][0]) {
                parts.sort_by(|a, b| a.0.partial_cmp(&b.0).expect("times are finite"));
            }
        }
        logs.episodes = parts.into_iter().flat_map(|(_, episodes)| episodes).collect();
        Ok(logs)
    }

    fn take_columns(&mut self, rows: &Rows) {
        (self.names, self.units) = rows.channels.iter().map(|it| (it.name.clone(), it.unit.clone())).unzip();
        (self.time_column, self.ignored) = (rows.time_column.clone(), rows.ignored.clone());
    }

    fn lay_out(&mut self, rows: &Rows, request: &Request) -> Result<Vec<Array2<f32>>> {
        let channels = &rows.channels;
        for (source, unit) in channels.iter().zip(&mut self.units) {
            let (name, own) = (&source.name, &source.unit);
            ensure!(!units_differ(own, unit), "`{name}` is in {own}, and in {unit} in a file before it");
            if unit.is_empty() {
                unit.clone_from(own);
            }
        }
        let grid = TickGrid::new(rows, request)?;
        if let Some(period_s) = grid.period_s().filter(|&period_s| self.has_another_period(period_s)) {
            bail!(
                "its period is {}, unlike the files before it; bring all to one with --resample",
                show_duration(period_s)
            );
        }
        self.period_s = self.period_s.or(grid.period_s());
        let mut episodes = grid.episodes(&mut self.gaps)?;
        ensure!(episodes.iter().flatten().any(|value| value.is_finite()), "it holds no samples");
        for episode in &mut episodes {
            let columns = episode.columns_mut().into_iter().zip(channels.iter().cycle());
            columns
                .filter(|(_, source)| source.lead != 0)
                .for_each(|(column, source)| shift(column, source.lead));
        }
        Ok(episodes)
    }

    pub fn has_another_period(&self, period_s: f64) -> bool {
        self.period_s.is_some_and(|own_s| (own_s / period_s - 1.0).abs() > PERIOD_TOLERANCE)
    }

    pub fn ticks(&self) -> usize {
        self.episodes.iter().map(Array2::nrows).sum()
    }

    pub fn summary(&self, channel: usize) -> ChannelSummary {
        let values = self.episodes.iter().flat_map(|episode| episode.column(channel));
        let (mut given, mut sum, mut min, mut max) = (0, 0.0, f32::NAN, f32::NAN);
        for &value in values.filter(|value| value.is_finite()) {
            (given, sum, min, max) = (given + 1, sum + f64::from(value), min.min(value), max.max(value));
        }
        let (name, unit) = (self.names[channel].clone(), self.units[channel].clone());
        ChannelSummary {
            name,
            unit,
            missing: self.ticks() - given,
            min,
            mean: (sum / given as f64) as f32,
            max,
        }
    }

    /// As a file that reads back the same. Episodes lie end to end, since their lengths may differ widely.
    pub fn write(&self, mut out: NpzWriter) -> Result<()> {
        out.start(key::OBSERVATION, &[self.ticks(), self.names.len()])?;
        let mut ends = Vec::new();
        for episode in &self.episodes {
            out.write(episode.as_slice().context("an episode is not contiguous")?)?;
            ends.push(ends.last().unwrap_or(&0) + episode.nrows() as i64);
        }
        out.array(key::EPISODE_ENDS, &[ends.len()], &ends)?;
        out.texts(key::CHANNELS, &self.names)?;
        out.texts(key::UNITS, &self.units)?;
        self.period_s.map(|period_s| out.array(key::PERIOD, &[], &[period_s])).transpose()?;
        out.finish()
    }
}

/// Past the episode's end the last value stands, as a plan's would. Before its start there is none.
fn shift(mut column: ArrayViewMut1<f32>, lead: i32) {
    let own = column.to_vec();
    for (tick, value) in column.iter_mut().enumerate() {
        *value = tick.checked_add_signed(lead as isize).map_or(f32::NAN, |from| own[from.min(own.len() - 1)]);
    }
}
