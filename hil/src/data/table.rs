//! Episodes from a text table: a row for each tick, and a column for each channel.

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

/// Spaces come in runs, and NumPy starts a header with `#`.
fn without_padding(row: &StringRecord) -> StringRecord {
    let mut words: StringRecord = row.iter().filter(|word| !matches!(*word, "" | "#")).collect();
    words.set_position(row.position().cloned());
    words
}

pub fn read(text: &str, channels: &[String]) -> Result<Vec<Array2<f32>>> {
    let layout = match named_layout(text, channels)? {
        Some(layout) => layout,
        None => headerless_layout(text, channels)?,
    };
    let (mut episodes, mut label, mut numbers) = (Vec::<Vec<f32>>::new(), None, Numbers::default());
    for row in rows(text, layout.delimiter).skip(layout.skipped) {
        let row = row?;
        let line = row.position().map_or(0, csv::Position::line);
        // In a single column, "" is how a missing sample is written; a blank line never gets here.
        let quoted = || {
            row.position()
                .and_then(|at| text.get(at.byte() as usize..))
                .is_some_and(|rest| rest.trim_start_matches(['\r', '\n']).starts_with('"'))
        };
        if row.iter().all(str::is_empty) && !(layout.width == 1 && quoted()) {
            continue;
        }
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
            let cell = row.get(column).unwrap_or("");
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

/// The header is the last row before the data that names every channel; a title may name them too.
fn named_layout(text: &str, channels: &[String]) -> Result<Option<Layout>> {
    let mut best: Option<Layout> = None;
    for delimiter in DELIMITERS {
        // Words in a title or a header are no columns if another delimiter has found some.
        if delimiter == b' ' && best.is_some() {
            break;
        }
        for (index, row) in rows(text, delimiter).take(MAX_TITLE_ROWS).enumerate() {
            let names = cells(&row?);
            let Some(columns) = find_all(&names, channels)? else { continue };
            if best.as_ref().is_none_or(|best| (best.skipped, best.width) < (index + 1, names.len())) {
                let episode = find_name(&names, EPISODE_COLUMN)?;
                best = Some(Layout { delimiter, skipped: index + 1, width: names.len(), columns, episode });
            }
        }
    }
    Ok(best)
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
