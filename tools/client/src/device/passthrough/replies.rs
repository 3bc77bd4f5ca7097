// SPDX-License-Identifier: MIT OR Apache-2.0
//! Identify data and log pages. A device may say anything, so each is checked as it is read.

use super::command::{CSI_COMPUTE, Command, DESCRIPTOR_BYTES, IDENTIFY_BYTES, MemoryRange};
use super::namespace::{Data, Namespace};
use crate::device::{Failure, ProgramEntry, ProgramType};

/// Every controller moves this much at once, wherever the buffer starts.
const LOG_PIECE_BYTES: usize = 4096;
/// The size of the Program List's header, and of each descriptor.
const SLOT_BYTES: usize = 64;
/// The size of the Downloadable Program Types List's header, and of each descriptor.
const TYPE_BYTES: usize = 32;
/// The most ranges that the standard allows in one set.
const MAX_RANGES: u32 = 128;

/// From a compute namespace's Identify data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ComputeLimits {
    /// What a range's start and length are multiples of (MRSG), and at least 4.
    pub range_unit: u32,
    /// The most ranges in a set (MAXMEMR).
    pub max_ranges: u32,
    /// What the pieces of a downloaded program are multiples of (LPG); `None` if that is absurd.
    pub load_unit: Option<u32>,
}

/// One index of the Program List.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slot {
    /// The index, and the program there if any.
    pub entry: ProgramEntry,
    /// Where that came from.
    pub occupant: Occupant,
    /// Whether it is active.
    pub is_active: bool,
}

/// What an index holds (PEOCC).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupant {
    /// Nothing.
    Empty,
    /// A program from a host.
    Downloaded,
    /// One of the device's own.
    DeviceDefined,
}

/// The Commands Supported and Effects log of one command set.
#[derive(Clone, Debug)]
pub struct Effects(Vec<u8>);

/// The bytes at `offset`, with zeros for any that `data` lacks.
pub(super) fn field<const N: usize>(data: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| data.get(offset + index).copied().unwrap_or(0))
}

impl ComputeLimits {
    /// `None` if the range unit is over 1 MiB.
    pub fn parse(identify: &[u8]) -> Option<Self> {
        let unit = |shift: u16| (shift <= 20).then(|| 1 << shift.max(2));
        let ([ranges], [load]) = (field(identify, 6), field(identify, 16));
        Some(Self {
            range_unit: unit(u16::from_le_bytes(field(identify, 4)))?,
            max_ranges: match ranges {
                0 => MAX_RANGES,
                ranges => MAX_RANGES.min(ranges.into()),
            },
            load_unit: unit(load.into()),
        })
    }
}

impl Slot {
    fn parse_all(first: u16, descriptors: &[u8]) -> Vec<Self> {
        let slots = (first..=u16::MAX).zip(descriptors.chunks(SLOT_BYTES));
        slots.map(|(index, it)| Self::parse(index, it)).collect()
    }

    fn parse(index: u16, descriptor: &[u8]) -> Self {
        let [flags, kind] = field(descriptor, 0);
        let id = ((flags >> 3) & 7 == 1).then(|| u64::from_le_bytes(field(descriptor, 8)));
        Self {
            entry: ProgramEntry { index, id, kind },
            occupant: match flags & 3 {
                0 => Occupant::Empty,
                1 => Occupant::Downloaded,
                _ => Occupant::DeviceDefined,
            },
            is_active: flags & 4 != 0,
        }
    }
}

impl Effects {
    /// Whether the controller has this admin command.
    pub fn has_admin(&self, opcode: u8) -> bool {
        self.0[4 * usize::from(opcode)] & 1 != 0
    }

    /// Whether the command set has this I/O command.
    pub fn has_io(&self, opcode: u8) -> bool {
        self.0[1024 + 4 * usize::from(opcode)] & 1 != 0
    }
}

impl Namespace {
    /// Identify data, about this namespace unless `cns` is one that names none.
    pub fn identify(&self, cns: u8, csi: u8) -> Result<Vec<u8>, Failure> {
        let nsid = if matches!(cns, 0x01 | 0x06) {
            0
        } else {
            self.nsid()
        };
        let mut data = vec![0; IDENTIFY_BYTES];
        self.send(&Command::identify(cns, nsid, csi), Data::In(&mut data))?;
        Ok(data)
    }

