//! A cell gives its right value or a missing sample, or is refused.

use crate::support::{
    binary::Folder,
    logs::{level, lines, read, read_as_advised, read_with, values},
};

fn column(cells: &[&str]) -> String {
    format!("time;level\n{}", lines(cells.len(), |row| format!("{row};{}", cells[row])))
}

#[test]
fn separators_are_read_where_the_column_settles_them() {
    for cells in [
        ["1,234.5", "2"],
        ["1.234,5", "2,000"],
        ["1 234,5", "2"],
        ["1'234.5", "2.0"],
        ["1.2345D+03", "2"],
        ["1,2345e3", "+2"],
    ] {
        assert_eq!(values(&read(&column(&cells))), [[1234.5, 2.0]], "{cells:?}");
    }
    assert_eq!(values(&read(&column(&["(1,234.5)", "2.5-", "−3"]))), [[-1234.5, -2.5, -3.0]]);
    let doubtful = column(&["1,234", "5,678"]);
    assert_eq!(values(&read_as_advised(&doubtful, "--decimal point")), [[1234.0, 5678.0]]);
    assert_eq!(values(&read_as_advised(&doubtful, "--decimal comma")), [[1.234, 5.678]]);
    assert_eq!(
        values(&read_as_advised("a;b\n0,5;1.234\n1,5;987\n", "--decimal comma")),
        [[0.5, 1234.0, 1.5, 987.0]]
    );
}

#[test]
fn a_ramp_with_no_time_keeps_its_missing_samples() {
    let ramp = lines(30, |row| if row == 7 { "nan".into() } else { row.to_string() });
    let found = values(&read(&format!("level\n{ramp}")));
    assert!(found[0].len() == 30 && found[0][6..9] == [6.0, -1.0, 8.0], "{found:?}");
}

#[test]
fn units_in_cells_are_scaled_to_one() {
    let logs = read(&column(&["950 W", "1.5 kW", "0", "20mW"]));
    assert_eq!((values(&logs), logs.units), (vec![vec![950.0, 1500.0, 0.0, 0.02]], vec!["W".to_owned()]));
    assert_eq!(read(&column(&["12%", "13,5 %"])).units, ["%"]);
    for cells in [["20 °C", "68 °F"], ["1.2 K", "950"]] {
        Folder::new().write("a.csv", column(&cells)).refuses("convert a.csv", &["line 3", "use one unit"]);
    }
}

#[test]
fn an_instruments_message_or_marker_is_a_missing_sample_and_is_counted() {
    let folder = Folder::new();
    for stray in
        ["I/O Timeout", "∞", "-inf", "1.#INF", "OVLD", "---", "+9.91E+37", "-3.4e38", "-9999", "9999.9"]
    {
        for cells in [[stray, "1", "2", "3"], ["1", "2", stray, "3"]] {
            let expected = cells.map(|cell| if cell == stray { -1.0 } else { cell.parse().unwrap() });
            assert_eq!(values(&read(&column(&cells))), [expected], "{cells:?}");
        }
        folder
            .write("a.csv", column(&["1", stray, "2"]))
            .run("convert a.csv")
            .says(0, &["1 sample(s) of `level`", "line 3"]);
    }
    assert_eq!(
        values(&read("level,flow\nERR,2\n3,4\nTimeout,Timeout\n5,6\n")),
        [[-1.0, 2.0, 3.0, 4.0, -1.0, -1.0, 5.0, 6.0]]
    );
}

#[test]
fn nines_among_their_like_are_samples_and_the_user_has_the_last_word() {
    for cells in [["999", "998", "950"], ["0", "999", "0"], ["9999", "100", "5000"]] {
        assert_eq!(read(&column(&cells)).summary(0).missing, 0, "{cells:?}");
    }
    let text = column(&["1", "-999", "85", "2"]);
    assert_eq!(values(&read_with(&text, "--missing none")), [[1.0, -999.0, 85.0, 2.0]]);
    assert_eq!(values(&read_with(&text, "--missing 85")), [[1.0, -1.0, -1.0, 2.0]]);
    assert_eq!(values(&read_with(&column(&["1", "0x7FFF", "2"]), "--missing 0x7FFF")), [[1.0, -1.0, 2.0]]);
}

