//! Reads a column of dates, or of clock times, as seconds.

use jiff::{
    civil::{Date, date},
    fmt::strtime::BrokenDownTime,
};

use super::{duration::DAY_S, steps::Steps};
use crate::data::field::{Calendar, Field};

/// The dates that can be read only one way.
const PLAIN: [&str; 19] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y_%m_%d",
    "%Y年%m月%d日",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d %b %Y",
    "%d %B %Y",
    "%d %b %y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%d/%b/%Y",
    "%a, %d %b %Y",
    "%a %b %d %H:%M:%S%.f %Y",
    "%a %b %d %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%Y%m%d",
];
/// The others, with the day first, the month first, and a short year first. The column must settle which.
const ORDERS: [&[&str]; 3] = [
    &["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y"],
    &["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"],
    &["%y/%m/%d", "%y-%m-%d"],
];
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
/// `%Y` also takes the 01 of `01/02/26`.
const FIRST_YEAR: i16 = 1000;

/// Whether a text has the shape of a date or a clock time, in any format.
pub fn looks_dated(cell: &str) -> bool {
    if !(4..=64).contains(&cell.len()) {
        return false;
    }
    let numbers = cell.split(|it: char| !it.is_ascii_digit()).filter(|run| !run.is_empty()).count();
    let mut words = cell.split(|it: char| !it.is_ascii_alphabetic()).filter(|word| word.len() >= 3);
    let is_month = |word: &str| MONTHS.iter().any(|month| word[..3].eq_ignore_ascii_case(month));
    let has_clock = cell.as_bytes().windows(3).any(|it| matches!(it, [b'0'..=b'9', b':', b'0'..=b'9']));
    let has_three_parts = ['-', '/', '.', '_', '年'].into_iter().any(|mark| {
        let parts = cell.split([' ', 'T']).next().unwrap_or_default().split([mark, '月']);
        parts.clone().count() == 3 && { parts }.all(|part| part.starts_with(|it: char| it.is_ascii_digit()))
    });
    let is_compact = cell.split_once(['_', 'T', '-', ' ']).is_some_and(|(day, clock)| {
        day.len() == 8
            && clock.len() >= 4
            && day.bytes().chain(clock.bytes().take(4)).all(|it| it.is_ascii_digit())
    });
    let starts_with_digit = cell.starts_with(|it: char| it.is_ascii_digit());
    (starts_with_digit && (has_clock || has_three_parts || is_compact))
        || (numbers >= 2 && words.any(is_month))
}

/// Whether the first text of a column is a clock time with no date.
pub fn holds_clock(field: &Field) -> bool {
    field.texts.iter().next().is_some_and(|text| clock(text).is_some() && text.contains(':'))
}

/// Whether a text is like `00:12:30:05`, which could start with days or end with hundredths.
pub fn has_four_parts(text: &str) -> bool {
    let is_short = |part: &str| part.len() <= 2;
    text.split(':').all(is_short) && text.split(':').count() == 4
}

fn span_s(field: &Field) -> f64 {
    field.numbers().fold(f64::MIN, f64::max) - field.numbers().fold(f64::MAX, f64::min)
}

/// Rows that are hours apart run on over midnight, and do not skip a month or a year there.
fn is_within_days(field: &Field) -> bool {
    Steps::of(field.numbers()).usual.is_none_or(|step_s| step_s < DAY_S)
}

/// Gives the column in seconds, if its first text is a date or a clock time that the column lets be read one way.
/// Texts that are none stay texts.
pub fn read(field: &Field, format: Option<&str>) -> Option<Field> {
    let with = |formats: Vec<&str>| Reader::new(formats, format.is_some()).column(field);
    if let Some(format) = format {
        return with(vec![format]);
    }
    let Some(plain) = with(PLAIN.to_vec()) else {
        return settle(ORDERS.iter().filter_map(|order| with(order.to_vec())).collect());
    };
    // `26.02.17` has its day first, unless that makes midnight last a year.
    let is_better = |other: &Field| {
        other.texts.iter().len() <= plain.texts.iter().len()
            && is_within_days(other)
            && span_s(other) < span_s(&plain)
    };
    with(vec!["%y.%m.%d"]).filter(is_better).or(Some(plain))
}

/// Chooses among a column's readings in each order of day and month.
fn settle(mut readings: Vec<Field>) -> Option<Field> {
    let fewest = readings.iter().map(|field| field.texts.iter().len()).min()?;
    readings.retain(|field| field.texts.iter().len() == fewest);
    readings.sort_by(|a, b| span_s(a).total_cmp(&span_s(b)));
    let (mut shortest, others) = (readings.remove(0), readings);
    let origin_s = |field: &Field| field.calendar.and_then(|calendar| calendar.origin_s);
    if others.iter().any(|other| span_s(other) == span_s(&shortest) && origin_s(other) != origin_s(&shortest))
    {
        shortest.calendar.iter_mut().for_each(|calendar| calendar.origin_s = None);
    }
    (is_within_days(&shortest) || others.iter().all(|other| other.numbers().eq(shortest.numbers())))
        .then_some(shortest)
}

