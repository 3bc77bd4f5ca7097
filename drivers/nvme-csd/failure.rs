// SPDX-License-Identifier: GPL-2.0

//! Why an operation did not succeed.

use crate::{nvme::status::Status, route::Reason};
use kernel::{alloc::AllocError, prelude::*};

/// Callers act on the kind: they redo work after a reset, but not after a full disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Failure {
    /// It did not run, because an earlier link failed or its owner left.
    Canceled,
    File(Error),
    /// The file ended after this many bytes of a load.
    EndOfFile(u64),
    Device(Status),
    /// The device sent something that cannot be true.
    Protocol(&'static str),
    Reset,
    Gone,
    /// It has to go through host memory.
    NotP2p(Reason),
    /// The length taken from a result exceeds the operand.
    TooLong,
    NoProgram,
    /// A result was not the one that its front end expected.
    Unconfirmed,
    Host(Error),
}

/// The result of anything that involves the device.
pub(crate) type Outcome<T = ()> = core::result::Result<T, Failure>;

impl Failure {
    /// For a failure of peer-to-peer I/O: the file is blamed only for what a route cannot cause.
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
