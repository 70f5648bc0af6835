//! The numbers that C sees.

use core::ffi::c_char;

use sbfm_wire::Error;

/// A frame's `kind`.
pub const SBFM_HELLO: u8 = 1;
pub const SBFM_ACCEPT: u8 = 2;
pub const SBFM_REFUSE: u8 = 3;
pub const SBFM_BEGIN: u8 = 4;
pub const SBFM_OBSERVATIONS: u8 = 5;
pub const SBFM_ANSWERS: u8 = 6;
pub const SBFM_END: u8 = 7;
pub const SBFM_SAFE: u8 = 8;
pub const SBFM_BYE: u8 = 9;
pub const SBFM_PASS: u8 = 10;
pub const SBFM_ALARM: u8 = 11;

/// An encoding.
pub const SBFM_F32: u8 = 0;
pub const SBFM_F16: u8 = 1;

/// The `code` of an answer.
pub const SBFM_STATUS_VALID: u8 = 0;
pub const SBFM_STATUS_IMPUTED: u8 = 1;
pub const SBFM_STATUS_INVALID: u8 = 2;
pub const SBFM_STATUS_SAFE: u8 = 3;

/// The `code` of a Refuse.
pub const SBFM_REFUSAL_MISMATCH: u8 = 0;
pub const SBFM_REFUSAL_NOT_ARMED: u8 = 1;

/// The `code` of the Safe that ends an episode. Any other is a fault.
pub const SBFM_REASON_EPISODE_OVER: u8 = 0;

pub const SBFM_MAX_LEADS: usize = 512;
pub const SBFM_MAX_FRAME_BYTES: usize = 262_144;
const _: () =
    assert!(SBFM_MAX_LEADS == sbfm_wire::MAX_LEADS && SBFM_MAX_FRAME_BYTES == sbfm_wire::MAX_FRAME_BYTES);

/// A function that fails returns one of these. All are negative.
pub const SBFM_ERROR_TOO_LONG: i32 = -1;
pub const SBFM_ERROR_TOO_SHORT: i32 = -2;
pub const SBFM_ERROR_COBS: i32 = -3;
pub const SBFM_ERROR_CHECKSUM: i32 = -4;
pub const SBFM_ERROR_VERSION: i32 = -5;
pub const SBFM_ERROR_KIND: i32 = -6;
pub const SBFM_ERROR_MALFORMED: i32 = -7;
pub const SBFM_ERROR_ARGUMENT: i32 = -8;
pub const SBFM_ERROR_WIDTH: i32 = -9;
pub const SBFM_ERROR_NO_EPISODE: i32 = -10;
pub const SBFM_ERROR_NO_HANDSHAKE: i32 = -11;
pub const SBFM_ERROR_SEND: i32 = -12;

/// The error is one of the codes above.
pub(crate) type Result<T> = core::result::Result<T, i32>;

/// What a result means, as a string that lasts for good.
#[unsafe(no_mangle)]
pub extern "C" fn sbfm_explain(result: i32) -> *const c_char {
    let text = match result {
        0.. => c"no error",
        SBFM_ERROR_TOO_LONG => c"a frame does not fit its buffer",
        SBFM_ERROR_TOO_SHORT => c"the frame is shorter than a header and a checksum",
        SBFM_ERROR_COBS => c"the bytes are not valid COBS",
        SBFM_ERROR_CHECKSUM => c"the checksum is wrong",
        SBFM_ERROR_VERSION => c"the frame has another wire version",
        SBFM_ERROR_KIND => c"the frame's kind is unknown",
        SBFM_ERROR_MALFORMED => c"the frame's body does not match its kind",
        SBFM_ERROR_ARGUMENT => c"an argument is NULL, out of range or not UTF-8",
        SBFM_ERROR_WIDTH => c"an array's length does not fit the agreed channels",
        SBFM_ERROR_NO_EPISODE => c"no episode is running; call sbfm_begin first",
        SBFM_ERROR_NO_HANDSHAKE => c"no runtime has accepted yet; repeat sbfm_hello until one does",
        SBFM_ERROR_SEND => c"the link did not take a frame",
        _ => c"no such error",
    };
    text.as_ptr()
}

pub(crate) fn code(error: Error) -> i32 {
    match error {
        Error::TooLong => SBFM_ERROR_TOO_LONG,
        Error::TooShort => SBFM_ERROR_TOO_SHORT,
        Error::Cobs => SBFM_ERROR_COBS,
        Error::Checksum => SBFM_ERROR_CHECKSUM,
        Error::Version(_) => SBFM_ERROR_VERSION,
        Error::Kind(_) => SBFM_ERROR_KIND,
        Error::Malformed => SBFM_ERROR_MALFORMED,
    }
}

/// A count or an error, as C gets it.
pub(crate) fn returned(work: impl FnOnce() -> Result<usize>) -> i32 {
    work().map_or_else(|error| error, |count| count.try_into().unwrap_or(SBFM_ERROR_TOO_LONG))
}

pub(crate) fn choice<T: Copy>(all: &[T], code: u8) -> Result<T> {
    all.get(usize::from(code)).copied().ok_or(SBFM_ERROR_ARGUMENT)
}
