//! Bad input gets exit status 2, and an error that names the cause and the remedy.

use std::{
    fs::{self, File, Permissions},
    net::UdpSocket,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use crate::support::{
    binary::{BINARY, Folder, Running, SPILL_CONFIG},
    bundles::{Files, HISTORY, HORIZON, linear, net},
    onnx::{N, Net},
};

#[test]
fn a_missing_or_old_onnx_runtime() {
    let folder = Folder::new();
    // All that is read of a library before its version is refused.
    let old = r#"static const char *version(void) { return "1.16.3"; }
        static const void *base[] = {0, version};
        const void *OrtGetApiBase(void) { return base; }"#;
    for (name, source) in [("old", old), ("other", "int other;")] {
        folder.write("library.c", source);
        let compiled = Command::new("cc")
            .args(["-shared", "-fPIC", "library.c", "-o", name])
            .current_dir(folder.path(""))
            .status();
        assert!(compiled.unwrap().success());
    }
    // Without a GPU, `auto` would not look for the library.
    let driver = crate::support::cuda::mock_driver(&folder);
    for (library, cause) in [("absent", "did not load"), ("old", "1.16.3"), ("other", "is not ONNX Runtime")]
    {
        let run = |words: &str| {
            let places = [("ORT_DYLIB_PATH", &folder.path(library)), ("LD_LIBRARY_PATH", &driver)];
            Running::start(folder.command(words).envs(places)).wait()
        };
        for words in ["check spill --engine ort-cpu", "eval spill --engine cuda", "demo --engine cuda"] {
            run(words).says(2, &[cause, "ORT_DYLIB_PATH", "1.18 or later", "--engine tract"]);
        }
        let auto = run("check spill --duration-ms 10").json;
        assert!(auto["engine"] == "tract" && auto["engine_reason"].as_str().unwrap().contains(cause));
    }
}

#[test]
fn bad_configs() {
    let cases: [(&str, &str, &[&str]); 14] = [
        ("period_us", "periode_us", &["periode_us", "did you mean `period_us`?"]),
        ("period_us = 100", "period_us = 0", &["`period_us` must be at least 1"]),
        ("period_us = 100", "period_us = 'fast'", &["line 4", "expected u32"]),
        ("format = 1", "format = 2", &["format 2", "upgrade"]),
        (
            "\"spill\"",
            "\"spil\"",
            &["spil is neither a folder nor", "smoke, spill, spill-regulate, walk, weather)"],
        ),
        ("particles = 20", "particles = 100000", &["from 1 to 16384"]),
        ("particles = 20", "engine = 'trakt'", &["did you mean `tract`?"]),
        ("[10]", "[301]", &["leads from 1 to 300"]),
        ("[10]", "[10, 20]", &["31 bytes", "carries 30.0 in 100 µs", "103 %", "80 %"]),
        ("3000000", "921600", &["18.0 bytes a tick", "carries 9.2"]),
        ("latency_ticks = 10", "latency_ticks = 1", &["the wire 136 µs", "raise `latency_ticks`"]),
        ("name = \"spill\"", "name = 'spill'\nmonitor_nois = 1", &["did you mean `monitor_noise`?"]),
        ("name = \"spill\"", "name = 'spill'\nkp = nan", &["`kp` is NaN"]),
        ("name = \"spill\"", "name = 'smog'", &["no plant named `smog`"]),
    ];
    let folder = Folder::new();
    for (old, new, phrases) in cases {
        folder.write("loop.toml", SPILL_CONFIG.replacen(old, new, 1)).refuses("demo loop.toml", phrases);
    }
    folder.refuses("run nothing.toml", &["neither a file nor", "spill, spill-921600"]);
    folder.write("huge.toml", vec![b'#'; 2 << 20]).refuses("run huge.toml", &["past the limit of 1048576"]);
}

#[test]
fn bad_bundles() {
    let good = Files::tracking;
    let with = |change: &dyn Fn(&mut Net) -> String| {
        let mut net = net(1);
        let velocity = change(&mut net);
        Files::of(net.finish(&velocity))
    };
    let mismatched = |net: &mut Net| {
        let weights = net.random(&[5, 1], 1.0);
        net.op("MatMul", &["x", &weights])
    };
    let cases: [(Files, &[&str]); 16] = [
        (
            good().replacing("horizon = 12", "horizon = 10"),
            &["input `x` has shape [N, 12, 1]", "[N, 10, 1]", "correct"],
        ),
        (good().replacing("history = 6", "history = 7"), &["input `context` has shape [1, 6, 1]"]),
        (with(&|net| net.op("Flatten", &["x"])), &["output `velocity`", "[20, 12]", "[20, 12, 1]"]),
        (with(&mismatched), &["node `matmul_0` (MatMul)", "[[20, 12, 1], [5, 1]]"]),
        (with(&|net| net.op("Frobnicate", &["x"])), &["(Frobnicate)", "not supported"]),
        (with(&|net| net.op("RandomNormalLike", &["x"])), &["must not draw random numbers"]),
        (with(&|net| net.op_ints("Expand", "x", &[&[1 << 30, 1, 1, 1]])), &["past the limit"]),
        (Files::of(net(1).with_input("goal", &[1]).finish("x")), &["input `goal`", "[tensors]"]),
        (Files::of(b"version https://git-lfs".into()), &["prior.onnx", "not a whole ONNX file"]),
        (good().replacing("\"update.onnx\"", "\"gone.onnx\""), &["cannot read", "gone.onnx"]),
        (good().replacing("\"update.onnx\"", "\"../secret\""), &["outside the bundle"]),
        (
            good().replacing("#update", "[sha256]\n'prior.onnx' = '00'"),
            &["prior.onnx does not match its checksum"],
        ),
        (good().replacing("renoise = 0.5", "renoise = 1.5"), &["`renoise` is 1.5"]),
        (good().replacing("steps = 4", "steps = 0"), &["[prior]", "from 1 to 1000"]),
        (good().replacing("horizon = 12", "horizon = 999999999999"), &["past the limit"]),
        (good().replacing("#particle", "scale = [1.0, 2.0]"), &["`scale` has 2 entries for 1 channels"]),
    ];
    for (files, phrases) in cases {
        let folder = Folder::new();
        files.write(&folder.path("model"));
        folder.refuses("check model --period-us 1000", phrases);
    }
}

#[test]
fn a_model_file_past_the_limit_is_refused_unread() {
    let folder = Folder::new();
    Files::tracking().write(&folder.path("model"));
    File::create(folder.path("model/prior.onnx")).unwrap().set_len(2 << 30).unwrap();
    folder.refuses("check model --period-us 1000", &["past the limit of 1073741824"]);
}

#[test]
fn a_fixed_batch_sets_the_particles_and_refuses_others() {
    let folder = Folder::new();
    let fixed = Net::new(&[7, HORIZON, 1], &[7], &[N, HISTORY, 1]).finish("x");
    Files::new(linear(1, 1.0, 0.0, 0.0), fixed).write(&folder.path("model"));
    assert_eq!(folder.run("check model --period-us 1000 --duration-ms 1").json["particles"], 7);
    folder.refuses("check model --period-us 1000 --particles 20", &["fixed at 7", "--particles 7"]);
    folder.refuses("check model", &["--period-us"]);
    Files::tracking().write(&folder.path("model"));
    folder.refuses("eval spill --bundle model", &["does not suit the plant", "intensity", "level"]);
}

#[test]
fn busy_missing_and_unusable_ports() {
    let folder = Folder::new();
    let holder = UdpSocket::bind("127.0.0.1:0").unwrap();
    folder.refuses(
        &format!("run spill --link udp://{}", holder.local_addr().unwrap()),
        &["is busy", "another port"],
    );
    folder.refuses("run spill --link udp://127.0.0.1", &["is no address"]);
    folder.refuses("run spill --link ./ttyNone", &["does not exist", "/dev/serial/by-id"]);
    folder.write("plain", "").refuses("hil spill --link ./plain", &["check that it is a serial device"]);
    folder.refuses("run spill --link pty:plain", &["cannot make a pseudo-terminal"]);

    let _first = folder.start("run spill --link pty:port").ready();
    let _second = folder.start("run spill --link ./port").ready();
    folder.refuses("run spill --link ./port", &["it is busy", "fuser"]);
}

#[test]
fn without_privileges_a_port_is_forbidden_and_real_time_is_reported_as_refused() {
    let folder = Folder::new();
    // Written from here, the copy could stay open in another test's child, and then not run.
    assert!(Command::new("cp").arg(BINARY).arg(folder.path("sbfm")).status().unwrap().success());
    fs::set_permissions(folder.path(""), Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(folder.write("port", "").path("port"), Permissions::from_mode(0o000)).unwrap();
    let run = |words: &str| {
        let mut command = Command::new("bash");
        command
            .args(["-c", &format!("ulimit -r 0 -l 0; exec ./sbfm {words} --json")])
            .current_dir(folder.path(""));
        if rustix::process::geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        Running::start(command.env_remove("ORT_DYLIB_PATH").env_remove("TMPDIR")).wait()
    };
    run("run spill --link ./port").says(2, &["permission denied", "dialout"]);
    let ended = run("demo --episodes 2");
    assert!(
        ended.json["realtime"]["fifo_priority"].is_null() && ended.json["ticks"] == 860,
        "{}",
        ended.json
    );
    ended.says(0, &["SCHED_FIFO was refused", "ulimit -r", "locking memory was refused"]);
}
