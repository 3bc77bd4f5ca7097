// SPDX-License-Identifier: MIT OR Apache-2.0
//! Names and sizes, as the command line gives them.

use anyhow::{Context, Result, ensure};

/// Parses a name that can serve as a folder, a serial number and a QEMU identifier.
pub fn name(text: &str) -> Result<&str> {
    let plain = text
        .bytes()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    ensure!(
        plain && (1..=20).contains(&text.len()),
        "a name is 1 to 20 lower-case letters, digits and hyphens"
    );
    Ok(text)
}

/// Parses a whole number of mebibytes, gibibytes or tebibytes into bytes.
pub fn size(text: &str) -> Result<u64> {
    [('M', 20), ('G', 30), ('T', 40)]
        .into_iter()
        .find_map(|(unit, shift)| {
            text.strip_suffix(unit)?
                .parse::<u64>()
                .ok()?
                .checked_mul(1 << shift)
        })
        .filter(|&bytes| bytes > 0)
        .context("a size looks like 512M or 16G")
}
