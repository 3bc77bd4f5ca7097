// SPDX-License-Identifier: GPL-2.0

//! The numbers by which user space knows the core's types: in completions, counters and traces.

use super::op::Op;
use crate::{
    failure::{Failure, Outcome},
    route::{Reason, Route},
    uapi,
};

pub(crate) fn opcode(op: &Op) -> u32 {
    match op {
        Op::LoadFile(..) => uapi::NVME_CSD_OP_LOAD_FILE,
        Op::LoadMemory(..) => uapi::NVME_CSD_OP_LOAD_MEMORY,
        Op::StoreFile(..) => uapi::NVME_CSD_OP_STORE_FILE,
        Op::StoreMemory(..) => uapi::NVME_CSD_OP_STORE_MEMORY,
        Op::Execute(..) => uapi::NVME_CSD_OP_EXECUTE,
        Op::Fill(..) => uapi::NVME_CSD_OP_FILL,
        Op::Copy(..) => uapi::NVME_CSD_OP_COPY,
    }
}

pub(crate) fn outcome(outcome: Outcome<u64>) -> u32 {
    let Err(failure) = outcome else {
        return uapi::NVME_CSD_DONE;
    };
    match failure {
        Failure::Canceled => uapi::NVME_CSD_CANCELED,
        Failure::File(_) => uapi::NVME_CSD_FILE_ERROR,
        Failure::EndOfFile(_) => uapi::NVME_CSD_END_OF_FILE,
        Failure::Device(_) | Failure::Unconfirmed => uapi::NVME_CSD_DEVICE_ERROR,
        Failure::Reset => uapi::NVME_CSD_RESET,
        Failure::Gone => uapi::NVME_CSD_GONE,
        Failure::NotP2p(_) => uapi::NVME_CSD_NOT_P2P,
        Failure::TooLong => uapi::NVME_CSD_TOO_LONG,
        Failure::NoProgram => uapi::NVME_CSD_NO_PROGRAM,
        Failure::Host(_) | Failure::Protocol(_) => uapi::NVME_CSD_HOST_ERROR,
    }
}

pub(crate) fn path_and_reason(route: Option<Route>) -> (u32, u32) {
    let reason = match route {
        None => return (uapi::NVME_CSD_PATH_NONE, uapi::NVME_CSD_REASON_NONE),
        Some(Route::Peer(_)) => return (uapi::NVME_CSD_PATH_P2P, uapi::NVME_CSD_REASON_NONE),
        Some(Route::Host(Reason::NoCmb)) => uapi::NVME_CSD_REASON_NO_CMB,
        Some(Route::Host(Reason::Fabrics)) => uapi::NVME_CSD_REASON_FABRICS,
        Some(Route::Host(Reason::Filesystem)) => uapi::NVME_CSD_REASON_FILESYSTEM,
        Some(Route::Host(Reason::File)) => uapi::NVME_CSD_REASON_FILE,
        Some(Route::Host(Reason::Integrity)) => uapi::NVME_CSD_REASON_INTEGRITY,
        Some(Route::Host(Reason::Drive)) => uapi::NVME_CSD_REASON_DRIVE,
        Some(Route::Host(Reason::NoRoute)) => uapi::NVME_CSD_REASON_NO_ROUTE,
        Some(Route::Host(Reason::CmbBusy)) => uapi::NVME_CSD_REASON_CMB_BUSY,
        Some(Route::Host(Reason::CmbLost)) => uapi::NVME_CSD_REASON_CMB_LOST,
        Some(Route::Host(Reason::Unreachable)) => uapi::NVME_CSD_REASON_UNREACHABLE,
        Some(Route::Host(Reason::Unaligned)) => uapi::NVME_CSD_REASON_UNALIGNED,
        Some(Route::Host(Reason::Unproven)) => uapi::NVME_CSD_REASON_UNPROVEN,
        Some(Route::Host(Reason::Dropped)) => uapi::NVME_CSD_REASON_DROPPED,
        Some(Route::Host(Reason::IoError)) => uapi::NVME_CSD_REASON_IO_ERROR,
        Some(Route::Host(Reason::CmbDead)) => uapi::NVME_CSD_REASON_CMB_DEAD,
        Some(Route::Host(Reason::Merging)) => uapi::NVME_CSD_REASON_MERGING,
    };
    (uapi::NVME_CSD_PATH_HOST_MEMORY, reason)
}
