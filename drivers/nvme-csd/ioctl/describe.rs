// SPDX-License-Identifier: GPL-2.0

//! The ioctls that only report.

use super::{user, Session, MAX_BUFFERS, MAX_FILES, MAX_OPS, MAX_PROGRAMS};
use crate::{
    chain::{op::MAX_PARAMS_BYTES, program::Program},
    cmb::provider,
    uapi,
};
use kernel::{pci, prelude::*};
use zerocopy::Immutable;

const FEATURES: u32 = uapi::NVME_CSD_FEATURE_LOAD_PROGRAM
    | uapi::NVME_CSD_FEATURE_PROVE_FILE
    | uapi::NVME_CSD_FEATURE_PROGRAM_INDEX
    | uapi::NVME_CSD_FEATURE_DISCARD;

/// A C string without NVMe's padding, and with nothing in it that a terminal would act on.
fn text<const N: usize>(padded: &[u8]) -> [u8; N] {
    let mut text = [0; N];
    let bytes = padded.split(|&byte| byte == 0).next().unwrap_or_default();
    for (to, &from) in text.iter_mut().take(N - 1).zip(bytes.trim_ascii_end()) {
        *to = if from == b' ' || from.is_ascii_graphic() {
            from
        } else {
            b'?'
        };
    }
    text
}

fn pci_address(function: &pci::Device) -> &CStr {
    function.as_ref().name()
}

impl Session {
    pub(super) fn info(&self, argument: UserPtr) -> Result {
        self.controller.check_present()?;
        let controller = &self.controller;
        let (namespaces, identity) = (&controller.namespaces, &controller.identity);
        let address = namespaces.compute.function().map(pci_address);
        let (max_programs, max_program_bytes) = match *controller.latest_epoch().program_types {
            [] => (0, 0),
            _ => (MAX_PROGRAMS, Program::max_bytes(controller)),
        };
        let provider = namespaces
            .memory
            .function()
            .filter(|_| controller.cmb_pool().is_err())
            .and_then(provider::nearest);
        let provider = provider.as_deref().map(pci_address);
        let info = uapi::nvme_csd_info {
            features: FEATURES.into(),
            memory_bytes: controller.memory_bytes,
            memory_free: controller.extents.lock().free_bytes(),
            cmb_bytes: controller.cmb_pool().map_or(0, |pool| pool.bytes() as u64),
            resets: controller.resets(),
            max_memory_bytes: self.memory.limit(),
            max_staged_bytes: self.staged.limit(),
            controller: controller.number(),
            transport: match address {
                Some(_) => uapi::NVME_CSD_TRANSPORT_PCIE,
                None => uapi::NVME_CSD_TRANSPORT_FABRICS,
            },
            compute_nsid: namespaces.compute.nsid(),
            memory_nsid: namespaces.memory.nsid(),
            alignment: namespaces.compute_limits.range_unit.bytes(),
            max_transfer_bytes: namespaces.max_cmb_transfer,
            max_operands: namespaces.compute_limits.max_ranges,
            max_params_bytes: MAX_PARAMS_BYTES,
            max_ops: MAX_OPS,
            max_buffers: MAX_BUFFERS,
            max_files: MAX_FILES,
            max_programs,
            max_program_bytes,
            model: text(&identity.model),
            serial: text(&identity.serial),
            firmware: text(&identity.firmware),
            address: text(address.map(CStr::to_bytes).unwrap_or_default()),
            lender: text(provider.map(CStr::to_bytes).unwrap_or_default()),
            ..Default::default()
        };
        user::write(argument, &info)
    }

    pub(super) fn programs(&self, argument: UserPtr) -> Result {
        self.controller.check_present()?;
        let epoch = self.controller.latest_epoch();
        let ids = epoch.programs.iter().filter_map(|program| program.id);
        list(
            argument,
            ids.map(|id| uapi::nvme_csd_program { id, reserved: 0 }),
        )
    }

    pub(super) fn program_list(&self, argument: UserPtr) -> Result {
        self.controller.check_present()?;
        let epoch = self.controller.latest_epoch();
        let programs = epoch.programs.iter();
        let entries = programs.map(|it| uapi::nvme_csd_program_entry {
            id: it.id.unwrap_or(0),
            index: it.index.into(),
            code: it.type_code.into(),
            flags: it.id.map_or(0, |_| uapi::NVME_CSD_PROGRAM_HAS_ID),
            reserved: 0,
        });
        list(argument, entries)
    }

    pub(super) fn program_types(&self, argument: UserPtr) -> Result {
        self.controller.check_present()?;
        let epoch = self.controller.latest_epoch();
        let types = epoch.program_types.iter();
        let entries = types.map(|it| uapi::nvme_csd_program_type {
            code: it.code,
            version: it.version,
            reserved: [0; 6],
            detail: it.detail,
        });
        list(argument, entries)
    }
}

/// Answers a `struct nvme_csd_programs`.
fn list<T: IntoBytes + Immutable>(argument: UserPtr, entries: impl Iterator<Item = T>) -> Result {
    let mut request: uapi::nvme_csd_programs = user::read(argument)?;
    request.count = 0;
    for entry in entries {
        if request.count < request.capacity {
            user::write(user::entry::<T>(request.programs, request.count)?, &entry)?;
        }
        request.count += 1;
    }
    user::write(argument, &request)
}
