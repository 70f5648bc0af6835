//! A bench's state as C holds it, and what the bench sends. The rules are those of [`Session`].

use core::{
    ffi::{c_char, c_void},
    ptr::NonNull,
};

use sbfm_wire::{Encoding, Hello, MAX_FRAME_BYTES, Message, Session, Width};

use crate::{
    codes::*,
    frame::SbfmLayout,
    memory::{SbfmBytes, array, array_mut, given, string, write_values},
};

/// What a bench offers, and the memory that it lends. All that it points to must outlast the bench.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SbfmSetup {
    /// Any number that differs from the last time the bench was started.
    pub nonce: u32,
    pub period_us: u32,
    /// All zeros accepts any bundle.
    pub bundle_hash: [u8; 32],
    /// "name\tunit\n" for each channel, in the bundle's order. NULL stands for none.
    pub observation_channels: *const c_char,
    pub action_channels: *const c_char,
    /// Puts one frame on the link, and returns whether it could. It must not call this library.
    pub send: Option<unsafe extern "C" fn(context: *mut c_void, bytes: *const u8, len: usize) -> bool>,
    pub context: *mut c_void,
    /// Three times the longest frame of either direction, the handshake included.
    pub memory: *mut u8,
    pub memory_bytes: usize,
    /// Gets the actions of each answer and Safe.
    pub actions: *mut f32,
    pub action_capacity: usize,
    /// Gets the forecast of each answer: for each lead, each channel, each statistic. NULL leaves it unread.
    pub forecast: *mut f32,
    pub forecast_capacity: usize,
}

/// `sbfm_init` fills it in. Read what you like, and write nothing.
#[repr(C)]
pub struct SbfmBench {
    pub setup: SbfmSetup,
    /// Whether a runtime has accepted. While it is false, repeat `sbfm_hello`.
    pub armed: bool,
    /// Of the last Accept.
    pub layout: SbfmLayout,
    /// The values in a sample, in an answer's actions and in its forecast.
    pub observation_values: usize,
    pub image_bytes: usize,
    pub action_values: usize,
    pub forecast_values: usize,
    pub running: bool,
    pub episode: u16,
    /// The samples of this episode so far, which is the tick of the next.
    pub ticks: u32,
    /// These count what `sbfm_receive` has dropped.
    pub bad_frames: u32,
    pub late_answers: u32,
    /// The number of channels whose forecasts have lost their skill, as the last Alarm said.
    pub alarm_channels: u32,

    pub(crate) sequence: u8,
    pub(crate) has_begun: bool,
    pub(crate) batched_rows: u32,
    pub(crate) batched_bytes: usize,
    pub(crate) held_bytes: usize,
    pub(crate) unread_answers: SbfmBytes,
    pub(crate) unread_tick: u32,
}

/// The thirds of a bench's memory.
pub(crate) const INBOX: usize = 0;
const BATCH: usize = 1;
const OUTBOX: usize = 2;

impl SbfmBench {
    /// Lends out the session. Its fields lie among the others here, since their order is part of the ABI.
    pub(crate) fn with_session<T>(&mut self, work: impl FnOnce(&mut Session) -> T) -> T {
        let Self { armed, sequence, episode, has_begun, running, ticks, batched_rows, .. } = *self;
        // The caller has the clock, and says Hello for as long as the bench is not armed.
        let (nonce, hello_ns) = (self.setup.nonce, (!armed).then_some(0));
        let mut session =
            Session { nonce, armed, hello_ns, sequence, episode, has_begun, running, ticks, batched_rows };
        let result = work(&mut session);
        (self.armed, self.sequence, self.episode) = (session.armed, session.sequence, session.episode);
        (self.has_begun, self.running) = (session.has_begun, session.running);
        (self.ticks, self.batched_rows) = (session.ticks, session.batched_rows);
        result
    }

    pub(crate) fn third_bytes(&self) -> usize {
        (self.setup.memory_bytes / 3).min(1 + MAX_FRAME_BYTES)
    }

    /// No third may be held twice at a time.
    pub(crate) unsafe fn third<'a>(&self, which: usize) -> Result<&'a mut [u8]> {
        // SAFETY: it lies in the memory that the setup lends.
        unsafe { array_mut(self.setup.memory.wrapping_add(which * self.third_bytes()), self.third_bytes()) }
    }

    fn send(&mut self, tick: u32, message: Message) -> Result<usize> {
        // SAFETY: only this function takes the outbox.
        let outbox = unsafe { self.third(OUTBOX) }?;
        let bytes = self.with_session(|session| session.encode(tick, message, outbox)).map_err(code)?;
        // SAFETY: the setup's promise.
        let sent = unsafe { given(self.setup.send)?(self.setup.context, bytes.as_ptr(), bytes.len()) };
        if sent { Ok(0) } else { Err(SBFM_ERROR_SEND) }
    }

