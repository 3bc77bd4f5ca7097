// SPDX-License-Identifier: MIT OR Apache-2.0

//! Accepts connections, and starts a thread for each.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::connection::Connection;
use super::receive;
use super::target::Target;
use crate::sync::lock;

/// The pause after a failure to accept, such as for lack of descriptors, which may pass.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl Target {
    /// Serves whoever connects to `listener`.
    pub fn serve(self: &Arc<Self>, listener: &TcpListener) -> ! {
        loop {
            match listener.accept() {
                Ok((stream, peer)) => self.accept(stream, peer),
                Err(error) => {
                    (self.policy.log)(&format!("cannot accept a connection: {error}"));
                    thread::sleep(RETRY_PAUSE);
                }
            }
        }
    }

    fn accept(self: &Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        let connection = Connection::new(&self.policy, &self.counters, stream, peer);
        if !self.make_room(&connection) {
            return connection.log("refused: the target has as many connections as it may");
        }
        let target = Arc::clone(self);
        let builder = thread::Builder::new().name("tcp-receive".into());
        if let Err(error) = builder.spawn(move || receive::serve(&target, &connection)) {
            (self.policy.log)(&format!("{peer}: cannot start a thread: {error}"));
        }
    }

    /// At the limit, the oldest connection that has not connected and authenticated gives way.
    /// Otherwise idle strangers would keep out the hosts that are allowed.
    fn make_room(&self, new: &Arc<Connection>) -> bool {
        let mut connections = lock(&self.connections);
        connections.retain(|connection| connection.strong_count() > 0);
        if connections.len() >= self.policy.max_connections {
            let all = connections.iter().map(Weak::upgrade).enumerate();
            let mut strangers = all.filter_map(|(index, connection)| {
                Some((index, connection.filter(|one| !one.is_admitted())?))
            });
            let Some((index, oldest)) = strangers.next() else {
                return false;
            };
            oldest.log("closed to make room: it has not connected");
            oldest.cut();
            connections.remove(index);
        }
        connections.push(Arc::downgrade(new));
        true
    }
}
