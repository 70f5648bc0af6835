//! What a file says about its samples in settings above or beside them, such as `Sample Interval, 1e-5`.

use super::lines::Line;
use crate::data::{
    names::{plain, split_unit},
    numbers,
    time::duration,
    units,
};

/// The ends of the names of settings that give the step, and of those that give its inverse.
const STEPS: [&str; 10] = [
    "increment",
    "deltax",
    "deltat",
    "sampleinterval",
    "samplinginterval",
    "sampleperiod",
    "samplingperiod",
    "timestep",
    "loginterval",
    "logginginterval",
];
const RATES: [&str; 6] =
    ["samplerate", "samplingrate", "samplefrequency", "samplingfrequency", "updaterate", "scanrate"];

/// The step between rows that the first such setting gives. A setting's value follows its name in the same cell or
/// in the next, or stands beneath it.
pub fn period_s(lines: &[Line]) -> Option<f64> {
    lines.iter().enumerate().find_map(|(at, line)| {
        let whole = line.cells().take(8).collect::<Vec<_>>().join(" ");
        let spelled = whole.split_once([':', '=']).and_then(|(name, value)| {
            setting(name, value.trim(), "").or_else(|| setting(name, value.split_whitespace().next()?, ""))
        });
        let in_cells = || {
            line.cells().enumerate().find_map(|(column, name)| {
                let (name, value) = name.split_once([':', '=']).unwrap_or((name, ""));
                let beneath = lines.get(at + 1).map_or("", |below| below.cell(column));
                setting(name, value.trim(), "")
                    .or_else(|| setting(name, line.cell(column + 1), line.cell(column + 2)))
                    .or_else(|| setting(name, beneath, ""))
            })
        };
        spelled.or_else(in_cells)
    })
}

fn setting(name: &str, value: &str, next: &str) -> Option<f64> {
    // A value may name its channel, as in `CH2:0.00005`.
    let value = value.rsplit(':').next()?.trim();
    let (number, own_unit) =
        numbers::quantity(value).filter(|(number, _)| number.is_normal() && *number > 0.0)?;
    let (name, stated_unit) = split_unit(name);
    let name = plain(name);
    let next = if units::is_known(next) { next } else { "" };
    let unit = [own_unit, stated_unit, next].into_iter().find(|unit| !unit.is_empty());
    let ends_with = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    if name == "fs" || ends_with(&RATES) {
        let (scale, base) = units::split_prefix(unit.unwrap_or("Hz"));
        ["hz", "s/s", "sa/s", "sps"].contains(&&*base.to_lowercase()).then(|| 1.0 / (number * scale))
    } else if (name == "dt" || ends_with(&STEPS)) && !name.starts_with(['y', 'v']) {
        // A whole number with no unit is as likely to be of minutes or milliseconds.
        let bare_s = value.contains(['.', ',', 'e', 'E']).then_some(1.0);
        unit.map_or(bare_s, duration::unit_s).map(|unit_s| number * unit_s)
    } else {
        None
    }
}
