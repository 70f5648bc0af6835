//! Reads the rows of a block into fields, and leaves out the lines between and after them that are no rows.

use anyhow::{Result, bail, ensure};
use sbfm_core::spec::limits;

use super::{
    block::Block,
    header::Header,
    lines::{Kind, Line, Lines, SPACE},
};
use crate::data::{
    Request,
    field::Field,
    numbers,
    table::{Noun, Numbering, Table},
};

/// What a spreadsheet's last lines start with, when they sum up the rows.
const SUMMARIES: [&str; 13] = [
    "total", "sum", "mean", "average", "avg", "min", "minimum", "max", "maximum", "std", "stdev", "stddev",
    "median",
];
/// Where fewer of the rows than this are short, they are damaged. More are a writer's way to leave cells empty.
const SHORT_SHARE: f64 = 0.1;

#[derive(Clone)]
pub struct Body<'a> {
    block: &'a Block,
    header: &'a Header,
    request: &'a Request,
    /// The key is a time, so a line without one is no row.
    is_timed: bool,
    /// The key is named as a time, or holds dates.
    is_surely_timed: bool,
    /// Columns whose cells are kept as they are written, since an option says how to read them.
    verbatim: Vec<bool>,
    table: Table,
    /// The first of the lines that were left out, and their count.
    left_out: Option<(u64, usize)>,
    /// The line of names that starts another table, if rows follow it.
    other_names: Option<u64>,
    /// A line of empty cells that could be a missing sample, if rows follow it.
    empty_line: Option<u64>,
    /// The last line had only words such as `Average`, so the next has their numbers.
    is_under_summary: bool,
    /// The text that was read last stops within a quote, or may.
    pub ends_in_quote: bool,
    /// For each column, the first row that ends just before it, and the count of such rows.
    short_rows: Vec<Option<(usize, usize)>>,
}

impl<'a> Body<'a> {
    pub fn new(name: &str, block: &'a Block, header: &'a Header, request: &'a Request) -> Self {
        let headers = || header.names.iter().map(|name| name.as_deref().unwrap_or_default());
        let is_time = |name: &str| request.names_time(name);
        let is_verbatim = |name| request.time_format.is_some() && is_time(name);
        let table = Table {
            name: name.into(),
            fields: headers().map(|name| Field::of_numbers(name.into(), Vec::new())).collect(),
            numbering: Numbering::new(Noun::Line),
            period_s: header.period_s,
            claimed_unit_s: header.claimed_unit_s,
            is_unnamed: header.is_unnamed,
            ..Table::default()
        };
        let is_surely_timed =
            block.kinds[block.key()] == Kind::Date || headers().nth(block.key()).is_some_and(is_time);
        Self {
            block,
            header,
            request,
            is_timed: block.has_rising_key() || is_surely_timed,
            is_surely_timed,
            verbatim: headers().map(is_verbatim).collect(),
            table,
            left_out: None,
            other_names: None,
            empty_line: None,
            is_under_summary: false,
            ends_in_quote: false,
            short_rows: vec![None; header.names.len()],
        }
    }

    /// Adds the rows of a part of the text, whose first line has `first_number`. Returns whether the table goes on.
    pub fn read(&mut self, text: &str, first_number: u64) -> Result<bool> {
        let (mut lines, mut line) = (Lines::new(text, self.block.delimiter, first_number), Line::default());
        while lines.read(&mut line)? {
            ensure!(
                !line.swallows_rows(self.block.delimiter, self.block.kinds.len()),
                "line {} opens a quote that runs on over the rows below; close or delete it",
                line.number
            );
            let is_last = lines.is_at_end();
            self.ends_in_quote = is_last && line.ends_with_break();
            let is_cut = is_last && !text.ends_with(['\n', '\r']) && self.looks_cut(&line);
            // In a single column, "" is how a missing sample is written.
            let is_quoted = || self.header.names.len() == 1 && text[line.byte..].starts_with('"');
            if line.is_blank() && !is_quoted() {
                self.pass_blank(&line);
            } else if !self.is_row(&line) || is_cut {
                self.leave_out(&line);
            } else if self.other_names.is_some() && self.request.header_line.is_some() {
                return Ok(false);
            } else {
                self.add(&line)?;
            }
        }
        Ok(true)
    }

