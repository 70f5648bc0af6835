//! A thread that holds the engine, so that a plan may take many periods while the loop plays on.

use std::{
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
    controller::{Job, Runner, Sampler},
    graph::{BufferId, tick::buffer},
};

const OUTPUTS: [BufferId; 3] = [buffer::RESULT, buffer::READOUT, buffer::SAVED];

/// Goes to the worker with each job and comes back with its outcome, so neither thread allocates or locks.
struct Parcel {
    input: Vec<f32>,
    outputs: [Vec<f32>; 3],
    outcome: Result<()>,
}

pub struct Worker {
    jobs: Sender<(Job, Parcel)>,
    returns: Receiver<Parcel>,
    /// Counts a job once its parcel has been sent back. The channel says so a moment earlier, and a real-time thread
    /// that then spun on it could keep the worker from finishing.
    returned: Arc<AtomicU64>,
    started: u64,
    /// `None` while it is away.
    parcel: Option<Parcel>,
}

impl Worker {
    /// `build` runs on the new thread, since an engine's caches and pools belong to the one that made it.
    /// `input_values` is the size of the context.
    pub fn spawn<T: Send + 'static>(
        input_values: usize,
        build: impl FnOnce() -> Result<(Sampler, T)> + Send + 'static,
    ) -> Result<(Self, T)> {
        let ((jobs, waiting), (done, returns), (ready, built)) = (bounded(1), bounded(1), bounded(1));
        let returned = Arc::new(AtomicU64::new(0));
        let count = returned.clone();
        thread::Builder::new().name("sbfm-plan".into()).spawn(move || match build() {
            Ok((sampler, extra)) => {
                let outputs = OUTPUTS.map(|buffer| sampler.output(buffer).to_vec());
                // Not zeros, which the system may leave unmapped until the tick writes to them.
                let parcel = Parcel { input: vec![f32::NAN; input_values], outputs, outcome: Ok(()) };
                drop((done.send(parcel), ready.send(Ok(extra))));
                serve(sampler, &waiting, &done, &count);
            }
            Err(error) => drop(ready.send(Err(error))),
        })?;
        // Waiting here also gives the channel its list of waiters, which it allocates on first use.
        let parcel = returns.recv().ok();
        let extra = built.recv().map_err(|_| anyhow!("the worker panicked"))??;
        Ok((Self { jobs, returns, returned, started: 0, parcel }, extra))
    }
}

fn serve(mut sampler: Sampler, jobs: &Receiver<(Job, Parcel)>, done: &Sender<Parcel>, returned: &AtomicU64) {
    for (job, mut parcel) in jobs {
        sampler.start(job, &parcel.input);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| sampler.finish()));
        parcel.outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked")));
        for (copy, buffer) in parcel.outputs.iter_mut().zip(OUTPUTS) {
            copy.clear();
            copy.extend_from_slice(sampler.output(buffer));
        }
        drop(done.send(parcel));
        returned.fetch_add(1, Ordering::Release);
    }
}

impl Runner for Worker {
    fn start(&mut self, job: Job, input: &[f32]) {
        // If the worker has gone, `finish` says so.
        if let Some(mut parcel) = self.parcel.take() {
            parcel.input.clear();
            parcel.input.extend_from_slice(input);
            self.started += 1;
            drop(self.jobs.send((job, parcel)));
        }
    }

    fn is_busy(&self) -> bool {
        self.parcel.is_none() && self.returned.load(Ordering::Acquire) < self.started
    }

    fn finish(&mut self) -> Result<()> {
        let parcel = self.parcel.take().or_else(|| self.returns.recv().ok());
        let parcel = self.parcel.insert(parcel.ok_or_else(|| anyhow!("its thread has gone"))?);
        std::mem::replace(&mut parcel.outcome, Ok(()))
    }

    fn abandon(&mut self) {
        drop(self.finish());
    }

    fn output(&self, buffer: BufferId) -> &[f32] {
        let index = OUTPUTS.iter().position(|&output| output == buffer);
        self.parcel.as_ref().zip(index).map_or(&[], |(parcel, index)| &parcel.outputs[index])
    }
}
