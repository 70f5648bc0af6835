//! The unit of times that are numbers. Where a file does not state it, seconds are taken only if they are plausible.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::{
    duration::{DAY_S, show_duration},
    names,
    steps::{Steps, between},
};
use crate::data::{
    field::Field,
    names::{plain, split_unit},
};

/// The seconds since 1970 of the years 1980 to 2100.
const EPOCH_S: Range<f64> = 3.2e8..4.1e9;
/// A count from a device's start that is this large has run for twelve days, if it is of seconds.
const LARGE_COUNT: f64 = 1e6;
/// In seconds this is the year 5138.
const MAX_SECONDS: f64 = 1e11;
/// The day numbers of 1970 to 2099 in spreadsheets, in MATLAB, and as Julian dates.
const DAY_NUMBERS: [Range<f64>; 3] = [25_569.0..73_051.0, 719_529.0..767_011.0, 2_440_587.0..2_488_070.0];
/// The steps at which loggers are set to sample, in seconds.
const ROUND_STEPS_S: [f64; 24] = [
    0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 15.0, 20.0, 30.0, 60.0, 120.0, 180.0, 300.0, 600.0, 900.0, 1200.0,
    1800.0, 3600.0, 7200.0, 10_800.0, 21_600.0, 43_200.0, DAY_S,
];
const SMALL_UNITS: [(f64, &str); 3] = [(1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")];

/// The unit in which `first` is a moment of our age, counted from 1970.
pub fn epoch_unit_s(first: f64) -> Option<f64> {
    [1.0, 1e-3, 1e-6, 1e-9].into_iter().find(|unit_s| EPOCH_S.contains(&(first * unit_s)))
}

fn is_near(value: f64, other: f64) -> bool {
    (value / other - 1.0).abs() < 0.02
}

fn is_round(step_s: f64) -> bool {
    ROUND_STEPS_S.iter().any(|&round_s| is_near(step_s, round_s))
}

/// The seconds in one unit of a column of numbers. `period_s` is a step that the file or the user states.
pub fn of(field: &Field, period_s: Option<f64>) -> Result<f64> {
    let (header, steps) = (&field.header, Steps::of(field.numbers()));
    let (name, stated) = split_unit(header);
    if let Some(unit_s) = names::stated_unit_s(header) {
        return Ok(unit_s);
    }
    ensure!(
        stated.is_empty() || names::hints(stated),
        "`{stated}` in `{header}` is not a known unit of time; give --time-unit, or say --time-column none"
    );
    let (first, step) = (steps.first, steps.usual);
    let fits_period = |unit_s: &f64| step.zip(period_s).is_some_and(|(step, it)| is_near(step * unit_s, it));
    if let Some(unit_s) = [1.0, 1e-3, 1e-6, 1e-9, 60.0, 3600.0, DAY_S].into_iter().find(fits_period) {
        return Ok(unit_s);
    }
    // No logger that counts from 1970 in ms takes a row an hour or less; one that counts ns from its start does.
    let epoch_s = epoch_unit_s(first);
    let is_plausible = |step_s: f64| step_s < 1000.0 || is_round(step_s) || step_s % DAY_S == 0.0;
    let is_from_start = |step_s: f64| steps.are_whole && step_s > 60.0 && !is_round(step_s);
    match (epoch_s, step) {
        (Some(unit_s), None) => return Ok(unit_s),
        (Some(unit_s), Some(step)) if is_plausible(step * unit_s) => return Ok(unit_s),
        _ => {}
    }
    let is_of_dates = plain(name).starts_with("date") || names::is_of_a_day(header);
    let counts_days = DAY_NUMBERS.iter().any(|days| days.contains(&first))
        && (is_of_dates || plain(name) == "timestamp" && !steps.are_whole || {
            step.is_some_and(|step| is_round(step * DAY_S) && (step < 1.0 || plain(name) == "timestamp"))
        });
    ensure!(
        !counts_days,
        "`{header}` starts at {first}, which could count days, as a spreadsheet does; say --time-unit d, or s"
    );
    ensure!(
        !is_of_dates,
        "`{header}` starts at {first}, which could spell a date; give --time-format or --time-unit"
    );
    let spells_clock = |digits: &&str| spells_clock(field, if *digits == "%H%M" { 1 } else { 2 });
    if let Some(format) = ["%H%M", "%H%M%S"].into_iter().find(spells_clock) {
        bail!(
            "`{header}` skips from 59 to 100, as a clock does; say --time-format {format}, or --time-unit s"
        );
    }
    let step = step.unwrap_or(1.0);
    let is_large = first.abs() >= LARGE_COUNT && steps.are_whole && step > 1.0 && epoch_s.is_none();
    if first.abs() >= MAX_SECONDS || is_large || (is_from_start(step) && step % DAY_S != 0.0) {
        // Counters are mostly of ms while they are small, and of a unit that gives a step of milliseconds after that.
        let is_likely =
            |(unit_s, _): &(f64, &str)| step * unit_s < if first < LARGE_COUNT { 100.0 } else { 2.0 };
        let (unit_s, likely) = SMALL_UNITS.into_iter().find(is_likely).unwrap_or(SMALL_UNITS[2]);
        bail!(
            "`{header}` starts at {first} and rises by {step:.0}, which is implausible for seconds; give its unit, as \
             in --time-unit {likely} for a step of {}",
            show_duration(step * unit_s)
        );
    }
    Ok(1.0)
}

/// Whether numbers are a clock's digits with no colons, of which `pairs` follow the hours.
pub fn spells_clock(field: &Field, pairs: i32) -> bool {
    let values: Vec<_> = field.numbers().take(4096).collect();
    let is_clock = |value: &f64| {
        (0.0..=24.0 * 100f64.powi(pairs)).contains(value)
            && (0..pairs).all(|at| value / 100f64.powi(at) % 100.0 < 60.0)
    };
    let step = Steps::of(values.iter().copied()).usual.unwrap_or(f64::NAN);
    values.iter().all(is_clock)
        && between(&values).any(|apart| [40.0, 4000.0].iter().any(|it| is_near(apart, step + it)))
}
