// SPDX-License-Identifier: MIT OR Apache-2.0
//! What can be wrong with a user's program, and the limits that it must keep to.

use std::fmt;
use std::ops::RangeInclusive;

use nvme_csd_ebpf::{Fault, FaultKind, MAX_BUDGET, Refusal};

pub(crate) const MAX_RECORD_BYTES: u64 = 64 << 20;
pub(crate) const MAX_OUTPUT_BYTES: u64 = 128 << 20;
/// With the exact lengths, they fit the least parameter block that the driver takes.
pub(crate) const MAX_PARAMETER_BYTES: usize = 4080;
pub(crate) const CHUNK_SIZES: RangeInclusive<usize> = 4 << 10..=16 << 20;

/// Why a user's program could not be run to its end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProgramProblem {
    /// It is not a program that the machine takes.
    #[error("{refusal}{}", Function(.function))]
    #[non_exhaustive]
    Refused {
        /// The cause.
        refusal: Refusal,
        /// The function of the instruction that it names.
        function: Option<String>,
    },
    /// It does not define what the header asks for, in these words.
    #[error("{0}; see nvme_csd_bpf.h")]
    Declaration(&'static str),
    /// It defines this name, which is reserved.
    #[error("defines {0}, which this version does not know; see nvme_csd_bpf.h")]
    UnknownName(String),
    /// A run of it was stopped.
    #[error("{}", stopped(.fault, .function, *.offset))]
    #[non_exhaustive]
    Stopped {
        /// The cause.
        fault: Fault,
        /// The function of the instruction that it names.
        function: Option<String>,
        /// Where its chunk starts in the source, if it had one.
        offset: Option<u64>,
    },
    /// The source has a record that goes on too far past this offset.
    #[error(
        "the record that holds byte {} is longer than the limit of {} MiB",
        .0,
        MAX_RECORD_BYTES >> 20
    )]
    LongRecord(u64),
    /// Its arguments take this many bytes.
    #[error("its arguments take {0} bytes, and the limit is {MAX_PARAMETER_BYTES}")]
    Arguments(usize),
    /// This is no [`Invocation::chunk_bytes`](crate::job::Invocation::chunk_bytes).
    #[error(
        "cannot take chunks of {} bytes; choose a power of two from {} to {}",
        .0,
        CHUNK_SIZES.start(),
        CHUNK_SIZES.end()
    )]
    ChunkSize(usize),
    /// The source of a [`run_raw`](crate::job::run_raw) is larger than this many bytes.
    #[error("is larger than the {} MiB that bare instructions can be given", .0 >> 20)]
    LargeMemory(u64),
    /// [`run_all`](crate::job::run_all) was given no source.
    #[error("has no file to read")]
    NoSource,
}

struct Function<'a>(&'a Option<String>);

impl fmt::Display for Function<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|name| write!(f, " (in {name})"))
    }
}

fn stopped(fault: &Fault, function: &Option<String>, offset: Option<u64>) -> String {
    let Fault {
        kind,
        instruction,
        detail,
        ..
    } = fault;
    let chunk = offset.map(|offset| format!(", in the chunk at byte {offset}"));
    let chunk = chunk.unwrap_or_default();
    let detail = match (kind, offset) {
        (FaultKind::Failed, _) if !detail.is_empty() => return format!("{detail}{chunk}"),
        (FaultKind::Budget, None) => format!(": a run may take {MAX_BUDGET}"),
        (FaultKind::Budget, Some(_)) => {
            format!(
                ": a run may take {MAX_BUDGET}; unless it loops for ever or has a huge record, try a smaller --chunk-size"
            )
        }
        (FaultKind::NoRoom, _) => format!(": a run may give {} MiB", MAX_OUTPUT_BYTES >> 20),
        _ if detail.is_empty() => String::new(),
        _ => format!(": {detail}"),
    };
    let function = Function(function);
    format!("{kind} at instruction {instruction}{function}{chunk}{detail}")
}
