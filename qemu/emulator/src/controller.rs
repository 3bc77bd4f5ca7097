// SPDX-License-Identifier: MIT OR Apache-2.0

//! An enabled controller: everything that a reset destroys.
//!
//! A front end makes a new controller each time the host enables one. Work left over from the
//! one before keeps only the old memory and tables alive, so a reset never waits for a program.

mod fabric;
mod features;
mod identify;
mod logs;

use std::io;
use std::sync::{Arc, Mutex};

use crate::events::{ErrorEvent, Events};
use crate::fault::{Fault, Payload, Point};
use crate::namespace::{LocalMemory, Namespace, Namespaces};
use crate::nvme::opcode::{FLUSH, admin, block, memory};
use crate::nvme::{ALL_NAMESPACES, CommandSet, Outcome, Status};
use crate::request::{CmbData, Outage, Request};
use crate::subsystem::Subsystem;
use crate::sync::lock;

pub use crate::subsystem::Selection;
pub use fabric::Fabric;
use features::Features;
pub(crate) use features::NUMBER_OF_QUEUES;

/// What a front end adds to the controller's description of itself.
#[derive(Clone, Copy)]
pub struct Port {
    /// The PCI vendor identifier.
    pub vendor: u16,
    /// CNTLID.
    pub controller_id: u16,
    /// How many I/O queue pairs the host may create; at least one.
    pub io_queues: u16,
    /// The SGLS field of Identify Controller.
    pub sgl_support: u32,
    /// The admin commands that the front end serves itself.
    pub admin_opcodes: &'static [u8],
    /// The limits of a controller on a fabric. `None` on PCIe.
    pub fabric: Option<Fabric>,
}

/// A controller from enable to reset.
pub struct Controller {
    subsystem: Arc<Subsystem>,
    port: Port,
    namespaces: Namespaces,
    features: Mutex<Features>,
    events: Arc<Events>,
}

impl Controller {
    /// A controller with new local memory, no active program and default features.
    pub fn enable(subsystem: &Arc<Subsystem>, port: Port, sets: Selection) -> io::Result<Self> {
        let events = Arc::default();
        subsystem.attachments.report_to(&events);
        Ok(Self {
            subsystem: Arc::clone(subsystem),
            port,
            namespaces: subsystem.enable_namespaces(sets)?,
            features: Mutex::default(),
            events,
        })
    }

    /// Starts a command. It may complete before this returns, or later on another thread.
    pub fn submit(&self, request: Request) {
        let command = request.command;
        match (request.queue, command.opcode()) {
            _ if command.is_fused() => request.complete(Err(Status::INVALID_FIELD)),
            (0, admin::EVENT_REQUEST) => self.events.request(request),
            (0, admin::LOAD_PROGRAM) if self.subsystem.loads_programs() => {
                match self.namespaces.compute(command.nsid()) {
                    Ok(namespace) => namespace.load_program(request),
                    Err(status) => request.complete(Err(status)),
                }
            }
            (0, _) => request.finish(|request| self.admin(request)),
            (_, FLUSH) if command.nsid() == ALL_NAMESPACES => self.flush_all(request),
            _ => self.io(request),
        }
    }

    pub(crate) fn report(&self, event: ErrorEvent) {
        self.events.report(event);
    }

    pub(crate) fn subsystem(&self) -> &Subsystem {
        &self.subsystem
    }

    pub(crate) fn local_memory(&self) -> &Arc<LocalMemory> {
        &self.namespaces.local_memory
    }

    /// Hands the local memory on to the next controller.
    pub(crate) fn spare_memory(&self) {
        self.subsystem.spare_memory(self.local_memory());
    }

