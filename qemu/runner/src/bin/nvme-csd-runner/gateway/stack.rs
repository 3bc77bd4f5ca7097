// SPDX-License-Identifier: MIT OR Apache-2.0
//! The TCP stack that the guest talks to.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nvme_csd_runner::plan::TARGET;
use smoltcp::iface::{Config, Interface, PollIngressSingleResult, SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::wire::{EthernetAddress, IpCidr};

use super::link::Link;
use super::relay::Relay;

/// The window of each connection, in each direction.
const WINDOW: usize = 2 << 20;

/// The stack's clock runs this many times slower. The link loses nothing, and a guest that takes
/// ten milliseconds to answer should not be sent a whole window again.
const SLOWDOWN: u32 = 32;

/// Its descriptor is readable when it wants a [`Stack::step`].
pub struct Stack {
    pub link: Link,
    interface: Interface,
    sockets: SocketSet<'static>,
    listener: SocketHandle,
    relays: Vec<Relay>,
    target: SocketAddr,
    start: Instant,
    events: Epoll,
    timer: TimerFd,
}

impl Stack {
    pub fn new(target: SocketAddr) -> io::Result<Self> {
        let mut link = Link::default();
        let config = Config::new(EthernetAddress([0x52, 0x55, 10, 0, 2, 2]).into());
        let mut interface = Interface::new(config, &mut link, smoltcp::time::Instant::ZERO);
        interface.update_ip_addrs(|all| all.extend([IpCidr::new((*TARGET.ip()).into(), 24)]));
        let mut sockets = SocketSet::new(Vec::new());
        let events = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        events.add(&timer, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self {
            listener: sockets.add(listening_socket()),
            link,
            interface,
            sockets,
            relays: Vec::new(),
            target,
            start: Instant::now(),
            events,
            timer,
        })
    }

    /// Takes the frames that the link has, and does all that it can without waiting.
    pub fn step(&mut self) -> io::Result<()> {
        // Every relay is served, so it does not matter which have asked.
        let mut asked = [EpollEvent::empty(); 64];
        self.events.wait(&mut asked, EpollTimeout::ZERO)?;
        self.take_frames();
        loop {
            let sockets = &mut self.sockets;
            self.relays.retain_mut(|relay| relay.pump(sockets));
            let (now, queued) = (self.now(), self.link.to_guest.len());
            self.interface
                .poll_egress(now, &mut self.link, &mut self.sockets);
            if self.link.to_guest.len() == queued {
                return Ok(());
            }
        }
    }

    /// Sets the time for the next step, which is at the latest after `limit`.
    pub fn rest(&mut self, limit: Option<Duration>) -> io::Result<()> {
        let delay = self.interface.poll_delay(self.now(), &self.sockets);
        // The stack may have more to say, but cannot until the link has room.
        let delay = delay.filter(|_| self.link.has_room());
        let delay = delay.map(|delay| Duration::from(delay) * SLOWDOWN);
        match delay.into_iter().chain(limit).min() {
            // A time of zero would stop the timer.
            Some(delay) => self.timer.set(
                Expiration::OneShot(delay.max(Duration::from_nanos(1)).into()),
                TimerSetTimeFlags::empty(),
            )?,
            None => self.timer.unset()?,
        }
        Ok(())
    }

    fn now(&self) -> smoltcp::time::Instant {
        smoltcp::time::Instant::ZERO + (self.start.elapsed() / SLOWDOWN).into()
    }

    fn take_frames(&mut self) {
        let now = self.now();
        while self
            .interface
            .poll_ingress_single(now, &mut self.link, &mut self.sockets)
            != PollIngressSingleResult::None
        {
            // A socket takes one connection, and the next frame may ask for another.
            if !self.sockets.get::<Socket>(self.listener).is_listening() {
                let relay = Relay::new(self.listener, self.target, &self.events);
                self.relays.push(relay);
                self.listener = self.sockets.add(listening_socket());
            }
        }
    }
}

impl AsFd for Stack {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.0.as_fd()
    }
}

fn listening_socket() -> Socket<'static> {
    let buffer = || SocketBuffer::new(vec![0; WINDOW]);
    let mut socket = Socket::new(buffer(), buffer());
    socket.set_nagle_enabled(false);
    socket.set_ack_delay(None);
    socket
        .listen(TARGET.port())
        .expect("a new socket can listen");
    socket
}
