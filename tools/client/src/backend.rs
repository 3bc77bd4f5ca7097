// SPDX-License-Identifier: MIT OR Apache-2.0
//! What runs a chain of load, execute and store: a device, through the module or through
//! passthrough, or the CPU.

mod cpu;
#[cfg(feature = "ebpf")]
mod ebpf;
#[cfg(test)]
mod faulty;
mod limits;
mod module;
mod open;
mod passthrough;
mod profile;
mod store;
mod wait_queue;
mod zoned;

use std::path::Path;

pub(crate) use cpu::CpuBackend;
#[cfg(feature = "ebpf")]
pub(crate) use ebpf::Loadable;
#[cfg(test)]
pub(crate) use faulty::Faulty;
pub(crate) use limits::Limits;
use nvme_csd_programs::{CRC32C, Failure, Program};
pub(crate) use open::{attach, open, rank};
#[cfg(test)]
pub(crate) use profile::tests as vendor;
pub(crate) use profile::{LazyProfiles, Profile, Profiles};
pub(crate) use wait_queue::{LONGEST_WAIT, WaitQueue, Waiter};
pub(crate) use zoned::Zoned;

use crate::device::{Info, ProgramEntry};
use crate::error::{Error, ErrorKind};
use crate::io::JobFile;
use crate::options::Direction;
use crate::report::Reason;

/// Transfers start at a multiple of this, in a buffer and in a file alike.
pub(crate) const DWORD: usize = 4;
/// The driver limits what an open node may have on its way to or from host memory.
const TRANSFER_BYTES: usize = 4 << 20;

/// A set of buffers, and a way to run chains of steps on them. Only this crate can implement it.
pub trait Backend: Send {
    /// Runs the steps in order, up to the first that fails, and gives the result of each. A load or
    /// store of no bytes does nothing. It may panic if a region is outside its buffer.
    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault>;

    /// The device's node; `None` for the CPU.
    fn node(&self) -> Option<&Path>;

    // The hidden methods are for this crate alone. Their defaults suit the CPU.

    /// Gets buffers of at least these sizes, or says why it cannot. Their content is undefined.
    #[doc(hidden)]
    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason>;

    /// What stores to `file` should start at a multiple of.
    #[doc(hidden)]
    fn store_alignment(&self, file: &JobFile) -> usize;

    /// Lets go of its files, and prepares for another job. It keeps its buffers. Callers use
    /// [`attach`], which first checks that the device suits the job.
    #[doc(hidden)]
    fn attach(&mut self, _needs: &Needs<'_>) -> Result<(), Reason> {
        Ok(())
    }

    /// What its device said of itself when it was opened.
    #[doc(hidden)]
    fn info(&self) -> Option<&Info> {
        None
    }

    /// The programs that its device had then, apart from those that users have downloaded.
    #[doc(hidden)]
    fn programs(&self) -> &[ProgramEntry] {
        &[]
    }

    /// The profile by which it runs some built-in programs, if it needs one.
    #[doc(hidden)]
    fn profile(&self) -> Option<&Profile> {
        None
    }

    /// The PCIe hops between its device and the job's files, added up.
    #[doc(hidden)]
    fn distance(&self) -> u64 {
        0
    }

    /// Lets its next allocation go ahead of the jobs that wait.
    #[doc(hidden)]
    fn overtake(&mut self) {}

    /// Whether nobody else holds any of its device's local memory.
    #[doc(hidden)]
    fn is_alone(&self) -> bool {
        false
    }

    /// Whether another job waits for local memory or for an open node, which it holds.
    #[doc(hidden)]
    fn is_in_demand(&self) -> bool {
        false
    }

    /// Why it should free its buffers and queue for new ones: its time slice is over, and another
    /// job of its user waits. Behind long jobs, that one would otherwise give up and take the CPU.
    #[doc(hidden)]
    fn should_yield(&self) -> Option<Reason> {
        None
    }

    /// Why some of the data so far went through host memory on its way to or from the device.
    #[doc(hidden)]
    fn staging(&self) -> Option<Reason> {
        None
    }
}

