//! The unit of times that are numbers. Where a file does not state it, seconds are taken only if they are plausible.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::{
    duration::{DAY_S, as_option, show_duration},
    names,
    steps::{Steps, between},
};
use crate::data::{
    Request,
    field::Field,
    names::{plain, split_unit},
    table::Table,
};

/// The seconds since 1970 of the years 1980 to 2100.
const EPOCH_S: Range<f64> = 3.2e8..4.1e9;
/// A count from a device's start passes for a date before this year, 2010, within minutes or days.
const RECENT_S: f64 = 1.262e9;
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
/// The first digits of the steps at which fast instruments sample.
const ROUND_DIGITS: [f64; 8] = [1.0, 1.25, 2.0, 2.5, 4.0, 5.0, 8.0, 10.0];
/// Windows and .NET count in 100 ns, and their dates are larger than this.
const LEAST_WINDOWS_DATE: f64 = 1e17;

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

/// Whether a step is whole seconds as a part of a day, and an odd one as a part of a second.
fn is_part_of_day(step: f64) -> bool {
    let (step_s, digits) = (step * DAY_S, step / 10f64.powf(step.log10().floor()));
    step_s < 1801.0
        && (step_s / step_s.round() - 1.0).abs() < 0.002
        && !ROUND_DIGITS.iter().any(|&round| (digits / round - 1.0).abs() < 0.003)
}

/// The unit of a count from 1970, if its size shows one.
fn dated_unit_s(steps: &Steps) -> Option<f64> {
    let unit_s = epoch_unit_s(steps.first)?;
    // Records of earlier years start on a whole minute.
    let is_dated =
        steps.first * unit_s >= RECENT_S || (unit_s >= 1e-3 && steps.first % (60.0 / unit_s).round() == 0.0);
    // No logger that counts from 1970 in ms takes a row an hour or less; one that counts ns from its start does.
    let is_plausible = |step_s: f64| step_s < 1000.0 || is_round(step_s) || step_s % DAY_S == 0.0;
    (is_dated && steps.usual.is_none_or(|step| is_plausible(step * unit_s))).then_some(unit_s)
}

/// The seconds in one unit of a column of numbers.
pub fn of(table: &Table, field: &Field, request: &Request) -> Result<f64> {
    let (header, steps) = (&field.header, Steps::of(field.numbers()));
    let (name, stated) = split_unit(header);
    let mentioned_s = || names::mentioned_unit_s(if stated.is_empty() { name } else { stated });
    if let Some(unit_s) = names::stated_unit_s(header).or_else(mentioned_s) {
        return Ok(unit_s);
    }
    ensure!(
        stated.is_empty() || names::hints(stated),
        "`{stated}` in `{header}` is not a known unit of time; give --time-unit, or say --time-column none"
    );
    let (first, step) = (steps.first, steps.usual);
    let fitting = |period_s: Option<f64>| {
        let fits = |unit_s: &f64| step.zip(period_s).is_some_and(|(step, it)| is_near(step * unit_s, it));
        [1.0, 1e-3, 1e-6, 1e-9, 60.0, 3600.0, DAY_S].into_iter().find(fits)
    };
    if let Some(unit_s) = fitting(request.sample_period_s).or_else(|| dated_unit_s(&steps)) {
        return Ok(unit_s);
    }
    let has_wide_steps = steps.are_whole && step > Some(1.5);
    if let Some(unit_s) = table.claimed_unit_s.or(fitting(table.period_s)) {
        // A stated rate may be the converter's, whose samples were then averaged to one a second.
        let unit = as_option(unit_s, 1e-3).replacen('1', "", 1);
        let doubt = format!("a setting implies that `{header}` is in {unit}");
        ensure!(
            unit_s == 1.0 || (has_wide_steps && fitting(table.period_s) == Some(unit_s)),
            "{doubt}, but it could be in seconds; say --time-unit {unit} or --time-unit s"
        );
        if unit_s != 1.0 {
            table.warn(format!("{doubt}; if it is in seconds, say --time-unit s"));
        }
        return Ok(unit_s);
    }
    let is_of_dates = plain(name).starts_with("date") || names::is_of_a_day(header);
    let counts_days = DAY_NUMBERS.iter().any(|days| days.contains(&first))
        && (is_of_dates
            || plain(name) == "timestamp" && !steps.are_whole
            || {
                step.is_some_and(|step| is_round(step * DAY_S) && (step < 1.0 || plain(name) == "timestamp"))
            }
            || step.is_some_and(is_part_of_day));
    let is_time_of_day = (0.01..1.0).contains(&first)
        && step.is_some_and(|it| is_part_of_day(it) && is_round(it * DAY_S) && it < 0.008);
    ensure!(
        !counts_days && !is_time_of_day,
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
    let is_large = first.abs() >= LARGE_COUNT && has_wide_steps;
    let is_odd = steps.are_whole && step > 60.0 && !is_round(step) && step % DAY_S != 0.0;
    if first.abs() >= MAX_SECONDS || is_large || is_odd {
        let widest = if first < LEAST_WINDOWS_DATE { (1e-3, "ms") } else { (1e-7, "100ns") };
        let choices = [widest, (1e-6, "us"), (1e-9, "ns"), (1.0, "s")].map(|(unit_s, unit)| {
            format!("--time-unit {unit} for a step of {}", show_duration(step * unit_s))
        });
        bail!(
            "`{header}` starts at {first} and rises by {step:.0}, which is implausible for seconds; say {}",
            choices.join(", or ")
        );
    }
    if has_wide_steps {
        table.warn(format!(
            "`{header}` has no unit, and its step of {step:.0} is taken for seconds; if it is not, give --time-unit"
        ));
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