    /// Adds the rows of the next part, which were read by themselves with lines numbered from 0. Returns false, and
    /// adds nothing, if their meaning depends on the lines before, or if they are too many.
    pub fn absorb(&mut self, later: Self, first_number: u64) -> bool {
        let (rows, table) = (self.table.rows, &mut self.table);
        let cells = (rows + later.table.rows) * table.fields.len();
        if self.other_names.or(self.empty_line).is_some()
            || self.is_under_summary
            || cells > limits::MAX_TENSOR_VALUES
        {
            return false;
        }
        table.fields.iter_mut().zip(&later.table.fields).for_each(|(own, later)| own.append(later));
        table.numbering.append(&later.table.numbering, rows, first_number);
        table.rows += later.table.rows;
        if let Some((number, count)) = later.left_out {
            self.left_out.get_or_insert((first_number + number, 0)).1 += count;
        }
        for (own, (row, count)) in
            self.short_rows.iter_mut().zip(later.short_rows).filter_map(|(own, it)| Some((own, it?)))
        {
            own.get_or_insert((rows + row, 0)).1 += count;
        }
        [self.other_names, self.empty_line] =
            [later.other_names, later.empty_line].map(|it| Some(first_number + it?));
        self.is_under_summary = later.is_under_summary;
        true
    }

    /// Whether a line has lost cells, or its last number has fewer digits before the point than each just above it.
    fn looks_cut(&self, line: &Line) -> bool {
        let (column, cell) = (line.width() - 1, line.cell(line.width() - 1));
        let above = self.table.fields.get(column).and_then(|field| field.values.last_chunk::<8>());
        let is_short = |above: &[f64; 8]| {
            above.iter().all(|it| it.is_finite() && *it >= 2.0 * 10f64.powi(cell.len() as i32))
        };
        line.width() < self.block.kinds.len()
            || (cell.parse::<u32>().is_ok_and(|it| it > 0) && above.is_some_and(is_short))
    }

    fn repeats_names(&self, line: &Line) -> bool {
        self.header.line.as_ref().is_some_and(|names| names.has_cells_of(line))
    }

    fn is_row(&self, line: &Line) -> bool {
        let key = line.cell(self.block.key());
        if self.is_under_summary {
            return false;
        } else if numbers::starts_as_number(key) {
            // With a time, a label such as `total` is more likely a sensor's.
            return !(line.is_comment()
                || (!self.is_timed && self.block.key() > 0 && is_summary(line.cell(0))));
        }
        if line.is_comment()
            || self.repeats_names(line)
            || line.cells().take(self.block.key() + 1).any(is_summary)
        {
            return false;
        }
        match Kind::of(key) {
            Kind::Text if self.is_timed => false,
            Kind::Text => line.width() > self.block.last_column() && !self.block.is_all_names(line),
            Kind::Absent if self.is_timed => {
                // A column that only rises may be a ramp, whose missing samples must keep their ticks.
                let lacks_all = !self.is_surely_timed && line.width() == self.header.names.len();
                line.cell(0) == key && (lacks_all || line.cells().any(numbers::starts_as_number))
            }
            _ => true,
        }
    }

    /// With no other columns than the samples, a spreadsheet's blank row looks just like a row of missing ones.
    fn pass_blank(&mut self, line: &Line) {
        if !self.is_timed && line.width() > 1 && self.block.columns.len() == self.header.names.len() {
            self.empty_line.get_or_insert(line.number);
        }
    }

