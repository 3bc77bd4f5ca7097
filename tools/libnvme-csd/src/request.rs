// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a caller asks of a job, checked as it comes, and the client's call that does it.
//!
//! The numbers here are those of the header's enums.

use std::ffi::c_int;
use std::fs::{self, FileType};
use std::num::NonZero;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nvme_csd::device;
use nvme_csd::job::ec::{self, Encoding, Finding, MAX_SHARDS, Set};
use nvme_csd::job::{self, Algorithm, Compression, DataPath, Endpoint, Format, Memory};
use nvme_csd::job::{Name, Options, Report};

use crate::failure::Failure;
use crate::relay::Relay;
use crate::sys;

const FORCE: u64 = 1 << 0;
const READ_BACK: u64 = 1 << 1;
const NO_VERIFY: u64 = 1 << 2;
const SKIP_INCOMPRESSIBLE: u64 = 1 << 3;
const NO_SPARSE: u64 = 1 << 4;
const SNAPSHOT: u64 = 1 << 5;

const MAX_DEPTH: u64 = 64;
/// Decoding may be given copies of shards, and files that are none.
const MAX_ENDPOINTS: usize = 16 * MAX_SHARDS;
/// What shards record as the name of an input that has none.
const NAMELESS: &str = "data";

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Input,
    Output,
}

enum Operation {
    /// The level is kept apart, since its default and its range depend on the format.
    Compress(Compression, Option<u8>),
    Decompress,
    Copy,
    Hash(Algorithm),
    /// With the number of parity shards.
    Encode(Option<u8>),
    Decode,
}

pub(crate) struct Request {
    operation: Operation,
    pub(crate) options: Options,
    inputs: Vec<Endpoint>,
    outputs: Vec<Endpoint>,
    /// One for each of those that stands in for a stream.
    pub(crate) relays: Vec<Relay>,
}

/// A job that succeeded.
pub(crate) struct Done {
    pub(crate) report: Report,
    /// For each output, its bytes if it is in memory.
    pub(crate) data: Vec<Option<Vec<u8>>>,
    pub(crate) shard_problems: Vec<Finding>,
    /// What else the caller should hear.
    warnings: Vec<String>,
}

