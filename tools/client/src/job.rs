// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whole tasks on files.
//!
//! A job takes the best [`DataPath`] that it can, and its [`Report`] says which and why. A
//! destination that is a regular file appears whole and synced, or not at all, with the mode, times
//! and owner of its source as far as that is allowed. A source is never changed.

// A job is written once, as units of work made of chains of load, execute and store. `engine` runs
// a chain, on a device or on the CPU. `lanes` picks the engines and deals the units out to them,
// `relay` hands each unit what it needs from the one before, and `pair` owns the files.

mod compress;
mod copy;
mod decompress;
mod destination;
pub mod ec;
mod endpoint;
mod engine;
mod error;
mod file;
mod forecast;
mod hash;
mod lanes;
mod options;
mod pair;
mod progress;
mod read_back;
mod recorder;
mod relay;
mod report;
mod run;
#[cfg(test)]
pub(crate) mod scratch;
mod sink;
mod source;
mod spool;
mod task;
mod temporaries;

pub use compress::{Compression, compress};
pub use copy::copy;
pub use decompress::{decompress, test};
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind, Name};
pub use forecast::{forecast, rehearse};
pub use hash::{Algorithm, hash};
pub use nvme_csd_programs::Format;
pub use options::Options;
pub use progress::Progress;
pub use recorder::Recorder;
pub use report::{DataPath, Reason, Report, Retries};
pub use run::{Invocation, Outcome, ProgramProblem, UserProgram, run, run_raw};
pub use task::Task;
pub use temporaries::abandon_all;
