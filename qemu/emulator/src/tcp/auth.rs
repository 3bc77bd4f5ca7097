// SPDX-License-Identifier: MIT OR Apache-2.0

//! In-band authentication with DH-HMAC-CHAP, which each connection does on its own.
//!
//! The host sends its messages with Authentication Send, and fetches the target's with
//! Authentication Receive. One transaction is:
//!
//! ```text
//! host    Negotiate   its hashes and groups
//! target  Challenge   a hash, a group, a challenge and a public value
//! host    Reply       its response and public value, and perhaps a challenge of its own
//! target  Success1    the response to that challenge
//! host    Success2    only if it sent a challenge
//! ```
//!
//! Either end may send a failure instead, which is final for the connection. After a success the
//! host may start another transaction at any time, and its commands go on meanwhile.

mod challenge;
mod group;
mod hash;
mod message;
mod secrets;

use std::mem;
use std::time::{Duration, Instant};

use self::challenge::Challenge;
use self::message::{Failure, Message};
use super::connection::{Connection, Exchange};
use super::socket::End;
use crate::buffer::Direction;
use crate::nvme::fields::put;
use crate::nvme::opcode::fabrics;
use crate::nvme::{Status, require};

pub(super) use secrets::Credentials;
pub use secrets::{SECRET_PREFIX, Secrets};

/// SECP, SPSP1 and SPSP0 in both commands.
const SECURITY_PROTOCOL: u32 = 0xe9_01_01;

/// How long a connection stays open after a failure, so that the last response gets out.
const LINGER: Duration = Duration::from_secs(1);

/// What comes next, once the host has fetched any message that is waiting for it.
enum Step {
    Negotiate,
    Reply(Challenge),
    Success2,
    Succeeded,
    Failed,
}

/// One connection's side of the protocol.
pub(super) struct Authenticator {
    credentials: Credentials,
    /// A transaction has succeeded, and none has failed.
    authenticated: bool,
    transaction: u16,
    next: Step,
    /// The message that the host has yet to fetch.
    outgoing: Option<Vec<u8>>,
    /// When the connection ends, unless the transaction succeeds first.
    deadline: Option<Instant>,
}

/// Whether this is Authentication Send or Authentication Receive.
pub(super) fn is_authentication(exchange: &Exchange) -> bool {
    let kind = exchange.fabrics_type();
    matches!(kind, Some(fabrics::AUTH_SEND | fabrics::AUTH_RECEIVE))
}

impl Authenticator {
    /// The first transaction must succeed by `deadline`.
    pub(super) fn new(credentials: Credentials, deadline: Instant) -> Self {
        Self {
            credentials,
            authenticated: false,
            transaction: 0,
            next: Step::Negotiate,
            outgoing: None,
            deadline: Some(deadline),
        }
    }

    pub(super) fn is_authenticated(&self) -> bool {
        self.authenticated
    }

    pub(super) fn check_deadline(&self, now: Instant) -> Result<(), End> {
        match self.next {
            _ if self.deadline.is_none_or(|deadline| now <= deadline) => Ok(()),
            // The log has the cause already.
            Step::Failed => Err(End::Closed),
            _ => Err(End::GivenUp("the host took too long to authenticate")),
        }
    }

    /// Does the work of an authentication command, which the caller completes. A wrong message is
    /// no error of its command: the host learns of it from the next message.
    pub(super) fn serve(&mut self, exchange: &Exchange) -> Result<(), Status> {
        let (command, connection) = (&exchange.command, &exchange.connection);
        let protocol = command.bits(10, 31, 8);
        require(protocol == SECURITY_PROTOCOL, Status::INVALID_FIELD)?;
        let len = command.dword(11) as usize;
        if exchange.direction() == Some(Direction::ToHost) {
            exchange.with_data(len, Direction::ToHost, |buffer| self.give(buffer))?;
        } else {
            exchange.with_data(len, Direction::FromHost, |bytes| {
                self.take(connection, bytes)
            })?;
        }
        match (&self.next, &self.outgoing) {
            (Step::Succeeded, None) => {
                (self.authenticated, self.next, self.deadline) = (true, Step::Negotiate, None);
            }
            (Step::Failed, None) => self.end_within(LINGER),
            _ => self.end_within(connection.policy.timeout),
        }
        Ok(())
    }

    /// Never puts the deadline off.
    fn end_within(&mut self, time: Duration) {
        let latest = Instant::now() + time;
        self.deadline = Some(self.deadline.map_or(latest, |set| set.min(latest)));
    }

    fn give(&mut self, buffer: &mut [u8]) -> Result<(), Status> {
        let message = self.outgoing.as_ref();
        let message = message.ok_or(Status::COMMAND_SEQUENCE_ERROR)?;
        require(message.len() <= buffer.len(), Status::INVALID_FIELD)?;
        put(buffer, 0, message);
        self.outgoing = None;
        Ok(())
    }

    fn take(&mut self, connection: &Connection, bytes: &[u8]) -> Result<(), Status> {
        let transaction = message::transaction(bytes);
        let step = mem::replace(&mut self.next, Step::Failed);
        match step {
            Step::Failed => return Err(Status::AUTHENTICATION_REQUIRED),
            Step::Negotiate => self.transaction = transaction,
            _ => {}
        }
        let in_turn = self.outgoing.take().is_none() && transaction == self.transaction;
        let advanced = match (step, Message::parse(bytes)) {
            (step, Ok(Message::Failure2)) => {
                let cause = match step {
                    Step::Success2 => "it expects another secret of the controller",
                    _ => "it has given up",
                };
                self.fail(connection, cause);
                return Ok(());
            }
            (step, Ok(message)) if in_turn => self.advance(step, &message),
            (_, Ok(_)) => Err(Failure::OUT_OF_SEQUENCE),
            (_, Err(failure)) => Err(failure),
        };
        match advanced {
            Ok(next) => self.next = next,
            Err(failure) => {
                self.outgoing = Some(message::failure(self.transaction, failure));
                self.fail(connection, failure.1);
            }
        }
        Ok(())
    }

    fn advance(&mut self, step: Step, message: &Message<'_>) -> Result<Step, Failure> {
        match (step, message) {
            (Step::Negotiate, Message::Negotiate(offer)) => {
                let challenge = Challenge::new(&self.credentials, self.transaction, offer)?;
                self.outgoing = Some(challenge.message());
                Ok(Step::Reply(challenge))
            }
            (Step::Reply(challenge), Message::Reply(reply)) => {
                self.outgoing = Some(challenge.check(&self.credentials, reply)?);
                Ok(reply.challenge.map_or(Step::Succeeded, |_| Step::Success2))
            }
            (Step::Success2, Message::Success2) => Ok(Step::Succeeded),
            _ => Err(Failure::OUT_OF_SEQUENCE),
        }
    }

    fn fail(&mut self, connection: &Connection, cause: &str) {
        (self.authenticated, self.next) = (false, Step::Failed);
        let host = &self.credentials.host;
        connection.log(&format!("authentication of {host:?} failed: {cause}"));
    }
}
