// SPDX-License-Identifier: MIT OR Apache-2.0

//! The program table.

use std::iter;
use std::sync::Arc;

use nvme_csd_programs::PROGRAMS;

use super::plain::PlainProgram;
use super::resident::Resident;
use super::{ALL, ComputeLimits};
use crate::nvme::fields::put;
use crate::nvme::{Status, require};

/// The programs that a device defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramSet {
    /// This project's, which have identifiers.
    BuiltIn,
    /// The plain device's, which have none.
    Plain,
}

impl ProgramSet {
    pub(crate) fn count(self) -> u32 {
        self.residents().len() as u32
    }

    /// In order of their indexes. The built-in programs are reversed, so that a host which guesses
    /// an index fails at once.
    fn residents(self) -> Vec<Resident> {
        match self {
            Self::BuiltIn => PROGRAMS.iter().rev().map(Resident::BuiltIn).collect(),
            Self::Plain => PlainProgram::ALL.map(Resident::Plain).into(),
        }
    }
}

/// What the first piece of a downloaded program says of it.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub(super) type_code: u8,
    pub(super) id: Option<u64>,
    pub(super) len: usize,
}

enum State {
    /// The pieces so far.
    Arriving(Vec<u8>),
    /// The compiler has the whole image, and will call [`ProgramTable::install`].
    Compiling,
    Ready {
        /// Each unfinished run holds a clone.
        program: Arc<Resident>,
        active: bool,
    },
}

struct Slot {
    /// `None` for a device-defined program.
    label: Option<Label>,
    state: State,
}

impl State {
    fn inactive(program: Resident) -> Self {
        Self::Ready {
            program: Arc::new(program),
            active: false,
        }
    }

    fn in_use(&self) -> bool {
        match self {
            Self::Arriving(_) => false,
            Self::Compiling => true,
            Self::Ready { program, .. } => Arc::strong_count(program) > 1,
        }
    }

    fn is_active(&self) -> bool {
        matches!(self, Self::Ready { active: true, .. })
    }
}

/// Programs by index (PIND).
pub(super) struct ProgramTable {
    entries: Vec<Option<Slot>>,
    /// No lower index takes a download.
    first_downloadable: usize,
}

impl ProgramTable {
    /// The device-defined programs, all inactive.
    pub(super) fn new(limits: &ComputeLimits) -> Self {
        let programs = limits.programs.residents().into_iter();
        let slots = programs.map(|program| {
            Some(Slot {
                label: None,
                state: State::inactive(program),
            })
        });
        let entries: Vec<_> = match (limits.list_entries, limits.programs) {
            (Some(len), _) => {
                // Index FFFFh stays empty, because two commands take it to mean every program.
                let end = len.min(ALL.into()) as usize;
                let before = iter::repeat_with(|| None).take(end.saturating_sub(slots.len()));
                let entries = before.chain(slots).chain([None]);
                entries.take(len as usize).collect()
            }
            // The gaps take downloaded programs.
            (None, ProgramSet::BuiltIn) => slots.flat_map(|slot| [None, slot]).collect(),
            (None, ProgramSet::Plain) => slots.collect(),
        };
        let mut empty = (0..entries.len()).filter(|&index| entries[index].is_none());
        let first_downloadable = empty.nth(limits.fixed_indexes as usize);
        Self {
            first_downloadable: first_downloadable.unwrap_or(entries.len()),
            entries,
        }
    }

    fn entry(&mut self, index: u16) -> Result<&mut Option<Slot>, Status> {
        let entry = self.entries.get_mut(usize::from(index));
        entry.ok_or(Status::INVALID_PROGRAM_INDEX)
    }

    fn downloadable(&mut self, index: u16) -> Result<&mut Option<Slot>, Status> {
        let is_fixed = usize::from(index) < self.first_downloadable || index == ALL;
        let entry = self.entry(index)?;
        let is_device_defined = entry.as_ref().is_some_and(|slot| slot.label.is_none());
        require(
            !is_fixed && !is_device_defined,
            Status::INDEX_NOT_DOWNLOADABLE,
        )?;
        Ok(entry)
    }

    /// A whole program, and whether it is active.
    fn ready(&mut self, index: u16) -> Result<(&Arc<Resident>, &mut bool), Status> {
        match self.entry(index)?.as_mut().map(|slot| &mut slot.state) {
            Some(State::Ready { program, active }) => Ok((program, active)),
            _ => Err(Status::NO_PROGRAM),
        }
    }

    pub(super) fn activate(&mut self, index: u16, limit: u16) -> Result<(), Status> {
        let slots = self.entries.iter().flatten();
        let count = slots.filter(|slot| slot.state.is_active()).count();
        let (_, active) = self.ready(index)?;
        let has_room = *active || count < limit.into();
        require(has_room, Status::TOO_MANY_ACTIVE_PROGRAMS)?;
        *active = true;
        Ok(())
    }

