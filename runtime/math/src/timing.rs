//! Durations and misses, counted in fixed memory.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

const LONGEST_NS: u64 = 3_600_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Clone)]
pub struct Durations(Histogram<u64>);

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct PercentilesUs {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

impl Default for Durations {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST_NS, SIGNIFICANT_DIGITS).expect("the bounds are valid"))
    }
}

impl Durations {
    pub fn record(&mut self, ns: u64) {
        self.0.saturating_record(ns);
    }

    pub fn percentiles_us(&self) -> PercentilesUs {
        let us = |share| self.0.value_at_quantile(share) as f64 / 1e3;
        PercentilesUs { p50: us(0.5), p99: us(0.99), max: us(1.0) }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Misses {
    pub missed: u64,
    pub longest_miss_run: u64,
    /// The misses since the last hit.
    #[serde(skip)]
    pub run: u64,
}

impl Misses {
    pub fn miss(&mut self, count: u64) {
        self.missed += count;
        self.run += count;
        self.longest_miss_run = self.longest_miss_run.max(self.run);
    }

    pub fn hit(&mut self) {
        self.run = 0;
    }
}