impl Request {
    pub(crate) fn new(operation: c_int) -> Option<Self> {
        Some(Self {
            operation: match operation {
                1 => Operation::Compress(Compression::default(), None),
                2 => Operation::Decompress,
                3 => Operation::Copy,
                4 => Operation::Hash(Algorithm::Sha256),
                5 => Operation::Encode(None),
                6 => Operation::Decode,
                _ => return None,
            },
            options: Options::default(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            relays: Vec::new(),
        })
    }

    pub(crate) fn set(&mut self, option: c_int, value: u64) -> Result<(), Failure> {
        let (name, taken) = match option {
            1 => ("FLAGS", self.set_flags(value)),
            2 => ("REQUIRE", self.require(value)),
            3 => ("DEPTH", self.set_depth(value)),
            4 => ("FORMAT", self.operation.set_format(value)),
            5 => ("LEVEL", self.operation.set_level(value)),
            6 => ("ALGORITHM", self.operation.set_algorithm(value)),
            7 => ("PARITY_SHARDS", self.operation.set_parity_shards(value)),
            8 => ("MAX_WINDOW", self.set_max_window(value)),
            _ => return Err(Failure::invalid(format!("there is no option {option}"))),
        };
        let operation = self.operation.name();
        let refusal = || format!("{operation} does not take {value} for CSD_OPT_{name}");
        taken.ok_or_else(|| Failure::invalid(refusal()))
    }

    fn set_flags(&mut self, flags: u64) -> Option<()> {
        let mut known = FORCE | READ_BACK | NO_SPARSE | SNAPSHOT;
        self.options.no_sparse = flags & NO_SPARSE != 0;
        self.options.snapshot = flags & SNAPSHOT != 0;
        self.options.force = flags & FORCE != 0;
        self.options.read_back = flags & READ_BACK != 0;
        if let Operation::Compress(how, _) = &mut self.operation {
            known |= NO_VERIFY | SKIP_INCOMPRESSIBLE;
            how.verify = flags & NO_VERIFY == 0;
            how.skip_incompressible = flags & SKIP_INCOMPRESSIBLE != 0;
        }
        (flags & !known == 0).then_some(())
    }

    fn require(&mut self, path: u64) -> Option<()> {
        let paths = [DataPath::Cpu, DataPath::HostMemory, DataPath::P2p];
        self.options.require = Some(numbered(paths, path)?);
        Some(())
    }

    fn set_depth(&mut self, depth: u64) -> Option<()> {
        let depth = (depth <= MAX_DEPTH).then_some(depth as usize)?;
        self.options.depth = Some(NonZero::new(depth)?);
        Some(())
    }

    fn set_max_window(&mut self, bytes: u64) -> Option<()> {
        let applies = matches!(self.operation, Operation::Decompress);
        (applies && (1 << 10..=2 << 30).contains(&bytes))
            .then(|| self.options.max_window_bytes = Some(bytes))
    }

    pub(crate) fn use_device(&mut self, name: &Path) -> Result<(), Failure> {
        let is_node = |node: &PathBuf| device::all_nodes().is_ok_and(|all| all.contains(node));
        let Some(node) = fs::canonicalize(name).ok().filter(is_node) else {
            let why = format!("{}: is no computational storage device", Name(name));
            return Err(Failure::new(Errno::ENODEV, why));
        };
        if !self.options.devices.contains(&node) {
            self.options.devices.push(node);
        }
        Ok(())
    }

    /// `range` is an offset and a length.
    pub(crate) fn add_descriptor(
        &mut self,
        side: Side,
        fd: c_int,
        range: Option<(u64, u64)>,
    ) -> Result<(), Failure> {
        let name = PathBuf::from(format!("descriptor {fd}"));
        let failed = |cause| Failure::io(&name, "use it", cause);
        let file = sys::duplicate(fd).map_err(failed)?;
        let kind = file.metadata().map_err(failed)?.file_type();
        let endpoint = match range {
            None if is_stream(kind) => {
                let (relay, endpoint) = Relay::new(side, file, name.clone()).map_err(failed)?;
                self.relays.push(relay);
                endpoint
            }
            None => Endpoint::named_descriptor(file, name),
            Some((at, bytes)) => {
                Endpoint::named_descriptor(file, name).range(at..at.saturating_add(bytes))
            }
        };
        self.add(side, endpoint)
    }

    pub(crate) fn add_path(&mut self, side: Side, name: &Path) -> Result<(), Failure> {
        if fs::metadata(name).is_ok_and(|file| is_stream(file.file_type())) {
            let why = format!(
                "{}: is a stream; open it, and give its descriptor",
                Name(name)
            );
            return Err(Failure::invalid(why));
        }
        // The caller may change its directory while the job runs.
        let absolute = std::path::absolute(name).or(Err(Errno::ENOENT));
        let absolute = absolute.map_err(|cause| Failure::io(name, "find it", cause))?;
        self.add(side, absolute.into())
    }

    pub(crate) fn add_memory(&mut self, side: Side, bytes: &[u8]) -> Result<(), Failure> {
        let mut copy = Vec::new();
        let reserved = copy.try_reserve_exact(bytes.len());
        reserved.map_err(|_| Failure::io("the source in memory", "buffer", Errno::ENOMEM))?;
        copy.extend_from_slice(bytes);
        self.add(side, Endpoint::Memory(Memory::new(copy)))
    }

    fn add(&mut self, side: Side, endpoint: Endpoint) -> Result<(), Failure> {
        match side {
            Side::Input => self.inputs.push(endpoint),
            Side::Output => self.outputs.push(endpoint),
        }
        if self.inputs.len() + self.outputs.len() > MAX_ENDPOINTS {
            let why = format!("a job takes at most {MAX_ENDPOINTS} inputs and outputs");
            return Err(Failure::invalid(why));
        }
        Ok(())
    }

    /// Whether it is complete, so that it can run.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        let (inputs, outputs) = (self.inputs.len(), self.outputs.len());
        let (is_right, wanted) = match self.operation {
            Operation::Hash(_) => ((inputs, outputs) == (1, 0), "one input and no output"),
            Operation::Encode(None) => {
                return Err(Failure::invalid(
                    "CSD_EC_ENCODE needs CSD_OPT_PARITY_SHARDS",
                ));
            }
            Operation::Encode(Some(m)) => (
                inputs == 1 && (usize::from(m) + 1..=MAX_SHARDS).contains(&outputs),
                "one input, and more outputs than parity shards but at most 64",
            ),
            Operation::Decode => (inputs > 0 && outputs == 1, "some inputs and one output"),
            _ => ((inputs, outputs) == (1, 1), "one input and one output"),
        };
        let operation = self.operation.name();
        let refusal = || format!("{operation} takes {wanted}, but got {inputs} and {outputs}");
        is_right
            .then_some(())
            .ok_or_else(|| Failure::invalid(refusal()))
    }

