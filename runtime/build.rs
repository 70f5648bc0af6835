//! Cargo cannot see the folders that `shipped.rs` embeds.

const BUNDLES: &str = "burgers lorenz maze-large maze-medium pusht pusht-image pusht-pfm smoke spill spill-regulate walk weather";

fn main() {
    println!("cargo::rerun-if-changed=../configs");
    for bundle in BUNDLES.split(' ') {
        println!("cargo::rerun-if-changed=../models/{bundle}");
    }
}
