//! C's pointers as references. NULL is refused, unless its length is 0. The rest is the caller's promise,
//! for every function of the library: a pointer is good for its length, and what is written overlaps nothing.

use core::{
    ffi::{CStr, c_char},
    slice,
};

use sbfm_wire::Encoding;

use crate::codes::{Result, SBFM_ERROR_ARGUMENT, SBFM_ERROR_TOO_LONG};

/// Bytes that belong to someone else. A text is UTF-8, and has no zero at its end.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SbfmBytes {
    pub data: *const u8,
    pub len: usize,
}

impl SbfmBytes {
    pub fn of(bytes: &(impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { data: bytes.as_ref().as_ptr(), len: bytes.as_ref().len() }
    }

    pub unsafe fn bytes<'a>(self) -> Result<&'a [u8]> {
        // SAFETY: the caller's promise.
        unsafe { array(self.data, self.len) }
    }

    pub unsafe fn text<'a>(self) -> Result<&'a str> {
        // SAFETY: the caller's promise.
        str::from_utf8(unsafe { self.bytes() }?).map_err(|_| SBFM_ERROR_ARGUMENT)
    }
}

pub(crate) unsafe fn array<'a, T>(data: *const T, len: usize) -> Result<&'a [T]> {
    match (len, data.is_null()) {
        (0, _) => Ok(&[]),
        (_, true) => Err(SBFM_ERROR_ARGUMENT),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(data, len) }),
    }
}

pub(crate) unsafe fn array_mut<'a, T>(data: *mut T, len: usize) -> Result<&'a mut [T]> {
    match (len, data.is_null()) {
        (0, _) => Ok(&mut []),
        (_, true) => Err(SBFM_ERROR_ARGUMENT),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts_mut(data, len) }),
    }
}

/// NULL is the empty string.
pub(crate) unsafe fn string<'a>(data: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise, which for a string is that it ends with a zero.
    let string = if data.is_null() { c"" } else { unsafe { CStr::from_ptr(data) } };
    string.to_str().map_err(|_| SBFM_ERROR_ARGUMENT)
}

pub(crate) fn given<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or(SBFM_ERROR_ARGUMENT)
}

/// Returns the number of bytes written.
pub(crate) fn write_values(encoding: Encoding, values: &[f32], out: &mut [u8]) -> Result<usize> {
    struct Filling<'a>(slice::IterMut<'a, u8>);
    impl Extend<u8> for Filling<'_> {
        fn extend<I: IntoIterator<Item = u8>>(&mut self, bytes: I) {
            bytes.into_iter().zip(&mut self.0).for_each(|(byte, place)| *place = byte);
        }
    }
    let len = values.len() * encoding.value_bytes();
    encoding.write(values, &mut Filling(out.get_mut(..len).ok_or(SBFM_ERROR_TOO_LONG)?.iter_mut()));
    Ok(len)
}

/// Returns the number of values read.
pub(crate) fn read_values(encoding: Encoding, bytes: &[u8], out: &mut [f32]) -> Result<usize> {
    let out = out.get_mut(..bytes.len() / encoding.value_bytes()).ok_or(SBFM_ERROR_TOO_LONG)?;
    out.iter_mut().zip(encoding.read(bytes)).for_each(|(place, value)| *place = value);
    Ok(out.len())
}
