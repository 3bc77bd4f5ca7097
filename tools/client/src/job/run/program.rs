// SPDX-License-Identifier: MIT OR Apache-2.0
//! An object that was built against `nvme_csd_bpf.h`, and what it declares.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use nvme_csd_ebpf::{Fault, FaultKind, Helper, Image, Instruction, Object, Refusal};

use super::hook::{Hook, Role};
use super::window::Records;
use super::{ProgramProblem, stub};
use crate::error::program::MAX_RECORD_BYTES;
use crate::job::{Error, ErrorKind};

const MAX_STATE_BYTES: u64 = 256 << 20;
const MAX_VALUE_BYTES: u64 = 64 << 10;
/// Any name like these that is no hook's is a slip, or from a later header, and must not be ignored.
const NAMES: [&str; 7] = [
    "csd_abi",
    "csd_state_size",
    "csd_record_delimiter",
    "csd_record_size",
    "csd_value_size",
    "csd_chunk",
    "csd_record_end",
];

/// A program for [`run`](super::run()), which the machine is known to take.
#[derive(Clone, Debug)]
pub struct UserProgram {
    name: PathBuf,
    object: Object,
    pub(super) state_bytes: usize,
    pub(super) records: Records,
    /// The size of each value of its map, if it has one.
    pub(super) value_bytes: Option<usize>,
    /// It enters `csd_chunk` through a stub, as each hook's image enters its function.
    pub(super) chunk: Image,
    pub(super) hooks: HashMap<Role, Hook>,
    pub(super) chunk_emits: bool,
    /// Whether it says itself where its records end.
    finds_records: bool,
}

impl UserProgram {
    /// Reads the ELF object that `clang -O2 -target bpf -c` wrote.
    pub fn open(name: impl AsRef<Path>) -> Result<Self, Error> {
        Self::parse(&name, &read(name.as_ref())?)
    }

    /// The same from memory. Errors call it `name`.
    pub fn parse(name: impl AsRef<Path>, object: &[u8]) -> Result<Self, Error> {
        let name = name.as_ref();
        let object = Object::parse(object).map_err(|refusal| refused(refusal, None));
        let program = object.and_then(|object| Self::new(name, object));
        program.map_err(|problem| ErrorKind::Program(problem).at(name))
    }

    /// Whether its output can grow with its input. If not, it only gives a result.
    pub fn emits_records(&self) -> bool {
        let merge_emits = self.hooks.get(&Role::Merge).is_some_and(|it| it.emits);
        self.chunk_emits && self.value_bytes.is_none() || merge_emits
    }

    /// Whether it takes its input as lines, or as records with another delimiter.
    pub fn reads_delimited_records(&self) -> bool {
        matches!(self.records, Records::Delimited(_))
    }

    fn new(name: &Path, object: Object) -> Result<Self, ProgramProblem> {
        let declaration = ProgramProblem::Declaration;
        if number(&object, "csd_abi")?.is_some_and(|version| version != 1) {
            return Err(declaration(
                "was built against another version of the header",
            ));
        }
        let is_known = |name| NAMES.contains(&name) || Role::NAMES.iter().any(|it| it.1 == name);
        let is_unknown = |&name: &_| str::starts_with(name, "csd_") && !is_known(name);
        if let Some(name) = object.globals().find(is_unknown) {
            return Err(ProgramProblem::UnknownName(name.into()));
        }
        let state_bytes = match number(&object, "csd_state_size")?.unwrap_or(0) {
            bytes @ 0..=MAX_STATE_BYTES => bytes as usize,
            _ => return Err(declaration("has a state of more than 256 MiB")),
        };
        let delimiter = number(&object, "csd_record_delimiter")?;
        let records = match (delimiter, number(&object, "csd_record_size")?) {
            (None, None) => Records::None,
            (Some(byte), None) => Records::Delimited(byte as u8),
            (None, Some(bytes @ 1..=MAX_RECORD_BYTES)) => Records::Sized(bytes),
            (None, Some(_)) => return Err(declaration("has records of 0 bytes, or over 64 MiB")),
            _ => return Err(declaration("gives its records both a delimiter and a size")),
        };
        let value_bytes = match number(&object, "csd_value_size")? {
            Some(bytes) if bytes > MAX_VALUE_BYTES => {
                return Err(declaration("has a map whose values are over 64 KiB"));
            }
            bytes => bytes.map(|bytes| bytes as usize),
        };
        let chunk = object.function("csd_chunk");
        let chunk = chunk.ok_or(declaration("defines no function csd_chunk"))?;
        // Only global names are reserved, so an older object may have a static function with one
        // of the later names.
        let global = |name| {
            let is_global = object.globals().any(|it| it == name);
            object.function(name).filter(|_| is_global)
        };

        let (code, data) = (object.code(), object.data());
        let image = |stub: &[u8], entry| {
            let image = Image::new(&[code, stub].concat(), data, entry);
            image.map_err(|refusal| refused(refusal, Some(&object)))
        };
        let end = code.len() / Instruction::BYTES;
        let stubbed = |stub: Vec<u8>| Ok(image(&stub, end)?.with_read_only(stub::READ_ONLY));
        let emits = |function| Ok(image(&[], function)?.may_call(Helper::Output));
        let chunk_emits = emits(chunk)?;
        let mut hooks = HashMap::new();
        for (role, name) in Role::NAMES {
            if let Some(function) = global(name) {
                let (emits, image) = (emits(function)?, stubbed(stub::hook(end, function, role))?);
                hooks.insert(role, Hook { image, emits });
            }
        }
        let record_end = global("csd_record_end");
        let resumes = record_end.is_some() || hooks.contains_key(&Role::Header);
        if resumes && delimiter.is_none() {
            return Err(declaration(
                "has csd_header or csd_record_end, and no CSD_RECORD_DELIMITER",
            ));
        }
        let mut map_hooks = [Role::MergeValue, Role::FinishKey].iter();
        if map_hooks.any(|role| hooks.contains_key(role) != value_bytes.is_some()) {
            return Err(declaration(
                "needs all or none of CSD_MAP, csd_merge_value and csd_finish_key",
            ));
        }
        let shape = stub::Shape {
            chunk,
            record_end,
            records,
            state_bytes: range_bytes(state_bytes, resumes),
            resumes,
        };
        Ok(Self {
            name: name.to_owned(),
            state_bytes,
            records,
            value_bytes,
            chunk: stubbed(stub::chunk(end, &shape))?,
            hooks,
            chunk_emits,
            finds_records: record_end.is_some(),
            object,
        })
    }