#[derive(Default)]
struct Reader<'a> {
    /// The one that read the last cell is first.
    formats: Vec<&'a str>,
    /// The user gave the format, which must take the whole cell.
    is_strict: bool,
    /// The last date as it was written, with its day since 1970. Most rows repeat it.
    last_date: (String, f64),
    first_day: Option<f64>,
    last_clock_s: f64,
    /// The rows so far are newest first.
    is_falling: bool,
    /// The header says that `00:05` is five seconds.
    counts_minutes: bool,
    has_offsets: bool,
}

impl<'a> Reader<'a> {
    fn new(formats: Vec<&'a str>, is_strict: bool) -> Self {
        Self { formats, is_strict, ..Self::default() }
    }

    fn column(mut self, field: &Field) -> Option<Field> {
        let header = field.header.to_lowercase();
        self.counts_minutes = !self.is_strict
            && (header.contains("m:ss") || header.contains("min:s"))
            && !header.contains("h:m");
        self.seconds(field.texts.iter().next()?)?;
        let mut read = field.with_texts_read(|text| self.seconds(text));
        let origin_s = self.first_day.map(|day| day * DAY_S);
        read.calendar = Some(Calendar { origin_s, is_local: origin_s.is_some() && !self.has_offsets });
        Some(read)
    }

    /// Since the midnight before the first row.
    fn seconds(&mut self, text: &str) -> Option<f64> {
        let (day, of_day_s, offset_s) =
            if self.is_strict { self.formatted(text)? } else { self.usual(text)? };
        self.has_offsets |= offset_s.is_some();
        let of_day_s = of_day_s - offset_s.unwrap_or(0.0);
        let Some(day) = day else {
            let has_fraction = text.contains(['.', ',']);
            let lacks_hours = (has_fraction || self.counts_minutes) && text.matches(':').count() == 1;
            let own_s = if lacks_hours && !has_fraction { of_day_s / 60.0 } else { of_day_s };
            // A clock that falls back by more than half a turn has passed midnight, or the hour if it shows none.
            let turn_s = if lacks_hours { 3600.0 } else { DAY_S };
            let turns = ((self.last_clock_s - own_s) / turn_s).round();
            let clock_s = own_s + turn_s * if self.is_falling { turns } else { turns.max(0.0) };
            self.is_falling =
                clock_s < self.last_clock_s || (self.is_falling && clock_s == self.last_clock_s);
            self.last_clock_s = clock_s;
            return self.first_day.is_none().then_some(self.last_clock_s);
        };
        Some((day - *self.first_day.get_or_insert(day)) * DAY_S + of_day_s)
    }

    /// Gives the day since 1970, the seconds within it, and the offset from UTC.
    fn formatted(&self, text: &str) -> Option<(Option<f64>, f64, Option<f64>)> {
        // A stopwatch counts its days from 0, which no calendar does.
        if let Some(format) = self.formats[0].strip_prefix("%d:").filter(|it| it.starts_with("%H")) {
            let (days, rest) = text.split_once(':')?;
            return Some((
                days.parse().ok(),
                seconds_of_day(&BrokenDownTime::parse(format, rest).ok()?),
                None,
            ));
        }
        let parts = BrokenDownTime::parse(self.formats[0], text).ok()?;
        let day = parts.to_date().ok().map(day_number);
        let is_clock = parts.day().is_none() && parts.hour().or(parts.minute()).is_some();
        let offset_s = parts.offset().map(|offset| offset.seconds().into());
        (day.is_some() || is_clock).then(|| (day, seconds_of_day(&parts), offset_s))
    }

    fn usual(&mut self, text: &str) -> Option<(Option<f64>, f64, Option<f64>)> {
        let (written, day) = &self.last_date;
        let repeated = text
            .strip_prefix(written.as_str())
            .filter(|it| !written.is_empty() && it.starts_with([' ', 'T']));
        let (day, stated_s, rest) = match repeated {
            Some(rest) => (*day, 0.0, rest),
            None => match self.date(text) {
                Some(found) => found,
                None if has_four_parts(text) => return None,
                None => return clock(text).map(|(of_day_s, offset_s)| (None, of_day_s, offset_s)),
            },
        };
        let (of_day_s, offset_s) = match rest.trim_start_matches([' ', 'T', ',', '_', '-', ':', '\t']) {
            "" => (stated_s, None),
            rest => clock(rest)
                .or_else(|| compact_clock(rest))
                .filter(|(of_day_s, _)| *of_day_s <= DAY_S + 1.0)?,
        };
        Some((Some(day), of_day_s, offset_s))
    }

    /// Reads the date at the start of a text, and gives the seconds that its format holds and the rest of the text.
    fn date<'t>(&mut self, text: &'t str) -> Option<(f64, f64, &'t str)> {
        let parse = |(at, format): (usize, &&str)| {
            let (parts, bytes) = BrokenDownTime::parse_prefix(format, text).ok()?;
            let date = parts.to_date().ok().filter(|date| date.year() >= FIRST_YEAR)?;
            let is_compact = *format == "%Y%m%d";
            let ends = if is_compact {
                bytes == 8
            } else {
                !text[bytes..].starts_with(|it: char| it.is_ascii_digit())
            };
            ends.then_some((at, day_number(date), parts, bytes))
        };
        let (at, day, parts, bytes) = self.formats.iter().enumerate().find_map(parse)?;
        self.formats.swap(0, at);
        if parts.hour().is_none() {
            self.last_date = (text[..bytes].into(), day);
        }
        Some((day, seconds_of_day(&parts), &text[bytes..]))
    }
}

