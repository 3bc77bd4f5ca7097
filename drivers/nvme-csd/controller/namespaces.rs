// SPDX-License-Identifier: GPL-2.0

//! The pair of namespaces that the driver uses, with their limits.

use crate::{
    align::Align,
    failure::{Failure, Outcome},
    module_parameters,
    nvme::{
        command::{range_descriptor, Cns, Command, Csi, IDENTIFY_BYTES},
        identify::{ComputeLimits, MemoryLimits},
        status::Status,
    },
    sys::namespace::{Data, Namespace},
};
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

pub(crate) struct Namespaces {
    pub(crate) compute: Arc<Namespace>,
    pub(crate) memory: Arc<Namespace>,
    pub(crate) compute_limits: ComputeLimits,
    pub(crate) memory_limits: MemoryLimits,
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

impl Namespaces {
    /// Gives `None` if programs in `compute` cannot use `memory`.
    pub(crate) fn probe(
        compute: &Arc<Namespace>,
        memory: &Arc<Namespace>,
    ) -> Outcome<Option<Self>> {
        let describe = |ns: &Namespace, csi| identify(ns, Cns::CommandSetNamespace, ns.nsid(), csi);
        let (contiguous, scattered) = memory.transfer_limits();
        let [max_cmb_transfer, max_host_transfer] =
            [contiguous, scattered].map(|bytes| Align::PAGE.down(bytes.into()) as u32);
        if max_host_transfer < MIN_TRANSFER_BYTES {
            return Err(Failure::Protocol("the transfer limit is under 8 KiB"));
        }
        let namespaces = Self {
            compute_limits: ComputeLimits::parse(&describe(compute, Csi::COMPUTE)?)?,
            memory_limits: MemoryLimits::parse(&describe(memory, Csi::MEMORY)?)?,
            compute: compute.clone(),
            memory: memory.clone(),
            max_cmb_transfer,
            max_host_transfer,
            gate: Atomic::new(0),
        };
        Ok(namespaces.reaches_memory()?.then_some(namespaces))
    }

    /// Asks for a range set at the end of the memory, which tests its size as well.
    fn reaches_memory(&self) -> Outcome<bool> {
        let unit = self.compute_limits.range_unit;
        let last = unit
            .down(self.memory_limits.bytes)
            .saturating_sub(unit.bytes().into());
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
