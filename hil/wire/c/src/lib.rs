//! The wire protocol for C. `include/sbfm.h` is generated from this crate, comments included.
//!
//! [`codec`] has single frames and values, and [`bench`] the bench's whole side of a session. Types that
//! C fills in hold plain integers, since a wrong value in a Rust enum would be undefined behaviour.
// Tests unwind, which takes `std`.
#![cfg_attr(panic = "abort", no_std)]
#![expect(clippy::missing_safety_doc, reason = "one rule holds for all functions; see `memory`")]

pub mod bench;
pub mod codec;
pub mod codes;
pub mod frame;
pub mod hearing;
pub mod memory;
#[cfg(test)]
mod tests;

/// No input is known to reach this. It is the C library's `abort`, which firmware may define for itself.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
