//! A global allocator that counts each thread's calls to the system's, and can recycle blocks instead.
//!
//! tract allocates its tensors on every run, always in the same sizes. Inside `recycling`, a freed
//! block is kept for the next request of its size, so from the second run on the system is not called.
//! A program opts in with `#[global_allocator] static A: TickAllocator = TickAllocator;`.
#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    ptr,
};

/// Distinct layouts that a thread can keep; any more go to the system.
const BINS: usize = 1024;

/// Free blocks of one layout. Each holds the address of the next.
struct Bin {
    layout: Cell<Option<Layout>>,
    first: Cell<*mut u8>,
}

impl Bin {
    fn pop(&self) -> Option<*mut u8> {
        let block = ptr::NonNull::new(self.first.get())?;
        // SAFETY: `dealloc` wrote a link at the start of this free block.
        self.first.set(unsafe { block.cast::<*mut u8>().read_unaligned() });
        Some(block.as_ptr())
    }
}

// None of these has a destructor, so they need no allocation and outlive all of the thread's code.
thread_local! {
    static SYSTEM_CALLS: Cell<u64> = const { Cell::new(0) };
    static RECYCLING: Cell<bool> = const { Cell::new(false) };
    static FREE: [Bin; BINS] = const { [const { Bin { layout: Cell::new(None), first: Cell::new(ptr::null_mut()) } }; BINS] };
}

/// How often this thread has taken memory from the system allocator, or given it back.
pub fn system_calls() -> u64 {
    SYSTEM_CALLS.get()
}

/// Runs `work` with this thread's freed blocks kept for reuse. They are kept until [`release_recycled`].
pub(crate) fn recycling<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            RECYCLING.set(self.0);
        }
    }
    let _restore = Restore(RECYCLING.replace(true));
    work()
}

/// Gives the system back the blocks that this thread has kept. They would be lost when it ends.
pub fn release_recycled() {
    FREE.with(|bins| {
        for bin in bins {
            while let Some((layout, block)) = bin.layout.get().zip(bin.pop()) {
                // SAFETY: the block is free, and came from `System` with its bin's layout.
                unsafe { System.dealloc(block, layout) };
            }
        }
    });
}

/// Applies `work` to the layout's bin, if blocks are being recycled and there is one.
fn with_bin<T>(layout: Layout, work: impl FnOnce(&Bin) -> Option<T>) -> Option<T> {
    if !RECYCLING.get() {
        return None;
    }
    FREE.with(|bins| {
        let home = (layout.size() + layout.align()).wrapping_mul(0x9E37_79B9) >> 16;
        let mut nearby = (0..BINS).map(|probe| &bins[(home + probe) % BINS]);
        let bin = nearby.find(|bin| bin.layout.get().is_none_or(|held| held == layout))?;
        bin.layout.set(Some(layout));
        work(bin)
    })
}

/// Every block has room for a link, whoever frees it.
fn linkable(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size().max(size_of::<*mut u8>()), layout.align()).unwrap_or(layout)
}

/// Also for calls that another thread made on this one's behalf.
pub(crate) fn count(calls: u64) {
    SYSTEM_CALLS.set(SYSTEM_CALLS.get() + calls);
}

/// A global allocator that lets a tick reuse the blocks that the last tick freed, so that it never calls the system.
pub struct TickAllocator;

// SAFETY: every block comes from `System` with the layout `linkable(layout)`, and is either given back with
// that layout or handed out again for exactly that layout, by the one thread whose bin holds it.
unsafe impl GlobalAlloc for TickAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let layout = linkable(layout);
        with_bin(layout, Bin::pop).unwrap_or_else(|| {
            count(1);
            // SAFETY: the size is not zero.
            unsafe { System.alloc(layout) }
        })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let layout = linkable(layout);
        let kept = with_bin(layout, |bin| {
            // SAFETY: the block is ours now, and has room for a link.
            unsafe { block.cast::<*mut u8>().write_unaligned(bin.first.replace(block)) };
            Some(())
        });
        if kept.is_none() {
            count(1);
            // SAFETY: it came from `System` with this layout.
            unsafe { System.dealloc(block, layout) };
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block of `layout`, and a valid size for its alignment.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            if !RECYCLING.get() {
                count(1);
                return System.realloc(block, linkable(layout), linkable(new_layout).size());
            }
            let moved = self.alloc(new_layout);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_recycled_until_it_is_released() {
        let layout = Layout::new::<[u64; 100]>();
        let calls_for_a_block = || {
            let before = system_calls();
            // SAFETY: the layout has a size, and the block is freed with it.
            recycling(|| unsafe { TickAllocator.dealloc(TickAllocator.alloc(layout), layout) });
            system_calls() - before
        };
        assert_eq!([calls_for_a_block(), calls_for_a_block()], [1, 0]);
        release_recycled();
        assert_eq!(calls_for_a_block(), 1);
    }
}
