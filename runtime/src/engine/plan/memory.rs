//! The plan's storage: numbered slots of f32, all taken at load.

use std::ops::{Deref, DerefMut};

const CACHE_LINE_VALUES: usize = 16;

/// Values that start on a cache line, so that fewer vector loads straddle two.
#[derive(Default)]
pub struct Slot {
    padded: Vec<f32>,
    start: usize,
}

impl Slot {
    pub fn zeroed(len: usize) -> Self {
        let mut padded = vec![0.0; len + CACHE_LINE_VALUES];
        let start = padded.as_ptr().align_offset(CACHE_LINE_VALUES * size_of::<f32>());
        padded.truncate(start + len);
        Self { padded, start }
    }
}

impl Deref for Slot {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.padded[self.start..]
    }
}

impl DerefMut for Slot {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.padded[self.start..]
    }
}

/// Lends one slot to write and the others to read.
#[inline]
pub fn writing<T>(slots: &mut [Slot], written: usize, work: impl FnOnce(&mut [f32], &[Slot]) -> T) -> T {
    let mut slot = std::mem::take(&mut slots[written]);
    let result = work(&mut slot, slots);
    slots[written] = slot;
    result
}
