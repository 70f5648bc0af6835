//! A bench that a test speaks for, frame by frame, over UDP.

use std::{net::UdpSocket, time::Duration};

use sbfm_core::{
    counters::Counters,
    link::{Framer, Unframer},
};
use sbfm_wire::{Encoding, Hello, Message, Refusal, SafeReason, Status};

use super::{
    binary::{Folder, Running, free_udp},
    bundles::Files,
};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum Heard {
    Accept,
    Refuse(Refusal),
    Answer(u32, Vec<u8>),
    Safe(SafeReason, Vec<u8>),
    Pass(u32),
}

impl Heard {
    pub fn safe(reason: SafeReason, actions: &[f32]) -> Self {
        Self::Safe(reason, bytes(actions))
    }

    /// An answer's status and all its values: the actions, then the forecast.
    #[track_caller]
    pub fn answer(self) -> (Status, Vec<f32>) {
        let Self::Answer(_, row) = self else { panic!("{self:?} is no answer") };
        (Status::from_byte(row[0]).unwrap(), Encoding::F32.read(&row[1..]).collect())
    }
}

pub fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub struct Client {
    pub socket: UdpSocket,
    pub framer: Framer,
    pub nonce: u32,
    pub period_us: u32,
    pub episode: u16,
    /// The channel lists of its last Hello.
    pub offer: [String; 2],
    next_tick: u32,
    /// The text of the last Alarm.
    pub alarm: String,
    unframer: Unframer,
}

impl Client {
    pub fn new(udp: &str) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(udp.trim_start_matches("udp://")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let (framer, unframer, offer, alarm) = Default::default();
        Self {
            socket,
            framer,
            nonce: 1,
            period_us: 100_000,
            episode: 0,
            offer,
            next_tick: 0,
            alarm,
            unframer,
        }
    }

    /// One that offers what the bundle and the config have, and has not yet said so.
    pub fn offering(udp: &str, files: &Files, settings: &str) -> Self {
        let terms = &files.setup(settings).terms;
        let agreed = terms.accept(0).agreed;
        let offer = [agreed.observation_channels, agreed.action_channels].map(String::from);
        Self { period_us: terms.period_us, offer, ..Self::new(udp) }
    }

    /// Another port of this host with the same offer.
    pub fn rival(&self) -> Self {
        let udp = self.socket.peer_addr().unwrap().to_string();
        Self {
            period_us: self.period_us,
            offer: self.offer.clone(),
            nonce: self.nonce + 1,
            ..Self::new(&udp)
        }
    }

    pub fn say(&mut self, tick: u32, message: Message) -> &mut Self {
        let frame = self.framer.encode(self.episode, tick, message).unwrap();
        // A refusal only means that nobody listens yet.
        frame.chunks(1400).for_each(|datagram| _ = self.socket.send(datagram));
        self
    }

    pub fn hello(&mut self, observation_channels: &str, action_channels: &str) -> &mut Self {
        self.offer = [observation_channels, action_channels].map(String::from);
        self.greet()
    }

    pub fn greet(&mut self) -> &mut Self {
        let ([observation_channels, action_channels], nonce, period_us) =
            (&self.offer.clone(), self.nonce, self.period_us);
        self.say(
            0,
            Message::Hello(Hello {
                nonce,
                period_us,
                bundle_hash: [0; 32],
                observation_channels,
                action_channels,
            }),
        )
    }

    pub fn observe(&mut self, tick: u32) -> &mut Self {
        self.say(tick, Message::Observations(&bytes(&[1.0])))
    }

    /// Sends the next tick's sample, and hears the reply.
    pub fn step(&mut self, sample: &[f32]) -> Heard {
        self.next_tick += 1;
        self.say(self.next_tick - 1, Message::Observations(&bytes(sample))).hear()
    }

    pub fn end(&mut self) -> Heard {
        self.say(self.next_tick, Message::End).hear()
    }

    pub fn begin_next(&mut self) -> &mut Self {
        (self.episode, self.next_tick) = (self.episode + 1, 0);
        self.say(0, Message::Begin)
    }

    pub fn hear(&mut self) -> Heard {
        let (mut datagram, mut heard) = ([0; 2048], None);
        while heard.is_none() {
            let len = self.socket.recv(&mut datagram).expect("the runtime says something");
            let take = |frame: sbfm_wire::Frame| {
                heard = Some(match frame.message {
                    Message::Accept(_) => Heard::Accept,
                    Message::Refuse(refusal, _) => Heard::Refuse(refusal),
                    Message::Answers(rows) => Heard::Answer(frame.header.tick, rows.into()),
                    Message::Safe(reason, actions) => Heard::Safe(reason, actions.into()),
                    Message::Pass => Heard::Pass(frame.header.tick),
                    Message::Alarm(channels) => {
                        self.alarm = channels.into();
                        return Ok(());
                    }
                    other => return Err(format!("{other:?}")),
                });
                Ok(())
            };
            self.unframer.feed(&datagram[..len], &Counters::default(), take).unwrap();
        }
        heard.unwrap()
    }
}

impl Folder {
    /// Writes `model` and `loop.toml`. `settings` are more lines of that config, and must give the period.
    pub fn write_loop(&self, files: &Files, settings: &str) -> &Self {
        files.write(&self.path("model"));
        self.write("loop.toml", format!("format = 1\nbundle = 'model'\n{settings}"))
    }

    /// Starts `sbfm run` with `options` on such a loop, and shakes hands with it.
    pub fn serve(&self, files: &Files, settings: &str, options: &str) -> (Running, Client) {
        let udp = free_udp();
        let runtime =
            self.write_loop(files, settings).start(&format!("run loop.toml --link {udp} {options}")).ready();
        let mut bench = Client::offering(&udp, files, settings);
        assert_eq!(bench.greet().hear(), Heard::Accept);
        (runtime, bench)
    }
}
