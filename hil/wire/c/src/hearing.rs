//! What the bench makes of the runtime's frames.

use core::ptr::NonNull;

use sbfm_wire::{Accept, AnswerFormat, Encoding, Frame, Message, Width, deframe, wire_bytes};

use crate::{
    bench::{INBOX, SbfmBench},
    codes::*,
    memory::{SbfmBytes, array_mut, given, read_values},
};

/// Something that the bench must act on.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SbfmEvent {
    /// An answer's status, a Safe's reason, or a Refuse's code.
    pub code: u8,
    /// The tick that an answer or a Pass is for.
    pub tick: u32,
    /// Why a Refuse refuses, or an Accept's list of forecast channels. It is good until the next call.
    pub text: SbfmBytes,
}

type Heard = Option<(u8, SbfmEvent)>;

/// Takes bytes off the front of `input`. Call it until it returns 0, or else it returns
///
/// - SBFM_ACCEPT: the bench is armed;
/// - SBFM_REFUSE: it is not, and `event` says why;
/// - SBFM_ANSWERS: one answer is in `actions` and `forecast`, for `event.tick + layout.latency_ticks`;
/// - SBFM_SAFE: apply `actions` now, and drop earlier answers;
/// - SBFM_PASS: in lockstep, `event.tick` gets no command, so `actions` are as they were;
/// - an error, if the setup's memory or arrays are too small.
///
/// It drops damaged frames, answers that are too late, and whatever is of another episode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_receive(
    bench: Option<&mut SbfmBench>,
    input: Option<&mut SbfmBytes>,
    event: *mut SbfmEvent,
) -> i32 {
    returned(|| {
        let (bench, input, event) = (given(bench)?, given(input)?, given(NonNull::new(event))?);
        // SAFETY: the caller's promise.
        let mut rest = unsafe { input.bytes() }?;
        let heard = bench.hear(&mut rest);
        *input = SbfmBytes::of(rest);
        let (kind, heard) = heard?.unwrap_or_default();
        // SAFETY: the caller's promise. It may be uninitialised, so it is only written.
        unsafe { event.write(heard) };
        Ok(kind.into())
    })
}

impl SbfmBench {
    fn hear(&mut self, input: &mut &[u8]) -> Result<Heard> {
        loop {
            if let Some(answer) = self.next_answer()? {
                return Ok(Some((SBFM_ANSWERS, answer)));
            }
            // SAFETY: the answers that lay in the inbox have all been read.
            match deframe(unsafe { self.third(INBOX) }?, &mut self.held_bytes, input) {
                None => return Ok(None),
                Some(Ok(frame)) => {
                    if let Some(heard) = self.take(frame)? {
                        return Ok(Some(heard));
                    }
                }
                Some(Err(error)) => {
                    self.bad_frames = self.bad_frames.saturating_add(1);
                    // Dropping an Accept or a Refuse in silence would look like no runtime at all.
                    if error == sbfm_wire::Error::TooLong && !self.armed {
                        return Err(code(error));
                    }
                }
            }
        }
    }

    fn take(&mut self, frame: Frame) -> Result<Heard> {
        if !self.with_session(|session| session.hear(&frame, 0)) {
            return Ok(None);
        }
        if !self.answer_format()?.fits(&frame.message) {
            self.bad_frames = self.bad_frames.saturating_add(1);
            return Ok(None);
        }
        let event = match &frame.message {
            Message::Accept(accept) => {
                self.adopt(accept).inspect_err(|_| self.armed = false)?;
                SbfmEvent { text: SbfmBytes::of(accept.forecast_channels), ..SbfmEvent::default() }
            }
            &Message::Refuse(refusal, why) => {
                SbfmEvent { code: refusal as u8, tick: 0, text: SbfmBytes::of(why) }
            }
            &Message::Safe(reason, actions) => {
                self.read_actions(actions)?;
                SbfmEvent { code: reason as u8, ..SbfmEvent::default() }
            }
            Message::Answers(rows) => {
                (self.unread_answers, self.unread_tick) = (SbfmBytes::of(rows), frame.header.tick);
                return Ok(None);
            }
            // It is no event, so that a bench which does not look for alarms gets none that it does not know.
            Message::Alarm(channels) => {
                self.alarm_channels = channels.lines().count() as u32;
                return Ok(None);
            }
            // A Pass is the only other frame that a session heeds.
            _ => SbfmEvent { tick: frame.header.tick, ..SbfmEvent::default() },
        };
        Ok(Some((frame.message.kind(), event)))
    }

