//! The functions as C calls them. `tests/python/test_c_bench.py` has real C and the real runtime.

mod codec;
#[path = "../../../tests/page/mod.rs"]
mod page;
mod session;

use std::{env, fs, path::Path};

#[test]
fn the_committed_header_is_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let bindings =
        cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs")).generate();
    let (mut generated, path) = (Vec::new(), folder.join("include/sbfm.h"));
    bindings.unwrap().write(&mut generated);
    if env::var_os("SBFM_BLESS").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read(path).unwrap() == generated, "include/sbfm.h is stale; run `SBFM_BLESS=1 cargo test`");
}
