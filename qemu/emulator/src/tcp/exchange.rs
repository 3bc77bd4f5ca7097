// SPDX-License-Identifier: MIT OR Apache-2.0

//! One command with its data, from its capsule to its response.

use std::cell::RefCell;
use std::sync::{Arc, RwLock};

use super::connection::Connection;
use super::pdu::Violation;
use crate::buffer::{Buffer, Direction};
use crate::nvme::opcode::fabrics;
use crate::nvme::{Command, Outcome, Status, require};
use crate::request::{BufferWork, CmbData, Outage, Transport};
use crate::sync::{read, write};

/// SGL descriptors: a data block at an offset in the capsule, and one that the transport moves.
const IN_CAPSULE: u8 = 0x01;
const BY_TRANSPORT: u8 = 0x5a;

/// Lets commands act until it is closed.
#[derive(Default)]
pub(super) struct Gate {
    closed: RwLock<bool>,
}

impl Gate {
    fn while_open(&self, work: impl FnOnce() -> Result<(), Status>) -> Result<(), Status> {
        let closed = read(&self.closed);
        require(!*closed, Status::ABORTED_QUEUE_DELETED)?;
        work()
    }

    /// Once this returns, no command is acting.
    pub(super) fn close(&self) {
        *write(&self.closed) = true;
    }
}

pub(super) struct Exchange {
    pub(super) connection: Arc<Connection>,
    pub(super) command: Command,
    /// The length that the command's SGL gives.
    pub(super) len: usize,
    /// What `data` may take of the connection's staging bytes.
    pub(super) granted: usize,
    pub(super) data: RefCell<Vec<u8>>,
}

impl Exchange {
    pub(super) fn new(
        connection: &Arc<Connection>,
        command: Command,
        in_capsule: Vec<u8>,
    ) -> Result<Self, Violation> {
        connection.enter()?;
        Ok(Self {
            connection: Arc::clone(connection),
            command,
            len: command.dword(8) as usize,
            granted: 0,
            data: in_capsule.into(),
        })
    }

    /// For a Fabrics command, its type.
    pub(super) fn fabrics_type(&self) -> Option<u8> {
        (self.command.opcode() == fabrics::OPCODE).then_some(self.command.0[4])
    }

    pub(super) fn direction(&self) -> Option<Direction> {
        match self.fabrics_type().unwrap_or(self.command.opcode()) & 0b11 {
            0b01 => Some(Direction::FromHost),
            0b10 => Some(Direction::ToHost),
            _ => None,
        }
    }

    /// Checks the SGL, and says whether the command has all the buffer that it needs.
    pub(super) fn locate_data(&mut self, max_transfer: u64) -> Result<bool, Status> {
        let uses_sgl = matches!(self.command.bits(0, 15, 14), 0b01 | 0b10);
        require(uses_sgl, Status::INVALID_FIELD)?;
        if self.len == 0 {
            self.data.get_mut().clear();
            return Ok(true);
        }
        let direction = self.direction().ok_or(Status::INVALID_SGL_LENGTH)?;
        let data = self.data.get_mut();
        match self.command.0[39] {
            IN_CAPSULE if direction == Direction::FromHost => {
                let offset = self.command.qword(6);
                require(offset < data.len() as u64, Status::INVALID_SGL_OFFSET)?;
                data.drain(..offset as usize);
                require(self.len <= data.len(), Status::INVALID_SGL_LENGTH)?;
                data.truncate(self.len);
                Ok(true)
            }
            BY_TRANSPORT if data.is_empty() => {
                require(self.len as u64 <= max_transfer, Status::INVALID_FIELD)?;
                Ok(false)
            }
            _ => Err(Status::INVALID_SGL_TYPE),
        }
    }

    /// Runs `work` on the data, which must be `len` bytes that go that way.
    pub(super) fn with_data(
        &self,
        len: usize,
        direction: Direction,
        work: impl FnOnce(&mut [u8]) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let mut data = self.data.borrow_mut();
        let matches = data.len() == len && self.direction() == Some(direction);
        require(matches, Status::INVALID_SGL_LENGTH)?;
        work(&mut data)
    }

    pub(super) fn complete(self, outcome: Outcome) {
        match outcome {
            Ok(result) => self.answer(result, 0),
            Err(status) => self.answer(0, status.field()),
        }
    }

    /// Completes with a result and a status field, even if that is an error.
    pub(super) fn answer(self, result: u64, status: u16) {
        Arc::clone(&self.connection).reply(self, result, status);
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.connection.leave(self.granted);
    }
}

/// The way back for a command that a controller has taken.
pub(super) struct TcpTransport {
    pub(super) exchange: Exchange,
    /// That of the controller, which a reset closes.
    pub(super) gate: Arc<Gate>,
}

impl TcpTransport {
    fn while_open(&self, work: impl FnOnce() -> Result<(), Status>) -> Result<(), Status> {
        let queue = &self.exchange.connection.gate;
        self.gate.while_open(|| queue.while_open(work))
    }

    fn fail(self, outage: Outage, last_act: impl FnOnce(Self)) {
        let (connection, gate) = (self.exchange.connection.clone(), self.gate.clone());
        if let Some(queue) = connection.queue.get() {
            let association = &queue.association;
            association.break_down(&gate, outage, || last_act(self));
        }
    }

    fn post(self, outcome: Outcome) {
        // If the controller has gone, there is nobody to tell.
        let _ = self.gate.while_open(|| {
            self.exchange.complete(outcome);
            Ok(())
        });
    }
}

impl Transport for TcpTransport {
    fn transfer(
        &self,
        len: usize,
        direction: Direction,
        _: CmbData,
        work: BufferWork<'_>,
    ) -> Result<(), Status> {
        let lend = |data: &mut [u8]| work(&Buffer(vec![data.into()]));
        self.while_open(|| self.exchange.with_data(len, direction, lend))
    }

    fn unless_abandoned(&self, work: &mut dyn FnMut() -> Result<(), Status>) -> Result<(), Status> {
        self.while_open(work)
    }

    fn complete(self: Box<Self>, outcome: Outcome) {
        self.post(outcome);
    }

    fn break_down(self: Box<Self>, outage: Outage) {
        self.fail(outage, drop);
    }

    fn break_down_after(self: Box<Self>, outcome: Outcome, outage: Outage) {
        self.fail(outage, |transport| transport.post(outcome));
    }
}
