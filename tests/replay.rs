//! Recordings: they replay exactly, catch any change, and survive kills, cuts and bad disks.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::mpsc,
};

use rustix::process::Signal;
use sbfm_core::{
    spec::config::EngineKind,
    tick::{
        journal::{Event, Listener, Record, WhenFull},
        pipeline::NEVER_NS,
    },
};
use sbfm_runtime::recording::{Destination, Recorder};

use crate::support::{
    binary::{BINARY, Folder, Running, SPILL_CONFIG, TIMEOUT, free_udp, number},
    bundles::{Files, linear, pipeline, sample},
};

fn mcap_files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "mcap"));
    files.sort();
    files
}

#[test]
fn the_golden_recordings_replay() {
    let files = mcap_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden"));
    let report = Running::start(Folder::new().command("replay").args(&files)).wait().expect(0);
    assert!(files.len() >= 2 && number(&report, "/ticks") > 2000.0, "{report}");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn ort_chooses_the_same_particles_in_the_golden_recordings() {
    let files = mcap_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden"));
    Running::start(Folder::new().command("replay --engine ort-cpu").args(&files)).wait().expect(0);
}

#[test]
fn a_changed_weight_or_seed_fails_and_is_located() {
    let folder = Folder::new();
    let table: String = (0..50).map(|tick| format!("{}\n", sample(tick))).collect();
    Files::tracking().write(&folder.path("model"));
    Files::new(linear(1, 1.0, -1.5, 0.0), linear(1, 1.0, -1.51, 0.0)).write(&folder.path("changed"));
    folder.write("data.csv", table).json("forecast model data.csv --record run.mcap");
    let exact = folder.json("replay run.mcap");
    assert!(exact["bit_exact"] == true && exact["max_error"] == 0.0 && exact["ticks"] == 50, "{exact}");

    let reseeded = folder.run("replay run.mcap --seed 1").expect(1);
    assert_eq!(number(&reseeded, "/first_difference/tick"), 0.0);
    // Tick 0 is the prior's, which has not changed.
    let changed = folder.run("replay run.mcap --model changed --tolerance 0.002").expect(1);
    assert!(
        changed["first_difference"]["tick"] == 1
            && changed["first_difference"]["channel"] == "level mean at lead 1",
        "{changed}"
    );
    // The mean moves by 0.005 / (1 − 0.25) of the sample, which is about 1.
    let summary = folder.json("replay run.mcap --model changed");
    assert!((number(&summary, "/files/0/changes/0/mean") - 0.0067).abs() < 0.001, "{summary}");
    folder.json("replay run.mcap --model changed --tolerance 0.05");

    folder.json("replay run.mcap --model changed --regenerate");
    assert_eq!(folder.json("replay run.mcap --model changed --tolerance 0")["bit_exact"], true);
    folder.run("replay run.mcap --model model --tolerance 0.002").expect(1);
}

#[test]
fn replay_recomputes_the_particles_that_were_never_stored() {
    let folder = Folder::new();
    folder.json("simulate spill --episodes 6 --out spills.npz");
    folder.json("forecast spill spills.npz --every 43 --out direct.npz --record run.mcap");
    folder.json("replay run.mcap --every 43 --out replayed.npz");
    assert_eq!(folder.array("replayed.npz", "particles"), folder.array("direct.npz", "particles"));
}

#[test]
fn a_recording_is_never_overwritten_unasked() {
    let folder = Folder::new();
    folder.write("run.mcap", "precious");
    for command in ["eval spill", "demo"] {
        folder.refuses(
            &format!("{command} --episodes 1 --record run.mcap"),
            &["run.mcap exists", "--overwrite"],
        );
    }
    assert_eq!(fs::read(folder.path("run.mcap")).unwrap(), b"precious");
    folder.refuses("replay run.mcap", &["not an MCAP file"]);
    folder.json("eval spill --episodes 1 --record run.mcap --overwrite");
    assert_eq!(folder.json("replay run.mcap")["ticks"], 430);
}

#[test]
fn rotation_bounds_the_size_and_each_file_replays_alone() {
    let folder = Folder::new();
    folder.write(
        "loop.toml",
        format!("{SPILL_CONFIG}[recording]\nkeyframe_ticks = 100\nfile_mb = 1\nfiles = 3"),
    );
    folder.json("eval loop.toml --episodes 40 --record run.mcap");
    folder.refuses("eval spill --record run.mcap --overwrite", &["belongs to an earlier recording"]);
    Files::spill().replacing("format = 1", "format = 1 # a copy").write(&folder.path("copy"));
    let files = mcap_files(&folder.path(""));
    assert!(files.len() == 3 && !folder.path("run.mcap").exists(), "{files:?}");
    for file in files {
        assert!(fs::metadata(&file).unwrap().len() < 2_000_000);
        let report = folder.json(&format!("replay {}", file.display()));
        assert!(report["bit_exact"] == true && number(&report, "/ticks") > 0.0, "{report}");
        folder.json(&format!("replay {} --model copy --tolerance 0", file.display()));
    }
}

#[test]
fn a_cut_file_replays_as_far_as_it_goes_and_a_damaged_one_is_refused() {
    let folder = Folder::new();
    folder.json("eval spill --episodes 30 --record run.mcap");
    let mut bytes = fs::read(folder.path("run.mcap")).unwrap();
    let mut last = 12_900.0;
    for lost in [5, 60_000, 200_001] {
        let report = folder.write("cut.mcap", &bytes[..bytes.len() - lost]).json("replay cut.mcap");
        assert!(report["bit_exact"] == true && report["files"][0]["cut_short"] == true, "{report}");
        assert!((1.0..=last).contains(&number(&report, "/ticks")), "{report}");
        last = number(&report, "/ticks");
    }
    folder
        .write("cut.mcap", &bytes[..100_000])
        .refuses("replay cut.mcap", &["cut short before its first event"]);
    // The last chunk's kind, or its length, would otherwise hide it.
    let last_chunk =
        bytes[..bytes.len() - 5000].windows(8).rposition(|name| name == b"\x04\0\0\0zstd").unwrap() - 37;
    for at in [last_chunk, last_chunk + 3] {
        let mut hidden = bytes.clone();
        hidden[at] ^= 0x80;
        folder.write("damaged.mcap", hidden).refuses("replay damaged.mcap", &["damaged"]);
    }
    // Some of these fall in indexes, which replay does not read.
    bytes.iter_mut().rev().take(200_000).step_by(10_000).skip(1).for_each(|byte| *byte ^= 1);
    folder.write("damaged.mcap", bytes).refuses("replay damaged.mcap", &["damaged"]);
}

#[test]
fn after_a_kill_all_but_the_last_second_replays() {
    let (folder, udp) = (Folder::new(), free_udp());
    let runtime = folder
        .write("loop.toml", SPILL_CONFIG.replace("particles = 20", "pacing = 'lockstep'"))
        .start(&format!("run loop.toml --link {udp} --record run.mcap"));
    folder.json(&format!("hil loop.toml --link {udp} --episodes 5"));
    std::thread::sleep(std::time::Duration::from_secs(1));
    // This line is logged just after a flush, so a busy machine cannot fail the test.
    runtime.after("(BenchLeft)").signal(Signal::KILL).wait();
    let report = folder.json("replay run.mcap");
    assert!(
        report["ticks"] == 2150 && report["bit_exact"] == true && report["files"][0]["cut_short"] == true,
        "{report}"
    );
}

#[test]
fn a_full_disk_is_reported_and_does_not_stop_the_loop() {
    let folder = Folder::new();
    // In blocks of 512 bytes: room for the bundle and about two of the run's six seconds.
    let blocks = (Files::spill().0.values().map(Vec::len).sum::<usize>() + 900_000) / 512;
    let script = format!("ulimit -f {blocks}; exec \"$0\" demo --episodes 120 --record run.mcap --json");
    let ended =
        Running::start(Command::new("sh").args(["-c", &script, BINARY]).current_dir(folder.path(""))).wait();
    assert!(
        ended.stderr.contains("cannot write the recording") && !ended.stderr.contains("panicked"),
        "{}",
        ended.stderr
    );
    let report = ended.expect(0);
    assert!(
        number(&report, "/recording/lost_events") > 0.0 && number(&report, "/ticks") == 51_600.0,
        "{report}"
    );
    assert_eq!(folder.json("replay run.mcap")["bit_exact"], true);
}

/// Holds the recorder up until it is released, as a slow disk would, and then tells of each event.
struct Stuck(mpsc::Receiver<()>, mpsc::Sender<Event>);

impl Listener for Stuck {
    fn hear(&mut self, record: &Record) {
        let _ = self.0.recv_timeout(TIMEOUT);
        self.1.send(record.event).unwrap();
    }
}

#[test]
fn a_slow_disk_leaves_a_marked_gap_and_replay_takes_up_after_it() {
    let (folder, setup) = (Folder::new(), Files::tracking().setup(""));
    let (mut pipeline, (release, held), (tell, told)) = (pipeline(&setup), mpsc::channel(), mpsc::channel());
    let destination = Some(Destination::new(folder.path("run.mcap"), false));
    let recorder = Recorder::start(
        &mut pipeline,
        &setup,
        EngineKind::Tract,
        destination,
        vec![Box::new(Stuck(held, tell))],
        WhenFull::Drop,
    )
    .unwrap();
    pipeline.begin(0, true, NEVER_NS).unwrap();
    let mut run = |ticks: std::ops::Range<u32>| {
        for tick in ticks {
            pipeline.step(tick, &[sample(tick)]).unwrap();
            pipeline.prepare(NEVER_NS).unwrap();
        }
    };
    run(0..40_000);
    drop(release);
    (0..30_000).for_each(|_| _ = told.recv_timeout(TIMEOUT).unwrap());
    run(40_000..41_000);
    pipeline.shared().shut_down();
    let lost = recorder.finish().unwrap().unwrap().lost_events;

    let report = folder.json("replay run.mcap");
    assert!(report["bit_exact"] == true && report["files"][0]["gaps"] == 1, "{report}");
    // The lost events are the ticks that are not there, and one standing in every 250 of them.
    let lost_ticks = 41_000.0 - number(&report, "/ticks") - number(&report, "/files/0/unchecked_ticks");
    assert!((lost as f64 - lost_ticks - lost_ticks / 250.0).abs() <= 1.0, "{lost}: {report}");
    assert!(lost > 7000 && number(&report, "/files/0/unchecked_ticks") == 1.0, "{report}");
}
