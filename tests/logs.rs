//! Times, episodes and gaps in logs, and the commands that take logs.

use std::io::Cursor;

use ndarray::{Array1, array, s};
use ndarray_npy::NpzWriter;
use sbfm_analysis::data::{self, Logs, Request};
use serde_json::json;

use crate::support::{
    binary::{Folder, free_udp, number},
    bundles::{Files, sample},
    logs::{read, try_read, values},
};

#[test]
fn with_no_channel_named_every_saved_form_gives_the_same_logs() {
    for form in [
        "time,level,flow\n0,0.5,2\n2,1.25,\n4,3,6\n",
        "\u{feff}time,level,flow\r\n0,0.5,2\r\n2,1.25,\r\n4,3,6",
        "time\tlevel\tflow\n0\t0.5\t2\n2\t1.25\t\n4\t3\t6\n",
        "time;level;flow\n0;0,5;2\n2;1,25;\n4;3;6\n",
        "time,level,flow\n0,\"0,5\",2\n2,\"1,25\",\n4,3,6\n",
        "Tank 7,,\nexported,2026-01-01,\n,,\ntime,level,flow\n0,0.5,2\n2,1.25,\n4,3,6\n",
        "time,level,flow\n\n0,0.5,2\n,,\n2,1.25,\n\n4,3,6\n,,\n",
        ",time,note,level,flow,\n0,0,ok,0.5,2,\n1,2,ok,1.25,,\n2,4,\"a, b\",3,6,\n",
        " Time (ms) , level , flow \n0, 0.5, 2\n2000, 1.25, NaN\n4000, 3, 6\n",
        "time,level,flow\ns,m,m/s\n0,0.5,2\n2,1.25,\n4,3,6\n",
    ] {
        let logs = read(form);
        assert_eq!(logs.names, ["level", "flow"], "{form}");
        assert_eq!(
            (values(&logs), logs.period_s),
            (vec![vec![0.5, 2.0, 1.25, -1.0, 3.0, 6.0]], Some(2.0)),
            "{form}"
        );
    }
}

#[test]
fn no_row_is_mistaken_for_a_header_or_a_note_and_no_header_for_a_row() {
    assert_eq!(values(&read(",0,1\n0,1.5,2\n1,3,4\n")), [[1.5, 2.0, 3.0, 4.0]]);
    assert_eq!(values(&read("level,note\n1,\"one,\ntwo, three\"\n2,\n")), [[1.0, 2.0]]);
    let folder = Folder::new();
    folder
        .write("a.csv", "level,note\n1,ok\n2,\"5 inch\n3,ok\n")
        .refuses("convert a.csv", &["line 3", "quote"]);
    folder.write("a.csv", "date,level\n2026-01-01,wait\n2026-01-02,2\n2026-01-03,3\n");
    folder.run("convert a.csv").says(0, &["1 sample(s) of `level`, such as `wait` at line 2"]);
}

#[test]
fn what_may_have_been_misread_is_pointed_out() {
    let folder = Folder::new();
    for (text, options, phrase) in [
        ("0,1\n1.5,2\n", "", "numbers the columns"),
        ("clock\n10000000.1\n10000000.2\n", "", "subtract an offset"),
        ("t,level\n0,1\n0,9\n1,2\n", "--resample 1s", "resampling averages them"),
    ] {
        folder.write("a.csv", text).run(&format!("convert a.csv {options}")).says(0, &[phrase]);
    }
    assert_eq!(folder.write("a.csv", "set,level\n50,49.99\n50,50.01\n").run("convert a.csv").stderr, "");
}

