// SPDX-License-Identifier: MIT OR Apache-2.0

//! The part of a device that survives resets: its identity, its media and its threads.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use crate::attachments::Attachments;
use crate::capabilities::Capabilities;
use crate::counters::Counters;
use crate::engines::{EngineCount, Engines};
use crate::fault::Faults;
use crate::health::Health;
use crate::namespace::{
    ComputeNamespace, Definition, LocalMemory, MemoryNamespace, Namespace, Namespaces,
};
use crate::resources::Resources;
use crate::sync::lock;
use crate::timing::{Pace, Timing};
use crate::workers::Workers;

/// The number of threads that move data. With two, one slow write to an image does not block the
/// rest.
const MOVERS: usize = 2;

/// What a subsystem is made of.
pub struct Blueprint {
    /// Up to 20 ASCII characters. The NQN and the namespaces' UUIDs derive from it.
    pub serial: String,
    /// The most bytes that one command may transfer: a power of two, at least 8 KiB.
    pub max_transfer: u64,
    /// How many programs run at once.
    pub engines: EngineCount,
    /// The optional parts that it has, if it is computational.
    pub capabilities: Capabilities,
    /// How slow it is.
    pub timing: Timing,
    /// The namespaces, by NSID.
    pub namespaces: BTreeMap<u32, Definition>,
}

/// The I/O command sets that the host chose in CC.CSS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    /// Only block namespaces are active.
    BlockOnly,
    /// Every namespace is active.
    All,
}

/// An NVM subsystem. Each of its controllers has local memory and programs of its own.
pub struct Subsystem {
    /// What a front end gives to each [`Request`](crate::request::Request).
    pub resources: Arc<Resources>,
    pub(crate) namespaces: BTreeMap<u32, Definition>,
    pub(crate) capabilities: Capabilities,
    pub(crate) attachments: Arc<Attachments>,
    /// Local memory that has survived a reset, for the next controller.
    spared: Mutex<Option<Arc<LocalMemory>>>,
    compiler: Mutex<Option<Workers>>,
}

impl Subsystem {
    /// Starts the subsystem's threads.
    pub fn new(
        blueprint: Blueprint,
        counters: Arc<Counters>,
        faults: Arc<Faults>,
    ) -> io::Result<Arc<Self>> {
        let resources = Resources {
            serial: blueprint.serial,
            max_transfer: blueprint.max_transfer,
            health: Health::default(),
            counters,
            faults,
            pace: Arc::new(Pace::new(blueprint.timing)?),
            engines: Arc::new(Engines::spawn(blueprint.engines)?),
            movers: Workers::spawn("mover", MOVERS)?,
        };
        Ok(Self::with_resources(
            resources,
            blueprint.namespaces,
            blueprint.capabilities,
        ))
    }

    /// A subsystem for one host on a fabric. It shares the media and threads of `self`, but has
    /// its own logs and attachments, so that no host sees what another has done.
    pub(crate) fn for_host(&self) -> Arc<Self> {
        Self::with_resources(
            self.resources.for_host(),
            self.namespaces.clone(),
            self.capabilities,
        )
    }

    fn with_resources(
        resources: Resources,
        namespaces: BTreeMap<u32, Definition>,
        capabilities: Capabilities,
    ) -> Arc<Self> {
        Arc::new(Self {
            resources: Arc::new(resources),
            namespaces,
            capabilities,
            attachments: Arc::default(),
            spared: Mutex::default(),
            compiler: Mutex::default(),
        })
    }

    /// Makes the namespaces of a controller that the host is enabling.
    pub(crate) fn enable_namespaces(&self, sets: Selection) -> io::Result<Namespaces> {
        let mut enabled = BTreeMap::new();
        let mut memory_len = 0;
        for (&nsid, definition) in &self.namespaces {
            let namespace = match definition {
                Definition::Block(disk) => Namespace::Block(Arc::clone(disk)),
                _ if sets == Selection::BlockOnly => continue,
                Definition::Memory(len) => {
                    let start = memory_len;
                    memory_len += *len as usize;
                    Namespace::Memory(MemoryNamespace::new(start..memory_len))
                }
                Definition::Compute(limits) => {
                    Namespace::Compute(ComputeNamespace::new(*limits, self.compiler()?))
                }
            };
            enabled.insert(nsid, namespace);
        }
        let spared = lock(&self.spared).take();
        let local_memory = match spared.filter(|memory| memory.len() >= memory_len) {
            Some(memory) => memory,
            None => {
                let movers = self.resources.movers.clone();
                LocalMemory::new(memory_len, self.capabilities.zeroes_memory, movers)?
            }
        };
        let attachments = Arc::clone(&self.attachments);
        Ok(Namespaces::new(
            enabled,
            attachments,
            self.last_nsid(),
            local_memory,
        ))
    }

    /// Keeps `memory` for the next controller, which would otherwise start with new memory.
    pub(crate) fn spare_memory(&self, memory: &Arc<LocalMemory>) {
        *lock(&self.spared) = Some(Arc::clone(memory));
    }

    /// The one thread that compiles a host's programs, however often it resets its controller.
    fn compiler(&self) -> io::Result<Workers> {
        let mut compiler = lock(&self.compiler);
        match &*compiler {
            Some(thread) => Ok(thread.clone()),
            None => Ok(compiler.insert(Workers::spawn("compiler", 1)?).clone()),
        }
    }

    pub(crate) fn is_computational(&self) -> bool {
        let is_compute = |definition| matches!(definition, &Definition::Compute(_));
        self.namespaces.values().any(is_compute)
    }

    /// Whether it has the Load Program command.
    pub(crate) fn loads_programs(&self) -> bool {
        let loads =
            |it: &Definition| matches!(it, Definition::Compute(limits) if limits.has_load());
        self.namespaces.values().any(loads)
    }

    /// The highest valid NSID (NN).
    pub(crate) fn last_nsid(&self) -> u32 {
        self.namespaces.keys().next_back().copied().unwrap_or(0)
    }

    pub(crate) fn nqn(&self) -> String {
        format!("nqn.2026-01.invalid.nvme-csd:{}", self.resources.serial)
    }

    /// A version 8 UUID that is the same on every run: FNV-1a of the NSID, the NQN and which
    /// image it is. A host that reconnects must not take another image for the one that it had.
    pub(crate) fn namespace_uuid(&self, nsid: u32) -> [u8; 16] {
        const BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
        const PRIME: u128 = (1 << 88) + 0x13b;
        let mut name = format!("{nsid}:{}", self.nqn());
        if let Some(Definition::Block(disk)) = self.namespaces.get(&nsid) {
            name += &format!(":{:08x}", disk.fingerprint());
        }
        let step = |hash: u128, byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME);
        let mut uuid = name.bytes().fold(BASIS, step).to_be_bytes();
        uuid[6] = (uuid[6] & 0x0f) | 0x80;
        uuid[8] = (uuid[8] & 0x3f) | 0x80;
        uuid
    }
}
