//! A bitonic sorting network, cut into groups of rows that are small enough to stay in registers.
//!
//! It has more exchanges than Batcher's odd-even network, but a group makes three or four layers of them
//! for one load and one store, and the stores are what takes the time.

use std::ops::Range;

pub const MAX_GROUP: usize = 16;
const SORTED_GROUP: usize = 8;
/// The longest merge that uses groups of sixteen rows. In a longer one they would compete for a few lines of the cache.
const MAX_MERGE_FOR_MAX_GROUP: usize = 128;

#[derive(Clone, Copy)]
pub enum Work {
    Sort4,
    Sort8,
    /// Sorts values that rise and then fall.
    Merge2,
    Merge4,
    Merge8,
    Merge16,
    /// Merges two halves that both rise.
    Join8,
    Join16,
}

/// Rows that are exchanged together. One spare row, which must hold infinity, stands for all those past the last.
pub struct Group {
    pub work: Work,
    pub rows: [u16; MAX_GROUP],
}

/// Lists the network's groups depth first, so that most find their rows in the first-level cache.
pub fn groups(rows: usize) -> Vec<Group> {
    let mut network = Network { rows, groups: Vec::new() };
    if rows > 1 {
        network.sort(0..rows.next_power_of_two());
    }
    network.groups
}

/// Drops the groups that the rows `wanted` do not depend on.
pub fn prune(groups: &mut Vec<Group>, rows: usize, wanted: impl IntoIterator<Item = usize>) {
    let mut needed = vec![false; rows];
    wanted.into_iter().for_each(|rank| needed[rank] = true);
    groups.reverse();
    groups.retain(|group| {
        let members = group.rows.iter().map(|&row| usize::from(row)).filter(|&row| row < rows);
        let is_needed = members.clone().any(|row| needed[row]);
        members.for_each(|row| needed[row] |= is_needed);
        is_needed
    });
    groups.reverse();
}

struct Network {
    rows: usize,
    groups: Vec<Group>,
}

impl Network {
    fn sort(&mut self, span: Range<usize>) {
        let middle = span.start + span.len() / 2;
        if span.len() <= SORTED_GROUP {
            let rows: Vec<_> = span.filter(|&row| row < self.rows).collect();
            self.push(if rows.len() <= 4 { Work::Sort4 } else { Work::Sort8 }, &rows);
            return;
        }
        self.sort(span.start..middle);
        if middle < self.rows {
            self.sort(middle..span.end);
            self.merge(span, true);
        }
    }

    /// Merges a span of rows. If `halves_rise`, the upper half is read backwards, which makes the whole rise and then
    /// fall.
    fn merge(&mut self, span: Range<usize>, halves_rise: bool) {
        if span.len() < 2 || span.start + 1 >= self.rows {
            return;
        }
        let (work, size) = match (span.len(), halves_rise) {
            (2, _) => (Work::Merge2, 2),
            (4, _) => (Work::Merge4, 4),
            (16 | MAX_MERGE_FOR_MAX_GROUP, false) => (Work::Merge16, 16),
            (16 | MAX_MERGE_FOR_MAX_GROUP, true) => (Work::Join16, 16),
            (_, false) => (Work::Merge8, 8),
            (_, true) => (Work::Join8, 8),
        };
        let stride = span.len() / size;
        for lane in 0..stride {
            let mut rows: Vec<_> = (span.start + lane..span.end).step_by(stride).collect();
            if halves_rise {
                rows[size / 2..].iter_mut().for_each(|row| *row = *row - lane + (stride - 1 - lane));
            }
            if rows[if halves_rise { size / 2 } else { 1 }] < self.rows {
                self.push(work, &rows);
            }
        }
        span.step_by(stride).for_each(|start| self.merge(start..start + stride, false));
    }

    fn push(&mut self, work: Work, rows: &[usize]) {
        let rows =
            std::array::from_fn(|index| rows.get(index).map_or(self.rows, |&row| row.min(self.rows)) as u16);
        self.groups.push(Group { work, rows });
    }
}