    pub(super) fn deactivate(&mut self, index: u16) -> Result<(), Status> {
        let programs: Vec<_> = match index {
            ALL => (self.entries.iter_mut().flatten())
                .filter_map(|slot| match &mut slot.state {
                    State::Ready { program, active } => Some((&*program, active)),
                    _ => None,
                })
                .collect(),
            _ => vec![self.ready(index)?],
        };
        let idle = programs.iter().all(|(it, _)| Arc::strong_count(it) == 1);
        require(idle, Status::PROGRAM_IN_USE)?;
        for (_, active) in programs {
            *active = false;
        }
        Ok(())
    }

    /// An active program, which is in use until the caller drops it.
    pub(super) fn acquire(&mut self, index: u16) -> Result<Arc<Resident>, Status> {
        let (program, active) = self.ready(index)?;
        require(*active, Status::PROGRAM_NOT_ACTIVATED)?;
        Ok(Arc::clone(program))
    }

    /// Takes an empty index for a program. All downloaded ones together may have `room` bytes.
    pub(super) fn reserve(&mut self, index: u16, label: Label, room: usize) -> Result<(), Status> {
        let labels = self.entries.iter().flatten().filter_map(|slot| slot.label);
        let used: usize = labels.map(|label| label.len).sum();
        let entry = self.downloadable(index)?;
        require(entry.is_none(), Status::PROGRAM_IN_USE)?;
        require(used + label.len <= room, Status::TOO_MANY_PROGRAM_BYTES)?;
        *entry = Some(Slot {
            label: Some(label),
            state: State::Arriving(Vec::new()),
        });
        Ok(())
    }

    /// Adds the next piece, and gives the image if that was the last.
    pub(super) fn append(
        &mut self,
        index: u16,
        offset: usize,
        piece: &[u8],
    ) -> Result<Option<Vec<u8>>, Status> {
        let slot = self.downloadable(index)?.as_mut();
        let slot = slot.ok_or(Status::INVALID_FIELD)?;
        let (Some(label), State::Arriving(image)) = (slot.label, &mut slot.state) else {
            return Err(Status::PROGRAM_IN_USE);
        };
        let fits = offset == image.len() && offset + piece.len() <= label.len;
        require(fits, Status::INVALID_FIELD)?;
        image.extend_from_slice(piece);
        if image.len() < label.len {
            return Ok(None);
        }
        let image = std::mem::take(image);
        slot.state = State::Compiling;
        Ok(Some(image))
    }

    /// Ends a load. Without a program, the index is empty again.
    pub(super) fn install(&mut self, index: u16, program: Option<Resident>) {
        if let Ok(entry) = self.entry(index) {
            *entry = entry.take().zip(program).map(|(slot, program)| Slot {
                state: State::inactive(program),
                ..slot
            });
        }
    }

    pub(super) fn unload(&mut self, index: u16) -> Result<(), Status> {
        if index == ALL {
            let is_downloaded = |slot: &Slot| slot.label.is_some();
            let mut slots = self.entries.iter().flatten();
            let busy = slots.any(|slot| is_downloaded(slot) && slot.state.in_use());
            require(!busy, Status::PROGRAM_IN_USE)?;
            for entry in &mut self.entries {
                entry.take_if(|slot| is_downloaded(slot));
            }
            return Ok(());
        }
        let entry = self.downloadable(index)?;
        let state = &entry.as_ref().ok_or(Status::NO_PROGRAM)?.state;
        let idle = !state.in_use() && !state.is_active();
        require(idle, Status::PROGRAM_IN_USE)?;
        *entry = None;
        Ok(())
    }

    pub(super) fn log(&self) -> Vec<u8> {
        let mut log = vec![0; 64 * (1 + self.entries.len())];
        put(&mut log, 0, (self.entries.len() as u32).to_le_bytes());
        for (descriptor, slot) in log.chunks_exact_mut(64).skip(1).zip(&self.entries) {
            if let Some(slot) = slot {
                slot.describe(descriptor);
            }
        }
        log
    }
}

impl Slot {
    fn describe(&self, descriptor: &mut [u8]) {
        const DOWNLOADED: u8 = 1;
        const DEVICE_DEFINED: u8 = 2;
        let (origin, type_code, id) = match (self.label, &self.state) {
            (Some(label), _) => (DOWNLOADED, label.type_code, label.id),
            (None, State::Ready { program, .. }) => (DEVICE_DEFINED, 0, program.id()),
            (None, _) => (DEVICE_DEFINED, 0, None),
        };
        let (active, has_id) = (u8::from(self.state.is_active()), u8::from(id.is_some()));
        put(
            descriptor,
            0,
            [origin | (active << 2) | (has_id << 3), type_code],
        );
        put(descriptor, 8, id.unwrap_or(0).to_le_bytes());
    }
}
