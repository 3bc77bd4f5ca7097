// SPDX-License-Identifier: MIT OR Apache-2.0

//! The NVMe/TCP front end: a target that offers its devices to several hosts at once.
//!
//! Each connection is one queue, with a thread that receives and one that sends. The devices'
//! threads serve all hosts, so they never wait for the network: a command starts only once its
//! data has arrived, and what it returns is kept until the host takes it.
//!
//! Each module imports only from those after it: `listener`, `receive`, `send`, `admission`,
//! `connect`, `queue`, `transport` and `discovery`, `target`, `auth`, `export`, `association`,
//! `connection`.
//!
//! Locks nest in this order: an export, an association, a session's gate, a connection's gate, then
//! a connection's state.

mod admission;
mod association;
mod auth;
mod connect;
mod connection;
mod discovery;
mod export;
mod gate;
mod listener;
mod memories;
mod pdu;
mod policy;
mod properties;
mod queue;
mod receive;
mod refusal;
mod send;
mod socket;
mod target;
mod transport;

pub use auth::{SECRET_PREFIX, Secrets};
pub use policy::Policy;
pub use target::Target;

/// The longest NQN, in bytes.
pub const MAX_NQN: usize = 223;

/// In Connect's data and in the discovery log: whichever controller the target makes.
const ANY_CONTROLLER: u16 = 0xffff;

const IO_QUEUES: u16 = 16;

const MAX_QUEUE_ENTRIES: u16 = 128;

/// The most data that may come with a command, to an I/O queue and to any other.
const IO_CAPSULE_DATA: usize = 16 << 10;
const ADMIN_CAPSULE_DATA: usize = 8 << 10;

/// MAXH2CDATA: the most data in one PDU from the host.
const MAX_PDU_DATA: usize = 1 << 20;

/// The limit on the data buffers of one connection's commands. A single larger command runs alone.
const STAGING_BYTES: usize = 8 << 20;
