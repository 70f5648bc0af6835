//! Finds which of the lines above a block of numbers are its names and its units.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::{
    block::Block,
    lines::{Kind, Line, SPACE},
    notes,
};
use crate::data::{
    Request,
    names::{Finder, plain, split_unit, with_unit},
    time, units,
};

/// At most this many lines about the columns lie between their names and their samples.
const MAX_ANNOTATIONS: usize = 32;
/// Settings beside the samples are looked for in this many rows.
const SIDE_ROWS: usize = 32;
const TYPES: [&str; 10] =
    ["real", "double", "float", "single", "int", "uint", "long", "string", "bool", "boolean"];

pub struct Header {
    /// A header for each column. That of a column which is no part of the table is `None`.
    pub names: Vec<Option<String>>,
    /// The line that the names are from.
    pub line: Option<Line>,
    pub is_unnamed: bool,
    /// The place of the first row in the block's head.
    pub first_row: usize,
    pub period_s: Option<f64>,
    pub claimed_unit_s: Option<f64>,
}

impl Header {
    pub fn find(block: &Block, request: &Request) -> Result<Self> {
        let mut first_row = block.first_row(request.header_line);
        // Where the first column says what each line holds, and one holds names, the rows are the lines it leaves blank.
        // A time tells them apart better, since the first row may have a label too.
        let named = (1..first_row).find(|&at| says_names(block.head[at].cell(0)));
        let has_labels_below =
            |at: usize| block.head[at + 1..].iter().take(3).all(|line| line.kind(0) == Kind::Text);
        let is_labelled = block.key() == 1
            && block.kinds[0] == Kind::Absent
            && named.is_some_and(has_labels_below)
            && !block.has_rising_key();
        let is_setting = |line: &Line| is_labelled && line.kind(0) == Kind::Text;
        first_row += block.head[first_row..].iter().position(|line| !is_setting(line)).unwrap_or(0);
        let as_header = |line: &Line| line.as_header(block.delimiter);
        let above = Above { block, lines: block.head[..first_row].iter().map(as_header).collect() };
        let at = match request.header_line {
            None => above.naming_wanted(request).or_else(|| above.names()),
            Some(0) => None,
            Some(number) => Some(
                (above.lines.iter().position(|line| line.number == number))
                    .with_context(|| format!("--header-line: line {number} is blank"))?,
            ),
        };
        let mut names = at.map(|at| above.headers(at)).unwrap_or_default();

        // The first rows may lack their key. If that is a time, a word in its place starts an annotation instead.
        let is_timed = block.has_rising_key() || names.get(block.key()).is_some_and(|it| time::is_named(it));
        let is_row = |line: &Line| {
            let has_text = block.columns.iter().any(|&column| line.kind(column) == Kind::Text);
            let has_samples = at.is_some() && block.agreeing(line) > 0;
            let fits = line.width() > block.last_column()
                && !line.is_comment()
                && !is_units(line)
                && !is_setting(line);
            fits && if is_timed {
                has_samples && !has_text && line.kind(0) == Kind::Absent
            } else {
                has_samples || !has_text
            }
        };
        let between = &block.head[at.map_or(0, |at| at + 1)..first_row];
        first_row -= between.iter().rev().take_while(|line| is_row(line)).count();

        // pandas writes `,0,1` over a frame with no names, and its index in the first column.
        let counts_up = |names: &[String]| names.iter().enumerate().all(|(at, name)| name.parse() == Ok(at));
        let is_frame = names.len() > 1 && names[0].is_empty() && counts_up(&names[1..]);
        if is_frame {
            names[1..].iter_mut().for_each(|name| name.insert(0, 'x'));
        }
        let rows = &block.head[first_row..];
        let (mut names, is_unnamed): (Vec<_>, _) = match at {
            Some(_) => (names.into_iter().map(Some).collect(), is_frame),
            None => without_names(block, rows),
        };
        // A plot's label may give the unit of a time that has no name.
        let labels = above.lines.iter().filter(|_| at.is_none()).filter_map(|line| line.cells().next_back());
        if let Some(unit) =
            labels.filter(|it| time::is_named(it)).map(|it| split_unit(it).1).find(|it| !it.is_empty())
        {
            names[block.key()].iter_mut().for_each(|name| *name = with_unit(name, unit));
        }
        let side_rows = if at.is_none() { SIDE_ROWS.min(rows.len()) } else { 0 };
        let settings = &block.head[..first_row + side_rows];
        let (period_s, claimed_unit_s) = (notes::period_s(settings), notes::claimed_unit_s(settings));
        Ok(Self {
            names,
            line: at.map(|at| block.head[at].clone()),
            is_unnamed,
            first_row,
            period_s,
            claimed_unit_s,
        })
    }
}

