// SPDX-License-Identifier: MIT OR Apache-2.0
//! The emulator's count of where data went, from the guest.

use std::fs;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::cmd;
use crate::command::Run;

/// Data bytes that the emulated functions moved.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counters {
    /// To or from the guest's RAM.
    pub host_bytes: u64,
    /// To or from a controller memory buffer.
    pub peer_bytes: u64,
}

/// Does some work with cold caches, and returns its result and what moved meanwhile.
pub fn during<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Counters)> {
    drop_caches()?;
    let before = read()?;
    let result = work()?;
    // Data that went into the page cache counts only once it is written back.
    cmd!("sync").succeed()?;
    let after = read()?;
    let moved = Counters {
        host_bytes: after.host_bytes - before.host_bytes,
        peer_bytes: after.peer_bytes - before.peer_bytes,
    };
    Ok((result, moved))
}

/// Writes back and forgets all cached files, so that the next read comes from an SSD.
pub fn drop_caches() -> Result<()> {
    cmd!("sync").succeed()?;
    Ok(fs::write("/proc/sys/vm/drop_caches", "3")?)
}

fn read() -> Result<Counters> {
    cmd!("rigctl", "counters").json()
}
