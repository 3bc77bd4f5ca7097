// SPDX-License-Identifier: GPL-2.0

//! The three answers that a caller can get, and the count of each reason.

use super::{c, compute};
use crate::{controller::counters::Tally, failure::Failure};
use kernel::{
    alloc::AllocError,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// Any answer but `NVME_CSD_OK`.
#[derive(Clone, Copy)]
pub(super) enum Refusal {
    NoRoom,
    Fallback(c::nvme_csd_fallback),
}

pub(super) type Answer<T = ()> = core::result::Result<T, Refusal>;

static OK: Atomic<u64> = Atomic::new(0);
static NO_ROOM: Atomic<u64> = Atomic::new(0);
static FALLBACKS: Tally<16> = Tally::new();

/// Counts an answer, and gives it in C's terms. Nothing is logged: all three are everyday answers.
pub(super) fn count<T>(answer: &Answer<T>) -> c::nvme_csd_answer {
    match answer {
        Ok(_) => {
            OK.add(1, Relaxed);
            c::NVME_CSD_OK
        }
        Err(Refusal::NoRoom) => {
            NO_ROOM.add(1, Relaxed);
            c::NVME_CSD_NO_ROOM
        }
        Err(Refusal::Fallback(reason)) => {
            FALLBACKS.add(*reason, 1);
            c::NVME_CSD_UNAVAILABLE
        }
    }
}

pub(super) fn stats() -> c::nvme_csd_stats {
    c::nvme_csd_stats {
        ok: OK.load(Relaxed),
        no_room: NO_ROOM.load(Relaxed),
        fallbacks: FALLBACKS.read(),
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Fallback(match error {
            _ if error == ENODEV => c::NVME_CSD_FALLBACK_NO_DEVICE,
            _ if error == ENOMEM => c::NVME_CSD_FALLBACK_HOST_MEMORY,
            _ if error == ENOSPC || error == EDQUOT => c::NVME_CSD_FALLBACK_BUSY,
            _ if error == ETIMEDOUT => c::NVME_CSD_FALLBACK_TIMEOUT,
            _ if error == EIO => c::NVME_CSD_FALLBACK_DEVICE_ERROR,
            _ => c::NVME_CSD_FALLBACK_UNSUPPORTED,
        })
    }
}

impl From<AllocError> for Refusal {
    fn from(_: AllocError) -> Self {
        ENOMEM.into()
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Fallback(match failure {
            Failure::Host(error) => return error.into(),
            Failure::Device(compute::NO_ROOM) => return Self::NoRoom,
            Failure::Device(compute::INVALID_INPUT) => c::NVME_CSD_FALLBACK_BAD_INPUT,
            Failure::Device(compute::DIFFERENCE) | Failure::Unconfirmed | Failure::TooLong => {
                c::NVME_CSD_FALLBACK_CHECK
            }
            Failure::Device(compute::INVALID_FIELD) | Failure::NoProgram | Failure::NotP2p(_) => {
                c::NVME_CSD_FALLBACK_UNSUPPORTED
            }
            Failure::Device(_) | Failure::Protocol(_) => c::NVME_CSD_FALLBACK_DEVICE_ERROR,
            Failure::File(_) | Failure::EndOfFile(_) => c::NVME_CSD_FALLBACK_FILE,
            Failure::Reset => c::NVME_CSD_FALLBACK_RESET,
            Failure::Gone => c::NVME_CSD_FALLBACK_NO_DEVICE,
            Failure::Canceled => c::NVME_CSD_FALLBACK_TIMEOUT,
        })
    }
}
