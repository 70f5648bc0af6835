//! Sensors that have rows or times of their own come out as channels on one grid of ticks.

use sbfm_analysis::data::{Cells, Column, Logs, Source};

use crate::support::logs::{
    assert_both, flow, level, lines, read, read_as_advised, read_with, request, values,
};

const TICKS: usize = 12;

/// Gives a row's sensor and tick, and how late in the tick it is read.
type Order = fn(usize) -> (usize, usize, f32);

fn sample(sensor: usize, tick: usize) -> (&'static str, f32) {
    [("level", level(tick)), ("flow", flow(tick))][sensor]
}

#[test]
fn a_long_table_is_pivoted_in_any_order_of_its_rows() {
    let orders: [Order; 4] = [
        |row| (row % 2, row / 2, 0.0),
        |row| (row % 2, row / 2, (row % 2) as f32 / 2.0),
        |row| (row % 2, row / 2, (row % 2) as f32 * 0.8),
        |row| (row / TICKS, row % TICKS, 0.0),
    ];
    for (order, header) in orders
        .into_iter()
        .flat_map(|it| ["time,name,value", "Zeit,Messstelle,Wert"].map(|header| (it, header)))
    {
        let row = |row| {
            let (sensor, tick, late) = order(row);
            format!("{},{},{}", tick as f32 + late, sample(sensor, tick).0, sample(sensor, tick).1)
        };
        let text = format!("{header}\n{}", lines(2 * TICKS, row));
        let logs = read(&text);
        assert_both(&logs, TICKS, 1.0, &text);
        assert_eq!(logs.names, ["level", "flow"]);
    }
}

#[test]
fn a_sensor_is_named_by_all_the_labels_that_it_takes() {
    let row = |row: usize| {
        format!(
            "{},{},{},{},{}",
            row / 4,
            ["a", "b"][row / 2 % 2],
            ["p", "q"][row % 2],
            ["bar", "l/s"][row % 2],
            level(row)
        )
    };
    let logs = read(&format!("time,host,field,unit,value\n{}", lines(24, row)));
    assert_eq!([&logs.names, &logs.units], [&["p a", "q a", "p b", "q b"], &["bar", "l/s", "bar", "l/s"]]);
    assert_eq!(values(&logs), [(0..24).map(level).collect::<Vec<_>>()]);

    let text = format!(
        "time,device id,level,flow\n{}",
        lines(8, |row| format!("{},{},{},1.5", row / 2, 7 + row % 2, level(row)))
    );
    assert_eq!(
        read(&text).names,
        ["device id 7 level", "device id 7 flow", "device id 8 level", "device id 8 flow"]
    );
    let text = text.replace("device id", "k");
    assert_eq!(read_with(&text, "--name-column k").names[3], "k 8 flow");
}

#[test]
fn a_state_or_a_run_is_no_sensor() {
    let row = |row: usize| {
        format!("{row},{},{},{}", ["idle", "busy"][usize::from(level(row) > 5.0)], level(row), flow(row))
    };
    let text = format!("time,mode,level,flow\n{}", lines(TICKS, row));
    assert_both(&read(&text), TICKS, 1.0, &text);
    let text =
        format!("time,run,value\n{}", lines(6, |row| format!("{},{},{row}", row % 3, ["a", "b"][row / 3])));
    assert_eq!(values(&read(&text)), [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]);
}

#[test]
fn episodes_of_a_long_table_have_every_sensor() {
    let row = |row: usize| format!("{},{},{},{row}", row / 2 % 2, row % 2, ["a", "b"][row / 4]);
    let logs = read(&format!("episode,time,name,value\n{}", lines(8, row)));
    assert_eq!(values(&logs), [[0.0, 4.0, 1.0, 5.0], [2.0, 6.0, 3.0, 7.0]]);
}

#[test]
fn a_slower_sensor_stands_for_its_own_step_and_never_shows_early() {
    let expected: Vec<_> = (0..TICKS).flat_map(|tick| [level(tick), flow(tick / 3)]).collect();
    let slow = |row: usize| if row < TICKS / 3 { format!("{},{}", 3 * row, flow(row)) } else { ",".into() };
    let beside = lines(TICKS, |row| format!("{row},{},{}", level(row), slow(row)));
    let slow = |row: usize| {
        if row.is_multiple_of(3) { format!("\n{row}.1,flow,{}", flow(row / 3)) } else { String::new() }
    };
    let long = lines(TICKS, |row| format!("{row},level,{}{}", level(row), slow(row)));
    for text in [
        format!("time,level,time,flow\n{beside}"),
        format!("level_time,level,flow_time,flow\n{beside}"),
        format!("time,tag,value\n{long}"),
    ] {
        assert_eq!(values(&read(&text)), std::slice::from_ref(&expected), "{text}");
    }
}

#[test]
fn a_second_way_to_write_the_time_owns_no_channel() {
    let text = format!(
        "time,level,step time (s),flow\n{}",
        lines(TICKS, |row| format!("{},{},{row},{}", row + 5, level(row), flow(row)))
    );
    assert_both(&read(&text), TICKS, 1.0, &text);
}

