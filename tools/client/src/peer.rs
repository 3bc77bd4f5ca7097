// SPDX-License-Identifier: MIT OR Apache-2.0
//! Peer-to-peer I/O without the module: direct I/O on a mapping of a drive's published CMB.

mod drive;
mod lender;
mod window;

use std::fs;
use std::path::Path;

pub(crate) use drive::{Drive, MAX_UNIT};
pub(crate) use lender::Lender;
pub(crate) use window::Window;

/// The value of a sysfs attribute; empty if it cannot be read.
fn attribute(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}
