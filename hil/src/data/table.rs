//! Episodes from a text table: a row for each tick, and a column for each channel.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use ndarray::Array2;

use super::{
    find_all, find_name,
    numbers::{self, Numbers},
};

/// The semicolon is first so that in a single column, a comma is a decimal one.
const DELIMITERS: [u8; 5] = [b';', b'\t', b',', b'|', b' '];
const MAX_TITLE_ROWS: usize = 100;
const EPISODE_COLUMN: &str = "episode";

struct Layout {
    delimiter: u8,
    /// Rows before the first of data.
    skipped: usize,
    width: usize,
    columns: Vec<usize>,
    episode: Option<usize>,
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = ReaderBuilder::new();
    let rows = builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes())
        .into_records();
    rows.map(move |row| row.map(|row| if delimiter == b' ' { without_padding(&row) } else { row }))
}

/// Spaces come in runs, NumPy starts a header with `#`, and a unit in brackets is no column.
fn without_padding(row: &StringRecord) -> StringRecord {
    let mut words: StringRecord =
        row.iter().filter(|word| !matches!(*word, "" | "#") && !word.starts_with(['(', '['])).collect();
    words.set_position(row.position().cloned());
    words
}

pub fn read(text: &str, channels: &[String]) -> Result<Vec<Array2<f32>>> {
    let layout = match named_layout(text, channels)? {
        Some(layout) => layout,
        None => headerless_layout(text, channels)?,
    };
    let (mut episodes, mut label, mut numbers) = (Vec::<Vec<f32>>::new(), None, Numbers::default());
    let mut doubtful_line = None;
    for row in rows(text, layout.delimiter).skip(layout.skipped) {
        let row = row?;
        let line = row.position().map_or(0, csv::Position::line);
        // In a single column, "" is how a missing sample is written; a blank line never gets here.
        let quoted = || {
            row.position()
                .and_then(|at| text.get(at.byte() as usize..))
                .is_some_and(|rest| rest.trim_start_matches(['\r', '\n']).starts_with('"'))
        };
        if is_blank(&row) && !(layout.width == 1 && quoted()) {
            // With no other column, a spreadsheet's blank row looks just like a sample that is missing.
            let could_be_sample = layout.width == channels.len() && row.len() > 1 && !episodes.is_empty();
            doubtful_line = doubtful_line.or(could_be_sample.then_some(line));
            continue;
        }
        if let Some(line) = doubtful_line {
            bail!(
                "line {line} has only empty cells; delete it, or write nan in them if the sample is missing"
            );
        }
        let width = layout.width;
        ensure!(
            layout.delimiter != b' ' || row.len() == width,
            "line {line} has {} words for {width} columns; separate them with commas",
            row.len()
        );
        ensure!(
            row.iter().skip(layout.width).all(str::is_empty),
            "line {line} has {} cells for {} column(s); if its commas are decimal, separate columns with semicolons",
            row.len(),
            layout.width
        );
        let row_label = layout.episode.and_then(|column| row.get(column)).filter(|cell| !cell.is_empty());
        if episodes.is_empty() || row_label.is_some_and(|cell| label.as_deref() != Some(cell)) {
            episodes.push(Vec::new());
            label = row_label.map(str::to_owned);
        }
        for (&column, channel) in layout.columns.iter().zip(channels) {
            let cell = row
                .get(column)
                .with_context(|| format!("line {line} ends before the column of `{channel}`"))?;
            let value = numbers
                .read(cell, line)
                .with_context(|| format!("line {line}: `{cell:.40}` is not a number for `{channel}`"))?;
            episodes.last_mut().into_iter().for_each(|episode| episode.push(value));
        }
    }
    numbers.finish()?;
    let shaped = |values: Vec<f32>| {
        Ok(Array2::from_shape_vec((values.len() / channels.len(), channels.len()), values)?)
    };
    episodes.into_iter().map(shaped).collect()
}

fn cells(row: &StringRecord) -> Vec<String> {
    row.iter().map(str::to_owned).collect()
}

fn is_blank(row: &StringRecord) -> bool {
    row.iter().all(str::is_empty)
}

/// The header is the first row that names every channel and has numbers under them; a title may name them
/// too. Failing that it is the first that names them, whose first row will then be refused.
fn named_layout(text: &str, channels: &[String]) -> Result<Option<Layout>> {
    let mut candidates = Vec::new();
    for delimiter in DELIMITERS {
        let head: Vec<_> = rows(text, delimiter).take(MAX_TITLE_ROWS).collect::<Result<_, _>>()?;
        for (index, row) in head.iter().enumerate() {
            let names = cells(row);
            let Some(columns) = find_all(&names, channels)? else { continue };
            let is_data = |next: &StringRecord| {
                columns.iter().all(|&column| numbers::parse(next.get(column).unwrap_or("")).is_some())
                    && (delimiter != b' ' || next.len() == names.len())
                    && matches!(find_all(&cells(next), channels), Ok(None))
            };
            let has_data = head[index + 1..].iter().find(|next| !is_blank(next)).is_some_and(is_data);
            // Words are columns only if the data bears it out.
            if has_data || delimiter != b' ' {
                let episode = find_name(&names, EPISODE_COLUMN)?;
                candidates.push((
                    has_data,
                    Layout { delimiter, skipped: index + 1, width: names.len(), columns, episode },
                ));
            }
        }
    }
    let rank = |(has_data, layout): &(bool, Layout)| {
        (!has_data, layout.delimiter == b' ', layout.skipped, Reverse(layout.width))
    };
    Ok(candidates.into_iter().min_by_key(rank).map(|(_, layout)| layout))
}

/// Without a header, the columns must be exactly the channels.
fn headerless_layout(text: &str, channels: &[String]) -> Result<Layout> {
    for delimiter in DELIMITERS {
        let Some(row) = rows(text, delimiter).next().transpose()? else { bail!("it is empty") };
        let is_number =
            |cell: &str| numbers::parse(cell).is_some() && (channels.len() > 1 || !cell.contains(','));
        if row.len() == channels.len() && row.iter().all(is_number) {
            return Ok(Layout {
                delimiter,
                skipped: 0,
                width: row.len(),
                columns: (0..row.len()).collect(),
                episode: None,
            });
        }
    }
    let first = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    bail!(
        "no row names the bundle's channels, {channels:?}; the file starts with {:.120}; name its columns so",
        format!("{first:?}")
    )
}
