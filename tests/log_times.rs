//! A log's time is found and read rightly, or the option that settles it is named.

use crate::support::{
    binary::Folder,
    logs::{assert_both, flow, level, lines, read, read_as_advised, read_with, values},
};

const ROWS: usize = 30;

/// Writes the time of a row.
type Form<T> = fn(T) -> String;

fn log(header: &str, time: impl Fn(usize) -> String) -> String {
    format!(
        "{header},level,flow\n{}",
        lines(ROWS, |row| format!("{},{},{}", time(row), level(row), flow(row)))
    )
}

/// The hour and the minute of rows that are ten minutes apart from 22:00, and the day that they reach.
fn night(row: usize, first_day: usize) -> [usize; 3] {
    [first_day + (22 + row / 6) / 24, (22 + row / 6) % 24, row % 6 * 10]
}

#[test]
fn dates_are_read_in_any_form_that_the_column_settles() {
    let forms: [(&str, Form<[usize; 3]>); 15] = [
        ("when", |[d, h, m]| format!("2026-02-{d:02}T{h:02}:{m:02}:00.000+01:00")),
        ("time", |[d, h, m]| format!("2026-02-{d:02} {h:02}:{m:02}:00 UTC")),
        ("time", |[d, h, m]| format!("{d:02}/02/2026 {h}:{m:02}")),
        ("time", |[d, h, m]| format!("2/{d}/26 {}:{m:02}:00 {}", (h + 11) % 12 + 1, ["AM", "PM"][h / 12])),
        ("time", |[d, h, m]| format!("{d:02}-Feb-2026 {h:02}:{m:02}:00")),
        ("time", |[d, h, m]| format!("{} Feb  {d} {h:02}:{m:02}:00 2026", ["Tue", "Wed"][d - 3])),
        ("time", |[d, h, m]| format!("\"{d}.2.2026 {h:02}:{m:02}:00,000\"")),
        ("stamp", |[d, h, m]| format!("202602{d:02}{h:02}{m:02}")),
        ("stamp", |[d, h, m]| format!("202602{d:02}_{h:02}{m:02}00")),
        ("Datum,Uhrzeit", |[d, h, m]| format!("{d:02}.02.2026,{h:02}:{m:02}")),
        ("Time,Date", |[d, h, m]| format!("{h:02}:{m:02}:00,202602{d:02}")),
        ("Year,Month,Day,Hour,Minute", |[d, h, m]| format!("2026,2,{d},{h},{m}")),
        ("Year,DOY,Local", |[d, h, m]| format!("2026,{},{}", 31 + d, 100 * h + m)),
        ("Run time", |[d, h, m]| format!("{}:{m:02}:00", 24 * (d - 3) + h)),
        ("", |[d, h, m]| format!("{} days {h:02}:{m:02}:00", d - 3)),
    ];
    for (header, form) in forms {
        let text = log(header, |row| form(night(row, 3)));
        assert_both(&read(&text), ROWS, 600.0, &text);
    }
}

#[test]
fn numbers_are_in_the_unit_that_the_file_or_their_size_gives() {
    let forms: [(&str, Form<usize>); 11] = [
        ("Test_Time(ms)", |row| format!("{}", 250 * row)),
        ("time_boot_us", |row| format!("{}", 9_000_000 + 250_000 * row)),
        ("time/ms", |row| format!("{}", 250 * row)),
        ("%time", |row| format!("{}", 1_770_000_000_000_000_000 + 250_000_000 * row)),
        ("ts", |row| format!("{}", 1_770_000_000_000 + 250 * row)),
        ("axis", |row| format!("{}", row as f32 / 4.0 - 2.0)),
        ("stamp.sec,stamp.nanosec", |row| format!("{},{}", 17 + row / 4, row % 4 * 250_000_000)),
        ("time,ms", |row| format!("08:00:{:02},{}", row / 4, row % 4 * 250)),
        ("time,Fractional Seconds", |row| format!("08:00:{:02},.{}", row / 4, row % 4 * 25)),
        ("a,b", |row| format!("{},{}", 1_770_000_000 + row / 4, row % 4 * 250_000_000)),
        ("timestamp,uptime (s)", |row| format!("2026-02-03 08:00:{:02},{}", row / 4, row as f32 / 4.0)),
    ];
    for (header, form) in forms {
        let text = log(header, form);
        assert_both(&read(&text), ROWS, 0.25, &text);
    }
    let text = log("a,b", |row| format!("{},{}", 5 + row, 7));
    assert_both(&read_with(&text, "--time-column a --nanoseconds-column b"), ROWS, 1.0, &text);
}

