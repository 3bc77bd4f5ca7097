// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whose fault a failed operation is: a file's, a program's or the device's.

use std::io;

use nix::libc::{ENODEV, ENOMEM};
use nvme_csd_ebpf::FaultKind;

use crate::device::{Failure, Staging, SubmitError};
use crate::job::engine::{Fault, Step};
use crate::job::file::JobFile;
use crate::job::{ErrorKind, Reason};

/// The file that a step uses, and the verb for what it does to it.
pub(super) fn file_of(step: Step<'_>) -> Option<(&JobFile, &'static str)> {
    match step {
        Step::Load { file, .. } => Some((file, "read")),
        Step::Store { file, .. } => Some((file, "write")),
        Step::Execute { .. } | Step::Run { .. } => None,
        Step::Fetch { .. } | Step::Put { .. } | Step::Fill { .. } => None,
    }
}

pub(super) fn blame(step: Step<'_>, failure: Failure) -> Fault {
    match (failure, file_of(step), step) {
        (Failure::File(errno), Some((file, action)), _) if errno != ENOMEM => {
            Fault::File(file.io_error(action, io::Error::from_raw_os_error(errno)))
        }
        (Failure::EndOfFile(_), Some((file, _)), _) => Fault::File(file.error(ErrorKind::Changed)),
        (Failure::NotP2p(why), Some((file, _)), _) => Fault::Path(staged(file, why)),
        (Failure::Device(status), _, Step::Execute { program, .. }) => {
            match nvme_csd_programs::Failure::from_status(status) {
                Some(failure) => Fault::Program(program, failure),
                None => Fault::Engine(format!("{}: {failure}", program.name)),
            }
        }
        (Failure::Device(status), _, Step::Run { .. }) => match FaultKind::from_status(status) {
            Some(kind) => Fault::Ebpf(kind.into()),
            None => Fault::Engine(format!("eBPF: {failure}")),
        },
        _ => Fault::Engine(failure.to_string()),
    }
}

pub(super) fn blame_refusal(chain: &[Step<'_>], error: SubmitError) -> Fault {
    let file = error.operation.and_then(|index| file_of(chain[index]));
    match (error.cause.kind(), file) {
        (io::ErrorKind::FileTooLarge | io::ErrorKind::PermissionDenied, Some((file, action))) => {
            Fault::File(file.io_error(action, error.cause))
        }
        _ if error.cause.raw_os_error() == Some(ENODEV) => Fault::Engine(Failure::Gone.to_string()),
        _ => Fault::Engine(format!("the driver refused {error}")),
    }
}

pub(super) fn staged(file: &JobFile, why: Staging) -> Reason {
    let name = file.name().to_owned();
    if file.is_spool() {
        return Reason::Stream { name };
    }
    Reason::Staged { file: name, why }
}