#[test]
fn rows_that_each_hold_some_of_the_channels_are_merged() {
    let text = format!(
        "time,level,flow\n{}",
        lines(TICKS, |row| format!("{row},{},\n{row}.2,,{}", level(row), flow(row)))
    );
    assert_both(&read(&text), TICKS, 1.0, &text);
}

#[test]
fn a_gap_in_one_sensor_loses_no_sample_of_another() {
    let row = |row: usize| match (row % 2, row / 2) {
        (0, 10..40) | (1, 45..) => String::new(),
        (sensor, tick) => format!("{tick},{},{}", sample(sensor, tick).0, sample(sensor, tick).1),
    };
    let logs = read(&format!("time,name,value\n{}", lines(200, row)));
    let tick = |it: usize| {
        [if (10..40).contains(&it) { -1.0 } else { level(it) }, if it < 45 { flow(it) } else { -1.0 }]
    };
    assert_eq!(values(&logs), [(0..100).flat_map(tick).collect::<Vec<_>>()]);
}

#[test]
fn a_table_in_memory_is_read_by_the_same_rules() {
    let column = |header: &str, cells| Column { header: header.into(), cells };
    let rows = || (0..2 * TICKS).map(|row| sample(row % 2, row / 2));
    let table = vec![
        column(
            "at",
            Cells::Instants(
                (0..2 * TICKS as i64).map(|row| 1_770_000_000_000_000_000 + row / 2 * 40).collect(),
            ),
        ),
        column("name", Cells::Texts(rows().map(|(name, _)| name).collect())),
        column("value", Cells::Numbers(rows().map(|(_, value)| value.into()).collect())),
    ];
    assert_both(&Logs::read([Source::Table("frame".into(), table)], &request("")).unwrap(), TICKS, 4e-8, "");
}

/// Two sensors that move little, far from each other.
fn calm(sensor: usize, tick: usize) -> f32 {
    100.0 * sensor as f32 + level(tick)
}

#[test]
fn a_label_beside_several_samples_drops_none() {
    for (header, labels) in [
        ("device,state,flow", ["pump"; 2]),
        ("station,value,flow", ["north"; 2]),
        ("valve,level,flow", ["open", "closed"]),
    ] {
        let row = |row: usize| format!("{row},{},{},{}", labels[row % 2], level(row), flow(row));
        let text = format!("time,{header}\n{}", lines(TICKS, row));
        assert_both(&read(&text), TICKS, 1.0, &text);
    }
    let row = |row: usize| format!("{},{},{},{}", row / 2, ["a", "b"][row % 2], level(row), flow(row));
    assert_eq!(
        read(&format!("time,name,value,flow\n{}", lines(8, row))).names,
        ["a", "a flow", "b", "b flow"]
    );
}

#[test]
fn sensors_with_no_telling_label_are_not_mixed() {
    let rows = lines(2 * TICKS, |row| format!("{},{},{}", row as f32 / 2.0, row % 2, calm(row % 2, row / 2)));
    let expected = [(0..2 * TICKS).map(|row| calm(row % 2, row / 2)).collect::<Vec<_>>()];
    assert_eq!(values(&read(&format!("time,ch,volt\n{rows}"))), expected);
    assert_eq!(values(&read_as_advised(&format!("time,k,volt\n{rows}"), "--name-column k")), expected);
    let sensor = |row: usize| usize::from(row % 8 == 7);
    let rows =
        lines(64, |row| format!("{row},{},{}", ["acc", "baro"][sensor(row)], calm(10 * sensor(row), row)));
    assert_eq!(read(&format!("time,type,value\n{rows}")).names, ["acc", "baro"]);
}

#[test]
fn each_row_is_in_its_own_unit() {
    for text in [
        "time,name,value,unit\n0,p,1.5,kW\n0,u,2,V\n1,p,500,W\n1,u,3,V\n",
        "time,name,value\n0,p,1.5 kW\n0,u,2 V\n1,p,500 W\n1,u,3 V\n",
        "time,p,unit,u,unit\n0,1.5,kW,2,V\n1,500,W,3,V\n",
    ] {
        let logs = read(text);
        assert_eq!(values(&logs), [[1.5, 2.0, 0.5, 3.0]], "{text}");
        assert_eq!(logs.units, ["kW", "V"]);
    }
    assert_eq!(
        read_as_advised("time,u,unit\n0,1,V\n0,2,A\n1,3,V\n1,4,A\n", "--name-column unit").names,
        ["V", "A"]
    );
}

#[test]
fn a_duration_that_is_measured_is_a_channel() {
    let rising = |row: usize| row as f32 / 4.0;
    for (header, own) in [("heater on time (s)", rising as fn(usize) -> f32), ("elapsed", level)] {
        let rows = lines(TICKS, |row| format!("{row},{},{},{}", level(row), own(row), flow(row)));
        let expected: Vec<_> = (0..TICKS).flat_map(|row| [level(row), own(row), flow(row)]).collect();
        assert_eq!(values(&read(&format!("time (s),level,{header},flow\n{rows}"))), [expected]);
    }
}
