// SPDX-License-Identifier: MIT OR Apache-2.0
//! A program that this process has given to a device. All its workers share the one index.
//!
//! The index stays locked through a reset, so no other process's program can take its place.

use std::sync::{Arc, Weak};

use nix::libc::{E2BIG, EIO};
use parking_lot::Mutex;

use crate::device::Failure;
use crate::device::passthrough::{Command, Data, Device, Lock, Locks, Occupant, status};

/// The most that one Load Program carries, unless the load unit is larger.
const PIECE_BYTES: usize = 64 << 10;

static DOWNLOADS: Mutex<Vec<Weak<Download>>> = Mutex::new(Vec::new());

/// Dropping it unloads it.
pub(super) struct Download {
    image: Image,
    index: u16,
    /// Holds [`Lock::Download`]. The mutex keeps two workers from restoring it at once.
    locks: Mutex<Locks>,
}

struct Image {
    device: Arc<Device>,
    kind: u8,
    bytes: Vec<u8>,
}

impl Download {
    /// Downloads an image of the type `kind`, unless this process already has.
    pub(super) fn of(device: &Arc<Device>, kind: u8, bytes: &[u8]) -> Result<Arc<Self>, Failure> {
        let mut all = DOWNLOADS.lock();
        all.retain(|download| download.strong_count() > 0);
        let is_same =
            |it: &Image| Arc::ptr_eq(&it.device, device) && it.kind == kind && it.bytes == bytes;
        if let Some(shared) = all
            .iter()
            .filter_map(Weak::upgrade)
            .find(|it| is_same(&it.image))
        {
            return Ok(shared);
        }
        let locks = device
            .locks()
            .map_err(|cause| Failure::Host(cause.raw_os_error().unwrap_or(EIO)))?;
        let image = Image {
            device: Arc::clone(device),
            kind,
            bytes: bytes.to_vec(),
        };
        let index = match image.place(&locks) {
            Err(Failure::Device(
                status::MAXIMUM_PROGRAM_BYTES | status::INDEX_NOT_DOWNLOADABLE,
            )) => {
                image.sweep(&locks)?;
                image.place(&locks)
            }
            placed => placed,
        }?;
        let download = Arc::new(Self {
            image,
            index,
            locks: Mutex::new(locks),
        });
        all.push(Arc::downgrade(&download));
        Ok(download)
    }

    pub(super) fn index(&self) -> u16 {
        self.index
    }

    /// Downloads it again if a reset has emptied its index.
    pub(super) fn restore(&self) -> Result<(), Failure> {
        let _alone = self.locks.lock();
        let slots = self.image.device.compute().program_list()?;
        match slots.get(usize::from(self.index)) {
            Some(slot) if slot.occupant == Occupant::Empty => self.image.load(self.index),
            _ => Ok(()),
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.image.unload(self.index);
    }
}

impl Image {
    /// Loads it at the first empty index that nobody has locked and that takes a download.
    fn place(&self, locks: &Locks) -> Result<u16, Failure> {
        let refused = Err(Failure::Device(status::INDEX_NOT_DOWNLOADABLE));
        for index in self.indexes(Occupant::Empty)? {
            if locks.take(Lock::Download(index)) {
                let loaded = self.load(index).map(|()| index);
                if loaded.is_err() {
                    locks.release(Lock::Download(index));
                }
                if loaded != refused {
                    return loaded;
                }
            }
        }
        refused
    }

    /// Unloads the programs that nobody has locked, as a killed process leaves them.
    fn sweep(&self, locks: &Locks) -> Result<(), Failure> {
        for index in self.indexes(Occupant::Downloaded)? {
            if locks.take(Lock::Download(index)) {
                self.unload(index);
                locks.release(Lock::Download(index));
            }
        }
        Ok(())
    }

    fn indexes(&self, occupant: Occupant) -> Result<impl Iterator<Item = u16>, Failure> {
        let slots = self.device.compute().program_list()?.into_iter();
        Ok(slots
            .filter(move |slot| slot.occupant == occupant)
            .map(|slot| slot.entry.index))
    }

    fn load(&self, index: u16) -> Result<(), Failure> {
        let (compute, unit) = (
            self.device.compute(),
            self.device.limits().load_unit.unwrap_or(4) as usize,
        );
        let mut padded = self.bytes.clone();
        padded.resize(padded.len().max(1).next_multiple_of(unit), 0);
        let size = u32::try_from(padded.len()).or(Err(Failure::Host(E2BIG)))?;
        // Half of the limit fits wherever the buffer starts.
        let most = PIECE_BYTES.min(self.device.max_transfer_bytes() / 2);
        let piece_bytes = unit.max(most - most % unit);
        for (number, piece) in padded.chunks(piece_bytes).enumerate() {
            let (offset, bytes) = ((number * piece_bytes) as u32, piece.len() as u32);
            let command =
                Command::load_program(compute.nsid(), index, self.kind, size, offset, bytes);
            compute
                .send(&command, Data::Out(piece))
                .inspect_err(|_| self.unload(index))?;
        }
        Ok(())
    }

    /// The device's refusals are ignored: a reset or a failed load leaves nothing to unload.
    fn unload(&self, index: u16) {
        let compute = self.device.compute();
        // Some devices unload only what is inactive.
        for command in [
            Command::set_active(compute.nsid(), index, false),
            Command::unload_program(compute.nsid(), index),
        ] {
            let _ = compute.send(&command, Data::None);
        }
    }
}
