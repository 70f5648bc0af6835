//! One column of a file: a number, a text or nothing in each row.

use super::numbers;

/// A sample that the file gives and that cannot be used, such as an overload. An absent sample is NaN instead. Both
/// end up missing, but `--hold` fills only the absent one.
pub const UNUSABLE: f64 = f64::INFINITY;
/// Stands in a field's values for the next of its texts.
const TEXT: f64 = f64::NEG_INFINITY;

/// Many short texts in one allocation.
#[derive(Clone, Debug, Default)]
pub struct Texts {
    joined: String,
    ends: Vec<usize>,
}

impl Texts {
    pub fn push(&mut self, text: &str) {
        self.joined.push_str(text);
        self.ends.push(self.joined.len());
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        let start = |at: usize| at.checked_sub(1).map_or(0, |before| self.ends[before]);
        (0..self.ends.len()).map(move |at| &self.joined[start(at)..self.ends[at]])
    }
}

impl<'a> FromIterator<&'a str> for Texts {
    fn from_iter<I: IntoIterator<Item = &'a str>>(texts: I) -> Self {
        let mut all = Self::default();
        texts.into_iter().for_each(|text| all.push(text));
        all
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    Absent,
    Number(f64),
    Text(&'a str),
}

impl<'a> Cell<'a> {
    pub fn text(self) -> std::borrow::Cow<'a, str> {
        match self {
            Self::Absent => "".into(),
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) => text.into(),
        }
    }
}

/// What the values of a column of dates count: seconds since an origin, which keeps their nanoseconds.
#[derive(Clone, Copy)]
pub struct Calendar {
    /// Since 1970. It is `None` for a clock with no date, and for a date that could be either of two.
    pub origin_s: Option<f64>,
    /// They are a wall clock's, in a time zone that the file does not state.
    pub is_local: bool,
}

#[derive(Clone, Default)]
pub struct Field {
    pub header: String,
    /// A text's row has a value that is not finite.
    pub values: Vec<f64>,
    pub texts: Texts,
    pub calendar: Option<Calendar>,
    /// It is a channel when none is asked for, unless it gets another role.
    pub is_usual: bool,
    /// A row that makes the column unfit for use, and why. It is an error only if the column is used.
    pub fault: Option<(usize, String)>,
    /// The first row that has a number with a point.
    pub point_row: Option<usize>,
    /// One of its points cannot have been grouping thousands.
    pub has_decimal_point: bool,
    /// The same of its commas.
    pub has_decimal_comma: bool,
}

impl Field {
    pub fn of_numbers(header: String, mut values: Vec<f64>) -> Self {
        values.iter_mut().filter(|value| value.is_infinite()).for_each(|value| *value = UNUSABLE);
        Self { header, values, is_usual: true, ..Self::default() }
    }

    /// `counts` are of `unit_ns` since 1970, and the least one stands for no date.
    pub fn of_dates(header: String, counts: &[i64], unit_ns: i64, is_local: bool) -> Self {
        let nanoseconds = |count: i64| i128::from(count) * i128::from(unit_ns);
        let first = counts.iter().find(|&&count| count != i64::MIN);
        let origin_s = first.map_or(0, |&first| nanoseconds(first) / 1_000_000_000);
        let seconds = |&count: &i64| match count {
            i64::MIN => f64::NAN,
            _ => (nanoseconds(count) - origin_s * 1_000_000_000) as f64 / 1e9,
        };
        let calendar = Some(Calendar { origin_s: Some(origin_s as f64), is_local });
        Self { header, values: counts.iter().map(seconds).collect(), calendar, ..Self::default() }
    }

    /// Adds a cell. A plain number is read here, and [`super::spelling`] later reads the other ways to write one.
    pub fn push(&mut self, cell: &str) {
        if let Some(number) = self.has_decimal_comma.then(|| numbers::parse_plain_comma(cell)).flatten() {
            return self.values.push(number);
        }
        let Some(number) = cell.parse().ok().filter(|number: &f64| !number.is_infinite()) else {
            // The cell that settles the mark stays a text, as evidence of it.
            self.has_decimal_comma |=
                numbers::parse_plain_comma(cell).is_some() && numbers::parse_with(cell, '.').is_none();
            return self.push_text(cell);
        };
        if !self.has_decimal_point && cell.contains('.') {
            self.point_row.get_or_insert(self.values.len());
            self.has_decimal_point = numbers::parse_with(cell, ',').is_none();
        }
        self.values.push(number);
    }

    pub fn push_text(&mut self, cell: &str) {
        self.values.push(if cell.is_empty() { f64::NAN } else { TEXT });
        if !cell.is_empty() {
            self.texts.push(cell);
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let mut texts = self.texts.iter();
        self.values.iter().map(move |&value| match value {
            TEXT => Cell::Text(texts.next().unwrap_or_default()),
            _ if value.is_nan() => Cell::Absent,
            _ => Cell::Number(value),
        })
    }

    /// Finds one cell for a message. It walks the rows before it.
    pub fn cell(&self, row: usize) -> Cell<'_> {
        self.cells().nth(row).unwrap_or(Cell::Absent)
    }

    /// Each text with its row.
    pub fn placed_texts(&self) -> impl Iterator<Item = (usize, &str)> {
        let rows = (0..self.values.len()).filter(|&row| self.values[row] == TEXT);
        self.texts.iter().zip(rows).map(|(text, row)| (row, text))
    }

    /// Gives a copy with a number in the place of each text that `read` gives one for.
    pub fn with_texts_read(&self, mut read: impl FnMut(&str) -> Option<f64>) -> Self {
        let (mut values, mut texts) = (self.values.clone(), Texts::default());
        for (text, value) in self.texts.iter().zip(values.iter_mut().filter(|value| **value == TEXT)) {
            match read(text) {
                Some(number) => *value = if number.is_infinite() { UNUSABLE } else { number },
                None => texts.push(text),
            }
        }
        Self { header: self.header.clone(), values, texts, fault: self.fault.clone(), ..*self }
    }

    /// Keeps the values at the places that `keeps` picks.
    pub fn retain(&mut self, keeps: impl Fn(usize) -> bool) {
        self.texts = self.placed_texts().filter(|(place, _)| keeps(*place)).map(|(_, text)| text).collect();
        let mut places = 0..;
        self.values.retain(|_| places.next().is_some_and(&keeps));
    }

    pub fn has_text(&self, row: usize) -> bool {
        self.values[row] == TEXT
    }

    pub fn numbers(&self) -> impl Iterator<Item = f64> + Clone {
        self.values.iter().copied().filter(|value| value.is_finite())
    }
}
