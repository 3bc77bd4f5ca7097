// SPDX-License-Identifier: MIT OR Apache-2.0

//! The settings of a target.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

/// Which hosts a target admits, and its limits and time-outs.
pub struct Policy {
    /// The NQNs of the hosts that may discover and connect. One that has no secret need only give
    /// its name.
    pub allowed: BTreeSet<String>,
    /// How many hosts may use one device at once; fewer than there are controller identifiers.
    pub max_hosts: usize,
    /// How many connections there may be in all.
    pub max_connections: usize,
    /// The time for a host to connect and authenticate, to send or read one PDU, or to send a
    /// command's data.
    pub timeout: Duration,
    /// The address that discovery gives, instead of the one that the host reached.
    pub advertised: Option<SocketAddr>,
    /// Is told why a host was refused or a connection ended.
    pub log: fn(&str),
}
