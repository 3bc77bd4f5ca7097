// SPDX-License-Identifier: MIT OR Apache-2.0
//! One connection of the guest's, and the host's connection that carries it on.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, State};

pub struct Relay {
    guest: SocketHandle,
    /// Nothing, if the target refused or has gone.
    target: Option<TcpStream>,
}

fn connect(address: SocketAddr, events: &Epoll) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    // Edges are enough: a pump stops when this end would wait, or until the guest sends a frame.
    let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
    events.add(&stream, EpollEvent::new(flags, 0))?;
    Ok(stream)
}

impl Relay {
    /// `events` gets one whenever the target's end is worth a pump.
    pub fn new(guest: SocketHandle, target: SocketAddr, events: &Epoll) -> Self {
        let target = connect(target, events).ok();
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

/// The bytes that a call on a socket moved without waiting, or nothing if the socket has ended.
fn moved(result: io::Result<usize>) -> Option<usize> {
    match result.map_err(|error| error.kind()) {
        Err(ErrorKind::WouldBlock) => Some(0),
        Ok(0) | Err(_) => None,
        Ok(count) => Some(count),
    }
}
