//! Decides what each frame's episode and tick mean, whatever order the frames come in.

use crate::limits::MAX_PENDING_TICKS;

/// After this many frames in a row that fit nowhere, it is we who are out of step.
const MISFITS_TO_RESYNCHRONISE: u32 = 8;
/// Far enough from the end of `u32` for any frame's rows.
const LAST_FIRST_TICK: u32 = u32::MAX - (1 << 20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    /// The frame goes on with the episode, after so many rows that were seen before.
    Continues {
        old_rows: u32,
    },
    /// Its episode's `Begin` was lost.
    Starts,
    Resynchronises,
    Dropped,
}

#[derive(Clone, Copy)]
struct Episode {
    number: u16,
    next_tick: u32,
    heard_ns: u64,
    over: bool,
}

impl Episode {
    /// Whether the ticks before `until_tick` of episode `number` are all in the past.
    fn has_seen(self, number: u16, until_tick: u32) -> bool {
        number.wrapping_add(1) == self.number
            || (number == self.number && (self.over || until_tick <= self.next_tick))
    }
}

pub struct Order {
    /// `None` in lockstep, where time says nothing of ticks.
    period_ns: Option<u64>,
    episode: Option<Episode>,
    misfits: u32,
}

impl Order {
    pub fn new(period_ns: Option<u64>) -> Self {
        Self { period_ns, episode: None, misfits: 0 }
    }

    pub fn forget(&mut self) {
        *self = Self::new(self.period_ns);
    }

    /// Returns whether this `Begin` is news.
    pub fn begin(&mut self, number: u16, now_ns: u64) -> bool {
        let ahead = |known: Episode| number.wrapping_sub(known.number) as i16;
        let news = self.episode.is_none_or(|known| ahead(known) > 0 || (ahead(known) == 0 && known.over));
        if news {
            self.episode = Some(Episode { number, next_tick: 0, heard_ns: now_ns, over: false });
        }
        news
    }

    /// Returns whether this `End` is news.
    pub fn end(&mut self, number: u16) -> bool {
        let running = self.episode.as_mut().filter(|known| known.number == number && !known.over);
        running.map(|known| known.over = true).is_some()
    }

    /// Notes that the ticks before `tick` have run, with or without their samples.
    pub fn pass(&mut self, tick: u32) {
        if let Some(known) = &mut self.episode {
            known.next_tick = known.next_tick.max(tick);
        }
    }

    pub fn place(&mut self, number: u16, first_tick: u32, rows: u32, now_ns: u64) -> Fit {
        if first_tick > LAST_FIRST_TICK {
            return Fit::Dropped;
        }
        let fit = match self.episode {
            None => Fit::Starts,
            Some(known) if known.number.wrapping_add(1) == number => Fit::Starts,
            Some(known)
                if known.number == number && !known.over && self.follows(known, first_tick, rows, now_ns) =>
            {
                Fit::Continues { old_rows: known.next_tick.saturating_sub(first_tick) }
            }
            // However many of these come, they are repeats, and must not be answered twice.
            Some(known) if known.has_seen(number, first_tick + rows) => return Fit::Dropped,
            Some(_) if self.misfits + 1 >= MISFITS_TO_RESYNCHRONISE => Fit::Resynchronises,
            Some(_) => {
                self.misfits += 1;
                return Fit::Dropped;
            }
        };
        self.misfits = 0;
        self.episode = Some(Episode { number, next_tick: first_tick + rows, heard_ns: now_ns, over: false });
        fit
    }

    /// It has something new, and is no further ahead than the time that has passed can explain.
    fn follows(&self, known: Episode, first_tick: u32, rows: u32, now_ns: u64) -> bool {
        let elapsed_ticks =
            self.period_ns.map_or(u32::MAX.into(), |period_ns| (now_ns - known.heard_ns) / period_ns);
        let gap = first_tick.saturating_sub(known.next_tick);
        first_tick + rows > known.next_tick && u64::from(gap) <= MAX_PENDING_TICKS as u64 + 2 * elapsed_ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEXT: Fit = Fit::Continues { old_rows: 0 };

    #[test]
    fn each_disorder_has_its_outcome() {
        let mut order = Order::new(Some(100));
        assert!(
            order.begin(u16::MAX, 0) && !order.begin(u16::MAX, 0) && !order.begin(9000u16.wrapping_neg(), 0)
        );
        let frames = [
            (u16::MAX, 0, 1, NEXT),
            (u16::MAX, 0, 1, Fit::Dropped),
            (u16::MAX, 2, 1, NEXT),
            (u16::MAX, 1, 1, Fit::Dropped),
            (u16::MAX, 1_000_000, 1, Fit::Dropped),
            (77, 3, 1, Fit::Dropped),
            (u16::MAX, 2, 4, Fit::Continues { old_rows: 1 }),
            (0, 0, 1, Fit::Starts),
            (0, u32::MAX, 1, Fit::Dropped),
        ];
        for (index, (episode, tick, rows, expected)) in frames.into_iter().enumerate() {
            assert_eq!(order.place(episode, tick, rows, 0), expected, "frame {index}");
        }
        assert_eq!(order.place(0, 5000, 1, 500_000), NEXT, "a long gap that time explains");
    }

    #[test]
    fn repeats_never_rewind_but_a_bench_that_keeps_disagreeing_is_followed() {
        let mut order = Order::new(Some(100));
        order.place(0, 900, 1, 0);
        assert!((0..20).all(|tick| order.place(0, tick, 1, 0) == Fit::Dropped));
        assert!(order.end(0) && (890..910).all(|tick| order.place(0, tick, 1, 0) == Fit::Dropped));
        let fits: Vec<_> = (0..9).map(|tick| order.place(500, tick, 1, 0)).collect();
        assert_eq!(fits, [&[Fit::Dropped; 7][..], &[Fit::Resynchronises, NEXT]].concat());
    }
}
