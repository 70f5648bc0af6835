//! Tells the journal how each channel stands, and the bench which have lost their skill.

use sbfm_adaptation::{Adaptation, Standing};

use crate::{
    counters::Count,
    spec::{Spec, config::NS_PER_MS},
    tick::{journal::Event, outlet::Outlet},
};

/// Each channel's standing is told about this often, and within these numbers of ticks.
const INTERVAL_NS: u64 = 250 * NS_PER_MS;
const INTERVAL_TICKS: [u64; 2] = [64, 2048];

pub struct Standings {
    names: Vec<String>,
    interval_ticks: usize,
    /// The ticks so far, modulo the interval. It is also the first channel whose turn it is.
    turn: usize,
    alarms: Vec<usize>,
    /// The body of the Alarm frame, which is repeated from the first alarm on, since any one may be lost.
    text: String,
    has_had_alarm: bool,
}

impl Standings {
    pub fn new(spec: &Spec) -> Self {
        let names = spec.manifest.observation.names.clone();
        Self {
            interval_ticks: (INTERVAL_NS / spec.terms.period_ns()).clamp(INTERVAL_TICKS[0], INTERVAL_TICKS[1])
                as usize,
            turn: 0,
            alarms: Vec::with_capacity(names.len()),
            text: String::with_capacity(names.iter().map(|name| name.len() + 1).sum()),
            has_had_alarm: false,
            names,
        }
    }

    /// Call it after each tick's answer.
    pub fn tell(&mut self, adaptation: &Adaptation, outlet: &mut Outlet, tick: u32) {
        self.turn = (self.turn + 1) % self.interval_ticks;
        let has_changed = !adaptation.alarms().eq(self.alarms.iter().copied());
        for channel in (self.turn..self.names.len()).step_by(self.interval_ticks) {
            note(adaptation, channel, outlet);
        }
        if has_changed {
            let raised = adaptation.alarms().filter(|channel| !self.alarms.contains(channel)).count();
            outlet.counters.add(Count::Alarms, raised as u64);
            let cleared = self.alarms.drain(..).filter(|&channel| !adaptation.standing(channel).alarm);
            cleared.chain(adaptation.alarms()).for_each(|channel| note(adaptation, channel, outlet));
            self.alarms.extend(adaptation.alarms());
            self.text.clear();
            self.text.extend(self.alarms.iter().flat_map(|&channel| [&self.names[channel], "\n"]));
            self.has_had_alarm = true;
        }
        if has_changed || (self.has_had_alarm && self.turn == 0) {
            outlet.sound_alarm(tick, &self.text);
        }
    }
}

fn note(adaptation: &Adaptation, channel: usize, outlet: &mut Outlet) {
    let standing = adaptation.standing(channel);
    if standing != Standing::default() {
        outlet.note(Event::Standing { channel, standing });
    }
}
