//! Times on a wall clock, which is put forward in spring and back in autumn.

use anyhow::{Result, bail};
use jiff::{
    Timestamp,
    tz::{AmbiguousOffset, Offset, TimeZone},
};

use super::steps::{self, between};

/// One zone for each of the common rules of daylight saving, to name in a message.
const ZONES: [&str; 7] = [
    "Europe/Berlin",
    "Europe/London",
    "Europe/Athens",
    "America/New_York",
    "Australia/Sydney",
    "Pacific/Auckland",
    "America/Santiago",
];
const HOUR_S: f64 = 3600.0;

/// The offsets that a zone may have at a wall clock's time: two in the hour that repeats, and none in the one that
/// is skipped.
fn offsets_s(zone: &TimeZone, local_s: f64) -> Option<[f64; 2]> {
    let clock = Offset::UTC.to_datetime(Timestamp::from_second(local_s.floor() as i64).ok()?);
    match zone.to_ambiguous_timestamp(clock).offset() {
        AmbiguousOffset::Unambiguous { offset } => Some([offset; 2]),
        AmbiguousOffset::Fold { before, after } => Some([before, after]),
        AmbiguousOffset::Gap { .. } => None,
    }
    .map(|offsets| offsets.map(|offset| offset.seconds().into()))
}

/// Turns one sensor's wall-clock times, counted from `origin_s`, into UTC. A time in the hour that repeats is the
/// earlier of its two, unless the rows have passed that.
pub fn to_utc(
    times_s: &mut [f64],
    origin_s: f64,
    zone: &TimeZone,
    place: impl Fn(usize) -> String,
) -> Result<()> {
    // Rows may share a time, and are then not yet in the repeat.
    let may_share = steps::usual(between(times_s)).is_none_or(|step_s| step_s < HOUR_S / 2.0);
    let mut last_s = f64::MIN;
    for (at, time_s) in times_s.iter_mut().enumerate() {
        let Some([earlier_s, later_s]) =
            offsets_s(zone, origin_s + *time_s).map(|both| both.map(|it| *time_s - it))
        else {
            let name = zone.iana_name().unwrap_or_default();
            bail!(
                "{} has a time that the clocks of {name} skipped; give its own --time-zone, or UTC",
                place(at)
            );
        };
        *time_s = if earlier_s > last_s || (may_share && earlier_s == last_s) { earlier_s } else { later_s };
        last_s = *time_s;
    }
    Ok(())
}

/// Refuses wall-clock times of no stated zone that jump by an hour just when some country's clocks do.
pub fn require_no_change(times_s: &[f64], origin_s: f64, place: impl Fn(usize) -> String) -> Result<()> {
    let Some(step_s) = steps::usual(between(times_s)) else { return Ok(()) };
    let slack_s = (step_s / 2.0).clamp(60.0, HOUR_S / 2.0);
    for (at, apart_s) in between(times_s).enumerate() {
        if ((apart_s - step_s).abs() - HOUR_S).abs() >= slack_s {
            continue;
        }
        let explains = |name: &&str| {
            let offsets = |at: usize| offsets_s(&TimeZone::get(name).ok()?, origin_s + times_s[at]);
            let both = offsets(at).zip(offsets(at + 1));
            both.is_some_and(|([before, _], [_, after])| {
                (apart_s - (after - before) - step_s).abs() < slack_s
            })
        };
        if let Some(zone) = ZONES.into_iter().find(explains) {
            bail!(
                "at {} the time jumps by an hour, as clocks do at a daylight-saving change; give the log's zone, as \
                 in --time-zone {zone}, or UTC if its clock never changes",
                place(at + 1)
            );
        }
    }
    Ok(())
}
