// SPDX-License-Identifier: MIT OR Apache-2.0

//! The target as a whole: its devices, whom it admits, and its connections.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use super::association::Association;
use super::connect::Refusal;
use super::connection::Connection;
use super::export::Export;
use super::receive;
use crate::counters::Counters;
use crate::subsystem::Subsystem;
use crate::sync::lock;

/// The pause after a failure to accept, such as for lack of descriptors, which may pass.
const RESPITE: Duration = Duration::from_millis(500);

/// The most discovery controllers of one host.
const MAX_DISCOVERIES: usize = 4;

/// Whom a target admits, and what it puts up with.
pub struct Policy {
    /// The NQNs of the hosts that may discover and connect.
    pub allowed: BTreeSet<String>,
    /// How many hosts may use one device at once; fewer than there are controller identifiers.
    pub max_hosts: usize,
    /// How many connections there may be in all.
    pub max_connections: usize,
    /// The time for a host to connect, to send or read one PDU, or to send a command's data.
    pub timeout: Duration,
    /// The address that discovery gives, instead of the one that the host reached.
    pub advertised: Option<SocketAddr>,
    /// Is told why a host was refused or a connection ended.
    pub log: fn(&str),
}

/// An NVMe/TCP target.
pub struct Target {
    pub(super) policy: Policy,
    pub(super) counters: Arc<Counters>,
    exports: Vec<Arc<Export>>,
    /// Oldest first. Each counts until its last command has let go of its buffer.
    connections: Mutex<Vec<Weak<Connection>>>,
    discoveries: AtomicU16,
    /// The discovery controllers, by the NQN of a listed host.
    discoverers: Mutex<BTreeMap<String, Vec<Weak<Association>>>>,
}

impl Target {
    /// A target that offers `subsystems`, and counts in `counters`.
    pub fn new(
        subsystems: Vec<Arc<Subsystem>>,
        counters: Arc<Counters>,
        policy: Policy,
    ) -> Arc<Self> {
        Arc::new(Self {
            policy,
            counters,
            exports: subsystems.into_iter().map(Export::new).collect(),
            connections: Mutex::default(),
            discoveries: AtomicU16::default(),
            discoverers: Mutex::default(),
        })
    }

    /// Serves whoever connects to `listener`.
    pub fn serve(self: &Arc<Self>, listener: &TcpListener) -> ! {
        loop {
            match listener.accept() {
                Ok((stream, peer)) => self.accept(stream, peer),
                Err(error) => {
                    (self.policy.log)(&format!("cannot accept a connection: {error}"));
                    thread::sleep(RESPITE);
                }
            }
        }
    }

    fn accept(self: &Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        let connection = Connection::new(self, stream, peer);
        if !self.make_room(&connection) {
            return connection.log("refused: the target has as many connections as it may");
        }
        let builder = thread::Builder::new().name("tcp-receive".into());
        if let Err(error) = builder.spawn(move || receive::serve(&connection)) {
            (self.policy.log)(&format!("{peer}: cannot start a thread: {error}"));
        }
    }

    /// At the limit, the oldest connection that has not sent Connect gives way. Otherwise idle
    /// strangers would keep out the hosts that are allowed.
    fn make_room(&self, new: &Arc<Connection>) -> bool {
        let mut connections = lock(&self.connections);
        connections.retain(|connection| connection.strong_count() > 0);
        if connections.len() >= self.policy.max_connections {
            let all = connections.iter().map(Weak::upgrade).enumerate();
            let mut strangers = all.filter_map(|(index, connection)| {
                Some((index, connection.filter(|one| one.queue.get().is_none())?))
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

    pub(crate) fn subsystems(&self) -> impl Iterator<Item = &Subsystem> {
        self.exports.iter().map(|export| &*export.subsystem)
    }

    pub(super) fn export(&self, nqn: &str) -> Option<&Arc<Export>> {
        let mut exports = self.exports.iter();
        exports.find(|export| export.subsystem.nqn() == nqn)
    }

    /// Makes a discovery controller for the listed host `name`.
    pub(super) fn discover(
        &self,
        name: &str,
        admin: &Arc<Connection>,
        keep_alive: Duration,
    ) -> Result<Arc<Association>, Refusal> {
        let mut discoverers = lock(&self.discoverers);
        let own = discoverers.entry(name.into()).or_default();
        own.retain(|one| one.upgrade().is_some_and(|one| !one.has_ended()));
        if own.len() >= MAX_DISCOVERIES {
            return Err(Refusal::Busy(
                "it has as many discovery controllers as it may",
            ));
        }
        // Linux refuses two discovery controllers with one identifier.
        let id = self.discoveries.fetch_add(1, Ordering::Relaxed) % 0x8000 + 1;
        let association = Association::for_discovery(id, admin, keep_alive);
        own.push(Arc::downgrade(&association));
        Ok(association)
    }

    /// Attaches every namespace, and puts back the devices that were pulled.
    pub fn reinsert(&self) {
        self.exports.iter().for_each(|export| export.reinsert());
    }
}
