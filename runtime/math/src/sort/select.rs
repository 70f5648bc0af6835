//! Finds a few ranks of many rows in linear time, where a sorting network's grows faster.
//!
//! Each column is scaled to 16-bit keys, which keep its order. A bisection on the keys, of passes that only
//! count, leaves a few values around each rank, and only those are sorted. The result is exact.

use fearless_simd::{f32x16, i16x32, prelude::*, u16x32};

use super::{
    Row, WIDTH, exchange,
    network::{self, Group},
};

/// The fewest rows for which selecting is quicker than the whole network.
const LEAST_ROWS: usize = 384;
/// Pairs of neighbouring ranks that are sought in the same passes.
const PAIRS: usize = 3;
const CANDIDATES: usize = 32;
/// The most keys that the bisection leaves in a bracket, so that there is room for the values of one more key.
const FEW: i16 = CANDIDATES as i16 - 4;
const KEY_RANGE: f32 = 65_000.0;

type Keys = [i16; WIDTH];

/// For each column, keys from `low` on, and how many keys lie below them and below their end.
#[derive(Clone, Copy)]
struct Bracket {
    rank: usize,
    low: Keys,
    below: Keys,
    below_end: Keys,
}

pub struct Selector {
    /// The lower rank of each pair.
    ranks: [usize; PAIRS],
    keys: Vec<Keys>,
    groups: Vec<Group>,
    candidates: [[Row; CANDIDATES + 1]; PAIRS],
}

impl Selector {
    /// Makes a selector, if the wanted ranks are the first, the last and no more than three pairs.
    pub fn new(rows: usize, wanted: &[usize]) -> Option<Self> {
        let mut inner: Vec<_> = wanted.iter().copied().filter(|rank| (1..rows - 1).contains(rank)).collect();
        inner.sort_unstable();
        inner.dedup_by(|rank, lower| *rank <= *lower + 1);
        let ranks = inner.try_into().ok().filter(|_| (LEAST_ROWS..=i16::MAX as usize).contains(&rows))?;
        let candidates = [[Row([0.0; WIDTH]); CANDIDATES + 1]; PAIRS];
        Some(Self { ranks, keys: vec![[0; WIDTH]; rows], groups: network::groups(CANDIDATES), candidates })
    }

    /// Overwrites the wanted rows with the values of those ranks. It changes nothing and returns false if too many
    /// values lie too close together, as when a column is clipped.
    #[inline(always)]
    pub fn select<S: Simd>(&mut self, simd: S, rows: &mut [Row], width: usize) -> bool {
        let [lowest, highest] = self.make_keys(simd, rows);
        // A column of one value needs no search.
        let is_sought: [bool; WIDTH] =
            std::array::from_fn(|lane| lane < width && lowest.0[lane] < highest.0[lane]);
        let Some((brackets, span)) = self.bisect(simd, &is_sought) else { return false };
        if !self.collect(simd, rows, &brackets, span, &is_sought) {
            return false;
        }
        for (bracket, candidates) in brackets.iter().zip(&mut self.candidates) {
            exchange(simd, &self.groups, candidates, width);
            for rank in [bracket.rank, bracket.rank + 1] {
                rows[rank] = lowest;
                for lane in (0..WIDTH).filter(|&lane| is_sought[lane]) {
                    rows[rank].0[lane] = candidates[rank - bracket.below[lane] as usize].0[lane];
                }
            }
        }
        (rows[0], rows[rows.len() - 1]) = (lowest, highest);
        true
    }

    /// Scales the rows to keys, and returns each column's lowest and highest value.
    #[inline(always)]
    fn make_keys<S: Simd>(&mut self, simd: S, rows: &[Row]) -> [Row; 2] {
        // Adding 1.5·2²³ rounds to a whole number, and leaves it in the lowest bits.
        const ROUNDER: f32 = 12_582_912.0 - KEY_RANGE / 2.0;
        let [mut lowest, mut highest] = [halves(simd, &rows[0]); 2];
        for row in rows {
            let [a, b] = halves(simd, row);
            (lowest, highest) =
                ([lowest[0].min(a), lowest[1].min(b)], [highest[0].max(a), highest[1].max(b)]);
        }
        let range = f32x16::splat(simd, KEY_RANGE);
        let scales = [range / (highest[0] - lowest[0]), range / (highest[1] - lowest[1])];
        for (keys, row) in self.keys.iter_mut().zip(rows) {
            let [a, b] = halves(simd, row);
            let [a, b] =
                [(a - lowest[0]).mul_add(scales[0], ROUNDER), (b - lowest[1]).mul_add(scales[1], ROUNDER)];
            a.bitcast::<i16x32<S>>().unzip_low(b.bitcast::<i16x32<S>>()).store_slice(keys);
        }
        [lowest, highest].map(|[a, b]| Row(bytemuck::cast([a.to_array(), b.to_array()])))
    }

