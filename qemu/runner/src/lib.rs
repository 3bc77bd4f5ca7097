// SPDX-License-Identifier: MIT OR Apache-2.0
//! What the two halves of `qemu/run` share: `nvme-csd-runner` on the host, and `rig-init` in the guest.
//! The parsers are here too, where the fuzz targets reach them.

pub mod channel;
pub mod disk;
pub mod plan;
pub mod words;
