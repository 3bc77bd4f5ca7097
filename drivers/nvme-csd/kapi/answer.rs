// SPDX-License-Identifier: GPL-2.0

//! The three answers that a caller can get, and the count of each.

use super::c;
use crate::{
    controller::counters::{KERNEL_FALLBACKS, KERNEL_NO_ROOM, KERNEL_OK},
    failure::{Failure, Outcome},
    nvme::status::Status,
};
use kernel::{prelude::*, sync::atomic::Relaxed};

export! {
    fn nvme_csd_read_stats(stats: *mut c::nvme_csd_stats) {
        let (ok, no_room) = (KERNEL_OK.load(Relaxed), KERNEL_NO_ROOM.load(Relaxed));
        let fallbacks = KERNEL_FALLBACKS.read();
        // SAFETY: The caller passes room for the structure.
        unsafe { stats.write(c::nvme_csd_stats { ok, no_room, fallbacks }) };
    }
}

/// Counts an outcome, and returns it as C's answer. Nothing is logged: all three are routine.
pub(super) fn count(outcome: Outcome) -> c::nvme_csd_answer {
    match outcome {
        Ok(()) => {
            KERNEL_OK.add(1, Relaxed);
            c::NVME_CSD_OK
        }
        Err(Failure::Device(Status::NO_ROOM)) => {
            KERNEL_NO_ROOM.add(1, Relaxed);
            c::NVME_CSD_NO_ROOM
        }
        Err(failure) => {
            KERNEL_FALLBACKS.add(reason(failure), 1);
            c::NVME_CSD_UNAVAILABLE
        }
    }
}

fn reason(failure: Failure) -> c::nvme_csd_fallback {
    match failure {
        Failure::Gone | Failure::Host(ENODEV) => c::NVME_CSD_FALLBACK_NO_DEVICE,
        Failure::Host(ENOMEM) => c::NVME_CSD_FALLBACK_HOST_MEMORY,
        Failure::Host(ENOSPC | EDQUOT) => c::NVME_CSD_FALLBACK_BUSY,
        Failure::Canceled | Failure::Host(ETIMEDOUT) => c::NVME_CSD_FALLBACK_TIMEOUT,
        Failure::Reset => c::NVME_CSD_FALLBACK_RESET,
        Failure::File(_) | Failure::EndOfFile(_) => c::NVME_CSD_FALLBACK_FILE,
        Failure::Device(Status::INVALID_INPUT) => c::NVME_CSD_FALLBACK_BAD_INPUT,
        Failure::Device(Status::DIFFERENCE) | Failure::Unconfirmed | Failure::TooLong => {
            c::NVME_CSD_FALLBACK_CHECK
        }
        Failure::Device(Status::INVALID_FIELD) => c::NVME_CSD_FALLBACK_UNSUPPORTED,
        Failure::Device(_) | Failure::Protocol(_) | Failure::Host(EIO) => {
            c::NVME_CSD_FALLBACK_DEVICE_ERROR
        }
        Failure::Host(_) | Failure::NoProgram | Failure::NotP2p(_) => {
            c::NVME_CSD_FALLBACK_UNSUPPORTED
        }
    }
}
