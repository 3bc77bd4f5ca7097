// SPDX-License-Identifier: MIT OR Apache-2.0
//! New shards, which appear whole and synced or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::description::{self, ID_BYTES, Identity, Page};
use super::geometry::{Geometry, apply_key};
use super::span::Span;
use crate::backend::{Backend, Fault};
use crate::io::{Destination, Guard, JobFile, Sink};
use crate::job::{Endpoint, Error, ErrorKind};
use crate::options::identity;
use crate::pipeline::in_parallel;

/// A table is read this many bytes at a time, since that of a large file is large.
const TABLE_BYTES_AT_ONCE: u64 = 16 << 10;

/// Shards of one set while they are written. Until [`Self::publish`], their tables hold plain CRCs
/// and nothing else, and they have no description.
pub(super) struct Writer<'a> {
    shards: Vec<(usize, Sink<'a>)>,
}

impl<'a> Writer<'a> {
    /// Starts a shard for each index, destination and guard.
    pub(super) fn create(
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
            // A caller's file may hold an older shard, whose description must not outlast a failure.
            sink.start_as_hole(0)?;
        }
        Ok(Self { shards: sinks })
    }

    /// Fails at once if there is no room for shards of this size.
    pub(super) fn reserve(&self, bytes: u64) -> Result<(), Error> {
        self.shards.iter().try_for_each(|(_, it)| it.reserve(bytes))
    }

    /// Gives each new file the owner and the permissions of its guard's source, as far as this user
    /// may. It gets a new time of modification all the same, since it is written afterwards.
    pub(super) fn inherit(&self) {
        for (_, sink) in &self.shards {
            if let Sink::New(destination) = sink {
                destination.inherit();
            }
        }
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
        let checksums = self.checksums(backend, span)?;
        self.store_with(backend, span, &checksums)
    }

    /// Those of a span's blocks, for each of [`Self::indices`].
    pub(super) fn checksums(
        &self,
        backend: &mut dyn Backend,
        span: Span,
    ) -> Result<Vec<Vec<u32>>, Fault> {
        let regions = Vec::from_iter(self.indices().into_iter().map(|index| span.region(index)));
        // A wrong checksum would cost the stripe a block, and show only when that is needed.
        span.checksums_after(backend, &[], &regions, 2)
    }

    /// [`Self::store`] with checksums that are computed already.
    pub(super) fn store_with(
        &self,
        backend: &mut dyn Backend,
        span: Span,
        checksums: &[Vec<u32>],
    ) -> Result<(), Fault> {
        let (indices, parts) = (self.indices(), self.shards());
        let parts = parts.map(|(index, file)| (span.region(index), file, span.position()));
        span.store(backend, parts)?;
        for (index, file) in self.shards() {
            let crcs = &checksums[indices.partition_point(|&other| other < index)];
            let entries: Vec<_> = crcs.iter().flat_map(|crc| crc.to_le_bytes()).collect();
            file.write(span.checksum_offset(), &entries)?;
        }
        Ok(())
    }

    /// The identifier of a whole set, all of it stored, whose identity is `blank` but for that.
    pub(super) fn identifier(
        &self,
        blank: &Identity,
        geometry: &Geometry,
    ) -> Result<[u8; ID_BYTES], Error> {
        let mut hasher = Sha256::new_with_prefix(blank.describe(0));
        for file in self.files() {
            visit_tables(file, geometry, |_, words| {
                hasher.update(words);
                Ok(())
            })?;
        }
        let digest = hasher.finalize();
        Ok(std::array::from_fn(|i| digest[i]))
    }

    /// Describes the shards, syncs them all and reads them back if asked to, and only then names
    /// them. If one cannot be named, those that replaced nothing go again.
    pub(super) fn publish(
        self,
        identity: &Identity,
        geometry: &Geometry,
    ) -> Result<Vec<PathBuf>, Error> {
        // Each is on a drive of its own, ideally, so they sync at the same time.
        in_parallel(self.shards(), |(index, file)| {
            seal(file, &identity.describe(index), geometry)
        })?;
        let size = geometry.layout.shard_bytes();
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
}

/// Completes a shard's tables, describes it with `page`, and syncs it.
fn seal(file: &JobFile, page: &Page, geometry: &Geometry) -> Result<(), Error> {
    visit_tables(file, geometry, |offset, words| {
        apply_key(words, description::checksum(page));
        file.write(offset, words)
    })?;
    for table in geometry.tables() {
        file.write(
            table.words.end,
            &vec![0; (table.end - table.words.end) as usize],
        )?;
    }
    file.write(0, page)?;
    file.write(geometry.layout.copy_offset(), page)?;
    file.sync()
}

/// Calls `visit` with the offset and the words of each part of an unsealed shard's tables. It adds
/// the segments' headers, which the file does not have yet.
fn visit_tables(
    file: &JobFile,
    geometry: &Geometry,
    mut visit: impl FnMut(u64, &mut [u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut segments = geometry.segments.iter().peekable();
    for Range { start, end } in geometry.tables().into_iter().map(|table| table.words) {
        // A table that lists segments is short, and is read whole so that no header is cut.
        let most = match geometry.is_segmented() {
            true => end - start,
            false => TABLE_BYTES_AT_ONCE,
        };
        for offset in (start..end).step_by(most as usize) {
            let mut words = vec![0; most.min(end - offset) as usize];
            file.read(offset, &mut words)?;
            while let Some(segment) = segments.next_if(|segment| segment.entry < end) {
                let header = segment.header();
                words[(segment.entry - offset) as usize..][..header.len()].copy_from_slice(&header);
            }
            visit(offset, &mut words)?;
        }
    }
    Ok(())
}