#[test]
fn an_implausible_unit_is_never_guessed() {
    let forms: [(&str, f64, &str, Form<usize>); 7] = [
        ("timestamp", 0.004, "--time-unit us", |row| format!("{}", 48_211_000 + 4000 * row)),
        ("timestamp", 0.004, "--time-unit us", |row| format!("{}", 1_748_211_000 + 4000 * row)),
        ("time", 0.25, "--time-unit ms", |row| format!("{}", 1003 + 250 * row)),
        ("time", 0.02, "--time-unit ms", |row| format!("{}", 7_000_003 + 20 * row)),
        ("Time", 600.0, "--time-unit d", |row| format!("{}", 46_032.5 + row as f64 / 144.0)),
        ("t", 3600.0, "--time-unit d", |row| format!("{}", 740_016.0 + row as f64 / 24.0)),
        ("time", 600.0, "--time-format %H%M", |row| format!("{:02}{}0", 8 + row / 6, row % 6)),
    ];
    for (header, period_s, advice, form) in forms {
        let text = log(header, form);
        assert_both(&read_as_advised(&text, advice), ROWS, period_s, &text);
    }
    assert_eq!(read(&log("time", |row| format!("{}", 900 * row))).period_s, Some(900.0));
}

#[test]
fn a_signal_that_rises_is_no_time() {
    for header in ["Ts (C)", "frequency (Hz)", "speed m/s", "level_min (m)"] {
        let text = format!("time,{header}\n{}", lines(ROWS, |row| format!("{row},{}", row as f32 / 2.0)));
        assert_eq!(read(&text).summary(0).max, 14.5, "{header}");
    }
    assert_eq!(read(&log("frequency (Hz)", |row| format!("{}", 10 * row))).names.len(), 3);
    let text = format!("time,response time (ms)\n{}", lines(ROWS, |row| format!("{row},{}", level(row))));
    assert_eq!(read(&text).names, ["response time"]);
    let logs = read(&log("Packet number", |row| format!("{}", row * 3 / 2)));
    assert_eq!((logs.period_s, logs.ignored), (None, vec!["Packet number".to_owned()]));
}

#[test]
fn a_change_of_the_clocks_needs_the_zone() {
    // Each has the rows, of ten minutes, by which its clocks move.
    for (zone, date, moved) in [
        ("Europe/Berlin", "2026-03-29", 6),
        ("Europe/Berlin", "2026-10-25", -6),
        ("America/New_York", "2026-03-08", 6),
    ] {
        let step = |row: usize| row as i32 + if row >= if moved > 0 { 12 } else { 18 } { moved } else { 0 };
        let text = log("time", |row| format!("{date} {:02}:{}0", step(row) / 6, step(row) % 6));
        assert_both(&read_as_advised(&text, &format!("--time-zone {zone}")), ROWS, 600.0, &text);
    }
    let hourly = log("time", |row| {
        format!("2026-10-{} {:02}:00", 25 + row / 25, if row < 3 { row } else { (row - 1) % 24 })
    });
    assert_both(&read_as_advised(&hourly, "--time-zone Europe/Berlin"), ROWS, 3600.0, &hourly);
    let steady = log("time", |row| format!("2026-03-29 {:02}:{}0", row / 6, row % 6));
    assert_both(&read(&steady), ROWS, 600.0, &steady);
    Folder::new()
        .write("a.csv", steady)
        .refuses("convert a.csv --time-zone Europe/Berlin", &["line 14", "skipped"]);
}

#[test]
fn rounded_times_are_even_with_their_period() {
    let text = log("time", |row| format!("08:00:{:02}", row / 4));
    assert_both(&read_as_advised(&text, "--sample-period 250ms"), ROWS, 0.25, &text);
    let text =
        format!("Sample Interval,4e-8\n{}", log("time", |row| format!("{:.7}", 0.0102 + 4e-8 * row as f64)));
    assert_both(&read(&text), ROWS, 4e-8, &text);
    Folder::new().write("a.csv", text).refuses("convert a.csv --sample-period 20ns", &["same time"]);
}

#[test]
fn rows_may_be_newest_first_or_late_now_and_then() {
    let text = format!(
        "time,level,flow\n{}",
        lines(ROWS, |at| format!("{0},{1},{2}", 29 - at, level(29 - at), flow(29 - at)))
    );
    assert_both(&read(&text), ROWS, 1.0, &text);
    let text = log("time", |row| format!("{}", row as f32 + if row % 10 == 4 { 0.7 } else { 0.0 }));
    assert_both(&read(&text), ROWS, 1.0, &text);
    let text = log("time", |row| format!("{}{row}", if row == 5 { "4.2,,\n" } else { "" }));
    assert_both(&read(&text), ROWS, 1.0, &text);
}

