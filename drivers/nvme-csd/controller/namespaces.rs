// SPDX-License-Identifier: GPL-2.0

//! The pair of namespaces that the driver uses, with their limits.

use super::shared_memory;
use crate::{
    align::Align,
    failure::{Failure, Outcome},
    module_parameters,
    nvme::{
        command::{
            range_descriptor, Cns, Command, Csi, IDENTIFY_BYTES, MEMORY_COPY, MEMORY_FILL, NVM_COPY,
        },
        effects,
        identify::{self, ComputeLimits, Identity, MemoryLimits},
        status::Status,
    },
    sys::{
        module::shared_memory_parameter,
        namespace::{Data, Namespace},
    },
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed},
        Arc,
    },
};

/// The least transfer limit that holds the longest list of ranges and a parameter block.
const MIN_TRANSFER_BYTES: u32 = 8192;

const CLOSED: u64 = 1 << 63;

/// The optional commands that a device has.
#[derive(Clone, Copy)]
pub(crate) struct Commands {
    pub(crate) memory_fill: bool,
    pub(crate) memory_copy: bool,
    pub(crate) nvm_copy: bool,
}

/// Why a pair of namespaces is of no use, although the device is sound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unusable {
    /// Programs of the compute namespace cannot use the memory.
    Unreachable,
    /// Another host may use the memory, and `shared_memory` gives this host no part of it.
    Shared,
}

pub(crate) struct Namespaces {
    pub(crate) compute: Arc<Namespace>,
    pub(crate) memory: Arc<Namespace>,
    pub(crate) compute_limits: ComputeLimits,
    pub(crate) memory_limits: MemoryLimits,
    /// The part of the memory that is this host's, in whole range units. Nothing touches the rest.
    pub(crate) part: Range<u64>,
    /// Whether another host may download programs to the same compute namespace.
    pub(super) shares_programs: bool,
    pub(crate) commands: Commands,
    /// The most that one command moves to or from the CMB: a multiple of the page size.
    pub(crate) max_cmb_transfer: u32,
    /// The same for host memory.
    pub(crate) max_host_transfer: u32,
    /// The number of commands in flight, plus [`CLOSED`].
    gate: Atomic<u64>,
}

/// Sends Identify with the default time-out, since the controller may not be computational.
pub(crate) fn identify(through: &Namespace, cns: Cns, nsid: u32, csi: Csi) -> Outcome<KVec<u8>> {
    let mut data = KVec::zeroed(IDENTIFY_BYTES, GFP_KERNEL)?;
    let command = Command::identify(cns, nsid, csi);
    through.send(&command, Data::In(&mut data), 0).outcome()?;
    Ok(data)
}

/// Whether the namespace may be attached to other controllers too.
fn is_shared(namespace: &Namespace) -> Outcome<bool> {
    let ask = |cns| {
        let data = identify(namespace, cns, namespace.nsid(), Csi::NVM)?;
        Ok(identify::is_shared(cns, &data))
    };
    // The inbox driver asks in the same order, and one of the two has answered it.
    match ask(Cns::AnyNamespace) {
        Err(Failure::Device(_)) => ask(Cns::Namespace),
        answer => answer,
    }
}

impl Commands {
    /// A command counts only if both Identify and the effects log have it.
    fn probe(through: &Namespace, identity: &Identity) -> Outcome<Self> {
        let log = |csi| -> Outcome<KVec<u8>> {
            let mut log = KVec::zeroed(effects::LOG_BYTES, GFP_KERNEL)?;
            let command = Command::effects(csi, effects::LOG_BYTES as u32);
            match through.send(&command, Data::In(&mut log), 0).outcome() {
                // The driver has a slower way to do what each of them does.
                Err(Failure::Device(_)) => Ok(KVec::new()),
                outcome => outcome.map(|_| log),
            }
        };
        let memory = log(Csi::MEMORY)?;
        Ok(Self {
            memory_fill: effects::supports(&memory, MEMORY_FILL),
            memory_copy: identity.has_memory_copy && effects::supports(&memory, MEMORY_COPY),
            nvm_copy: identity.has_nvm_copy && effects::supports(&log(Csi::NVM)?, NVM_COPY),
        })
    }
}

