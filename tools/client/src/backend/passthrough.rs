// SPDX-License-Identifier: MIT OR Apache-2.0
//! The backend for a device that the module does not drive. The worker's own thread sends each
//! command through the inbox driver's passthrough, and so does here what the module does for a chain.
//!
//! No driver sees all users of the device, so they agree by locks on its memory namespace's node.

mod download;
mod execute;
mod memory;
mod transfer;

use std::collections::HashMap;
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use download::Download;
use execute::RangeSet;
use memory::Memory;
use nvme_csd_programs::{PARAMETERS_IN_LAST_RANGE, parameter_range};
use transfer::{Direction, Transfer};

use super::module::{TIME_SLICE, blame};
use super::open::unusable;
use super::wait_queue::WaitQueue;
use super::{Backend, Done, Fault, Limits, Needs, Region, Step, Target};
use crate::device::passthrough::{Device, status};
use crate::device::{Failure, Info, ProgramEntry, ProgramType, Staging, Transport};
use crate::io::JobFile;
use crate::peer::{CmbPool, Provider, Route};
use crate::report::Reason;

pub(crate) struct PassthroughBackend {
    device: Arc<Device>,
    info: Info,
    /// The device's own CMB, or else those that it might borrow, or else why it can use none.
    pools: Result<Vec<Arc<CmbPool>>, Staging>,
    /// By each file's key.
    routes: HashMap<u64, Result<Route, Staging>>,
    require_p2p: bool,
    staging: Option<Reason>,
    memory: Option<Memory>,
    allocated_at: Instant,
    overtakes: bool,
    /// What the device calls eBPF, once a job has needed that.
    ebpf: Option<ProgramType>,
    /// The program that it downloaded last, with its key if it is eBPF.
    download: Option<(Option<u64>, Arc<Download>)>,
}

impl PassthroughBackend {
    pub(super) fn open(node: &Path) -> Result<Self, Reason> {
        let device = Device::open(node).map_err(|cause| unusable(node, cause))?;
        let mut info = device.info().map_err(|cause| unusable(node, cause))?;
        info.max_memory_bytes = info
            .memory_bytes
            .saturating_sub(Memory::header_bytes(&device));
        Ok(Self {
            pools: pools(&device, info.transport),
            device,
            info,
            routes: HashMap::new(),
            require_p2p: false,
            staging: None,
            memory: None,
            allocated_at: Instant::now(),
            overtakes: false,
            ebpf: None,
            download: None,
        })
    }

    /// `set` is kept from one run to the next, so that a program and its check share it.
    fn step(
        &mut self,
        memory: &mut Memory,
        set: &mut Option<RangeSet>,
        step: Step<'_>,
    ) -> Result<Done, Fault> {
        let (mut done, failed) = (Done::default(), |failure| blame(step, failure));
        let (direction, file, position, region) = match step {
            _ if step.is_empty() => return Ok(done),
            Step::Load(file, position, to) => (Direction::Load, file, position, to),
            Step::Store(from, file, position) => (Direction::Store, file, position, from),
            Step::Fetch(from) => {
                done.data = memory
                    .read(memory.locate(from), from.length)
                    .map_err(failed)?;
                return Ok(done);
            }
            Step::Put(bytes, to) => {
                assert_eq!(bytes.len(), to.length);
                return memory
                    .write(memory.locate(to), bytes)
                    .map(|()| done)
                    .map_err(failed);
            }
            Step::Fill(to) => {
                let zeroed = transfer::zero(
                    memory,
                    self.nearest_pool(),
                    memory.locate(to),
                    to.length as u64,
                );
                return zeroed.map(|()| done).map_err(failed);
            }
            Step::Execute(_, operands, cparams)
            | Step::ExecuteWith(_, operands, cparams, _)
            | Step::Vendor(_, operands, cparams, _) => {
                done.result = self.execute(memory, set, step, operands, cparams)?;
                return Ok(done);
            }
            #[cfg(feature = "ebpf")]
            Step::Run(_, operands, cparams, _) => {
                done.result = self.execute(memory, set, step, operands, cparams)?;
                return Ok(done);
            }
        };
        // File I/O can take any time, and a device may have few sets.
        execute::delete(memory, set).map_err(failed)?;
        let transfer = Transfer {
            file: file.inner(),
            position: file.offset(position, region.length)?,
            address: memory.locate(region),
            length: region.length as u64,
        };
        let route = self
            .routes
            .get_mut(&file.key())
            .expect("a job needs all its files");
        let staging = transfer.run(memory, route, direction, self.require_p2p);
        if let Some(why) = staging.map_err(failed)? {
            self.staging.get_or_insert_with(|| file.staged(why));
        }
        Ok(done)
    }

