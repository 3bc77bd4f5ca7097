// SPDX-License-Identifier: MIT OR Apache-2.0

//! A host that drives the controller model with no transport at all.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use nvme_csd_emulator::buffer::{Buffer, Direction};
use nvme_csd_emulator::capabilities::Capabilities;
use nvme_csd_emulator::config::{self, HostBridge};
use nvme_csd_emulator::controller::{Controller, Port, Selection};
use nvme_csd_emulator::counters::Counters;
use nvme_csd_emulator::engines::EngineCount;
use nvme_csd_emulator::fault::Faults;
use nvme_csd_emulator::namespace::{ComputeLimits, Definition, Disk};
use nvme_csd_emulator::nvme::{Command, Outcome, Status};
use nvme_csd_emulator::request::{BufferWork, CmbData, Outage, Request, Transport};
use nvme_csd_emulator::subsystem::{Blueprint, Subsystem};
use nvme_csd_emulator::sys::memory_file;
use nvme_csd_emulator::timing::Timing;

use crate::wire::{self, BLOCK, COMPUTE, MEMORY, PATIENCE, Reply, Sqe};

pub const MEMORY_LEN: u64 = 16 << 20;
pub const DISK_LEN: u64 = 8 << 20;
pub const MAX_TRANSFER: u32 = 4 << 20;

/// A device with a namespace of each kind, and a second memory namespace at NSID 5.
pub struct Device {
    pub subsystem: Arc<Subsystem>,
    pub counters: Arc<Counters>,
    pub faults: Arc<Faults>,
}

pub fn general(general: usize) -> EngineCount {
    EngineCount {
        general,
        short: false,
    }
}

impl Device {
    pub fn new(limits: ComputeLimits, engines: usize, block_size: u64) -> Self {
        Self::timed(limits, engines, block_size, Timing::default())
    }

    pub fn timed(limits: ComputeLimits, engines: usize, block_size: u64, timing: Timing) -> Self {
        let disk = Disk::new(memory_file(DISK_LEN).unwrap(), block_size).unwrap();
        Self::with_disk(disk, limits, general(engines), timing)
    }

    pub fn with_disk(
        disk: Arc<Disk>,
        limits: ComputeLimits,
        engines: EngineCount,
        timing: Timing,
    ) -> Self {
        let namespaces = [
            (BLOCK, Definition::Block(disk)),
            (COMPUTE, Definition::Compute(limits)),
            (MEMORY, Definition::Memory(MEMORY_LEN)),
            (5, Definition::Memory(4096)),
        ];
        let blueprint = Blueprint {
            serial: "TEST".into(),
            max_transfer: MAX_TRANSFER.into(),
            engines,
            capabilities: Capabilities::default(),
            timing,
            namespaces: namespaces.into(),
        };
        let (counters, faults) = (Arc::default(), Arc::default());
        let subsystem = Subsystem::new(blueprint, Arc::clone(&counters), Arc::clone(&faults));
        Self {
            subsystem: subsystem.unwrap(),
            counters,
            faults,
        }
    }

    /// The device that `--csd SETTINGS` describes.
    pub fn configured(settings: &str) -> Self {
        let device = config::Device::csd(&format!("transport=tcp,serial=TEST,{settings}"));
        let (counters, faults) = (Arc::default(), Arc::default());
        let built = config::build(
            &[device.unwrap()],
            &HostBridge::default(),
            &counters,
            &faults,
        );
        Self {
            subsystem: built.unwrap().remote.remove(0),
            counters,
            faults,
        }
    }

    pub fn with_short_engine() -> Self {
        let disk = Disk::new(memory_file(DISK_LEN).unwrap(), 512).unwrap();
        let engines = EngineCount {
            short: true,
            ..general(1)
        };
        Self::with_disk(disk, ComputeLimits::default(), engines, Timing::default())
    }

    pub fn plain() -> Self {
        Self::new(ComputeLimits::default(), 1, 512)
    }
}

struct Direct {
    data: Mutex<Vec<u8>>,
    done: Sender<(Reply, Vec<u8>)>,
    /// The thread that completes the command stays until the sender of this is dropped.
    linger: Option<Receiver<()>>,
}

impl Transport for Direct {
    fn transfer(
        &self,
        len: usize,
        _: Direction,
        _: CmbData,
        work: BufferWork<'_>,
    ) -> Result<(), Status> {
        let mut data = self.data.lock().unwrap();
        if data.len() != len {
            return Err(Status(0x00f));
        }
        let (front, back) = data.split_at_mut(len / 3);
        work(&Buffer(vec![front.into(), back.into()]))
    }

    fn unless_abandoned(&self, work: &mut dyn FnMut() -> Result<(), Status>) -> Result<(), Status> {
        work()
    }

    fn complete(self: Box<Self>, outcome: Outcome) {
        let reply = outcome.map_err(|status| status.0);
        let _ = self.done.send((reply, self.data.into_inner().unwrap()));
        if let Some(linger) = self.linger {
            let _ = linger.recv();
        }
    }

