//! What a file says about its samples in settings above or beside them, such as `Sample Interval, 1e-5`.

use super::lines::Line;
use crate::data::{
    names::{plain, split_unit},
    numbers,
    time::duration,
    units,
};

/// The whole names of settings that give the step. A `Temperature increment` gives none.
const WHOLE_STEPS: [&str; 7] =
    ["dt", "tinc", "increment", "xincrement", "timeincrement", "interval", "hresolution"];
/// The ends of such names, and of those that give the step's inverse.
const STEPS: [&str; 12] = [
    "timeinterval",
    "scaninterval",
    "sampletime",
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

const TIME_UNITS: [&str; 4] = ["horizontalunit", "timeunit", "hunit", "xunit"];

/// The unit of time that a setting states, unless it is the second.
pub fn claimed_unit_s(lines: &[Line]) -> Option<f64> {
    let stated_s = |line: &Line| {
        let whole = line.cells().take(4).collect::<Vec<_>>().join(" ");
        let words: Vec<_> = whole.split([' ', ':', '=']).filter(|word| !word.is_empty()).take(5).collect();
        let is_name =
            |&count: &usize| TIME_UNITS.contains(&plain(&words[..count].concat()).trim_end_matches('s'));
        unit_s(words[(1..words.len()).find(is_name)?])
    };
    lines.iter().find_map(stated_s).filter(|&unit_s| unit_s != 1.0)
}

/// Oscilloscopes write `uS` and `mS`.
fn unit_s(unit: &str) -> Option<f64> {
    duration::unit_s(&unit.to_lowercase())
}

/// The step between rows that the first such setting gives. A setting's value follows its name in the same cell or
/// in the next, or stands beneath it.
pub fn period_s(lines: &[Line]) -> Option<f64> {
    lines.iter().enumerate().find_map(|(at, line)| {
        let whole = line.cells().take(8).collect::<Vec<_>>().join(" ");
        let spelled = whole.split_once([':', '=']).and_then(|(name, value)| {
            setting(name, &value.split_whitespace().take(2).collect::<Vec<_>>().join(" "), "")
        });
        let in_cells = || {
            line.cells().enumerate().find_map(|(column, name)| {
                let (name, value) = name.split_once([':', '=']).unwrap_or((name, ""));
                let beneath = lines.get(at + 1).map_or("", |below| below.cell(column));
                // The comma of `10,000 Hz` may have split the value.
                if !value.trim().is_empty() {
                    let is_split = value.trim().parse::<u32>().is_ok()
                        && numbers::starts_as_number(line.cell(column + 1));
                    return setting(name, value, line.cell(column + 1)).filter(|_| !is_split);
                }
                setting(name, line.cell(column + 1), line.cell(column + 2))
                    .or_else(|| setting(name, beneath, ""))
            })
        };
        spelled.or_else(in_cells)
    })
}

fn setting(name: &str, value: &str, next: &str) -> Option<f64> {
    let (name, stated_unit) = split_unit(name);
    let (name, value) = (plain(name), value.trim().trim_end_matches(['.', ',', ';']));
    let ends_with = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    let is_step = WHOLE_STEPS.contains(&&*name) || (ends_with(&STEPS) && !name.starts_with(['y', 'v']));
    if numbers::starts_as_number(value) && value.contains(':') {
        let parts: Vec<f64> = value.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        let step_s = parts.iter().fold(0.0, |sum, part| 60.0 * sum + part);
        return (is_step && name.ends_with("interval") && parts.len() == 3 && step_s.is_normal())
            .then_some(step_s.abs());
    }
    // A value may name its channel, as in `CH2:0.00005`.
    let value = value.rsplit(':').next()?.trim();
    let (number, own_unit) =
        numbers::quantity(value).filter(|(number, _)| number.is_normal() && *number > 0.0)?;
    // `10,000` could be either of two numbers.
    let numeral = numbers::split_quantity(value)?.0;
    if numeral.contains(',') && numbers::parse_with(numeral, '.').is_some_and(|other| other != number) {
        return None;
    }
    let next = if units::is_known(next) { next } else { "" };
    let unit = [own_unit, stated_unit, next].into_iter().find(|unit| !unit.is_empty());
    if name == "fs" || ends_with(&RATES) {
        let (scale, base) = units::split_prefix(unit.unwrap_or("Hz"));
        // Loggers call their step a rate too, as in `Sample rate: 10 sec`.
        let is_rate = ["hz", "s/s", "sa/s", "sps"].contains(&&*base.to_lowercase());
        if is_rate { Some(1.0 / (number * scale)) } else { (base == "s").then_some(number * scale) }
    } else if is_step {
        // A whole number with no unit is as likely to be of minutes or milliseconds.
        let bare_s = value.contains(['.', ',', 'e', 'E']).then_some(1.0);
        unit.map_or(bare_s, unit_s).map(|unit_s| number * unit_s)
    } else {
        None
    }
}
