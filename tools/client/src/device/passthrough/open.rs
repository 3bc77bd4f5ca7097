// SPDX-License-Identifier: MIT OR Apache-2.0
//! An open device: its two namespaces, its limits, and the part of its memory that we may use.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{env, fs, io};

use nix::libc::EACCES;
use parking_lot::Mutex;

use super::command::{CSI_COMPUTE, CSI_MEMORY, Command, MemoryRange, range_descriptors};
use super::discovery::{Found, attribute, discover};
use super::locks::{Lease, Locks, MAX_MEMORY_BYTES};
use super::namespace::{Data, Namespace};
use super::replies::{ComputeLimits, Occupant, field};
use super::{is_module_loaded, shared, status};
use crate::device::info::text;
use crate::device::{Failure, Info, ProgramEntry, ProgramType, Transport};

const MIN_MEMORY_BYTES: u64 = 64 << 10;
/// The limit on a parameter block, which is the module's too.
pub(crate) const MAX_PARAMS_BYTES: u32 = 4096;

/// The devices that this process has open.
static OPEN: Mutex<Vec<Weak<Device>>> = Mutex::new(Vec::new());

/// A device that the module does not drive, and will not until this is dropped.
#[derive(Debug)]
pub struct Device {
    found: Found,
    compute: Namespace,
    memory: Namespace,
    limits: ComputeLimits,
    /// The addresses that this host may use, in whole range units.
    part: Range<u64>,
    has_fill: bool,
    /// Other hosts have the same program indexes, and do not see this host's locks.
    shares_programs: bool,
    programs: Vec<ProgramEntry>,
    info: Info,
}

impl Device {
    /// Opens a node from [`nodes`](super::nodes), or shares it if this process has it open. The
    /// error says in words why it cannot be used.
    pub fn open(node: &Path) -> io::Result<Arc<Self>> {
        let mut open = OPEN.lock();
        open.retain(|device| device.strong_count() > 0);
        let mut devices = open.iter().filter_map(Weak::upgrade);
        if let Some(device) = devices.find(|device| device.is_at(node)) {
            return Ok(device);
        }
        let found = discover().into_iter().find(|found| found.node() == node);
        let found = found.ok_or_else(|| {
            let why = "it is not the compute namespace of a device that has local memory";
            io::Error::new(io::ErrorKind::NotFound, why)
        })?;
        let device = Self::examine(found).map_err(|cause| match cause.raw_os_error() {
            Some(EACCES) => io::Error::new(
                cause.kind(),
                "the nvme_csd module is not driving it, and without that only root may use it",
            ),
            _ => cause,
        });
        let device = Arc::new(device?);
        open.push(Arc::downgrade(&device));
        Ok(device)
    }

    /// Where it was found.
    pub fn found(&self) -> &Found {
        &self.found
    }

    /// Takes admin commands and Execute Program.
    pub fn compute(&self) -> &Namespace {
        &self.compute
    }

    /// Takes the memory commands.
    pub fn memory(&self) -> &Namespace {
        &self.memory
    }

    /// The limits of its compute namespace.
    pub fn limits(&self) -> ComputeLimits {
        self.limits
    }

    /// The most that one command moves, with a buffer that starts on a page.
    pub fn max_transfer_bytes(&self) -> usize {
        self.info.max_transfer_bytes as usize
    }

    /// Whether it has Memory Fill.
    pub fn has_fill(&self) -> bool {
        self.has_fill
    }

    /// Its device-defined programs.
    pub fn programs(&self) -> &[ProgramEntry] {
        &self.programs
    }

    /// The kinds of program that it can be given. There may be none.
    pub fn program_types(&self) -> io::Result<Vec<ProgramType>> {
        let load_unit = self.limits.load_unit.filter(|_| !self.shares_programs);
        match load_unit.map(|_| self.compute.program_types()) {
            None | Some(Err(Failure::Device(_))) => Ok(Vec::new()),
            Some(types) => types.map_err(failed("list its program types")),
        }
    }

