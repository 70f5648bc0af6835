//! The shipped smoke model, and the fields that it takes and gives.

use ndarray::{Axis, s};

use crate::support::{
    binary::{Folder, free_udp, number},
    bundles::trained,
};

#[test]
fn the_model_steers_the_smoke_on_its_own_map_and_on_others() {
    for (config, most_leaked, least_arrived) in [("smoke", 0.01, 0.8), ("smoke-random", 0.048, 0.8)] {
        let report = Folder::new()
            .json(&format!("eval {config} --bundle {} --episodes 200 --seed 83", trained("smoke")));
        assert!(report["nfe"] == 1 && report["counters"]["invalid_answers"] == 0, "{report}");
        assert!(number(&report, "/scores/leakage") < most_leaked, "{report}");
        assert!(number(&report, "/scores/arrived") > least_arrived, "{report}");
    }
}

/// The public solver leaks everything with no action, and 0.34 ± 0.03 in this wind.
#[test]
fn the_baselines_are_as_good_as_on_the_public_solver() {
    let leakage = |method| {
        number(
            &Folder::new().json(&format!("eval smoke --method {method} --episodes 100")),
            "/scores/leakage",
        )
    };
    let [idle, wind, rule, expert] = ["idle", "wind", "two-phase", "expert"].map(leakage);
    assert!(
        idle > 0.95 && (0.2..0.45).contains(&wind) && rule < 0.04 && expert < rule,
        "{idle} {wind} {rule} {expert}"
    );
}

#[test]
fn whole_fields_cross_a_terminal_and_udp_and_replay() {
    let (folder, link) = (Folder::new(), free_udp());
    let options = "smoke-random --episodes 2 --set pacing=lockstep";
    let demo = folder.json(&format!("demo {options} --record run.mcap"));
    let runtime = folder.start(&format!("run {options} --link {link}")).ready();
    let bench = folder.json(&format!("hil {options} --link {link}"));
    runtime.wait().expect(0);
    let scores = &folder.json(&format!("eval {options}"))["scores"];
    assert!(demo["scores"] == *scores && bench["scores"] == *scores, "{demo}\n{bench}\n{scores}");
    assert!(demo["allocations"] == 0 && folder.json("replay run.mcap")["bit_exact"] == true);
}

/// The line is held to the baud rate. Two bytes a value at 12 Mbaud take 54 ms for a frame and its answer.
#[test]
fn a_serial_link_carries_them_at_a_period_that_it_has_room_for() {
    let (folder, serial) = (Folder::new(), "--set link.baud=12000000 --set observations.encoding=f16");
    folder.refuses(&format!("demo smoke {serial}"), &["the observations do not fit the link"]);
    let demo = folder.json(&format!("demo smoke --episodes 1 --fault baud {serial} --set period_us=100000"));
    assert!(number(&demo, "/latency_us/p50") > 50e3 && number(&demo, "/missed") < 10.0, "{demo}");
    assert!(number(&demo, "/scores/leakage") < 0.2, "{demo}");
}

#[test]
fn every_point_of_the_ring_keeps_to_its_channels_limits() {
    let folder = Folder::new();
    folder.json("simulate smoke --closed-loop --episodes 1 --out f.npz --set actions.min=[-1.0,-2.0] --set actions.max=[3.0,4.0]");
    let action = folder.array("f.npz", "action");
    assert_eq!(
        (action.shape(), folder.array("f.npz", "observation").shape()),
        (&[1, 65, 3584][..], &[1, 65, 24576][..])
    );
    let extremes = |first: usize| {
        let values = action.index_axis(Axis(0), 0).slice_move(s![.., first..;2]);
        [f32::min, f32::max].map(|pick| values.iter().copied().reduce(pick).unwrap())
    };
    assert_eq!([0, 1].map(extremes), [[-1.0, 3.0], [-2.0, 4.0]]);
}

#[test]
fn fields_in_a_file_are_read_flat_or_on_their_grid() {
    let folder = Folder::new();
    folder.json("simulate smoke --episodes 1 --ticks 3 --out f.npz");
    let grid = folder.array("f.npz", "observation").into_shape_with_order([3, 64, 64, 6]).unwrap();
    ndarray_npy::write_npy(folder.path("f.npy"), &grid).unwrap();
    let [flat, shaped] = ["f.npz", "f.npy"].map(|file| {
        folder.json(&format!("forecast smoke {file} --particles 1 --out plans.npz"));
        folder.array("plans.npz", "particles")
    });
    assert!(flat == shaped && flat.shape() == [1, 3, 1, 4, 3584]);
    folder.write("f.csv", "1,2").refuses("forecast smoke f.csv", &["a table cannot hold fields"]);
}

#[test]
fn a_short_search_improves_on_plain_suction_and_its_settings_are_taken() {
    let folder = Folder::new();
    let arrived = |effort| {
        folder.json(&format!("tune smoke --effort {effort} --out {effort}.toml"));
        let found = std::fs::read_to_string(folder.path(&format!("{effort}.toml"))).unwrap();
        folder.write("tuned.toml", format!("{}\n{found}", include_str!("../configs/smoke.toml")));
        number(&folder.json("eval tuned.toml --method expert --episodes 30"), "/scores/arrived")
    };
    let (tuned, untuned) = (arrived(0.15), arrived(0.0001));
    assert!(tuned > untuned + 0.1, "{tuned}, {untuned}");
    folder.refuses("tune smoke --out 0.15.toml", &["exists"]);
    folder.refuses("tune pusht", &["nothing to tune"]);
    folder.refuses("eval smoke --set plant.expert=[]", &["`expert` must have 50 rows"]);
}
