// SPDX-License-Identifier: MIT OR Apache-2.0
//! The engine of the `p2p` and `host-memory` paths: one open node.

mod blame;
mod resources;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, mem, thread};

use blame::{blame, blame_refusal, file_of, staged};
use nix::libc::EMFILE;
use nvme_csd_programs::Program;
use resources::{Resources, params_of};

use super::fit::{Limits, Rank};
use super::holding::Holding;
use super::line::Line;
use super::loadable::ebpf_type;
use super::{Done, Engine, Fault, Operands, Step, spare};
use crate::device::{Buffer, Completion, Device, File, Staging};
use crate::job::Reason;
use crate::job::file::JobFile;

/// How long an engine keeps its buffers while another job of its user waits.
const TIME_SLICE: Duration = Duration::from_millis(500);

pub(in crate::job) struct DeviceEngine {
    device: Device,
    node: PathBuf,
    alignment: u64,
    max_operands: usize,
    max_memory_bytes: u64,
    limits: Limits,
    /// What others held of the device's memory when it was opened.
    allocated_bytes: u64,
    offered: Vec<u64>,
    resources: Resources,
    staging: Option<Reason>,
    /// Whether it may allocate next, whoever waits.
    has_turn: bool,
    allocated_at: Instant,
}

impl DeviceEngine {
    /// Opens `node` for chains that use these files and programs, or says why it cannot run them.
    pub(in crate::job) fn open(
        node: &Path,
        files: &[&JobFile],
        programs: &[&Program],
        require_p2p: bool,
        job: &Holding,
    ) -> Result<Self, Reason> {
        let prepare = |mut engine: Self| {
            engine.resources.holding = job.part(engine.resources.holding.bytes());
            engine.prepare(files, programs, require_p2p)
        };
        match spare::take(node).map(prepare) {
            Some(Ok(engine)) => Ok(engine),
            _ => prepare(Self::new(node).map_err(|cause| unopened(node, cause))?),
        }
    }

    fn new(node: &Path) -> io::Result<Self> {
        let device = Device::open(node)?;
        let info = device.info()?;
        Ok(Self {
            alignment: info.alignment.into(),
            max_operands: info.max_operands as usize,
            max_memory_bytes: info.max_memory_bytes,
            limits: Limits::of(&info),
            allocated_bytes: info.memory_bytes.saturating_sub(info.memory_free),
            offered: device.programs()?,
            device,
            node: node.to_owned(),
            resources: Resources::default(),
            staging: None,
            has_turn: false,
            allocated_at: Instant::now(),
        })
    }

    fn prepare(
        mut self,
        files: &[&JobFile],
        programs: &[&Program],
        require_p2p: bool,
    ) -> Result<Self, Reason> {
        if let Some(missing) = programs.iter().find(|p| !self.offered.contains(&p.id)) {
            return Err(unusable(
                &self.node,
                format!("it has no {} program", missing.name),
            ));
        }
        (self.resources.require_p2p, self.staging) = (require_p2p, None);
        for file in files {
            let added = self.device.add_file(file);
            let added = added.map_err(|cause| unusable(&self.node, cause))?;
            self.note(file, added.staging());
            self.resources.files.insert(file.key(), added);
        }
        Ok(self)
    }

    /// Says why it cannot give a program such operands.
    pub(in crate::job) fn supports(
        &self,
        Operands {
            count,
            alignment,
            ebpf,
        }: Operands,
    ) -> Result<(), Reason> {
        let why = if count > self.max_operands {
            format!(
                "a program gets at most {} ranges, and this job needs {count}",
                self.max_operands
            )
        } else if self.alignment > alignment {
            format!(
                "its ranges start at multiples of {} bytes, and this job needs {alignment}",
                self.alignment
            )
        } else if ebpf && let Err(why) = ebpf_type(&self.device) {
            why
        } else {
            return Ok(());
        };
        Err(unusable(&self.node, why))
    }

    pub(in crate::job) fn limits(&self) -> Limits {
        self.limits
    }

    pub(in crate::job) fn rank(&self) -> Rank {
        let hops = self.resources.files.values().map(File::distance);
        let distance = hops.map(u64::from).sum();
        Rank::new(self.staging.is_some(), self.allocated_bytes, distance)
    }

    /// Lets it allocate next, whoever waits.
    pub(in crate::job) fn jump_the_line(&mut self) {
        self.has_turn = true;
    }

    fn has_buffers(&self, sizes: &[usize]) -> bool {
        let held = &self.resources.buffers;
        let fits = |(buffer, &size): (&Buffer, &usize)| buffer.size() >= size as u64;
        held.len() >= sizes.len() && held.iter().zip(sizes).all(fits)
    }

    /// The sizes to allocate, unless one open node may never hold that much.
    fn rounded(&self, sizes: &[usize], least: usize) -> Result<Vec<u64>, Reason> {
        // A program is given its operands rounded up, and they have to stay in their buffers.
        let round = |&size: &usize| (size.max(least) as u64).next_multiple_of(self.alignment);
        let sizes: Vec<_> = sizes.iter().map(round).collect();
        if sizes.iter().sum::<u64>() > self.max_memory_bytes {
            let node = self.node.clone();
            return Err(Reason::MemoryTooSmall { node });
        }
        Ok(sizes)
    }

