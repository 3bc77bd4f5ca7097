// SPDX-License-Identifier: MIT OR Apache-2.0
//! The leak detector of the `leaks` rig.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

const CONTROL: &str = "/sys/kernel/debug/kmemleak";
/// Younger objects are not reported.
const LEAST_AGE: Duration = Duration::from_secs(5);

pub fn is_on() -> Result<bool> {
    Ok(fs::read_to_string("/proc/cmdline")?.contains("kmemleak=on"))
}

/// Covers everything since the boot. Unload the module first, so that what it holds counts too.
pub fn expect_no_leak() -> Result<()> {
    thread::sleep(LEAST_AGE);
    // An object is reported only when two scans find it unchanged.
    for _ in 0..2 {
        fs::write(CONTROL, "scan").context("kmemleak is off")?;
    }
    let leaks = fs::read_to_string(CONTROL)?;
    ensure!(leaks.is_empty(), "{leaks}");
    Ok(())
}
