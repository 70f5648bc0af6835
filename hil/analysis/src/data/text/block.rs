//! Finds the block of numbers in a text, and the delimiter between its columns.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use super::lines::{Kind, Line, SPACE, head};
use crate::data::{
    numbers,
    time::{self, steps::Steps},
};

/// The semicolon is first so that in a single column, a comma is a decimal one.
const DELIMITERS: [u8; 4] = [b';', b'\t', b'|', b','];
/// A line such as `Gain, 2` counts this much less than a row of numbers, since a file may have more settings than rows.
const SETTING_WEIGHT: f64 = 0.01;

pub struct Block {
    pub delimiter: u8,
    /// The lines at the top of the text.
    pub head: Vec<Line>,
    /// What the cells of the commonest row look like.
    pub kinds: Vec<Kind>,
    /// The columns in which that row has a number or a date. The first is the key, which tells rows from other lines.
    pub columns: Vec<usize>,
    /// The places in `head` of the rows that look just like it.
    typical: Vec<usize>,
}

impl Block {
    pub fn find(text: &str, header_line: Option<u64>) -> Result<Self> {
        let after_line = header_line.unwrap_or(0);
        let with = |delimiter| Ok(Self::with(delimiter, head(text, delimiter, after_line)?, after_line));
        let blocks = DELIMITERS.into_iter().map(with).collect::<Result<Vec<_>>>()?;
        let blocks = blocks.into_iter().flatten().filter(|block| !block.splits_decimal_commas());
        let best = blocks.rev().max_by_key(Self::fitness);
        // Dates and remarks have spaces too, so spaces come last.
        let block = match best {
            Some(best) if !best.has_crowded_cells() => Some(best),
            best => with(SPACE)?.or(best),
        };
        block.with_context(|| match text.lines().find(|line| !line.trim().is_empty()) {
            Some(first) => format!("it holds no samples; it starts with {:.120}", format!("{first:?}")),
            None => "it is empty".into(),
        })
    }