impl Namespaces {
    /// Reads the limits of a pair, and finds this host's part of its memory. It writes no memory.
    pub(crate) fn probe(
        compute: &Arc<Namespace>,
        memory: &Arc<Namespace>,
        identity: &Identity,
    ) -> Outcome<Result<Self, Unusable>> {
        let describe = |ns: &Namespace, csi| identify(ns, Cns::CommandSetNamespace, ns.nsid(), csi);
        let (contiguous, scattered) = memory.transfer_limits();
        let [max_cmb_transfer, max_host_transfer] =
            [contiguous, scattered].map(|bytes| Align::PAGE.down(bytes.into()) as u32);
        if max_host_transfer < MIN_TRANSFER_BYTES {
            return Err(Failure::Protocol("the transfer limit is under 8 KiB"));
        }
        let compute_limits = ComputeLimits::parse(&describe(compute, Csi::COMPUTE)?)?;
        let memory_limits = MemoryLimits::parse(&describe(memory, Csi::MEMORY)?)?;
        let whole = 0..memory_limits.bytes;
        let part = match shared_memory::part(shared_memory_parameter(), identity.serial_text()) {
            Some(part) if part.end > whole.end => {
                return Err(Failure::Protocol(
                    "the part in shared_memory passes the end of the memory",
                ))
            }
            Some(part) => part,
            None if is_shared(memory)? => return Ok(Err(Unusable::Shared)),
            None => whole.clone(),
        };
        let unit = compute_limits.range_unit;
        let namespaces = Self {
            compute_limits,
            memory_limits,
            shares_programs: part != whole && is_shared(compute)?,
            part: unit.up(part.start)..unit.down(part.end),
            commands: Commands::probe(memory, identity)?,
            compute: compute.clone(),
            memory: memory.clone(),
            max_cmb_transfer,
            max_host_transfer,
            gate: Atomic::new(0),
        };
        if namespaces.buffer_space().is_empty() {
            return Err(Failure::Protocol(
                "the memory, or the part in shared_memory, has no room for a buffer",
            ));
        }
        let is_reachable = namespaces.reaches_memory()?;
        Ok(is_reachable
            .then_some(namespaces)
            .ok_or(Unusable::Unreachable))
    }

    /// Where local memory holds its canary.
    pub(super) fn canary_address(&self) -> u64 {
        self.part.start
    }

    /// Where it holds the 8 bytes that a route proof uses for test data.
    pub(crate) fn test_address(&self) -> u64 {
        self.part.start + 8
    }

    /// What is left for buffers, after the canary and the test data.
    pub(super) fn buffer_space(&self) -> Range<u64> {
        self.compute_limits.range_unit.up(self.test_address() + 8)..self.part.end
    }

    /// Asks for a range set at the end of this host's part, which tests the memory's size as well.
    fn reaches_memory(&self) -> Outcome<bool> {
        let unit = self.compute_limits.range_unit;
        let last = self.part.end.saturating_sub(unit.bytes().into());
        let range = range_descriptor(self.memory.nsid(), last, unit.bytes());
        let nsid = self.compute.nsid();
        match self.send(&Command::create_range_set(nsid, 1), Data::Out(&range)) {
            Ok(set) => self
                .send(&Command::delete_range_set(nsid, set as u16), Data::None)
                .map(|_| true),
            Err(Failure::Device(Status::INVALID_MEMORY_NAMESPACE)) => Ok(false),
            Err(Failure::Device(Status::INVALID_MEMORY_RANGE_SET)) => Err(Failure::Protocol(
                "the memory is smaller than its size (NSZE) says",
            )),
            // Such as no room for another set, which the driver does not need.
            Err(Failure::Device(_)) => Ok(true),
            Err(failure) => Err(failure),
        }
    }

    /// Sends an admin command, or an I/O command to the compute namespace.
    pub(super) fn send(&self, command: &Command, data: Data<'_>) -> Outcome<u64> {
        self.send_through(&self.compute, command, data)
    }

    pub(super) fn to_memory(&self, command: &Command, data: Data<'_>) -> Outcome {
        self.send_through(&self.memory, command, data).map(|_| ())
    }

    fn send_through(
        &self,
        namespace: &Namespace,
        command: &Command,
        data: Data<'_>,
    ) -> Outcome<u64> {
        let outcome = if self.gate.fetch_add(1, Full) < CLOSED {
            let timeout_ms = module_parameters::timeout_ms.value();
            namespace.send(command, data, timeout_ms).outcome()
        } else {
            Err(Failure::Gone)
        };
        self.gate.fetch_sub(1, Full);
        outcome
    }

    /// Refuses further commands. The memory namespace may still exist, and be bound again.
    pub(super) fn close(&self) {
        let mut gate = self.gate.load(Relaxed);
        while let Err(now) = self.gate.cmpxchg(gate, gate | CLOSED, Full) {
            gate = now;
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.gate.load(Acquire) >= CLOSED
    }

    /// Whether it is closed, and will never touch the memory again.
    pub(crate) fn is_drained(&self) -> bool {
        self.gate.load(Acquire) == CLOSED
    }

    pub(crate) fn reset_count(&self) -> Outcome<u64> {
        match self.memory.reset_count() {
            Err(error) if error == ENODEV => Err(Failure::Gone),
            count => Ok(count?),
        }
    }
}
