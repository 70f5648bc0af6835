//! The native part of the `sbfm` Python module. `sbfm/_native.pyi` has its types, and `docs/how-to/python.md` is the manual.

mod errors;
mod filter;
mod forecast;
mod logs;
mod options;
mod samples;
mod sources;
mod standing;
mod warnings;
mod work;

use pyo3::prelude::*;
use sbfm_runtime::{allocator::TickAllocator, shipped};

#[global_allocator]
static ALLOCATOR: TickAllocator = TickAllocator;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    shipped::provide(sbfm_shipped::FILES);
    warnings::start();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<filter::Filter>()?;
    module.add_class::<filter::Answer>()?;
    module.add_class::<standing::Standing>()?;
    module.add_function(wrap_pyfunction!(forecast::forecast, module)?)?;
    module.add_function(wrap_pyfunction!(logs::read, module)?)?;
    module.add_function(wrap_pyfunction!(logs::named_columns, module)?)?;
    module.add_function(wrap_pyfunction!(logs::reading_options, module)?)?;
    module.add_function(wrap_pyfunction!(logs::convert, module)?)
}