impl dyn Backend + '_ {
    /// Whether its device has this program, without a profile.
    fn has(&self, program: &Program) -> bool {
        self.programs().iter().any(|it| it.id == Some(program.id))
    }

    /// Whether it can run programs that a job did not ask for when it chose the device.
    pub(crate) fn can_run(&self, programs: &[&Program], operands: usize) -> bool {
        self.info().is_none_or(|info| {
            operands <= info.max_operands as usize && programs.iter().all(|it| self.has(it))
        })
    }

    /// The limits of its device.
    pub(crate) fn limits(&self) -> Option<Limits> {
        self.info().map(Limits::of)
    }

    /// Runs a chain of one [`Step::Fetch`], and gives its bytes.
    pub fn fetch(&mut self, from: Region) -> Result<Vec<u8>, Fault> {
        Ok(self.run(&[Step::Fetch(from)])?.remove(0).data)
    }

    /// The same for a region of any length, at any offset.
    pub(crate) fn fetch_all(&mut self, from: Region) -> Result<Vec<u8>, Fault> {
        let skip = from.offset % DWORD;
        let aligned =
            Region::start_of(from.buffer, 0).part(from.offset - skip..from.offset + from.length);
        let mut bytes = Vec::with_capacity(aligned.length);
        for part in aligned.transfers() {
            bytes.extend(self.fetch(part)?);
        }
        bytes.drain(..skip);
        Ok(bytes)
    }
}

/// What a job asks of a device.
#[derive(Default)]
pub struct Needs<'a> {
    /// All that it loads from or stores to.
    pub(crate) files: Vec<&'a JobFile>,
    pub(crate) programs: Vec<&'a Program>,
    /// The most operands in one run, if that is more than a few.
    pub(crate) operands: usize,
    /// What the offsets of operands are multiples of, unless they are all 0.
    pub(crate) alignment: Option<u64>,
    /// It runs an eBPF program, on an input, a state and an output.
    pub(crate) ebpf: bool,
    pub(crate) require_p2p: bool,
    /// It never uses what it has stored again, so a load and its store may bypass local memory.
    pub(crate) discards: bool,
    /// What may stand in for programs that a device lacks.
    pub(crate) profiles: LazyProfiles<'a>,
}

impl<'a> Needs<'a> {
    pub(crate) fn new(
        files: impl IntoIterator<Item = &'a JobFile>,
        programs: &[&'a Program],
    ) -> Self {
        let files = Vec::from_iter(files);
        let reads_back = files.iter().any(|file| file.expected().is_some());
        let checksum = reads_back.then_some(&CRC32C);
        Self {
            programs: programs.iter().copied().chain(checksum).collect(),
            files,
            ..Self::default()
        }
    }
}

/// A part of one of a backend's buffers.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// An index into the job's list of buffers.
    pub buffer: usize,
    /// A multiple of 4. Devices differ in what they ask of a program's operands, but 0 suits all.
    pub offset: usize,
    /// In bytes.
    pub length: usize,
}

impl Region {
    /// The first `length` bytes of a buffer.
    pub fn start_of(buffer: usize, length: usize) -> Self {
        Self {
            buffer,
            offset: 0,
            length,
        }
    }

    /// The part of it at these offsets from its start.
    pub fn part(self, bytes: std::ops::Range<usize>) -> Self {
        Self {
            buffer: self.buffer,
            offset: self.offset + bytes.start,
            length: bytes.len(),
        }
    }

    /// Cuts it into the parts that one step may move to or from host memory.
    pub(crate) fn transfers(self) -> impl Iterator<Item = Self> {
        let starts = (0..self.length).step_by(TRANSFER_BYTES);
        starts.map(move |start| self.part(start..self.length.min(start + TRANSFER_BYTES)))
    }
}

