// SPDX-License-Identifier: MIT OR Apache-2.0

//! The settings of a device's block namespaces.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::MEMORY_NSID;
use super::settings::Settings;
use crate::namespace::{Definition, Disk};

const MAX_IMAGES: usize = 64;

/// The images of a device's block namespaces, of which there may be none.
#[derive(Clone, Debug)]
pub(super) struct Media {
    /// By NSID.
    images: BTreeMap<u32, PathBuf>,
    block_size: u64,
}

impl Media {
    pub(super) fn of_ssd(settings: &mut Settings<'_>) -> Result<Self> {
        Self::new(vec![settings.path("image")?], settings)
    }

    pub(super) fn of_csd(settings: &mut Settings<'_>) -> Result<Self> {
        let list = settings.take("images").into_iter();
        let images: Vec<&str> = list.flat_map(|list| list.split(':')).collect();
        ensure!(
            images.len() <= MAX_IMAGES && !images.contains(&""),
            "images must be 1 to {MAX_IMAGES} paths, joined by ':'"
        );
        Self::new(images.into_iter().map(PathBuf::from).collect(), settings)
    }

    fn new(images: Vec<PathBuf>, settings: &mut Settings<'_>) -> Result<Self> {
        let nsids = [1].into_iter().chain(MEMORY_NSID + 1..);
        Ok(Self {
            images: nsids.zip(images).collect(),
            block_size: settings.choice("block", &[("512", 512), ("4096", 4096)])?,
        })
    }

    pub(super) fn open(&self) -> Result<BTreeMap<u32, Definition>> {
        let open = |(&nsid, image): (&u32, &PathBuf)| {
            let file = File::options().read(true).write(true).open(image);
            let disk = file.and_then(|file| Disk::new(file, self.block_size));
            let disk = disk.with_context(|| format!("cannot use {}", image.display()))?;
            Ok((nsid, Definition::Block(disk)))
        };
        self.images.iter().map(open).collect()
    }
}
