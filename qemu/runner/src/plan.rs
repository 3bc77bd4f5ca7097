// SPDX-License-Identifier: MIT OR Apache-2.0
//! The host's instructions to the guest.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

/// Where the guest sees the files that the host staged for it.
pub const STAGE: &str = "/rig";
/// The plan's file, within the stage.
pub const PLAN_FILE: &str = "plan.json";
/// The module's file, within the stage.
pub const MODULE_FILE: &str = "modules/nvme_csd.ko";
/// The folder of the libraries of ZFS's programs, within the stage.
pub const ZFS_LIBRARIES: &str = "zfs-libraries";
/// The virtio-serial port that carries the [channel](crate::channel).
pub const CHANNEL_PORT: &str = "channel";
/// The virtio-serial port that leads to the emulator's control socket.
pub const CONTROL_PORT: &str = "rigctl";
/// The guest logs this last, so a console that shows it has shown everything.
pub const END_OF_LOG: &str = "rig: the command has ended";
/// The guest's address, on a network of 256.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
/// Where the guest finds the NVMe/TCP target, which is all that it can reach.
pub const TARGET: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 0, 2, 2), 4420);

/// What to set up, and what to run.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// A terminal for the command, in place of pipes.
    pub terminal: Option<Terminal>,
    /// The SSDs.
    pub disks: Vec<Disk>,
    /// The host's folders.
    pub folders: Vec<Folder>,
    /// The serial numbers of the computational devices.
    pub devices: Vec<String>,
    /// Those of them that the guest connects to over TCP.
    pub remote_devices: Vec<String>,
    /// What it calls itself there.
    pub host_nqn: String,
    /// The block namespaces that each of them has.
    pub block_nsids: Vec<u32>,
    /// Whether to load the module.
    pub load_module: bool,
    /// Whether to load ZFS after it.
    pub load_zfs: bool,
}

/// The user's terminal.
#[derive(Serialize, Deserialize)]
pub struct Terminal {
    /// The value of `TERM`.
    pub name: String,
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// An SSD.
#[derive(Serialize, Deserialize)]
pub struct Disk {
    /// Its serial number, and its name under `/mnt` and `/dev/disk`.
    pub name: String,
    /// The type of the filesystem on it.
    pub filesystem: Option<String>,
    /// The number of its controllers.
    pub paths: u8,
}

/// A host folder.
#[derive(Serialize, Deserialize)]
pub struct Folder {
    /// Its name under `/mnt`. Its 9p tag is this after `mnt-`.
    pub name: String,
    /// Whether the guest may change it. If not, the guest caches it.
    pub writable: bool,
}
