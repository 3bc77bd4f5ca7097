// SPDX-License-Identifier: MIT OR Apache-2.0

//! The settings of a device's block namespaces.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::MEMORY_NSID;
use super::settings::Settings;
use crate::namespace::{Definition, Disk, Traits};

const MAX_IMAGES: usize = 64;

/// The images of a device's block namespaces, of which there may be none.
#[derive(Clone, Debug)]
pub(super) struct Media {
    /// By NSID.
    images: BTreeMap<u32, PathBuf>,
    block_size: u64,
    syncs: bool,
    compares: bool,
    shared: bool,
    /// The NSIDs of the namespaces that cannot copy to or from local memory.
    unreachable: Vec<u32>,
}

impl Media {
    pub(super) fn of_ssd(settings: &mut Settings<'_>) -> Result<Self> {
        let media = Self::new(vec![settings.path("image")?], settings)?;
        let shared = settings.choice("multipath", &[("off", false), ("on", true)])?;
        Ok(Self { shared, ..media })
    }

    pub(super) fn of_csd(settings: &mut Settings<'_>) -> Result<Self> {
        let images: Vec<_> = list(settings, "images").collect();
        ensure!(
            images.len() <= MAX_IMAGES && !images.contains(&""),
            "images must be 1 to {MAX_IMAGES} paths, joined by ':'"
        );
        let media = Self::new(images.into_iter().map(PathBuf::from).collect(), settings)?;
        let nsid = |text: &str| text.parse().ok().filter(|it| media.images.contains_key(it));
        let unreachable: Option<_> = list(settings, "unreachable").map(nsid).collect();
        Ok(Self {
            syncs: settings.choice("sync", &[("on", true), ("off", false)])?,
            unreachable: unreachable
                .context("unreachable must be NSIDs of images, joined by ':'")?,
            ..media
        })
    }

    /// Makes Flush sync the images. Remote hosts need that, as they outlive a crash of this
    /// machine.
    pub(super) fn always_syncing(self) -> Self {
        Self {
            syncs: true,
            ..self
        }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.shared
    }

    fn new(images: Vec<PathBuf>, settings: &mut Settings<'_>) -> Result<Self> {
        let nsids = [1].into_iter().chain(MEMORY_NSID + 1..);
        Ok(Self {
            images: nsids.zip(images).collect(),
            block_size: settings.choice("block", &[("512", 512), ("4096", 4096)])?,
            syncs: false,
            compares: settings.choice("compare", &[("on", true), ("off", false)])?,
            shared: false,
            unreachable: Vec::new(),
        })
    }

    pub(super) fn open(&self) -> Result<BTreeMap<u32, Definition>> {
        let open = |(&nsid, image): (&u32, &PathBuf)| {
            let file = File::options().read(true).write(true).open(image);
            let traits = Traits {
                syncs: self.syncs,
                unreachable: self.unreachable.contains(&nsid),
                lacks_compare: !self.compares,
                shared: self.shared,
                fingerprint: crc32c::crc32c(image.as_os_str().as_encoded_bytes()),
            };
            let disk = file.and_then(|file| Disk::with_traits(file, self.block_size, traits));
            let disk = disk.with_context(|| format!("cannot use {}", image.display()))?;
            Ok((nsid, Definition::Block(disk)))
        };
        self.images.iter().map(open).collect()
    }
}

fn list<'a>(
    settings: &mut Settings<'a>,
    key: &'static str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let value = settings.take(key).into_iter();
    value.flat_map(|list| list.split(':'))
}
