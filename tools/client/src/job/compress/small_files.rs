// SPDX-License-Identifier: MIT OR Apache-2.0
//! Compressing several small files as one chunk, so that they share their runs and their waits.
//!
//! Each output is what the file's own job would write. Whatever is unusual is left to that job.

use std::ops::Range;

use nvme_csd_programs::batch::{self, HEADER_BYTES};
use nvme_csd_programs::{
    COMPRESS_BATCH, COMPRESS_BATCH_CHECK, CRC32C, Failure, Format, SKIP_INCOMPRESSIBLE,
};
use parking_lot::Mutex;

use super::{Compression, PACKED, PLAIN};
use crate::backend::{Backend, DWORD, Fault, Needs, Region, Step};
use crate::error::Error;
use crate::job::pair::{Pair, Written};
use crate::pipeline::Pipeline;
use crate::report::{DataPath, Retries};

/// The most files in a chunk.
pub(in crate::job) const MAX_FILES: usize = 16;
/// A longer file has few commands for its size anyway.
const MAX_FILE_BYTES: u64 = 32 << 10;
/// They are the same for every chunk, so that a pooled backend keeps them.
const BUFFERS: [usize; 2] = [
    MAX_FILES * MAX_FILE_BYTES as usize,
    MAX_FILES * (MAX_FILE_BYTES as usize + 1024),
];

/// What became of the files of a chunk.
#[derive(Default)]
pub(in crate::job) struct Outcome<'a> {
    /// One for each file, or none if they need jobs of their own.
    pub(in crate::job) written: Vec<Result<Written<'a>, Error>>,
    /// They are in none of the reports.
    pub(in crate::job) retries: Option<Retries>,
    /// No device takes them peer-to-peer as one chunk, so later ones need not try.
    pub(in crate::job) lacks_device: bool,
}

impl Compression {
    /// Whether a regular file of this size can be compressed together with others.
    pub(in crate::job) fn is_small(&self, size: u64) -> bool {
        (1..=MAX_FILE_BYTES.min(self.member_bytes as u64)).contains(&size)
            && !(self.single_member || self.seekable)
            && self.format.levels().contains(&self.level)
            && self.conflict().is_none()
    }
}

/// Does the jobs of up to [`MAX_FILES`] small files.
pub(in crate::job) fn write<'a>(pairs: Vec<Pair<'a>>, how: &Compression) -> Outcome<'a> {
    let is_small = |pair: &Pair<'_>| pair.source.is_regular() && how.is_small(pair.source.size());
    let Some(first) = pairs.first().filter(|_| pairs.iter().all(is_small)) else {
        return Outcome::default();
    };
    let files = pairs
        .iter()
        .map(|it| [Some(&it.source.file), it.sink.file()]);
    let programs = [&COMPRESS_BATCH, &COMPRESS_BATCH_CHECK, &CRC32C];
    let needs = Needs::new(files.flatten().flatten(), &programs);
    let opened = Pipeline::open(first.source.file.name(), needs, first.options, first.pool);
    let suits = |it: &Pipeline<'_>| it.is_peer_to_peer() && it.has_room(&BUFFERS);
    let Some(mut pipeline) = opened.ok().filter(suits) else {
        return Outcome {
            lacks_device: true,
            ..Outcome::default()
        };
    };

    let lengths = Mutex::new(Vec::new());
    let outcome = pipeline.for_each(&BUFFERS, 1, |backend, _| {
        let members = compress(backend, &pairs, how)?;
        *lengths.lock() = members.iter().map(Range::len).collect();
        store(backend, &pairs, &members)
    });
    let mut summary = pipeline.close();
    let (retries, mut written) = (summary.retries.take(), Vec::new());
    // A failure or a lesser path may be the fault of one file.
    if outcome.is_ok() && summary.reason.is_none() {
        let outputs = pairs.into_iter().zip(lengths.into_inner());
        written.extend(outputs.map(|(pair, bytes)| pair.finish(Ok(bytes as u64), summary.clone())));
    }
    Outcome {
        written,
        retries,
        lacks_device: summary.reason.is_some_and(|it| it.path() == DataPath::Cpu),
    }
}