    /// The log for its own command set.
    pub fn effects(&self) -> Result<Effects, Failure> {
        let mut log = vec![0; LOG_PIECE_BYTES];
        let command = Command::log(0x05, self.generic().csi(), 0, 0, log.len() as u32);
        self.send(&command, Data::In(&mut log))?;
        Ok(Effects(log))
    }

    /// Every index of a compute namespace, as far as 16 bits reach.
    pub fn program_list(&self) -> Result<Vec<Slot>, Failure> {
        let mut log = Log::new(self, 0x82);
        let count = u32::from_le_bytes(field(log.get(0, 4)?, 0)).min(1 << 16);
        Ok(Slot::parse_all(
            0,
            log.get(SLOT_BYTES, SLOT_BYTES * count as usize)?,
        ))
    }

    /// Only these indexes, which must be in the list.
    pub(crate) fn program_slots(&self, first: u16, last: u16) -> Result<Vec<Slot>, Failure> {
        let mut log = Log::new(self, 0x82);
        log.start = SLOT_BYTES * (usize::from(first) + 1);
        Ok(Slot::parse_all(
            first,
            log.get(0, SLOT_BYTES * (first..=last).len())?,
        ))
    }

    /// The kinds of program that a compute namespace can be given.
    pub fn program_types(&self) -> Result<Vec<ProgramType>, Failure> {
        let mut log = Log::new(self, 0x83);
        let log = log.get(0, LOG_PIECE_BYTES)?;
        let count = u32::from_le_bytes(field(log, 0)) as usize;
        let parse = |descriptor: &[u8]| {
            let ([code, version], detail) = (field(descriptor, 0), field(descriptor, 8));
            ProgramType {
                code,
                version,
                detail,
            }
        };
        Ok(log
            .chunks(TYPE_BYTES)
            .skip(1)
            .take(count)
            .map(parse)
            .collect())
    }

    /// The RSID and the first range of each of a compute namespace's stored sets.
    pub fn range_sets(&self) -> Result<Vec<(u16, MemoryRange)>, Failure> {
        let mut log = Log::new(self, 0x84);
        log.read_ahead = LOG_PIECE_BYTES;
        let count = u32::from_le_bytes(field(log.get(0, 4)?, 0));
        let (mut sets, mut offset) = (Vec::new(), 4);
        for _ in 0..count.min(1 << 16) {
            let header = log.get(offset, DESCRIPTOR_BYTES)?;
            let set = u16::from_le_bytes(field(header, 0));
            let ranges = u32::from_le_bytes(field(header, 2));
            offset += DESCRIPTOR_BYTES;
            if ranges > MAX_RANGES {
                break;
            }
            if ranges > 0 {
                let first = log.get(offset, DESCRIPTOR_BYTES)?;
                let first = MemoryRange {
                    nsid: u32::from_le_bytes(field(first, 0)),
                    bytes: u32::from_le_bytes(field(first, 4)),
                    start: u64::from_le_bytes(field(first, 8)),
                };
                sets.push((set, first));
            }
            offset += DESCRIPTOR_BYTES * ranges as usize;
        }
        Ok(sets)
    }
}

/// A log page of a compute namespace, which is read only as far as it is needed.
struct Log<'a> {
    namespace: &'a Namespace,
    id: u8,
    /// Where in the log `bytes` start.
    start: usize,
    /// The least that one command reads. Logs count as data that crosses host memory.
    read_ahead: usize,
    bytes: Vec<u8>,
}

impl<'a> Log<'a> {
    fn new(namespace: &'a Namespace, id: u8) -> Self {
        Self {
            namespace,
            id,
            start: 0,
            read_ahead: 0,
            bytes: Vec::new(),
        }
    }

    fn get(&mut self, offset: usize, length: usize) -> Result<&[u8], Failure> {
        let done = self.bytes.len();
        if done < offset + length {
            let end = (offset + length).max(done + self.read_ahead);
            // Half of the limit fits wherever the buffer starts.
            let most = match end - done {
                ..=LOG_PIECE_BYTES => LOG_PIECE_BYTES,
                _ => LOG_PIECE_BYTES.max(self.namespace.max_transfer_bytes() / 2),
            };
            self.bytes.resize(end, 0);
            for (number, piece) in self.bytes[done..].chunks_mut(most).enumerate() {
                let (nsid, at) = (self.namespace.nsid(), self.start + done + number * most);
                let command =
                    Command::log(self.id, CSI_COMPUTE, nsid, at as u64, piece.len() as u32);
                self.namespace.send(&command, Data::In(piece))?;
            }
        }
        Ok(&self.bytes[offset..][..length])
    }
}
