// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Connect command, which asks that a connection be made a queue.

use std::sync::Arc;
use std::time::Duration;

use super::connection::{Connection, Exchange};
use super::export::Host;
use super::queue::Queue;
use super::refusal::Refusal;
use super::target::Target;
use super::{ANY_CONTROLLER, MAX_QUEUE_ENTRIES, discovery};
use crate::buffer::Direction;
use crate::nvme::Status;
use crate::nvme::fields::u16_at;
use crate::nvme::opcode::fabrics;

pub(super) const DATA_LEN: usize = 1024;

/// What a Connect command asks for.
pub(super) struct QueueRequest {
    pub(super) host: Host,
    pub(super) subsystem: String,
    /// For an admin queue, the identifier that its controller will have.
    pub(super) controller: u16,
    id: u16,
    entries: u16,
    keep_alive: Duration,
}

/// Logs why `host` gets no queue, and fails its command. Returns the status field.
pub(super) fn refuse(exchange: Exchange, host: Option<&str>, refusal: Refusal) -> u16 {
    const DO_NOT_RETRY: u16 = 1 << 15;
    let busy = Status(0x181).field() & !DO_NOT_RETRY;
    let (result, status, why) = match refusal {
        Refusal::Status(status) => (0, status.field(), "its first command is no valid Connect"),
        Refusal::Format => (0, Status(0x180).field(), "unknown record format"),
        Refusal::Busy(why) => (0, busy, why),
        Refusal::Command(offset, why) => (offset.into(), Status(0x182).field(), why),
        Refusal::Data(offset, why) => (1 << 16 | u64::from(offset), Status(0x182).field(), why),
        Refusal::Unlisted => (0, Status(0x184).field(), "it is not on the allow-list"),
        Refusal::Absent => {
            exchange.connection.cut();
            return busy;
        }
    };
    // Quoted, since anyone can send any bytes.
    let host = host.map_or("a host".into(), |nqn| format!("{nqn:?}"));
    exchange.connection.log(&format!("refused {host}: {why}"));
    exchange.answer(result, status);
    status
}

impl QueueRequest {
    /// Reads and checks the first command of a connection. That neither changes nor reveals the
    /// state of any controller. A refusal comes with the host's NQN, if the command has one.
    pub(super) fn of(
        target: &Target,
        exchange: &Exchange,
    ) -> Result<Self, (Option<String>, Refusal)> {
        let mut request = Self::parse(exchange).map_err(|refusal| (None, refusal))?;
        if let Err(refusal) = request.check(target) {
            return Err((Some(request.host.nqn), refusal));
        }
        if request.id == 0 {
            request.controller = match target.export(&request.subsystem) {
                Some(export) => export.next_controller(),
                None => target.next_discovery_controller(),
            };
        }
        let connection = &exchange.connection;
        connection.set_queue(request.id, request.entries);
        Ok(request)
    }

    fn parse(exchange: &Exchange) -> Result<Self, Refusal> {
        let command = &exchange.command;
        if exchange.fabrics_type() != Some(fabrics::CONNECT) {
            return Err(Refusal::Status(Status::COMMAND_SEQUENCE_ERROR));
        }
        if command.bits(10, 15, 0) != 0 {
            return Err(Refusal::Format);
        }
        let mut data = [0; DATA_LEN];
        let copied = exchange.with_data(DATA_LEN, Direction::FromHost, |found| {
            data.copy_from_slice(found);
            Ok(())
        });
        copied.map_err(Refusal::Status)?;
        let name = |offset: u16| {
            let field = &data[offset.into()..][..256];
            let name = std::ffi::CStr::from_bytes_until_nul(field).ok();
            let name = name.and_then(|name| name.to_str().ok()).map(str::to_owned);
            name.ok_or(Refusal::Data(offset, "an NQN is malformed"))
        };
        Ok(Self {
            host: Host {
                nqn: name(512)?,
                id: std::array::from_fn(|index| data[index]),
            },
            subsystem: name(256)?,
            controller: u16_at(&data, 16),
            id: command.bits(10, 31, 16) as u16,
            entries: (command.dword(11) as u16).saturating_add(1),
            keep_alive: Duration::from_millis(command.dword(12).into()),
        })
    }

    fn check(&self, target: &Target) -> Result<(), Refusal> {
        // First, so that a stranger does not learn which subsystems exist.
        let name = &self.host.nqn;
        if !target.policy.allowed.contains(name) && !target.secrets.has(name) {
            return Err(Refusal::Unlisted);
        }
        if !(2..=MAX_QUEUE_ENTRIES).contains(&self.entries) {
            return Err(Refusal::Command(44, "the queue's size is out of range"));
        }
        if self.id == 0 && self.controller != ANY_CONTROLLER {
            return Err(Refusal::Data(16, "it asks for a particular controller"));
        }
        match (target.export(&self.subsystem), self.id) {
            (None, 0) if self.subsystem == discovery::NQN => Ok(()),
            (None, _) => Err(Refusal::Data(256, "there is no such subsystem")),
            // Without keep-alive, the target could not notice a dead host, which would count
            // against the limit for ever.
            (Some(_), 0) if self.keep_alive.is_zero() => {
                Err(Refusal::Command(48, "it has turned keep-alive off"))
            }
            (Some(_), _) => Ok(()),
        }
    }

    /// Makes `connection` the queue, of a new controller or of the one that it names.
    pub(super) fn grant(
        &self,
        target: &Arc<Target>,
        connection: &Arc<Connection>,
    ) -> Result<Queue, Refusal> {
        let (host, controller, keep_alive) = (&self.host, self.controller, self.keep_alive);
        let export = target.export(&self.subsystem);
        let association = match (export, self.id) {
            (None, _) => target.discover(&host.nqn, controller, connection, keep_alive)?,
            (Some(export), 0) => export.admit(host, controller, connection, keep_alive)?,
            (Some(export), id) => {
                let association = export.find(host, controller);
                let association = association.ok_or(Refusal::Busy("its controller has gone"))?;
                association.add_queue(id, connection)?;
                association
            }
        };
        connection.set_admitted();
        Ok(Queue {
            id: self.id,
            association,
            export: export.cloned(),
            target: Arc::clone(target),
        })
    }
}
