// SPDX-License-Identifier: GPL-2.0

//! Puts clients' programs into the device when they are needed, and takes them out again.
//!
//! The first load, the one after a reset and the one after an eviction are all the same.

use super::{
    epoch::Epoch,
    namespaces::Namespaces,
    slots::{Slots, Tenant},
    Controller,
};
use crate::{
    align::Align,
    failure::{Failure, Outcome},
    module_parameters,
    nvme::{
        command::{Command, Piece},
        program_types::{program_types, ProgramType, LOG_BYTES},
        status::Status,
    },
    sys::{namespace::Data, workers::USER},
};
use kernel::{
    impl_has_work, new_condvar, new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, CondVar, CondVarTimeoutResult, Mutex, MutexGuard,
    },
    time::msecs_to_jiffies,
    workqueue::WorkItem,
};

/// The bytes of a program, in whole load units.
pub(crate) struct Image {
    /// Identifies the image. It is never reused.
    serial: u64,
    type_code: u8,
    bytes: KVVec<u8>,
}

impl Image {
    pub(crate) fn new(type_code: u8, bytes: KVVec<u8>) -> Self {
        static SERIALS: Atomic<u64> = Atomic::new(0);
        Self {
            serial: SERIALS.fetch_add(1, Relaxed),
            type_code,
            bytes,
        }
    }
}

#[pin_data]
pub(super) struct Downloads {
    /// Never held across a command, so a slow load delays no program that the device holds.
    #[pin]
    state: Mutex<State>,
    #[pin]
    changed: CondVar,
}

#[derive(Default)]
struct State {
    slots: Slots,
    /// Whether a [`Loader`] exists.
    busy: bool,
}

/// The sole right to load and unload.
struct Loader<'a>(&'a Downloads);

/// Keeps a program at its index.
pub(crate) struct Resident<'a> {
    downloads: &'a Downloads,
    pub(super) index: u16,
}

impl Drop for Loader<'_> {
    fn drop(&mut self) {
        self.0.state.lock().busy = false;
        self.0.changed.notify_all();
    }
}

impl Drop for Resident<'_> {
    fn drop(&mut self) {
        self.downloads.state.lock().slots.end_run(self.index);
        self.downloads.changed.notify_all();
    }
}

impl Downloads {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_mutex!(State::default()),
            changed <- new_condvar!(),
        })
    }

    /// Waits until `holds` is true, for at most the time in which a stalled command causes a reset.
    /// Only a worker may call it, as it does not expect signals.
    fn wait_until(&self, holds: impl Fn(&State) -> bool) -> Outcome<MutexGuard<'_, State>> {
        let mut left = msecs_to_jiffies(module_parameters::timeout_ms.value().saturating_mul(2));
        let mut state = self.state.lock();
        while !holds(&state) {
            if left == 0 {
                return Err(EBUSY.into());
            }
            left = match self.changed.wait_interruptible_timeout(&mut state, left) {
                CondVarTimeoutResult::Woken { jiffies } => jiffies,
                _ => 0,
            };
        }
        Ok(state)
    }

    fn loader(&self) -> Outcome<Loader<'_>> {
        self.wait_until(|state| !state.busy)?.busy = true;
        Ok(Loader(self))
    }

    fn find(&self, tenant: Tenant) -> Option<Resident<'_>> {
        let index = self.state.lock().slots.start_run(tenant)?;
        Some(Resident {
            downloads: self,
            index,
        })
    }
}

impl Loader<'_> {
    fn sweep(&self, namespaces: &Namespaces) -> Outcome {
        let abandoned = || self.0.state.lock().slots.abandoned();
        while let Some(index) = abandoned() {
            namespaces.unload(index)?;
            self.0.state.lock().slots.free(index);
        }
        Ok(())
    }

    /// Loads `image`, or prepares for another try.
    fn load(
        &self,
        namespaces: &Namespaces,
        epoch: &Epoch,
        image: &Image,
        tenant: Tenant,
    ) -> Outcome {
        self.sweep(namespaces)?;
        let index = self.0.state.lock().slots.take(&epoch.empty_indexes)?;
        let Some(index) = index else {
            return self.make_room(ENOSPC.into());
        };
        let Err(failure) = namespaces.load(index, image) else {
            self.0.state.lock().slots.settle(index, tenant);
            return Ok(());
        };
        if failure == Failure::Device(Status::INDEX_NOT_DOWNLOADABLE) {
            return Ok(self.0.state.lock().slots.rule_out(index)?);
        }
        self.sweep(namespaces)?;
        match failure {
            Failure::Device(Status::MAXIMUM_PROGRAM_BYTES) => self.make_room(failure),
            _ => Err(failure),
        }
    }

    /// Evicts one of the driver's programs. Fails with `otherwise` if the device holds none.
    fn make_room(&self, otherwise: Failure) -> Outcome {
        if !self.0.state.lock().slots.evict() {
            return Err(otherwise);
        }
        let drained = self.0.wait_until(|state| state.slots.abandoned().is_some());
        drained.map(drop)
    }
}

