//! Cargo cannot see the folders that `shipped.rs` embeds.

fn main() {
    println!("cargo::rerun-if-changed=../configs");
    println!("cargo::rerun-if-changed=../models/spill");
}
