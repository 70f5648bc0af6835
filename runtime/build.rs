//! Cargo cannot see the folders that `shipped.rs` embeds.

const BUNDLES: &str = "burgers pusht pusht-image pusht-pfm smoke spill spill-regulate";

fn main() {
    println!("cargo::rerun-if-changed=../configs");
    for bundle in BUNDLES.split(' ') {
        println!("cargo::rerun-if-changed=../models/{bundle}");
    }
}
