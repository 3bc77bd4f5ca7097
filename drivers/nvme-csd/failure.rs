// SPDX-License-Identifier: GPL-2.0

//! Why an operation did not succeed.

use crate::{
    nvme::{status::Status, Invalid},
    route::Reason,
};
use kernel::{alloc::AllocError, prelude::*};

/// Callers act on the kind: they retry work after a reset, but not after a full disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Failure {
    /// It did not run, because an earlier operation of its chain failed or its owner left.
    Canceled,
    File(Error),
    /// The file ended after this many bytes of a load.
    EndOfFile(u64),
    Device(Status),
    /// The device's answer violates the standard.
    Protocol(&'static str),
    Reset,
    Gone,
    /// The data cannot go peer-to-peer, for this reason.
    NotP2p(Reason),
    /// The length taken from a result exceeds the operand.
    TooLong,
    NoProgram,
    /// A result failed its check, such as a second run that disagrees with the first.
    Unconfirmed,
    Host(Error),
}

/// The result of anything that involves the device.
pub(crate) type Outcome<T = ()> = core::result::Result<T, Failure>;

impl Failure {
    /// Treats an error of peer-to-peer file I/O as the route's, unless no route could cause it.
    pub(crate) fn suspect_route(self) -> Self {
        let refusals = [
            ENOSPC, EDQUOT, EFBIG, ENOMEM, EPERM, EACCES, EROFS, ETXTBSY, EBADF, EINTR,
        ];
        match self {
            Self::File(error) if !refusals.contains(&error) => Self::NotP2p(Reason::IoError),
            _ => self,
        }
    }
}

/// All that the inbox driver and the block layer say of one command.
pub(crate) struct Reply {
    pub(crate) cancelled: bool,
    /// With the retry bits.
    pub(crate) status: u16,
    pub(crate) block_status: Result,
    pub(crate) result: u64,
}

impl Reply {
    /// Gives the result only if the device answered with success.
    pub(crate) fn outcome(&self) -> Outcome<u64> {
        let status = Status::of(self.status);
        if self.cancelled || status.shows_reset() {
            return Err(Failure::Reset);
        }
        if status != Status::SUCCESS {
            return Err(Failure::Device(status));
        }
        match self.block_status {
            Ok(()) => Ok(self.result),
            Err(error) if error == ENODEV => Err(Failure::Gone),
            Err(error) => Err(Failure::Host(error)),
        }
    }
}

impl From<Invalid> for Failure {
    fn from(Invalid(why): Invalid) -> Self {
        Self::Protocol(why)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Host(error)
    }
}

impl From<AllocError> for Failure {
    fn from(_: AllocError) -> Self {
        Self::Host(ENOMEM)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::File(error) | Failure::Host(error) => error,
            Failure::Gone => ENODEV,
            _ => EIO,
        }
    }
}
