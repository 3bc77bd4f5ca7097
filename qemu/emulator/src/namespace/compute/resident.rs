// SPDX-License-Identifier: MIT OR Apache-2.0

//! A program that is ready to run.

use std::sync::Arc;

use nvme_csd_programs::{Call, Failure, Output, Program};

use super::plain::PlainProgram;
use crate::nvme::{Outcome, Status};

pub(super) enum Resident {
    BuiltIn(&'static Program),
    Plain(PlainProgram),
    Ebpf(Arc<nvme_csd_ebpf::Program>),
}

impl Resident {
    /// The unique identifier of a built-in program.
    pub(super) fn id(&self) -> Option<u64> {
        match self {
            Self::BuiltIn(program) => Some(program.id),
            Self::Plain(_) | Self::Ebpf(_) => None,
        }
    }

    /// The time limit of an eBPF run. It is short enough that a job's queued runs all end before
    /// the host's time-out.
    const LONGEST_RUN: std::time::Duration = std::time::Duration::from_secs(5);

    /// The call as this program sees it. The plain device knows nothing of parameter ranges.
    pub(super) fn resolve<'call, 'memory>(
        &self,
        call: Call<'call, 'memory>,
    ) -> Result<Call<'call, 'memory>, Status> {
        match self {
            Self::Plain(_) => Ok(call),
            Self::BuiltIn(_) | Self::Ebpf(_) => call.resolve_parameter_range().map_err(status_of),
        }
    }

    pub(super) fn run(&self, call: Call<'_, '_>) -> Outcome {
        match self {
            Self::BuiltIn(program) => program.run(call).map_err(status_of),
            Self::Plain(program) => program.run(call).ok_or(Status::INVALID_FIELD),
            Self::Ebpf(program) => program
                .run_within(call, Self::LONGEST_RUN)
                .map_err(|fault| Status(fault.status())),
        }
    }

    /// What a run wrote, where the program's contract says.
    pub(super) fn output(&self, call: &Call<'_, '_>, result: u64) -> Option<Output> {
        match self {
            Self::BuiltIn(program) => program.output(call, result),
            Self::Plain(program) => program.output(result),
            Self::Ebpf(_) => None,
        }
    }
}

pub(super) fn status_of(failure: Failure) -> Status {
    Status(failure.status())
}