#[test]
fn values_that_are_logged_on_change_are_held() {
    let times = [0, 1, 2, 5, 6, 9, 10, 11, 40, 41, 43, 44, 47, 48, 51, 52, 55, 56, 58, 59];
    let text = format!("time,level\n{}", lines(times.len(), |row| format!("{},{}", times[row], level(row))));
    let held: Vec<_> = (0..60).map(|tick| level(times.partition_point(|&time| time <= tick) - 1)).collect();
    assert_eq!(values(&read_as_advised(&text, "--hold")), [held]);
    assert_eq!(read_as_advised(&text, "--max-gap 16").episodes.len(), 2);

    let edges = "time,a,b\n0,0,0\n3,0,1\n4,1,1\n6,1,0\n7,1,0\n";
    let levels = [0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 0, 1, 0];
    assert_eq!(values(&read(edges)), [levels.map(|level: u8| f32::from(level))]);
    // What is stated to be lost is not held over.
    let text = "time,a,b\n0,1,5\n1,2,\n2,3,Timeout\n3,4,\n4,5,6\n";
    assert_eq!(values(&read_with(text, "--hold")), [[1.0, 5.0, 2.0, 5.0, 3.0, -1.0, 4.0, -1.0, 5.0, 6.0]]);
}

#[test]
fn times_one_second_apart_are_no_counter() {
    for header in ["", "Recorded", "Sample Taken"] {
        let text = log(header, |row| format!("2026-02-03 08:00:{row:02}"));
        assert_both(&read(&text), ROWS, 1.0, &text);
    }
    let text =
        lines(ROWS, |row| format!("{},123000000,base,{},{}", 1_770_000_000 + row, level(row), flow(row)));
    assert_both(&read(&text), ROWS, 1.0, &text);
}

#[test]
fn a_unit_may_be_anywhere_in_the_name_and_a_clock_may_lack_hours() {
    let forms: [(&str, f64, Form<usize>); 7] = [
        ("ms_elapsed", 0.02, |row| format!("{}", 20 * row)),
        ("t/min", 30.0, |row| format!("{}", row as f32 / 2.0)),
        ("time of day", 0.5, |row| format!("{}", row as f32 / 2.0)),
        ("Time (mm:ss)", 5.0, |row| format!("{:02}:{:02}", row / 12, row % 12 * 5)),
        ("Time", 5.0, |row| format!("{:02}:{:02}.0", (59 + row / 12) % 60, row % 12 * 5)),
        ("Date", 600.0, |row| format!("26.02.{:02} {:02}:{}0", night(row, 3)[0], night(row, 3)[1], row % 6)),
        ("Date", 86_400.0, |row| format!("{:02}.03.26", row + 1)),
    ];
    for (header, period_s, form) in forms {
        let text = log(header, form);
        assert_both(&read(&text), ROWS, period_s, &text);
    }
}

#[test]
fn a_time_that_could_be_read_in_two_ways_is_refused() {
    let forms: [(&str, f64, &str, Form<usize>); 8] = [
        ("Sample rate,1000 Hz\nTime", 1.0, "--time-unit s", |row| format!("{row}")),
        ("Time unit,ms\nTime", 0.01, "--time-unit ms", |row| format!("{}", 10 * row)),
        ("Time", 7.0, "--time-unit d", |row| format!("{}", 46_032.5 + row as f64 * 7.0 / 86_400.0)),
        ("Time", 60.0, "--time-unit d", |row| format!("{}", 0.25 + row as f64 / 1440.0)),
        ("timestamp", 6e-4, "--time-unit us", |row| format!("{}", 612_345_678 + 600 * row)),
        ("timestamp", 1.0, "--time-unit 100ns", |row| {
            format!("{}", 639_069_120_000_000_000 + 10_000_000 * row)
        }),
        ("when,Time_ms", 1.0, "--time-column when", |row| {
            format!("2026-02-03 08:00:{row:02},{}", row as f64 * 11.57)
        }),
        ("Time", 1.0, "%d:%H:%M:%S", |row| format!("0:00:00:{row:02}")),
    ];
    for (header, period_s, advice, form) in forms {
        let text = log(header, form);
        Folder::new().write("a.csv", &text).refuses("convert a.csv", &[advice]);
        let options = if advice.starts_with('%') { format!("--time-format {advice}") } else { advice.into() };
        assert_both(&read_with(&text, &options), ROWS, period_s, &text);
    }
    let text = log("time", |row| format!("{}", 1503 + 50 * row));
    Folder::new().write("a.csv", text).run("convert a.csv").says(0, &["taken for seconds"]);
}

#[test]
fn a_clock_may_run_back_over_midnight_and_a_device_may_restart() {
    let text = log("time", |row| format!("{:02}:{:02}:00", night(29 - row, 3)[1], night(29 - row, 3)[2]));
    assert_eq!(
        values(&read(&text)),
        [(0..ROWS).rev().flat_map(|row| [level(row), flow(row)]).collect::<Vec<_>>()]
    );
    let logs = read(&log("millis", |row| format!("{}", 1002 + row / 15 + row % 15 * 100)));
    assert_eq!((logs.episodes.len(), logs.period_s), (2, Some(0.1)));
}
