// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whether a block device starts with zeros, found out where its data is.

use std::path::Path;

use nvme_csd_programs::IS_ZERO;

use crate::device::{self, Device, Op};
use crate::job::file::JobFile;
use crate::job::{Error, Options};

/// Partition tables and the superblocks of common filesystems lie within this.
const BLANK_BYTES: u64 = 1 << 20;

pub(super) fn is_blank(disk: &JobFile, size: u64, options: &Options) -> Result<bool, Error> {
    let length = size.min(BLANK_BYTES);
    let nodes = match options.devices.as_slice() {
        [] => device::nodes().unwrap_or_default(),
        chosen => chosen.to_vec(),
    };
    if let Some(blank) = nodes.iter().find_map(|node| ask(node, disk, length)) {
        return Ok(blank);
    }
    let mut start = vec![0; length as usize];
    disk.read(0, &mut start)?;
    Ok(start.iter().all(|&byte| byte == 0))
}

/// Has the device look, if `disk` is one of its own namespaces.
fn ask(node: &Path, disk: &JobFile, length: u64) -> Option<bool> {
    let mut device = Device::open(node).ok()?;
    let file = device.add_file(disk).ok()?;
    if file.staging().is_some() || file.distance() != 0 {
        return None;
    }
    let buffer = device.alloc(length).ok()?;
    let (start, exact) = (buffer.part(0, length), (length as u32).to_le_bytes());
    let chain = [
        Op::load_file(&file, 0, start).link(),
        Op::execute(IS_ZERO.id, &[start], [0, 0], &exact),
    ];
    device.submit(&chain).ok()?;
    let answer = device.reap(chain.len(), None).ok()?.pop()?.result.ok()?;
    Some(answer == 1)
}
