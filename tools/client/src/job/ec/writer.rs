// SPDX-License-Identifier: MIT OR Apache-2.0
//! New shards, which appear whole and synced or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::description::{self, ID_BYTES, Identity};
use super::layout::{CHECKSUM_BYTES, Layout};
use super::span::Span;
use crate::backend::{Backend, Fault};
use crate::io::{Destination, Guard, JobFile, Sink};
use crate::job::{Endpoint, Error, ErrorKind};
use crate::options::identity;
use crate::pipeline::in_parallel;

/// A table is read this many entries at a time, since that of a large file is large.
const ENTRIES_AT_ONCE: u64 = 4096;

/// Shards of one set while they are written. Until [`Self::publish`], their tables hold plain CRCs
/// and they have no description.
pub(super) struct Writer<'a> {
    layout: Layout,
    shards: Vec<(usize, Sink<'a>)>,
}

impl<'a> Writer<'a> {
    /// Starts a shard for each index, destination and guard.
    pub(super) fn create(
        layout: Layout,
        shards: impl IntoIterator<Item = (usize, &'a Endpoint, Guard<'a>)>,
    ) -> Result<Self, Error> {
        let (mut sinks, mut taken) = (Vec::new(), Vec::new());
        for (index, to, guard) in shards {
            let sink = match to {
                Endpoint::Path(name) => Sink::New(Box::new(Destination::create(name, guard)?)),
                _ => Sink::open(to, guard)?.readable()?,
            };
            if let Some(file) = sink.file() {
                let id = identity(&file.metadata()?);
                if taken
                    .iter()
                    .any(|&(other, known)| other == to || known == id)
                {
                    return Err(file.error(ErrorKind::Protected));
                }
                taken.push((to, id));
            }
            sinks.push((index, sink));
        }
        for (_, sink) in &sinks {
            sink.reserve(layout.shard_bytes())?;
        }
        Ok(Self {
            layout,
            shards: sinks,
        })
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &JobFile> {
        self.shards().map(|(_, file)| file)
    }

    fn shards(&self) -> impl Iterator<Item = (usize, &JobFile)> {
        let shards = self.shards.iter();
        shards.filter_map(|(index, sink)| Some((*index, sink.file()?)))
    }

    /// The indexes of its shards, in order and each once.
    pub(super) fn indices(&self) -> Vec<usize> {
        let indices = BTreeSet::from_iter(self.shards().map(|(index, _)| index));
        Vec::from_iter(indices)
    }

    /// Stores a span's blocks, which are in the buffers, and their checksums.
    pub(super) fn store(&self, backend: &mut dyn Backend, span: Span) -> Result<(), Fault> {
        let indices = self.indices();
        let regions: Vec<_> = indices.iter().map(|&index| span.region(index)).collect();
        let parts = self.shards();
        let parts = parts.map(|(index, file)| (span.region(index), file, span.position()));
        // A wrong checksum would cost the stripe a block, and show only when that is needed.
        let checksums = span.checksums_after(backend, &[], &regions, 2)?;
        span.store(backend, parts)?;
        let offset = self.layout.checksum_offset(span.stripes().start);
        for (index, file) in self.shards() {
            let crcs = &checksums[indices.partition_point(|&other| other < index)];
            let entries: Vec<_> = crcs.iter().flat_map(|crc| crc.to_le_bytes()).collect();
            file.write(offset, &entries)?;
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
        in_parallel(self.shards(), |(index, file)| {
            self.seal(file, identity, index)
        })?;
        let size = self.layout.shard_bytes();
        let sinks = self.shards.into_iter().map(|(_, sink)| sink);
        let (memories, files): (Vec<_>, _) = sinks.partition(|it| matches!(it, Sink::Memory(..)));
        let unnamed = Mutex::new(BTreeMap::new());
        in_parallel(files.into_iter().enumerate(), |(number, sink)| {
            let finished = sink.finish(size);
            finished.map(|new| unnamed.lock().extend(new.map(|new| (number, new))))
        })?;
        let (mut names, mut fresh) = (Vec::new(), Vec::new());
        for destination in unnamed.into_inner().into_values() {
            let name = destination.file.name().to_owned();
            let replaces = name.exists();
            if let Err(error) = destination.publish() {
                fresh.iter().for_each(|name| drop(fs::remove_file(name)));
                return Err(error);
            }
            fresh.extend((!replaces).then(|| name.clone()));
            names.push(name);
        }
        for memory in memories {
            memory.finish(size)?;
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
        let end = self.layout.checksum_offset(self.layout.blocks());
        file.write(end, &vec![0; (self.layout.data_offset() - end) as usize])?;
        file.write(0, &page)?;
        file.write(self.layout.copy_offset(), &page)?;
        file.sync()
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
