//! The units of durations in the schema that Arrow notes in a Parquet file, whose own types have none.
//!
//! The schema is a FlatBuffer. Four of its tables are walked here, which spares the Arrow crates.

/// A marker and a length come before the message.
const PREFIX_BYTES: usize = 8;
/// The places of fields in Arrow's tables `Message`, `Schema`, `Field` and `Duration`.
const MESSAGE_HEADER: usize = 2;
const SCHEMA_FIELDS: usize = 1;
const FIELD_NAME: usize = 0;
const FIELD_TYPE_TAG: usize = 2;
const FIELD_TYPE: usize = 3;
const DURATION_UNIT: usize = 0;
const DURATION_TAG: u8 = 18;
const UNITS_S: [f64; 4] = [1.0, 1e-3, 1e-6, 1e-9];

/// Each column of durations, with the seconds in its unit.
pub fn duration_units_s(message: &[u8]) -> Option<Vec<(&str, f64)>> {
    let short = |at: usize| Some(usize::from(u16::from_le_bytes(*message.get(at..)?.first_chunk()?)));
    let long = |at: usize| Some(i32::from_le_bytes(*message.get(at..)?.first_chunk()?) as isize);
    let follow = |at: usize| at.checked_add_signed(long(at)?);
    let field = |table: usize, place: usize| {
        let (offsets, entry) = (table.checked_add_signed(-long(table)?)?, 4 + 2 * place);
        let offset = short(offsets + entry).filter(|&offset| offset > 0 && Some(entry) < short(offsets))?;
        Some(table + offset)
    };
    let child = |table: usize, place: usize| follow(field(table, place)?);
    let columns = child(child(follow(PREFIX_BYTES)?, MESSAGE_HEADER)?, SCHEMA_FIELDS)?;
    let duration = |column: usize| {
        message.get(field(column, FIELD_TYPE_TAG)?).filter(|&&tag| tag == DURATION_TAG)?;
        // A unit that is left out is the millisecond.
        let unit = field(child(column, FIELD_TYPE)?, DURATION_UNIT).map_or(Some(1), short)?;
        let name = child(column, FIELD_NAME)?;
        Some((
            str::from_utf8(message.get(name + 4..)?.get(..long(name)? as usize)?).ok()?,
            *UNITS_S.get(unit)?,
        ))
    };
    Some(
        (1..=long(columns)? as usize).map_while(|at| follow(columns + 4 * at)).filter_map(duration).collect(),
    )
}
