// SPDX-License-Identifier: GPL-2.0

//! What is left of an operation between its end and the ioctl that reaps it.

use super::user;
use crate::{
    chain::{Context, Step},
    failure::{Failure, Outcome},
    op::Op,
    quota::Charge,
    route::{Reason, Route},
    uapi,
};
use kernel::{mm::Mm, prelude::*, sync::aref::ARef};

/// What the ioctl front keeps with an operation.
pub(super) struct Ticket {
    pub(super) user_data: u64,
    pub(super) destination: Option<Destination>,
    pub(super) _slot: Charge,
    pub(super) _staged: Option<Charge>,
}

impl Context for Ticket {}

/// Where a store to memory goes.
pub(super) struct Destination {
    /// An open file can be passed on, and must not then write to a process that never asked.
    space: ARef<Mm>,
    address: u64,
}

impl Destination {
    pub(super) fn in_current_task(address: u64) -> Result<Self> {
        let space = ARef::from(&**current!().mm().ok_or(EFAULT)?);
        Ok(Self { space, address })
    }

    fn write(&self, data: &[u8]) -> Result {
        if current!()
            .mm()
            .is_none_or(|space| space.as_raw() != self.space.as_raw())
        {
            return Err(EFAULT);
        }
        user::write(user::pointer(self.address)?, data)
    }
}

/// It holds no buffer and no file.
pub(super) struct Completion {
    ticket: Ticket,
    outcome: Outcome<u64>,
    route: Option<Route>,
    /// Of a store to memory.
    data: KVVec<u8>,
}

impl From<Step<Ticket>> for Completion {
    fn from(step: Step<Ticket>) -> Self {
        Self {
            ticket: step.context,
            outcome: step.outcome,
            route: step.op.route(),
            data: match step.op {
                Op::StoreMemory(_, data, _) => data,
                _ => KVVec::new(),
            },
        }
    }
}

impl Completion {
    /// Gives the caller its data, and writes the completion to `entry`. It can be repeated.
    pub(super) fn deliver(&self, entry: UserPtr) -> Result {
        let outcome = self.outcome.and_then(|result| {
            if let Some(destination) = &self.ticket.destination {
                destination.write(self.data.get(..result as usize).ok_or(ERANGE)?)?;
            }
            Ok(result)
        });

        let (path, reason) = path_and_reason(self.route);
        let mut raw = uapi::nvme_csd_completion {
            user_data: self.ticket.user_data,
            outcome: outcome.map_or_else(outcome_code, |_| uapi::NVME_CSD_DONE),
            path,
            reason,
            ..Default::default()
        };
        match outcome {
            Ok(result) | Err(Failure::EndOfFile(result)) => raw.result = result,
            Err(Failure::File(error) | Failure::Host(error)) => {
                raw.error = error.to_errno().unsigned_abs()
            }
            Err(Failure::Protocol(_)) => raw.error = EPROTO.to_errno().unsigned_abs(),
            Err(Failure::Device(status)) => raw.status = status.0.into(),
            Err(_) => {}
        }
        user::write(entry, &raw)
    }
}

fn outcome_code(failure: Failure) -> u32 {
    match failure {
        Failure::Canceled => uapi::NVME_CSD_CANCELED,
        Failure::File(_) => uapi::NVME_CSD_FILE_ERROR,
        Failure::EndOfFile(_) => uapi::NVME_CSD_END_OF_FILE,
        Failure::Device(_) | Failure::Unconfirmed => uapi::NVME_CSD_DEVICE_ERROR,
        Failure::Reset => uapi::NVME_CSD_RESET,
        Failure::Gone => uapi::NVME_CSD_GONE,
        Failure::NotP2p => uapi::NVME_CSD_NOT_P2P,
        Failure::TooLong => uapi::NVME_CSD_TOO_LONG,
        Failure::NoProgram => uapi::NVME_CSD_NO_PROGRAM,
        Failure::Host(_) | Failure::Protocol(_) => uapi::NVME_CSD_HOST_ERROR,
    }
}

pub(super) fn path_and_reason(route: Option<Route>) -> (u32, u32) {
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
        Some(Route::Host(Reason::Unaligned)) => uapi::NVME_CSD_REASON_UNALIGNED,
    };
    (uapi::NVME_CSD_PATH_HOST_MEMORY, reason)
}
