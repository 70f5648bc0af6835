//! A table from a Parquet file.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use parquet::{
    basic::{ConvertedType, LogicalType, TimeUnit},
    column::reader::{ColumnReader, ColumnReaderImpl},
    data_type::DataType,
    file::reader::{FileReader, SerializedFileReader},
    schema::types::ColumnDescriptor,
};
use sbfm_core::spec::limits;
use serde_json::Value;

use super::{arrow_schema, field::Field, names::with_unit, table::Table, time::duration::unit_s};

/// Rows are read this many at a time, so that a file which lies about its size is refused before it fills memory.
const BATCH_ROWS: usize = 1 << 16;
const DAY_NS: i64 = 86_400_000_000_000;

/// One column's cells, in the type that loses nothing of them.
#[derive(Default)]
struct Leaf {
    /// The least one stands for none.
    counts: Vec<i64>,
    /// Numbers, or texts.
    field: Field,
    /// The number of cells in each row, if they are lists.
    lengths: Vec<u32>,
}

pub fn read(bytes: Vec<u8>) -> Result<Table> {
    // The library panics on some damaged pages.
    std::panic::catch_unwind(|| read_columns(bytes)).ok().context("it is a damaged Parquet file")?
}

fn read_columns(bytes: Vec<u8>) -> Result<Table> {
    let file = SerializedFileReader::new(Bytes::from(bytes)).context("it is not a whole Parquet file")?;
    let about = file.metadata().file_metadata();
    let columns = about.schema_descr().columns();
    limits::tensor_len(&[about.num_rows() as usize, columns.len()])?;
    let noted = |key: &str| about.key_value_metadata()?.iter().find(|pair| pair.key == key)?.value.as_ref();
    let pandas: Value = noted("pandas").and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let schema = noted("ARROW:schema").and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default();
    let mut durations_s = duration_units_s(&pandas);
    durations_s.extend(arrow_schema::duration_units_s(&schema).unwrap_or_default());
    let groups: Vec<_> =
        (0..file.num_row_groups()).map(|at| file.get_row_group(at)).collect::<Result<_, _>>()?;

    let (mut fields, mut unread, mut cells) = (Vec::new(), Vec::new(), 0);
    for (at, column) in columns.iter().enumerate() {
        // A list's path goes on with two names that say nothing.
        let is_filler = |part: &&String| {
            column.max_rep_level() > 0 && ["list", "element", "item"].contains(&part.as_str())
        };
        let parts = column.path().parts();
        let name = parts[..1]
            .iter()
            .chain(parts[1..].iter().filter(|it| !is_filler(it)))
            .cloned()
            .collect::<Vec<_>>()
            .join(".");
        let (mut leaf, mut is_read) = (Leaf::default(), true);
        for group in &groups {
            let held = cells + leaf.counts.len() + leaf.field.values.len();
            let read = leaf.extend(group.get_column_reader(at)?, column, held);
            is_read &= read.with_context(|| format!("cannot read the column `{name}`"))?;
        }
        match leaf.into_fields(&name, column, durations_s.get(&*name).copied()).filter(|_| is_read) {
            Some(own) => {
                cells += own.iter().map(|field| field.values.len()).sum::<usize>();
                fields.extend(own);
            }
            None => unread.push(name),
        }
    }
    // pandas writes a frame's index last, and it may be the time.
    let index = pandas["index_columns"].as_array().map_or(&[][..], Vec::as_slice);
    fields.sort_by_key(|field| !index.iter().any(|name| *name == field.header));
    Ok(Table { unread, ..Table::of_fields(fields)? })
}

