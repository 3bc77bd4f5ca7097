// SPDX-License-Identifier: MIT OR Apache-2.0
//! The kernel's tracepoints.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

const TRACING: &str = "/sys/kernel/tracing";

/// The trace of `events`, which is a subsystem or `subsystem/event`, while `work` runs.
pub fn during<T>(events: &str, work: impl FnOnce() -> Result<T>) -> Result<String> {
    let (switch, buffer) = (
        format!("{TRACING}/events/{events}/enable"),
        format!("{TRACING}/trace"),
    );
    cmd!("mount", "-t", "tracefs", "none", TRACING).succeed()?;
    fs::write(&buffer, "")?;
    fs::write(&switch, "1")?;
    let outcome = work();
    fs::write(&switch, "0")?;
    let trace = fs::read_to_string(buffer)?;
    cmd!("umount", TRACING).succeed()?;
    outcome.map(|_| trace)
}
