// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whole tasks on files.
//!
//! A job takes the best [`DataPath`] that it can, and its [`Report`] says which and why. A
//! destination that is named by a path and is a regular file appears whole and synced, or not at
//! all, with the mode, times, owner, ACL and extended attributes of its source as far as that is
//! allowed. [`Endpoint`] has the other kinds.
//!
//! A source is never changed. To add a job of your own, see [`custom`].

mod bare;
mod batch;
mod compress;
mod consumer;
mod copy;
pub mod custom;
mod decompress;
mod dedupe;
pub mod ec;
mod exec;
mod forecast;
mod grep;
mod hash;
mod pair;
mod programs;
mod recorder;
#[cfg(feature = "ebpf")]
mod run;
mod seek_table;
pub mod selftest;
mod task;

pub use compress::{Compression, compress};
pub use copy::copy;
pub use decompress::{Decoders, Member, MemberReader, decompress, decompress_range, test};
pub use dedupe::{Deduplicated, Deduplication, dedupe};
pub use exec::{Argument, ExecProblem, Executed, Execution, Selector, exec};
pub use forecast::{forecast, forecast_route, rehearse};
pub use grep::{Found, Grep, PatternError, Search, Syntax, Wanted};
pub use hash::{Algorithm, hash};
pub use nvme_csd_programs::Format;
pub use programs::{ProgramList, programs};
pub use recorder::Recorder;
#[cfg(feature = "ebpf")]
pub use run::{Invocation, Outcome, ProgramProblem, UserProgram, run, run_all, run_raw};
pub use task::Task;

pub use crate::error::zoned::ZoneProblem;
pub use crate::error::{Error, ErrorKind};
pub use crate::io::{Descriptor, Endpoint, Memory, abandon_all};
pub use crate::io::{Entry, FolderAttributes, Walk, copy_attributes};
pub use crate::options::Rate;
pub use crate::options::{Cancellation, Options};
pub use crate::report::{Action, Loss};
pub use crate::report::{BackendKind, DataPath, Name, Progress, Reason, Report, Retries};
pub use crate::report::{LostLength, LostRange};
