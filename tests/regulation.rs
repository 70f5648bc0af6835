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
    assert!([ours, pid].iter().all(|scores| (number(scores, "/mean_rate") - 1.0).abs() < 0.03));
}

#[test]
fn an_action_reaches_the_beam_when_the_pids_would() {
    let folder = Folder::new();
    folder.json("simulate spill-regulate --closed-loop --episodes 1 --out f.npz");
    let [observation, action] = ["observation", "action"].map(|name| folder.array("f.npz", name));
    assert!((0..420).all(|tick| observation[[0, tick + 10, 1]] == action[[0, tick, 0]]));
    assert!(action.iter().all(|value| value.abs() <= 0.6) && action.iter().any(|&value| value == 0.6));
}

#[test]
fn with_no_valid_answer_the_spill_is_exactly_the_pids() {
    let pid = scores("eval spill-regulate --episodes 3 --method pid");
    for fault in ["engine-error", "lost", "corrupt", "diverge"] {
        let report = Folder::new()
            .run(&format!("demo spill-regulate --episodes 3 --fault {fault}=1 --set safety.give_up_ms=60000"))
            .json;
        // A diverging model is still good for the plans that its prior draws.
        assert_eq!(report["scores"] == pid, fault != "diverge", "{fault}: {report}");
        assert!(number(&report, "/fallback_ticks") > 900.0, "{fault}: {report}");
    }
}

#[test]
fn under_every_fault_the_spill_is_no_worse_than_the_pids_and_the_run_replays() {
    let folder = Folder::new();
    let faults = "lost,repeated,reordered,late,non-finite,wild,wild-tick,corrupt,zeros,boot-noise,silence,deaf,unplug,\
        engine-hang,engine-error,engine-panic,diverge";
    let report =
        folder.json(&format!("demo spill-regulate --episodes 40 --fault {faults} --record run.mcap"));
    let pid = scores("eval spill-regulate --episodes 40 --method pid");
    assert!(number(&report, "/fallback_ticks") > 100.0, "{report}");
    assert!(number(&report, "/scores/duty_factor") > 0.99 * number(&pid, "/duty_factor"), "{report}\n{pid}");
    assert!(report["allocations"] == 0 && folder.json("replay run.mcap")["bit_exact"] == true);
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
