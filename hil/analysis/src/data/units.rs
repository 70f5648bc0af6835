//! Units of measurement, as far as telling them from names and scaling their prefixes needs.

use super::time::duration;

/// Those that take a prefix.
const METRIC: [&str; 29] = [
    "s", "Hz", "V", "A", "W", "Wh", "Ah", "VA", "var", "J", "K", "m", "g", "N", "Nm", "Pa", "bar", "l", "L",
    "T", "F", "H", "Ω", "Ohm", "rad", "B", "S", "Sa", "eV",
];
/// In lower case.
const OTHERS: [&str; 46] = [
    "-", "%", "‰", "volt", "volts", "amp", "amps", "ampere", "watt", "watts", "hertz", "ohm", "ohms", "vdc",
    "vac", "adc", "deg", "degree", "degrees", "degc", "degf", "deg c", "deg f", "c", "celsius", "kelvin",
    "℃", "rpm", "psi", "hpa", "db", "dbm", "ppm", "ppb", "lux", "mph", "kph", "ft", "lb", "meters",
    "percent", "counts", "%rh", "a.u.", "gpm", "lpm",
];
const PREFIXES: [(&str, f64); 14] = [
    ("", 1.0),
    ("p", 1e-12),
    ("n", 1e-9),
    ("u", 1e-6),
    ("µ", 1e-6),
    ("μ", 1e-6),
    ("m", 1e-3),
    ("c", 1e-2),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
];

/// Splits `kW` into 1,000 and `W`. A unit with no known prefix is its own base.
pub fn split_prefix(unit: &str) -> (f64, &str) {
    let is_metric = |base: &&str| base.split(['/', '*', '·']).next().is_some_and(|it| METRIC.contains(&it));
    let metric = PREFIXES
        .iter()
        .find_map(|&(prefix, scale)| Some((scale, unit.strip_prefix(prefix).filter(is_metric)?)));
    metric.or_else(|| Some((duration::unit_s(unit)?, "s"))).unwrap_or((1.0, unit))
}

pub fn is_known(unit: &str) -> bool {
    let is_factor = |factor: &str| {
        let bare = factor.trim_end_matches(['2', '3', '²', '³']).trim_end_matches('^');
        METRIC.contains(&split_prefix(bare).1)
            || bare.starts_with(['°', char::REPLACEMENT_CHARACTER])
            || OTHERS.iter().any(|known| bare.eq_ignore_ascii_case(known))
    };
    unit.split(['/', '*', '·']).all(is_factor)
}
