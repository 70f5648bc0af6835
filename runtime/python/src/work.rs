//! Runs Rust code while other Python threads go on.

use pyo3::prelude::*;
use sbfm_runtime::allocator;

use crate::warnings;

/// Gives back the memory that a thread's ticks have kept for reuse, when that thread ends. A server may take every
/// step on a new thread.
struct RecycledMemory;

impl Drop for RecycledMemory {
    fn drop(&mut self) {
        allocator::release_recycled();
    }
}

thread_local!(static RECYCLED_MEMORY: RecycledMemory = const { RecycledMemory });

pub fn without_gil<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> T {
    // A thread-local value is dropped only on the threads that have used it.
    _ = RECYCLED_MEMORY.try_with(|_| ());
    py.detach(work)
}

/// Does as [`without_gil`], and then passes on the warnings of the work.
pub fn with_warnings<T: Send>(py: Python, work: impl FnOnce() -> PyResult<T> + Send) -> PyResult<T> {
    let (result, texts) = without_gil(py, || warnings::collect(work));
    let warned = warnings::pass_on(py, texts);
    result.and_then(|value| warned.map(|()| value))
}
