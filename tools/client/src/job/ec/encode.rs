// SPDX-License-Identifier: MIT OR Apache-2.0
//! Making a file's shards.

mod segments;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nvme_csd_programs::{BLOCK_CRC32C, PARITY_CHECK, PARITY_GENERATE, Program};

use super::description::{ID_BYTES, Identity, is_plain_name};
use super::geometry::Geometry;
use super::layout::{Layout, PAGE_BYTES};
use super::span::Span;
use super::spans::Spans;
use super::writer::Writer;
use super::{MAX_SHARDS, Outcome, Problem, drives};
use crate::backend::{Backend, Fault, Needs, Step};
use crate::io::{Content, Guard, JobFile, Source};
use crate::job::{Compression, Endpoint, Error, ErrorKind, Options, Report};
use crate::options;
use crate::report::Summary;

const PROGRAMS: &[&Program] = &[&PARITY_GENERATE, &PARITY_CHECK, &BLOCK_CRC32C];

/// How to encode.
///
/// The shards are in version 1 of the format, which every release reads, unless the source is
/// compressed, is a stream, or has holes and [`Options::no_sparse`] is not set.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Encoding {
    /// The number of data shards.
    pub k: u8,
    /// The number of parity shards.
    pub m: u8,
    /// The name that the shards record, instead of the last part of the source's path. A source
    /// that is not a path needs one.
    pub name: Option<OsString>,
    /// Compress the source in the same pass. Decoding undoes that by itself. Each segment is a member
    /// of its own, whatever this says.
    pub compression: Option<Compression>,
}

/// Encodes `src` as `k` data shards and `m` parity shards, as [`Encoding::to_folders`] does.
pub fn encode(
    src: impl AsRef<Path>,
    k: u8,
    m: u8,
    folders: &[impl AsRef<Path>],
    options: &Options,
) -> Result<Outcome, Error> {
    Encoding::new(k, m).to_folders(src, folders, options)
}

impl Encoding {
    /// As `k` data shards and `m` parity shards.
    pub fn new(k: u8, m: u8) -> Self {
        Self {
            k,
            m,
            name: None,
            compression: None,
        }
    }

    /// Encodes `src`. The shards are called `NAME.NN.shard`, and are dealt over `folders` in turn.
    pub fn to_folders(
        &self,
        src: impl Into<Endpoint>,
        folders: &[impl AsRef<Path>],
        options: &Options,
    ) -> Result<Outcome, Error> {
        self.encode(&src.into(), options, |set, src| {
            if folders.is_empty() {
                return Err(Problem::NoneNamed("folder").at(src));
            }
            let places = folders.iter().cycle().zip(0..set.layout.shards());
            let names = places.map(|(folder, index)| folder.as_ref().join(set.shard_name(index)));
            let names: Vec<_> = names.collect();
            expect_no_leftovers(set, folders, &names)?;
            Ok(names.into_iter().map(Endpoint::Path).collect())
        })
    }

    /// Encodes `src` to k + m destinations, in the order of the shards' indexes. None may be a
    /// stream. All shards have the same size, and the report's `bytes_out` is their sum.
    pub fn to_shards(
        &self,
        src: impl Into<Endpoint>,
        shards: &[Endpoint],
        options: &Options,
    ) -> Result<Outcome, Error> {
        self.encode(&src.into(), options, |set, src| match set.layout.shards() {
            count if count == shards.len() => Ok(shards.to_vec()),
            count => Err(Problem::Destinations(count).at(src)),
        })
    }

