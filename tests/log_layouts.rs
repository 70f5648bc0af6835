//! The names, units and rows of a text file are found wherever an instrument puts them.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::support::{
    binary::Folder,
    logs::{assert_both, flow, level, lines, read, read_as_advised, read_with, request, try_read, values},
};

const ROWS: usize = 12;

/// Rows half a second apart, in which `T`, `L` and `F` stand for the time, the level and the flow, and `N` for a count.
fn rows(pattern: &str) -> String {
    lines(ROWS, |row| {
        let timed = pattern.replace('T', &(row as f64 / 2.0).to_string()).replace('N', &row.to_string());
        timed.replace('L', &level(row).to_string()).replace('F', &flow(row).to_string())
    })
}

#[test]
fn names_and_units_are_found_among_settings_and_annotations() {
    let settings = lines(40, |at| format!("Setting {at},{at},{}", at % 3));
    for (above, pattern, below) in [
        ("time,level (m),flow (l/s)\n", "T,L,F", "Total,1,2\n\nEnd of log\n"),
        ("Tank 7\nGain,2,3\ntime,level,flow\ns,m,l/s\n", "T,L,F", ""),
        (&format!("{settings}time,level [m],flow [l/s]\n"), "T,L,F", ""),
        ("Probe,Gain,Offset\n1,2,3\n\ntime,level (m),flow (l/s)\n", "T,L,F", ""),
        ("time,record,level,flow\nsec,,m,l/s\n,,Avg,Max\n", "T,N,L,F", ""),
        ("time,level,flow\n,Type: single,Type: double\n,Unit: m,Unit: l/s\n", "T,L,F", ""),
        ("time,level,flow\nUnit,m,l/s\nOffset,0,0\nNote,tank,pipe\ndouble,float32,float32\n", "T,L,F", ""),
        ("Y Units\tm\tl/s\nStart\t08:00:00\t08:00:00\n---\nZeit\tlevel\tflow\tComment\n", "T\tL\tF", ""),
        ("size,12,12,12\nnames,,level,flow\npath,,a,b\nunit,s,m,l/s\nvalues", ",T,L,F", ""),
        ("size,12,12,12\nnames,,level,flow\npath,,a/b,a/c\nunit,s,m,l/s\n\n", ",T,L,F", ""),
        ("# made by hand\n# time level (m) flow (l/s)\n#\n", "  T \tL   F", "# 1 2 3\n"),
        ("time level flow\n(s) (m) (l/s)\n---- ----- ----\n", "T L F", ""),
        ("time,level,flow\n", "T sec,L m,F l/s", ""),
        ("\"time\", \"level (m)\", \"flow (l/s)\"\n[Data]\n", "T, \"L\", \"F\"", ""),
        ("| time | level (m) | flow (l/s) |\n|---|---|---|\n", "| T | L | F |", ""),
        ("X,level,flow,Start,Increment,\nSequence,m,l/s,-1,5e-1\n", "N,L,F,", ""),
        ("Sample rate: 2 Hz\nlevel (m),flow (l/s)\n", "L,F", ""),
        ("Sampling interval (ms);500\n\nNo.;level (m);flow (l/s)\n", "N;L;F", ""),
        ("time,level (m),flow (l/s)\n", "T,L,F", "6,3.2"),
        ("time,level (m),flow (l/s)\n", "T,L,F", "6,3.25,2"),
        ("Sample rate: 500 msec.\nlevel (m),flow (l/s)\n", "L,F", "Average,Average\n1,2\n"),
        ("Heat increment,0.1\nInterval,0.5 s\nrun,level (m),flow (l/s)\n", "a,L,F", "Median,1,2\n"),
        ("time,level (m),flow (l/s)\nMin,0,0\nMax,20,40\n", "T,L,F", ""),
        ("Zeit 1;level;flow\ns;m;l/s\ndt =500 ms;dt =500 ms;dt =500 ms\n", "T;L;F", ""),
        ("Size,5\nTraceName,level,flow\nBlock,12,12\nVUnit,m,l/s\nSampleRate,2,2\n", ",L,F", ""),
        ("time,level (m),flow (l/s)\n", "T,L,F", "\0\0\0\0"),
    ] {
        let text = format!("{above}{}{below}", rows(pattern));
        let logs = read(&text);
        assert_both(&logs, ROWS, 0.5, &text);
        assert_eq!([logs.names, logs.units], [["level", "flow"], ["m", "l/s"]], "{text}");
    }
}

