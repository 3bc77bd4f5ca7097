// SPDX-License-Identifier: MIT OR Apache-2.0
//! Peer-to-peer I/O without the module: direct I/O on a mapping of a drive's published CMB.
//!
//! A PCIe transfer can be lost while its command succeeds, whatever Linux believes of the route.
//! So a [`Window`] checks that every read has arrived, and that a write of test data has.

mod controller;
mod disk;
mod drive;
mod extents;
mod holes;
mod pool;
mod provider;
mod route;
mod window;

use std::fs;
use std::path::Path;

pub(crate) use controller::Resets;
pub(crate) use drive::{Drive, MAX_UNIT};
pub(crate) use extents::{Mapping, map_data};
pub(crate) use holes::{Extent, Extents};
pub(crate) use pool::CmbPool;
pub(crate) use provider::Provider;
pub(crate) use route::Route;
pub(crate) use window::{TransferError, Window, random};

/// The value of a sysfs attribute; empty if it cannot be read.
fn attribute(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

/// The value of an attribute that is a number.
pub(crate) fn number(path: impl AsRef<Path>) -> Option<u64> {
    attribute(path).parse().ok()
}
