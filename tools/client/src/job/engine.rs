// SPDX-License-Identifier: MIT OR Apache-2.0
//! Load, execute and store, in terms that a device and the CPU can both carry out.

mod cpu;
mod device;
#[cfg(test)]
mod faulty;
mod fit;
mod holding;
mod line;
mod loadable;
pub(super) mod spare;

use std::path::Path;

pub(super) use cpu::CpuEngine;
pub(super) use device::DeviceEngine;
#[cfg(test)]
pub(super) use faulty::Faulty;
pub(super) use fit::Limits;
pub(super) use holding::Holding;
pub(super) use line::{LONGEST_WAIT, Line, Place};
pub(super) use loadable::Loadable;
use nvme_csd_programs::{Failure, Program};

use super::file::JobFile;
use super::{Error, Reason};

/// A set of buffers, and a way to run chains of steps on them, one chain at a time.
pub(super) trait Engine: Send {
    /// Replaces the buffers with ones of at least these sizes, or says why it cannot. They are
    /// zeroed, except under [`spare::keeping`].
    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason>;

    /// Makes the buffers this large, if that is worth it and takes nothing from another client.
    /// Otherwise it keeps those that it has.
    fn widen(&mut self, _sizes: &[usize]) -> bool {
        false
    }

    /// Runs the steps in order, up to the first that fails, and gives what each one gave.
    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault>;

    /// The device's node; `None` for the CPU.
    fn node(&self) -> Option<&Path>;

    /// Whether another job waits for memory or an open node such as it holds.
    fn is_in_demand(&self) -> bool {
        false
    }

    /// Why it should give its buffers back and wait in line: it has had its time, and another job of
    /// its user waits. Behind long jobs, that one would otherwise give up and take the CPU.
    fn should_yield(&self) -> Option<Reason> {
        None
    }

    /// Ends its part in a job. Its buffers may serve the next: see [`spare`].
    fn retire(self: Box<Self>) {}

    /// Why some of the data so far was staged on its way to or from the device.
    fn staging(&self) -> Option<Reason>;

    /// What stores to `file` should start at a multiple of.
    fn store_alignment(&self, file: &JobFile) -> usize;
}

/// A part of one of an engine's buffers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Region {
    /// An index into the sizes given to [`Engine::allocate`].
    pub(super) buffer: usize,
    /// A multiple of 4. Devices differ in what they ask of a program's operands, but 0 suits all.
    pub(super) offset: usize,
    pub(super) length: usize,
}

/// What a job's programs ask of a device's limits.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    /// The most in one run.
    pub(super) count: usize,
    /// What all of their offsets are multiples of.
    pub(super) alignment: u64,
    /// Whether one of the programs is a [`Loadable`].
    pub(super) ebpf: bool,
}

impl Operands {
    /// For operands that are few, and each at the start of its buffer.
    pub(super) const ANY_DEVICE: Self = Self {
        count: 0,
        alignment: u64::MAX,
        ebpf: false,
    };
    /// For an eBPF program with an input, a state and an output.
    pub(super) const EBPF: Self = Self {
        count: 3,
        ebpf: true,
        ..Self::ANY_DEVICE
    };
}

/// One link of a chain.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step<'a> {
    /// Reads from a file.
    Load {
        file: &'a JobFile,
        position: u64,
        to: Region,
    },
    /// Runs a program, which is told the exact lengths of its operands.
    Execute {
        program: &'static Program,
        operands: &'a [Region],
        cparams: [u64; 2],
    },
    /// The same for an eBPF program, with parameters whose length is a multiple of 4. All such steps
    /// of a chain have the same program.
    Run {
        program: &'a Loadable,
        operands: &'a [Region],
        cparams: [u64; 2],
        parameters: &'a [u8],
    },
    /// Writes to a file.
    Store {
        from: Region,
        file: &'a JobFile,
        position: u64,
    },
    /// Brings a few bytes into host memory.
    Fetch { from: Region },
    /// Takes a few bytes from host memory, to a region of their length.
    Put { bytes: &'a [u8], to: Region },
    /// Zeroes a region whose length is a multiple of 4.
    Fill { to: Region },
}

/// What a step gave.
#[derive(Debug)]
pub(super) struct Done {
    /// A program's result, or the bytes moved.
    pub(super) result: u64,
    /// What a fetch fetched.
    pub(super) data: Vec<u8>,
}

/// Why a unit of work stopped, by who is to blame.
#[derive(Debug)]
pub(super) enum Fault {
    /// A file, so no engine would do better.
    File(Error),
    /// The data would have had to take a path that is ruled out.
    Path(Reason),
    /// A program said no: to its input, or to what the engine had made of it. A job that would
    /// blame the input asks the CPU first.
    Program(&'static Program, Failure),
    /// An eBPF program was stopped. A device gives only the fault's kind.
    Ebpf(nvme_csd_ebpf::Fault),
    /// The engine, in these words. Its buffers may be lost.
    Engine(String),
    /// Nobody: the units of a wide turn have to be done one by one.
    TooWide,
    /// Nobody: the job has ended at an earlier unit.
    Superseded,
}

impl Region {
    /// The first `length` bytes of a buffer.
    pub(super) fn start_of(buffer: usize, length: usize) -> Self {
        Self {
            buffer,
            offset: 0,
            length,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::File(error)
    }
}

/// What a parameter block starts with. Jobs keep their buffers far below 4 GiB.
fn exact_lengths(operands: &[Region]) -> Vec<u8> {
    let lengths = operands.iter().map(|operand| operand.length as u32);
    lengths.flat_map(u32::to_le_bytes).collect()
}
