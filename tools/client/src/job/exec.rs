// SPDX-License-Identifier: MIT OR Apache-2.0
//! Running any program of a device once, on whole files.
//!
//! Nothing is known of what such a program does. So its output is not checked, the run is not
//! repeated after a fault, and the CPU never stands in for the device.

mod devices;
mod ranges;

use std::fmt;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Instant;

use nvme_csd_programs::{Failure, PARAMETERS_IN_LAST_RANGE, Program, parameter_range};
use ranges::Ranges;

use super::{DataPath, Endpoint, Error, ErrorKind, Options, Report, programs};
use crate::backend::{Backend, Fault, Needs, Region, Step, Target};
use crate::device::{ProgramEntry, Status, passthrough};
pub use crate::error::exec::ExecProblem;
use crate::pipeline::Pipeline;

/// Which program to run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selector {
    /// The one with this unique identifier, on any device that has it.
    Id(u64),
    /// The one at this index of the Program List.
    Index(u16),
    /// One that is downloaded for this run: its type (PTYPE) and its image.
    Image(u8, Vec<u8>),
}

/// What one range of a run is for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Argument {
    /// It is loaded with all of this source. Zeros fill it up to the device's range unit.
    Input(Endpoint),
    /// It starts as this many zeros, and is stored to this destination after the run.
    Output(Endpoint, u64),
}

/// One run of a program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Execution {
    /// The program.
    pub program: Selector,
    /// Range 1, range 2 and so on.
    pub ranges: Vec<Argument>,
    /// CPARAM1 and CPARAM2.
    pub cparams: [u64; 2],
    /// The program data, which is padded with zeros to a multiple of 4 bytes. Without it, one of
    /// this project's programs gets the exact lengths of its ranges, and any other gets none.
    pub data: Option<Vec<u8>>,
    /// Store only as many bytes of each output as the result says. This project's programs say
    /// that in its low 32 bits.
    pub trim: bool,
}

/// A finished [`exec`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Executed {
    /// The program's result.
    pub result: u64,
    /// The device that ran it.
    pub node: PathBuf,
    /// What every job says. The sizes are those of all inputs, and of all outputs.
    pub report: Report,
}

/// Runs a program once. The outputs get their names only when all of them are written and synced.
///
/// An error that is about no file names the program in [`Error::file`].
pub fn exec(how: &Execution, options: &Options) -> Result<Executed, Error> {
    let (start, subject) = (Instant::now(), PathBuf::from(how.program.to_string()));
    let blame = |problem| ErrorKind::Exec(problem).at(&subject);
    let guarding = ranges::protect_inputs(&how.ranges, options);
    let ranges = Ranges::open(&how.ranges, &guarding)?;

    let mut options = options.clone();
    let (nodes, buffers) =
        devices::suitable(how, &ranges.sizes(), programs(&options)).map_err(blame)?;
    options.devices = nodes;
    options.require = options.require.max(Some(DataPath::HostMemory));
    let explain = |error: Error| match error.kind {
        ErrorKind::Required(reason) if reason.path() == DataPath::Cpu => {
            blame(ExecProblem::NoDevice(reason))
        }
        _ => error,
    };
    let needs = Needs::new(ranges.files(), &[]);
    let mut pipeline = Pipeline::open(&subject, needs, &options, None).map_err(explain)?;
    let node = OnceLock::new();
    let outcome = pipeline.run(&buffers, 1, (0, None), |backend, _| {
        let node = node.get_or_init(|| backend.node().map(Path::to_owned).unwrap_or_default());
        let ours = how.program.ours(backend.programs());
        let ending = run(backend, how, ours, &ranges).map_err(|fault| match fault {
            Fault::File(_) | Fault::Path(_) => fault,
            _ => blame(problem(fault, node, ours.is_some())).into(),
        });
        ending.map(ControlFlow::Break)
    });
    let summary = pipeline.close();
    ranges.expect_unchanged()?;
    let (result, trimmed) = outcome.map_err(explain)?;
    let losses = ranges.losses(trimmed);
    let (bytes_in, bytes_out) = ranges.publish(trimmed)?;
    Ok(Executed {
        result,
        node: node.into_inner().unwrap_or_default(),
        report: Report {
            losses,
            ..Report::new(start, bytes_in, bytes_out, summary)
        },
    })
}

/// Gives the result, and the length that the outputs were trimmed to.
fn run(
    backend: &mut dyn Backend,
    how: &Execution,
    ours: Option<&Program>,
    ranges: &Ranges<'_>,
) -> Result<(u64, Option<u64>), Fault> {
    let (mut operands, mut cparams) = (ranges.load(backend)?, how.cparams);
    let mut data = how.program_data(&ranges.sizes(), ours.is_some());
    let node = backend.node().unwrap_or(Path::new(""));
    if let Some(bytes) = in_a_range(&data, node, ours.is_some()) {
        let last = Region::start_of(operands.len(), bytes.len());
        backend.run(&[Step::Put(&bytes, last)])?;
        operands.push(last);
        cparams[0] |= PARAMETERS_IN_LAST_RANGE;
        data.clear();
    }
    let step = Step::Vendor(how.program.target(), &operands, cparams, &data);
    let result = backend.run(&[step])?.remove(0).result;
    let written = ours.map_or(result, |_| result & u64::from(u32::MAX));
    let trimmed = how.trim.then_some(written);
    ranges.store(backend, trimmed)?;
    Ok((result, trimmed))
}

/// The parameter range that stands for `data`, if the run needs one. Passthrough cannot send program
/// data, and only this project's programs take it that other way.
fn in_a_range(data: &[u8], node: &Path, is_ours: bool) -> Option<Vec<u8>> {
    (is_ours && !data.is_empty() && passthrough::is_node(node)).then(|| parameter_range(data))
}

fn problem(fault: Fault, node: &Path, is_ours: bool) -> ExecProblem {
    let node = node.to_owned();
    match fault {
        Fault::Status(status) => ExecProblem::Status {
            node,
            status: Status(status),
            failure: Failure::from_status(status).filter(|_| is_ours),
        },
        other => ExecProblem::Failed(node, other.describe()),
    }
}

impl Execution {
    /// A run with no ranges, no program data and parameters of 0.
    pub fn new(program: Selector) -> Self {
        Self {
            program,
            ranges: Vec::new(),
            cparams: [0; 2],
            data: None,
            trim: false,
        }
    }

    fn program_data(&self, sizes: &[u64], is_ours: bool) -> Vec<u8> {
        let lengths = sizes.iter().flat_map(|&size| (size as u32).to_le_bytes());
        let mut data = match &self.data {
            Some(data) => data.clone(),
            None if is_ours => lengths.collect(),
            None => Vec::new(),
        };
        data.resize(data.len().next_multiple_of(4), 0);
        data
    }
}

impl Selector {
    /// Whether it names this entry of a Program List.
    pub fn matches(&self, entry: &ProgramEntry) -> bool {
        self.target().matches(entry)
    }

    /// The program of this project that it names in a device's list, if any.
    fn ours(&self, list: &[ProgramEntry]) -> Option<&'static Program> {
        Program::find(list.iter().find(|entry| self.matches(entry))?.id?)
    }

    fn target(&self) -> Target<'_> {
        match self {
            Self::Id(id) => Target::Id(*id),
            Self::Index(index) => Target::Index(*index),
            Self::Image(kind, image) => Target::Image(*kind, image),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "program {id:#018x}"),
            Self::Index(index) => write!(f, "program {index}"),
            Self::Image(kind, _) => write!(f, "the program of type {kind:#04x}"),
        }
    }
}