    /// Narrows each bracket to few keys around its lower rank, and returns how many different keys each then spans.
    #[inline(always)]
    fn bisect<S: Simd>(&self, simd: S, is_sought: &[bool; WIDTH]) -> Option<([Bracket; PAIRS], u16)> {
        let all = [self.keys.len() as i16; WIDTH];
        let mut brackets = self.ranks.map(|rank| Bracket {
            rank,
            low: [i16::MIN; WIDTH],
            below: [0; WIDTH],
            below_end: all,
        });
        for span in (0..u16::BITS).rev().map(|bit| 1u16 << bit) {
            let (mut middles, mut counts) =
                ([i16x32::splat(simd, 0); PAIRS], [i16x32::splat(simd, 0); PAIRS]);
            for (middle, bracket) in middles.iter_mut().zip(&brackets) {
                *middle = i16x32::from_slice(simd, &bracket.low) + span as i16;
            }
            for keys in &self.keys {
                let keys = i16x32::from_slice(simd, keys);
                for pair in 0..PAIRS {
                    counts[pair] -= keys.simd_lt(middles[pair]).to_vector();
                }
            }
            let mut is_done = true;
            for (pair, Bracket { rank, low, below, below_end }) in brackets.iter_mut().enumerate() {
                let (middles, counts) = (middles[pair].to_array(), counts[pair].to_array());
                for lane in 0..WIDTH {
                    let is_above = counts[lane] <= *rank as i16;
                    low[lane] = if is_above { middles[lane] } else { low[lane] };
                    below[lane] = if is_above { counts[lane] } else { below[lane] };
                    below_end[lane] = if is_above { below_end[lane] } else { counts[lane] };
                    is_done &= !is_sought[lane] | (below_end[lane] - below[lane] <= FEW);
                }
            }
            if is_done {
                return Some((brackets, span));
            }
        }
        None
    }

    /// Copies out the values in each bracket, and those of the next key if the upper rank is there.
    #[inline(always)]
    fn collect<S: Simd>(
        &mut self,
        simd: S,
        rows: &[Row],
        brackets: &[Bracket; PAIRS],
        span: u16,
        is_sought: &[bool; WIDTH],
    ) -> bool {
        // Unsigned, a key below the one that is taken from it wraps to more than any key above.
        let (mut lows, mut reaches) =
            ([u16x32::splat(simd, 0); PAIRS], [u16x32::splat(simd, u16::MAX); PAIRS]);
        for (low, bracket) in lows.iter_mut().zip(brackets) {
            *low = unsigned(simd, &bracket.low) + span;
        }
        for keys in &self.keys {
            for pair in 0..PAIRS {
                reaches[pair] = reaches[pair].min(unsigned(simd, keys) - lows[pair]);
            }
        }
        for (pair, bracket) in brackets.iter().enumerate() {
            let holds_both = i16x32::from_slice(simd, &bracket.below_end).simd_gt(bracket.rank as i16 + 1);
            reaches[pair] = holds_both.select(u16x32::splat(simd, span - 1), reaches[pair] + span);
            lows[pair] = unsigned(simd, &bracket.low);
        }

        self.candidates.as_flattened_mut().fill(Row([f32::INFINITY; WIDTH]));
        let sought = is_sought.iter().rfold(0, |bits, &is_sought| bits << 1 | u64::from(is_sought));
        let mut counts = [[0; WIDTH]; PAIRS];
        for (keys, row) in self.keys.iter().zip(rows) {
            for pair in 0..PAIRS {
                let mut lanes =
                    (unsigned(simd, keys) - lows[pair]).simd_le(reaches[pair]).to_bitmask() & sought;
                while lanes != 0 {
                    let lane = lanes.trailing_zeros() as usize % WIDTH;
                    if counts[pair][lane] == CANDIDATES {
                        return false;
                    }
                    self.candidates[pair][counts[pair][lane]].0[lane] = row.0[lane];
                    counts[pair][lane] += 1;
                    lanes &= lanes - 1;
                }
            }
        }
        true
    }
}

#[inline(always)]
fn halves<S: Simd>(simd: S, row: &Row) -> [f32x16<S>; 2] {
    [f32x16::from_slice(simd, &row.0[..WIDTH / 2]), f32x16::from_slice(simd, &row.0[WIDTH / 2..])]
}

#[inline(always)]
fn unsigned<S: Simd>(simd: S, keys: &Keys) -> u16x32<S> {
    i16x32::from_slice(simd, keys).bitcast()
}