#[test]
fn names_may_be_numbers_repeat_or_take_two_lines() {
    for (above, names) in [
        ("axis,1,3\nsecond,Volt,Volt\n", ["1", "3"]),
        ("time,5V,12V\n", ["5V", "12V"]),
        ("time,Voltage (V),Voltage (V)\n", ["Voltage 1", "Voltage 2"]),
        ("time,Pump,Pump\n,in,out\n", ["Pump in", "Pump out"]),
        (",Left,Right\ntime,speed,speed\n", ["Left speed", "Right speed"]),
        ("time,RH (%),Ts (C)\n", ["RH", "Ts"]),
        ("", ["x1", "x2"]),
        ("channel,a,b\nGain,1,10\nOffset,0,0\n", ["a", "b"]),
        ("#X,DIR,SPD\n#sec,degT,m/s\n", ["DIR", "SPD"]),
        ("Points,12\n12\n", ["x1", "x2"]),
    ] {
        let text = format!("{above}{}", rows("T,L,F"));
        let logs = read(&text);
        assert_both(&logs, ROWS, 0.5, &text);
        assert_eq!(logs.names, names, "{text}");
    }
}

#[test]
fn settings_beside_the_rows_are_no_channels() {
    let sides = ["Length,12", "Step,0.5", ",", "Source,CH2"];
    let text = lines(ROWS, |row| {
        format!("{},,{},{},", sides.get(row).unwrap_or(&","), row as f32 / 2.0, level(row))
    });
    let logs = read(&text);
    assert_eq!((values(&logs), logs.period_s), (vec![(0..ROWS).map(level).collect()], Some(0.5)));
    assert_eq!(logs.names, ["CH2"]);
}

#[test]
fn a_header_that_comes_again_is_passed_over_and_another_table_must_be_chosen() {
    let header = "Samples,6,6\ntime,level,flow\n";
    let text = lines(ROWS, |row| {
        format!("{}{row},{},{}", if row % 6 == 0 { header } else { "" }, level(row), flow(row))
    });
    assert_both(&read(&text), ROWS, 1.0, &text);

    let text = format!("time,level,flow\n{}\ntime,heat,load\n0,1,2\n1,3,4\n", rows("T,L,F"));
    assert_both(&read_as_advised(&text, "--header-line 1"), ROWS, 0.5, &text);
    assert_eq!(values(&read_as_advised(&text, "--header-line 15")), [[1.0, 2.0, 3.0, 4.0]]);
    let text = format!("Operator,Kim\n{}", rows("T,L,F"));
    assert_both(&read_as_advised(&text, "--header-line 0"), ROWS, 0.5, &text);
}

#[test]
fn a_row_that_has_lost_a_cell_is_refused_but_a_column_may_end_early() {
    let row =
        |row: usize, is_short: bool| if is_short { format!("{row},1.5") } else { format!("{row},1.5,2") };
    let text = format!("time,level,flow\n{}", lines(30, |at| row(at, at == 7)));
    Folder::new().write("a.csv", text).refuses("convert a.csv", &["line 9", "ends before", "`flow`"]);
    assert_eq!(read(&format!("time,level,flow\n{}", lines(30, |at| row(at, at > 27)))).summary(1).missing, 2);
}

#[test]
fn a_first_row_without_its_time_is_not_dropped_silently() {
    let folder = Folder::new();
    for (time, status) in [("", 2), ("#N/A", 2), ("about 0", 0)] {
        folder.write("a.csv", format!("time,level,flow\n{time},1,2\n{}", rows("T,L,F")));
        folder.run("convert a.csv").says(status, &["line 2"]);
    }
}

