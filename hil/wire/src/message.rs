//! What a frame can say.

use crate::{
    Encoding, Error, Statistics,
    bytes::{Reader, Writer},
};

pub const MAX_LEADS: usize = 512;
pub type Leads = heapless::Vec<u16, MAX_LEADS>;

/// The bench's offer. A channel list is `name TAB unit LF` for each channel, in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Hello<'a> {
    /// Tells a repeat of this offer from a bench that has restarted.
    pub nonce: u32,
    pub period_us: u32,
    /// All zeros accepts any bundle.
    pub bundle_hash: [u8; 32],
    pub observation_channels: &'a str,
    pub action_channels: &'a str,
}

/// The runtime's side of the handshake: the offer as agreed, and how rows are laid out.
#[derive(Clone, Debug, PartialEq)]
pub struct Accept<'a> {
    pub agreed: Hello<'a>,
    pub latency_ticks: u16,
    pub observation_encoding: Encoding,
    pub observation_batch: u16,
    pub answer_encoding: Encoding,
    pub answer_every: u16,
    pub statistics: Statistics,
    pub leads: Leads,
    pub forecast_channels: &'a str,
    /// The name and a line feed for each further statistic, which rows hold after `statistics`. Most loops have none.
    pub more_statistics: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// The offer differs from what the runtime was set up for.
    Mismatch,
    /// There has been no handshake; say hello again.
    NotArmed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "kebab-case"))]
pub enum SafeReason {
    EpisodeOver,
    Shutdown,
    EngineHung,
    EngineFailed,
    Silence,
    Unplugged,
    BenchLeft,
    /// An action could not be sent, so the next one could have been too far from the last.
    Congested,
}

impl Refusal {
    /// In the order of their codes.
    pub const ALL: [Self; 2] = [Self::Mismatch, Self::NotArmed];
}

impl SafeReason {
    /// In the order of their codes.
    pub const ALL: [Self; 8] = [
        Self::EpisodeOver,
        Self::Shutdown,
        Self::EngineHung,
        Self::EngineFailed,
        Self::Silence,
        Self::Unplugged,
        Self::BenchLeft,
        Self::Congested,
    ];

    /// Whether something went wrong, as opposed to an episode, a run or a bench having ended.
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::EpisodeOver | Self::Shutdown | Self::BenchLeft)
    }
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "there is no heap to box the leads on")]
pub enum Message<'a> {
    Hello(Hello<'a>),
    Accept(Accept<'a>),
    Refuse(Refusal, &'a str),
    /// The header's episode is about to start.
    Begin,
    /// Rows for consecutive ticks.
    Observations(&'a [u8]),
    /// Rows for ticks `answer_every` apart.
    Answers(&'a [u8]),
    /// The header's episode is over.
    End,
    /// Apply these f32 actions now, and trust no earlier answer.
    Safe(SafeReason, &'a [u8]),
    Bye,
    /// In lockstep, stands in for an answer or a Safe when the runtime has no command to give.
    Pass,
    /// The name and a line feed for each channel whose forecast has lost its skill. With none, the alarm has cleared.
    Alarm(&'a str),
}

impl<'a> Hello<'a> {
    fn write(&self, out: &mut Writer) -> Result<(), Error> {
        out.put(&self.nonce.to_le_bytes())?;
        out.put(&self.period_us.to_le_bytes())?;
        out.put(&self.bundle_hash)?;
        out.text(self.observation_channels)?;
        out.text(self.action_channels)
    }

    fn read(from: &mut Reader<'a>) -> Result<Self, Error> {
        Ok(Self {
            nonce: from.u32()?,
            period_us: from.u32()?,
            bundle_hash: from.array()?,
            observation_channels: from.text()?,
            action_channels: from.text()?,
        })
    }
}

impl<'a> Accept<'a> {
    fn write(&self, out: &mut Writer) -> Result<(), Error> {
        self.agreed.write(out)?;
        out.put(&self.latency_ticks.to_le_bytes())?;
        out.put(&[self.observation_encoding as u8])?;
        out.put(&self.observation_batch.to_le_bytes())?;
        out.put(&[self.answer_encoding as u8])?;
        out.put(&self.answer_every.to_le_bytes())?;
        out.put(&[self.statistics.0])?;
        out.count(self.leads.len())?;
        self.leads.iter().try_for_each(|lead| out.put(&lead.to_le_bytes()))?;
        out.text(self.forecast_channels)?;
        if self.more_statistics.is_empty() { Ok(()) } else { out.text(self.more_statistics) }
    }

    /// Counts the values that a row holds for each lead and channel.
    pub fn statistic_count(&self) -> usize {
        self.statistics.iter().count() + self.more_statistics.lines().count()
    }

    fn read(from: &mut Reader<'a>) -> Result<Self, Error> {
        Ok(Self {
            agreed: Hello::read(from)?,
            latency_ticks: from.u16()?,
            observation_encoding: from.choice(&Encoding::ALL)?,
            observation_batch: from.u16()?,
            answer_encoding: from.choice(&Encoding::ALL)?,
            answer_every: from.u16()?,
            statistics: Statistics(from.u8()?),
            leads: {
                let mut leads = Leads::new();
                for _ in 0..from.u16()? {
                    leads.push(from.u16()?).map_err(|_| Error::Malformed)?;
                }
                leads
            },
            forecast_channels: from.text()?,
            more_statistics: match from.0 {
                [] => "",
                _ => Some(from.text()?).filter(|names| !names.is_empty()).ok_or(Error::Malformed)?,
            },
        })
    }
}

impl<'a> Message<'a> {
    pub fn kind(&self) -> u8 {
        match self {
            Self::Hello(_) => 1,
            Self::Accept(_) => 2,
            Self::Refuse(..) => 3,
            Self::Begin => 4,
            Self::Observations(_) => 5,
            Self::Answers(_) => 6,
            Self::End => 7,
            Self::Safe(..) => 8,
            Self::Bye => 9,
            Self::Pass => 10,
            Self::Alarm(_) => 11,
        }
    }

    /// A zero in front ends whatever noise came before. Only the frames of every tick cannot spare it.
    pub fn has_leading_zero(&self) -> bool {
        !matches!(self, Self::Observations(_) | Self::Answers(_))
    }

    pub(crate) fn write(&self, out: &mut Writer) -> Result<(), Error> {
        match self {
            Self::Hello(hello) => hello.write(out),
            Self::Accept(accept) => accept.write(out),
            Self::Refuse(refusal, why) => out.put(&[*refusal as u8]).and_then(|()| out.text(why)),
            Self::Observations(rows) | Self::Answers(rows) => out.put(rows),
            Self::Safe(reason, actions) => out.put(&[*reason as u8]).and_then(|()| out.put(actions)),
            Self::Alarm(channels) => out.text(channels),
            Self::Begin | Self::End | Self::Bye | Self::Pass => Ok(()),
        }
    }

    pub(crate) fn read(kind: u8, from: &mut Reader<'a>) -> Result<Self, Error> {
        Ok(match kind {
            1 => Self::Hello(Hello::read(from)?),
            2 => Self::Accept(Accept::read(from)?),
            3 => Self::Refuse(from.choice(&Refusal::ALL)?, from.text()?),
            4 => Self::Begin,
            5 => Self::Observations(from.rest()),
            6 => Self::Answers(from.rest()),
            7 => Self::End,
            8 => Self::Safe(from.choice(&SafeReason::ALL)?, from.rest()),
            9 => Self::Bye,
            10 => Self::Pass,
            11 => Self::Alarm(from.text()?),
            unknown => return Err(Error::Kind(unknown)),
        })
    }
}
