// SPDX-License-Identifier: GPL-2.0

//! The ioctls that only report.

use super::{user, Session, MAX_BUFFERS, MAX_FILES, MAX_OPS};
use crate::{kapi, op::MAX_PARAMS_BYTES, uapi};
use kernel::prelude::*;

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

impl Session {
    pub(super) fn info(&self, argument: UserPtr) -> Result {
        self.controller.check_present()?;
        let controller = &self.controller;
        let (link, identity) = (&controller.link, &controller.identity);
        let address = link.compute.pci_address();
        let info = uapi::nvme_csd_info {
            memory_bytes: controller.memory_bytes,
            memory_free: controller.extents.lock().free_bytes(),
            cmb_bytes: controller
                .staging()
                .map_or(0, |staging| staging.bytes() as u64),
            resets: controller.resets(),
            max_memory_bytes: self.memory.limit(),
            max_staged_bytes: self.staged.limit(),
            controller: controller.number(),
            transport: match address {
                Some(_) => uapi::NVME_CSD_TRANSPORT_PCIE,
                None => uapi::NVME_CSD_TRANSPORT_FABRICS,
            },
            compute_nsid: link.compute.nsid(),
            memory_nsid: link.memory.nsid(),
            alignment: link.compute_limits.range_unit.bytes(),
            max_transfer_bytes: link.max_cmb_transfer,
            max_operands: link.compute_limits.max_ranges,
            max_params_bytes: MAX_PARAMS_BYTES,
            max_ops: MAX_OPS,
            max_buffers: MAX_BUFFERS,
            max_files: MAX_FILES,
            model: text(&identity.model),
            serial: text(&identity.serial),
            firmware: text(&identity.firmware),
            address: text(address.map(CStr::to_bytes).unwrap_or_default()),
            ..Default::default()
        };
        user::write(argument, &info)
    }

    pub(super) fn counters(&self, argument: UserPtr) -> Result {
        // It is too large for the stack.
        let mut bytes = KVec::zeroed(size_of::<uapi::nvme_csd_counters>(), GFP_KERNEL)?;
        let counters = uapi::nvme_csd_counters::mut_from_bytes(&mut bytes).map_err(|_| EINVAL)?;
        self.controller.counters.read(counters);
        counters.resets = self.controller.resets();
        (
            counters.kernel_ok,
            counters.kernel_no_room,
            counters.kernel_fallbacks,
        ) = kapi::answers();
        user::write(argument, counters)
    }

    pub(super) fn programs(&self, argument: UserPtr) -> Result {
        self.controller.check_present()?;
        let mut request: uapi::nvme_csd_programs = user::read(argument)?;
        request.count = 0;
        for id in self
            .controller
            .latest_epoch()
            .programs
            .iter()
            .filter_map(|program| program.id)
        {
            if request.count < request.capacity {
                let entry = user::entry::<uapi::nvme_csd_program>(request.programs, request.count)?;
                user::write(entry, &uapi::nvme_csd_program { id, reserved: 0 })?;
            }
            request.count += 1;
        }
        user::write(argument, &request)
    }
}
