// SPDX-License-Identifier: MIT OR Apache-2.0
//! A safe layer over the inbox driver's passthrough ioctls on `/dev/ngXnY`. It needs no module, but
//! it needs root. `Documentation/passthrough.md` has the rules.
//!
//! [`discover`] lists the devices, and a [`Namespace`] sends any [`Command`]. Whoever touches local
//! memory must first open the [`Device`], which keeps the module off it, and then take a [`Lease`],
//! which keeps other processes off those bytes.
//!
//! ```no_run
//! use nvme_csd::device::passthrough::{Command, Data, Device, discover};
//!
//! let device = Device::open(discover()[0].node())?;
//! let lease = device.lease(4096)?.expect("local memory is full");
//! let write = Command::memory_write(device.memory().nsid(), lease.range().start, 4);
//! device.memory().send(&write, Data::Out(b"data"))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod command;
mod discovery;
mod locks;
mod namespace;
mod open;
mod replies;
mod shared;
pub mod status;

use std::path::{Path, PathBuf};

pub use command::{CSI_COMPUTE, CSI_MEMORY, Command, MemoryRange, range_descriptors};
pub use discovery::{Found, Generic, discover};
pub use locks::Lease;
pub(crate) use locks::{Lock, Locks};
pub use namespace::{Data, Namespace};
pub use open::Device;
pub(crate) use open::MAX_PARAMS_BYTES;
pub use replies::{ComputeLimits, Effects, Occupant, Slot};

/// With the value `off`, this variable keeps jobs from using passthrough.
const SWITCH: &str = "NVME_CSD_PASSTHROUGH";

/// Whether `nvme_csd` is loaded, or is being loaded.
pub fn is_module_loaded() -> bool {
    Path::new("/sys/module/nvme_csd").exists()
}

/// The nodes of the devices that the module does not drive, in the order of their controllers.
///
/// That is every device while the module is not loaded. Once it is, it is those that the module
/// waits for, because a job that began earlier still uses them.
pub fn nodes() -> Vec<PathBuf> {
    nodes_beside(&super::nodes().unwrap_or_default())
}

/// The same, given the module's nodes.
pub(super) fn nodes_beside(bound: &[PathBuf]) -> Vec<PathBuf> {
    if std::env::var_os(SWITCH).is_some_and(|value| value == "off") {
        return Vec::new();
    }
    let open = Device::open_nodes();
    if !bound.is_empty() {
        // A search of sysfs would cost every job of the module more than it could gain.
        return open;
    }
    let is_loaded = is_module_loaded();
    let is_in_use = |it: &Found| open.iter().any(|node| node == it.node()) || it.is_leased();
    let found = discover()
        .into_iter()
        .filter(|it| !is_loaded || is_in_use(it));
    found.map(|it| it.node().to_owned()).collect()
}

/// Whether `node` is named like a generic character device, and so is no node of the module.
pub fn is_node(node: &Path) -> bool {
    let name = node.file_name().and_then(|name| name.to_str());
    let numbers = name.and_then(|name| name.strip_prefix("ng")?.split_once('n'));
    numbers.is_some_and(|(x, y)| x.parse::<u32>().is_ok() && y.parse::<u32>().is_ok())
}
