// SPDX-License-Identifier: MIT OR Apache-2.0

//! The program table.

use std::sync::Arc;

use nvme_csd_programs::{PROGRAMS, Program};

use super::ALL;
use crate::nvme::fields::put;
use crate::nvme::{Status, require};

/// A program in the table.
pub(super) struct Resident(pub(super) &'static Program);

struct Slot {
    /// Each unfinished run holds a clone.
    program: Arc<Resident>,
    active: bool,
}

impl Slot {
    fn in_use(&self) -> bool {
        Arc::strong_count(&self.program) > 1
    }
}

/// Programs by index (PIND).
pub(super) struct ProgramTable(Vec<Option<Slot>>);

impl ProgramTable {
    /// The built-in programs, inactive. They are in reverse order with gaps, so that a host which
    /// guesses an index fails at once.
    pub(super) fn built_in() -> Self {
        let slots = PROGRAMS.iter().rev().map(|program| Slot {
            program: Arc::new(Resident(program)),
            active: false,
        });
        Self(slots.flat_map(|slot| [None, Some(slot)]).collect())
    }

    fn slot(&mut self, index: u16) -> Result<&mut Slot, Status> {
        let entry = self.0.get_mut(usize::from(index));
        let entry = entry.ok_or(Status::INVALID_PROGRAM_INDEX)?;
        entry.as_mut().ok_or(Status::NO_PROGRAM)
    }

    pub(super) fn activate(&mut self, index: u16, limit: u16) -> Result<(), Status> {
        let active = self.0.iter().flatten().filter(|slot| slot.active).count();
        let slot = self.slot(index)?;
        let has_room = slot.active || active < limit.into();
        require(has_room, Status::TOO_MANY_ACTIVE_PROGRAMS)?;
        slot.active = true;
        Ok(())
    }

    pub(super) fn deactivate(&mut self, index: u16) -> Result<(), Status> {
        let slots = match index {
            ALL => self.0.iter_mut().flatten().collect(),
            _ => vec![self.slot(index)?],
        };
        let idle = !slots.iter().any(|slot| slot.in_use());
        require(idle, Status::PROGRAM_IN_USE)?;
        for slot in slots {
            slot.active = false;
        }
        Ok(())
    }

    /// An active program, which is in use until the caller drops it.
    pub(super) fn acquire(&mut self, index: u16) -> Result<Arc<Resident>, Status> {
        let slot = self.slot(index)?;
        require(slot.active, Status::PROGRAM_NOT_ACTIVATED)?;
        Ok(Arc::clone(&slot.program))
    }

    pub(super) fn log(&self) -> Vec<u8> {
        const DEVICE_DEFINED: u8 = 2;
        const HAS_UNIQUE_ID: u8 = 1 << 3;
        let mut log = vec![0; 64 * (1 + self.0.len())];
        put(&mut log, 0, (self.0.len() as u32).to_le_bytes());
        for (descriptor, slot) in log.chunks_exact_mut(64).skip(1).zip(&self.0) {
            if let Some(slot) = slot {
                descriptor[0] = DEVICE_DEFINED | (u8::from(slot.active) << 2) | HAS_UNIQUE_ID;
                put(descriptor, 8, slot.program.0.id.to_le_bytes());
            }
        }
        log
    }
}