#[test]
fn a_channels_name_finds_its_own_column_again_and_no_other() {
    let folder = Folder::new();
    folder.write("a.csv", "p (in),p (out),V-,Q (W),q (l/s)\n1,2,3,4,5\n");
    let first = folder.json("convert a.csv --channels p(out),Q,q --out b.npz");
    let names = (0..3).map(|at| first["channels"][at]["name"].as_str().unwrap().to_owned()).collect();
    let request = Request { channels: names, ..Request::default() };
    for file in ["a.csv", "b.npz"] {
        assert_eq!(values(&Logs::read(&[folder.path(file)], &request).unwrap()), [[2.0, 4.0, 5.0]]);
    }
    let first =
        folder.write("c.csv", "coil[2] (V),p (in) [kg/(m s)]\n1,2\n").json("convert c.csv --out c.npz");
    let labels = |at: usize| ["name", "unit"].map(|key| first["channels"][at][key].as_str().unwrap());
    assert_eq!([labels(0), labels(1)], [["coil(2)", "V"], ["p (in)", "kg/(m s)"]]);
    assert_eq!(folder.json("convert c.npz")["channels"], first["channels"]);
    folder.refuses("convert a.csv --channels V", &["no `V`"]);
    folder.refuses("convert a.csv --channels V-,v-", &["asked for twice"]);
}

#[test]
fn very_many_named_columns_are_read_quickly() {
    let channels: Vec<_> = (0..50_000).rev().map(|column| format!("C_{column}")).collect();
    let row = |prefix| (0..50_000).map(|column| format!("{prefix}{column}")).collect::<Vec<_>>().join(",");
    let (request, start) = (Request { channels, ..Request::default() }, std::time::Instant::now());
    let logs = try_read("a.csv", format!("{}\n{}\n", row("c"), row("")), &request).unwrap();
    assert!(logs.episodes[0].row(0).iter().rev().copied().eq((0..50_000u16).map(f32::from)));
    assert!(start.elapsed().as_secs() < 20);
}

#[test]
fn flags_that_are_texts_in_an_archive_keep_their_meaning() {
    let folder = Folder::new();
    let mut archive = data::NpzWriter::create(&folder.path("a.npz"), "convert", &[], false).unwrap();
    archive.array("level", &[3], &[1f32, 2.0, 3.0]).unwrap();
    archive.texts("in_spill", &["on", "off", "True"].map(String::from)).unwrap();
    archive.finish().unwrap();
    assert_eq!(values(&Logs::read(&[folder.path("a.npz")], &Request::default()).unwrap()), [[1.0], [3.0]]);
}

#[test]
fn a_structured_array_is_refused_with_the_way_out() {
    let header = "{'descr': [('level', '<f8')], 'fortran_order': False, 'shape': (1,)}\n";
    let bytes = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &[0; 8]].concat();
    Folder::new().write("a.npy", bytes).refuses("convert a.npy", &["named fields", "np.savez"]);
}

#[test]
fn times_may_be_numbers_dates_or_the_clock() {
    for (header, times) in [
        ("time_min", ["0", "30", "60"]),
        ("millis", ["0", "1800000", "3600000"]),
        ("timestamp", ["1767225600", "1767227400", "1767229200"]),
        ("Time", ["2026-03-29T00:30:00Z", "2026-03-29T03:00:00+02:00", "2026-03-29T01:30:00Z"]),
        ("date", ["31.12.2025 23:30", "01.01.2026 00:00", "01.01.2026 00:30"]),
        ("time", ["23:30:00", "0:00:00", "0:30:00"]),
        ("time (msec)", ["0", "1800000", "3600000"]),
        ("time [hrs]", ["0", "0.5", "1"]),
        ("date", ["31.12.25 23:30", "01.01.26 00:00", "01.01.26 00:30"]),
        ("Date,Time", ["2025-12-31,23:30", "2026-01-01,00:00", "2026-01-01,00:30"]),
    ] {
        let logs = read(&format!("{header},level\n{},1\n{},2\n{},3\n", times[0], times[1], times[2]));
        assert_eq!((values(&logs), logs.period_s), (vec![vec![1.0, 2.0, 3.0]], Some(1800.0)), "{header}");
    }
    let (folder, doubtful) = (Folder::new(), "date,level\n01/02/2026,1\n02/02/2026,2\n");
    folder.write("a.csv", doubtful).refuses("convert a.csv", &["line 2", "01/02/2026", "--time-format"]);
    assert_eq!(folder.json("convert a.csv --time-format %d/%m/%Y")["period_s"], 86_400.0);
    for (format, times) in [("%M:%S", ["00:59", "01:00"]), ("%I.%M.%S%p", ["11.59.59PM", "12.00.00AM"])] {
        folder.write("a.csv", format!("time,level\n{},1\n{},2\n", times[0], times[1]));
        assert_eq!(folder.json(&format!("convert a.csv --time-format {format}"))["period_s"], 1.0);
    }
}

