//! Finds and loads the ONNX Runtime library, once.

use std::{env, path::PathBuf, sync::LazyLock};

use anyhow::{Result, anyhow};
use ort::{LoadDynamicError, environment::Environment, logging::LogLevel};

const PATH_VARIABLE: &str = "ORT_DYLIB_PATH";

static ENVIRONMENT: LazyLock<Result<Environment, String>> = LazyLock::new(load);

pub fn environment() -> Result<&'static Environment> {
    ENVIRONMENT.as_ref().map_err(|cause| anyhow!("{cause}"))
}

fn load() -> Result<Environment, String> {
    let named = env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty());
    let path = PathBuf::from(named.unwrap_or("libonnxruntime.so".into()));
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
