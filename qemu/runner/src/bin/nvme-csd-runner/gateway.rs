// SPDX-License-Identifier: MIT OR Apache-2.0
//! The other end of the guest's network, which passes its connections on to one NVMe/TCP target.
//!
//! QEMU's user-mode network would let the guest reach everything that the host can, and has an MTU
//! of 1,500 bytes, at which a guest without KVM spends most of its time on packets.

mod link;
mod relay;

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Instant;
use std::{io, thread};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow};
use nvme_csd_runner::plan::TARGET;
use smoltcp::iface::{Config, Interface, PollIngressSingleResult, SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::wire::{EthernetAddress, IpCidr};

use link::Link;
pub use link::MTU;
use relay::Relay;

/// The window of each connection, in each direction.
const WINDOW: usize = 1 << 20;

/// The stack's clock runs this many times slower. The link loses nothing, and a guest that takes
/// ten milliseconds to answer should not be sent a whole window again.
const SLOWDOWN: u32 = 32;

/// Serves the QEMU that connects to `socket`, on a thread of its own.
pub fn start(socket: &Path, target: SocketAddr) -> Result<()> {
    let listener = UnixListener::bind(socket);
    let listener = listener.with_context(|| format!("listening on {}", socket.display()))?;
    // The thread inherits the mask, and so leaves signals to the session.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    thread::spawn(move || {
        let link = listener.accept().and_then(|(stream, _)| Link::new(stream));
        if let Err(error) = link.and_then(|link| Gateway::new(link, target).run()) {
            eprintln!("rig: the guest's network failed: {error}");
        }
    });
    Ok(mask.thread_set_mask()?)
}

struct Gateway {
    link: Link,
    interface: Interface,
    sockets: SocketSet<'static>,
    listener: SocketHandle,
    relays: Vec<Relay>,
    target: SocketAddr,
    start: Instant,
}

impl Gateway {
    fn new(mut link: Link, target: SocketAddr) -> Self {
        let config = Config::new(EthernetAddress([0x52, 0x55, 10, 0, 2, 2]).into());
        let mut interface = Interface::new(config, &mut link, smoltcp::time::Instant::ZERO);
        interface.update_ip_addrs(|all| all.extend([IpCidr::new((*TARGET.ip()).into(), 24)]));
        let mut sockets = SocketSet::new(Vec::new());
        Self {
            listener: sockets.add(listening_socket()),
            link,
            interface,
            sockets,
            relays: Vec::new(),
            target,
            start: Instant::now(),
        }
    }

    fn now(&self) -> smoltcp::time::Instant {
        smoltcp::time::Instant::ZERO + (self.start.elapsed() / SLOWDOWN).into()
    }

    /// Returns when QEMU has gone.
    fn run(mut self) -> io::Result<()> {
        while self.link.exchange() {
            self.take_frames();
            let sockets = &mut self.sockets;
            self.relays.retain_mut(|relay| relay.pump(sockets));
            let now = self.now();
            self.interface
                .poll_egress(now, &mut self.link, &mut self.sockets);
            self.wait()?;
        }
        Ok(())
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
                self.relays.push(Relay::new(self.listener, self.target));
                self.listener = self.sockets.add(listening_socket());
            }
        }
    }

    fn wait(&mut self) -> io::Result<()> {
        let delay = self.interface.poll_delay(self.now(), &self.sockets);
        // The stack may have more to say, but cannot until the link has room.
        let delay = delay.filter(|_| self.link.has_room());
        let timeout = delay.map_or(PollTimeout::NONE, |delay| {
            let millis = (delay.total_micros() * u64::from(SLOWDOWN)).div_ceil(1000);
            PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)
        });
        let relays = self.relays.iter();
        let mut files: Vec<_> = relays
            .filter_map(|one| one.interest(&self.sockets))
            .collect();
        files.push(PollFd::new(self.link.as_fd(), self.link.interest()));
        match poll(&mut files, timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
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
