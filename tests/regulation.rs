//! The shipped spill regulator, beside the PID that it falls back on.

use serde_json::Value;

use crate::support::{
    binary::{Folder, number},
    bundles::trained,
};

fn scores(words: &str) -> Value {
    Folder::new().json(words)["scores"].clone()
}

#[test]
fn the_model_makes_a_flatter_spill_than_the_best_pid_at_the_same_rate() {
    let eval = |options: &str| scores(&format!("eval spill-regulate --episodes 1000 --seed 84 {options}"));
    let model = format!("--bundle {}", trained("spill-regulate"));
    let [idle, pid, ours, linear] = ["--method idle", "--method pid", &model, "--method expert"].map(eval);
    let duty = |scores| number(scores, "/duty_factor");
    assert!(duty(&idle) < duty(&pid) && duty(&ours) > 1.032 * duty(&pid), "{idle}\n{pid}\n{ours}");
    assert!(duty(&ours) > 0.99 * duty(&linear), "{ours}\n{linear}");
    let rate = |scores| number(scores, "/mean_rate");
    assert!((rate(&pid) - 1.0).abs() < 0.015 + 2.0 * number(&pid, "/mean_rate_stderr"), "{pid}");
    assert!((rate(&ours) / rate(&pid) - 1.0).abs() < 0.025, "{ours}\n{pid}");
}

#[test]
fn an_action_reaches_the_beam_when_the_pids_would() {
    let folder = Folder::new();
    folder.json("simulate spill-regulate --closed-loop --episodes 1 --out f.npz");
    let [observation, action] = ["observation", "action"].map(|name| folder.array("f.npz", name));
    assert!((0..420).all(|tick| observation[[0, tick + 10, 1]] == action[[0, tick, 0]]));
    assert!(action.iter().all(|value| value.abs() <= 0.6) && action.iter().any(|&value| value == 0.6));
}

/// `simulation` shows that every fault leaves the plant to its regulator. This shows that that is the PID.
#[test]
fn with_no_valid_answer_the_spill_is_exactly_the_pids() {
    let pid = scores("eval spill-regulate --episodes 3 --method pid");
    assert_eq!(scores("eval spill-regulate --episodes 3 --set plant.fallback_chance=1.0"), pid);
    assert_ne!(scores("eval spill-regulate --episodes 3"), pid);
    for fault in ["engine-error", "non-finite"] {
        let report = Folder::new().json(&format!("demo spill-regulate --episodes 3 --fault {fault}=1"));
        assert!(report["scores"] == pid && report["fallback_ticks"] == 3 * 420, "{fault}: {report}");
    }
}

#[test]
fn the_live_loop_takes_no_memory_and_replays() {
    let folder = Folder::new();
    let report =
        folder.json("demo spill-regulate --episodes 10 --fault lost,late,wild,diverge --record run.mcap");
    assert!(report["allocations"] == 0 && folder.json("replay run.mcap")["bit_exact"] == true, "{report}");
}

#[test]
fn the_model_and_the_pid_must_have_the_same_delay_and_limits() {
    let folder = Folder::new();
    folder.refuses("eval spill-regulate --set latency_ticks=5", &["the PID's delay is 10 ticks"]);
    folder
        .refuses("eval spill-regulate --method pid --set actions.max=[0.1]", &["must have the PID's limits"]);
    folder.refuses("demo spill-regulate --set actions.max_step=[0.05]", &["must have the PID's limits"]);
    let later = "--set latency_ticks=20 --set plant.delay_ticks=20";
    folder.refuses(&format!("eval spill-regulate --method expert {later}"), &["the expert plans 10 steps"]);
}

#[test]
fn a_short_search_finds_better_gains_than_none() {
    let none = "--set plant.kp=0.0 --set plant.ki=0.0 --set plant.kd=0.0 --set plant.pid_aim=0.0";
    let found = Folder::new().json(&format!("tune spill-regulate --effort 0.1 {none}"))["settings"].clone();
    let settings =
        found.as_object().unwrap().iter().map(|(key, value)| format!("--set plant.{key}={value} "));
    let duty = |settings: &str| {
        number(&scores(&format!("eval spill-regulate --method pid {settings}")), "/duty_factor")
    };
    assert!(duty(&settings.collect::<String>()) > duty(none) + 0.03, "{found}");
}