    fn send_batch(&mut self) -> Result<usize> {
        // SAFETY: no caller holds the batch.
        let rows = &unsafe { self.third(BATCH) }?[..core::mem::take(&mut self.batched_bytes)];
        self.with_session(Session::take_batch)
            .map_or(Ok(0), |tick| self.send(tick, Message::Observations(rows)))
    }

    fn end(&mut self) -> Result<usize> {
        if !self.with_session(Session::end) {
            return Ok(0);
        }
        self.send_batch().and(self.send(self.ticks, Message::End))
    }

    fn observe(&mut self, values: &[f32], pixels: &[u8]) -> Result<usize> {
        if !self.running {
            return Err(SBFM_ERROR_NO_EPISODE);
        }
        if (values.len(), pixels.len()) != (self.observation_values, self.image_bytes) {
            return Err(SBFM_ERROR_WIDTH);
        }
        self.ticks.checked_add(1).ok_or(SBFM_ERROR_ARGUMENT)?;
        // SAFETY: it is let go before `send_batch` takes it.
        let room = &mut unsafe { self.third(BATCH) }?[self.batched_bytes..];
        let written = write_values(choice(&Encoding::ALL, self.layout.observation_encoding)?, values, room)?;
        room[written..].get_mut(..pixels.len()).ok_or(SBFM_ERROR_TOO_LONG)?.copy_from_slice(pixels);
        self.batched_bytes += written + pixels.len();
        let batch = self.layout.observation_batch;
        if self.with_session(|session| session.sample(batch)) { self.send_batch() } else { Ok(0) }
    }
}

/// Makes a bench. This and the functions below return 0 or an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_init(bench: *mut SbfmBench, setup: Option<&SbfmSetup>) -> i32 {
    returned(|| {
        let (bench, setup) = (given(NonNull::new(bench))?, *given(setup)?);
        given(setup.send.and(NonNull::new(setup.memory)))?;
        // SAFETY: the caller's promise.
        let width = |list| Width::of(unsafe { string(list) }?).map_err(code);
        let (observed, acted) = (width(setup.observation_channels)?, width(setup.action_channels)?);
        if acted.values > if setup.actions.is_null() { 0 } else { setup.action_capacity } {
            return Err(SBFM_ERROR_WIDTH);
        }
        let made = SbfmBench {
            setup,
            observation_values: observed.values,
            image_bytes: observed.image_bytes,
            action_values: acted.values,
            // SAFETY: all else is integers, flags and raw pointers, and `send` is an `Option`.
            ..unsafe { core::mem::zeroed() }
        };
        // SAFETY: the caller's promise. It may be uninitialised, so it is only written.
        unsafe { bench.write(made) };
        Ok(0)
    })
}

/// Offers the handshake. Repeat it until `armed`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_hello(bench: Option<&mut SbfmBench>) -> i32 {
    returned(|| {
        let bench = given(bench)?;
        let SbfmSetup { nonce, period_us, bundle_hash, .. } = bench.setup;
        // SAFETY: the setup's promise.
        let (observation_channels, action_channels) =
            unsafe { (string(bench.setup.observation_channels)?, string(bench.setup.action_channels)?) };
        let hello = Hello { nonce, period_us, bundle_hash, observation_channels, action_channels };
        bench.send(0, Message::Hello(hello))
    })
}

/// Ends the episode, if one is running, and announces the next. Leave the runtime time before its first sample.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_begin(bench: Option<&mut SbfmBench>) -> i32 {
    returned(|| {
        let bench = given(bench)?;
        if !bench.armed {
            return Err(SBFM_ERROR_NO_HANDSHAKE);
        }
        let ended = bench.end();
        bench.with_session(Session::begin);
        bench.unread_answers = SbfmBytes::default();
        ended.and(bench.send(0, Message::Begin))
    })
}

/// Takes the next tick's sample, with NaN for what is missing, and sends the batch if it is full. `pixels` are
/// the bytes of all images, or NULL. After SBFM_ERROR_SEND the sample is lost, and the episode goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_observe(
    bench: Option<&mut SbfmBench>,
    values: *const f32,
    value_count: usize,
    pixels: *const u8,
    pixel_bytes: usize,
) -> i32 {
    returned(|| {
        // SAFETY: the caller's promise.
        let (values, pixels) = unsafe { (array(values, value_count)?, array(pixels, pixel_bytes)?) };
        given(bench)?.observe(values, pixels)
    })
}

/// Sends what is left of a batch, and ends the episode, if one is running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_end(bench: Option<&mut SbfmBench>) -> i32 {
    returned(|| given(bench)?.end())
}

/// Ends the episode, if one is running, and frees the runtime for another bench.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sbfm_bye(bench: Option<&mut SbfmBench>) -> i32 {
    returned(|| {
        let bench = given(bench)?;
        bench.armed = false;
        bench.end().and(bench.send(0, Message::Bye))
    })
}