/// The lines above the first row.
struct Above<'a> {
    block: &'a Block,
    lines: Vec<Line>,
}

impl Above<'_> {
    /// Whether a line has words over the columns of numbers.
    fn could_name(&self, line: &Line) -> bool {
        let block = self.block;
        let widths = match block.delimiter {
            // A date and its clock time are two words under one name.
            SPACE => block.kinds.len() - usize::from(self.has_split_date())..=block.kinds.len(),
            _ => block.last_column() + 1..=usize::MAX,
        };
        let has_words = line.cells().any(|cell| cell.contains(char::is_alphanumeric));
        has_words && line.cell(0) != "@" && widths.contains(&line.filled_width())
    }

    fn has_split_date(&self) -> bool {
        self.block.kinds.starts_with(&[Kind::Date, Kind::Date])
    }

    /// The nearest line that names every wanted channel.
    fn naming_wanted(&self, request: &Request) -> Option<usize> {
        request.channels.first()?;
        let names_all = |at: &usize| {
            let finder = Finder::new(&self.headers(*at));
            request.wanted().all(|channel| !matches!(finder.locate(channel), Ok(None)))
        };
        let usual = self.names().filter(names_all);
        let nearest = (0..self.lines.len()).rev().take(MAX_ANNOTATIONS);
        usual.or_else(|| nearest.filter(|&at| self.could_name(&self.lines[at])).find(names_all))
    }

    /// The nearest line of words over the columns that is no annotation of a line above it.
    fn names(&self) -> Option<usize> {
        let (block, lines, key) = (self.block, &self.lines, self.block.key());
        let nearby = || (0..lines.len()).rev().take(MAX_ANNOTATIONS);
        let is_ruled = |at: &usize| !lines[*at].cells().any(|cell| cell.contains(char::is_alphanumeric));
        let mut stack: Vec<_> = (nearby().filter(|at| !is_ruled(at)))
            .skip_while(|&at| !self.could_name(&lines[at]) && self.is_aside(at))
            .take_while(|&at| self.could_name(&lines[at]) || self.is_sparse_annotation(at))
            .collect();
        stack.retain(|&at| self.could_name(&lines[at]) && self.has_words(at));
        let Some(&nearest) = stack.first() else {
            // Too few names are still names, and the rows are then refused rather than read as unnamed.
            let last = lines.len().checked_sub(1)?;
            let is_words =
                lines[last].cells().take(lines[last].filled_width()).all(|it| Kind::of(it) == Kind::Text);
            let is_short = (2..block.kinds.len()).contains(&lines[last].filled_width());
            return (is_words && is_short && block.delimiter != SPACE && !block.head[last].is_comment())
                .then_some(last);
        };
        // Each line may say in a column of its own what it holds.
        let says_names = |at: &usize| says_names(lines[*at].cell(0));
        let names_time = |at: &usize| {
            let is_time = |&column: &usize| {
                (column == key || block.kinds[column] == Kind::Date)
                    && time::is_named(lines[*at].cell(column))
            };
            block.columns.iter().any(is_time) && !is_units(&lines[*at])
        };
        let is_annotation = |at: usize| {
            let line = &lines[at];
            let all =
                |test: fn(&str) -> bool| block.columns[1..].iter().all(|&column| test(line.cell(column)));
            let is_typed = |cell: &str| TYPES.contains(&plain(cell).trim_end_matches(char::is_numeric));
            let is_beneath = |above: &usize| {
                *above < at
                    && lines[*above].filled_width() >= line.filled_width()
                    && (block.columns.len() > 2 || line.cell(key).is_empty())
                    && names_time(above)
            };
            self.holds_units(at)
                || says_units(line.cell(0))
                || (block.columns.len() > 1 && all(is_typed))
                || (!names_time(&at) && stack.iter().any(is_beneath))
                || (block.columns.len() > 1 && line.cell(key).is_empty() && all(|cell| cell.contains(": ")))
        };
        let is_keyed = |&at: &usize| block.kinds[0] == Kind::Absent || lines[at].cell(2) == lines[at].cell(0);
        let keyed = stack.iter().copied().find(says_names).filter(is_keyed);
        let at = keyed.or_else(|| stack.iter().copied().find(|&at| !is_annotation(at))).unwrap_or(nearest);
        // Over two columns every setting looks like names, but a title such as `Waveform Data` ends the settings.
        let is_setting = block.kinds.len() == 2
            && at >= 3
            && lines[at - 3..at].iter().all(|line| line.filled_width() == 2)
            && lines
                .get(at + 1)
                .is_some_and(|title| title.filled_width() == 1 && !is_ruled(&(at + 1)) && !is_units(title));
        (!is_setting || names_time(&at)).then_some(at)
    }

    /// Whether a line holds units. Few of them need be known if it goes with the line above, by speaking of the time
    /// in the same column or by being a comment too.
    fn holds_units(&self, at: usize) -> bool {
        let (line, above) = (&self.lines[at], &self.lines[at.saturating_sub(1)]);
        let under_time = |test: fn(&str) -> bool| {
            above.cells().zip(line.cells()).any(|(name, own)| time::is_named(name) && test(own))
        };
        let known = |line: &Line| line.cells().filter(|cell| cell.len() > 1 && units::is_known(cell)).count();
        let are_comments = self.block.head[at.saturating_sub(1)..=at].iter().all(Line::is_comment)
            && !line.cells().any(time::is_named);
        let goes_with_above =
            above.filled_width() == line.filled_width() && (are_comments || under_time(time::is_named));
        is_units(line) || under_time(time::is_pattern) || (goes_with_above && known(line) > known(above))
    }

    /// Whether a line that is too narrow for names may lie between them and the rows, as `[Data]` does.
    fn is_aside(&self, at: usize) -> bool {
        at + 3 > self.lines.len() || self.block.head[at].is_comment()
    }

    /// Whether a line annotates only some of the columns, as one of units may.
    fn is_sparse_annotation(&self, at: usize) -> bool {
        self.block.delimiter != SPACE && self.lines[at].width() > self.block.last_column()
    }

    /// Numbers are names only beside the name of a time, or over units; elsewhere they are a setting's value.
    fn has_words(&self, at: usize) -> bool {
        let (line, key) = (&self.lines[at], self.block.key());
        let others = || self.block.columns.iter().skip(1).map(|&column| line.kind(column));
        let cells = || self.block.columns.iter().map(|&column| line.cell(column));
        let is_stated =
            |cell: &str| cell.contains('=') || (cell.contains(':') && self.block.head[at].is_comment());
        let mut seen = HashSet::new();
        let repeats_number = cells().any(|cell| Kind::of(cell) == Kind::Number && !seen.insert(cell));
        if cells().all(is_stated)
            || (repeats_number && !time::is_named(line.cell(key)) && line.kind(key) == Kind::Text)
        {
            return false;
        }
        let is_first = at + 1 == self.lines.len() && self.block.has_rising_key();
        let is_frame = line.cell(0).is_empty() && line.cell(1) == "0" && at == 0;
        let may_number = time::is_named(line.cell(key))
            || self.lines.get(at + 1).is_some_and(is_units)
            || (is_first && (line.cell(key).is_empty() || self.block.columns.len() > 2))
            || (is_frame && self.lines.len() == 1);
        let words = others().filter(|kind| matches!(kind, Kind::Text | Kind::Quantity)).count();
        let is_all_absent = self.block.columns.iter().all(|&column| line.kind(column) == Kind::Absent);
        !others().any(|kind| kind == Kind::Date)
            && line.kind(key) != Kind::Date
            && (may_number || words >= others().filter(|&kind| kind == Kind::Number).count().max(1) || {
                self.block.columns.len() == 1 && (!is_all_absent || at == 0 && line.cell(key).len() > 4)
            })
    }

    /// The names of the line `at`, each with its unit.
    fn headers(&self, at: usize) -> Vec<String> {
        let (line, below) = (&self.lines[at], &self.lines[at + 1..]);
        let mut names: Vec<_> = line.cells().map(str::to_owned).collect();
        if self.block.key() > 0 && self.block.kinds[0] == Kind::Absent && says_names(line.cell(0)) {
            names[0].clear();
        }
        let row_of_units = (at + 1..).zip(below).find(|&(at, line)| {
            !says_units(line.cell(0))
                && self.holds_units(at)
                && line.width() > 1.min(self.block.last_column())
        });
        let keyed = self.lines.iter().rev().take(MAX_ANNOTATIONS).find(|line| says_units(line.cell(0)));
        let unit = |column: usize| {
            let own =
                below.iter().find_map(|line| line.cell(column).split_once(':').filter(|it| says_units(it.0)));
            // A setting's value may name its channel, as in `CH2:V`.
            let in_line = || match row_of_units {
                Some((_, units)) => Some(units.cell(column)),
                None => keyed.filter(|_| column > 0)?.cell(column).rsplit(':').next(),
            };
            own.map(|(_, unit)| unit)
                .or_else(in_line)
                .filter(|unit| Kind::of(unit) != Kind::Number && !says_units(unit))
        };
        self.tell_apart(&mut names, at);
        for (column, name) in names.iter_mut().enumerate() {
            let unit = unit(column).unwrap_or_default().trim();
            if name.is_empty() && !unit.is_empty() && self.block.columns.binary_search(&column).is_ok() {
                *name = format!("x{column}");
            }
            *name = with_unit(name, unit);
        }
        if self.block.delimiter == SPACE && self.has_split_date() && names.len() < self.block.kinds.len() {
            names.insert(0, "date".into());
        }
        names
    }

    /// Where names of samples repeat, joins each to the word over or under it, as in a header of two lines.
    fn tell_apart(&self, names: &mut [String], at: usize) {
        let columns =
            || self.block.columns.iter().copied().filter(|&it| it < names.len() && it > self.block.key());
        let are_distinct = |names: &[String]| {
            let mut seen = HashSet::new();
            columns()
                .all(|it| time::is_named(&names[it]) || (!names[it].is_empty() && seen.insert(&names[it])))
        };
        let others = [Some(at + 1), at.checked_sub(1)].into_iter().flatten().filter(|_| !are_distinct(names));
        let joined = |other: usize| {
            let line = self.lines.get(other).filter(|line| !is_units(line) && line.filled_width() > 1)?;
            let (upper, lower) = if other < at { (line, &self.lines[at]) } else { (&self.lines[at], line) };
            // A merged cell of a spreadsheet is saved in its first column.
            let (mut joined, mut group) = (names.to_vec(), "");
            for column in columns() {
                group = Some(upper.cell(column)).filter(|cell| !cell.is_empty()).unwrap_or(group);
                joined[column] = format!("{group} {}", lower.cell(column)).trim().to_owned();
            }
            are_distinct(&joined).then_some(joined)
        };
        if let Some(joined) = { others }.find_map(joined) {
            names.clone_from_slice(&joined);
        }
    }
}