#[test]
fn a_short_gap_is_missing_samples_and_a_long_one_starts_an_episode() {
    let text = "t,level\n0,1\n1,2\n2,3\n5,4\n6,5\n106,6\n107,7\n";
    assert_eq!(values(&read(text)), [vec![1.0, 2.0, 3.0, -1.0, -1.0, 4.0, 5.0], vec![6.0, 7.0]]);
    let folder = Folder::new();
    let longest = [(7, 99, true), (5, 2, false)].map(
        |(line, ticks, splits)| json!({"file": "a.csv", "before": format!("line {line}"), "ticks": ticks, "splits": splits}),
    );
    assert_eq!(
        folder.write("a.csv", text).json("convert a.csv")["gaps"],
        json!({"count": 2, "ticks": 101, "splits": 1, "longest": longest})
    );
    assert_eq!(folder.json("convert a.csv --max-gap 99")["ticks"], 108);
}

#[test]
fn a_flag_or_a_label_marks_episodes() {
    let expected = [vec![2.0, 3.0], vec![5.0]];
    assert_eq!(values(&read("In Spill,level\n0,1\n1,2\nTRUE,3\nfalse,4\n1,5\n")), expected);
    assert_eq!(values(&read("time,level\n0,2\n1,3\n0,5\n")), expected);
    let request = Request { episode_column: Some("run".into()), ..Request::default() };
    assert_eq!(values(&try_read("a.csv", "run,level\n7,2\n,3\n8,5\n", &request).unwrap()), expected);

    let mut archive = NpzWriter::new(Cursor::new(Vec::new()));
    archive.add_array("level", &array![1.0, 2.0, 3.0, 4.0, 5.0]).unwrap();
    archive.add_array("in_spill", &array![false, true, true, false, true]).unwrap();
    let bytes = archive.finish().unwrap().into_inner();
    assert_eq!(values(&try_read("a.npz", bytes, &Request::default()).unwrap()), expected);
}

#[test]
fn resampling_averages_faster_rows_and_holds_slower_ones() {
    let resampled = |text: &str, period_s| {
        values(
            &try_read("a.csv", text, &Request { resample_s: Some(period_s), ..Request::default() }).unwrap(),
        )
    };
    assert_eq!(resampled("t,level\n0,1\n0.1,3\n0.2,\n0.3,5\n0.4,6\n0.5,8\n", 0.2), [[2.0, 5.0, 7.0]]);
    assert_eq!(resampled("t,level\n0,1\n1,3\n2,5\n", 0.5), [[1.0, 1.0, 3.0, 3.0, 5.0]]);
}

#[test]
fn doubtful_times_are_refused_with_the_way_out() {
    let folder = Folder::new();
    for (text, options, phrases) in [
        ("t,level\n1,1\n2,1\n3,1\n2,1\n", "", ["line 5", "goes back"]),
        ("t,level\n0,1\n1,1\n2,1\n2.2,1\n3.2,1\n", "", ["line 5", "--resample"]),
        ("time (frames),level\n0,1\n1,1\n", "", ["`frames`", "--time-unit"]),
        ("date,level\n01/02/26,1\n02/02/26,1\n", "", ["line 2", "--time-format"]),
        ("date,level\n01-02-26,1\n02-02-26,1\n", "", ["line 2", "--time-format"]),
        ("t,level\n0,1\n0,9\n1,2\n", "", ["line 3", "another sensor"]),
        ("t,level\n0,1\n,1\n", "", ["line 3", "not a time"]),
        ("time,level\n176722560000,1\n", "", ["implausible", "--time-unit"]),
        ("timestamp,level\n46032,1\n46032.25,2\n", "", ["could count days", "--time-unit"]),
        ("date,level\n31012026,1\n1022026,2\n", "", ["spell a date", "--time-format"]),
        ("date,level\n2026-01-02,1\n", "--time-format %d/%m/%Y", ["line 2", "not a time"]),
        ("level\n1\n2\n", "--resample 1s", ["no time column", "--sample-period"]),
        ("t,level\n0,1\n900,2\n", "--resample 1ns", ["past the limit", "less finely"]),
        ("t,level\n0,1\n1,1\n2,1\n1e10,2\n", "--max-gap 99999999999", ["past the limit", "--max-gap"]),
        ("t,level\n0,1\n", "--episode-column run", ["no `run`", "level"]),
        ("t,level\n0,1\n", "--out b.csv", ["--out", ".npz"]),
    ] {
        folder.write("a.csv", text).refuses(&format!("convert a.csv {options}"), &phrases);
    }
}