#[test]
fn a_file_that_is_read_in_parts_keeps_its_rows_and_their_lines() {
    const MANY: usize = 100_000;
    let long = |note: &dyn Fn(usize) -> &'static str| {
        let row = |row| format!("{row};{};{};{}", level(row), flow(row), note(row)).replace('.', ",");
        format!("time;level;flow;note\n{}", lines(MANY, row))
    };
    for note in ["\"a\nb\nc\nd\ne\nf\"", "3\" pipe", "ok\n\n# paused", "ok\ntime;level;flow;note"] {
        assert_both(&read(&long(&|_| note)), MANY, 1.0, note);
    }
    let text = long(&|row| if row == 1 { "3\" pipe" } else { "\"a long note\n2 x\"" });
    assert_both(&read(&text), MANY, 1.0, "a bare quote");
    let folder = Folder::new();
    for (note, status, phrase) in [
        ("\n90000,5;1;2;;3", 2, "line 90003 has 5 cells"),
        ("\n90000,5;1,,5;2;", 2, "line 90003: `1,,5`"),
        ("\ntime;heat;load;note", 2, "line 90003 starts another table"),
        ("\nPaused", 0, "from line 90003 on"),
    ] {
        folder.write("a.csv", long(&|row| if row == 90_000 { note } else { "" }));
        folder.run("convert a.csv").says(status, &[phrase]);
    }
}

#[test]
fn a_byte_that_the_encoding_lacks_is_never_replaced_silently() {
    let folder = Folder::new();
    for text in [&b"time (\xB5s),level\n0,1\n5,2\n"[..], b"time (us),level\n0,1 \xB0C\n5,2 \xB0C\n"] {
        folder.write("a.csv", text).refuses("convert a.csv", &["not UTF-8", "--encoding windows-1252"]);
        assert_eq!(folder.json("convert a.csv --encoding windows-1252")["period_s"], 5e-6);
    }
    folder
        .write("a.csv", b"time,level,note\n0,1,caf\xE9\n")
        .run("convert a.csv")
        .says(0, &["line 2 is not UTF-8"]);
    let wide: Vec<_> = "level\n1\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    folder.write("a.csv", wide).refuses("convert a.csv", &["--encoding utf-16le"]);
    assert_eq!(folder.json("convert a.csv --encoding utf-16le")["ticks"], 1);
}

#[test]
fn gzip_is_unpacked_and_must_be_whole() {
    let text = format!("time,level,flow\n{}", rows("T,L,F"));
    let pack = |part: &str| {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(part.as_bytes()).unwrap();
        packer.finish().unwrap()
    };
    // A logger that appends to its file writes a member each time.
    let packed = [pack(&text[..40]), pack(&text[40..])].concat();
    assert_both(&try_read("a.csv.gz", &packed, &request("")).unwrap(), ROWS, 0.5, &text);
    Folder::new().write("a.gz", &packed[..packed.len() - 9]).refuses("convert a.gz", &["not a whole gzip"]);
}

#[test]
fn formats_that_python_reads_are_refused_with_the_command_for_them() {
    let folder = Folder::new();
    for (name, start) in [
        ("a.h5", &b"\x89HDF\r\n\x1a\n"[..]),
        ("a.mat", b"MATLAB 5.0 MAT-file"),
        ("a.db3", b"SQLite format 3\0"),
        ("a.mcap", b"\x89MCAP0\r\n\x01\x20\0\0\0\0\0\0\0\x04\0\0\0ros2"),
    ] {
        folder
            .write(name, start)
            .refuses(&format!("convert {name}"), &[&format!("sbfm-train convert {name}")]);
    }
}

#[test]
fn columns_without_names_are_the_wanted_channels_beside_their_time() {
    let mut wanted = request("");
    wanted.channels = vec!["level".into(), "flow".into()];
    assert_both(&try_read("a.csv", rows("T,L,F"), &wanted).unwrap(), ROWS, 0.5, "");
    assert_eq!(read_with(&rows("T,L,F"), "--time-column none").names, ["x0", "x1", "x2"]);
}

#[test]
fn a_refusal_names_the_true_line_and_an_option_that_works() {
    let folder = Folder::new();
    folder.write("a.csv", "time,a\r0,1\r1,2\r2,1..5\r").refuses("convert a.csv", &["line 4"]);
    let by_rows = "time,0,1,2,3,4,5,6,7\na,1,5,2,7,3,1,2,2\nb,4,1,2,7,3,9,2,1\n";
    folder.write("a.csv", by_rows).refuses("convert a.csv", &["line 1", "transpose"]);
    let text =
        format!("{}time,level,flow\n{}", lines(1100, |at| format!("Setting {at},{at}")), rows("T,L,F"));
    assert_both(&read_with(&text, "--header-line 1101"), ROWS, 0.5, "");
}
