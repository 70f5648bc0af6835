//! Cargo cannot see the folders that `shipped.rs` embeds.

fn main() {
    println!("cargo::rerun-if-changed=../configs");
    for bundle in ["pusht", "pusht-image", "pusht-pfm", "smoke", "spill", "spill-regulate"] {
        println!("cargo::rerun-if-changed=../models/{bundle}");
    }
}