#[test]
fn files_are_put_in_order_of_time_and_must_agree() {
    let folder = Folder::new();
    folder.write("10.csv", "t,level (m)\n10,3\n11,4\n").write("9.csv", "Level,t\n1,0\n2,1\n");
    let logs = Logs::read(&[folder.path("10.csv"), folder.path("9.csv")], &Request::default()).unwrap();
    assert_eq!(values(&logs), [[1.0, 2.0], [3.0, 4.0]]);
    folder.write("b.csv", "t,level\n0,1\n5,2\n").refuses("convert 10.csv b.csv", &["b.csv", "period is 5 s"]);
    folder.write("c.csv", "t,level (mm)\n0,1\n1,2\n").refuses("convert 10.csv c.csv", &["is in mm"]);
    folder.refuses("convert 9.csv 10.csv c.csv", &["is in mm"]);
    folder.write("d.csv", "power (mW)\n1\n").write("e.csv", "power (MW)\n1\n");
    folder.refuses("convert d.csv e.csv", &["is in MW"]);
}

#[test]
fn a_lead_shifts_a_column_within_its_episode_and_what_is_written_reads_back() {
    let folder = Folder::new();
    folder.write("a.csv", "episode,t,höhe (m)\na,0,1\na,1,2\na,2,3\nb,0,4\nb,1,5\n");
    let first = folder.json("convert a.csv --also höhe@+1 --also höhe@-1 --out b.npz");
    let logs = Logs::read(&[folder.path("b.npz")], &Request::default()).unwrap();
    assert_eq!(
        values(&logs),
        [vec![1.0, 2.0, -1.0, 2.0, 3.0, 1.0, 3.0, 3.0, 2.0], vec![4.0, 5.0, -1.0, 5.0, 5.0, 4.0]]
    );
    let second = folder.json("convert b.npz");
    assert_eq!((&first["channels"], &second["period_s"]), (&second["channels"], &json!(1.0)));
    assert_eq!(second["channels"][1]["unit"], "m");
}

#[test]
fn a_recording_gives_the_samples_and_the_actions_of_its_run() {
    let folder = Folder::new();
    folder.json("eval spill-regulate --episodes 2 --record run.mcap");
    folder.json("simulate spill-regulate --closed-loop --episodes 2 --out truth.npz");
    let report = folder.json("convert run.mcap --out logs.npz");
    assert_eq!((number(&report, "/episodes"), number(&report, "/period_s")), (2.0, 1e-4));
    let logs = folder.array("logs.npz", "observation");
    let column =
        |name| folder.array("truth.npz", name).slice(s![.., .., 0]).iter().copied().collect::<Array1<_>>();
    assert_eq!(logs.slice(s![.., 0]), column("observation"));
    assert_eq!(logs.slice(s![.., -1]), column("action"));
}

/// A sine, with one sample lost and one long gap.
fn folder_with_logs() -> Folder {
    let folder = Folder::new();
    Files::tracking().write(&folder.path("model"));
    let ticks = (0..300).filter(|tick| *tick != 40 && !(100..150).contains(tick));
    let rows: String = ticks.map(|tick| format!("{tick},{}\n", sample(tick))).collect();
    folder.write("logs.csv", format!("time_ms,level\n{rows}"));
    folder.write("loop.toml", "format = 1\nbundle = 'model'\nperiod_us = 1000\n");
    folder
}