    /// Whether a chunk's first record may start elsewhere than after its first delimiter.
    pub(super) fn resumes(&self) -> bool {
        self.finds_records || self.hooks.contains_key(&Role::Header)
    }

    /// Whether its chunks are shortened when one costs too much. The header's helpers for tables
    /// and maps cost more for a row than the budget allows for the shortest rows.
    pub(super) fn may_shorten_chunks(&self) -> bool {
        self.finds_records || self.value_bytes.is_some()
    }

    /// The length of the range that holds its state during `csd_chunk`.
    pub(super) fn state_range_bytes(&self) -> usize {
        range_bytes(self.state_bytes, self.resumes())
    }

    /// The size of the buffer for that range.
    pub(super) fn state_buffer_bytes(&self) -> usize {
        self.state_range_bytes().next_multiple_of(4)
    }

    /// That range, for a batch whose first record is at `resume`.
    pub(super) fn state_range<'a>(&self, state: &'a [u8], resume: Option<u64>) -> Cow<'a, [u8]> {
        if !self.resumes() {
            return state.into();
        }
        let word = resume.map_or(0, |offset| offset + 1);
        [state, &word.to_le_bytes()].concat().into()
    }

    /// Undoes [`Self::state_range`].
    pub(super) fn take_resume(&self, range: &mut Vec<u8>) -> Option<u64> {
        let word = range.split_off(self.state_bytes).try_into().ok()?;
        u64::from_le_bytes(word).checked_sub(1)
    }

    /// Whether each chunk needs the state that the one before it leaves.
    pub(super) fn is_serial(&self) -> bool {
        self.state_bytes > 0 && !self.hooks.contains_key(&Role::Merge)
    }

    pub(super) fn error(&self, problem: ProgramProblem) -> Error {
        ErrorKind::Program(problem).at(&self.name)
    }

    /// The error for a fault in the chunk at `offset`.
    pub(super) fn stopped_in_chunk(&self, fault: Fault, offset: u64) -> Error {
        let ranges = ["the input", "the state", "the output"];
        self.stopped(fault, &ranges, Some(offset))
    }

    pub(super) fn stopped_in_hook(&self, fault: Fault, role: Role) -> Error {
        let (input, state) = match role {
            Role::Header => ("the input", "the state"),
            Role::MergeValue => ("the part", "the total"),
            Role::FinishKey => ("the value and its key", "the state"),
            Role::Start | Role::Merge | Role::Finish => ("the part", "the state"),
        };
        self.stopped(fault, &[input, state, "the warnings", "the output"], None)
    }

    fn stopped(&self, mut fault: Fault, ranges: &[&str], offset: Option<u64>) -> Error {
        if matches!(fault.kind, FaultKind::Read | FaultKind::Write) {
            for (range, name) in (1..).zip(ranges) {
                fault.detail = fault.detail.replace(&format!("range {range}"), name);
            }
        }
        self.error(ProgramProblem::Stopped {
            function: self.object.function_at(fault.instruction).map(Into::into),
            fault,
            offset,
        })
    }
}

/// Reads enough of a file to tell that it is too large for a program. It may be a pipe.
pub(super) fn read(name: &Path) -> Result<Vec<u8>, Error> {
    let file = File::open(name).map_err(|cause| ErrorKind::io("open", cause).at(name))?;
    let mut bytes = Vec::new();
    let read = file
        .take(Object::MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes);
    read.map_err(|cause| ErrorKind::io("read", cause).at(name))?;
    Ok(bytes)
}

pub(super) fn refused(refusal: Refusal, object: Option<&Object>) -> ProgramProblem {
    let function = match (&refusal, object) {
        (&Refusal::Instruction(index, _) | &Refusal::UnknownHelper(index, _), Some(object)) => {
            object.function_at(index).map(Into::into)
        }
        _ => None,
    };
    ProgramProblem::Refused { refusal, function }
}

fn range_bytes(state_bytes: usize, resumes: bool) -> usize {
    state_bytes + size_of::<u64>() * usize::from(resumes)
}

fn number(object: &Object, name: &str) -> Result<Option<u64>, ProgramProblem> {
    let bytes = object.constant(name).map(TryInto::try_into).transpose();
    let problem = ProgramProblem::Declaration("declares its state or its records by hand");
    Ok(bytes.or(Err(problem))?.map(u64::from_le_bytes))
}