    fn execute(
        &mut self,
        memory: &mut Memory,
        set: &mut Option<RangeSet>,
        step: Step<'_>,
        operands: &[Region],
        mut cparams: [u64; 2],
    ) -> Result<u64, Fault> {
        let failed = |failure| blame(step, failure);
        let mut ranges = Vec::from_iter(operands.iter().map(|&operand| memory.range(operand)));
        match step {
            Step::Vendor(.., []) => {}
            Step::Vendor(..) => {
                let why = "only the nvme_csd module can send program data, and it is not loaded";
                return Err(Fault::Unsuitable(why.into()));
            }
            _ => {
                let (block, most) = (step.parameter_block(), self.info.max_params_bytes as usize);
                if block.len() > most {
                    let why = format!(
                        "a run takes at most {most} bytes of parameters, not {}",
                        block.len()
                    );
                    return Err(Fault::Unsuitable(why));
                }
                ranges.push(
                    memory
                        .put_parameters(parameter_range(&block))
                        .map_err(failed)?,
                );
                cparams[0] |= PARAMETERS_IN_LAST_RANGE;
            }
        }
        self.expect_ranges(ranges.len())
            .map_err(Fault::Unsuitable)?;
        let (index, download) = self.program(step)?;
        let set = execute::set_of(memory, set, ranges).map_err(failed)?;
        match (execute::run(memory, index, set, cparams), download) {
            // A reset has unloaded it.
            (
                Err(Failure::Device(status::NO_PROGRAM | status::INVALID_PROGRAM_INDEX)),
                Some(download),
            ) => {
                memory
                    .check()
                    .and_then(|()| download.restore())
                    .map_err(failed)?;
                execute::run(memory, index, set, cparams).map_err(failed)
            }
            (result, _) => result.map_err(failed),
        }
    }

    /// The index of a step's program, which it downloads if need be.
    fn program(&mut self, step: Step<'_>) -> Result<(u16, Option<Arc<Download>>), Fault> {
        let built_in = |target: Target<'_>| {
            let entry = self.device.programs().iter().find(|it| target.matches(it));
            entry
                .map(|entry| (entry.index, None))
                .ok_or_else(|| blame(step, Failure::NoProgram))
        };
        let (key, download) = match (step, &self.download) {
            (Step::Execute(program, ..) | Step::ExecuteWith(program, ..), _) => {
                return built_in(Target::Id(program.id));
            }
            (Step::Vendor(target @ (Target::Id(_) | Target::Index(_)), ..), _) => {
                return built_in(target);
            }
            (Step::Vendor(Target::Image(kind, image), ..), _) => {
                let types = self
                    .device
                    .program_types()
                    .map_err(|cause| Fault::Backend(cause.to_string()))?;
                if !types.iter().any(|it| it.code == kind) {
                    return Err(Fault::Unsuitable(format!(
                        "it takes no programs of type {kind:#04x}"
                    )));
                }
                if image.is_empty() {
                    return Err(Fault::Unsuitable("the image is empty".into()));
                }
                (
                    None,
                    Download::of(&self.device, kind, image).map_err(|why| blame(step, why))?,
                )
            }
            #[cfg(feature = "ebpf")]
            (Step::Run(program, ..), Some((key, download))) if *key == Some(program.key) => {
                (*key, Arc::clone(download))
            }
            #[cfg(feature = "ebpf")]
            (Step::Run(program, ..), _) => {
                let kind = self.ebpf_type().map_err(Fault::Backend)?.code;
                let download = Download::of(&self.device, kind, &program.to_bytes());
                let failed = |why| Fault::Backend(format!("cannot load the program: {why}"));
                (Some(program.key), download.map_err(failed)?)
            }
            _ => unreachable!("only those steps run a program"),
        };
        self.download = Some((key, Arc::clone(&download)));
        Ok((download.index(), Some(download)))
    }

    fn ebpf_type(&mut self) -> Result<ProgramType, String> {
        if self.ebpf.is_none() {
            let types = self.device.program_types().map_err(|e| e.to_string())?;
            self.ebpf = types.into_iter().find(ProgramType::is_ebpf);
        }
        self.ebpf.ok_or_else(|| "it takes no eBPF programs".into())
    }

    fn expect_ranges(&self, count: usize) -> Result<(), String> {
        let most = self.info.max_operands as usize;
        if count <= most {
            return Ok(());
        }
        Err(format!(
            "a program gets at most {most} ranges, and without the nvme_csd module this job needs {count}"
        ))
    }

    /// A CMB that one of the job's files goes through.
    fn nearest_pool(&self) -> Option<&Arc<CmbPool>> {
        let nearest = self
            .routes
            .values()
            .flatten()
            .min_by_key(|route| route.distance);
        nearest.map(|route| &route.pool)
    }
}

impl Backend for PassthroughBackend {
    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault> {
        if chain.iter().all(|step| step.is_empty()) {
            return Ok(chain.iter().map(|_| Done::default()).collect());
        }
        super::pace(chain);
        let mut memory = self
            .memory
            .take()
            .ok_or_else(|| Fault::Backend("it has no buffers".into()))?;
        let mut set = None;
        let done = chain
            .iter()
            .map(|&step| self.step(&mut memory, &mut set, step));
        let done: Result<_, _> = done.collect();
        // A reset explains any other fault, even that of a file.
        let deleted = execute::delete(&memory, &mut set);
        let checked = match (&done, deleted) {
            (Ok(_), Ok(())) => memory.check_after_command(),
            _ => memory.check().and(deleted),
        };
        self.memory = Some(memory);
        checked.map_err(|failure| Fault::Backend(failure.to_string()))?;
        done
    }

