//! A text's lines of cells, for a given delimiter.

use csv::{Reader, ReaderBuilder, StringRecord};

use crate::data::{numbers, time::dates};

/// As a delimiter it stands for any run of spaces and tabs.
pub const SPACE: u8 = b' ';
/// The block of numbers is looked for in this many lines…
const HEAD_LINES: usize = 1000;
/// …or, if they are wide, in as many as fill this, and no fewer than [`LEAST_HEAD_LINES`].
const HEAD_BYTES: usize = 1 << 18;
const LEAST_HEAD_LINES: usize = 32;

#[derive(Clone, Default)]
pub struct Line {
    /// From 1.
    pub number: u64,
    /// Where in the text it starts.
    pub byte: usize,
    cells: StringRecord,
}

/// What a cell looks like.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Nothing, or a word for a missing sample.
    Absent,
    Number,
    /// A number with a unit.
    Quantity,
    Date,
    Text,
}

impl Kind {
    pub fn of(cell: &str) -> Self {
        match numbers::quantity(cell) {
            Some((_, "")) => Self::Number,
            Some(_) => Self::Quantity,
            None if numbers::truth(cell).is_some() => Self::Number,
            None if numbers::is_absent(cell) || numbers::says_lost(cell) => Self::Absent,
            None if dates::looks_dated(cell) => Self::Date,
            None => Self::Text,
        }
    }

    pub fn is_sample(self) -> bool {
        matches!(self, Self::Number | Self::Quantity)
    }

    pub fn is_value(self) -> bool {
        self.is_sample() || self == Self::Date
    }
}

/// After a space, the CSV reader takes quotes as part of the cell.
fn tidy(cell: &str) -> &str {
    match cell.as_bytes() {
        [b'+'..=b'z', .., b'+'..=b'z'] => cell,
        _ => {
            let cell = cell.trim();
            cell.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(cell)
        }
    }
}

impl Line {
    pub fn cells(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.cells.iter().map(tidy)
    }

    /// It is empty past the line's end.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", tidy)
    }

    pub fn kind(&self, column: usize) -> Kind {
        Kind::of(self.cell(column))
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// The number of cells up to the last that is not empty.
    pub fn filled_width(&self) -> usize {
        self.width() - self.cells().rev().take_while(|cell| cell.is_empty()).count()
    }

    pub fn has_cells_of(&self, other: &Self) -> bool {
        self.cells().eq(other.cells())
    }

    /// Whether its last cell ends with a line break, as it does where a text stops within a quote.
    pub fn ends_with_break(&self) -> bool {
        self.cells.as_slice().ends_with('\n')
    }

    pub fn is_blank(&self) -> bool {
        self.cells().all(str::is_empty)
    }

    pub fn is_comment(&self) -> bool {
        self.cell(0).starts_with(['#', '%', '@']) && self.kind(0) != Kind::Absent
    }

    /// A note may run over several lines. If those look like rows, though, its quote was never closed.
    pub fn swallows_rows(&self, delimiter: u8, width: usize) -> bool {
        let is_row = |line: &str| {
            let cells = || line.split(char::from(delimiter)).map(str::trim);
            cells().count() >= width && cells().any(|cell| Kind::of(cell) == Kind::Number)
        };
        // Every line of a file passes here, and a fold with no early exit is vectorised.
        self.cells.as_slice().bytes().fold(false, |found, byte| found | (byte <= b'\r'))
            && self.cells.iter().any(|cell| cell.split(['\n', '\r']).skip(1).any(is_row))
    }

    /// Gives a line above the data the cells that it has as a header. It loses its comment mark, and between spaces
    /// a unit in brackets belongs to the word before.
    pub fn as_header(&self, delimiter: u8) -> Self {
        let mut cells: Vec<String> = Vec::new();
        for (column, cell) in self.cells().enumerate() {
            let unmarked = cell.trim_start_matches(['#', '%', '/', ' ']);
            let is_marked = column == 0 && (!cell.starts_with('/') || cell.starts_with("//"));
            let cell =
                if is_marked && (delimiter == SPACE || !unmarked.is_empty()) { unmarked } else { cell };
            let is_open = |name: &str| name.matches(['(', '[']).count() > name.matches([')', ']']).count();
            match cells.last_mut().filter(|_| delimiter == SPACE) {
                Some(name)
                    if is_open(name) || (cell.starts_with(['(', '[']) && !name.starts_with(['(', '['])) =>
                {
                    *name = format!("{name} {cell}");
                }
                _ if delimiter == SPACE && cell.is_empty() => {}
                _ => cells.push(cell.into()),
            }
        }
        Self { cells: cells.into(), ..*self }
    }
}

pub struct Lines<'a> {
    text: &'a str,
    reader: Reader<&'a [u8]>,
    delimiter: u8,
    first_number: u64,
    /// A line with its padding, before that is taken out.
    padded: StringRecord,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str, delimiter: u8, first_number: u64) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true).buffer_capacity(1 << 16);
        let reader = builder.from_reader(text.as_bytes());
        Self { text, reader, delimiter, first_number, padded: StringRecord::new() }
    }

    /// Fills `line` with the next one that is not empty. Returns whether there was one.
    pub fn read(&mut self, line: &mut Line) -> csv::Result<bool> {
        // The reader stands where the last line ended, and so ahead of any empty ones.
        let (byte, number) = (self.reader.position().byte() as usize, self.reader.position().line());
        let breaks = self.text.as_bytes()[byte..].iter().take_while(|byte| b"\r\n".contains(byte));
        (line.byte, line.number) = breaks
            .fold((byte, number - 1 + self.first_number), |(byte, number), &it| {
                (byte + 1, number + u64::from(it == b'\n'))
            });
        if self.delimiter != SPACE {
            return self.reader.read_record(&mut line.cells);
        }
        let has_line = self.reader.read_record(&mut self.padded)?;
        line.cells.clear();
        for word in self.padded.iter().flat_map(|cell| cell.split('\t')).filter(|word| !word.is_empty()) {
            // A row of samples may have a vector in brackets.
            let is_row = line.cells.get(0).is_some_and(numbers::starts_as_number);
            line.cells.push_field(if is_row { word.trim_matches(['(', ')']) } else { word });
        }
        Ok(has_line)
    }

    pub fn is_at_end(&self) -> bool {
        self.reader.position().byte() as usize == self.text.len()
    }
}

/// The lines at the top that are not blank. Those up to `after_line` do not count towards its length.
pub fn head(text: &str, delimiter: u8, after_line: u64) -> csv::Result<Vec<Line>> {
    let (mut lines, mut line, mut head) = (Lines::new(text, delimiter, 1), Line::default(), Vec::new());
    let (mut counted, mut first_byte) = (0, 0);
    while counted < HEAD_LINES
        && (line.byte - first_byte < HEAD_BYTES || counted < LEAST_HEAD_LINES)
        && lines.read(&mut line)?
    {
        if line.number <= after_line {
            first_byte = line.byte;
        }
        if !line.is_blank() && line.number + HEAD_LINES as u64 > after_line {
            counted += usize::from(line.number > after_line);
            head.push(line.clone());
        }
    }
    Ok(head)
}
