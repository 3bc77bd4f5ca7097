// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whatever a guest or a user sends, the emulator answers. A panic on one of its threads shows as
//! an answer that never comes.

pub mod commands;
pub mod pdus;
pub mod pointers;
pub mod text;

use crate::direct_host::Device;
use crate::pcie_host::PcieHost;

/// A controller that has just been enabled. Only the disk's contents outlive an input.
fn host() -> PcieHost {
    thread_local!(static DEVICE: Device = Device::plain());
    DEVICE.with(PcieHost::new)
}