#[test]
fn a_column_that_starts_with_a_long_outage_is_still_a_channel() {
    let text = lines(3000, |row| {
        format!("{row},1.5,{}", if row < 2000 { "Bad".into() } else { level(row).to_string() })
    });
    assert_eq!(read(&format!("time,flow,level\n{text}")).summary(1).missing, 2000);
}

#[test]
fn a_sample_of_bad_quality_is_missing() {
    for (text, options, expected) in [
        ("t,a,b,Quality\n0,1,2,Good\n1,0,0,Bad\n2,3,4,Uncertain\n", "", [1.0, 2.0, -1.0, -1.0, 3.0, 4.0]),
        ("t,a,b,quality\n0,1,2,192\n1,0,0,24\n2,3,4,192\n", "", [1.0, 2.0, -1.0, -1.0, 3.0, 4.0]),
        ("t,a,b,a status\n0,1,2,ok\n1,0,5,BadTimeout\n2,3,4,error\n", "", [1.0, 2.0, -1.0, 5.0, 3.0, 4.0]),
        (
            "t,a,Severity,b,Severity\n0,1,NONE,2,NONE\n1,5,MAJOR,0,INVALID\n2,3,NONE,4,NONE\n",
            "",
            [1.0, 2.0, 5.0, -1.0, 3.0, 4.0],
        ),
        ("t,a,b,ok\n0,1,2,1\n1,0,0,0\n2,3,4,1\n", "--quality-column ok=1", [1.0, 2.0, -1.0, -1.0, 3.0, 4.0]),
        (
            "t,a,b,Quality\n0,1,2,Good\n1,0,0,Bad\n2,3,4,Good\n",
            "--quality-column none",
            [1.0, 2.0, 0.0, 0.0, 3.0, 4.0],
        ),
    ] {
        assert_eq!(values(&read_with(text, options)), [expected], "{text}");
    }
    assert_eq!(read("t,a,signal quality\n0,1,70\n1,2,65\n").names, ["a", "signal quality"]);
}

#[test]
fn a_quality_is_known_by_its_cells_and_judges_its_row_from_any_place() {
    for (name, good, bad) in [
        ("Data Quality", "Good", "Bad"),
        ("Güte", "Good", "Bad"),
        ("Quality", "192 (Good)", "0 (Bad)"),
        ("Quality", "OPC_QUALITY_GOOD", "OPC_QUALITY_BAD"),
        ("Quality", "192", "24"),
        ("StatusCode", "0", "2150694912"),
        ("Good", "True", "False"),
    ] {
        let text = format!("t,{name},a,b\n0,{good},1,2\n1,{bad},0,0\n2,{bad},0,0\n");
        assert_eq!(values(&read(&text)), [[1.0, 2.0, -1.0, -1.0, -1.0, -1.0]], "{text}");
    }
    let text = "t,Quality,a,Quality,b\n0,Good,1,Good,2\n1,Good,3,Bad,0\n";
    assert_eq!(values(&read(text)), [[1.0, 2.0, 3.0, -1.0]]);
}

#[test]
fn doubtful_cells_are_never_passed_in_silence() {
    assert_eq!(values(&read_as_advised(&column(&["1.104", "987"]), "--decimal comma")), [[1104.0, 987.0]]);
    assert_eq!(values(&read(&column(&["1", "-9999", "-7999", "2"]))), [[1.0, -1.0, -1.0, 2.0]]);
    let folder = Folder::new();
    folder.write("a.csv", column(&["1.104", "1.096"])).run("convert a.csv").says(0, &["--decimal comma"]);
    folder
        .write("a.csv", "t,a,price\n0,1,$2.5\n1,2,$3\n")
        .run("convert a.csv")
        .says(0, &["`price` is left out"]);
}
