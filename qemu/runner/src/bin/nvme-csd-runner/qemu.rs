// SPDX-License-Identifier: MIT OR Apache-2.0
//! QEMU's command line.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nvme_csd_runner::disk::Disk;
use nvme_csd_runner::plan::{CHANNEL_PORT, CONTROL_PORT};
use serde_json::json;

use crate::artifacts::Artifacts;
use crate::gateway::MTU;
use crate::options::{Accel, Options, Ssd, Topology};
use crate::process::Group;
use crate::scratch::Scratch;

/// Any fault that could leave the guest stuck becomes a panic, and a panic ends QEMU.
const FAIL_FAST: &str = "panic=-1 oops=panic softlockup_panic=1 hung_task_panic=1 \
    sysctl.kernel.hung_task_check_interval_secs=10";
/// Warnings reach the console, and lines that programs log are never dropped.
const LOGGING: &str = "console=ttyS0 loglevel=5 printk.devkmsg=on";
/// The timer check fails at random on a busy host. The rest is work that nothing in the rig needs,
/// and that is dear without KVM.
const SPEED: &str = "mitigations=off no_timer_check tsc=reliable psi=0 noautogroup \
    init_on_alloc=0 damon_stat.enabled=0 cryptomgr.notests";
/// Debian's kernel leaves an Intel IOMMU off unless told.
const TRANSLATION: &str = "intel_iommu=on iommu.passthrough=0";

/// Starts the guest, with `channel` as the far end of its channel port.
pub fn start(
    options: &Options,
    artifacts: &Artifacts,
    scratch: &Scratch,
    have_emulator: bool,
    channel: UnixStream,
) -> Result<Group> {
    let mut qemu = Qemu {
        command: artifacts.in_root("qemu-system-x86_64"),
        virtio_ports: options.suspend.then_some(0),
    };
    qemu.machine(options);
    if options.iommu {
        qemu.iommu(scratch);
    }
    qemu.boot(options, artifacts);
    qemu.ports(scratch, have_emulator);
    let root = options.root.as_ref().unwrap_or(&artifacts.root);
    qemu.folder("root", root, false);
    qemu.folder("rig", &scratch.stage(), false);
    if artifacts.drivers != artifacts.root {
        qemu.folder("drivers", &artifacts.drivers.join("usr/lib/modules"), false);
    }
    for folder in options.folders() {
        qemu.folder(
            &format!("mnt-{}", folder.name),
            &folder.path,
            folder.writable,
        );
    }
    qemu.storage(options, scratch);
    if !options.remote_devices().is_empty() {
        qemu.network(scratch);
    }
    qemu.command
        .args(&options.qemu_arg)
        .stdin(OwnedFd::from(channel))
        .stdout(io::stderr());
    Group::spawn(qemu.command)
}

struct Qemu {
    command: Command,
    /// The root ports made so far for virtio devices, if those must outlive a suspend.
    virtio_ports: Option<u8>,
}

impl Qemu {
    fn option(&mut self, name: &str, value: impl AsRef<str>) {
        self.command.args([name, value.as_ref()]);
    }

    fn machine(&mut self, options: &Options) {
        let kvm = options.accel == Accel::Kvm || options.accel == Accel::Auto && kvm_works();
        // Linux trusts every recent AMD host bridge, and KVM shows the host's vendor unless told.
        let cpu = if options.host_bridge_blocks() {
            "Haswell,vendor=GenuineIntel,check=off"
        } else if kvm && options.topology != Topology::HostBridge {
            "host"
        } else {
            "EPYC,vendor=AuthenticAMD,check=off"
        };
        self.command.args([
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            "-display",
            "none",
        ]);
        self.option("-accel", if kvm { "kvm" } else { "tcg" });
        self.option("-cpu", cpu);
        self.option("-smp", options.cpus.to_string());
        self.option(
            "-machine",
            "q35,memory-backend=ram,sata=off,smbus=off,i8042=off",
        );
        // The emulator maps the guest's RAM, so it must be shareable.
        self.option(
            "-object",
            format!(
                "memory-backend-memfd,id=ram,share=on,size={}",
                options.memory
            ),
        );
    }