    /// It must have passed [`Self::check`].
    pub(crate) fn run(self) -> Result<Done, Failure> {
        let (options, outputs) = (&self.options, &self.outputs);
        let (src, dst) = (self.inputs[0].clone(), || outputs[0].clone());
        let mut done = match self.operation {
            Operation::Compress(mut how, level) => {
                how.level = level.unwrap_or(how.format.default_level());
                Done::new(job::compress(src, dst(), &how, options)?)
            }
            Operation::Decompress => Done::new(job::decompress(src, dst(), options)?),
            Operation::Copy => Done::new(job::copy(src, dst(), options)?),
            Operation::Hash(algorithm) => {
                let (digest, report) = job::hash(src, algorithm, options)?;
                Done {
                    data: vec![Some(digest)],
                    ..Done::new(report)
                }
            }
            Operation::Encode(m) => {
                let m = m.unwrap_or(0);
                let mut how = Encoding::new(outputs.len() as u8 - m, m);
                how.name = (!matches!(src, Endpoint::Path(_))).then(|| NAMELESS.into());
                Done::of_shards(how.to_shards(src, outputs, options)?)
            }
            Operation::Decode => {
                Done::of_shards(Set::open_endpoints(&self.inputs)?.decode(dst(), options)?)
            }
        };
        done.data.extend(outputs.iter().map(|output| match output {
            Endpoint::Memory(memory) => Some(memory.take()),
            _ => None,
        }));
        Ok(done)
    }
}

/// Each setter gives `None` if the option is not for this operation, or the value is not for it.
impl Operation {
    fn name(&self) -> &'static str {
        match self {
            Self::Compress(..) => "CSD_COMPRESS",
            Self::Decompress => "CSD_DECOMPRESS",
            Self::Copy => "CSD_COPY",
            Self::Hash(_) => "CSD_HASH",
            Self::Encode(_) => "CSD_EC_ENCODE",
            Self::Decode => "CSD_EC_DECODE",
        }
    }

    fn set_format(&mut self, number: u64) -> Option<()> {
        let Self::Compress(how, _) = self else {
            return None;
        };
        numbered([Format::Gzip, Format::Zstd, Format::Lz4], number).map(|it| how.format = it)
    }

    fn set_level(&mut self, number: u64) -> Option<()> {
        let Self::Compress(_, level) = self else {
            return None;
        };
        u8::try_from(number).ok().map(|it| *level = Some(it))
    }

    fn set_algorithm(&mut self, number: u64) -> Option<()> {
        let Self::Hash(algorithm) = self else {
            return None;
        };
        numbered([Algorithm::Sha256, Algorithm::Crc32c], number).map(|it| *algorithm = it)
    }

    fn set_parity_shards(&mut self, number: u64) -> Option<()> {
        let Self::Encode(m) = self else {
            return None;
        };
        let is_possible = (1..MAX_SHARDS as u64).contains(&number);
        is_possible.then(|| *m = Some(number as u8))
    }
}

impl Done {
    fn new(report: Report) -> Self {
        Self {
            report,
            data: Vec::new(),
            shard_problems: Vec::new(),
            warnings: Vec::new(),
        }
    }

    fn of_shards(outcome: ec::Outcome) -> Self {
        Self {
            shard_problems: outcome.findings,
            warnings: outcome.crowding.iter().map(ToString::to_string).collect(),
            ..Self::new(outcome.report)
        }
    }

    pub(crate) fn message(&self) -> String {
        let path = self.report.note().map(|note| format!("the job {note}"));
        let problems = self.shard_problems.iter().map(ToString::to_string);
        let all = path
            .into_iter()
            .chain(problems)
            .chain(self.warnings.clone());
        Vec::from_iter(all).join("; ")
    }
}

/// The header's enums count from 1, so that a zeroed variable is no value.
fn numbered<T: Copy, const N: usize>(values: [T; N], number: u64) -> Option<T> {
    let index = usize::try_from(number.checked_sub(1)?).ok()?;
    values.get(index).copied()
}

fn is_stream(kind: FileType) -> bool {
    kind.is_fifo() || kind.is_socket() || kind.is_char_device()
}
