//! A frame of any kind as one C struct.

use sbfm_wire::{Accept, Encoding, Frame, Header, Hello, Leads, Message, Refusal, SafeReason, Statistics};

use crate::{codes::*, memory::SbfmBytes};

/// How rows are laid out, as an Accept says.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SbfmLayout {
    /// The answer to tick t takes effect at t + latency_ticks.
    pub latency_ticks: u16,
    pub observation_batch: u16,
    pub answer_every: u16,
    pub observation_encoding: u8,
    pub answer_encoding: u8,
    /// A bit each: 1 mean, 2 the 5 % quantile, 4 median, 8 the 95 % quantile, 16 and 32 the endpoint's.
    pub statistics: u8,
    pub lead_count: u16,
    pub leads: [u16; SBFM_MAX_LEADS],
}

impl Default for SbfmLayout {
    fn default() -> Self {
        // SAFETY: it holds integers alone.
        unsafe { core::mem::zeroed() }
    }
}

impl From<&Accept<'_>> for SbfmLayout {
    fn from(accept: &Accept) -> Self {
        Self {
            latency_ticks: accept.latency_ticks,
            observation_batch: accept.observation_batch,
            answer_every: accept.answer_every,
            observation_encoding: accept.observation_encoding as u8,
            answer_encoding: accept.answer_encoding as u8,
            statistics: accept.statistics.0,
            lead_count: accept.leads.len() as u16,
            leads: core::array::from_fn(|index| accept.leads.get(index).copied().unwrap_or(0)),
        }
    }
}

/// The fields that its kind does not use are zero.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SbfmFrame {
    pub kind: u8,
    pub sequence: u8,
    pub episode: u16,
    pub tick: u32,
    /// Of a Refuse or a Safe.
    pub code: u8,
    /// The rows of Observations or Answers, the text of a Refuse or an Alarm, or the actions of a Safe.
    pub body: SbfmBytes,
    /// These five are of a Hello or an Accept.
    pub nonce: u32,
    pub period_us: u32,
    pub bundle_hash: [u8; 32],
    pub observation_channels: SbfmBytes,
    pub action_channels: SbfmBytes,
    /// These three are of an Accept.
    pub forecast_channels: SbfmBytes,
    pub layout: SbfmLayout,
    pub more_statistics: SbfmBytes,
}

impl From<Frame<'_>> for SbfmFrame {
    fn from(Frame { header: Header { sequence, episode, tick }, message }: Frame) -> Self {
        let bare = Self { kind: message.kind(), sequence, episode, tick, ..Self::default() };
        let greeting = |hello: &Hello| Self {
            nonce: hello.nonce,
            period_us: hello.period_us,
            bundle_hash: hello.bundle_hash,
            observation_channels: SbfmBytes::of(hello.observation_channels),
            action_channels: SbfmBytes::of(hello.action_channels),
            ..bare
        };
        match &message {
            Message::Hello(hello) => greeting(hello),
            Message::Accept(accept) => Self {
                forecast_channels: SbfmBytes::of(accept.forecast_channels),
                layout: accept.into(),
                more_statistics: SbfmBytes::of(accept.more_statistics),
                ..greeting(&accept.agreed)
            },
            Message::Refuse(refusal, why) => Self { code: *refusal as u8, body: SbfmBytes::of(why), ..bare },
            Message::Safe(reason, actions) => {
                Self { code: *reason as u8, body: SbfmBytes::of(actions), ..bare }
            }
            Message::Observations(rows) | Message::Answers(rows) => {
                Self { body: SbfmBytes::of(rows), ..bare }
            }
            Message::Alarm(channels) => Self { body: SbfmBytes::of(channels), ..bare },
            Message::Begin | Message::End | Message::Bye | Message::Pass => bare,
        }
    }
}

impl SbfmFrame {
    pub(crate) unsafe fn as_frame<'a>(&self) -> Result<Frame<'a>> {
        // SAFETY: the caller's promise, which covers only the fields that the kind uses.
        let (bytes, text) = unsafe { (|of: SbfmBytes| of.bytes(), |of: SbfmBytes| of.text()) };
        let hello = || -> Result<_> {
            Ok(Hello {
                nonce: self.nonce,
                period_us: self.period_us,
                bundle_hash: self.bundle_hash,
                observation_channels: text(self.observation_channels)?,
                action_channels: text(self.action_channels)?,
            })
        };
        let layout = &self.layout;
        let message = match self.kind {
            SBFM_HELLO => Message::Hello(hello()?),
            SBFM_ACCEPT => Message::Accept(Accept {
                agreed: hello()?,
                latency_ticks: layout.latency_ticks,
                observation_encoding: choice(&Encoding::ALL, layout.observation_encoding)?,
                observation_batch: layout.observation_batch,
                answer_encoding: choice(&Encoding::ALL, layout.answer_encoding)?,
                answer_every: layout.answer_every,
                statistics: Statistics(layout.statistics),
                leads: (layout.leads.get(..layout.lead_count.into()))
                    .and_then(|leads| Leads::from_slice(leads).ok())
                    .ok_or(SBFM_ERROR_ARGUMENT)?,
                forecast_channels: text(self.forecast_channels)?,
                more_statistics: text(self.more_statistics)?,
            }),
            SBFM_REFUSE => Message::Refuse(choice(&Refusal::ALL, self.code)?, text(self.body)?),
            SBFM_BEGIN => Message::Begin,
            SBFM_OBSERVATIONS => Message::Observations(bytes(self.body)?),
            SBFM_ANSWERS => Message::Answers(bytes(self.body)?),
            SBFM_END => Message::End,
            SBFM_SAFE => Message::Safe(choice(&SafeReason::ALL, self.code)?, bytes(self.body)?),
            SBFM_BYE => Message::Bye,
            SBFM_PASS => Message::Pass,
            SBFM_ALARM => Message::Alarm(text(self.body)?),
            _ => return Err(SBFM_ERROR_KIND),
        };
        Ok(Frame {
            header: Header { sequence: self.sequence, episode: self.episode, tick: self.tick },
            message,
        })
    }
}