    /// It must come before the functions that it translates for.
    fn iommu(&mut self, scratch: &Scratch) {
        // In caching mode the guest reports each mapping, which QEMU passes on to the emulator.
        self.option("-device", "intel-iommu,caching-mode=on,intremap=off");
        let path = escape(&scratch.monitor());
        self.option("-qmp", format!("unix:{path},server=on,wait=off"));
    }

    fn boot(&mut self, options: &Options, artifacts: &Artifacts) {
        self.command
            .arg("-kernel")
            .arg(&artifacts.kernel)
            .arg("-initrd")
            .arg(&artifacts.initramfs);
        self.option(
            "-append",
            format!(
                "{FAIL_FAST} {LOGGING} {SPEED} {} {} {}",
                if options.iommu { TRANSLATION } else { "" },
                tsc_rate().unwrap_or_default(),
                options.kernel_arg.join(" ")
            ),
        );
    }

    /// Waking resets every device, and Linux cannot bring 9p back from that. QEMU can spare a
    /// virtio device, but only one below a PCIe port.
    fn virtio(&mut self, device: &str) {
        let Some(port) = self.virtio_ports else {
            return self.option("-device", device);
        };
        self.virtio_ports = Some(port + 1);
        let bus = format!("virtio{port}");
        self.option(
            "-device",
            format!("pcie-root-port,id={bus},chassis=4,slot={port}"),
        );
        self.option(
            "-device",
            format!("{device},bus={bus},x-pcie-pm-no-soft-reset=on"),
        );
    }

    fn ports(&mut self, scratch: &Scratch, have_emulator: bool) {
        self.option("-serial", format!("file:{}", scratch.console().display()));
        self.virtio("virtio-serial-pci,max_ports=8");
        let control = if have_emulator {
            format!("socket,path={}", escape(&scratch.control()))
        } else {
            "null".into()
        };
        for (name, backend) in [(CHANNEL_PORT, "socket,fd=0"), (CONTROL_PORT, &control)] {
            self.option("-chardev", format!("{backend},id={name}"));
            self.option(
                "-device",
                format!("virtserialport,chardev={name},name={name}"),
            );
        }
    }

    fn folder(&mut self, tag: &str, path: &Path, writable: bool) {
        let (path, readonly) = (escape(path), if writable { "off" } else { "on" });
        self.option(
            "-fsdev",
            format!(
                "local,id={tag},path={path},security_model=none,multidevs=remap,readonly={readonly}"
            ),
        );
        self.virtio(&format!("virtio-9p-pci,fsdev={tag},mount_tag={tag}"));
    }

    fn network(&mut self, scratch: &Scratch) {
        let path = escape(&scratch.network());
        self.option("-chardev", format!("socket,id=gateway,path={path}"));
        self.option("-netdev", "vhost-user,id=network,chardev=gateway");
        self.virtio(&format!(
            "virtio-net-pci,netdev=network,romfile=,host_mtu={MTU}"
        ));
    }

    fn storage(&mut self, options: &Options, scratch: &Scratch) {
        if options.topology.has_switch() {
            self.option("-device", "pcie-root-port,id=uplink,chassis=1");
            self.option("-device", "x3130-upstream,id=switch,bus=uplink");
        }
        let devices = options.local_devices();
        for (slot, serial) in devices.iter().enumerate() {
            let mut bus = self.slot(options.topology.has_switch(), slot);
            if options.topology == Topology::Cascade && slot == 0 {
                bus = self.second_switch(&bus);
            }
            self.emulated(&bus, &scratch.socket(serial));
        }
        let disks = options.disks();
        let paths = disks
            .iter()
            .flat_map(|disk| (1..=disk.paths).map(move |path| (disk, path)));
        for (slot, (disk, path)) in (devices.len()..).zip(paths) {
            let bus = self.slot(options.is_below_switch(disk, path), slot);
            match (options.ssd_of(disk), path) {
                (Ssd::Emulated, 1) => self.emulated(&bus, &scratch.socket(&disk.name)),
                (Ssd::Emulated, _) => self.emulated(&bus, &scratch.second_socket(&disk.name)),
                (Ssd::Qemu, 1) => self.own_ssd(&bus, disk, &scratch.image(&disk.name)),
                (Ssd::Qemu, _) => self.own_controller(&bus, disk, 0),
            }
        }
    }

