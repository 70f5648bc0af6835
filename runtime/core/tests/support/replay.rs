//! Recomputes a journal as it is written, and requires the same bits.

use sbfm_core::{
    spec::Spec,
    tick::{
        journal::{Event, JournalReader, Record},
        pipeline::{NEVER_NS, Pipeline},
    },
};

use super::Model;

pub struct Replay {
    journal: JournalReader,
    pipeline: Pipeline,
    sample_values: usize,
    pub ticks: u64,
    pub keyframes: u64,
}

impl Replay {
    pub fn new(model: &Model, spec: &Spec, journal: JournalReader) -> Self {
        let (pipeline, sample_values) = (model.start(spec).unwrap(), spec.terms.sample_values);
        Self { journal, pipeline, sample_values, ticks: 0, keyframes: 0 }
    }

    /// Checks every record that is waiting.
    pub fn catch_up(&mut self) {
        let mut records = Vec::new();
        while self.journal.read_next(|record| records.push(as_stored(record))) {}
        records.iter().for_each(|record| self.check(record));
    }

    fn check(&mut self, record: &Record) {
        let bits =
            |values: &[f32]| values.iter().map(|it| it.is_finite().then(|| it.to_bits())).collect::<Vec<_>>();
        match (record.event, self.pipeline.redo(record).unwrap()) {
            (Event::Tick(tick), Some(outcome)) => {
                let digest = outcome.has_particles().then(|| self.pipeline.controller().digest());
                let answer = self.pipeline.shared().outlet().guard.last_answer().clone();
                let values =
                    outcome.status.map_or(Vec::new(), |_| [answer.actions, answer.forecast].concat());
                let recorded = (tick.status, tick.digest, bits(&record.values[self.sample_values..]));
                assert_eq!((outcome.status, digest, bits(&values)), recorded, "{tick:?}");
                self.pipeline.prepare(NEVER_NS).unwrap();
                self.ticks += 1;
            }
            (Event::Keyframe { position, plan_tick, stops }, _) => {
                if position.carries_particles() {
                    let mut ours = Vec::new();
                    self.pipeline.save(&mut ours).unwrap();
                    assert_eq!(bits(&ours), bits(&record.values[..ours.len()]), "{position:?}");
                }
                self.pipeline.restore(position, plan_tick, stops, &record.values).unwrap();
                self.keyframes += 1;
            }
            (event, _) => assert!(!matches!(event, Event::Gap { .. }), "events were lost"),
        }
    }
}

/// Gives a record as a recording would: its event goes through JSON, which has only `null` for what is not finite.
fn as_stored(record: &Record) -> Record {
    let event = serde_json::from_slice(&serde_json::to_vec(&record.event).unwrap()).unwrap();
    let values =
        record.values.iter().map(|&value| if value.is_finite() { value } else { f32::NAN }).collect();
    Record { event, values, ..*record }
}
