//! The thread that speaks for a running loop: to `sbfm status`, to a terminal and to systemd. The tick only
//! stores a few numbers for it, and never waits for it.

use std::{
    collections::BTreeMap,
    io::Write,
    os::{fd::AsFd, unix::net::UnixListener},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use anyhow::{Context, Result};
use rustix::event::PollFlags;
use sbfm_core::{
    adaptation::Standing,
    clock::Clock,
    counters::Counters,
    math::timing::PercentilesUs,
    protocol::{Gate, Tally},
    spec::config::NS_PER_MS,
    tick::journal::State,
};
use sd_notify::NotifyState;

use super::status::Status;
use crate::{clock::Monotonic, link, notices, socket};

const REFRESH_NS: u64 = 250 * NS_PER_MS;

/// A function that shows a running loop's status.
pub type ShowStatus = Box<dyn FnMut(&Status) + Send>;

/// What the loop's threads leave for the monitor.
#[derive(Default)]
pub(super) struct Progress {
    rounds: AtomicU64,
    episodes: AtomicU64,
    ticks: AtomicU64,
    missed: AtomicU64,
    longest_miss_run: AtomicU64,
    particles: AtomicUsize,
    /// The other way: the last request, for the tick thread.
    pub wanted_particles: AtomicUsize,
    /// From the recorder's thread.
    pub last_second: Mutex<(State, Option<PercentilesUs>)>,
    pub standings: Mutex<BTreeMap<String, Standing>>,
    pub ended: AtomicBool,
}

impl Progress {
    pub fn standings(&self) -> BTreeMap<String, Standing> {
        self.standings.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// For the tick thread, each time that it goes round, whether or not a bench is there.
    pub fn went_round(&self, tally: &Tally) {
        self.rounds.store(self.rounds.load(Relaxed) + 1, Relaxed);
        self.episodes.store(tally.episodes, Relaxed);
        self.particles.store(tally.particles, Relaxed);
        self.ticks.store(tally.ticks, Relaxed);
        self.missed.store(tally.misses.missed, Relaxed);
        self.longest_miss_run.store(tally.misses.longest_miss_run, Relaxed);
    }
}

pub(super) struct Monitor {
    /// With the fields that never change.
    pub status: Status,
    pub progress: Arc<Progress>,
    pub gate: Arc<Gate>,
    pub counters: Arc<Counters>,
    pub give_up_ns: u64,
    pub show: Option<Arc<Mutex<ShowStatus>>>,
}

impl Monitor {
    /// It runs until the progress has `ended`.
    pub fn start(self) -> Result<()> {
        let listener =
            socket::listen(socket::STATUS_SERVICE).context("cannot open the socket for `sbfm status`")?;
        notify(&[NotifyState::Ready]);
        thread::Builder::new().name("sbfm-status".into()).spawn(move || self.run(&listener))?;
        Ok(())
    }

    fn run(mut self, listener: &UnixListener) {
        let start_ns = Monotonic.now_ns();
        let (mut rounds, mut moved_ns, mut refresh_ns) = (0, start_ns, start_ns);
        while !self.progress.ended.load(Relaxed) {
            let now_ns = Monotonic.now_ns();
            let has_moved = rounds != self.progress.rounds.load(Relaxed);
            if has_moved {
                (rounds, moved_ns) = (self.progress.rounds.load(Relaxed), now_ns);
            }
            self.status.uptime_s = (now_ns - start_ns) as f64 / 1e9;
            self.status.stalled = now_ns - moved_ns > self.give_up_ns + REFRESH_NS;
            self.read_progress();
            if let Ok((mut asker, _)) = listener.accept() {
                // The answer fits the socket's buffer, so an asker that does not read holds up nobody.
                drop(asker.write_all(&serde_json::to_vec(&self.status).unwrap_or_default()));
            }
            if now_ns >= refresh_ns {
                refresh_ns = now_ns + REFRESH_NS;
                self.tell();
            }
            link::wait(listener.as_fd(), PollFlags::IN, refresh_ns);
        }
    }

    fn read_progress(&mut self) {
        let Self { status, progress, .. } = self;
        (status.state, status.latency_us) =
            *progress.last_second.lock().unwrap_or_else(PoisonError::into_inner);
        status.channels = progress.standings();
        status.armed = self.gate.is_armed();
        status.episodes = progress.episodes.load(Relaxed);
        status.particles = progress.particles.load(Relaxed);
        status.ticks = progress.ticks.load(Relaxed);
        status.missed = progress.missed.load(Relaxed);
        status.longest_miss_run = progress.longest_miss_run.load(Relaxed);
        status.counters =
            self.counters.totals().into_iter().map(|(name, total)| (name.into(), total)).collect();
    }

    fn tell(&mut self) {
        let line = self.status.to_string();
        let states = [NotifyState::Status(&line), NotifyState::Watchdog];
        notify(&states[..if self.status.stalled { 1 } else { 2 }]);
        if let Some(show) = self.show.clone() {
            let status = self.status.clone();
            notices::later(move || show.lock().unwrap_or_else(PoisonError::into_inner)(&status));
        }
    }
}

/// Does nothing outside systemd.
fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        log::debug!("systemd was not told: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_stalled_only_while_it_does_not_go_round() {
        let (progress, (sender, stalled)) = (Arc::new(Progress::default()), crossbeam_channel::unbounded());
        let monitor = Monitor {
            status: Status::default(),
            progress: progress.clone(),
            gate: Arc::default(),
            counters: Arc::default(),
            give_up_ns: 100 * NS_PER_MS,
            show: Some(Arc::new(Mutex::new(Box::new(move |status| _ = sender.send(status.stalled))))),
        };
        monitor.start().unwrap();
        let shown = || (0..200).map(|_| stalled.recv_timeout(std::time::Duration::from_secs(60)).unwrap());
        assert!(shown().any(|stalled| stalled));
        assert!(shown().any(|stalled| {
            progress.went_round(&Tally::default());
            !stalled
        }));
        progress.ended.store(true, Relaxed);
    }
}
