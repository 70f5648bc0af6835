//! A file's columns, whatever its format, before any of them has a role.

use std::fmt::Display;

use anyhow::{Result, bail, ensure};

use super::field::{Field, Texts};

/// A column of a table that is held in memory, such as a DataFrame's.
#[derive(Clone, Debug)]
pub struct Column {
    /// Its name, with any unit in brackets.
    pub header: String,
    pub cells: Cells,
}

#[derive(Clone, Debug)]
pub enum Cells {
    /// NaN where there is none.
    Numbers(Vec<f64>),
    /// They are read as the cells of a text file are.
    Texts(Texts),
    /// Nanoseconds since 1970 on a wall clock, and `i64::MIN` where there is no date.
    LocalDates(Vec<i64>),
    /// The same in UTC.
    Instants(Vec<i64>),
}

#[derive(Clone, Default)]
pub struct Table {
    /// Its file, as messages show it.
    pub name: String,
    pub fields: Vec<Field>,
    /// The names of further columns, which nothing asks for.
    pub unread: Vec<String>,
    pub rows: usize,
    pub numbering: Numbering,
    /// The rows at which the file itself starts an episode, in order.
    pub breaks: Vec<usize>,
    /// The step from row to row, if the file states it.
    pub period_s: Option<f64>,
    /// The unit of time that a setting states, unless it is the second. Oscilloscopes state that of their screen.
    pub claimed_unit_s: Option<f64>,
    /// Its columns have no names of their own, and are `x0`, `x1`, ….
    pub is_unnamed: bool,
    /// Its values are samples as they stand: none is a marker, and no column is a time because of what it holds.
    pub is_exact: bool,
}

/// How the user finds a row in the file.
#[derive(Clone, Default)]
pub struct Numbering {
    pub noun: Noun,
    /// Each row whose number does not follow that of the row before, with its number.
    jumps: Vec<(usize, u64)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Noun {
    Line,
    #[default]
    Row,
    /// The numbers count ticks, so a jump in them is a gap.
    Tick,
}

impl Numbering {
    pub fn new(noun: Noun) -> Self {
        Self { noun, jumps: Vec::new() }
    }

    /// Call it with rising rows.
    pub fn set(&mut self, row: usize, number: u64) {
        if self.jumps.last().is_none_or(|&(from, first)| first + (row - from) as u64 != number) {
            self.jumps.push((row, number));
        }
    }

    /// Adds the numbers of later rows, which count from `first_row` and `first_number`.
    pub fn append(&mut self, later: &Self, first_row: usize, first_number: u64) {
        later.jumps.iter().for_each(|(row, number)| self.set(first_row + row, first_number + number));
    }

    pub fn number(&self, row: usize) -> u64 {
        let (from, first) =
            self.jumps[..self.jumps.partition_point(|&(from, _)| from <= row)].last().unwrap_or(&(0, 0));
        first + (row - from) as u64
    }

    pub fn place(&self, row: usize) -> String {
        let noun = match self.noun {
            Noun::Line => "line",
            Noun::Row => "row",
            Noun::Tick => "tick",
        };
        format!("{noun} {}", self.number(row))
    }
}

impl Table {
    pub fn of_columns(columns: Vec<Column>) -> Result<Self> {
        let field = |Column { header, cells }| match cells {
            Cells::Numbers(numbers) => Field::of_numbers(header, numbers),
            Cells::LocalDates(counts_ns) => Field::of_dates(header, &counts_ns, 1, true),
            Cells::Instants(counts_ns) => Field::of_dates(header, &counts_ns, 1, false),
            Cells::Texts(texts) => {
                let mut field = Field::of_numbers(header, Vec::new());
                texts.iter().for_each(|text| field.push(text.trim()));
                field
            }
        };
        Self::of_fields(columns.into_iter().map(field).collect())
    }

    pub fn of_fields(fields: Vec<Field>) -> Result<Self> {
        let rows = fields.first().map_or(0, |field| field.values.len());
        sbfm_core::spec::limits::tensor_len(&[rows, fields.len()])?;
        for Field { header, values, .. } in &fields {
            let first = &fields[0].header;
            ensure!(values.len() == rows, "`{header}` has {} rows, and `{first}` has {rows}", values.len());
        }
        Ok(Self { fields, rows, ..Self::default() })
    }

    pub fn headers(&self) -> Vec<String> {
        self.fields.iter().map(|field| field.header.clone()).collect()
    }

    pub fn place(&self, row: usize) -> String {
        self.numbering.place(row)
    }

    /// Refuses a column that has a fault.
    pub fn require_fit(&self, column: usize) -> Result<()> {
        let Field { header, fault, .. } = &self.fields[column];
        require_decoded(header)?;
        let Some((row, cause)) = fault else { return Ok(()) };
        bail!("{}: {cause}", self.place(*row))
    }

    pub fn warn(&self, message: impl Display) {
        log::warn!("in {}: {message}", self.name);
    }
}

/// Refuses a name with a byte that could not be decoded, since `µs` would pass for `s`.
pub fn require_decoded(name: &str) -> Result<()> {
    ensure!(!name.contains(char::REPLACEMENT_CHARACTER), "`{name:.60}` has a letter that could not be read");
    Ok(())
}
