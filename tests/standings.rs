//! A loop knows how good it is, and tells its bench, `sbfm status`, its recording and the report.

use rustix::process::Signal;
use sbfm_wire::Status;

use crate::support::{
    binary::{Folder, eventually, number},
    bundles::{Files, sample},
};

#[test]
fn an_alarm_reaches_all_who_look_and_clears_by_itself() {
    let (folder, settings) =
        (Folder::new(), "period_us = 100000\npacing = 'lockstep'\nsafety.give_up_ms = 600000");
    let files = Files::tracking().replacing("#update", "[trained]\nrange = { level = [0.0, 5.0] }");
    let (runtime, mut bench) = folder.serve(&files, settings, "--record run.mcap --save-bundle learnt");
    let standing =
        || Folder::new().json(&format!("status {}", runtime.id()))["loops"][0]["channels"]["level"].take();
    let mut play = |ticks: std::ops::Range<u32>, level: f32| {
        let alarms = ticks.map(|tick| {
            // The first samples that are far outside the range of training are taken for glitches.
            let status = bench.step(&[level + sample(tick)]).answer().0;
            assert!(
                status == Status::Valid || (status == Status::Imputed && level > 50.0),
                "{tick}: {status:?}"
            );
            bench.alarm.clone()
        });
        alarms.collect::<Vec<_>>()
    };
    assert!(play(0..2000, 0.0)[1500..].iter().all(String::is_empty));
    let healthy = eventually(|| {
        Some(standing())
            .filter(|it| it["alarm"] == false && it["skill_over_persistence"].as_f64() > Some(0.5))
    });
    assert!(
        (0.8..0.98).contains(&number(&healthy, "/coverage")) && healthy["outside_training"] == 0.0,
        "{healthy}"
    );

    // The correction keeps up with a step, but not with a plant that runs away.
    let mut tick = 2000;
    while play(tick..tick + 1, 30.0 * 1.1f32.powi(tick as i32 - 2000))[0].is_empty() {
        tick += 1;
        assert!(tick < 2200, "there is no alarm");
    }
    assert_eq!(play(tick + 1..tick + 2, 40.0), ["level\n"]);
    assert!(
        number(&eventually(|| Some(standing()).filter(|it| it["alarm"] == true)), "/outside_training") > 0.1
    );
    assert!(play(tick + 2..5000, 40.0)[2000..].iter().all(String::is_empty));

    let ended = runtime.signal(Signal::TERM).wait();
    assert!(
        ended.stderr.contains("`level`: ALARM") && ended.stderr.contains("has its skill again"),
        "{}",
        ended.stderr
    );
    let ended = ended.expect(0);
    assert!(ended["allocations"] == 0 && ended["channels"]["level"]["alarm"] == false, "{ended}");
    let report = folder.json("report run.mcap --out run.html");
    assert_eq!(report["channels"], ended["channels"]);
    assert!(
        number(&report, "/faults/lost skill: level") > 0.0
            && number(&report, "/faults/outside training: level") > 0.0
    );
    assert!(folder.path("learnt/adaptation.f32").exists());
}

#[test]
fn our_own_bench_counts_alarms() {
    let (folder, rows) = (Folder::new(), (0..400).map(|tick| format!("{}\n", 40.0 + sample(tick))));
    folder.write_loop(&Files::tracking(), "period_us = 1000\npacing = 'lockstep'\nadaptation.on = false");
    let report = folder
        .write("log.csv", format!("level\n{}", rows.collect::<String>()))
        .json("demo loop.toml --play log.csv");
    assert!(
        report["alarms"] == 1 && report["counters"]["alarms"] == 1 && report["bad_frames"] == 0,
        "{report}"
    );
}
