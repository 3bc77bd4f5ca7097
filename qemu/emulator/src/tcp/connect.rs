// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Connect command, which makes a connection a queue.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::connection::Exchange;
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

struct Parameters {
    host: Host,
    subsystem: String,
    controller: u16,
}

/// Answers the first command of a connection. If that is a Connect that `target` accepts, `slot`
/// has the new queue before the host gets the answer.
pub(super) fn answer(target: &Arc<Target>, slot: &OnceLock<Queue>, exchange: Exchange) {
    const DO_NOT_RETRY: u16 = 1 << 15;
    let connection = Arc::clone(&exchange.connection);
    let (refusal, host) = match Parameters::of(&exchange) {
        Err(refusal) => (refusal, "a host".into()),
        Ok(parameters) => match parameters.connect(target, &exchange) {
            Ok(queue) => {
                let id = queue.association.id;
                slot.get_or_init(|| queue);
                return exchange.complete(Ok(id.into()));
            }
            // Quoted, since anyone can send any bytes.
            Err(refusal) => (refusal, format!("{:?}", parameters.host.nqn)),
        },
    };
    let (result, status, why) = match refusal {
        Refusal::Status(status) => (0, status.field(), "its first command is no valid Connect"),
        Refusal::Format => (0, Status(0x180).field(), "unknown record format"),
        Refusal::Busy(why) => (0, Status(0x181).field() & !DO_NOT_RETRY, why),
        Refusal::Command(offset, why) => (offset.into(), Status(0x182).field(), why),
        Refusal::Data(offset, why) => (1 << 16 | u64::from(offset), Status(0x182).field(), why),
        Refusal::Unlisted => (0, Status(0x184).field(), "it is not on the allow-list"),
        Refusal::Absent => return connection.cut(),
    };
    connection.log(&format!("refused {host}: {why}"));
    exchange.answer(result, status);
}

impl Parameters {
    fn of(exchange: &Exchange) -> Result<Self, Refusal> {
        if exchange.fabrics_type() != Some(fabrics::CONNECT) {
            return Err(Refusal::Status(Status::COMMAND_SEQUENCE_ERROR));
        }
        if exchange.command.bits(10, 15, 0) != 0 {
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
        })
    }

    fn connect(&self, target: &Arc<Target>, exchange: &Exchange) -> Result<Queue, Refusal> {
        let (command, connection) = (&exchange.command, &exchange.connection);
        // First, so that a stranger does not learn which subsystems exist.
        if !target.policy.allowed.contains(&self.host.nqn) {
            return Err(Refusal::Unlisted);
        }
        let id = command.bits(10, 31, 16) as u16;
        let entries = (command.dword(11) as u16).saturating_add(1);
        if !(2..=MAX_QUEUE_ENTRIES).contains(&entries) {
            return Err(Refusal::Command(44, "the queue's size is out of range"));
        }
        if id == 0 && self.controller != ANY_CONTROLLER {
            return Err(Refusal::Data(16, "it asks for a particular controller"));
        }
        let keep_alive = Duration::from_millis(command.dword(12).into());
        let export = target.export(&self.subsystem);
        let association = match (export, id) {
            (None, 0) if self.subsystem == discovery::NQN => {
                target.discover(&self.host.nqn, connection, keep_alive)?
            }
            (None, _) => return Err(Refusal::Data(256, "there is no such subsystem")),
            // Without keep-alive, the target could not notice a dead host, which would count
            // against the limit for ever.
            (Some(_), 0) if keep_alive.is_zero() => {
                return Err(Refusal::Command(48, "it has turned keep-alive off"));
            }
            (Some(export), 0) => export.admit(&self.host, connection, keep_alive)?,
            (Some(export), _) => {
                let association = export.find(&self.host, self.controller);
                let association = association.ok_or(Refusal::Busy("its controller has gone"))?;
                association.add_queue(id, connection)?;
                association
            }
        };
        connection.set_connected(id, entries);
        Ok(Queue {
            id,
            association,
            export: export.cloned(),
            target: Arc::clone(target),
        })
    }
}