/// Makes each source's member, and says where in its buffer that is.
fn compress(
    backend: &mut dyn Backend,
    pairs: &[Pair<'_>],
    how: &Compression,
) -> Result<Vec<Range<usize>>, Fault> {
    let table = Region::start_of(PACKED, HEADER_BYTES * pairs.len());
    let (mut chain, mut list) = (Vec::new(), Vec::new());
    let (mut input, mut output) = (Region::start_of(PLAIN, 0), table);
    for Pair { source, .. } in pairs {
        let size = source.size() as usize;
        let (to, room) = (input.length..input.length + size, how.format.bound(size, 0));
        chain.push(Step::Load(&source.file, 0, input.part(to)));
        list.extend([size, room].map(|it| (it as u32).to_le_bytes()).concat());
        input.length += size.next_multiple_of(DWORD);
        output.length += room.next_multiple_of(DWORD);
    }
    let format = match how.format {
        Format::Gzip => batch::GZIP,
        Format::Zstd => batch::ZSTD,
        Format::Lz4 => batch::LZ4,
    };
    let skip = u64::from(how.skip_incompressible) * SKIP_INCOMPRESSIBLE;
    let (operands, tables) = ([input, output], [table]);
    let run = |program, cparam1| Step::ExecuteWith(program, &operands, [cparam1, 0], &list);
    chain.push(run(
        &COMPRESS_BATCH,
        format | u64::from(how.level) << 8 | skip,
    ));
    chain.push(Step::Execute(&CRC32C, &tables, [0, 0]));
    chain.extend(how.verify.then(|| run(&COMPRESS_BATCH_CHECK, format)));
    chain.push(Step::Fetch(table));
    let done = backend.run(&chain)?.split_off(pairs.len());

    let (headers, mut end) = (&done[done.len() - 1].data, table.length);
    let members = Vec::from_iter(batch::lengths(headers).map(|length| {
        let start = end;
        end += length.next_multiple_of(DWORD);
        start..start + length
    }));
    let is_sound = done[1].result == crc32c::crc32c(headers).into()
        && done[0].result == end as u64
        && (!how.verify || done[2].result == end as u64)
        && end <= output.length
        && !members.iter().any(Range::is_empty);
    let unsound = Fault::Program(&COMPRESS_BATCH, Failure::Difference);
    is_sound.then_some(members).ok_or(unsound)
}

/// Stores each member's whole blocks. Its tail goes through host memory, as that of any store does,
/// and tails with no block between them share a fetch.
fn store(
    backend: &mut dyn Backend,
    pairs: &[Pair<'_>],
    members: &[Range<usize>],
) -> Result<(), Fault> {
    let part = |bytes| Region::start_of(PACKED, 0).part(bytes);
    let (mut stores, mut tails) = (Vec::new(), Vec::new());
    for (file, member) in pairs.iter().filter_map(|it| it.sink.file()).zip(members) {
        // For reading back, the device takes the checksum of all of it before any leaves.
        if file.expected().is_some() {
            stores.push(Step::Store(part(member.clone()), file, 0));
            continue;
        }
        let blocks = member.len() - member.len() % backend.store_alignment(file).max(DWORD);
        let tail = member.start + blocks..member.end;
        stores.push(Step::Store(part(member.start..tail.start), file, 0));
        tails.push((file, blocks, tail));
    }
    backend.run_stores(&stores)?;

    let groups = Vec::from_iter(tails.chunk_by(|_, &(_, blocks, _)| blocks == 0));
    let spans = groups
        .iter()
        .map(|it| it[0].2.start..it[it.len() - 1].2.end);
    let fetched = backend.run(&Vec::from_iter(spans.map(|it| Step::Fetch(part(it)))))?;
    for (group, fetched) in groups.into_iter().zip(fetched) {
        let start = group[0].2.start;
        for (file, blocks, tail) in group {
            let bytes = &fetched.data[tail.start - start..tail.end - start];
            file.write(*blocks as u64, bytes)?;
        }
    }
    Ok(())
}
