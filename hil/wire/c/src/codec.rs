//! Single frames and values, for either end.

use core::ptr::NonNull;

use sbfm_wire::{Encoding, Frame, MAX_FRAME_BYTES, deframe, wire_bytes};

use crate::{
    codes::{Result, SBFM_ERROR_MALFORMED, SBFM_ERROR_TOO_LONG, choice, code, returned},
    frame::SbfmFrame,
    memory::{SbfmBytes, array, array_mut, given, read_values, write_values},
};

/// Gathers one frame from a stream. Set `buffer` and `capacity`, and leave `held` at 0.
#[repr(C)]
pub struct SbfmDeframer {
    pub buffer: *mut u8,
    pub capacity: usize,
    pub held: usize,
}

/// The most that a frame with this body takes on the wire, or SBFM_ERROR_TOO_LONG if that is past the limit.
#[unsafe(no_mangle)]
pub extern "C" fn sbfm_wire_bytes(body_bytes: usize) -> i32 {
    let bytes = wire_bytes(body_bytes.min(MAX_FRAME_BYTES));
    returned(|| (bytes <= MAX_FRAME_BYTES).then_some(bytes).ok_or(SBFM_ERROR_TOO_LONG))
}

/// Writes the frame and its closing zero to `out`, and returns their length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_encode(frame: Option<&SbfmFrame>, out: *mut u8, capacity: usize) -> i32 {
    returned(|| {
        // SAFETY: the caller's promise.
        let (frame, out) =
            unsafe { (given(frame)?.as_frame()?, array_mut(out, capacity.min(MAX_FRAME_BYTES))?) };
        Ok(frame.encode(out).map_err(code)?.len())
    })
}

/// Decodes the bytes between two zeros in place, and returns the kind. `frame` then points into `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_decode(bytes: *mut u8, len: usize, frame: *mut SbfmFrame) -> i32 {
    // SAFETY: the caller's promise.
    returned(|| unsafe { hand_over(Frame::decode(array_mut(bytes, len)?).map_err(code)?, frame) })
}

/// Takes bytes off the front of `input` up to the end of the next frame. It returns that frame's kind; or an
/// error, which costs only that frame; or 0 once `input` is empty. `frame` is good until the next call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_deframe(
    deframer: Option<&mut SbfmDeframer>,
    input: Option<&mut SbfmBytes>,
    frame: *mut SbfmFrame,
) -> i32 {
    returned(|| {
        let (deframer, input) = (given(deframer)?, given(input)?);
        // SAFETY: the caller's promise.
        let (buffer, mut rest) = unsafe { (array_mut(deframer.buffer, deframer.capacity)?, input.bytes()?) };
        let fed = deframe(buffer, &mut deframer.held, &mut rest);
        *input = SbfmBytes::of(rest);
        // SAFETY: the caller's promise.
        fed.map_or(Ok(0), |fed| unsafe { hand_over(fed.map_err(code)?, frame) })
    })
}

/// Writes `count` values as SBFM_F32 or SBFM_F16, and returns the number of bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_write_values(
    encoding: u8,
    values: *const f32,
    count: usize,
    out: *mut u8,
    capacity: usize,
) -> i32 {
    returned(|| {
        // SAFETY: the caller's promise.
        let (values, out) = unsafe { (array(values, count)?, array_mut(out, capacity)?) };
        write_values(choice(&Encoding::ALL, encoding)?, values, out)
    })
}

/// Reads `len` bytes as SBFM_F32 or SBFM_F16, and returns the number of values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_read_values(
    encoding: u8,
    bytes: *const u8,
    len: usize,
    out: *mut f32,
    capacity: usize,
) -> i32 {
    returned(|| {
        let encoding = choice(&Encoding::ALL, encoding)?;
        // SAFETY: the caller's promise.
        let (bytes, out) = unsafe { (array(bytes, len)?, array_mut(out, capacity)?) };
        let whole = len.is_multiple_of(encoding.value_bytes());
        if whole { read_values(encoding, bytes, out) } else { Err(SBFM_ERROR_MALFORMED) }
    })
}

unsafe fn hand_over(frame: Frame, out: *mut SbfmFrame) -> Result<usize> {
    let kind = frame.message.kind();
    // SAFETY: the caller's promise. It may be uninitialised, so it is only written.
    unsafe { given(NonNull::new(out))?.write(frame.into()) };
    Ok(kind.into())
}