    /// All or nothing, so that no job waits while it holds what another waits for.
    fn replace_buffers(&mut self, sizes: &[u64]) -> Result<(), Reason> {
        let holding = self.resources.holding.part(sizes.iter().sum());
        let buffers = sizes.iter().map(|&size| self.device.alloc(size));
        let buffers = buffers.collect::<Result<_, _>>();
        self.resources.buffers = buffers.map_err(|cause| self.refusal(&cause))?;
        self.resources.holding = holding;
        Ok(())
    }

    /// Why buffers that are within the limit of an open node were refused with `cause`.
    fn refusal(&self, cause: &io::Error) -> Reason {
        let node = self.node.clone();
        match cause.kind() {
            io::ErrorKind::StorageFull => Reason::MemoryFull { node },
            io::ErrorKind::QuotaExceeded => Reason::UserLimit { node },
            _ => Reason::Failed {
                node,
                why: format!("cannot allocate: {cause}"),
            },
        }
    }

    fn note(&mut self, file: &JobFile, staging: Option<Staging>) {
        if let (None, Some(why)) = (&self.staging, staging) {
            self.staging = Some(staged(file, why));
        }
    }

    fn wait_for(&mut self, count: usize) -> Result<Vec<Completion>, Fault> {
        loop {
            match self.device.reap(count, None) {
                Ok(completions) if completions.len() == count => return Ok(completions),
                Ok(_) => return Err(Fault::Engine("the driver lost an operation".into())),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                // A store that is left running could land on top of the one that redoes it.
                Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory => thread::yield_now(),
                Err(cause) => return Err(Fault::Engine(cause.to_string())),
            }
        }
    }
}

impl Engine for DeviceEngine {
    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason> {
        let has_turn = mem::take(&mut self.has_turn);
        let least = if spare::is_keeping() {
            spare::MIN_BUFFER_BYTES
        } else {
            1
        };
        if spare::is_keeping() && self.has_buffers(sizes) && !self.is_in_demand() {
            return Ok(());
        }
        self.resources.buffers.clear();
        self.resources.holding = self.resources.holding.part(0);
        let sizes = self.rounded(sizes, least)?;
        if let Some(line) = Line::occupied(&self.device).filter(|_| !has_turn) {
            return Err(line.reason(&self.node));
        }
        self.replace_buffers(&sizes)?;
        self.allocated_at = Instant::now();
        Ok(())
    }

    fn widen(&mut self, sizes: &[usize]) -> bool {
        let Ok(info) = self.device.info() else {
            return false;
        };
        let (total, own) = (
            self.resources.holding.total(),
            self.resources.holding.bytes(),
        );
        let is_alone = info.memory_bytes.saturating_sub(info.memory_free) <= total;
        let has_room = total - own + sizes.iter().sum::<usize>() as u64 <= self.limits.share();
        let replace = |engine: &mut Self| engine.replace_buffers(&engine.rounded(sizes, 1)?);
        is_alone && (self.has_buffers(sizes) || has_room && replace(self).is_ok())
    }

    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault> {
        for step in chain {
            if let Step::Run { program, .. } = step {
                self.resources.program.load(&self.device, program)?;
            }
        }
        let params: Vec<_> = chain.iter().map(params_of).collect();
        let ops = chain
            .iter()
            .zip(&params)
            .enumerate()
            .map(|(i, (&step, params))| {
                let op = self.resources.op(step, params);
                if i + 1 < chain.len() { op.link() } else { op }
            });
        let submitted = self.device.submit(&ops.collect::<Vec<_>>());
        submitted.map_err(|error| blame_refusal(chain, error))?;
        let completions = self.wait_for(chain.len())?;
        let done = chain.iter().zip(completions).map(|(&step, completion)| {
            let result = completion.result.map_err(|failure| blame(step, failure))?;
            if let Some((file, _)) = file_of(step) {
                self.note(file, completion.staging);
            }
            let data = completion.data;
            Ok(Done { result, data })
        });
        done.collect()
    }

    fn retire(mut self: Box<Self>) {
        self.resources.files.clear();
        spare::keep(*self);
    }

    fn node(&self) -> Option<&Path> {
        Some(&self.node)
    }

    fn is_in_demand(&self) -> bool {
        Line::occupied(&self.device).is_some()
    }

    fn should_yield(&self) -> Option<Reason> {
        if self.allocated_at.elapsed() < TIME_SLICE {
            return None;
        }
        let line = Line::occupied(&self.device).filter(|line| matches!(line, Line::User(_)))?;
        Some(line.reason(&self.node))
    }

    fn staging(&self) -> Option<Reason> {
        self.staging.clone()
    }

    fn store_alignment(&self, file: &JobFile) -> usize {
        self.resources.files[&file.key()].store_alignment() as usize
    }
}

fn unopened(node: &Path, cause: io::Error) -> Reason {
    // The driver counts only nodes that are open for writing. The limit of the process counts all.
    if cause.raw_os_error() == Some(EMFILE) && fs::File::open(node).is_ok() {
        let node = node.to_owned();
        return Reason::UserLimit { node };
    }
    unusable(node, cause)
}

fn unusable(node: &Path, why: impl Display) -> Reason {
    Reason::Unusable {
        node: node.to_owned(),
        why: why.to_string(),
    }
}
