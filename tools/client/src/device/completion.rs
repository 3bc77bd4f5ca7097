// SPDX-License-Identifier: MIT OR Apache-2.0
//! How operations end.

use std::io;

use nvme_csd_sys::bindings::{self as sys, nvme_csd_completion};

use super::Staging;

/// How an operation ended. Those of a chain become ready together and in order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The value given to [`Op::tag`](super::Op::tag).
    pub tag: u64,
    /// A program's return value, or the bytes moved.
    pub result: Result<u64, Failure>,
    /// Why file data went through host memory, if any did.
    pub staging: Option<Staging>,
    /// The bytes of an [`Op::store_memory`](super::Op::store_memory) that succeeded.
    pub data: Vec<u8>,
}

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// An earlier link of its chain failed, so it did not run.
    #[error("an earlier operation of the chain failed")]
    Canceled,
    /// The file could not be read or written, with this errno.
    #[error("{}", io::Error::from_raw_os_error(*.0))]
    File(i32),
    /// The file ended after this many bytes of a load.
    #[error("the file ended after {0} bytes of a load")]
    EndOfFile(u64),
    /// The device or its program said no: the status code type in bits 10:8, the code in 7:0.
    #[error("NVMe status {0:#05x}")]
    Device(u16),
    /// A controller reset killed the buffers. Allocate new ones and retry the work.
    #[error("the controller was reset")]
    Reset,
    /// The device was removed, or could not be reset.
    #[error("the device is gone")]
    Gone,
    /// [`Op::require_p2p`](super::Op::require_p2p) could not be met.
    #[error("the file cannot go peer-to-peer: {0}")]
    NotP2p(Staging),
    /// The length from a result exceeds the operand.
    #[error("a program's result is longer than its buffer")]
    TooLong,
    /// The device has no such program.
    #[error("the device has no such program")]
    NoProgram,
    /// The host failed, with this errno.
    #[error("{}", io::Error::from_raw_os_error(*.0))]
    Host(i32),
    /// An outcome that is newer than this library.
    #[error("the driver gave an outcome that is newer than this program")]
    Unknown,
}

impl Completion {
    pub(super) fn new(tag: u64, raw: &nvme_csd_completion, data: Vec<u8>) -> Self {
        let result = match raw.outcome {
            sys::NVME_CSD_DONE => Ok(raw.result),
            sys::NVME_CSD_CANCELED => Err(Failure::Canceled),
            sys::NVME_CSD_FILE_ERROR => Err(Failure::File(raw.error as i32)),
            sys::NVME_CSD_END_OF_FILE => Err(Failure::EndOfFile(raw.result)),
            sys::NVME_CSD_DEVICE_ERROR => Err(Failure::Device(raw.status as u16)),
            sys::NVME_CSD_RESET => Err(Failure::Reset),
            sys::NVME_CSD_GONE => Err(Failure::Gone),
            sys::NVME_CSD_NOT_P2P => Err(Failure::NotP2p(Staging::from_raw(raw.reason))),
            sys::NVME_CSD_TOO_LONG => Err(Failure::TooLong),
            sys::NVME_CSD_NO_PROGRAM => Err(Failure::NoProgram),
            sys::NVME_CSD_HOST_ERROR => Err(Failure::Host(raw.error as i32)),
            _ => Err(Failure::Unknown),
        };
        Self {
            tag,
            result,
            staging: Staging::on_path(raw.path, raw.reason),
            data,
        }
    }
}
