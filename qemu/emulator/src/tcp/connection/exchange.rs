// SPDX-License-Identifier: MIT OR Apache-2.0

//! One command with its data, from its capsule to its response.

use std::cell::RefCell;
use std::sync::Arc;

use super::Connection;
use crate::buffer::Direction;
use crate::nvme::opcode::fabrics;
use crate::nvme::{Command, Outcome, Status, require};
use crate::tcp::pdu::Violation;

/// SGL descriptors: a data block at an offset in the capsule, and one that the transport moves.
const IN_CAPSULE: u8 = 0x01;
const BY_TRANSPORT: u8 = 0x5a;

pub(in crate::tcp) struct Exchange {
    pub(in crate::tcp) connection: Arc<Connection>,
    pub(in crate::tcp) command: Command,
    /// The length that the command's SGL gives.
    pub(in crate::tcp) len: usize,
    /// What `data` may take of the connection's staging bytes.
    pub(super) granted: usize,
    pub(in crate::tcp) data: RefCell<Vec<u8>>,
}

impl Exchange {
    pub(in crate::tcp) fn new(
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
    pub(in crate::tcp) fn fabrics_type(&self) -> Option<u8> {
        (self.command.opcode() == fabrics::OPCODE).then_some(self.command.0[4])
    }

    pub(in crate::tcp) fn direction(&self) -> Option<Direction> {
        match self.fabrics_type().unwrap_or(self.command.opcode()) & 0b11 {
            0b01 => Some(Direction::FromHost),
            0b10 => Some(Direction::ToHost),
            _ => None,
        }
    }

    /// Checks the SGL. Returns true if the command can start, and false if it still needs a buffer.
    pub(in crate::tcp) fn locate_data(&mut self, max_transfer: u64) -> Result<bool, Status> {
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
    pub(in crate::tcp) fn with_data(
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

    pub(in crate::tcp) fn complete(self, outcome: Outcome) {
        match outcome {
            Ok(result) => self.answer(result, 0),
            Err(status) => self.answer(0, status.field()),
        }
    }

    /// Completes with a result and a status field, even if that is an error.
    pub(in crate::tcp) fn answer(self, result: u64, status: u16) {
        Arc::clone(&self.connection).reply(self, result, status);
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.connection.leave(self.granted);
    }
}
