//! No output takes the place of a file that a user would miss, and odd names and files do no harm.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, process::Command};

use rustix::{
    fs::{CWD, Mode, mkfifoat},
    process::Signal,
};

use crate::support::{
    binary::{BINARY, Folder, Running, eventually, number},
    bundles::Files,
};

fn names(folder: &Folder) -> Vec<String> {
    let entries = fs::read_dir(folder.path("")).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

#[test]
fn out_replaces_only_its_own_earlier_output_unless_it_is_told_to() {
    let folder = Folder::new();
    folder.write("log.csv", "intensity\n1\n2\n3\n").json("forecast spill log.csv --record run.mcap");
    let commands =
        ["forecast spill log.csv", "simulate spill --episodes 1", "convert log.csv", "replay run.mcap"];
    for (index, command) in commands.iter().enumerate() {
        folder.write("mine.npz", "a user's data");
        folder.json(&format!("{} --out others.npz --overwrite", commands[(index + 1) % 4]));
        for file in ["mine.npz", "others.npz"] {
            let before = fs::read(folder.path(file)).unwrap();
            folder.refuses(&format!("{command} --out {file}"), &[file, "--overwrite"]);
            assert_eq!(fs::read(folder.path(file)).unwrap(), before);
        }
        folder.json(&format!("{command} --out mine.npz --overwrite"));
        folder.json(&format!("{command} --out mine.npz"));
    }
    folder.refuses("simulate spill --out run.mcap", &["exists"]);
    folder.refuses("forecast spill log.csv --out log.csv --overwrite", &["is also an input"]);
    folder.refuses("forecast spill log.csv --out both --record ./both", &["the same file"]);
    assert_eq!(names(&folder), ["log.csv", "mine.npz", "others.npz", "run.mcap"]);
}

#[test]
fn a_full_disk_leaves_the_earlier_output_whole() {
    let folder = Folder::new();
    folder.json("eval spill --episodes 1 --record run.mcap");
    let writes = [
        ("report run.mcap", "run.html"),
        ("simulate spill --out sim.npz", "sim.npz"),
        ("replay run.mcap --regenerate", "run.mcap"),
        ("eval spill --episodes 1 --record run.mcap --overwrite", "run.mcap"),
    ];
    for (command, file) in writes {
        folder.json(command);
        let before = fs::read(folder.path(file)).unwrap();
        let script = format!("trap '' XFSZ; ulimit -f 8; exec \"$0\" {command}");
        Running::start(Command::new("sh").args(["-c", &script, BINARY]).current_dir(folder.path("")))
            .wait()
            .says(2, &["too large"]);
        assert!(fs::read(folder.path(file)).unwrap() == before, "{command}");
    }
    assert_eq!(names(&folder), ["run.html", "run.mcap", "sim.npz"]);
}

#[test]
fn an_interrupted_output_leaves_nothing_behind() {
    let folder = Folder::new();
    // The plant's episodes come slowly enough for the output to be open long before it is whole.
    let running =
        folder.start("simulate pusht --closed-loop --particles 4096 --episodes 20000 --out out.npz");
    let place = folder.path("").canonicalize().unwrap();
    eventually(|| {
        let mut open = fs::read_dir(format!("/proc/{}/fd", running.id())).unwrap().flatten();
        open.any(|file| fs::read_link(file.path()).is_ok_and(|target| target.starts_with(&place)))
            .then_some(())
    });
    running.signal(Signal::KILL).wait();
    assert_eq!(names(&folder), [""; 0]);
}

#[test]
fn a_pipe_is_refused_by_every_reader_and_writer() {
    let folder = Folder::new();
    for name in ["pipe.mcap", "pipe.npz", "pipe.csv"] {
        mkfifoat(CWD, folder.path(name), Mode::RWXU).unwrap();
    }
    let commands = [
        "replay pipe.mcap",
        "report pipe.mcap",
        "convert pipe.mcap",
        "convert pipe.csv",
        "forecast spill pipe.npz",
        "eval weather --set plant.file=pipe.npz",
        "simulate spill --out pipe.npz --overwrite",
        "eval spill --record pipe.mcap --overwrite",
    ];
    commands.iter().for_each(|command| folder.refuses(command, &["regular file"]));
}

#[test]
fn a_very_deep_key_or_value_is_refused() {
    let (folder, deep) = (Folder::new(), "a.".repeat(60_000));
    folder.refuses(&format!("check spill --set {deep}a=1"), &["at most 16 parts"]);
    folder.refuses(&format!("check spill --set seed={}", "[".repeat(100_000)), &["seed"]);
    folder.write("deep.toml", format!("format = 1\n{deep}a = 1")).refuses("check deep.toml", &["deep.toml"]);
}

#[test]
fn names_that_are_not_utf8_lose_nothing() {
    let (folder, recording, bundle) =
        (Folder::new(), OsStr::from_bytes(b"caf\xE9.mcap"), OsStr::from_bytes(b"mod\xE8le"));
    Files::spill().write(&folder.path("").join(bundle));
    let mut demo = folder.command("demo --episodes 1 --set pacing=lockstep");
    let report =
        Running::start(demo.arg("--record").arg(recording).arg("--bundle").arg(bundle)).wait().expect(0);
    assert_eq!(report["recording"]["files"][0], "caf\u{FFFD}.mcap");
    for command in ["replay", "report", "convert"] {
        assert_eq!(
            number(&Running::start(folder.command(command).arg(recording)).wait().expect(0), "/ticks"),
            430.0
        );
    }
}