#[test]
fn eval_and_forecast_score_logs_alike_and_a_sine_is_linear() {
    let folder = folder_with_logs();
    let forecast = folder.json("forecast model logs.csv --train logs.csv");
    let eval = |options| folder.json(&format!("eval loop.toml --play logs.csv {options}"))["scores"].clone();
    assert_eq!(eval(""), forecast["scores"]);
    assert_eq!(eval("--method persistence"), forecast["baselines"]["persistence"]);
    assert_eq!(eval("--method linear --train logs.csv"), forecast["baselines"]["linear"]);
    folder.refuses("eval loop.toml --play logs.csv --method linear", &["--train"]);
    folder
        .write("slow.csv", "time_ms,level\n0,1\n2,1\n")
        .run("eval loop.toml --play slow.csv")
        .says(0, &["2 ms apart"]);
    folder.refuses("forecast model logs.csv --train slow.csv", &["--train", "--resample"]);

    let settled = folder.json("forecast model logs.csv --train logs.csv --warm-up 6");
    assert_eq!(eval("--warm-up 6"), settled["scores"]);
    assert_eq!(eval("--warm-up 6 --method linear --train logs.csv"), settled["baselines"]["linear"]);
    assert!(number(&settled, "/baselines/linear/rmse") < 1e-3, "{settled}");
    assert!(number(&settled, "/baselines/persistence/rmse") > 0.5, "{settled}");
}

#[test]
fn the_demo_plays_logs_at_their_pace_and_its_recording_cannot_replace_them() {
    let (folder, start) = (folder_with_logs(), std::time::Instant::now());
    let report = folder.json("demo --play logs.csv loop.toml --set period_us=4000 --record run.mcap");
    assert_eq!((number(&report, "/episodes"), number(&report, "/ticks")), (2.0, 250.0));
    assert!(start.elapsed().as_millis() >= 248 * 4);
    for command in ["demo loop.toml --play", "eval loop.toml --play", "forecast model"] {
        folder.refuses(&format!("{command} run.mcap --record run.mcap --overwrite"), &["also an input"]);
    }
}

#[test]
fn played_logs_reach_the_runtime_as_they_are() {
    let (folder, udp) = (folder_with_logs(), free_udp());
    let options = format!("loop.toml --set pacing=lockstep --link {udp}");
    let runtime = folder.start(&format!("run {options} --episodes 2 --record run.mcap")).ready();
    assert_eq!(folder.json(&format!("hil {options} --play logs.csv"))["ticks"], 250);
    runtime.wait().expect(0);
    let [played, heard] =
        ["logs.csv", "run.mcap"].map(|name| Logs::read(&[folder.path(name)], &Request::default()).unwrap());
    assert_eq!(values(&heard), values(&played));
}

#[test]
fn the_linear_predictor_pads_an_episodes_start_as_the_bundle_does() {
    let folder = Folder::new();
    Files::tracking()
        .replacing("[observation]", "[observation]\npadding = 'repeat'")
        .write(&folder.path("model"));
    // Each episode swings from rest, so that the tick before its first would have had the same sample.
    let swing = |row: u32| sample(row / 20) * (0.5 * ((row % 20) as f32 + 0.5)).cos();
    let rows: String = (0..400).map(|row| format!("{},{}\n", row / 20, swing(row))).collect();
    let report =
        folder.write("a.csv", format!("episode,level\n{rows}")).json("forecast model a.csv --train a.csv");
    assert!(number(&report, "/baselines/linear/rmse") < 1e-3, "{report}");

    // With actions, each episode's first sample is never whole.
    let episode = |number: u32| {
        let rows: String =
            (20 * number..20 * (number + 1)).map(|row| format!("{number},{}\n", swing(row))).collect();
        format!("{number},nan\n{rows}")
    };
    folder.write("b.csv", format!("episode,level\n{}", (0..20).map(episode).collect::<String>()));
    let report = folder.json("forecast model b.csv --train b.csv --warm-up 1");
    assert!(number(&report, "/baselines/linear/rmse") < 1e-3, "{report}");
}
