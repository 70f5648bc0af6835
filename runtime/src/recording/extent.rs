//! Numbers a recording's episodes and ticks, for an array of its particles.

use std::io::Read;

use anyhow::Result;

use super::Reader;
use crate::{
    journal::{Event, Tick},
    limits::MAX_PENDING_TICKS,
};

#[derive(Default)]
pub struct Extent {
    pub episodes: usize,
    /// In the longest episode.
    pub ticks: usize,
    /// The episode in hand, its first tick in this file, and its last so far.
    current: Option<(u32, u32, u32)>,
}

impl Extent {
    pub fn of(reader: &mut Reader<impl Read>) -> Result<Self> {
        let mut extent = Self::default();
        while let Some(record) = reader.next_record()? {
            extent.place(&record.event);
        }
        Ok(extent)
    }

    /// For a tick: its episode's place in the file, and its own in the episode.
    pub(super) fn place(&mut self, event: &Event) -> Option<(usize, usize)> {
        match *event {
            Event::Begin { .. } => self.current = None,
            Event::Tick(Tick { episode, tick, .. }) => {
                let ongoing = self.current.filter(|&(known, _, last)| known == episode && last < tick);
                self.episodes += usize::from(ongoing.is_none());
                // Lost opening samples keep their rows, but an episode that is joined late starts at row 0.
                let first = ongoing
                    .map_or(if tick as usize > MAX_PENDING_TICKS { tick } else { 0 }, |(_, first, _)| first);
                self.current = Some((episode, first, tick));
                self.ticks = self.ticks.max((tick - first) as usize + 1);
                return Some((self.episodes - 1, (tick - first) as usize));
            }
            _ => {}
        }
        None
    }
}
