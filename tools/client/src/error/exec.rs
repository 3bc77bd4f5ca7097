// SPDX-License-Identifier: MIT OR Apache-2.0
//! What can go wrong when a device runs one of its own programs.

use std::path::PathBuf;

use nvme_csd_programs::Failure;

use crate::device::Status;
use crate::report::{Name, Reason};

/// Why [`exec`](crate::job::exec) gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExecProblem {
    /// No device is available, and the CPU cannot stand in for one.
    #[error("only a device can run it, and {0}")]
    NoDevice(Reason),
    /// The device's Program List has no such program.
    #[error("{} has no such program; see `csdctl programs`", Name(.0))]
    NoProgram(PathBuf),
    /// An index or an image means something only on one kind of device, and these two differ.
    #[error(
        "{} and {} differ in model or firmware, so it need not mean the same on both; choose one \
         with --device",
        Name(.0),
        Name(.1)
    )]
    Ambiguous(PathBuf, PathBuf),
    /// The run needs more of something than the device allows.
    #[error("needs {needed} {what}, and {} allows {limit}", Name(.node))]
    #[non_exhaustive]
    Limit {
        /// The device.
        node: PathBuf,
        /// What is counted, in words.
        what: &'static str,
        /// How many the run needs.
        needed: u64,
        /// How many it may have.
        limit: u64,
    },
    /// The device answered with an error status.
    #[error("failed on {}: {status}{}", Name(.node), explain(*.failure))]
    #[non_exhaustive]
    Status {
        /// The device.
        node: PathBuf,
        /// The status.
        status: Status,
        /// What the status means, if the program is one of this project's.
        failure: Option<Failure>,
    },
    /// The device failed in another way, in these words.
    #[error("failed on {}: {}", Name(.0), .1)]
    Failed(PathBuf, String),
    /// The result was to be the length of this output, which is shorter.
    #[error("cannot be trimmed to the result, {result:#x}, since it has only {size} bytes")]
    #[non_exhaustive]
    ResultTooLarge {
        /// The result.
        result: u64,
        /// The size of the output's range.
        size: u64,
    },
    /// Two ranges would read one stream, or write one destination.
    #[error("is named for two ranges; give each its own")]
    NamedTwice,
    /// A range cannot be this long.
    #[error("is longer than the {0} bytes that such a range can have")]
    TooLong(u64),
}

fn explain(failure: Option<Failure>) -> String {
    let is_vendor_specific = |&failure: &Failure| failure != Failure::InvalidField;
    let failure = failure.filter(is_vendor_specific);
    failure.map_or_else(String::new, |failure| format!(": {failure}"))
}