impl Controller {
    /// Loads `image` unless the device holds it already. Only a worker may call it.
    pub(crate) fn resident(&self, epoch: &Epoch, image: &Image) -> Outcome<Resident<'_>> {
        let tenant = Tenant {
            program: image.serial,
            epoch: epoch.number,
        };
        if let Some(resident) = self.downloads.find(tenant) {
            return Ok(resident);
        }
        let loader = self.downloads.loader()?;
        // The loop ends, because each round loads the program, evicts another or rules out an index.
        loop {
            if let Some(resident) = self.downloads.find(tenant) {
                return Ok(resident);
            }
            if epoch.has_ended() {
                return Err(Failure::Reset);
            }
            loader.load(&self.namespaces, epoch, image, tenant)?;
        }
    }

    /// Has `image` unloaded soon. It waits for nothing.
    pub(crate) fn forget(self: &Arc<Self>, image: &Image) {
        self.downloads.state.lock().slots.forget(image.serial);
        self.downloads.changed.notify_all();
        USER.enqueue(self.clone());
    }
}

impl_has_work! {
    impl HasWork<Self> for Controller { self.sweep }
}

impl WorkItem for Controller {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        // What is left is swept before the next load, or cleared when the device is next bound.
        let _ = (this.downloads.loader()).and_then(|loader| loader.sweep(&this.namespaces));
    }
}

impl Namespaces {
    /// The types that can be loaded within the device's limits.
    pub(super) fn program_types(&self) -> Outcome<KVec<ProgramType>> {
        let mut types = KVec::new();
        // Two hosts could download to one index, and each then run the other's program.
        if self.piece_bytes() == 0 || self.shares_programs {
            return Ok(types);
        }
        let mut log = KVec::zeroed(LOG_BYTES, GFP_KERNEL)?;
        let command = Command::program_types(self.compute.nsid(), LOG_BYTES as u32);
        match self.send(&command, Data::In(&mut log)) {
            Err(Failure::Device(_)) => return Ok(types),
            outcome => outcome?,
        };
        for program_type in program_types(&log) {
            types.push(program_type, GFP_KERNEL)?;
        }
        Ok(types)
    }

    /// The most that one Load Program carries, in whole pages and load units. 0 if no unit fits.
    fn piece_bytes(&self) -> usize {
        let whole = |unit: Align| unit.down(self.max_host_transfer.into()) as usize;
        self.compute_limits.load_unit.map_or(0, whole)
    }

    fn load(&self, index: u16, image: &Image) -> Outcome {
        let mut offset = 0;
        for data in image.bytes.chunks(self.piece_bytes().max(1)) {
            let piece = Piece {
                index,
                type_code: image.type_code,
                program_bytes: image.bytes.len() as u32,
                offset,
                bytes: data.len() as u32,
            };
            let command = Command::load_program(self.compute.nsid(), &piece);
            self.send(&command, Data::Out(data))?;
            offset += piece.bytes;
        }
        match self.set_active(index, true) {
            // The program's first run will deactivate another to make room.
            Err(Failure::Device(Status::MAXIMUM_PROGRAMS_ACTIVATED)) => Ok(()),
            outcome => outcome,
        }
    }

    /// The device's refusals are ignored: a reset or a failed load leaves nothing to unload.
    pub(super) fn unload(&self, index: u16) -> Outcome {
        let nsid = self.compute.nsid();
        // Some devices unload only what is inactive.
        for command in [
            Command::set_active(nsid, index, false),
            Command::unload_program(nsid, index),
        ] {
            match self.send(&command, Data::None) {
                Ok(_) | Err(Failure::Device(_)) => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }
}
