//! Sums up each second: for the log in a few lines, and for the monitor.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError},
};

use sbfm_core::{
    counters::Counters,
    math::timing::Durations,
    tick::journal::{Event, Listener, Record, State},
};
use sbfm_wire::SafeReason;

use super::monitor::Progress;
use crate::{notices, setup::Setup};

pub(super) struct StatusLog {
    channels: Vec<String>,
    counters: Arc<Counters>,
    told: BTreeMap<&'static str, u64>,
    state: State,
    /// The last fault that led to the safe output, until it has been told.
    safe: Option<SafeReason>,
    ran: bool,
    last_line: String,
    latency: Option<Durations>,
    progress: Arc<Progress>,
}

impl StatusLog {
    pub fn new(setup: &Setup, counters: Arc<Counters>, progress: Arc<Progress>) -> Self {
        Self {
            channels: setup.manifest.observation.names.clone(),
            told: counters.totals(),
            counters,
            state: State::Starting,
            safe: None,
            ran: false,
            last_line: String::new(),
            latency: None,
            progress,
        }
    }
}

impl Listener for StatusLog {
    fn hear(&mut self, record: &Record) {
        match record.event {
            Event::State { state } => (self.state, self.ran) = (state, self.ran || state == State::Running),
            Event::Safe { reason, .. } if reason != SafeReason::EpisodeOver => self.safe = Some(reason),
            Event::Tick(tick) if tick.status.is_some() => {
                self.latency.get_or_insert_default().record((tick.react_us * 1e3) as u64)
            }
            Event::Standing { channel, standing } => {
                let name = self.channels[channel].clone();
                let mut standings = self.progress.standings.lock().unwrap_or_else(PoisonError::into_inner);
                match (
                    standings.insert(name.clone(), standing).is_some_and(|last| last.alarm),
                    standing.alarm,
                ) {
                    (false, true) => notices::later(move || log::warn!("`{name}`: {standing}")),
                    (true, false) => {
                        notices::later(move || log::info!("`{name}` has its skill again: {standing}"))
                    }
                    _ => {}
                }
            }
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
        let latency_us = self.latency.take().as_ref().map(Durations::percentiles_us);
        *self.progress.last_second.lock().unwrap_or_else(PoisonError::into_inner) = (state, latency_us);
        let line = match self.safe.take() {
            Some(reason) if state == State::Safe => format!("state: Safe ({reason:?})"),
            Some(reason) => format!("state: {state:?}, after Safe ({reason:?})"),
            None => format!("state: {state:?}"),
        };
        if !self.last_line.starts_with(&line) {
            self.last_line.clone_from(&line);
            notices::later(move || log::info!("{line}"));
        }
        let totals = self.counters.totals();
        let news = totals.iter().filter(|&(name, total)| *total > self.told[name]);
        let news: Vec<_> = news
            .map(|(name, total)| format!("{} {}", total - self.told[name], name.replace('_', " ")))
            .collect();
        if !news.is_empty() {
            notices::later(move || log::warn!("{}", news.join(", ")));
        }
        self.told = totals;
    }
}
