// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `--csd` and `--ssd` options, and the devices that they describe.

mod media;
mod profile;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use nvme_csd_ebpf::Mode;

use crate::capabilities::Capabilities;
use crate::counters::Counters;
use crate::engines::EngineCount;
use crate::fault::Faults;
use crate::namespace::{ComputeLimits, Definition};
use crate::pcie::{Cmb, Function, Iommu, Routes};
use crate::subsystem::{Blueprint, Subsystem};
use crate::timing::Timing;

use media::Media;
use profile::Profile;
use settings::Settings;

const COMPUTE_NSID: u32 = 2;
const MEMORY_NSID: u32 = 3;

/// A program index has 16 bits.
const MAX_PROGRAMS: u32 = 1 << 16;

const EBPF_MODES: [(&str, Option<Mode>); 4] = [
    ("fastest", Some(Mode::Fastest)),
    ("interpreted", Some(Mode::Interpreted)),
    ("compiled", Some(Mode::Compiled)),
    ("off", None),
];

#[derive(Clone, Debug)]
enum Kind {
    Computational {
        memory: u64,
        engines: EngineCount,
        limits: ComputeLimits,
        capabilities: Capabilities,
    },
    Ssd,
}

/// What a function is plugged into.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Slot {
    Switch,
    RootPort,
}

const SLOTS: [(&str, Slot); 2] = [("switch", Slot::Switch), ("root", Slot::RootPort)];

/// Where the root ports and the switch meet.
#[derive(Default)]
pub struct HostBridge {
    /// Whether the bridge drops peer-to-peer traffic instead of forwarding it.
    pub blocks_peers: bool,
    /// The guest's IOMMU, if it has one.
    pub iommu: Option<Iommu>,
}

/// One device to emulate.
#[derive(Clone, Debug)]
pub struct Device {
    /// Where QEMU connects. A device that is offered over NVMe/TCP has none.
    pub socket: Option<PathBuf>,
    /// The socket of a multipath SSD's second controller.
    second_socket: Option<PathBuf>,
    /// Where its first and second function are plugged in.
    slots: [Slot; 2],
    serial: Option<String>,
    cmb: u64,
    max_transfer: u64,
    sgl: bool,
    timing: Timing,
    kind: Kind,
    media: Media,
}

impl Device {
    /// Parses the value of `--csd`.
    pub fn csd(text: &str) -> Result<Self> {
        let mut settings = Settings::parse(text)?;
        let profile = Profile::apply(&mut settings)?;
        let programs = profile.programs();
        let entries = programs.count()..=MAX_PROGRAMS;
        let cores = thread::available_parallelism().map_or(2, NonZeroUsize::get);
        let usual = ComputeLimits::default();
        // When the user sets the engines to model a real drive, there is no short engine by
        // default.
        let is_model = settings.has("engines") || settings.has("engine-rate");
        let mut short = [("on", true), ("off", false)];
        short.rotate_left(is_model.into());
        let kind = Kind::Computational {
            memory: settings.size("memory", 4 << 10..=1 << 40, 1 << 30)?,
            engines: EngineCount {
                general: settings.number("engines", 1..=256, cores.clamp(2, 256))?,
                short: settings.choice("short-engine", &short)?,
            },
            limits: ComputeLimits {
                active_programs: settings.number("maxact", 1..=0xfffe, usual.active_programs)?,
                range_sets: settings.number("maxmemrs", 1..=0xfffe, usual.range_sets)?,
                granularity: settings.number("mrsg", 0..=20, usual.granularity)?,
                ranges: settings.number("maxmemr", 1..=128, usual.ranges)?,
                program_mebibytes: settings.number("maxpb", 1..=1024, usual.program_mebibytes)?,
                load_granularity: settings.number("lpg", 0..=20, usual.load_granularity)?,
                ebpf: settings.choice("ebpf", &EBPF_MODES)?,
                programs,
                list_entries: settings.optional_number("programs", entries)?,
                fixed_indexes: settings.number("fixed-indexes", 0..=MAX_PROGRAMS, 0)?,
            },
            capabilities: profile.capabilities(&mut settings)?,
        };
        let media = Media::of_csd(&mut settings)?;
        Self::new(settings, kind, media, 64 << 20)
    }

    /// Parses the value of `--ssd`.
    pub fn ssd(text: &str) -> Result<Self> {
        let mut settings = Settings::parse(text)?;
        let media = Media::of_ssd(&mut settings)?;
        let second_socket = settings.take("second-socket").map(PathBuf::from);
        let second_slot = match second_socket {
            Some(_) => settings.choice("second-port", &SLOTS)?,
            None => Slot::Switch,
        };
        let device = Self::new(settings, Kind::Ssd, media, 0)?;
        ensure!(
            second_socket.is_none() || (device.socket.is_some() && device.media.is_shared()),
            "second-socket goes with socket and multipath=on"
        );
        Ok(Self {
            second_socket,
            slots: [device.slots[0], second_slot],
            ..device
        })
    }

    /// Where QEMU connects to each of its functions.
    pub fn sockets(&self) -> impl Iterator<Item = &PathBuf> {
        self.socket.iter().chain(&self.second_socket)
    }