    /// Adds a port for one function, and returns the name of its bus.
    fn slot(&mut self, below_switch: bool, slot: usize) -> String {
        let port = if below_switch {
            "xio3130-downstream,bus=switch"
        } else {
            "pcie-root-port"
        };
        self.option(
            "-device",
            format!("{port},id=slot{slot},chassis=2,slot={slot}"),
        );
        format!("slot{slot}")
    }

    /// Adds a switch with one port to `bus`, and returns the name of that port's bus.
    fn second_switch(&mut self, bus: &str) -> String {
        self.option("-device", format!("x3130-upstream,id=second,bus={bus}"));
        self.option(
            "-device",
            "xio3130-downstream,id=further,bus=second,chassis=3",
        );
        "further".into()
    }

    fn emulated(&mut self, bus: &str, socket: &Path) {
        // QEMU's default of 5 seconds for a reply is too short for a busy host.
        let device = json!({
            "driver": "vfio-user-pci",
            "bus": bus,
            "socket": { "type": "unix", "path": socket },
            "x-msg-timeout": 60_000,
        });
        self.option("-device", device.to_string());
    }

    fn own_ssd(&mut self, bus: &str, disk: &Disk, image: &Path) {
        let (serial, block) = (&disk.name, disk.block);
        self.option(
            "-drive",
            format!(
                "if=none,id={bus}-image,format=raw,cache=unsafe,file={}",
                escape(image)
            ),
        );
        if disk.multipath {
            self.option(
                "-device",
                format!("nvme-subsys,id=subsystem-{serial},nqn={serial}"),
            );
        }
        self.own_controller(bus, disk, disk.cmb);
        let zones = disk.zones.map_or(String::new(), |it| {
            format!(
                ",zoned=on,zoned.zone_size={},zoned.zone_capacity={},zoned.max_open={},\
                 zoned.max_active={}",
                it.size, it.capacity, it.max_open, it.max_active
            )
        });
        let shared = if disk.multipath { "on" } else { "off" };
        self.option(
            "-device",
            format!(
                "nvme-ns,bus={bus}-nvme,drive={bus}-image,nsid=1,shared={shared},\
                 logical_block_size={block},physical_block_size={block}{zones}"
            ),
        );
    }

    fn own_controller(&mut self, bus: &str, disk: &Disk, cmb: u64) {
        let (serial, cmb) = (&disk.name, cmb >> 20);
        // It reaches another function's BAR through bounce buffers, which by default hold one page.
        let mut device = format!(
            "nvme,id={bus}-nvme,bus={bus},serial={serial},cmb_size_mb={cmb},\
             x-max-bounce-buffer-size=256M"
        );
        if disk.multipath {
            device += &format!(",subsys=subsystem-{serial}");
        }
        self.option("-device", device);
    }
}

/// Some nested hosts have a /dev/kvm that opens, but in which a guest dies.
fn kvm_works() -> bool {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpus.split_whitespace()
        .any(|flag| flag == "vmx" || flag == "svm")
        && File::options()
            .read(true)
            .write(true)
            .open("/dev/kvm")
            .is_ok()
}

/// The guest's time stamp counter is the host's. On a busy host the guest can measure its rate
/// wrongly, by a factor of ten, and every time-out is then that much too short.
fn tsc_rate() -> Option<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = cpus.lines().find(|line| line.starts_with("bogomips"))?;
    // On x86 that is twice the counter's rate in MHz.
    let bogomips: f64 = line.split_once(':')?.1.trim().parse().ok()?;
    Some(format!("tsc_early_khz={:.0}", bogomips * 500.0))
}

fn escape(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}
