//! What the bench does with the runtime's frames.

use anyhow::{Result, bail, ensure};
use sbfm_core::{counters::Count, spec::config::NS_PER_MS};
use sbfm_wire::{Encoding, Frame, Header, Message, Refusal, SafeReason, Status};

use super::Bench;

/// Between the handshake and the first sample, for the runtime to draw its first particles.
const LEAD_IN_NS: u64 = 20 * NS_PER_MS;

impl Bench {
    pub(super) fn take(&mut self, frame: Frame, now_ns: u64) -> Result<()> {
        let is_heeded = self.session.hear(&frame, now_ns);
        match frame.message {
            _ if is_heeded && !self.answer_format.fits(&frame.message) => {
                self.counters.bump(Count::BadFrames)
            }
            Message::Accept(accept) if is_heeded => {
                ensure!(
                    accept == self.terms.accept(self.session.nonce),
                    "the runtime lays out its frames otherwise; give both ends the same config"
                );
                self.ledger.misses.run = 0;
                if !self.session.has_begun && !self.has_left {
                    self.begin_episode(now_ns, now_ns + LEAD_IN_NS)?;
                }
            }
            Message::Refuse(Refusal::Mismatch, why) => bail!(
                "the runtime refused the handshake: {}",
                why.escape_debug().to_string().replace("\\\"", "\"")
            ),
            // The runtime has restarted. The plant runs on without it until the next handshake.
            Message::Refuse(Refusal::NotArmed, _) => self.schedule.fall_back(None),
            Message::Safe(reason, actions) if is_heeded => {
                self.tally.safe_outputs += u64::from(reason != SafeReason::EpisodeOver);
                self.schedule.fall_back(Some(Encoding::F32.read(actions).collect()));
            }
            // The ledger also takes replies that are not heeded, since an episode's last ones come after its end.
            Message::Answers(rows) => self.take_answers(frame.header, rows, is_heeded, now_ns),
            Message::Alarm(channels) => {
                let had_alarm = std::mem::replace(&mut self.has_alarm, !channels.is_empty());
                self.tally.alarms += u64::from(self.has_alarm && !had_alarm);
            }
            Message::Pass => _ = self.ledger.answer(frame.header.episode, frame.header.tick, now_ns),
            Message::Accept(_) | Message::Safe(..) => {}
            // Our own kinds of frame: an echo is no sign of a runtime.
            _ => return Ok(()),
        }
        self.has_heard_runtime = true;
        Ok(())
    }

    fn take_answers(&mut self, mut header: Header, mut rows: &[u8], is_heeded: bool, now_ns: u64) {
        while let Some(row) = self.answer_format.next_row(&mut header.tick, &mut rows) {
            // The ledger knows each tick's deadline to the nanosecond, so it judges lateness.
            let meets_deadline = self.ledger.answer(header.episode, row.tick, now_ns);
            let status = Status::from_byte(row.status).unwrap_or(Status::Invalid);
            self.tally.invalid_answers += u64::from(!status.is_trusted());
            if is_heeded && meets_deadline && self.session.has_sampled(row.tick) {
                if self.schedule.takes(status) {
                    let effective_tick = row.tick + u32::from(self.terms.latency_ticks);
                    self.schedule.add(effective_tick, Encoding::F32.read(row.actions).collect());
                }
                if status.is_trusted() {
                    self.score.forecast(row.tick, self.terms.answer_encoding.read(row.forecast).collect());
                }
            }
        }
    }
}
