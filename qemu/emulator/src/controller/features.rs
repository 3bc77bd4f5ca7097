// SPDX-License-Identifier: MIT OR Apache-2.0

//! Get Features and Set Features. Nothing can be saved, so a reset restores every default.

use std::collections::BTreeMap;

use super::Port;
use crate::nvme::fields::u16_at;
use crate::nvme::{Command, Outcome, Status, require};
use crate::request::Request;

const ARBITRATION: u8 = 0x01;
const POWER_MANAGEMENT: u8 = 0x02;
const TEMPERATURE_THRESHOLD: u8 = 0x04;
const ERROR_RECOVERY: u8 = 0x05;
pub(crate) const NUMBER_OF_QUEUES: u8 = 0x07;
const INTERRUPT_COALESCING: u8 = 0x08;
const INTERRUPT_VECTOR: u8 = 0x09;
const WRITE_ATOMICITY: u8 = 0x0a;
const EVENT_CONFIGURATION: u8 = 0x0b;
const HOST_BEHAVIOR: u8 = 0x16;
const COMMAND_SET_PROFILE: u8 = 0x19;

const HOST_BEHAVIOR_LEN: usize = 512;

/// 70 °C, in kelvins.
pub(super) const WARNING_TEMPERATURE: u16 = 343;

/// A feature whose value is one dword.
struct Setting {
    /// The feature, and which of its sensors or vectors.
    key: (u8, u32),
    default: u32,
    /// The bits that a host can change.
    mask: u32,
}

impl Setting {
    fn named_by(command: &Command, port: Port) -> Result<Self, Status> {
        let id = command.dword(10) as u8;
        let (instance, default, mask) = match id {
            ARBITRATION => (0, 0, 0xffff_ff07),
            POWER_MANAGEMENT => (0, 0, 0xe0),
            TEMPERATURE_THRESHOLD => match command.bits(11, 21, 16) {
                0x00 => (0, WARNING_TEMPERATURE.into(), 0xffff),
                0x10 => (1, 0, 0xffff),
                _ => return Err(Status::INVALID_FIELD),
            },
            ERROR_RECOVERY | INTERRUPT_COALESCING => (0, 0, 0xffff),
            NUMBER_OF_QUEUES => (0, u32::from(port.io_queues - 1) * 0x1_0001, 0),
            INTERRUPT_VECTOR => {
                let vector = command.bits(11, 15, 0);
                require(vector <= port.io_queues.into(), Status::INVALID_FIELD)?;
                (vector, vector, 1 << 16)
            }
            WRITE_ATOMICITY => (0, 0, 1),
            EVENT_CONFIGURATION => (0, 0, 0x1ff),
            HOST_BEHAVIOR | COMMAND_SET_PROFILE => (0, 0, 0),
            _ => return Err(Status::INVALID_FIELD),
        };
        Ok(Self {
            key: (id, instance),
            default,
            mask,
        })
    }
}

pub(super) struct Features {
    changed: BTreeMap<(u8, u32), u32>,
    host_behavior: [u8; HOST_BEHAVIOR_LEN],
}

impl Default for Features {
    fn default() -> Self {
        Self {
            changed: BTreeMap::new(),
            host_behavior: [0; HOST_BEHAVIOR_LEN],
        }
    }
}

impl Features {
    /// The copy descriptor formats that the host has enabled (CDFE), one bit each.
    pub(super) fn copy_formats(&self) -> u16 {
        u16_at(&self.host_behavior, 4)
    }

    /// Whether the host has asked for notices of changed namespaces.
    pub(super) fn wants_notices(&self) -> bool {
        let configuration = self.changed.get(&(EVENT_CONFIGURATION, 0));
        configuration.is_some_and(|events| events & (1 << 8) != 0)
    }

    pub(super) fn get(&self, port: Port, request: &Request) -> Outcome {
        const CHANGEABLE: u64 = 1 << 2;
        let setting = Setting::named_by(&request.command, port)?;
        let features = match request.command.bits(10, 10, 8) {
            0 => self,
            1 | 2 => &Self::default(),
            3 => return Ok(CHANGEABLE),
            _ => return Err(Status::INVALID_FIELD),
        };
        if setting.key.0 == HOST_BEHAVIOR {
            request.send(&features.host_behavior)?;
        }
        let value = features.changed.get(&setting.key).copied();
        Ok(value.unwrap_or(setting.default).into())
    }

    pub(super) fn set(&mut self, port: Port, request: &Request) -> Outcome {
        let command = &request.command;
        let setting = Setting::named_by(command, port)?;
        require(!command.bit(10, 31), Status::FEATURE_NOT_SAVEABLE)?;
        match setting.key.0 {
            // There is one power state, and no error for reading a deallocated block.
            POWER_MANAGEMENT => require(command.bits(11, 4, 0) == 0, Status::INVALID_FIELD)?,
            ERROR_RECOVERY => require(!command.bit(11, 16), Status::INVALID_FIELD)?,
            COMMAND_SET_PROFILE => {
                require(command.bits(11, 8, 0) == 0, Status::COMMAND_SET_REJECTED)?;
            }
            NUMBER_OF_QUEUES => {
                let counts = [command.bits(11, 15, 0), command.bits(11, 31, 16)];
                require(!counts.contains(&0xffff), Status::INVALID_FIELD)?;
                return Ok(setting.default.into());
            }
            HOST_BEHAVIOR => request.receive_into(&mut self.host_behavior)?,
            _ => {}
        }
        let value = (setting.default & !setting.mask) | (command.dword(11) & setting.mask);
        self.changed.insert(setting.key, value);
        Ok(0)
    }
}
