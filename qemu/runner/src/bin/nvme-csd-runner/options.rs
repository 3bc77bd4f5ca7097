// SPDX-License-Identifier: MIT OR Apache-2.0
//! The command line.

use std::collections::HashSet;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use nvme_csd_runner::disk::{Disk, Route};
use nvme_csd_runner::words::{name, size};

/// A PCIe switch has 32 ports, and the root bus has fewer free slots.
const MAX_FUNCTIONS: usize = 20;

/// Boots a guest with emulated computational storage, loads the module, and runs COMMAND as root.
///
/// The command's streams and exit status are the runner's own. Status 125 means that the rig failed, or that the
/// guest's kernel reported a fault.
#[derive(Parser)]
#[command(name = "qemu/run", bin_name = "qemu/run", args_override_self = true)]
pub struct Options {
    /// A host folder, writable, at /mnt/share
    #[arg(long, value_name = "DIR", value_parser = folder)]
    share: Option<PathBuf>,
    /// A host folder, read-only and cached, at /mnt/NAME; repeatable
    #[arg(long, value_name = "NAME=DIR", value_parser = input)]
    input: Vec<Folder>,
    /// A host program to put on the guest's PATH; repeatable
    #[arg(long, value_name = "FILE")]
    pub program: Vec<PathBuf>,
    /// Another Debian 13 tree as the guest's root
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub root: Option<PathBuf>,
    /// The guest's kernel
    #[arg(long, value_enum, default_value_t = Kernel::Stock)]
    pub kernel: Kernel,
    /// Added to the kernel's command line; repeatable
    #[arg(long, value_name = "ARG")]
    pub kernel_arg: Vec<String>,
    /// Who provides the SSDs
    #[arg(long, value_enum, default_value_t = Ssd::Emulated)]
    pub ssd: Ssd,
    /// Another SSD at /mnt/NAME, or new settings for src or dst; repeatable. Keys: fs=ext4|xfs|none,
    /// block=512|4096, size, cmb, multipath=on|off, paths=1|2, route=all|first|none, compare=on|off,
    /// link-rate, latency, zoned=on|off, zone-size, zone-capacity, max-open, max-active
    #[arg(long, value_name = "NAME[,KEY=VALUE]...")]
    disk: Vec<Disk>,
    /// Keep the SSDs' images in this folder, and use those that are there
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub images: Option<PathBuf>,
    /// Hold the SSDs' images in /dev/shm, so that the host's disk does not set their speed
    #[arg(long, conflicts_with = "images")]
    pub in_memory: bool,
    /// The number of computational devices
    #[arg(long, value_name = "N", default_value_t = 1)]
    devices: u8,
    /// An emulator setting for every computational device; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    pub csd: Vec<String>,
    /// Blank block namespaces on every computational device, at /dev/disk/SERIAL-NSID
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=8))]
    csd_disks: u8,
    /// The size of each
    #[arg(long, value_name = "SIZE", default_value = "20G", value_parser = size)]
    csd_disk_size: u64,
    /// How the guest reaches the computational devices
    #[arg(long, value_enum, default_value_t = Transport::Pcie)]
    transport: Transport,
    /// More computational devices, which the guest reaches over TCP
    #[arg(long, value_name = "N", default_value_t = 0)]
    tcp_devices: u8,
    /// Find the TCP devices at this emulator on the host's loopback, instead of starting them
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = loopback)]
    pub target: Option<SocketAddr>,
    /// The guest's name as an NVMe/TCP host
    #[arg(
        long,
        value_name = "NQN",
        default_value = "nqn.2026-01.invalid.nvme-csd:guest"
    )]
    pub host_nqn: String,
    /// How the PCIe functions are wired
    #[arg(long, value_enum, default_value_t = Topology::Switch)]
    pub topology: Topology,
    /// Give the guest an Intel IOMMU that translates all DMA
    #[arg(long)]
    pub iommu: bool,
    /// Let the guest survive a suspend to RAM
    #[arg(long, conflicts_with = "iommu")]
    pub suspend: bool,
    /// The guest's RAM
    #[arg(long, value_name = "SIZE", default_value = "2G", value_parser = size)]
    pub memory: u64,
    /// The guest's processors
    #[arg(long, value_name = "N", default_value_t = 2)]
    pub cpus: u8,
    /// How QEMU runs the guest's code
    #[arg(long, value_enum, env = "CSD_ACCEL", default_value_t = Accel::Auto)]
    pub accel: Accel,
    /// Passed to QEMU; repeatable
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub qemu_arg: Vec<OsString>,
    /// Do not load the module, which is in /rig/modules
    #[arg(long)]
    pub no_module: bool,
    /// Load OpenZFS, with the offload patch unless this says stock, and put its programs on PATH
    #[arg(long, value_enum, num_args = 0..=1, require_equals = true, default_missing_value = "patched")]
    pub zfs: Option<Zfs>,
    /// Use what was last built, and do without what never was
    #[arg(long)]
    pub no_build: bool,
    /// Save the guest's console log
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Give up on a guest that shows no sign of life for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 180, value_parser = clap::value_parser!(u64).range(5..))]
    silence: u64,
    /// What to run [default: a shell]
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kernel {
    /// Debian's own, from backports
    Stock,
    /// With KUnit, KASAN and lockdep
    Debug,
    /// Debian 13's default, 6.12. It has no Rust and no peer-to-peer DMA, so there is no module
    Lts,
}