pub fn day_number(day: Date) -> f64 {
    day.duration_since(date(1970, 1, 1)).as_secs_f64() / DAY_S
}

fn seconds_of_day(parts: &BrokenDownTime) -> f64 {
    let [hour, minute, second] =
        [parts.hour(), parts.minute(), parts.second()].map(|it| f64::from(it.unwrap_or(0)));
    let hour = parts.to_time().map_or(hour, |time| time.hour().into());
    3600.0 * hour + 60.0 * minute + second + f64::from(parts.subsec_nanosecond().unwrap_or(0)) / 1e9
}

/// Takes the digits off the front of a text, and gives their value and their count.
fn take_digits(text: &mut &str) -> Option<(f64, usize)> {
    let count = text.bytes().take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(count);
    *text = rest;
    (count > 0).then(|| (digits.bytes().fold(0.0, |sum, digit| 10.0 * sum + f64::from(digit - b'0')), count))
}

fn take_after(marks: &[char], text: &mut &str) -> Option<(f64, usize)> {
    let mut rest = text.strip_prefix(marks)?;
    take_digits(&mut rest).inspect(|_| *text = rest)
}

/// Reads a clock time or a stopwatch's, and any offset from UTC. A stopwatch may pass 24 hours, or leave the hours
/// out, which is why no library's format serves.
fn clock(mut text: &str) -> Option<(f64, Option<f64>)> {
    let (mut first, _) = take_digits(&mut text)?;
    let mut days = 0.0;
    if let Some(rest) = text.strip_prefix(" days ").or_else(|| text.strip_prefix(" day, ")) {
        (days, text) = (first, rest);
        first = take_digits(&mut text)?.0;
    }
    let second = take_after(&[':'], &mut text).filter(|&(value, _)| value < 60.0)?.0;
    let third = take_after(&[':'], &mut text).map(|(value, _)| value);
    let fraction =
        take_after(&['.', ',', ':'], &mut text).map(|(value, count)| value / 10f64.powi(count as i32));
    let text = text.trim_start_matches([' ', '\u{202f}']);
    let meridiem =
        text.get(..2).and_then(|it| ["am", "pm"].iter().position(|half| it.eq_ignore_ascii_case(half)));
    let (first, text) =
        meridiem.map_or((first, text), |half| (first % 12.0 + 12.0 * half as f64, &text[2..]));
    let seconds = match (third, fraction) {
        (Some(third), _) if third > 60.0 => return None,
        (None, Some(_)) => 60.0 * first + second,
        _ => 3600.0 * first + 60.0 * second + third.unwrap_or(0.0),
    };
    Some((days * DAY_S + seconds + fraction.unwrap_or(0.0), offset_s(text)?))
}

/// Reads a clock time with no colons, which can only follow a date: `08`, `0830`, `083000.5` or `08-30-00`.
fn compact_clock(text: &str) -> Option<(f64, Option<f64>)> {
    let (mut parts, mut rest) = (Vec::new(), text);
    while let Some(pair) =
        rest.get(..2).filter(|it| parts.len() < 3 && it.bytes().all(|it| it.is_ascii_digit()))
    {
        parts.push(pair);
        rest = &rest[2..];
        rest = rest.strip_prefix(['-', '.', '_']).filter(|_| parts.len() < 3).unwrap_or(rest);
    }
    parts.first()?;
    parts.resize(3, "00");
    clock(&format!("{}{rest}", parts.join(":"))).filter(|_| !rest.starts_with(|it: char| it.is_ascii_digit()))
}

/// Reads what follows a clock time. An abbreviation such as `CST` names no one zone, and gives no offset.
fn offset_s(text: &str) -> Option<Option<f64>> {
    let text = text.trim_start();
    let rest = text.trim_start_matches(|it: char| it.is_ascii_uppercase());
    let is_utc = ["Z", "UTC", "GMT"].contains(&&text[..text.len() - rest.len()]);
    let sign = if rest.starts_with('-') { -1.0 } else { 1.0 };
    let mut rest = rest;
    let Some((number, count)) = take_after(&['+', '-'], &mut rest) else {
        // An interval of ISO 8601 stands for its start.
        return (rest.is_empty() || rest.starts_with('/')).then_some(is_utc.then_some(0.0));
    };
    let minutes = match count {
        4 => (number / 100.0).floor() * 60.0 + number % 100.0,
        _ => 60.0 * number + take_after(&[':'], &mut rest).map_or(0.0, |(minutes, _)| minutes),
    };
    (minutes <= 15.0 * 60.0 && (rest.is_empty() || rest.starts_with([' ', '[', '/'])))
        .then_some(Some(sign * 60.0 * minutes))
}