    fn new(mut settings: Settings<'_>, kind: Kind, media: Media, usual_cmb: u64) -> Result<Self> {
        let socket = if settings.choice("transport", &[("pcie", true), ("tcp", false)])? {
            Some(settings.path("socket")?)
        } else {
            let unwanted = settings.take("socket");
            ensure!(unwanted.is_none(), "transport=tcp takes no socket");
            None
        };
        let media = match (&kind, &socket) {
            (Kind::Ssd, None) => media.always_syncing(),
            _ => media,
        };
        let device = Self {
            socket,
            second_socket: None,
            slots: [settings.choice("port", &SLOTS)?; 2],
            serial: settings.take("serial").map(str::to_owned),
            cmb: settings.size("cmb", 0..=64 << 30, usual_cmb)?,
            max_transfer: settings.size("mdts", 8 << 10..=64 << 20, 4 << 20)?,
            sgl: settings.choice("sgl", &[("on", true), ("off", false)])?,
            timing: Timing {
                engine_rate: match kind {
                    Kind::Computational { .. } => settings.rate("engine-rate")?,
                    Kind::Ssd => None,
                },
                link_rate: settings.rate("link-rate")?,
                latency: settings.time("latency")?,
            },
            kind,
            media,
        };
        settings.finish()?;
        ensure!(
            device.cmb == 0 || (device.cmb.is_power_of_two() && device.cmb >= 2 << 20),
            "cmb must be 0, or a power of two of at least 2M"
        );
        ensure!(
            device.max_transfer.is_power_of_two(),
            "mdts must be a power of two"
        );
        // A host treats two devices with the same serial number as two paths to one device.
        ensure!(
            device.socket.is_some() || device.serial.is_some(),
            "transport=tcp needs a serial that no other device on the network has"
        );
        if let Some(serial) = &device.serial {
            ensure!(
                (1..=20).contains(&serial.len()) && serial.bytes().all(|b| b.is_ascii_graphic()),
                "serial must be 1 to 20 printable ASCII characters, with no space"
            );
        }
        Ok(device)
    }

    fn blueprint(&self, position: usize) -> Result<Blueprint> {
        let mut namespaces = self.media.open()?;
        let (prefix, engines, capabilities) = match &self.kind {
            Kind::Computational {
                memory,
                engines,
                limits,
                capabilities,
            } => {
                let compute = (COMPUTE_NSID, Definition::Compute(*limits));
                let memory = (MEMORY_NSID, Definition::Memory(*memory));
                namespaces.extend([compute, memory]);
                ("CSD", *engines, *capabilities)
            }
            Kind::Ssd => ("SSD", EngineCount::default(), Capabilities::default()),
        };
        Ok(Blueprint {
            serial: self
                .serial
                .clone()
                .unwrap_or_else(|| format!("{prefix}{position}")),
            max_transfer: self.max_transfer,
            engines,
            capabilities,
            timing: self.timing,
            namespaces,
        })
    }
}

/// Devices, in the order in which they were given.
#[derive(Default)]
pub struct Built {
    /// The PCIe functions, one for each socket. They are all in one virtual machine.
    pub functions: Vec<Arc<Function>>,
    /// The devices without a socket, for an NVMe/TCP target to offer.
    pub remote: Vec<Arc<Subsystem>>,
}

/// Opens the images of `devices`, and starts their threads.
pub fn build(
    devices: &[Device],
    bridge: &HostBridge,
    counters: &Arc<Counters>,
    faults: &Arc<Faults>,
) -> Result<Built> {
    let mut cmbs = BTreeMap::new();
    for (position, device) in devices
        .iter()
        .enumerate()
        .filter(|(_, device)| device.cmb > 0 && device.socket.is_some())
    {
        let cmb = Cmb::new(device.cmb).context("cannot make a CMB")?;
        cmbs.insert(position, Arc::new(cmb));
    }
    let mut serials = BTreeSet::new();
    let mut built = Built::default();
    for (position, device) in devices.iter().enumerate() {
        let blueprint = device.blueprint(position)?;
        if let Some(serial) = serials.replace(blueprint.serial.clone()) {
            bail!("two devices have the serial {serial}");
        }
        let subsystem = Subsystem::new(blueprint, Arc::clone(counters), Arc::clone(faults))
            .context("cannot start a device's threads")?;
        if device.socket.is_none() {
            built.remote.push(subsystem);
            continue;
        }
        for ((id, slot), _) in (1..).zip(device.slots).zip(device.sockets()) {
            let mut peers = cmbs.clone();
            // Only a device's first function has its CMB.
            let own = (id == 1).then(|| peers.remove(&position)).flatten();
            let mut routes = Routes {
                iommu: bridge.iommu.clone(),
                ..Routes::default()
            };
            for (owner, cmb) in peers {
                if [slot, devices[owner].slots[0]] == [Slot::Switch; 2] {
                    routes.by_switch.push(Arc::clone(&cmb));
                }
                if !bridge.blocks_peers {
                    routes.by_host_bridge.push(cmb);
                }
            }
            let subsystem = Arc::clone(&subsystem);
            let function = Function::with_routes(id, subsystem, device.sgl, own, routes);
            if let Some(first) = built.functions.last().filter(|_| id == 2) {
                function.pair_with(first);
            }
            built.functions.push(function);
        }
    }
    Ok(built)
}
