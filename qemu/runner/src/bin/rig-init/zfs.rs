// SPDX-License-Identifier: MIT OR Apache-2.0
//! OpenZFS in the guest.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use nvme_csd_runner::plan::{STAGE, ZFS_LIBRARIES};

use crate::devices::load_module;

/// The major number of NVMe namespaces and of their partitions.
const BLOCK_EXT_MAJOR: u32 = 259;

pub fn load() -> Result<()> {
    for library in fs::read_dir(Path::new(STAGE).join(ZFS_LIBRARIES))? {
        let library = library?;
        let link = Path::new("/usr/lib/x86_64-linux-gnu").join(library.file_name());
        symlink(library.path(), link)?;
    }
    stand_in_for_udev()?;
    load_module("modules/spl.ko")?;
    load_module("modules/zfs.ko")
}

/// `zpool` partitions a whole disk, removes the link `/dev/disk/NAME-part1`, and waits for udev to
/// make that again and to record some link that exists. The guest has no udev.
fn stand_in_for_udev() -> Result<()> {
    fs::create_dir_all("/run/udev/data")?;
    for minor in 0..256 {
        let record = format!("/run/udev/data/b{BLOCK_EXT_MAJOR}:{minor}");
        fs::write(record, "S:zfs\n")?;
    }
    let mut links = Vec::new();
    for disk in fs::read_dir("/dev/disk")? {
        let disk = disk?.path();
        let partition = format!("{}p1", fs::read_link(&disk)?.display());
        links.push((partition, format!("{}-part1", disk.display())));
    }
    thread::spawn(move || {
        loop {
            for (partition, link) in &links {
                // It fails while the link exists.
                let _ = symlink(partition, link);
            }
            thread::sleep(Duration::from_millis(250));
        }
    });
    Ok(())
}
