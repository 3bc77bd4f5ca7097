// SPDX-License-Identifier: MIT OR Apache-2.0
//! An object that was built against `nvme_csd_bpf.h`, and what it declares.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use nvme_csd_ebpf::{Fault, FaultKind, Helper, Image, Instruction, Object, Refusal};

use super::window::Records;
use super::{ProgramProblem, stub};
use crate::error::program::MAX_RECORD_BYTES;
use crate::job::{Error, ErrorKind};

const MAX_STATE_BYTES: u64 = 1 << 20;
/// Any other name like these is a slip, or from a later header, and must not be ignored.
const NAMES: [&str; 8] = [
    "csd_abi",
    "csd_state_size",
    "csd_record_delimiter",
    "csd_record_size",
    "csd_start",
    "csd_chunk",
    "csd_merge",
    "csd_finish",
];

/// A program for [`run`](super::run()), which the machine is known to take.
#[derive(Clone, Debug)]
pub struct UserProgram {
    name: PathBuf,
    object: Object,
    pub(super) state_bytes: usize,
    pub(super) records: Records,
    /// Each of these enters its function through a stub.
    pub(super) chunk: Image,
    pub(super) start: Option<Hook>,
    pub(super) merge: Option<Hook>,
    pub(super) finish: Option<Hook>,
    pub(super) chunk_emits: bool,
}

/// A function that the host runs.
#[derive(Clone, Debug)]
pub(super) struct Hook {
    pub(super) image: Image,
    pub(super) emits: bool,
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
        self.chunk_emits || self.merge.as_ref().is_some_and(|merge| merge.emits)
    }

    fn new(name: &Path, object: Object) -> Result<Self, ProgramProblem> {
        let declaration = ProgramProblem::Declaration;
        if number(&object, "csd_abi")?.is_some_and(|version| version != 1) {
            return Err(declaration(
                "was built against another version of the header",
            ));
        }
        let is_unknown = |name: &&str| name.starts_with("csd_") && !NAMES.contains(name);
        if let Some(name) = object.globals().find(is_unknown) {
            return Err(ProgramProblem::UnknownName(name.into()));
        }
        let state_bytes = match number(&object, "csd_state_size")?.unwrap_or(0) {
            bytes @ 0..=MAX_STATE_BYTES => bytes as usize,
            _ => return Err(declaration("has a state of more than 1 MiB")),
        };
        let delimiter = number(&object, "csd_record_delimiter")?;
        let records = match (delimiter, number(&object, "csd_record_size")?) {
            (None, None) => Records::None,
            (Some(byte), None) => Records::Delimited(byte as u8),
            (None, Some(bytes @ 1..=MAX_RECORD_BYTES)) => Records::Sized(bytes),
            (None, Some(_)) => return Err(declaration("has records of 0 bytes, or over 64 MiB")),
            _ => return Err(declaration("gives its records both a delimiter and a size")),
        };
        let chunk = object.function("csd_chunk");
        let chunk = chunk.ok_or(declaration("defines no function csd_chunk"))?;

        let (code, data) = (object.code(), object.data());
        let image = |stub: &[u8], entry| {
            let image = Image::new(&[code, stub].concat(), data, entry);
            image.map_err(|refusal| refused(refusal, Some(&object)))
        };
        let end = code.len() / Instruction::BYTES;
        let stubbed = |stub: Vec<u8>| Ok(image(&stub, end)?.with_read_only(stub::READ_ONLY));
        let emits = |function| Ok(image(&[], function)?.may_call(Helper::Output));
        let hook = |name| {
            let hook = object.function(name).map(|function| {
                Ok(Hook {
                    emits: emits(function)?,
                    image: stubbed(stub::hook(end, function))?,
                })
            });
            hook.transpose()
        };
        Ok(Self {
            name: name.to_owned(),
            state_bytes,
            records,
            chunk_emits: emits(chunk)?,
            chunk: stubbed(stub::chunk(end, chunk, records, state_bytes))?,
            start: hook("csd_start")?,
            merge: hook("csd_merge")?,
            finish: hook("csd_finish")?,
            object,
        })
    }

    /// Whether each chunk needs the state that the one before it leaves.
    pub(super) fn is_serial(&self) -> bool {
        self.state_bytes > 0 && self.merge.is_none()
    }

    pub(super) fn error(&self, problem: ProgramProblem) -> Error {
        ErrorKind::Program(problem).at(&self.name)
    }

    /// The error for a fault in the chunk at `offset`, or else in a hook.
    pub(super) fn stopped(&self, mut fault: Fault, offset: Option<u64>) -> Error {
        if matches!(fault.kind, FaultKind::Read | FaultKind::Write) {
            let first = offset.map_or("the part", |_| "the input");
            for (range, name) in (1..).zip([first, "the state", "the output"]) {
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

fn number(object: &Object, name: &str) -> Result<Option<u64>, ProgramProblem> {
    let bytes = object.constant(name).map(TryInto::try_into).transpose();
    let problem = ProgramProblem::Declaration("declares its state or its records by hand");
    Ok(bytes.or(Err(problem))?.map(u64::from_le_bytes))
}