impl Leaf {
    /// Adds a row group's cells. Returns false for a type that holds neither numbers nor texts, such as an image.
    fn extend(
        &mut self,
        reader: ColumnReader,
        column: &ColumnDescriptor,
        earlier_cells: usize,
    ) -> Result<bool> {
        let Self { counts, field, lengths } = self;
        let mut cells = Cells { column, lengths, earlier_cells };
        let is_unsigned = matches!(column.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
        let is_decimal = column.converted_type() == ConvertedType::DECIMAL;
        let decimal = |digits: &[u8]| {
            let negative = digits.first().is_some_and(|&byte| byte >= 0x80);
            digits.iter().fold(-f64::from(negative), |sum, &byte| 256.0 * sum + f64::from(byte))
        };
        let mut number = |value: Option<f64>| field.values.push(value.unwrap_or(f64::NAN));
        let mut count = |value: Option<i64>| counts.push(value.unwrap_or(i64::MIN));
        match reader {
            ColumnReader::BoolColumnReader(it) => cells.each(it, |it| number(it.map(|&it| it.into()))),
            ColumnReader::FloatColumnReader(it) => cells.each(it, |it| number(it.map(|&it| it.into()))),
            ColumnReader::DoubleColumnReader(it) => cells.each(it, |it| number(it.copied())),
            ColumnReader::Int32ColumnReader(it) if is_unsigned => {
                cells.each(it, |it| number(it.map(|&it| (it as u32).into())))
            }
            ColumnReader::Int64ColumnReader(it) if is_unsigned => {
                cells.each(it, |it| number(it.map(|&it| it as u64 as f64)))
            }
            ColumnReader::Int32ColumnReader(it) => cells.each(it, |it| count(it.map(|&it| it.into()))),
            ColumnReader::Int64ColumnReader(it) => cells.each(it, |it| count(it.copied())),
            ColumnReader::Int96ColumnReader(it) => cells.each(it, |it| count(it.map(|it| it.to_nanos()))),
            ColumnReader::FixedLenByteArrayColumnReader(it) if is_decimal => {
                cells.each(it, |it| number(it.map(|it| decimal(it.data()))))
            }
            ColumnReader::FixedLenByteArrayColumnReader(it)
                if column.logical_type_ref() == Some(&LogicalType::Float16) =>
            {
                cells.each(it, |it| {
                    number(
                        it.and_then(|it| Some(half::f16::from_le_bytes(it.data().try_into().ok()?).into())),
                    )
                })
            }
            ColumnReader::ByteArrayColumnReader(it) if is_decimal => {
                cells.each(it, |it| number(it.map(|it| decimal(it.data()))))
            }
            ColumnReader::ByteArrayColumnReader(it)
                if matches!(column.converted_type(), ConvertedType::UTF8 | ConvertedType::ENUM) =>
            {
                cells
                    .each(it, |it| field.push(String::from_utf8_lossy(it.map_or(&[], |it| it.data())).trim()))
            }
            _ => return Ok(false),
        }?;
        Ok(true)
    }

    /// Gives a field, or one for each place of a list. Lists of several lengths give none.
    fn into_fields(
        self,
        name: &str,
        column: &ColumnDescriptor,
        duration_s: Option<f64>,
    ) -> Option<Vec<Field>> {
        let Self { counts, field, lengths } = self;
        let unit_ns = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        };
        let dates = |unit_ns, is_local| Some(vec![Field::of_dates(name.into(), &counts, unit_ns, is_local)]);
        let (header, scale) = match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(it)), _) if lengths.is_empty() => {
                return dates(unit_ns(&it.unit), !it.is_adjusted_to_u_t_c);
            }
            (_, ConvertedType::TIMESTAMP_MILLIS) if lengths.is_empty() => return dates(1_000_000, false),
            (_, ConvertedType::TIMESTAMP_MICROS) if lengths.is_empty() => return dates(1_000, false),
            (_, ConvertedType::DATE) if lengths.is_empty() => return dates(DAY_NS, false),
            _ if column.physical_type() == parquet::basic::Type::INT96 && lengths.is_empty() => {
                return dates(1, false);
            }
            (Some(LogicalType::Time(it)), _) => (with_unit(name, "s"), unit_ns(&it.unit) as f64 / 1e9),
            (_, ConvertedType::DECIMAL) => (name.into(), 10f64.powi(-column.type_scale())),
            _ => duration_s.map_or((name.into(), 1.0), |unit_s| (with_unit(name, "s"), unit_s)),
        };
        if !field.texts.is_empty() {
            return lengths.is_empty().then(|| vec![Field { header, is_usual: true, ..field }]);
        }
        let mut values = field.values;
        values.extend(counts.iter().map(|&count| if count == i64::MIN { f64::NAN } else { count as f64 }));
        values.iter_mut().for_each(|value| *value *= scale);
        let Some(&width) = lengths.iter().max() else { return Some(vec![Field::of_numbers(header, values)]) };
        // A row with no list has one cell, which is absent.
        let starts = lengths
            .iter()
            .scan(0, |end, &length| Some((std::mem::replace(end, *end + length as usize), length)));
        let is_whole =
            |(start, length): (usize, u32)| length == width || (length == 1 && values[start].is_nan());
        if !starts.clone().all(is_whole) || limits::tensor_len(&[lengths.len(), width as usize]).is_err() {
            return None;
        }
        let field = |place: u32| {
            let cells = starts.clone().map(|(start, length)| values[start + place.min(length - 1) as usize]);
            Field::of_numbers(
                if width == 1 { header.clone() } else { format!("{name}[{place}]") },
                cells.collect(),
            )
        };
        Some((0..width).map(field).collect())
    }
}

/// The unit of each column of durations. Parquet has no type for them, so pandas notes them beside the data.
fn duration_units_s(pandas: &Value) -> HashMap<&str, f64> {
    let columns = pandas["columns"].as_array().into_iter().flatten();
    let units = columns.filter_map(|column| {
        let unit = column["numpy_type"].as_str()?.strip_prefix("timedelta64[")?.strip_suffix(']')?;
        Some((column["field_name"].as_str()?, unit_s(unit)?))
    });
    units.collect()
}

struct Cells<'a> {
    column: &'a ColumnDescriptor,
    lengths: &'a mut Vec<u32>,
    /// Those of the columns before, which count towards the limit.
    earlier_cells: usize,
}

impl Cells<'_> {
    /// Gives `take` each cell of a row group in order, with `None` for an absent one.
    fn each<T: DataType>(
        &mut self,
        mut reader: ColumnReaderImpl<T>,
        mut take: impl FnMut(Option<&T::T>),
    ) -> Result<()> {
        let (mut defined, mut repeated, mut values, mut cells) =
            (Vec::new(), Vec::new(), Vec::new(), self.earlier_cells);
        loop {
            let (_, _, count) =
                reader.read_records(BATCH_ROWS, Some(&mut defined), Some(&mut repeated), &mut values)?;
            if count == 0 {
                return Ok(());
            }
            cells += count;
            ensure!(
                cells <= limits::MAX_TENSOR_VALUES,
                "it is past the limit of {} cells",
                limits::MAX_TENSOR_VALUES
            );
            let (mut given, full) = (values.iter(), self.column.max_def_level());
            (0..count).for_each(|at| {
                take(if defined.get(at).is_none_or(|&level| level == full) { given.next() } else { None })
            });
            for level in repeated.drain(..) {
                match (level, self.lengths.last_mut()) {
                    (0, _) => self.lengths.push(1),
                    (_, Some(length)) => *length += 1,
                    (_, None) => bail!("its first list has no start"),
                }
            }
            defined.clear();
            values.clear();
        }
    }
}
