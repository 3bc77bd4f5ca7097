// SPDX-License-Identifier: GPL-2.0

//! Why an operation did not succeed.

use crate::nvme::status::Status;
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
    NotP2p,
    /// The length taken from a result exceeds the operand.
    TooLong,
    NoProgram,
    /// A result was not the one that its front end expected.
    Unconfirmed,
    Host(Error),
}

/// The result of anything that involves the device.
pub(crate) type Outcome<T = ()> = core::result::Result<T, Failure>;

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
