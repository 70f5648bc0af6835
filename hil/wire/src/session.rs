//! The bench's side of a session, which the Rust bench and the C library share.

use crate::{Error, Frame, Header, Message, Refusal};

/// The time from one Hello to the next, while no runtime accepts.
pub const HELLO_REPEAT_NS: u64 = 20_000_000;

/// What a bench knows of its handshake, its episode and the numbers of its frames.
///
/// It reads no clock and does no I/O. Send Hello until [`hear`](Self::hear) has taken an Accept. Then, for each
/// episode, call [`begin`](Self::begin), and [`sample`](Self::sample) on every tick. Every frame that is sent goes
/// through [`encode`](Self::encode). The fields are public because the C library keeps them in a struct of its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Session {
    /// Tells this bench's Accept from one for an earlier bench.
    pub nonce: u32,
    /// Whether a runtime has accepted, and has not refused since.
    pub armed: bool,
    /// When to say Hello next; `None` while the handshake is not in doubt.
    pub hello_ns: Option<u64>,
    /// The number of the next frame.
    pub sequence: u8,
    pub episode: u16,
    /// Whether `episode` has been used, so that the next episode needs another number.
    pub has_begun: bool,
    /// Whether an episode has begun, and not yet ended.
    pub running: bool,
    /// The samples of this episode so far, which is the tick of the next.
    pub ticks: u32,
    /// The samples that wait for their batch to fill.
    pub batched_rows: u32,
}

impl Session {
    /// Starts a session whose first Hello is due at `hello_ns`.
    pub fn new(nonce: u32, hello_ns: u64) -> Self {
        Self { nonce, hello_ns: Some(hello_ns), ..Self::default() }
    }

    /// Numbers a message, and returns the part of `out` to send.
    pub fn encode<'o>(&mut self, tick: u32, message: Message, out: &'o mut [u8]) -> Result<&'o [u8], Error> {
        let header = Header { sequence: self.sequence, episode: self.episode, tick };
        let bytes = Frame { header, message }.encode_for_link(out)?;
        self.sequence = self.sequence.wrapping_add(1);
        Ok(bytes)
    }

    /// Returns whether to say Hello now. If so, the next is due [`HELLO_REPEAT_NS`] later.
    pub fn take_hello(&mut self, now_ns: u64) -> bool {
        let is_due = self.hello_ns.is_some_and(|due_ns| due_ns <= now_ns);
        if is_due {
            self.hello_ns = Some(now_ns + HELLO_REPEAT_NS);
        }
        is_due
    }

    /// Starts saying Hello again, because the runtime has gone quiet. Its answers still count if it comes back.
    pub fn time_out(&mut self, now_ns: u64) {
        self.hello_ns.get_or_insert(now_ns);
    }

    /// Takes a frame that has come, and returns whether the bench must act on it.
    pub fn hear(&mut self, frame: &Frame, now_ns: u64) -> bool {
        match &frame.message {
            Message::Accept(accept) if accept.agreed.nonce == self.nonce && self.hello_ns.is_some() => {
                (self.armed, self.hello_ns) = (true, None);
                true
            }
            Message::Refuse(refusal, _) if self.armed || *refusal == Refusal::Mismatch => {
                self.armed = false;
                self.time_out(now_ns);
                true
            }
            // A command of another episode may hold a position from before the plant was set up for this one.
            Message::Answers(_) | Message::Safe(..) | Message::Pass => {
                self.armed && frame.header.episode == self.episode
            }
            Message::Alarm(_) => self.armed,
            // The rest are repeats, and echoes of the bench's own frames.
            _ => false,
        }
    }

    /// Returns whether this episode has reached `tick`. An answer to a later one is stale, and must be ignored.
    pub fn has_sampled(&self, tick: u32) -> bool {
        tick < self.ticks
    }

    /// Returns whether the answer to `tick` can still take effect, for a bench that keeps no deadlines.
    pub fn is_in_time(&self, tick: u32, latency_ticks: u16) -> bool {
        self.has_sampled(tick) && !self.has_sampled(tick.saturating_add(latency_ticks.into()))
    }

    /// Moves on to the next episode's number, after which no command of the last episode counts.
    pub fn next_episode(&mut self) {
        self.episode = self.episode.wrapping_add(self.has_begun.into());
        self.has_begun = true;
    }

    /// Starts the next episode. The caller sends its Begin.
    pub fn begin(&mut self) {
        self.next_episode();
        (self.running, self.ticks) = (true, 0);
    }

    /// Ends the episode, and returns whether one was running. If so, the caller sends its End.
    pub fn end(&mut self) -> bool {
        core::mem::take(&mut self.running)
    }

    /// Counts one more sample, and returns whether it fills a batch of `batch` rows.
    pub fn sample(&mut self, batch: u16) -> bool {
        (self.ticks, self.batched_rows) = (self.ticks + 1, self.batched_rows + 1);
        self.batched_rows >= batch.into()
    }

    /// Empties the batch, and returns the tick of its first row if it had any.
    pub fn take_batch(&mut self) -> Option<u32> {
        let rows = core::mem::take(&mut self.batched_rows);
        (rows > 0).then_some(self.ticks - rows)
    }
}
