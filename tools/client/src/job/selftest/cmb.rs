// SPDX-License-Identifier: MIT OR Apache-2.0
//! Memory Read and Memory Write with their data in the device's own CMB. The CPU stands in for the
//! drive at the other end.

use std::ops::Range;

use super::raw::{Raw, succeeds};
use super::sample::{compare, noise};
use super::{Miss, Outcome};
use crate::device::passthrough::{Command, Found};
use crate::peer::{Provider, Window};

/// Enough pages for a PRP list.
const BYTES: usize = 16 << 10;
/// A driver's other users may change local memory between two reads.
const ATTEMPTS: usize = 5;

/// It writes to local memory only if some is `ours`.
pub(super) fn check(device: &Found, raw: &Raw, ours: Option<Range<u64>>) -> Outcome {
    let [controller] = &device.controllers[..] else {
        return Err(Miss::Skipped("Linux chooses among its controllers".into()));
    };
    let Some(provider) = Provider::at(controller) else {
        return Err(match controller.join("cmbsz").exists() {
            true => Miss::Skipped("this kernel does not publish it".into()),
            false => {
                Miss::Absent("Linux shows none; without peer-to-peer DMA it never does".into())
            }
        });
    };
    let bytes = BYTES.min(raw.memory.max_transfer_bytes());
    let window = Window::map(&provider, bytes);
    let window = window.map_err(|cause| Miss::Skipped(format!("cannot map it: {cause}")))?;
    let Some(Range { start, .. }) = ours else {
        if raw.is_shared()? {
            return Err(Miss::Skipped("other hosts may share its memory".into()));
        }
        read(raw, &window, 0)?;
        return Ok("Memory Read; Memory Write needs the device without a driver or a job".into());
    };

    let (written, command) = (noise(1, bytes), Command::memory_write);
    succeeds("Memory Write", raw.write(start, &noise(2, bytes)))?;
    fill(&window, &written)?;
    let sent = window.send(
        &raw.memory,
        &command(raw.memory.nsid(), start, bytes as u32),
        0,
    );
    succeeds("Memory Write from the CMB", sent)?;
    let found = succeeds("Memory Read", raw.read(start, bytes as u32))?;
    compare("a Memory Write from the CMB", &written, &found)?;
    read(raw, &window, start)?;
    Ok("Memory Read and Memory Write".into())
}

/// Compares a read into the CMB with a read into host memory.
fn read(raw: &Raw, window: &Window, address: u64) -> Result<(), Miss> {
    let bytes = window.len() as u32;
    let into_host = || succeeds("Memory Read", raw.read(address, bytes));
    let mut was_still = false;
    for _ in 0..ATTEMPTS {
        let expected = into_host()?;
        fill(window, &Vec::from_iter(expected.iter().map(|byte| !byte)))?;
        let command = Command::memory_read(raw.memory.nsid(), address, bytes);
        succeeds(
            "Memory Read into the CMB",
            window.send(&raw.memory, &command, 0),
        )?;
        if window.starts_with(&expected) {
            return Ok(());
        }
        was_still = into_host()? == expected;
        if was_still {
            break;
        }
    }
    Err(match was_still {
        true => Miss::Fail(
            "Memory Read into the CMB: expected what a read into host memory gives, got other bytes"
                .into(),
        ),
        false => Miss::Skipped("a job keeps changing local memory".into()),
    })
}

/// Reading the bytes again also keeps the CPU's posted writes ahead of the command.
fn fill(window: &Window, bytes: &[u8]) -> Result<(), String> {
    if window.set(0, bytes).is_ok() && window.starts_with(bytes) {
        return Ok(());
    }
    Err(
        "expected the CMB to keep what the CPU wrote, got other bytes; after a function or bus \
         reset, bind the nvme driver again"
            .into(),
    )
}
