// SPDX-License-Identifier: MIT OR Apache-2.0
//! The emulator's count of where data went, from the guest.

use std::fs;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::cmd;
use crate::command::Run;

/// What the emulated functions did.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counters {
    /// Data to or from the guest's RAM.
    pub host_bytes: u64,
    /// Data to or from a controller memory buffer.
    pub peer_bytes: u64,
    /// Data over TCP.
    pub net_bytes: u64,
    /// Commands fetched.
    pub commands: u64,
    /// Interrupts raised.
    pub interrupts: u64,
    /// Program runs that reached an engine.
    pub program_runs: u64,
    /// Times that a running controller was stopped.
    pub resets: u64,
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
        net_bytes: after.net_bytes - before.net_bytes,
        commands: after.commands - before.commands,
        interrupts: after.interrupts - before.interrupts,
        program_runs: after.program_runs - before.program_runs,
        resets: after.resets - before.resets,
    };
    Ok((result, moved))
}

/// Writes back and forgets all cached files, so that the next read comes from an SSD.
pub fn drop_caches() -> Result<()> {
    if !fs::exists("/run/pinned-csdctl")? {
        pin("csdctl gzip rigctl sh sync time")?;
    }
    cmd!("sync").succeed()?;
    Ok(fs::write("/proc/sys/vm/drop_caches", "3")?)
}

/// Puts these programs and their libraries in memory for good. The rig serves them over 9p, which
/// is slower than any drive, and QEMU translates code anew each time it lands in a new page.
pub fn pin(programs: &str) -> Result<()> {
    const SCRIPT: &str = r#"
        programs=$(which $0)
        for file in $(realpath $programs $(ldd $programs | grep -o '/[^ :]* ') | sort -u); do
            copy=/run/pinned-${file##*/}
            [ ! -e "$copy" ] || continue
            cp "$file" "$copy"
            mount --bind "$copy" "$file"
        done"#;
    cmd!("sh", "-ec", SCRIPT, programs).succeed().map(drop)
}

/// The totals so far.
pub fn read() -> Result<Counters> {
    cmd!("rigctl", "counters").json()
}
