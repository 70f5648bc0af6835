//! A driver that shows one GPU, on which nothing can run.

use std::{path::PathBuf, process::Command};

use super::binary::Folder;

const SOURCE: &str = "int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDriverGetVersion(int *version) { *version = 12060; return 0; }
int cuDeviceGet(int *device, int ordinal) { return 46; }
int cuGetErrorString(int error, const char **text) { *text = \"busy or unavailable\"; return 0; }";

/// Returns the folder to put in `LD_LIBRARY_PATH`.
pub fn mock_driver(folder: &Folder) -> PathBuf {
    let place = folder.write("driver/cuda.c", SOURCE).path("driver");
    let arguments = ["-shared", "-fPIC", "-o", "libcuda.so", "cuda.c"];
    assert!(Command::new("cc").args(arguments).current_dir(&place).status().unwrap().success());
    place
}
