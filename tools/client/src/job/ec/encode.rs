// SPDX-License-Identifier: MIT OR Apache-2.0
//! Making a file's shards.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nix::errno::Errno;
use nvme_csd_programs::{BLOCK_CRC32C, PARITY_CHECK, PARITY_GENERATE};

use super::description::{ID_BYTES, Identity, is_plain_name};
use super::layout::Layout;
use super::span::{self, Span};
use super::writer::Writer;
use super::{MAX_SHARDS, Outcome, Problem, drives};
use crate::backend::{Backend, Fault, Needs, Step};
use crate::io::{Content, Guard, JobFile, Source};
use crate::job::{Error, ErrorKind, Options, Report};
use crate::options;

/// Encodes the regular file `src` as `k` data shards and `m` parity shards. They are called
/// `NAME.NN.shard`, and are dealt over `folders` in turn.
pub fn encode(
    src: impl AsRef<Path>,
    k: u8,
    m: u8,
    folders: &[impl AsRef<Path>],
    options: &Options,
) -> Result<Outcome, Error> {
    let start = Instant::now();
    let src = src.as_ref();
    if folders.is_empty() {
        return Err(Problem::NoneNamed("folder").at(src));
    }
    let source = Source::open_regular(src)?;
    let layout = Layout::new(k, m, source.size()).ok_or_else(|| Problem::Shape.at(src))?;
    let name = src.file_name().filter(|name| is_plain_name(name));
    let too_long = || ErrorKind::io("name its shards", Errno::ENAMETOOLONG).at(src);
    let mut identity = Identity {
        id: [0; ID_BYTES],
        layout,
        name: name.ok_or_else(too_long)?.to_owned(),
    };
    let places = folders.iter().cycle().zip(0..layout.shards());
    let names: Vec<PathBuf> = places
        .map(|(folder, index)| folder.as_ref().join(identity.shard_name(index)))
        .collect();
    expect_no_leftovers(&identity, folders, &names)?;
    let guard = || Guard::new(&source.metadata, Content::Any, options);
    let shards = names.iter().enumerate();
    let writer = Writer::create(
        layout,
        shards.map(|(index, name)| (index, &**name, guard())),
    )?;

    let programs = [&PARITY_GENERATE, &PARITY_CHECK, &BLOCK_CRC32C];
    let needs = Needs::new([&source.file].into_iter().chain(writer.files()), &programs);
    let (stripes, to) = ((layout, layout.blocks()), Vec::from_iter(writer.files()));
    let summary = span::for_each(src, stripes, needs, &to, options, |backend, span| {
        generate(backend, &source.file, layout, span)?;
        writer.store(backend, span)
    });
    source.expect_unchanged()?;
    let summary = summary?;
    identity.id = writer.identifier(&identity)?;
    let written = writer.publish(&identity)?;
    let bytes_out = layout.shard_bytes() * layout.shards() as u64;
    Ok(Outcome {
        crowding: drives::crowding(layout, written.iter().map(PathBuf::as_path).enumerate()),
        written,
        ..Outcome::new(Report::new(start, source.size(), bytes_out, summary))
    })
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
