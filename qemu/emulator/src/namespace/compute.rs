// SPDX-License-Identifier: MIT OR Apache-2.0

//! A compute namespace: the Computational Programs command set.

mod compiler;
mod execute;
mod load;
mod plain;
mod programs;
mod range_sets;
mod resident;

use std::sync::{Arc, Mutex};

use nvme_csd_ebpf::Mode;

use super::Namespaces;
use crate::nvme::fields::put;
use crate::nvme::opcode::compute::EXECUTE;
use crate::nvme::{Command, Outcome, Status, require};
use crate::request::Request;
use crate::sync::lock;
use crate::workers::Workers;

use compiler::Compiler;
pub use programs::ProgramSet;
use programs::ProgramTable;
use range_sets::{DESCRIPTOR_LEN, RangeSet, RangeSets};

/// In a program index or a range set identifier, all of them.
const ALL: u16 = 0xffff;

/// The limits that a compute namespace reports and enforces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ComputeLimits {
    /// MAXACT: programs that may be active together.
    pub active_programs: u16,
    /// MAXMEMRS: stored range sets.
    pub range_sets: u16,
    /// MRSG: a range's start and length are multiples of two to this power, which is below 32.
    pub granularity: u16,
    /// MAXMEMR: ranges in one set or one command.
    pub ranges: u8,
    /// MAXPB: the room for downloaded programs, in MiB; not 0.
    pub program_mebibytes: u16,
    /// LPG: a program and its pieces are multiples of two to this power, which is below 32.
    pub load_granularity: u8,
    /// How eBPF is run. Without it, no program can be downloaded.
    pub ebpf: Option<Mode>,
    /// The device-defined programs.
    pub programs: ProgramSet,
    /// The length of the Program List, if not the usual one. It has room for `programs`, which
    /// then take its highest indexes.
    pub list_entries: Option<u32>,
    /// How many of the empty indexes, from the lowest, refuse a download.
    pub fixed_indexes: u32,
}

impl ComputeLimits {
    /// Whether Load Program exists. Beside the built-in programs it always does, even if it takes
    /// no type of program.
    pub(crate) fn has_load(&self) -> bool {
        self.ebpf.is_some() || self.programs == ProgramSet::BuiltIn
    }
}

impl Default for ComputeLimits {
    fn default() -> Self {
        Self {
            active_programs: 64,
            range_sets: 1024,
            granularity: 2,
            ranges: 128,
            program_mebibytes: 64,
            load_granularity: 2,
            ebpf: Some(Mode::Fastest),
            programs: ProgramSet::BuiltIn,
            list_entries: None,
            fixed_indexes: 0,
        }
    }
}

pub(crate) struct ComputeNamespace {
    limits: ComputeLimits,
    programs: Mutex<ProgramTable>,
    compiler: Compiler,
    range_sets: Mutex<RangeSets>,
    /// The program data that unfinished Execute commands hold, in bytes.
    held_data: Mutex<usize>,
}

impl ComputeNamespace {
    pub(crate) fn new(limits: ComputeLimits, compiler: Workers) -> Arc<Self> {
        Arc::new(Self {
            limits,
            programs: Mutex::new(ProgramTable::new(&limits)),
            compiler: Compiler::new(compiler),
            range_sets: Mutex::default(),
            held_data: Mutex::default(),
        })
    }

    pub(crate) fn identify(&self, page: &mut [u8]) {
        put(page, 0, self.limits.active_programs.to_le_bytes());
        put(page, 2, self.limits.range_sets.to_le_bytes());
        put(page, 4, self.limits.granularity.to_le_bytes());
        page[6] = self.limits.ranges;
        if self.limits.has_load() {
            put(page, 8, self.limits.program_mebibytes.to_le_bytes());
            page[16] = self.limits.load_granularity;
        }
    }

    pub(crate) fn program_log(&self) -> Vec<u8> {
        lock(&self.programs).log()
    }

    pub(crate) fn range_set_log(&self, with_ranges: bool) -> Vec<u8> {
        lock(&self.range_sets).log(with_ranges)
    }

    pub(crate) fn manage_activation(&self, command: &Command) -> Outcome {
        let index = command.dword(10) as u16;
        let mut programs = lock(&self.programs);
        match command.bits(10, 19, 16) {
            0 => programs.deactivate(index)?,
            1 => programs.activate(index, self.limits.active_programs)?,
            _ => return Err(Status::INVALID_FIELD),
        }
        Ok(0)
    }

    pub(crate) fn manage_range_set(&self, namespaces: &Namespaces, request: &Request) -> Outcome {
        let command = &request.command;
        let id = command.bits(10, 31, 16) as u16;
        match command.bits(10, 3, 0) {
            0 => {
                let count = command.bits(11, 7, 0);
                require(id == 0 && count > 0, Status::INVALID_FIELD)?;
                require(count <= self.limits.ranges.into(), Status::TOO_MANY_RANGES)?;
                let descriptors = request.receive(u64::from(count) * DESCRIPTOR_LEN as u64)?;
                let set = self.parse_ranges(namespaces, &descriptors, Status::INVALID_RANGE_SET)?;
                let id = lock(&self.range_sets).create(set, self.limits.range_sets)?;
                Ok(id.into())
            }
            1 => lock(&self.range_sets).delete(id).map(|()| 0),
            _ => Err(Status::INVALID_FIELD),
        }
    }

    pub(crate) fn submit(self: &Arc<Self>, namespaces: &Namespaces, request: Request) {
        match request.command.opcode() {
            EXECUTE => execute::submit(self, namespaces, request),
            _ => request.complete(Err(Status::INVALID_OPCODE)),
        }
    }

    fn parse_ranges(
        &self,
        namespaces: &Namespaces,
        descriptors: &[u8],
        misplaced: Status,
    ) -> Result<RangeSet, Status> {
        let unit = 1 << self.limits.granularity;
        RangeSet::parse(namespaces, descriptors, unit, misplaced)
    }
}