/// One operation of a chain.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Step<'a> {
    /// Reads from a position of a file.
    #[non_exhaustive]
    Load(&'a JobFile, u64, Region),
    /// Runs a program on operands, with CPARAM1 and CPARAM2. Operands that share a buffer are in
    /// the order of their offsets, and do not overlap.
    Execute(&'static Program, &'a [Region], [u64; 2]),
    /// The same, with what follows the exact lengths in the parameter block: whole dwords.
    #[doc(hidden)]
    ExecuteWith(&'static Program, &'a [Region], [u64; 2], &'a [u8]),
    /// The same for an eBPF program, with parameters whose length is a multiple of 4. All such steps
    /// of a chain have the same program.
    #[cfg(feature = "ebpf")]
    #[doc(hidden)]
    Run(&'a Loadable, &'a [Region], [u64; 2], &'a [u8]),
    /// Runs a program that follows none of our contracts, with CPARAM1, CPARAM2 and program data,
    /// which may be empty. It gets no parameter block, and its failure is a [`Fault::Status`].
    #[doc(hidden)]
    Vendor(Target<'a>, &'a [Region], [u64; 2], &'a [u8]),
    /// Writes to a position of a file.
    #[non_exhaustive]
    Store(Region, &'a JobFile, u64),
    /// Brings at most 4 MiB into host memory.
    Fetch(Region),
    /// Takes a few bytes from host memory, to a region of their length.
    Put(&'a [u8], Region),
    /// Zeroes a region whose length is a multiple of 4.
    Fill(Region),
}

/// Which program a [`Step::Vendor`] runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target<'a> {
    Index(u16),
    Id(u64),
    /// One that the backend downloads first: its type (PTYPE) and its image.
    Image(u8, &'a [u8]),
}

impl Target<'_> {
    /// Whether it names this entry of a Program List.
    pub(crate) fn matches(self, entry: &ProgramEntry) -> bool {
        match self {
            Self::Index(index) => entry.index == index,
            Self::Id(id) => entry.id == Some(id),
            Self::Image(..) => false,
        }
    }
}

impl Step<'_> {
    fn is_empty(self) -> bool {
        matches!(self, Self::Load(.., it) | Self::Store(it, ..) if it.length == 0)
    }

    /// A program's parameter block, which starts with the exact lengths of its operands. Jobs keep
    /// their buffers far below 4 GiB.
    fn parameter_block(self) -> Vec<u8> {
        let (operands, parameters): (&[Region], &[u8]) = match self {
            Self::Execute(_, operands, _) => (operands, &[]),
            Self::ExecuteWith(_, operands, _, parameters) => (operands, parameters),
            #[cfg(feature = "ebpf")]
            Self::Run(_, operands, _, parameters) => (operands, parameters),
            _ => (&[], &[]),
        };
        let lengths = operands.iter().map(|operand| operand.length as u32);
        let lengths = lengths.flat_map(u32::to_le_bytes);
        lengths.chain(parameters.iter().copied()).collect()
    }
}

/// Waits until the loads and stores of a chain are within their files' rate. The CPU has no need of
/// this, since [`JobFile`]'s own reads and writes wait.
fn pace(chain: &[Step<'_>]) {
    let starts = chain.iter().filter_map(|step| {
        let (file, direction, region) = match *step {
            Step::Load(file, _, to) => (file, Direction::Read, to),
            Step::Store(from, file, _) => (file, Direction::Write, from),
            _ => return None,
        };
        Some((file, file.reserve_rate(direction, region.length)?))
    });
    if let Some((file, start)) = starts.max_by_key(|&(_, start)| start) {
        file.wait_until(start);
    }
}

/// What a step gave.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Done {
    /// The result of a [`Step::Execute`].
    pub result: u64,
    /// The bytes of a [`Step::Fetch`].
    pub data: Vec<u8>,
}

/// Why the work on a chunk stopped. The cause decides whether the chunk is retried.
#[derive(Debug)]
#[non_exhaustive]
pub enum Fault {
    /// A file is to blame, so no backend would do better. The job fails.
    File(Error),
    /// The data would have had to take a path that is ruled out. The job fails.
    #[non_exhaustive]
    Path(Reason),
    /// The job cannot take its input, for this reason. The job fails.
    Input(String),
    /// A program failed, because of its input or because the device damaged that. The chunk is
    /// retried, so a job that wants to blame the input has the CPU confirm it.
    Program(&'static Program, Failure),
    /// An eBPF program was stopped. A device gives only the fault's kind.
    #[cfg(feature = "ebpf")]
    #[doc(hidden)]
    Ebpf(nvme_csd_ebpf::Fault),
    /// A [`Step::Vendor`] ended with this status: SCT in bits 10:8, and SC in bits 7:0.
    #[doc(hidden)]
    Status(u16),
    /// The device cannot do this job, for this reason. The job goes on without it.
    #[doc(hidden)]
    Unsuitable(String),
    /// The backend failed, in these words. The chunk is retried in new buffers.
    Backend(String),
    /// An earlier chunk needs this one's local memory. This one starts again afterwards.
    #[non_exhaustive]
    Preempted,
    /// An earlier chunk has ended the job.
    #[non_exhaustive]
    Superseded,
}

impl Fault {
    /// The error for a job whose work on `file` met it on the CPU, where nothing is retried.
    pub(crate) fn on_the_cpu(self, file: &JobFile) -> Error {
        match self {
            Self::File(error) => error,
            other => file.error(ErrorKind::Compute {
                why: other.describe(),
            }),
        }
    }

    /// Words for it, for a caller that reports a fault instead of acting on it.
    pub(crate) fn describe(self) -> String {
        match self {
            Self::File(error) => error.to_string(),
            Self::Path(reason) => reason.to_string(),
            Self::Input(why) | Self::Unsuitable(why) | Self::Backend(why) => why,
            Self::Program(program, failure) => format!("{}: {failure}", program.name),
            #[cfg(feature = "ebpf")]
            Self::Ebpf(fault) => fault.kind.to_string(),
            Self::Status(status) => crate::device::Status(status).to_string(),
            Self::Preempted | Self::Superseded => "another chunk interrupted it".into(),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::File(error)
    }
}