    /// Describes it as the module would. Limits that only the module has are at their maximum.
    pub fn info(&self) -> io::Result<Info> {
        let leased = self.locks()?.leased_bytes(self.part.clone());
        Ok(Info {
            memory_free: self.info.memory_bytes - leased,
            ..self.info.clone()
        })
    }

    /// Takes `bytes` of local memory that start on a range unit; `None` if there is no room now.
    pub fn lease(&self, bytes: u64) -> io::Result<Option<Lease>> {
        let unit = self.limits.range_unit.into();
        self.locks()?.lease(self.part.clone(), bytes, unit)
    }

    /// Whether a range starts in this host's part of the local memory.
    pub(crate) fn owns(&self, range: &MemoryRange) -> bool {
        range.nsid == self.memory.nsid() && self.part.contains(&range.start)
    }

    /// A new holder of locks. It goes by the descriptor, as the name may lead elsewhere by now.
    pub(crate) fn locks(&self) -> io::Result<Locks> {
        let descriptor = self.memory.file().as_raw_fd();
        Locks::open(Path::new(&format!("/proc/self/fd/{descriptor}")))
    }

    pub(super) fn open_nodes() -> Vec<PathBuf> {
        let open = OPEN.lock();
        let devices = open.iter().filter_map(Weak::upgrade);
        devices.map(|device| device.found.node().into()).collect()
    }

    /// A controller that is removed and added again gets new nodes with the same names.
    fn is_at(&self, node: &Path) -> bool {
        let is_current = |namespace: &Namespace| {
            let (named, open) = (
                fs::metadata(namespace.generic().node()),
                namespace.file().metadata(),
            );
            named.is_ok_and(|named| open.is_ok_and(|open| open.ino() == named.ino()))
        };
        self.found.node() == node && is_current(&self.compute) && is_current(&self.memory)
    }

    fn examine(found: Found) -> io::Result<Self> {
        let compute = Namespace::open(&found.compute)?;
        let identity = compute.identify(0x01, 0).map_err(failed("identify it"))?;
        let limits = compute.identify(0x05, CSI_COMPUTE);
        let limits = ComputeLimits::parse(&limits.map_err(failed("identify it"))?)
            .ok_or_else(|| io::Error::other("its range unit (MRSG) exceeds 1 MiB"))?;
        let memory = reachable_memory(&found, &compute, limits)?;

        // The module waits while the node is open. So whichever of us comes second sees the other.
        memory.file().lock_shared()?;
        if is_module_loaded() {
            return Err(io::Error::other(
                "the nvme_csd module is loaded, and takes the device as soon as the jobs that began without it have ended",
            ));
        }

        let words = |bytes: Range<usize>| text(&identity[bytes]).trim_end().to_owned();
        let serial = words(4..24);
        let (part, is_whole) = our_part(&memory, &serial, limits.range_unit.into())?;
        let has_fill = match memory.effects() {
            Ok(effects) => effects.has_io(Command::memory_fill(0, 0, 0).opcode()),
            Err(Failure::Device(_)) => false,
            Err(failure) => return Err(failed("list its commands")(failure)),
        };
        let slots = compute
            .program_list()
            .map_err(failed("list its programs"))?;
        let slots = slots
            .iter()
            .filter(|slot| slot.occupant == Occupant::DeviceDefined);

        let controller = &found.controllers[0];
        let is_pcie = attribute(controller, "transport") == "pcie";
        let address = is_pcie.then(|| attribute(controller, "address"));
        let is_published = attribute(controller, "device/p2pmem/published") == "1";
        let cmb_bytes = is_published.then(|| attribute(controller, "device/p2pmem/size"));
        let info = Info {
            controller: found.number,
            model: words(24..64),
            serial,
            firmware: words(64..72),
            transport: if is_pcie {
                Transport::Pcie
            } else {
                Transport::Fabrics
            },
            address: address.unwrap_or_default(),
            compute_nsid: compute.nsid(),
            memory_nsid: memory.nsid(),
            memory_bytes: part.end - part.start,
            memory_free: 0,
            // Like the module, a process takes at most about half.
            cmb_bytes: cmb_bytes
                .and_then(|bytes| bytes.parse::<u64>().ok())
                .unwrap_or(0)
                / 2,
            lender: None,
            resets: attribute(controller, "diag/reset_count")
                .parse()
                .unwrap_or(0),
            alignment: limits.range_unit,
            max_transfer_bytes: memory.max_transfer_bytes() as u32,
            max_memory_bytes: part.end - part.start,
            max_staged_bytes: u64::MAX,
            max_operands: limits.max_ranges,
            max_params_bytes: MAX_PARAMS_BYTES,
            max_ops: u32::MAX,
            max_buffers: u32::MAX,
            max_files: u32::MAX,
            max_programs: u32::MAX,
            max_program_bytes: u32::MAX,
            can_discard: false,
        };
        Ok(Self {
            has_fill,
            shares_programs: !is_whole && is_shared(&compute)?,
            programs: slots.map(|slot| slot.entry).collect(),
            found,
            compute,
            memory,
            limits,
            part,
            info,
        })
    }
}

