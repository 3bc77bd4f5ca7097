// SPDX-License-Identifier: MIT OR Apache-2.0
//! New shards, which appear whole and synced or not at all.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::description::{self, ID_BYTES, Identity};
use super::layout::{CHECKSUM_BYTES, Layout};
use super::span::Span;
use crate::backend::{Backend, Fault};
use crate::io::{Destination, Guard, JobFile, read_back};
use crate::job::Error;
use crate::pipeline::in_parallel;

/// A table is read this many entries at a time, since that of a large file is large.
const ENTRIES_AT_ONCE: u64 = 4096;

/// Shards of one set while they are written. Until [`Self::publish`], their tables hold plain CRCs
/// and they have no description.
pub(super) struct Writer<'a> {
    layout: Layout,
    shards: Vec<(usize, Destination<'a>)>,
}

impl<'a> Writer<'a> {
    /// Starts a shard for each index, name and guard.
    pub(super) fn create(
        layout: Layout,
        shards: impl IntoIterator<Item = (usize, &'a Path, Guard<'a>)>,
    ) -> Result<Self, Error> {
        let shards = shards
            .into_iter()
            .map(|(index, name, guard)| Ok((index, Destination::create(name, guard)?)));
        let shards = shards.collect::<Result<_, Error>>()?;
        let writer = Self { layout, shards };
        writer
            .files()
            .try_for_each(|file| file.reserve(layout.shard_bytes()))?;
        Ok(writer)
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &JobFile> {
        self.shards.iter().map(|(_, destination)| &destination.file)
    }

    /// Stores a span's blocks, which are in the buffers, and their checksums.
    pub(super) fn store(&self, backend: &mut dyn Backend, span: Span) -> Result<(), Fault> {
        let mut indices: Vec<_> = self.shards.iter().map(|(index, _)| *index).collect();
        indices.sort_unstable();
        indices.dedup();
        let regions: Vec<_> = indices.iter().map(|&index| span.region(index)).collect();
        let parts = self.shards.iter();
        let parts = parts.map(|(index, shard)| (span.region(*index), &shard.file, span.position()));
        // A wrong checksum would cost the stripe a block, and show only when that is needed.
        let checksums = span.checksums_after(backend, &[], &regions, 2)?;
        span.store(backend, parts)?;
        let offset = self.layout.checksum_offset(span.stripes().start);
        for (index, destination) in &self.shards {
            let crcs = &checksums[indices.partition_point(|other| other < index)];
            let entries: Vec<_> = crcs.iter().flat_map(|crc| crc.to_le_bytes()).collect();
            destination.file.write(offset, &entries)?;
        }
        Ok(())
    }

    /// The identifier of a whole set, all of it stored, whose identity is `blank` but for that.
    pub(super) fn identifier(&self, blank: &Identity) -> Result<[u8; ID_BYTES], Error> {
        let mut hasher = Sha256::new_with_prefix(blank.describe(0));
        for file in self.files() {
            self.visit_table(file, |_, entries| {
                hasher.update(entries.as_flattened());
                Ok(())
            })?;
        }
        let digest = hasher.finalize();
        Ok(std::array::from_fn(|i| digest[i]))
    }

    /// Describes the shards, syncs them all and reads them back if asked to, and only then names
    /// them. If one cannot be named, those that replaced nothing go again.
    pub(super) fn publish(self, identity: &Identity) -> Result<Vec<PathBuf>, Error> {
        // Each is on a drive of its own, ideally, so they sync at the same time.
        in_parallel(&self.shards, |(index, shard)| {
            self.seal(&shard.file, identity, *index)
        })?;
        let (mut names, mut fresh) = (Vec::new(), Vec::new());
        for (_, destination) in self.shards {
            let name = destination.file.name().to_owned();
            let replaces = name.exists();
            if let Err(error) = destination.publish() {
                fresh.iter().for_each(|name| drop(fs::remove_file(name)));
                return Err(error);
            }
            fresh.extend((!replaces).then(|| name.clone()));
            names.push(name);
        }
        Ok(names)
    }

    fn seal(&self, file: &JobFile, identity: &Identity, index: usize) -> Result<(), Error> {
        let page = identity.describe(index);
        let key = description::checksum(&page);
        self.visit_table(file, |offset, entries| {
            for entry in &mut *entries {
                *entry = (u32::from_le_bytes(*entry) ^ key).to_le_bytes();
            }
            file.write(offset, entries.as_flattened())
        })?;
        file.write(0, &page)?;
        file.write(self.layout.copy_offset(), &page)?;
        file.sync()?;
        read_back::verify(file, 0..self.layout.shard_bytes())
    }

    /// Calls `visit` with the offset and the entries of each part of a shard's table.
    fn visit_table(
        &self,
        file: &JobFile,
        mut visit: impl FnMut(u64, &mut [[u8; CHECKSUM_BYTES]]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let blocks = self.layout.blocks();
        for first in (0..blocks).step_by(ENTRIES_AT_ONCE as usize) {
            let mut entries =
                vec![[0; CHECKSUM_BYTES]; ENTRIES_AT_ONCE.min(blocks - first) as usize];
            let offset = self.layout.checksum_offset(first);
            file.read(offset, entries.as_flattened_mut())?;
            visit(offset, &mut entries)?;
        }
        Ok(())
    }
}