    fn node(&self) -> Option<&Path> {
        Some(self.device.found().node())
    }

    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason> {
        let node = self.device.found().node().to_owned();
        let overtakes = mem::take(&mut self.overtakes);
        let ahead = WaitQueue::occupied(&self.device).filter(|_| !overtakes);
        let limits = Limits::of(&self.info);
        let (is_allowed, sizes) = (limits.allow(sizes), limits.round(sizes));
        if ahead.is_none() && self.memory.as_ref().is_some_and(|it| it.holds(&sizes)) {
            return Ok(());
        }
        self.memory = None;
        if !is_allowed {
            return Err(Reason::MemoryTooSmall { node });
        }
        if let Some(queue) = ahead {
            return Err(queue.reason(&node));
        }
        // A program may write less than is stored from its output, so nothing older may be there.
        let clear = |mut memory: Memory| {
            let buffers = memory.buffers();
            transfer::zero(
                &mut memory,
                self.nearest_pool(),
                buffers.start,
                buffers.end - buffers.start,
            )?;
            Ok(memory)
        };
        match Memory::lease(&self.device, &sizes).and_then(|memory| memory.map(clear).transpose()) {
            Ok(None) => return Err(Reason::MemoryFull { node }),
            Ok(memory) => self.memory = memory,
            Err(failure) => {
                let why = format!("cannot allocate: {failure}");
                return Err(Reason::Failed { node, why });
            }
        }
        self.allocated_at = Instant::now();
        Ok(())
    }

    fn store_alignment(&self, file: &JobFile) -> usize {
        self.routes[&file.key()].as_ref().map_or(1, Route::unit) as usize
    }

    fn attach(&mut self, needs: &Needs<'_>) -> Result<(), Reason> {
        self.routes.clear();
        (self.require_p2p, self.staging) = (needs.require_p2p, None);
        let node = self.device.found().node().to_owned();
        if needs.ebpf {
            self.ebpf_type().map_err(|why| unusable(&node, why))?;
        }
        let is_own = |id| self.device.programs().iter().any(|it| it.id == Some(id));
        if needs.ebpf || needs.programs.iter().any(|program| is_own(program.id)) {
            // One more range holds the parameter block.
            let operands = if needs.ebpf { 3 } else { needs.operands };
            self.expect_ranges(operands + 1)
                .map_err(|why| unusable(&node, why))?;
        }
        for file in &needs.files {
            let (device, pools) = (&self.device.found().controllers[0], self.pools.as_deref());
            if file.appender().is_some() {
                // The proof of a store is a test block, which a zone could not overwrite.
                let name = file.name().into();
                self.staging.get_or_insert(Reason::Zoned { file: name });
                self.routes.insert(file.key(), Err(Staging::Unproven));
                continue;
            }
            let route = pools
                .map_err(|&why| why)
                .and_then(|pools| Route::find(file.inner(), device, pools));
            if let Err(why) = route {
                self.staging.get_or_insert_with(|| file.staged(why));
            }
            self.routes.insert(file.key(), route);
        }
        Ok(())
    }

    fn info(&self) -> Option<&Info> {
        Some(&self.info)
    }

    fn programs(&self) -> &[ProgramEntry] {
        self.device.programs()
    }

    fn distance(&self) -> u64 {
        self.routes
            .values()
            .flatten()
            .map(|route| route.distance)
            .sum()
    }

    fn overtake(&mut self) {
        self.overtakes = true;
    }

    fn is_alone(&self) -> bool {
        match &self.memory {
            Some(memory) => !memory.locks().sees_lease(),
            None => self.device.locks().is_ok_and(|locks| !locks.sees_lease()),
        }
    }

    fn is_in_demand(&self) -> bool {
        WaitQueue::occupied(&self.device).is_some()
    }

    /// Every job here is root's, and one may hold all of the memory, so it yields to any that waits.
    fn should_yield(&self) -> Option<Reason> {
        let is_due = self.allocated_at.elapsed() >= TIME_SLICE;
        let queue = is_due.then(|| WaitQueue::occupied(&self.device))??;
        Some(queue.reason(self.device.found().node()))
    }

    fn staging(&self) -> Option<Reason> {
        self.staging.clone()
    }
}

fn pools(device: &Device, transport: Transport) -> Result<Vec<Arc<CmbPool>>, Staging> {
    if transport != Transport::Pcie {
        return Err(Staging::Fabrics);
    }
    // With several paths the kernel picks one for each command, so no proof would hold.
    let [controller] = &device.found().controllers[..] else {
        return Err(Staging::NoCmb);
    };
    let providers = Provider::at(controller).map_or_else(Provider::all, |own| vec![own]);
    match providers.is_empty() {
        // A kernel that cannot take a CMB does not show whether the device has one.
        true => Err(Staging::Unpublished),
        false => Ok(providers.into_iter().map(CmbPool::of).collect()),
    }
}
