//! A table from NumPy arrays.

mod array_file;
mod columns;
mod elements;
mod values;

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use sbfm_core::spec::limits;

pub use self::array_file::ArrayFile;
use self::{columns::Column, elements::Exact, values::Values};
use super::{
    Request,
    channels::no_such,
    field::Field,
    names::{Finder, split_lead},
    roles::Roles,
    table::Table,
};

/// The arrays with a meaning of their own.
pub mod key {
    pub const OBSERVATION: &str = "observation";
    pub const CHANNELS: &str = "channels";
    pub const UNITS: &str = "units";
    pub const EPISODE_ENDS: &str = "episode_ends";
    pub const PERIOD: &str = "period_s";
    pub const NOTES: [&str; 4] = [CHANNELS, UNITS, EPISODE_ENDS, PERIOD];
}

pub fn read(mut file: ArrayFile, request: &Request) -> Result<Table> {
    let (names, columns) = columns::list(&mut file, request)?;
    let (channels, others) = sought(&names, &columns, request)?;
    let mut table = Table::default();
    let first = &columns[*channels.first().context("it holds no samples")?];
    let [episodes, ticks, _, points] = first.shape;
    ensure!(episodes * ticks > 0, "it holds no samples");
    limits::tensor_len(&[episodes, ticks, points, channels.len() + others.len()])?;

    let mut arrays = HashMap::new();
    for (at, (name, column)) in names.iter().zip(&columns).enumerate() {
        if !channels.contains(&at) && !others.contains(&at) {
            table.unread.push(name.clone());
            continue;
        }
        // One row of times, flags or labels may serve every episode.
        let (array, shape) = (&column.array, column.shape);
        ensure!(
            shape[1] == ticks && (shape[0] == episodes || (shape[0] == 1 && others.contains(&at))),
            "the arrays `{}` and `{array}` differ in shape, with {:?} and {:?} episodes and ticks; \
             choose with --channels, or if they are episodes, give each a file",
            first.array,
            [episodes, ticks],
            &shape[..2]
        );
        if !arrays.contains_key(array) {
            arrays.insert(array, Values::read(&mut file, array)?);
        }
        table
            .fields
            .push(Field { is_usual: column.is_usual, ..arrays[array].field(name, column, episodes)? });
    }
    drop(arrays);

    let ends: BTreeSet<_> =
        file.list(key::EPISODE_ENDS)?.into_iter().map(|Exact(end)| end as usize).collect();
    ensure!(
        ends.last().is_none_or(|&last| episodes == 1 && last == ticks),
        "`episode_ends` must end at the number of ticks, {ticks}"
    );
    (table.rows, table.breaks) = (episodes * ticks, ends.into_iter().collect());
    if episodes > 1 {
        let read: Vec<_> =
            (0..names.len()).filter(|at| channels.contains(at) || others.contains(at)).collect();
        drop_padding(&mut table, [episodes, ticks, points], |field| channels.contains(&read[field]));
    }
    table.period_s = file.list(key::PERIOD)?.first().map(|&Exact(it)| it).filter(|&it| it > 0.0);
    // An archive with an `observation` is made for this program, and any other array is someone's table.
    table.is_exact = episodes > 1 || !request.shape.is_empty() || file.is_ours();
    Ok(table)
}

/// The columns that are worth reading: those that may be channels, and those that may have another role.
fn sought(
    names: &[String],
    columns: &[Column],
    request: &Request,
) -> Result<(BTreeSet<usize>, BTreeSet<usize>)> {
    let finder = Finder::new(names);
    let mut asked = BTreeSet::new();
    for channel in request.wanted() {
        asked.insert(finder.locate(channel)?.with_context(|| no_such(split_lead(channel).0, names))?.0);
    }
    let quality = request.quality_column.as_deref().and_then(|it| it.split('=').next());
    let options =
        [&request.time_column, &request.nanoseconds_column, &request.episode_column, &request.flag_column];
    let given = options.into_iter().flatten().chain(&request.name_column).map(String::as_str).chain(quality);
    let mut others: BTreeSet<_> =
        given.filter_map(|name| finder.find(name).transpose()).collect::<Result<_>>()?;
    others.extend((0..names.len()).filter(|&at| Roles::is_usual_name(&names[at]) && !asked.contains(&at)));
    let is_usual = |at: &usize| request.channels.is_empty() && columns[*at].is_usual && !others.contains(at);
    asked.extend((0..names.len()).filter(is_usual));
    ensure!(!asked.is_empty(), "it has no column of samples, only {:.400}", format!("{names:?}"));
    Ok((asked, others))
}

/// Episodes of several lengths fill one array with NaN after their ends. Takes those rows out, and marks the episodes.
fn drop_padding(
    table: &mut Table,
    [episodes, ticks, points]: [usize; 3],
    is_channel: impl Fn(usize) -> bool,
) {
    let is_padding = |row: usize| {
        let mut channels = table.fields.iter().enumerate().filter(|(at, _)| is_channel(*at));
        channels.all(|(_, field)| field.values[row * points..][..points].iter().all(|value| value.is_nan()))
    };
    let length = |episode: usize| {
        ticks - (1..ticks).rev().take_while(|tick| is_padding(episode * ticks + tick)).count()
    };
    let lengths: Vec<_> = (0..episodes).map(length).collect();
    for field in table.fields.iter_mut().filter(|_| lengths.iter().any(|&length| length < ticks)) {
        let per_row = field.values.len() / (episodes * ticks);
        field.retain(|at| at / per_row % ticks < lengths[at / per_row / ticks]);
    }
    table.rows = 0;
    for length in lengths {
        table.breaks.push(table.rows);
        table.numbering.set(table.rows, 0);
        table.rows += length;
    }
}
