// SPDX-License-Identifier: MIT OR Apache-2.0
//! The backend of the `p2p` and `host-memory` paths: one open node of the module.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, mem, thread};

use nix::libc::{E2BIG, EMFILE, ENODEV, ENOEXEC, ENOMEM, ENOSPC};

use super::open::unusable;
use super::wait_queue::WaitQueue;
use super::{Backend, Done, Fault, Limits, Needs, Region, Step, Target};
use crate::device::{Buffer, Completion, Device, File, Info, Op, Operand, Program, ProgramType};
use crate::device::{Failure, ProgramEntry, SubmitError};
use crate::error::ErrorKind;
use crate::io::JobFile;
use crate::report::Reason;

/// How long a backend keeps its buffers while another job of its user waits.
pub(super) const TIME_SLICE: Duration = Duration::from_millis(500);
/// The status that the driver reports as `ENOEXEC`.
const INVALID_PROGRAM_DATA: u16 = 0x18e;

pub(crate) struct ModuleBackend {
    device: Device,
    node: PathBuf,
    info: Info,
    programs: Vec<ProgramEntry>,
    handles: Handles,
    staging: Option<Reason>,
    allocated_at: Instant,
    /// Whether its next allocation may go ahead of the jobs that wait.
    overtakes: bool,
}

/// What operations borrow, apart from the device that they are submitted to.
#[derive(Default)]
struct Handles {
    buffers: Vec<Buffer>,
    /// By each file's key.
    files: HashMap<u64, File>,
    /// The eBPF program that ran last, and its key.
    loaded: Option<(u64, Program)>,
    /// The vendor's image that ran last.
    image: Option<Image>,
    require_p2p: bool,
    discards: bool,
}

/// A loaded [`Target::Image`].
struct Image {
    kind: u8,
    bytes: Vec<u8>,
    program: Program,
}

impl ModuleBackend {
    pub(super) fn open(node: &Path) -> Result<Self, Reason> {
        let open = || {
            let device = Device::open(node)?;
            io::Result::Ok(Self {
                info: device.info()?,
                programs: programs_of(&device)?,
                device,
                node: node.to_owned(),
                handles: Handles::default(),
                staging: None,
                allocated_at: Instant::now(),
                overtakes: false,
            })
        };
        open().map_err(|cause| match cause.raw_os_error() {
            // The driver counts only nodes that are open for writing. The process's limit counts all.
            Some(EMFILE) if fs::File::open(node).is_ok() => Reason::UserLimit { node: node.into() },
            _ => unusable(node, cause),
        })
    }

    /// What the device calls eBPF, or why it cannot run any.
    fn ebpf_type(&self) -> Result<ProgramType, String> {
        let types = self.device.program_types().map_err(|e| e.to_string())?;
        let found = types.into_iter().find(ProgramType::is_ebpf);
        found.ok_or_else(|| "it takes no eBPF programs".into())
    }

    /// Downloads a vendor's image, unless it is the one that ran last.
    fn load_image(&mut self, kind: u8, bytes: &[u8]) -> Result<(), Fault> {
        if self.handles.image(kind, bytes).is_some() {
            return Ok(());
        }
        let types = self.device.program_types();
        let types = types.map_err(|cause| Fault::Backend(cause.to_string()))?;
        let Some(program_type) = types.iter().find(|it| it.code == kind) else {
            let why = format!("it takes no programs of type {kind:#04x}");
            return Err(Fault::Unsuitable(why));
        };
        let loaded = self.device.load_program(program_type, bytes);
        let program = loaded.map_err(|cause| match cause.raw_os_error() {
            Some(ENOEXEC) => Fault::Status(INVALID_PROGRAM_DATA),
            Some(E2BIG) => Fault::Unsuitable("the image is too large for it".into()),
            Some(ENOSPC) => Fault::Unsuitable("it has no program index for a download".into()),
            _ if bytes.is_empty() => Fault::Unsuitable("the image is empty".into()),
            _ => Fault::Backend(format!("cannot download the image: {cause}")),
        })?;
        self.handles.image = Some(Image {
            kind,
            bytes: bytes.to_vec(),
            program,
        });
        Ok(())
    }