    fn with(delimiter: u8, head: Vec<Line>, after_line: u64) -> Option<Self> {
        let mut alike = HashMap::<Vec<Kind>, Vec<usize>>::new();
        for (at, line) in head.iter().enumerate().filter(|(_, it)| it.number > after_line && !it.is_comment())
        {
            let kinds: Vec<_> = line.cells().take(line.filled_width()).map(Kind::of).collect();
            if kinds.iter().any(|kind| kind.is_sample()) {
                alike.entry(kinds).or_default().push(at);
            }
        }
        let weight = |(kinds, rows): &(Vec<Kind>, Vec<usize>)| {
            let labels: HashSet<_> = rows.iter().map(|&at| head[at].cell(0)).collect();
            let are_settings = kinds[0] == Kind::Text && 2 * labels.len() > rows.len();
            let values = rows.len() * kinds.iter().filter(|kind| kind.is_value()).count();
            (values as f64 * if are_settings { SETTING_WEIGHT } else { 1.0 }, rows[rows.len() - 1])
        };
        let weighed = alike.into_iter().map(|shape| (weight(&shape), shape));
        let (_, (kinds, typical)) =
            weighed.max_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)))?;
        let columns = (0..kinds.len()).filter(|&column| kinds[column].is_value()).collect();
        Some(Self { delimiter, head, kinds, columns, typical })
    }

    /// Whether its rows go on to the end of the head, and are not just a few lines of a text that it misreads.
    fn goes_on(&self) -> bool {
        let later = &self.head[self.typical[0]..];
        2 * later.iter().filter(|line| self.agreeing(line) > 0).count() >= later.len()
    }

    /// The delimiter that finds the most samples is the text's.
    fn fitness(&self) -> (bool, usize) {
        let samples = self.head.iter().flat_map(|line| self.columns.iter().map(|&column| line.kind(column)));
        (self.goes_on(), samples.filter(|kind| kind.is_sample()).count())
    }

    /// Whether it takes one column of decimal commas, under its one name, for two columns.
    fn splits_decimal_commas(&self) -> bool {
        let is_numeral = |line: &Line| match line.width() {
            1 => true,
            2 => {
                !line.cell(0).contains('.')
                    && !line.cell(1).contains('.')
                    && !line.cell(1).starts_with(['-', '+'])
            }
            _ => false,
        };
        let first = self.head.iter().position(|line| line.kind(0) == Kind::Number).unwrap_or(0);
        self.delimiter == b','
            && self.kinds.iter().all(|kind| kind.is_sample())
            && first.checked_sub(1).is_some_and(|above| self.head[above].width() == 1)
            && self.head[first..].iter().all(is_numeral)
    }

    /// Whether its cells hold several numbers with spaces between, or it has found only a few lines of the text.
    fn has_crowded_cells(&self) -> bool {
        let is_crowded = |cell: &str| {
            let mut words = cell.split_whitespace();
            Kind::of(cell) == Kind::Text && words.clone().count() > 1 && words.all(numbers::starts_as_number)
        };
        !self.goes_on() || self.head[self.typical[0]].cells().any(is_crowded)
    }

    pub fn key(&self) -> usize {
        self.columns[0]
    }

    pub fn last_column(&self) -> usize {
        self.columns[self.columns.len() - 1]
    }

    pub fn has_key(&self, line: &Line) -> bool {
        let is_wide_enough = line.width() > 1 || self.kinds.len() == 1;
        line.kind(self.key()) == self.kinds[self.key()] && is_wide_enough && !line.is_comment()
    }

    /// The number of columns in which a line has what a row has.
    pub fn agreeing(&self, line: &Line) -> usize {
        self.columns.iter().filter(|&&column| line.kind(column) == self.kinds[column]).count()
    }

    /// Whether a line has a different word over each column, as the names of another table would be.
    pub fn is_all_names(&self, line: &Line) -> bool {
        let mut seen = HashSet::new();
        self.columns.len() > 1
            && self.columns.iter().all(|&at| line.kind(at) == Kind::Text && seen.insert(line.cell(at)))
    }

    /// Whether the key goes by as a time does.
    pub fn has_rising_key(&self) -> bool {
        let keys = self.typical.iter().filter_map(|&at| numbers::quantity(self.head[at].cell(self.key())));
        self.kinds[self.key()] == Kind::Date || Steps::of(keys.map(|(number, _)| number)).is_even()
    }

    /// The line that holds the times, if the table has a row for each channel.
    pub fn line_of_times(&self) -> Option<u64> {
        let rises = |line: &Line| {
            Steps::of(line.cells().skip(1).filter_map(|it| Some(numbers::quantity(it)?.0))).is_even()
        };
        let holds_times =
            |line: &&Line| self.kinds[0] == Kind::Text && time::is_named(line.cell(0)) && rises(line);
        self.head.iter().find(holds_times).map(|line| line.number)
    }

    /// The place in `head` of the first row. Where a small table of settings stands above the samples, it is the
    /// first row of the longest table, or of the first table that has the same names.
    pub fn first_row(&self, after_line: Option<u64>) -> usize {
        let mut tables = Vec::<(Option<&Line>, usize, usize)>::new();
        let (mut names, mut is_new) = (None, true);
        for (at, line) in self.head.iter().enumerate().filter(|(_, it)| Some(it.number) > after_line) {
            if self.has_key(line) {
                if std::mem::take(&mut is_new) {
                    tables.push((names, at, 0));
                }
                tables.last_mut().into_iter().for_each(|(.., rows)| *rows += 1);
            } else if self.is_all_names(&line.as_header(self.delimiter)) {
                (names, is_new) = (Some(line), true);
            }
        }
        let longest = tables.iter().rev().max_by_key(|(.., rows)| rows).filter(|_| after_line.is_none());
        let is_same = |one: Option<&Line>, other: Option<&Line>| match one.zip(other) {
            Some((one, other)) => one.has_cells_of(other),
            None => one.is_none() && other.is_none(),
        };
        let first = tables.iter().find(|it| longest.is_none_or(|longest| is_same(it.0, longest.0)));
        first.map_or(self.typical[0], |&(_, at, _)| at)
    }
}
