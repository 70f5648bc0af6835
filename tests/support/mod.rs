pub mod binary;
pub mod bundles;
pub mod client;
pub mod cuda;
pub mod logs;
pub mod onnx;

use proptest::test_runner::{Config, RngSeed};

/// The settings of a property test. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose others.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), ..Config::default() }
}
