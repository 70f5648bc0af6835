//! Finds frames in bytes that arrive in pieces of any size.

use crate::{Error, Frame};

/// Holds up to `CAPACITY` bytes of one frame. A bad or overlong frame costs only itself.
#[derive(Default)]
pub struct Deframer<const CAPACITY: usize> {
    encoded: heapless::Vec<u8, CAPACITY>,
    overflowed: bool,
    /// The buffer still holds the frame that was last handed out.
    spent: bool,
}

pub type Fed<'a> = Option<Result<Frame<'a>, Error>>;

impl<const CAPACITY: usize> Deframer<CAPACITY> {
    /// Takes bytes from the front of `bytes` up to the end of the next frame. `None` means that it took
    /// them all and is waiting for more.
    pub fn feed(&mut self, bytes: &mut &[u8]) -> Fed<'_> {
        if core::mem::take(&mut self.spent) {
            self.clear();
        }
        loop {
            let end = bytes.iter().position(|&byte| byte == 0);
            self.overflowed |= self.encoded.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]).is_err();
            *bytes = &bytes[end.map_or(bytes.len(), |end| end + 1)..];
            end?;
            // Runs of zeros are idle line, not empty frames.
            if self.overflowed || !self.encoded.is_empty() {
                self.spent = true;
                return Some(if self.overflowed {
                    Err(Error::TooLong)
                } else {
                    Frame::decode(&mut self.encoded)
                });
            }
        }
    }

    /// Forgets a frame that was cut short.
    pub fn clear(&mut self) {
        self.encoded.clear();
        self.overflowed = false;
    }
}