/// The descriptor of its compute namespace, which is its node.
impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.compute.file().as_fd()
    }
}

/// The first memory namespace that programs can use, as in the module. Only asking for a range set
/// shows that, and the last one need not be asked.
fn reachable_memory(
    found: &Found,
    compute: &Namespace,
    limits: ComputeLimits,
) -> io::Result<Namespace> {
    let reaches = |nsid| {
        let (start, bytes) = (0, limits.range_unit);
        let range = range_descriptors(&[MemoryRange { nsid, start, bytes }]);
        let created = compute.send(
            &Command::create_range_set(compute.nsid(), 1),
            Data::Out(&range),
        );
        let delete = |set| {
            compute.send(
                &Command::delete_range_set(compute.nsid(), set as u16),
                Data::None,
            )
        };
        created.and_then(delete) != Err(Failure::Device(status::INVALID_MEMORY_NAMESPACE))
    };
    let (last, others) = found.memory.split_last().ok_or(io::ErrorKind::NotFound)?;
    Namespace::open(others.iter().find(|it| reaches(it.nsid())).unwrap_or(last))
}

/// NMIC bit 0. The inbox driver asks in the same order, and one of the two has answered it.
fn is_shared(namespace: &Namespace) -> io::Result<bool> {
    let nmic = match namespace.identify(0x08, 0) {
        Err(Failure::Device(_)) => namespace.identify(0x00, 0).map(|data| data[30]),
        answer => answer.map(|data| data[1]),
    };
    Ok(nmic.map_err(failed("identify it"))? & 1 != 0)
}

/// The addresses that this host may use, and whether they are all.
fn our_part(memory: &Namespace, serial: &str, unit: u64) -> io::Result<(Range<u64>, bool)> {
    let identify = |cns, csi| {
        memory
            .identify(cns, csi)
            .map_err(failed("identify its memory"))
    };
    let size = u64::from_le_bytes(field(&identify(0x05, CSI_MEMORY)?, 0));
    let is_shared = is_shared(memory)?;
    let (variable, list) = (
        shared::VARIABLE,
        env::var_os(shared::VARIABLE).unwrap_or_default(),
    );
    let part = match shared::part(&list.to_string_lossy(), serial) {
        _ if !(MIN_MEMORY_BYTES..=MAX_MEMORY_BYTES).contains(&size) => {
            Err("its memory size (NSZE) is not from 64 KiB to 256 TiB".into())
        }
        Ok(Some(part)) if part.end > size => Err(format!(
            "{variable} gives it bytes up to {}, but its local memory has {size}",
            part.end
        )),
        Ok(None) if is_shared => Err(format!(
            "other hosts may share its local memory; say which part is this host's with {variable}={serial}:OFFSET:LENGTH"
        )),
        part => part.map(|part| part.unwrap_or(0..size)),
    };
    let part = part.map_err(io::Error::other)?;
    let start = part.start.next_multiple_of(unit);
    Ok((
        start..start.max(part.end - part.end % unit),
        part == (0..size),
    ))
}

fn failed(action: &'static str) -> impl Fn(Failure) -> io::Error {
    move |failure| match failure {
        Failure::Host(EACCES) => io::Error::from_raw_os_error(EACCES),
        _ => io::Error::other(format!("cannot {action}: {failure}")),
    }
}
