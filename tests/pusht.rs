//! The shipped PushT models in our own simulator. `hil/python/tests` runs them in gym-pusht.

use ndarray::s;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::support::{
    binary::{Folder, number},
    bundles::trained,
};

#[test]
fn each_model_pushes_the_block_home() {
    for (name, nfe) in [("pusht", 1), ("pusht-image", 1), ("pusht-pfm", 21)] {
        let report =
            Folder::new().json(&format!("eval {name} --bundle {} --episodes 100 --seed 81", trained(name)));
        assert_eq!(report["nfe"], nfe);
        assert!(
            number(&report, "/scores/score") > 0.98 && number(&report, "/scores/success") > 0.9,
            "{report}"
        );
        assert_eq!(number(&report, "/counters/invalid_answers"), 0.0);
    }
}

#[test]
fn the_expert_succeeds_and_delay_slows_the_model() {
    let steps = |options: &str| {
        number(&Folder::new().json(&format!("eval pusht --episodes 50 --seed 82 {options}")), "/scores/steps")
    };
    let found = ["--method expert", "", "--set latency_ticks=2", "--set latency_ticks=4"].map(steps);
    assert!(found[0] < 50.0 && found.is_sorted(), "{found:?}");
}

#[test]
fn the_demo_scores_as_eval_does_and_replays() {
    // On one core, where the loop outruns its recorder.
    let mut core = CpuSet::new();
    core.set(sched_getcpu());
    sched_setaffinity(None, &core).unwrap();
    let folder = Folder::new();
    for name in ["pusht", "pusht-pfm", "pusht-image"] {
        let options =
            "--episodes 3 --set latency_ticks=2 --set pacing=lockstep --set recording.keyframe_ticks=30";
        let demo = folder.json(&format!("demo {name} {options} --record {name}.mcap"));
        assert_eq!(demo["scores"], folder.json(&format!("eval {name} {options}"))["scores"]);
        for count in ["/allocations", "/counters/lost_frames", "/counters/unrecorded_events"] {
            assert_eq!(number(&demo, count), 0.0, "{name}: {count}");
        }
        let replayed = folder.json(&format!("replay {name}.mcap"));
        assert!(replayed["bit_exact"] == true && replayed["ticks"] == demo["ticks"], "{replayed}");
    }
}

#[test]
fn the_demo_runs_in_real_time_at_ten_hertz() {
    let (folder, start) = (Folder::new(), std::time::Instant::now());
    let demo = folder.json("demo pusht --episodes 1 --record run.mcap");
    assert!(start.elapsed().as_secs_f64() > 0.1 * number(&demo, "/scores/steps"));
    assert!(demo["period_us"] == 100_000 && number(&demo, "/scores/success") == 1.0, "{demo}");
    assert_eq!(folder.json("replay run.mcap")["bit_exact"], true);
}

#[test]
fn simulate_writes_the_experts_plans_beside_whoever_drives() {
    let folder = Folder::new();
    for (driver, follows_plan) in [("", true), ("--closed-loop", false)] {
        folder.json(&format!("simulate pusht --episodes 2 --out f.npz {driver}"));
        let [observation, action, plan] =
            ["observation", "action", "plan"].map(|name| folder.array("f.npz", name));
        assert_eq!(
            [observation.shape(), action.shape(), plan.shape()],
            [&[2, 301, 5][..], &[2, 301, 2], &[2, 301, 16, 2]]
        );
        assert_eq!(action.slice(s![.., ..10, ..]) == plan.slice(s![.., ..10, 0, ..]), follows_plan);
        let later = &action.slice(s![.., ..6, ..]) - &plan.slice(s![.., 0, ..6, ..]);
        assert_eq!(later.iter().all(|gap| gap.abs() < 0.1), follows_plan);
        assert!(
            observation
                .slice(s![.., 300, ..])
                .iter()
                .chain(action.slice(s![.., 300, ..]))
                .all(|value| value.is_nan())
        );
    }
}

#[test]
fn settings_that_do_not_suit_are_named() {
    let folder = Folder::new();
    folder.refuses("eval pusht --bundle pusht-image", &["does not suit the plant", "pixels in u8[96,96,3]"]);
    folder.refuses("demo pusht-image --set plant.observe=state", &["does not suit the plant"]);
    folder.refuses("eval pusht --method climatology", &["only forecasts"]);
    folder.refuses("eval spill --method expert", &["only acts"]);
    folder.refuses("eval pusht --set plant.jitter_px=-1", &["`jitter_px` must be from 0"]);
    folder.refuses("eval pusht --set planning.evry=2", &["--set planning.evry=2", "did you mean `every`?"]);
    folder.json("eval pusht --episodes 1 --set planning.worker_ticks=6 --set planning.every=6");
    folder.refuses("simulate pusht-image --episodes 33 --out f.npz", &["has room for 32 episodes"]);
    folder.refuses("eval pusht --set latency_ticks", &["KEY=VALUE"]);
    folder.refuses("eval pusht --set period_us.x=1", &["`period_us` is not a table"]);
    folder.refuses("demo pusht-image --set link.baud=3000000", &["do not fit the link"]);
}

fn replay_on(engine: &str) {
    let folder = Folder::new();
    for name in ["pusht", "pusht-pfm", "pusht-image"] {
        folder.json(&format!("eval {name} --episodes 2 --engine tract --record {name}.mcap"));
        assert_eq!(
            folder.json(&format!("replay {name}.mcap --engine {engine}"))["files"][0]["engine"],
            engine
        );
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn ort_replays_what_tract_planned() {
    replay_on("ort-cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_replays_what_tract_planned() {
    replay_on("cuda");
}
