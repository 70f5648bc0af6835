//! A table from a text file, as instruments, loggers and spreadsheets write one.
//!
//! No maker's layout is known here. [`block`] finds the rows of numbers by what their cells look like, [`header`]
//! finds their names in the lines above, and [`body`] reads them.

mod block;
mod body;
mod header;
mod lines;
mod notes;
mod parts;

use anyhow::{Result, bail, ensure};

use self::{block::Block, body::Body, header::Header};
use super::{Request, table::Table};

/// More rows than this above the table are no settings, and the user is told that they are left out.
const MAX_QUIET_ROWS: usize = 3;

pub fn read(name: &str, text: &str, request: &Request) -> Result<Table> {
    // A logger that loses power leaves the rest of its file zero, and DOS ends a file with Ctrl-Z.
    let text = text.trim_end_matches(['\0', '\u{1a}']);
    ensure!(
        !text.contains('\0'),
        "it has zero bytes, which no text has; if it is UTF-16 with no byte-order mark, say --encoding utf-16le"
    );
    // Lines are counted by their line feeds, which some files lack.
    let fed = (!text.contains('\n')).then(|| text.replace('\r', "\n"));
    let text = fed.as_deref().unwrap_or(text);
    let block = Block::find(text, request.header_line)?;
    if let Some(line) = block.line_of_times().filter(|_| request.header_line.is_none()) {
        bail!(
            "line {line} holds the times, so each channel seems to have a row; transpose it to give each a column"
        );
    }
    let header = Header::find(&block, request)?;
    let (first, mut body) = (&block.head[header.first_row], Body::new(name, &block, &header, request));
    parts::read(&mut body, &text[first.byte..], first.number)?;
    let table = body.finish();

    let is_open = request.decimal.is_none()
        && !table.fields.iter().any(|it| it.has_decimal_point || it.has_decimal_comma);
    if let Some(field) =
        table.fields.iter().find(|it| is_open && block.delimiter == b';' && it.point_row.is_some())
    {
        let name = &field.header;
        table.warn(format!(
            "the points in `{name}` are read as decimal; if they group thousands, say --decimal comma"
        ));
    }
    let above = &block.head[..header.first_row];
    let rows_above = || {
        above
            .iter()
            .filter(|line| block.agreeing(line) == block.columns.len() && line.kind(0) == block.kinds[0])
    };
    if let Some(first) = rows_above().next().filter(|_| rows_above().count() > MAX_QUIET_ROWS) {
        let line = first.number;
        table.warn(format!("another table, from line {line} on, is left out; --header-line chooses a table"));
    }
    let is_beneath_names =
        |line: &&lines::Line| header.line.as_ref().is_some_and(|it| it.number < line.number);
    if let Some(line) = above.iter().filter(is_beneath_names).find(|line| block.agreeing(line) > 0) {
        table.warn(format!("line {} has numbers but no time, and is left out", line.number));
    }
    if header.line.is_none()
        && first.width() > 1
        && first.cells().enumerate().all(|(at, it)| it.parse() == Ok(at))
    {
        let line = first.number;
        table.warn(format!(
            "line {line}, 0, 1, …, is read as a sample; if it numbers the columns, say --header-line {line}"
        ));
    }
    Ok(table)
}
