//! Finds and loads the ONNX Runtime library, once.
#![allow(unsafe_code)]

use std::{env, ffi::CStr, path::PathBuf, sync::LazyLock};

use anyhow::{Result, anyhow};
use ort::{LoadDynamicError, environment::Environment, logging::LogLevel};

use crate::board::Store;

pub const PATH_VARIABLE: &str = "ORT_DYLIB_PATH";
pub const LIBRARY_FILE: &str = "libonnxruntime.so";
/// Where [`path`] looks.
pub const PLACES: &str =
    "ORT_DYLIB_PATH, the deployed release, the binary's folder and the system's library path";

static ENVIRONMENT: LazyLock<Result<Environment, String>> = LazyLock::new(load);

pub fn environment() -> Result<&'static Environment> {
    ENVIRONMENT.as_ref().map_err(|cause| anyhow!("{cause}"))
}

/// `ort` looks for a bare name beside the binary, and then leaves it to the system's loader.
pub fn path() -> PathBuf {
    let named = env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
    named.or_else(|| Store::of_this_machine().current().ok()??.library()).unwrap_or(LIBRARY_FILE.into())
}

/// `ort` checks it, but does not tell it.
pub fn version() -> Result<String> {
    type GetApiBase = unsafe extern "C" fn() -> *const ort::sys::OrtApiBase;
    environment()?;
    // SAFETY: `ort` has loaded this library for good, and has made these same calls on it.
    unsafe {
        let library = libloading::Library::new(path())?;
        let base = library.get::<GetApiBase>(b"OrtGetApiBase")?();
        Ok(CStr::from_ptr(((*base).GetVersionString)()).to_string_lossy().into_owned())
    }
}

fn load() -> Result<Environment, String> {
    let path = path();
    let oldest = format!("1.{}", ort::MINOR_VERSION);
    let builder = ort::init_from(&path).map_err(|error| {
        let cause = match error {
            LoadDynamicError::BadVersion { version_str, path } => {
                format!("ONNX Runtime {version_str} at {} is too old", path.display())
            }
            LoadDynamicError::Dlopen { error, path } => {
                format!("ONNX Runtime did not load from {} ({:#})", path.display(), anyhow!(error))
            }
            other => format!("{} is not ONNX Runtime ({other})", path.display()),
        };
        format!("{cause}; set {PATH_VARIABLE} to a libonnxruntime.so of version {oldest} or later, or use --engine tract")
    })?;
    let environment =
        builder.with_name("sbfm").with_telemetry(false).build().map_err(|error| error.to_string())?;
    environment.set_log_level(LogLevel::Error);
    Ok(environment)
}