    /// `place` gets the set and the source's name, and says where each shard goes.
    fn encode(
        &self,
        src: &Endpoint,
        options: &Options,
        place: impl FnOnce(&Identity, &Path) -> Result<Vec<Endpoint>, Error>,
    ) -> Result<Outcome, Error> {
        let start = Instant::now();
        let source = Source::open(src, options)?.snapshot_if(options.snapshot);
        let (subject, how) = (source.file.name(), self.compression.as_ref());
        if let Some(how) = how.filter(|how| !how.format.levels().contains(&how.level)) {
            return Err(ErrorKind::Level(how.format, how.level).at(subject));
        }
        let layout = Layout::new(self.k, self.m, source.size());
        let layout = layout.ok_or_else(|| Problem::Shape.at(subject))?;
        let name = match (&self.name, src) {
            (None, Endpoint::Path(path)) => path.file_name(),
            (name, _) => name.as_deref(),
        };
        let name = name.filter(|name| is_plain_name(name));
        let mut identity = Identity {
            id: [0; ID_BYTES],
            layout,
            name: name.ok_or_else(|| Problem::Name.at(subject))?.to_owned(),
        };
        let places = place(&identity, subject)?;
        let guard = || Guard::of(&source, Content::Any, options);
        let shards = places.iter().enumerate();
        let writer = Writer::create(shards.map(|(index, to)| (index, to, guard())))?;

        let is_dense = || {
            let extents = segments::extents(&source, PAGE_BYTES, options);
            extents.iter().map(|it| it.end - it.start).sum::<u64>() == layout.length()
        };
        let stored = match how.is_none() && !source.is_pipe() && is_dense() {
            true => store_in_one_piece(&source, layout, &writer, options),
            false => segments::store(&source, layout, how, &writer, options),
        };
        source.expect_unchanged()?;
        let (geometry, summary) = stored?;
        let layout = geometry.layout;
        identity.layout = layout;
        identity.id = writer.identifier(&identity, &geometry)?;
        let written = writer.publish(&identity, &geometry)?;
        let bytes_out = layout.shard_bytes() * layout.shards() as u64;
        let report = Report {
            snapshot: source.is_snapshot(),
            losses: [
                source.attributes.as_losses("shards do not hold it"),
                Vec::from_iter(source.later_writes()),
            ]
            .concat(),
            ..Report::new(start, layout.length(), bytes_out, summary)
        };
        Ok(Outcome {
            crowding: drives::crowding(layout, written.iter().map(PathBuf::as_path).enumerate()),
            written,
            ..Outcome::new(report)
        })
    }
}

/// Stores all blocks of a set of version 1.
fn store_in_one_piece(
    source: &Source,
    layout: Layout,
    writer: &Writer<'_>,
    options: &Options,
) -> Result<(Geometry, Summary), Error> {
    writer.reserve(layout.shard_bytes())?;
    let (geometry, to) = (
        Geometry::new(layout, Vec::new()),
        Vec::from_iter(writer.files()),
    );
    let needs = Needs::new([&source.file].into_iter().chain(writer.files()), PROGRAMS);
    let spans = Spans::open(source.file.name(), &geometry, needs, &to, options)?;
    let summary = spans.run_all(|backend, span| {
        generate(backend, &source.file, layout, span)?;
        writer.store(backend, span)
    })?;
    Ok((geometry, summary))
}

/// Old shards that this job would not replace could outnumber the new ones, and be decoded instead.
fn expect_no_leftovers(
    set: &Identity,
    folders: &[impl AsRef<Path>],
    names: &[PathBuf],
) -> Result<(), Error> {
    let file_at = |name: &PathBuf| fs::metadata(name).ok().map(|file| options::identity(&file));
    let replaced: Vec<_> = names.iter().filter_map(file_at).collect();
    let leftover = folders
        .iter()
        .flat_map(|folder| (0..MAX_SHARDS).map(|index| folder.as_ref().join(set.shard_name(index))))
        .find(|name| file_at(name).is_some_and(|file| !replaced.contains(&file)));
    leftover.map_or(Ok(()), |name| Err(Problem::Leftover.at(&name)))
}

/// Fills the buffers with a span's data and its parity, and checks that by a separate run.
pub(super) fn generate(
    backend: &mut dyn Backend,
    file: &JobFile,
    layout: Layout,
    span: Span,
) -> Result<(), Fault> {
    let columns = span.columns();
    let mut chain = Vec::new();
    for (index, column) in columns[..layout.k()].iter().enumerate() {
        let (position, to) = span.original(index);
        if to.length < column.length {
            // A fill starts on a dword, so it goes first and the load overlaps it.
            chain.push(Step::Fill(column.part(to.length & !3..column.length)));
        }
        chain.push(Step::Load(file, position, to));
    }
    chain.push(span.parity(&PARITY_GENERATE, &columns, 0));
    span.check_after(backend, &chain)
}
