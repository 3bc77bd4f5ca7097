// SPDX-License-Identifier: MIT OR Apache-2.0
//! An SSD's image.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use nvme_csd_runner::disk::{Disk, Filesystem};

use crate::artifacts::Artifacts;
use crate::process;

/// Points `link` at an SSD's image in `folder`, which is made if it is not there.
pub fn keep_in(disk: &Disk, folder: &Path, link: &Path, artifacts: &Artifacts) -> Result<()> {
    let image = folder.join(format!("{}.img", disk.name));
    if !image.exists() {
        let partial = image.with_extension("partial");
        create(disk, &partial, artifacts)?;
        fs::rename(partial, &image)?;
    }
    symlink(&image, link).with_context(|| format!("linking to {}", image.display()))
}

/// Makes a sparse image with an empty filesystem that has no initialisation left to do.
pub fn create(disk: &Disk, image: &Path, artifacts: &Artifacts) -> Result<()> {
    File::create(image)
        .and_then(|file| file.set_len(disk.size))
        .with_context(|| format!("creating {}", image.display()))?;
    let Some(filesystem) = disk.filesystem else {
        return Ok(());
    };
    let mut mkfs = artifacts.in_root(&format!("mkfs.{}", filesystem.name()));
    match filesystem {
        Filesystem::Ext4 => mkfs.args(["-b", "4096", "-E", "assume_storage_prezeroed=1,nodiscard"]),
        Filesystem::Xfs => mkfs.args(["-K", "-s", &format!("size={}", disk.block)]),
    };
    process::output(mkfs.arg("-q").arg(image))
        .with_context(|| format!("formatting the SSD {}", disk.name))?;
    Ok(())
}
