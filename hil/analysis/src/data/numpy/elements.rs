//! What arrays hold beside samples: times and flags, which f32 cannot, and names.

use std::io::Read;

use ndarray_npy::{ReadDataError, ReadableElement};
use py_literal::Value;
use sbfm_core::spec::limits;

use crate::data::time::duration::unit_s;

/// Any number, a truth value, or a duration in seconds.
#[derive(Clone, Copy)]
pub struct Exact(pub f64);

/// A date or a duration, in its own unit. The least is NumPy's "not a time".
#[derive(Clone, Copy)]
pub struct Count(pub i64);

#[derive(Clone)]
pub struct Text(pub String);

pub fn is_text(descriptor: &Value) -> bool {
    descriptor.as_string().is_some_and(|kind| kind.starts_with("<U"))
}

/// The nanoseconds in one count of a `datetime64` or a `timedelta64`.
pub fn date_unit_ns(descriptor: &Value) -> Option<i64> {
    let text = descriptor.as_string()?;
    let seconds = match text.strip_prefix("<M8[").or(text.strip_prefix("<m8["))?.strip_suffix(']')? {
        "m" => unit_s("min"),
        "D" => unit_s("d"),
        unit => unit_s(unit),
    };
    Some((seconds? * 1e9).round() as i64)
}

fn refuse_past_limit(shape: &[usize]) -> Result<usize, ReadDataError> {
    limits::tensor_len(shape).map_err(|error| ReadDataError::ParseData(error.into()))
}

impl ReadableElement for Exact {
    fn read_to_end_exact_vec<R: Read>(
        mut reader: R,
        descriptor: &Value,
        len: usize,
    ) -> Result<Vec<Self>, ReadDataError> {
        refuse_past_limit(&[len])?;
        if let Some(unit_ns) = date_unit_ns(descriptor) {
            let seconds =
                |Count(count)| if count == i64::MIN { f64::NAN } else { count as f64 * unit_ns as f64 / 1e9 };
            return Ok(Count::read_to_end_exact_vec(reader, descriptor, len)?
                .into_iter()
                .map(seconds)
                .map(Self)
                .collect());
        }
        macro_rules! try_types {
            ($($number:ty $(as $via:ty)?),*) => {$(
                match <$number>::read_to_end_exact_vec(&mut reader, descriptor, len) {
                    Err(ReadDataError::WrongDescriptor(_)) => {}
                    read => return Ok(read?.into_iter().map(|value| Self(value $(as $via)? as f64)).collect()),
                }
            )*};
        }
        try_types!(f64, f32, i8, i16, i32, i64, u8, u16, u32, u64, bool as u8);
        Err(ReadDataError::WrongDescriptor(descriptor.clone()))
    }
}

impl ReadableElement for Count {
    fn read_to_end_exact_vec<R: Read>(reader: R, _: &Value, len: usize) -> Result<Vec<Self>, ReadDataError> {
        let counts =
            i64::read_to_end_exact_vec(reader, &Value::String("<i8".into()), refuse_past_limit(&[len])?)?;
        Ok(counts.into_iter().map(Self).collect())
    }
}

impl ReadableElement for Text {
    fn read_to_end_exact_vec<R: Read>(
        reader: R,
        descriptor: &Value,
        len: usize,
    ) -> Result<Vec<Self>, ReadDataError> {
        let letters = descriptor.as_string().and_then(|text| text.strip_prefix("<U")?.parse().ok());
        let letters: usize = letters
            .filter(|&letters| letters > 0)
            .ok_or_else(|| ReadDataError::WrongDescriptor(descriptor.clone()))?;
        let codes = u32::read_to_end_exact_vec(
            reader,
            &Value::String("<u4".into()),
            refuse_past_limit(&[len, letters])?,
        )?;
        let text = |codes: &[u32]| {
            codes.iter().filter(|&&code| code != 0).filter_map(|&code| char::from_u32(code)).collect()
        };
        Ok(codes.chunks(letters).map(text).map(Self).collect())
    }
}