    /// Takes on the rows that an Accept describes, if the setup has room for them.
    fn adopt(&mut self, accept: &Accept) -> Result<()> {
        let channels = Width::of(accept.forecast_channels).map_err(code)?.values;
        let forecast_values = channels.saturating_mul(accept.leads.len() * accept.statistic_count());
        if !self.setup.forecast.is_null() && forecast_values > self.setup.forecast_capacity {
            return Err(SBFM_ERROR_WIDTH);
        }
        let sample_bytes = self.observation_values.saturating_mul(accept.observation_encoding.value_bytes());
        let batch_bytes =
            sample_bytes.saturating_add(self.image_bytes).saturating_mul(accept.observation_batch.into());
        let forecast_bytes = forecast_values.saturating_mul(accept.answer_encoding.value_bytes());
        let longest = batch_bytes.max(forecast_bytes.saturating_add(1 + self.action_bytes()));
        if wire_bytes(longest.min(self.third_bytes())) >= self.third_bytes() {
            return Err(SBFM_ERROR_TOO_LONG);
        }
        (self.layout, self.forecast_values) = (accept.into(), forecast_values);
        // A restarted runtime may lay its rows out otherwise.
        (self.batched_rows, self.batched_bytes, self.alarm_channels) = (0, 0, 0);
        Ok(())
    }

    fn next_answer(&mut self) -> Result<Option<SbfmEvent>> {
        // SAFETY: they lie in the inbox, which is not fed until they have been read.
        let mut rows = unsafe { self.unread_answers.bytes() }?;
        let (format, latency_ticks) = (self.answer_format()?, self.layout.latency_ticks);
        while let Some(row) = format.next_row(&mut self.unread_tick, &mut rows) {
            self.unread_answers = SbfmBytes::of(rows);
            if !self.with_session(|session| session.is_in_time(row.tick, latency_ticks)) {
                self.late_answers = self.late_answers.saturating_add(1);
                continue;
            }
            self.read_actions(row.actions)?;
            if !self.setup.forecast.is_null() {
                // SAFETY: the setup's promise.
                let out = unsafe { array_mut(self.setup.forecast, self.setup.forecast_capacity) }?;
                read_values(self.answer_encoding()?, row.forecast, out)?;
            }
            return Ok(Some(SbfmEvent { code: row.status, tick: row.tick, text: SbfmBytes::default() }));
        }
        Ok(None)
    }

    fn read_actions(&self, bytes: &[u8]) -> Result<usize> {
        // SAFETY: the setup's promise; `sbfm_init` has checked the capacity.
        read_values(Encoding::F32, bytes, unsafe { array_mut(self.setup.actions, self.action_values) }?)
    }

    fn action_bytes(&self) -> usize {
        self.action_values * Encoding::F32.value_bytes()
    }

    fn answer_encoding(&self) -> Result<Encoding> {
        choice(&Encoding::ALL, self.layout.answer_encoding)
    }

    fn answer_format(&self) -> Result<AnswerFormat> {
        let action_bytes = self.action_bytes();
        let row_bytes = 1 + action_bytes + self.forecast_values * self.answer_encoding()?.value_bytes();
        Ok(AnswerFormat { action_bytes, row_bytes, every: self.layout.answer_every })
    }
}
