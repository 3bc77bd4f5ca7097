// SPDX-License-Identifier: MIT OR Apache-2.0
//! One connection of the guest's, and the host's connection that carries it on.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags};
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, State};

use super::link::moved;

pub struct Relay {
    guest: SocketHandle,
    /// Nothing, if the target refused or has gone.
    target: Option<TcpStream>,
}

fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    Ok(stream)
}

impl Relay {
    pub fn new(guest: SocketHandle, target: SocketAddr) -> Self {
        let target = connect(target).ok();
        Self { guest, target }
    }

    /// Moves what it can without waiting, and says whether the connection is still there.
    pub fn pump(&mut self, sockets: &mut SocketSet<'_>) -> bool {
        let guest = sockets.get_mut::<Socket>(self.guest);
        match guest.state() {
            State::Closed | State::TimeWait | State::Listen => {
                sockets.remove(self.guest);
                return false;
            }
            State::SynReceived => return true,
            _ => {}
        }
        let target = self.target.take();
        self.target = target.filter(|target| carry(guest, target).is_some());
        if self.target.is_none() {
            while guest.recv(|data| (data.len(), data.len())).unwrap_or(0) > 0 {}
            guest.close();
        }
        true
    }

    pub fn interest(&self, sockets: &SocketSet<'_>) -> Option<PollFd<'_>> {
        let guest = sockets.get::<Socket>(self.guest);
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::POLLIN, guest.can_send());
        flags.set(PollFlags::POLLOUT, guest.can_recv());
        // An error would be reported even with no flag, over and over.
        let target = self.target.as_ref().filter(|_| !flags.is_empty())?;
        Some(PollFd::new(target.as_fd(), flags))
    }
}

/// Gives nothing once either end has finished. NVMe/TCP has no use for half a connection.
fn carry(guest: &mut Socket<'_>, mut target: &TcpStream) -> Option<()> {
    let both = |count: Option<usize>| (count.unwrap_or(0), count);
    while guest.can_send() {
        let read = guest.send(|room| both(moved(target.read(room))));
        if read.ok()?? == 0 {
            break;
        }
    }
    while guest.can_recv() {
        let written = guest.recv(|data| both(moved(target.write(data))));
        if written.ok()?? == 0 {
            break;
        }
    }
    guest.may_recv().then_some(())
}
