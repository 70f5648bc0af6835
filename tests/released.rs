//! What users stored with an earlier release still opens. `released/README.md` says what the files are.

use std::{fs, path::Path, process::Command};

use crate::support::binary::{Folder, Running, number};

/// A copy of a release's files, whose checksum proves that nobody has regenerated them.
fn copy_of(release: &str, sha256: &str) -> Folder {
    let (folder, source) =
        (Folder::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(release));
    let script = "cp -r \"$0\"/. . && find . -type f | LC_ALL=C sort | xargs cat | sha256sum >&2";
    Running::start(Command::new("sh").args(["-c", script]).arg(source).current_dir(folder.path("")))
        .wait()
        .says(0, &[sha256]);
    folder
}

fn first_release() -> Folder {
    copy_of("0.1.0", "217e0bd3f25e449a65a61e835195b31f8c4c553caa9a4a937ad729693206d444")
}

#[test]
fn its_bundles_and_configs_open_and_its_fit_scores_as_it_did() {
    let folder = first_release();
    for bundle in ["arm", "fitted/bundle"] {
        assert_eq!(folder.json(&format!("inspect {bundle}"))["loads"], true);
    }
    assert_eq!(
        folder.json("check arm.toml --period-us 60000000 --back-to-back --duration-ms 1")["holds"],
        true
    );
    let played = folder.json("demo fitted/config.toml --play tank.csv --set pacing=lockstep");
    assert_eq!((number(&played, "/ticks"), number(&played, "/invalid_answers")), (300.0, 0.0));

    let then = serde_json::from_slice(&fs::read(folder.path("fitted/report.json")).unwrap()).unwrap();
    let now = folder.json("forecast fitted/bundle fitted/test.npz --warm-up 8 --particles 8 --seed 0");
    for score in ["/channels/level/model/energy", "/channels/inflow/model/rmse"] {
        assert!((number(&now, score) / number(&then, score) - 1.0).abs() < 1e-3, "{now}");
    }
}

#[test]
fn its_recordings_convert_and_report_whole() {
    let folder = first_release();
    // Two samples of the tank were lost, and are rows with no value.
    let runs = [
        ("arm", 60.0, 60.0, 62.336),
        ("arm-worker", 60.0, 60.0, 64.047),
        ("tank", 600.0, 598.0, 4.0184),
        ("rotated", 300.0, 300.0, 4.0184),
    ];
    for (name, rows, ticks, highest) in runs {
        let converted = folder.json(&format!("convert {name}.mcap --out {name}.npz"));
        assert_eq!(folder.array(&format!("{name}.npz"), "observation").shape()[0] as f64, rows);
        assert!((number(&converted, "/channels/0/max") - highest).abs() < 1e-3, "{name}: {converted}");
        let report = folder.json(&format!("report {name}.mcap"));
        assert_eq!(
            (number(&report, "/ticks"), number(&report, "/recomputed_ticks")),
            (ticks, ticks),
            "{name}"
        );
    }
}

#[test]
fn its_recordings_replay_and_a_mended_action_is_named() {
    let folder = first_release();
    assert_eq!(number(&folder.json("replay arm.mcap tank.mcap rotated.mcap"), "/ticks"), 958.0);
    let report = folder.run("replay arm-worker.mcap").expect(1);
    let difference = &report["first_difference"];
    assert!(difference["tick"] == 3 && difference["channel"] == "target_x action", "{report}");
    let value = |side: &str| difference[side].as_str().unwrap().parse::<f32>().unwrap().round();
    assert_eq!((value("recorded"), value("replayed"), number(&report, "/ticks")), (44.0, 41.0, 60.0));
}
