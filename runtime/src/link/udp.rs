//! The same bytes as on a serial link, cut into datagrams. The runtime listens; the bench calls.

use std::{
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket},
    os::fd::AsFd,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, anyhow};
use rustix::{event::PollFlags, net::sockopt};
use sbfm_wire::{Frame, MAX_FRAME_BYTES, Message};

use super::{End, Link, Received, Urgency, wait};
use crate::{
    clock::{Clock, Monotonic},
    config::NS_PER_MS,
    counters::{Count, Counters},
};

/// Fits an Ethernet frame, so that IP never fragments it.
const DATAGRAM_BYTES: usize = 1400;
/// After this silence, a hello from another port of the peer's host is the bench, restarted.
const PEER_GONE_NS: u64 = 2000 * NS_PER_MS;

pub struct Udp {
    socket: UdpSocket,
    only_host: Option<IpAddr>,
    peer: Mutex<Peer>,
    counters: Arc<Counters>,
}

struct Peer {
    address: Option<SocketAddr>,
    held: bool,
    heard_ns: u64,
}

impl Udp {
    /// `address` is `HOST:PORT`, or just the port for this machine alone.
    pub fn open(address: &str, end: End, only_host: Option<IpAddr>, counters: Arc<Counters>) -> Result<Self> {
        let resolved = match address.trim_start_matches(':').parse() {
            Ok(port) => Some(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port)),
            Err(_) => address.to_socket_addrs().ok().and_then(|mut found| found.next()),
        };
        let named = resolved
            .with_context(|| format!("udp://{address} is no address; write it as udp://127.0.0.1:7450"))?;
        let any: IpAddr =
            if named.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let local = if end == End::Runtime { named } else { SocketAddr::new(any, 0) };
        let socket = UdpSocket::bind(local).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => {
                anyhow!("udp://{local} is busy; stop the program that holds it, or choose another port")
            }
            ErrorKind::PermissionDenied => anyhow!("udp://{local} is forbidden; choose a port above 1023"),
            ErrorKind::AddrNotAvailable => {
                anyhow!("udp://{local} is not an address of this machine; use one that is")
            }
            _ => anyhow!("cannot listen on udp://{local}: {error}"),
        })?;
        if end == End::Bench {
            socket.connect(named).with_context(|| format!("cannot reach udp://{named}"))?;
        }
        socket.set_nonblocking(true)?;
        sockopt::set_socket_recv_buffer_size(&socket, 4 * MAX_FRAME_BYTES)?;
        sockopt::set_socket_send_buffer_size(&socket, 4 * MAX_FRAME_BYTES)?;
        let peer = Peer { address: (end == End::Bench).then_some(named), held: false, heard_ns: 0 };
        Ok(Self {
            socket,
            only_host: only_host.filter(|_| end == End::Runtime),
            peer: Mutex::new(peer),
            counters,
        })
    }

    fn peer(&self) -> MutexGuard<'_, Peer> {
        self.peer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn admits(&self, from: SocketAddr, datagram: &[u8]) -> bool {
        let (mut peer, now_ns) = (self.peer(), Monotonic.now_ns());
        let restarted = |known: SocketAddr| {
            known.ip() == from.ip() && now_ns - peer.heard_ns > PEER_GONE_NS && is_hello(datagram)
        };
        let admitted = self.only_host.is_none_or(|host| host.to_canonical() == from.ip().to_canonical())
            && peer.address.filter(|_| peer.held).is_none_or(|known| known == from || restarted(known));
        if admitted {
            (peer.address, peer.heard_ns) = (Some(from), now_ns);
        }
        admitted
    }
}

fn is_hello(datagram: &[u8]) -> bool {
    let mut copy = heapless::Vec::<u8, DATAGRAM_BYTES>::new();
    let encoded = datagram.split(|&byte| byte == 0).find(|part| !part.is_empty()).unwrap_or_default();
    copy.extend_from_slice(encoded).is_ok()
        && matches!(Frame::decode(&mut copy), Ok(Frame { message: Message::Hello(_), .. }))
}

impl Link for Udp {
    fn receive(&self, buffer: &mut [u8], deadline_ns: u64) -> Received {
        if !wait(self.socket.as_fd(), PollFlags::IN, deadline_ns) {
            return Received::Nothing;
        }
        match self.socket.recv_from(buffer) {
            Ok((len, from)) if self.admits(from, &buffer[..len]) => Received::Bytes(len),
            Ok(_) => {
                self.counters.bump(Count::StrangerDatagrams);
                Received::Bytes(0)
            }
            // Among these is the news that nobody listens yet.
            Err(_) => Received::Nothing,
        }
    }

    fn send(&self, frame: &[u8], _: Urgency) -> bool {
        let Some(peer) = self.peer().address else { return false };
        // If the last datagram of a long frame is lost, this zero keeps the next frame from being lost too.
        let separator = (frame.len() > DATAGRAM_BYTES).then_some(&[0][..]);
        let mut datagrams = separator.into_iter().chain(frame.chunks(DATAGRAM_BYTES));
        datagrams.all(|datagram| self.socket.send_to(datagram, peer).is_ok())
    }

    fn hold_peer(&self, held: bool) {
        self.peer().held = held;
    }
}