    /// What follows the ranges in a step's Execute Program command, in whole dwords.
    fn program_data(&self, step: Step<'_>) -> Result<Vec<u8>, Fault> {
        let Step::Vendor(.., data) = step else {
            return Ok(step.parameter_block());
        };
        let (length, most) = (data.len(), self.info.max_params_bytes as usize);
        if length > most {
            let why = format!("a run takes at most {most} bytes of program data, not {length}");
            return Err(Fault::Unsuitable(why));
        }
        let mut padded = data.to_vec();
        padded.resize(length.next_multiple_of(4), 0);
        Ok(padded)
    }

    fn wait_for(&mut self, count: usize) -> Result<Vec<Completion>, Fault> {
        loop {
            match self.device.reap(count, None) {
                Ok(completions) if completions.len() == count => return Ok(completions),
                Ok(_) => return Err(Fault::Backend("the driver lost an operation".into())),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                // A store that is left running could land on top of its own retry.
                Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory => thread::yield_now(),
                Err(cause) => return Err(Fault::Backend(cause.to_string())),
            }
        }
    }
}

impl Backend for ModuleBackend {
    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault> {
        super::pace(chain);
        #[cfg(feature = "ebpf")]
        for step in chain {
            if let Step::Run(program, ..) = step
                && !matches!(self.handles.loaded, Some((key, _)) if key == program.key)
            {
                let kind = self.ebpf_type().map_err(Fault::Backend)?;
                self.handles.loaded = Some((program.key, program.on(&self.device, &kind)?));
            }
        }
        for step in chain {
            if let Step::Vendor(Target::Image(kind, bytes), ..) = *step {
                self.load_image(kind, bytes)?;
            }
        }
        let steps = Vec::from_iter(chain.iter().copied().filter(|step| !step.is_empty()));
        let blocks = steps.iter().map(|&step| self.program_data(step));
        let blocks = blocks.collect::<Result<Vec<_>, _>>()?;
        let mut ops = Vec::new();
        for (&step, block) in steps.iter().zip(&blocks) {
            let (op, is_last) = (self.handles.op(step, block)?, ops.len() + 1 == steps.len());
            ops.push(if is_last { op } else { op.link() });
        }
        let mut completions = Vec::new().into_iter();
        if !ops.is_empty() {
            let submitted = self.device.submit(&ops);
            submitted.map_err(|error| blame_refusal(&steps, error))?;
            completions = self.wait_for(steps.len())?.into_iter();
        }
        let done = chain.iter().map(|&step| {
            let Some(completion) = (!step.is_empty()).then(|| completions.next()).flatten() else {
                return Ok(Done::default());
            };
            let result = completion.result.map_err(|failure| blame(step, failure))?;
            if let Some(((file, _), why)) = file_of(step).zip(completion.staging) {
                self.staging.get_or_insert_with(|| file.staged(why));
            }
            let data = completion.data;
            Ok(Done { result, data })
        });
        done.collect()
    }

    fn node(&self) -> Option<&Path> {
        Some(&self.node)
    }

    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason> {
        let (overtakes, node) = (mem::take(&mut self.overtakes), self.node.clone());
        let ahead = WaitQueue::occupied(&self.device).filter(|_| !overtakes);
        let limits = Limits::of(&self.info);
        let (is_allowed, sizes) = (limits.allow(sizes), limits.round(sizes));
        let held = &self.handles.buffers;
        let fits = |(buffer, &size): (&Buffer, &u64)| buffer.size() >= size;
        if ahead.is_none() && held.len() >= sizes.len() && held.iter().zip(&sizes).all(fits) {
            return Ok(());
        }
        // It holds all or nothing, so that no job waits while it holds what another waits for.
        self.handles.buffers.clear();
        if !is_allowed {
            return Err(Reason::MemoryTooSmall { node });
        }
        if let Some(queue) = ahead {
            return Err(queue.reason(&node));
        }
        let buffers = sizes.iter().map(|&size| self.device.alloc(size));
        let buffers = buffers.collect::<io::Result<_>>();
        self.handles.buffers = buffers.map_err(|cause| match cause.kind() {
            io::ErrorKind::StorageFull => Reason::MemoryFull { node },
            io::ErrorKind::QuotaExceeded => Reason::UserLimit { node },
            _ => {
                let why = format!("cannot allocate: {cause}");
                Reason::Failed { node, why }
            }
        })?;
        self.allocated_at = Instant::now();
        Ok(())
    }