    fn break_down(self: Box<Self>, outage: Outage) {
        panic!("unexpected outage: {outage:?}");
    }
}

pub struct Pending(pub Receiver<(Reply, Vec<u8>)>);

impl Pending {
    pub fn wait(self) -> (Reply, Vec<u8>) {
        self.0.recv_timeout(PATIENCE).expect("no completion")
    }

    pub fn is_outstanding(&self) -> bool {
        self.0.try_recv() == Err(mpsc::TryRecvError::Empty)
    }
}

pub struct DirectHost {
    pub device: Device,
    controller: Controller,
}

impl DirectHost {
    pub fn new() -> Self {
        Self::on(Device::plain(), Selection::All)
    }

    pub fn with_limits(limits: ComputeLimits) -> Self {
        Self::on(Device::new(limits, 1, 512), Selection::All)
    }

    pub fn configured(settings: &str) -> Self {
        Self::on(Device::configured(settings), Selection::All)
    }

    pub fn on(device: Device, sets: Selection) -> Self {
        let port = Port {
            vendor: 0,
            controller_id: 1,
            io_queues: 4,
            sgl_support: 0,
            admin_opcodes: &[],
            fabric: None,
        };
        let controller = Controller::enable(&device.subsystem, port, sets).unwrap();
        Self { device, controller }
    }

    fn send(&self, queue: u16, sqe: Sqe, data: &[u8], linger: Option<Receiver<()>>) -> Pending {
        let (done, pending) = mpsc::channel();
        let data = Mutex::new(data.to_vec());
        let transport = Box::new(Direct { data, done, linger });
        let request = Request::new(
            &self.device.subsystem.resources,
            queue,
            Command(sqe.0),
            transport,
        );
        self.controller.submit(request);
        Pending(pending)
    }

    pub fn start(&self, queue: u16, sqe: Sqe, data: &[u8]) -> Pending {
        self.send(queue, sqe, data, None)
    }

    pub fn admin(&self, sqe: Sqe, data: &[u8]) -> Reply {
        self.start(0, sqe, data).wait().0
    }

    pub fn io(&self, sqe: Sqe, data: &[u8]) -> Reply {
        self.start(1, sqe, data).wait().0
    }

    /// The data of a command that must succeed.
    pub fn fetch(&self, queue: u16, sqe: Sqe, len: usize) -> Vec<u8> {
        let (reply, data) = self.start(queue, sqe, &vec![0xa5; len]).wait();
        assert_eq!(reply, Ok(0));
        data
    }

    pub fn load(&self, start: u64, data: &[u8]) {
        assert_eq!(
            self.io(wire::memory_write(start, data.len() as u32), data),
            Ok(0)
        );
    }

    pub fn peek(&self, start: u64, len: u32) -> Vec<u8> {
        self.fetch(1, wire::memory_read(start, len), len as usize)
    }

    pub fn log(&self, id: u32, len: u32) -> Vec<u8> {
        self.fetch(0, wire::get_log(id, 4, COMPUTE, len), len as usize)
    }

    pub fn index_of(&self, id: u64) -> u16 {
        wire::program_index(&self.log(0x82, 4096), id)
    }

    pub fn activate(&self, id: u64) -> u16 {
        let index = self.index_of(id);
        assert_eq!(self.admin(wire::activate(index), &[]), Ok(0));
        index
    }

    pub fn start_program(&self, index: u16, cparam1: u64, ranges: &[(u64, u32)]) -> Pending {
        let data = wire::operands(ranges);
        let sqe = wire::execute(index, 0, ranges.len() as u32, data.len());
        self.start(1, sqe.qword(10, cparam1), &data)
    }

    pub fn run(&self, index: u16, cparam1: u64, ranges: &[(u64, u32)]) -> Reply {
        self.start_program(index, cparam1, ranges).wait().0
    }

    /// Runs a program as passthrough must: on a stored set of these ranges, with no program data.
    pub fn run_on_set(&self, index: u16, cparams: [u64; 2], ranges: &[(u64, u32)]) -> Reply {
        let describe = |&(start, len): &(u64, u32)| wire::range(MEMORY, start, len);
        let descriptors: Vec<_> = ranges.iter().flat_map(describe).collect();
        let set = self.admin(wire::create_set(ranges.len() as u32), &descriptors);
        let set = set.unwrap() as u32;
        let sqe = wire::execute(index, set, 0, 0);
        let reply = self.io(sqe.qword(10, cparams[0]).qword(12, cparams[1]), &[]);
        assert_eq!(self.admin(wire::delete_set(set), &[]), Ok(0));
        reply
    }

    /// Keeps one general engine busy until the result is dropped.
    pub fn occupy_engine(&self) -> Sender<()> {
        let (release, linger) = mpsc::channel();
        let data = wire::operands(&[(MEMORY_LEN / 2, 1 << 20)]);
        let sqe = wire::execute(self.activate(wire::INFLATE), 0, 1, data.len());
        let _ = self.send(1, sqe, &data, Some(linger)).wait();
        release
    }
}