fn says_names(cell: &str) -> bool {
    plain(cell).trim_end_matches('s').ends_with("name")
}

/// Whether a line's first cell says that the others are the units of the samples.
fn says_units(cell: &str) -> bool {
    let said = plain(cell);
    let rest = said.trim_start_matches("vertical").trim_start_matches('y');
    ["unit", "units", "unitlabel"].contains(&rest)
}

/// Loggers and oscilloscopes write such a line under the names.
fn is_units(line: &Line) -> bool {
    let is_unit = |cell: &&str| units::is_known(cell) || cell.starts_with(['(', '[']);
    let given = || line.cells().filter(|cell| Kind::of(cell) == Kind::Text);
    let units = given().filter(is_unit).count();
    let is_minimum = line.cell(0).eq_ignore_ascii_case("min") && line.kind(1) == Kind::Number;
    units > 0
        && !is_minimum
        && 2 * units >= given().count()
        && !given().any(|cell| time::is_named(cell) && !is_unit(&cell))
}

/// Numbers the columns of a table with no line of names, and says whether that is all. Settings may stand in columns
/// beside its first rows, and their `Source` names the last column of samples before the next settings.
fn without_names(block: &Block, rows: &[Line]) -> (Vec<Option<String>>, bool) {
    let width = rows.iter().take(SIDE_ROWS).map(Line::width).max().unwrap_or(0).max(block.kinds.len());
    let is_spare = |column: usize| block.kinds.get(column).is_none_or(|&kind| kind == Kind::Absent);
    let (mut names, mut source, mut is_side, mut is_unnamed) = (Vec::new(), None, false, true);
    for column in 0..width {
        let starts_side = is_spare(column) && rows[0].kind(column) == Kind::Text;
        is_side = starts_side || (is_side && is_spare(column));
        let stated =
            rows.iter().take(SIDE_ROWS).find(|row| starts_side && plain(row.cell(column)) == "source");
        source = stated.map(|row| row.cell(column + 1)).or(source);
        let own = source.take_if(|_| !is_spare(column) && is_spare(column + 1));
        is_unnamed &= own.is_none();
        names.push((!is_side).then(|| own.map_or(format!("x{column}"), str::to_owned)));
    }
    (names, is_unnamed)
}