    fn store_alignment(&self, file: &JobFile) -> usize {
        self.handles.files[&file.key()].store_alignment() as usize
    }

    fn attach(&mut self, needs: &Needs<'_>) -> Result<(), Reason> {
        self.handles.files.clear();
        (self.handles.require_p2p, self.staging) = (needs.require_p2p, None);
        self.handles.discards = needs.discards && self.info.can_discard;
        if needs.ebpf {
            self.ebpf_type().map_err(|why| unusable(&self.node, why))?;
        }
        for file in &needs.files {
            let added = self.device.add_file(file);
            let added = added.map_err(|cause| unusable(&self.node, cause))?;
            if let Some(why) = added.staging() {
                self.staging.get_or_insert_with(|| file.staged(why));
            }
            self.handles.files.insert(file.key(), added);
        }
        Ok(())
    }

    fn info(&self) -> Option<&Info> {
        Some(&self.info)
    }

    fn programs(&self) -> &[ProgramEntry] {
        &self.programs
    }

    fn distance(&self) -> u64 {
        let hops = self.handles.files.values().map(File::distance);
        hops.map(u64::from).sum()
    }

    fn overtake(&mut self) {
        self.overtakes = true;
    }

    fn is_alone(&self) -> bool {
        let own: u64 = self.handles.buffers.iter().map(Buffer::size).sum();
        let info = self.device.info();
        info.is_ok_and(|info| info.memory_free + own >= info.memory_bytes)
    }

    fn is_in_demand(&self) -> bool {
        WaitQueue::occupied(&self.device).is_some()
    }

    fn should_yield(&self) -> Option<Reason> {
        if self.allocated_at.elapsed() < TIME_SLICE {
            return None;
        }
        let queue = WaitQueue::occupied(&self.device).filter(|&it| it != WaitQueue::Device)?;
        Some(queue.reason(&self.node))
    }

    fn staging(&self) -> Option<Reason> {
        self.staging.clone()
    }
}

impl Handles {
    fn op<'a>(&'a self, step: Step<'a>, block: &'a [u8]) -> Result<Op<'a>, Fault> {
        let added = |file: &JobFile| &self.files[&file.key()];
        let strict = |op: Op<'a>| match self.require_p2p {
            true => op.require_p2p(),
            false => op,
        };
        Ok(match step {
            Step::Load(file, position, to) => {
                let offset = file.offset(position, to.length)?;
                strict(Op::load_file(added(file), offset, self.operand(to)))
            }
            Step::Store(from, file, position) => {
                let offset = file.offset(position, from.length)?;
                let store = strict(Op::store_file(self.operand(from), added(file), offset));
                if self.discards {
                    store.discard()
                } else {
                    store
                }
            }
            Step::Execute(program, operands, cparams)
            | Step::ExecuteWith(program, operands, cparams, _) => {
                Op::execute(program.id, &self.ranges(operands), cparams, block)
            }
            #[cfg(feature = "ebpf")]
            Step::Run(_, operands, cparams, _) => {
                let (_, program) = self.loaded.as_ref().expect("`run` loads the program first");
                Op::run(program, &self.ranges(operands), cparams, block)
            }
            Step::Vendor(target, operands, cparams, _) => {
                let ranges = self.ranges(operands);
                match target {
                    Target::Index(index) => Op::execute_index(index, &ranges, cparams, block),
                    Target::Id(id) => Op::execute(id, &ranges, cparams, block),
                    Target::Image(kind, bytes) => {
                        let program = self.image(kind, bytes);
                        let program = program.expect("a chain runs at most one image");
                        Op::run(program, &ranges, cparams, block)
                    }
                }
            }
            Step::Fetch(from) => Op::store_memory(self.operand(from)),
            Step::Put(bytes, to) => Op::load_memory(bytes, self.operand(to)),
            Step::Fill(to) => Op::fill(self.operand(to)),
        })
    }

    fn image(&self, kind: u8, bytes: &[u8]) -> Option<&Program> {
        let image = self.image.as_ref()?;
        (image.kind == kind && image.bytes == bytes).then_some(&image.program)
    }

    /// A device takes no empty range. The parameter block still says 0.
    fn ranges(&self, operands: &[Region]) -> Vec<Operand<'_>> {
        let range = |region: &Region| self.operand(region.part(0..region.length.max(1)));
        operands.iter().map(range).collect()
    }

    fn operand(&self, region: Region) -> Operand<'_> {
        self.buffers[region.buffer].part(region.offset as u64, region.length as u64)
    }
}