    fn admin(&self, request: &Request) -> Outcome {
        let command = &request.command;
        let computational = self.supports(CommandSet::Compute);
        match command.opcode() {
            admin::IDENTIFY => identify::identify(self, request),
            admin::GET_LOG_PAGE => logs::get_log_page(self, request),
            admin::GET_FEATURES => lock(&self.features).get(self.port, request),
            admin::SET_FEATURES => {
                let mut features = lock(&self.features);
                let outcome = features.set(self.port, request);
                self.events.enable_notices(features.wants_notices());
                outcome
            }
            admin::ABORT => Ok(1), // "Not aborted", which a controller may always answer.
            admin::PROGRAM_ACTIVATION if computational => {
                let namespace = self.namespaces.compute(command.nsid())?;
                namespace.manage_activation(command)
            }
            admin::RANGE_SET if computational => {
                let namespace = self.namespaces.compute(command.nsid())?;
                namespace.manage_range_set(&self.namespaces, request)
            }
            _ => Err(Status::INVALID_OPCODE),
        }
    }

    fn io(&self, mut request: Request) {
        let nsid = request.command.nsid();
        let len = request.command.dword(12).into();
        let payload = match (self.namespaces.active(nsid), request.command.opcode()) {
            (Ok(Namespace::Memory(_)), memory::READ) => Some(Payload::Read(len)),
            (Ok(Namespace::Memory(_)), memory::WRITE) => Some(Payload::Write(len)),
            (Ok(Namespace::Memory(_) | Namespace::Compute(_)), _) => Some(Payload::Internal(0)),
            _ => None,
        };
        if let Some(payload) = payload {
            match request.fault_at(Point::Command, payload) {
                Some(Fault::Drop) => request.in_cmb = CmbData::Dropped,
                Some(Fault::Corrupt) => request.flips_a_bit = true,
                Some(Fault::Fail) => return request.complete(Err(Status::INTERNAL_ERROR)),
                Some(Fault::Stall) => return,
                Some(Fault::Detach) => self.subsystem.attachments.detach(nsid),
                Some(Fault::Reset) => request.outage_after = Some(Outage::Fatal),
                Some(Fault::Cut) => request.outage_after = Some(Outage::Cut),
                Some(Fault::Pull) => request.outage_after = Some(Outage::Pulled),
                _ => {}
            }
        }
        let opcode = request.command.opcode();
        let capabilities = self.subsystem.capabilities;
        let copy_formats = || lock(&self.features).copy_formats();
        match self.namespaces.active(nsid) {
            Err(status) => request.complete(Err(status)),
            Ok(namespace) if capabilities.lacks(namespace.command_set(), opcode) => {
                request.complete(Err(Status::INVALID_OPCODE));
            }
            Ok(Namespace::Block(disk))
                if opcode == block::COPY && self.subsystem.is_computational() =>
            {
                disk.submit_copy(&self.namespaces, copy_formats(), request);
            }
            Ok(Namespace::Block(disk)) => disk.submit(request),
            Ok(_) if opcode == FLUSH => request.complete(Ok(0)),
            Ok(Namespace::Memory(memory)) if opcode == memory::COPY => {
                memory.submit_copy(&self.namespaces, copy_formats(), request);
            }
            Ok(Namespace::Memory(memory)) => memory.submit(&self.namespaces, request),
            Ok(Namespace::Compute(compute)) => compute.submit(&self.namespaces, request),
        }
    }

    fn flush_all(&self, request: Request) {
        let cached = self.namespaces.disks().filter(|disk| disk.has_cache());
        let disks: Vec<_> = cached.cloned().collect();
        if disks.is_empty() {
            return request.complete(Ok(0));
        }
        let flush = move |request: &Request| disks.iter().try_for_each(|disk| disk.flush(request));
        let movers = &self.subsystem.resources.movers;
        movers.run(move || request.finish(|request| flush(request).map(|()| 0)));
    }

    fn supports(&self, set: CommandSet) -> bool {
        let mut definitions = self.subsystem.namespaces.values();
        set == CommandSet::Block || definitions.any(|definition| definition.command_set() == set)
    }

    /// The supported command set with this identifier.
    fn command_set(&self, csi: u32) -> Option<CommandSet> {
        let mut sets = CommandSet::ALL.into_iter();
        sets.find(|&set| set as u32 == csi && self.supports(set))
    }
}
