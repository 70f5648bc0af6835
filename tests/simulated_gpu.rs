//! Runs this program's own tests of the `cuda` engine on the simulated GPU of `tests/cuda`.
//!
//! Libraries are found by variables that a process reads when it starts, so each test here starts another.

use std::{env, process::Command};

const SIMULATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cuda/simulate");
const ORIN_NANO: (&str, &str) = ("SIMULATED_MULTIPROCESSORS", "8");
const H100: (&str, &str) = ("SIMULATED_MULTIPROCESSORS", "132");

/// Runs the tests that `filter` selects, and gives whether they passed and what they printed.
fn run(filter: &str, variables: &[(&str, &str)]) -> (bool, String) {
    let output = Command::new("timeout")
        .args(["50m", SIMULATE])
        .arg(env::current_exe().unwrap())
        .args(["--include-ignored", "--test-threads", "1", "--nocapture"])
        .args(filter.split(' '))
        .envs([("SBFM_TEST_ENGINE", "cuda"), ("PROPTEST_DISABLE_FAILURE_PERSISTENCE", "1")])
        .envs([("PROPTEST_MAX_SHRINK_ITERS", "10")])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(printed.contains("running ") && !printed.contains("running 0 tests"), "{printed}");
    (output.status.success(), format!("{printed}\n{}", output.status))
}

#[track_caller]
fn pass(filter: &str, variables: &[(&str, &str)]) {
    let (has_passed, printed) = run(filter, variables);
    assert!(has_passed, "{printed}");
}

#[test]
#[ignore = "needs ONNX Runtime and a C++ compiler"]
fn ort_runs_the_shipped_bundles_the_noise_and_the_summary() {
    pass("kernels::gpu_ adaptation::gpu_", &[ORIN_NANO]);
}

#[test]
#[ignore = "needs ONNX Runtime and a C++ compiler"]
fn ort_runs_the_layers() {
    pass("layers::", &[ORIN_NANO, ("PROPTEST_CASES", "6")]);
}

#[test]
#[ignore = "needs ONNX Runtime and a C++ compiler"]
fn ort_runs_generated_networks_and_transformers() {
    pass("operators::gpu_ transformers::gpu_", &[ORIN_NANO, ("PROPTEST_CASES", "30")]);
}

#[test]
#[ignore = "needs ONNX Runtime and a C++ compiler"]
fn ort_finds_kernels_that_are_broken_on_purpose() {
    let (products, summaries) = ("layers::gpu_tensor_cores", "kernels::gpu_draws_and_summarises");
    let faults = [
        ("a lost barrier", r"/columns.publish\(\);/{n;d}", products, ", not "),
        ("swapped registers", "s/upper.x, lower.x, upper.y/lower.x, upper.x, upper.y/", products, ", not "),
        ("a lost low half", "/pass.sums, upper, lower, low.right/d", products, ", not "),
        (
            "a lane that leaves",
            r"s/if \(depth > 0\) \{/if (depth > 0 \&\& lane > 0) {/",
            products,
            "have parted",
        ),
        ("a read past the end", r"s/min\(row, ROWS - 1\) \* COLUMNS/row * COLUMNS/", summaries, "SIGSEGV"),
        ("a wrong digit", "s/0.9999966f/0.9999965f/", summaries, "the noise of 16 particles differs"),
    ];
    for (fault, edit, filter, symptom) in faults {
        let (has_passed, printed) = run(filter, &[ORIN_NANO, ("SIMULATED_EDIT", edit)]);
        assert!(!has_passed && printed.contains(symptom), "{fault} was not found as {symptom:?}: {printed}");
    }
}

#[test]
#[ignore = "takes minutes"]
fn slow_every_case_agrees_at_the_size_of_an_orin() {
    pass("layers:: operators::gpu_", &[ORIN_NANO]);
}

#[test]
#[ignore = "takes minutes"]
fn slow_the_kernels_agree_at_the_size_of_an_h100() {
    pass("kernels::gpu_ layers:: operators::gpu_ transformers::gpu_", &[H100, ("PROPTEST_CASES", "16")]);
}
