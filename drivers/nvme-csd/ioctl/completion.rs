// SPDX-License-Identifier: GPL-2.0

//! What is left of an operation between its end and the ioctl that reaps it.

use super::user;
use crate::{
    chain::{codes, op::Op, Step},
    failure::{Failure, Outcome},
    quota::Charge,
    route::Route,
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

/// Where a store to memory goes.
pub(super) struct Destination {
    /// The submitter's address space, since the open file can be passed to another process.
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

/// A finished operation. It holds no buffer and no file, so those can be freed before it is reaped.
pub(super) struct Completion {
    ticket: Ticket,
    outcome: Outcome<u64>,
    route: Option<Route>,
    /// The data of a store to memory.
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

        let (path, reason) = codes::path_and_reason(self.route);
        let mut raw = uapi::nvme_csd_completion {
            user_data: self.ticket.user_data,
            outcome: codes::outcome(outcome),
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
