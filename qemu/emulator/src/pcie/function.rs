// SPDX-License-Identifier: MIT OR Apache-2.0

//! One PCIe function, and the life of its controller.
//!
//! Locks nest in this order: the function's state, a submission queue's gate, a completion queue,
//! then the address space or an interrupt vector.

mod queues;
mod transport;

use std::fs::File;
use std::io;
use std::mem;
use std::sync::{Arc, Mutex, OnceLock, RwLock, Weak};

use super::cmb::{Cmb, Window};
use super::config_space::{ConfigSpace, INTERRUPT_PIN};
use super::dma::{AddressSpace, Routes};
use super::interrupts::Interrupts;
use super::queue::SubmissionQueue;
use super::registers::{CC, CSTS, NSSR, RESET_SUBSYSTEM, Registers};
use super::{DOORBELLS, IO_QUEUES, MSIX_TABLE, VECTORS, VENDOR};
use crate::controller::{Controller, Port};
use crate::events::ErrorEvent;
use crate::nvme::fields::u32_at;
use crate::request::Outage;
use crate::subsystem::Subsystem;
use crate::sync::{lock, read, write};

use queues::{ADMIN_OPCODES, Queues};

struct State {
    config: ConfigSpace,
    registers: Registers,
    /// Present while the controller takes commands.
    queues: Option<Queues>,
    pulled: bool,
}

/// An NVMe controller as a PCIe function.
pub struct Function {
    subsystem: Arc<Subsystem>,
    controller_id: u16,
    sgl: bool,
    pub(super) cmb: Option<Arc<Cmb>>,
    memory: RwLock<AddressSpace>,
    pub(super) interrupts: Interrupts,
    /// The subsystem's other function.
    sibling: OnceLock<Weak<Self>>,
    state: Mutex<State>,
}

impl Function {
    /// A function as it is at power-on. `peers` are the other CMBs below its switch.
    pub fn new(
        subsystem: Arc<Subsystem>,
        sgl: bool,
        cmb: Option<Arc<Cmb>>,
        peers: Vec<Arc<Cmb>>,
    ) -> Arc<Self> {
        let routes = Routes {
            by_switch: peers,
            ..Routes::default()
        };
        Self::with_routes(1, subsystem, sgl, cmb, routes)
    }

