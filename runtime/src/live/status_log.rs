//! Tells the operator of states and faults, in at most two lines a second.

use std::{collections::BTreeMap, sync::Arc};

use sbfm_wire::SafeReason;

use crate::{
    counters::Counters,
    journal::{Event, Record, State},
    recording::Listener,
};

pub struct StatusLog {
    counters: Arc<Counters>,
    told: BTreeMap<&'static str, u64>,
    state: State,
    /// The last fault that led to the safe output, until it has been told.
    safe: Option<SafeReason>,
    ran: bool,
    last_line: String,
}

impl StatusLog {
    pub fn new(counters: Arc<Counters>) -> Self {
        Self {
            told: counters.totals(),
            counters,
            state: State::Starting,
            safe: None,
            ran: false,
            last_line: String::new(),
        }
    }
}

impl Listener for StatusLog {
    fn hear(&mut self, record: &Record) {
        match record.event {
            Event::State { state } => (self.state, self.ran) = (state, self.ran || state == State::Running),
            Event::Safe { reason } if reason != SafeReason::EpisodeOver => self.safe = Some(reason),
            _ => {}
        }
    }

    fn each_second(&mut self) {
        // Short episodes flip between these many times a second.
        let state = if std::mem::take(&mut self.ran) && self.state == State::Armed {
            State::Running
        } else {
            self.state
        };
        let line = match self.safe.take() {
            Some(reason) if state == State::Safe => format!("state: Safe ({reason:?})"),
            Some(reason) => format!("state: {state:?}, after Safe ({reason:?})"),
            None => format!("state: {state:?}"),
        };
        if !self.last_line.starts_with(&line) {
            log::info!("{line}");
            self.last_line = line;
        }
        let totals = self.counters.totals();
        let news = totals.iter().filter(|&(name, total)| *total > self.told[name]);
        let news: Vec<_> = news
            .map(|(name, total)| format!("{} {}", total - self.told[name], name.replace('_', " ")))
            .collect();
        if !news.is_empty() {
            log::warn!("{}", news.join(", "));
        }
        self.told = totals;
    }
}