    fn leave_out(&mut self, line: &Line) {
        if !line.is_comment() {
            self.left_out.get_or_insert((line.number, 0)).1 += 1;
        }
        self.is_under_summary = !self.repeats_names(line)
            && line.cells().filter(|cell| !cell.is_empty()).all(is_summary)
            && line.filled_width() >= self.block.kinds.len();
        if self.repeats_names(line) {
            self.other_names = None;
        } else if self.block.is_all_names(line)
            && line.filled_width() >= self.block.kinds.len()
            && (self.block.delimiter != SPACE || line.width() == self.block.kinds.len())
            && !self.block.head[..self.header.first_row].iter().any(|above| above.has_cells_of(line))
        {
            self.other_names.get_or_insert(line.number);
        }
    }

    fn add(&mut self, line: &Line) -> Result<()> {
        let (row, width, number) = (self.table.rows, self.table.fields.len(), line.number);
        if let Some(other) = self.other_names {
            let own = self.header.line.as_ref().map_or(0, |line| line.number);
            bail!(
                "line {other} starts another table; choose one with --header-line {own} or --header-line {other}"
            );
        }
        if let Some(empty) = self.empty_line {
            bail!(
                "line {empty} has only empty cells; delete it, or write nan in them if the sample is missing"
            );
        }
        if line.width() != width {
            self.check_width(line)?;
        }
        ensure!(
            (row + 1) * width <= limits::MAX_TENSOR_VALUES,
            "line {number} is past the limit of {} cells",
            limits::MAX_TENSOR_VALUES
        );
        let has_grouping_points = self.request.decimal == Some(',');
        let cells = line.cells().chain(std::iter::repeat(""));
        for ((field, &is_verbatim), cell) in self.table.fields.iter_mut().zip(&self.verbatim).zip(cells) {
            match is_verbatim || (has_grouping_points && cell.contains('.')) {
                true => field.push_text(cell),
                false => field.push(cell),
            }
        }
        self.table.numbering.set(row, number);
        self.table.rows += 1;
        Ok(())
    }

    /// A cell too many or too few may have moved the others into the wrong columns.
    fn check_width(&mut self, line: &Line) -> Result<()> {
        let (number, cells, width) = (line.number, line.width(), self.table.fields.len());
        let has_more = line.cells().skip(width).any(|cell| Kind::of(cell) == Kind::Number);
        ensure!(
            self.block.delimiter != SPACE || !(has_more || cells <= self.block.last_column()),
            "line {number} has {cells} words for {width} columns; separate them with commas"
        );
        ensure!(
            !has_more,
            "line {number} has {cells} cells for {width} column(s); if its commas are decimal, separate columns \
             with semicolons, and if the names are on another line or none, say --header-line LINE or --header-line 0"
        );
        if let Some(short) = self.short_rows.get_mut(cells) {
            short.get_or_insert((self.table.rows, 0)).1 += 1;
        }
        Ok(())
    }

    pub fn finish(self) -> Table {
        let (mut table, mut first_short, mut short) = (self.table, usize::MAX, 0);
        for (field, own) in table.fields.iter_mut().zip(self.short_rows) {
            if let Some((row, count)) = own {
                (first_short, short) = (first_short.min(row), short + count);
            }
            // A column may simply end before the others.
            if short > 0
                && (short as f64) < SHORT_SHARE * table.rows as f64
                && first_short + short < table.rows
            {
                let cause = format!("it ends before the column of `{}`; mend or delete it", field.header);
                field.fault = Some((first_short, cause));
            }
        }
        let mut names = self.header.names.iter();
        table.fields.retain(|_| names.next().is_some_and(Option::is_some));
        if let Some((first, count)) = self.left_out {
            table.warn(format!(
                "{count} line(s) that are no rows of the table are left out, from line {first} on"
            ));
        }
        table
    }
}

fn is_summary(cell: &str) -> bool {
    let word = cell.trim_end_matches([':', '.']);
    SUMMARIES.iter().any(|summary| word.eq_ignore_ascii_case(summary))
}