impl Kernel {
    pub fn has_module(self) -> bool {
        self != Self::Lts
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Zfs {
    /// With the patch in drivers/openzfs
    Patched,
    /// As Debian has it
    Stock,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Ssd {
    /// The emulator
    Emulated,
    /// QEMU's own nvme device
    Qemu,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Transport {
    Pcie,
    Tcp,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Topology {
    /// All below one switch
    Switch,
    /// The same, but the first device is further away, below a second switch
    Cascade,
    /// A root port each, so peer-to-peer traffic crosses the host bridge
    HostBridge,
    /// The same, on a host bridge that blocks that traffic and that Linux does not trust with it
    NoRoute,
}

impl Topology {
    pub fn has_switch(self) -> bool {
        matches!(self, Self::Switch | Self::Cascade)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Accel {
    /// KVM if the processor shows vmx or svm and /dev/kvm opens, else TCG
    Auto,
    Kvm,
    Tcg,
}

/// A host folder that the guest sees under /mnt.
#[derive(Clone)]
pub struct Folder {
    pub name: String,
    pub path: PathBuf,
    pub writable: bool,
}

impl Options {
    /// Refuses what no single option shows to be wrong, or the rig cannot do.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.target.is_none() || !self.remote_devices().is_empty(),
            "--target goes with --transport tcp or --tcp-devices"
        );
        ensure!(
            self.zfs.is_none() || self.kernel == Kernel::Stock,
            "ZFS is built only for --kernel stock"
        );
        let (disks, folders) = (self.disks(), self.folders());
        let paths: usize = disks.iter().map(|disk| usize::from(disk.paths)).sum();
        ensure!(
            paths + self.devices().len() <= MAX_FUNCTIONS,
            "the guest has room for {MAX_FUNCTIONS} SSDs and computational devices in all"
        );
        ensure!(
            disks
                .iter()
                .all(|it| self.ssd_of(it) == Ssd::Emulated || it.emulator_settings.is_empty()),
            "QEMU's own SSDs have no link-rate or latency, and always have Compare: use --ssd \
             emulated, and no zones"
        );
        ensure!(
            self.topology != Topology::HostBridge || !self.host_bridge_blocks(),
            "with --topology host-bridge every path has a route: use --topology switch"
        );
        let mut names = HashSet::new();
        for name in disks
            .iter()
            .map(|disk| &disk.name)
            .chain(folders.iter().map(|folder| &folder.name))
        {
            ensure!(
                names.insert(name),
                "two things would be mounted on /mnt/{name}"
            );
        }
        Ok(())
    }

    pub fn disks(&self) -> Vec<Disk> {
        let mut disks = vec![Disk::named("src"), Disk::named("dst")];
        for disk in &self.disk {
            match disks.iter_mut().find(|known| known.name == disk.name) {
                Some(known) => *known = disk.clone(),
                None => disks.push(disk.clone()),
            }
        }
        disks
    }

    /// What provides that SSD. The emulator has no zoned namespace.
    pub fn ssd_of(&self, disk: &Disk) -> Ssd {
        disk.zones.map_or(self.ssd, |_| Ssd::Qemu)
    }

    /// Whether the host bridge blocks peer-to-peer traffic, so that Linux must not trust it.
    pub fn host_bridge_blocks(&self) -> bool {
        let is_apart = |disk: &Disk| disk.route != Route::All;
        self.topology == Topology::NoRoute || self.disks().iter().any(is_apart)
    }

    /// Whether that path of an SSD, counted from 1, is below the switch.
    pub fn is_below_switch(&self, disk: &Disk, path: u8) -> bool {
        self.topology.has_switch() && disk.has_route(path)
    }

    pub fn folders(&self) -> Vec<Folder> {
        let share = self.share.clone().map(|path| Folder {
            name: "share".into(),
            path,
            writable: true,
        });
        share.into_iter().chain(self.input.clone()).collect()
    }

    /// The serial numbers of the computational devices.
    pub fn devices(&self) -> Vec<String> {
        (0..u16::from(self.devices) + u16::from(self.tcp_devices))
            .map(|index| format!("CSD{index}"))
            .collect()
    }

    /// Those of them that are PCIe functions, which come first.
    pub fn local_devices(&self) -> Vec<String> {
        let count = match self.transport {
            Transport::Pcie => self.devices.into(),
            Transport::Tcp => 0,
        };
        self.devices().into_iter().take(count).collect()
    }

    /// Those of them that the guest reaches over TCP.
    pub fn remote_devices(&self) -> Vec<String> {
        self.devices().split_off(self.local_devices().len())
    }

    /// Those of them that this run's emulator provides.
    pub fn own_devices(&self) -> Vec<String> {
        match self.target {
            Some(_) => self.local_devices(),
            None => self.devices(),
        }
    }

    /// The NSIDs of each computational device's block namespaces, as the emulator numbers them.
    pub fn block_nsids(&self) -> Vec<u32> {
        let nsids = [1].into_iter().chain(4..);
        nsids.take(self.csd_disks.into()).collect()
    }

    /// The block namespaces of the computational device with that serial number.
    pub fn disks_of(&self, serial: &str) -> Vec<Disk> {
        let nsids = self.block_nsids().into_iter();
        nsids
            .map(|nsid| Disk::blank(&format!("{serial}-{nsid}"), self.csd_disk_size))
            .collect()
    }

    pub fn silence(&self) -> Duration {
        Duration::from_secs(self.silence)
    }
}

fn loopback(text: &str) -> Result<SocketAddr> {
    let address: SocketAddr = text.parse()?;
    ensure!(
        address.ip().is_loopback(),
        "the guest reaches only the host's loopback"
    );
    Ok(address)
}

fn folder(text: &str) -> Result<PathBuf> {
    let path = std::fs::canonicalize(text)?;
    ensure!(path.is_dir(), "not a folder");
    ensure!(
        !path.starts_with("/usr") && !path.starts_with("/etc"),
        "QEMU sees the rig's own /usr and /etc: choose a folder elsewhere"
    );
    Ok(path)
}

fn input(text: &str) -> Result<Folder> {
    let (label, path) = text.split_once('=').context("expected NAME=DIR")?;
    Ok(Folder {
        name: name(label)?.into(),
        path: folder(path)?,
        writable: false,
    })
}
