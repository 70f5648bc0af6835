//! A thread that holds the engine, so that a plan may take many periods while the loop plays on. The worker has
//! ordinary priority, so the tick only ever takes from it what it has already finished.

use std::{
    collections::VecDeque,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, Sender, bounded};

use crate::{
    controller::{Job, Runner, Sampler, Work},
    graph::{BufferId, tick::buffer},
};

const OUTPUTS: [BufferId; 3] = [buffer::RESULT, buffer::READOUT, buffer::SAVED];
/// For an abandoned job that still runs, an episode's first draw, and a plan.
const PARCELS: usize = 3;

/// Goes to the worker with each job and comes back with its outcome, so neither thread allocates or locks.
struct Parcel {
    input: Vec<f32>,
    outputs: [Vec<f32>; 3],
    outcome: Result<()>,
}

pub struct Worker {
    jobs: Sender<(Job, Parcel)>,
    /// The worker's end of `jobs`, for taking back those that it has not started.
    unstarted: Receiver<(Job, Parcel)>,
    returns: Receiver<Parcel>,
    /// Counts a job once its parcel has been sent back. The channel says so a moment earlier, and a real-time thread
    /// that then spun on it could keep the worker from finishing.
    returned: Arc<AtomicU64>,
    /// The jobs that were handed over; and how many of the first are collected, and how many abandoned.
    started: u64,
    collected: u64,
    abandoned: u64,
    /// The parcels that are not away, with the newest outputs last.
    home: VecDeque<Parcel>,
    /// The first error of the jobs that were collected since the last `finish`.
    outcome: Result<()>,
}

impl Worker {
    /// `build` runs on the new thread, since an engine's caches and pools belong to the one that made it.
    /// `input_values` is the size of the context.
    pub fn spawn<T: Send + 'static>(
        input_values: usize,
        build: impl FnOnce() -> Result<(Sampler, T)> + Send + 'static,
    ) -> Result<(Self, T)> {
        let ((jobs, waiting), (done, returns), (ready, built)) =
            (bounded(PARCELS), bounded(PARCELS), bounded(1));
        let (returned, unstarted) = (Arc::new(AtomicU64::new(0)), waiting.clone());
        let count = returned.clone();
        thread::Builder::new().name("sbfm-plan".into()).spawn(move || match build() {
            Ok((sampler, extra)) => {
                for _ in 0..PARCELS {
                    let outputs = OUTPUTS.map(|buffer| sampler.output(buffer).to_vec());
                    // Not zeros, which the system may leave unmapped until the tick writes to them.
                    drop(done.send(Parcel { input: vec![f32::NAN; input_values], outputs, outcome: Ok(()) }));
                }
                drop(ready.send(Ok(extra)));
                serve(sampler, &waiting, &done, &count);
            }
            Err(error) => drop(ready.send(Err(error))),
        })?;
        let home = returns.iter().take(PARCELS).collect();
        let extra = built.recv().map_err(|_| anyhow!("the worker panicked"))??;
        let (started, collected, abandoned, outcome) = (0, 0, 0, Ok(()));
        Ok((Self { jobs, unstarted, returns, returned, started, collected, abandoned, home, outcome }, extra))
    }

    /// Takes the parcels of the first `jobs` home. It waits for those that have not been returned.
    fn collect(&mut self, jobs: u64) {
        while self.collected < jobs {
            self.collected += 1;
            let outcome =
                self.returns.recv().map_err(|_| anyhow!("its thread has gone")).and_then(|mut parcel| {
                    let outcome = std::mem::replace(&mut parcel.outcome, Ok(()));
                    self.home.push_back(parcel);
                    outcome
                });
            if self.collected > self.abandoned && self.outcome.is_ok() {
                self.outcome = outcome;
            }
        }
    }
}

fn serve(mut sampler: Sampler, jobs: &Receiver<(Job, Parcel)>, done: &Sender<Parcel>, returned: &AtomicU64) {
    for (job, mut parcel) in jobs {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            sampler.start(job, &parcel.input);
            sampler.finish()?;
            // The particles come back with every job, so that a keyframe never has to ask for them.
            sampler.save(Job { work: Work::Save, shift_ticks: 0, poisoned: false, ..job })?;
            for (copy, buffer) in parcel.outputs.iter_mut().zip(OUTPUTS) {
                copy.clear();
                copy.extend_from_slice(sampler.output(buffer));
            }
            Ok(())
        }));
        parcel.outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked")));
        drop(done.send(parcel));
        returned.fetch_add(1, Ordering::Release);
    }
}

impl Runner for Worker {
    fn start(&mut self, job: Job, input: &[f32]) {
        self.collect(self.returned.load(Ordering::Acquire));
        let Some(mut parcel) = self.home.pop_front() else {
            self.outcome = Err(anyhow!("its thread has gone"));
            return;
        };
        parcel.input.clear();
        parcel.input.extend_from_slice(input);
        self.started += 1;
        drop(self.jobs.send((job, parcel)));
    }

    fn is_busy(&self) -> bool {
        self.returned.load(Ordering::Acquire) < self.started
    }

    fn finish(&mut self) -> Result<()> {
        self.collect(self.started);
        std::mem::replace(&mut self.outcome, Ok(()))
    }

    fn leave(&mut self) -> Result<()> {
        Ok(())
    }

    fn abandon(&mut self) {
        for (_, parcel) in self.unstarted.try_iter() {
            self.started -= 1;
            self.home.push_front(parcel);
        }
        (self.abandoned, self.outcome) = (self.started, Ok(()));
    }

    fn save(&mut self, _: Job) -> Result<()> {
        self.finish()
    }

    fn output(&self, buffer: BufferId) -> &[f32] {
        let index = OUTPUTS.iter().position(|&output| output == buffer);
        self.home.back().zip(index).map_or(&[], |(parcel, index)| &parcel.outputs[index])
    }
}
