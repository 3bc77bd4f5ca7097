// SPDX-License-Identifier: MIT OR Apache-2.0

//! A program that is ready to run.

use std::sync::Arc;

use nvme_csd_programs::{Call, Output, Program};

use crate::nvme::{Outcome, Status};

pub(super) enum Resident {
    BuiltIn(&'static Program),
    Ebpf(Arc<nvme_csd_ebpf::Program>),
}

impl Resident {
    /// The unique identifier of a built-in program.
    pub(super) fn id(&self) -> Option<u64> {
        match self {
            Self::BuiltIn(program) => Some(program.id),
            Self::Ebpf(_) => None,
        }
    }

    /// The time limit of an eBPF run. It is short enough that a job's queued runs all end before
    /// the host's time-out.
    const LONGEST_RUN: std::time::Duration = std::time::Duration::from_secs(5);

    pub(super) fn run(&self, call: Call<'_, '_>) -> Outcome {
        let outcome = match self {
            Self::BuiltIn(program) => program.run(call).map_err(|failure| failure.status()),
            Self::Ebpf(program) => program
                .run_within(call, Self::LONGEST_RUN)
                .map_err(|fault| fault.status()),
        };
        outcome.map_err(Status)
    }

    /// What a run wrote, where the program's contract says.
    pub(super) fn output(&self, call: &Call<'_, '_>, result: u64) -> Option<Output> {
        match self {
            Self::BuiltIn(program) => program.output(call, result),
            Self::Ebpf(_) => None,
        }
    }
}