/// An older module gives only identifiers, which is all that the built-in jobs need. It runs
/// nothing by index, so the indexes are then placeholders.
fn programs_of(device: &Device) -> io::Result<Vec<ProgramEntry>> {
    let entry = |id| ProgramEntry {
        index: u16::MAX,
        id: Some(id),
        kind: 0,
    };
    match device.program_list() {
        Err(cause) if cause.kind() == io::ErrorKind::Unsupported => {
            Ok(device.programs()?.into_iter().map(entry).collect())
        }
        list => list,
    }
}

/// The file that a step uses, and the verb for what it does to it.
fn file_of(step: Step<'_>) -> Option<(&JobFile, &'static str)> {
    match step {
        Step::Load(file, ..) => Some((file, "read")),
        Step::Store(_, file, _) => Some((file, "write")),
        _ => None,
    }
}

/// Whose fault a failed operation is: a file's, a program's or the device's.
pub(super) fn blame(step: Step<'_>, failure: Failure) -> Fault {
    match (failure, file_of(step), step) {
        (Failure::File(errno), Some((file, action)), _) if errno != ENOMEM => {
            Fault::File(file.io_error(action, io::Error::from_raw_os_error(errno)))
        }
        (Failure::EndOfFile(_), Some((file, _)), _) => Fault::File(file.error(ErrorKind::Changed)),
        (Failure::NotP2p(why), Some((file, _)), _) => Fault::Path(file.staged(why)),
        (
            Failure::Device(status),
            _,
            Step::Execute(program, ..) | Step::ExecuteWith(program, ..),
        ) => match nvme_csd_programs::Failure::from_status(status) {
            Some(failure) => Fault::Program(program, failure),
            None => Fault::Backend(format!("{}: {failure}", program.name)),
        },
        #[cfg(feature = "ebpf")]
        (Failure::Device(status), _, Step::Run(..)) => {
            match nvme_csd_ebpf::FaultKind::from_status(status) {
                Some(kind) => Fault::Ebpf(kind.into()),
                None => Fault::Backend(format!("eBPF: {failure}")),
            }
        }
        (Failure::Device(status), _, Step::Vendor(..)) => Fault::Status(status),
        (Failure::NoProgram, _, Step::Vendor(Target::Index(index), ..)) => {
            Fault::Unsuitable(format!("it has no program at index {index}"))
        }
        (Failure::NoProgram, _, Step::Vendor(Target::Id(id), ..)) => {
            Fault::Unsuitable(format!("it has no program with the identifier {id:#018x}"))
        }
        _ => Fault::Backend(failure.to_string()),
    }
}

fn blame_refusal(chain: &[Step<'_>], error: SubmitError) -> Fault {
    let file = error.operation.and_then(|index| file_of(chain[index]));
    match (error.cause.kind(), file) {
        (io::ErrorKind::FileTooLarge | io::ErrorKind::PermissionDenied, Some((file, action))) => {
            Fault::File(file.io_error(action, error.cause))
        }
        _ if error.cause.raw_os_error() == Some(ENODEV) => {
            Fault::Backend(Failure::Gone.to_string())
        }
        _ => Fault::Backend(format!("the driver refused {error}")),
    }
}