    /// Like [`Self::new`], for any position in the PCIe topology. `controller_id` is its CNTLID in
    /// `subsystem`.
    pub fn with_routes(
        controller_id: u16,
        subsystem: Arc<Subsystem>,
        sgl: bool,
        cmb: Option<Arc<Cmb>>,
        routes: Routes,
    ) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(power_on(&subsystem, cmb.as_deref())),
            memory: RwLock::new(AddressSpace::new(cmb.clone(), routes)),
            interrupts: Interrupts::new(Arc::clone(&subsystem.resources.counters)),
            sibling: OnceLock::new(),
            subsystem,
            controller_id,
            sgl,
            cmb,
        })
    }

    /// Lets a subsystem reset through either function reach the other.
    pub(crate) fn pair_with(self: &Arc<Self>, other: &Arc<Self>) {
        self.sibling.get_or_init(|| Arc::downgrade(other));
        other.sibling.get_or_init(|| Arc::downgrade(self));
    }

    /// Reads configuration space.
    pub fn read_config(&self, offset: u64, data: &mut [u8]) {
        let state = lock(&self.state);
        data.fill(0xff);
        // QEMU reads the interrupt pin for itself, and complains of all ones.
        if !state.pulled || (offset, data.len()) == (INTERRUPT_PIN, 1) {
            state.config.read(offset, data);
        }
    }

    /// Writes configuration space. That works even when pulled, to stay in step with QEMU's copy.
    pub fn write_config(&self, offset: u64, data: &[u8]) {
        let mut state = lock(&self.state);
        write(&self.memory).note_physical_memory();
        state.config.write(offset, data);
        if ConfigSpace::starts_reset(offset, data) && !state.pulled {
            self.reset_itself(&mut state);
        }
        self.update_decoding(&state);
    }

    /// Reads BAR 0.
    pub fn read_registers(&self, offset: u64, data: &mut [u8]) {
        let mut state = lock(&self.state);
        if offset == CSTS && state.queues.as_ref().is_some_and(Queues::is_broken) {
            self.fail(&mut state);
        }
        data.fill(0xff);
        if !state.pulled {
            for (byte, at) in data.iter_mut().zip(offset..u64::MAX) {
                *byte = state.registers.read(at & !3).to_le_bytes()[at as usize % 4];
            }
        }
    }

    /// Writes BAR 0. Anything but whole, aligned dwords is ignored.
    pub fn write_registers(self: &Arc<Self>, offset: u64, data: &[u8]) {
        let mut state = lock(&self.state);
        if state.pulled || !offset.is_multiple_of(4) {
            return;
        }
        for (dword, at) in data.chunks_exact(4).zip((offset..MSIX_TABLE).step_by(4)) {
            let value = u32_at(dword, 0);
            match at {
                NSSR if value == RESET_SUBSYSTEM => {
                    // The sibling may be doing the same, so never hold both locks.
                    drop(state);
                    return self.reset_subsystem();
                }
                CC => self.configure(&mut state, value),
                DOORBELLS.. => self.ring(&mut state, ((at - DOORBELLS) / 4) as u16, value),
                _ => {
                    state.registers.write(at, value);
                    self.update_decoding(&state);
                }
            }
        }
    }

    /// Lets the function reach `len` bytes of `file`, from `offset`, at bus address `address`.
    pub fn map_ram(
        &self,
        address: u64,
        file: &File,
        offset: u64,
        len: u64,
        writable: bool,
    ) -> io::Result<()> {
        write(&self.memory).map(address, len, Some((file, offset)), writable)
    }

    /// Lets the function send to the host bridge for `len` bytes at `address` that are not RAM.
    pub fn map_device(&self, address: u64, len: u64, writable: bool) -> io::Result<()> {
        write(&self.memory).map(address, len, None, writable)
    }

    /// Takes addresses away again, once no transfer is under way.
    pub fn unmap(&self, address: u64, len: u64) {
        write(&self.memory).unmap(address, len);
    }

    /// Resets the function and forgets the guest's memory, so that another QEMU can connect.
    pub(super) fn disconnect(&self) {
        self.reset();
        write(&self.memory).forget_guest();
        self.interrupts.route(0, VECTORS.into(), Vec::new());
    }

    /// Goes back to the state at power-on, as for a reset of its bus.
    pub fn reset(&self) {
        let mut state = lock(&self.state);
        self.stop(&mut state);
        *state = power_on(&self.subsystem, self.cmb.as_deref());
        self.update_decoding(&state);
    }

    pub(crate) fn serial(&self) -> &str {
        &self.subsystem.resources.serial
    }

    /// Attaches every namespace, and puts the function back if it was pulled. It then reports a
    /// fatal status until the host resets it.
    pub fn reinsert(&self) {
        self.subsystem.attachments.attach_all();
        let mut state = lock(&self.state);
        state.pulled = false;
        self.update_decoding(&state);
    }

    /// Takes the controller down for a command of `queue`, unless a reset has already closed that
    /// queue. It calls `before_outage` first, and handles no doorbell in between.
    fn break_down(&self, queue: &SubmissionQueue, outage: Outage, before_outage: impl FnOnce()) {
        let mut state = lock(&self.state);
        if queue.while_open(|| Ok(())).is_err() {
            return;
        }
        before_outage();
        match outage {
            Outage::Fatal | Outage::Cut => self.fail(&mut state),
            Outage::Pulled => {
                state.pulled = true;
                state.registers.fatal = true;
                self.update_decoding(&state);
                self.stop(&mut state);
            }
        }
    }

    /// A function or subsystem reset, which QEMU is not told about. The BARs are kept: QEMU still
    /// shows the guest its own copy of them, so the guest would not restore them.
    fn reset_itself(&self, state: &mut State) {
        self.stop(state);
        self.interrupts.forget_pending();
        let old = mem::replace(state, power_on(&self.subsystem, self.cmb.as_deref()));
        state.config.copy_bars(&old.config);
        state.registers.subsystem_was_reset = old.registers.subsystem_was_reset;
        self.update_decoding(state);
    }

    fn reset_subsystem(self: &Arc<Self>) {
        let sibling = self.sibling.get().and_then(Weak::upgrade);
        for function in [self].into_iter().chain(&sibling) {
            let mut state = lock(&function.state);
            if !state.pulled {
                function.reset_itself(&mut state);
                state.registers.subsystem_was_reset = true;
            }
        }
    }

    fn configure(self: &Arc<Self>, state: &mut State, value: u32) {
        let was_enabled = state.registers.enabled();
        state.registers.write(CC, value);
        if !state.registers.enabled() {
            self.stop(state);
            self.interrupts.forget_pending();
            state.registers.ready = false;
            state.registers.fatal = false;
            state.registers.shut_down = false;
        } else if !was_enabled {
            state.queues = self.start(&state.registers);
            state.registers.fatal = state.queues.is_none();
            state.registers.shut_down = false;
            self.become_ready(state);
        }
        if state.registers.shutdown_requested() {
            self.stop(state);
            state.registers.shut_down = true;
        }
        if let Some(queues) = &mut state.queues {
            queues.entry_sizes_set = state.registers.entry_sizes_set();
        }
    }

    /// Behind an IOMMU, the host has to wait until the function has found its page tables.
    fn become_ready(self: &Arc<Self>, state: &mut State) {
        let Some(iommu) = read(&self.memory).iommu().cloned() else {
            state.registers.ready = state.queues.is_some();
            return;
        };
        let function = Arc::clone(self);
        iommu.find_root(move |root| {
            let mut state = lock(&function.state);
            write(&function.memory).find_domain(root, state.registers.admin_queue());
            state.registers.ready |= state.queues.is_some();
        });
    }

    fn start(&self, registers: &Registers) -> Option<Queues> {
        let setup = registers.setup()?;
        let port = Port {
            vendor: VENDOR,
            controller_id: self.controller_id,
            io_queues: IO_QUEUES,
            sgl_support: self.sgl.into(),
            admin_opcodes: ADMIN_OPCODES,
            fabric: None,
        };
        let controller = Controller::enable(&self.subsystem, port, setup.sets)
            .inspect_err(|error| eprintln!("nvme-csd-emulator: cannot map local memory: {error}"))
            .ok()?;
        Some(Queues::new(controller, setup.submission, setup.completion))
    }

    fn ring(self: &Arc<Self>, state: &mut State, doorbell: u16, value: u32) {
        self.subsystem.resources.counters.doorbells.add(1);
        let queues = state.queues.as_mut();
        if queues.is_some_and(|queues| queues.ring(self, doorbell, value).is_err()) {
            self.fail(state);
        }
    }

    /// Reports a fatal error. The state stays locked from the asynchronous event until CSTS.CFS is
    /// set, so a host that reacts to the event always sees the status.
    fn fail(&self, state: &mut State) {
        if let Some(queues) = &state.queues {
            queues
                .controller
                .report(ErrorEvent::PersistentInternalError);
        }
        self.stop(state);
        state.registers.fatal = true;
    }

    /// Abandons every command, and then erases the CMB. In the other order, a command could write
    /// to it again.
    fn stop(&self, state: &mut State) {
        if let Some(queues) = state.queues.take() {
            let spare = self.subsystem.resources.faults.keeps_memory();
            if spare {
                queues.controller.spare_memory();
            }
            drop(queues);
            self.subsystem.resources.counters.resets.add(1);
            if let Some(cmb) = self.cmb.as_ref().filter(|_| !spare) {
                cmb.erase();
            }
        }
    }

    fn update_decoding(&self, state: &State) {
        write(&self.memory).bus_master = state.config.is_bus_master();
        if let Some(cmb) = &self.cmb {
            let on_bus = state.config.cmb_address().filter(|_| !state.pulled);
            cmb.place(Window::Bus, on_bus);
            cmb.place(Window::Controller, state.registers.cmb_base());
        }
    }
}

fn power_on(subsystem: &Subsystem, cmb: Option<&Cmb>) -> State {
    let device = if subsystem.is_computational() {
        0xc5d0
    } else {
        0x55d0
    };
    let cmb_len = cmb.map(Cmb::len);
    State {
        config: ConfigSpace::new(device, cmb_len),
        registers: Registers::new(cmb_len),
        queues: None,
        pulled: false,
    }
}
