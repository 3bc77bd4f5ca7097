// SPDX-License-Identifier: MIT OR Apache-2.0
//! Fingerprinting the blocks of each file, on a device.

use std::iter;
use std::ops::Range;
use std::time::Instant;

use nix::errno::Errno;
use nvme_csd_programs::{BLOCK_SHA256, Failure};
use parking_lot::Mutex;

use super::Deduplicated;
use super::files::{File, Numbered};
use super::table::{FINGERPRINT_BYTES, Storage, Table};
use crate::backend::{Backend, Fault, Needs, Region, Step};
use crate::io::{CHUNK_BYTES, JobFile};
use crate::job::{Error, ErrorKind, Options, Report};
use crate::peer::{Mapping, map_data};
use crate::pipeline::{Pipeline, Pool, in_parallel};
use crate::report::Meter;

/// Files in flight. A small one spends most of its time waiting for a drive or the device.
const WORKERS: usize = 8;

const INPUT: usize = 0;
const FINGERPRINTS: usize = 1;

struct Scan<'a> {
    block_bytes: u64,
    options: &'a Options,
    pool: Pool,
    table: Mutex<Table>,
    outcome: Mutex<&'a mut Deduplicated>,
}

/// It fails only if the job cannot go on with any file.
pub(super) fn scan(
    files: &Numbered,
    options: &Options,
    outcome: &mut Deduplicated,
) -> Result<Table, Error> {
    let scan = Scan {
        block_bytes: files.block_bytes,
        options,
        pool: Pool::default(),
        table: Mutex::default(),
        outcome: Mutex::new(outcome),
    };
    // A large file has workers of its own.
    let is_small = |file: &&File| file.size <= CHUNK_BYTES as u64;
    let (small, large): (Vec<_>, Vec<_>) = files.all.iter().partition(is_small);
    large.into_iter().try_for_each(|file| scan.file(file))?;
    let (workers, small) = (0..WORKERS.min(small.len()), Mutex::new(small.into_iter()));
    in_parallel(workers, |_| {
        iter::from_fn(|| small.lock().next()).try_for_each(|file| scan.file(file))
    })?;
    Ok(scan.table.into_inner())
}

impl Scan<'_> {
    fn file(&self, file: &File) -> Result<(), Error> {
        let ends_the_job = |error: &Error| match &error.kind {
            ErrorKind::Io { cause, .. } => cause.kind() == std::io::ErrorKind::OutOfMemory,
            ErrorKind::Required(_) | ErrorKind::Cancelled | ErrorKind::Profile { .. } => true,
            _ => false,
        };
        match file.open().and_then(|open| self.blocks(file, &open)) {
            Ok(()) => self.outcome.lock().files += 1,
            Err(error) if ends_the_job(&error) => return Err(error),
            Err(error) => self.outcome.lock().note(error),
        }
        Ok(())
    }

    fn blocks(&self, file: &File, open: &JobFile) -> Result<(), Error> {
        let (block_bytes, meter) = (
            self.block_bytes as usize,
            Meter::new(&self.options.progress),
        );
        let map = map_data(open.inner(), 0..file.size);
        let data = whole_blocks(&map, self.block_bytes, file.size);
        let Some(longest) = data.iter().map(|range| range.end - range.start).max() else {
            meter.reach(file.size);
            return Ok(());
        };
        let needs = Needs::new([open], &[&BLOCK_SHA256]);
        let mut pipeline = Pipeline::open(&file.name, needs, self.options, Some(&self.pool))?;
        let buffers = |chunk_bytes: usize| {
            let bytes = longest.min(chunk_bytes.max(block_bytes) as u64) as usize;
            vec![bytes, bytes.div_ceil(block_bytes) * FINGERPRINT_BYTES]
        };
        let chunk_bytes = pipeline.chunk_bytes(CHUNK_BYTES, buffers).max(block_bytes);
        let chunks = Vec::from_iter(data.into_iter().flat_map(|range| {
            let starts = range.clone().step_by(chunk_bytes);
            starts.map(move |start| start..range.end.min(start + chunk_bytes as u64))
        }));

        let work = |backend: &mut dyn Backend, index| {
            let chunk = &chunks[index as usize];
            let fingerprints = self.fingerprints(backend, open, chunk)?;
            let (starts, mut table) = (chunk.clone().step_by(block_bytes), self.table.lock());
            for (start, &fingerprint) in starts.zip(fingerprints.as_chunks().0) {
                let storage = storage_of(&map, start..start + self.block_bytes);
                let added = table.add(file.first + start / self.block_bytes, fingerprint, storage);
                added.map_err(|_| open.io_error("keep its fingerprints", Errno::ENOMEM))?;
            }
            self.outcome.lock().report.bytes_in += chunk.end - chunk.start;
            meter.reach(chunk.end);
            Ok(())
        };
        let scanned = pipeline.for_each(&buffers(chunk_bytes), chunks.len() as u64, work);
        meter.reach(file.size);
        let (summary, report) = (pipeline.close(), &mut self.outcome.lock().report);
        let summary = summary.after(report.clone());
        *report = Report::new(Instant::now(), report.bytes_in, 0, summary);
        scanned
    }

    /// Two runs must agree on them, and what reaches the host must have the CRC that those gave.
    fn fingerprints(
        &self,
        backend: &mut dyn Backend,
        file: &JobFile,
        chunk: &Range<u64>,
    ) -> Result<Vec<u8>, Fault> {
        let input = Region::start_of(INPUT, (chunk.end - chunk.start) as usize);
        let blocks = input.length.div_ceil(self.block_bytes as usize);
        let output = Region::start_of(FINGERPRINTS, blocks * FINGERPRINT_BYTES);
        let (operands, cparams) = (
            [input, output],
            [self.block_bytes, FINGERPRINT_BYTES as u64],
        );
        let run = Step::Execute(&BLOCK_SHA256, &operands, cparams);
        let load = Step::Load(file, chunk.start, input);
        let mut done = backend.run(&[load, run, run, Step::Fetch(output)])?;
        let crc = u64::from(crc32c::crc32c(&done[3].data));
        if done[1].result != crc || done[2].result != crc {
            return Err(Fault::Program(&BLOCK_SHA256, Failure::Difference));
        }
        Ok(done.swap_remove(3).data)
    }
}

/// The ranges of the blocks that have no hole in them. Sharing any other could fill its hole.
fn whole_blocks(map: &[Mapping], block_bytes: u64, size: u64) -> Vec<Range<u64>> {
    let unbroken = map.chunk_by(|before, after| before.bytes.end == after.bytes.start);
    let whole = unbroken.map(|part| {
        let (start, end) = (part[0].bytes.start, part[part.len() - 1].bytes.end);
        start.next_multiple_of(block_bytes)..end - if end == size { 0 } else { end % block_bytes }
    });
    whole.filter(|range| !range.is_empty()).collect()
}

/// A block in one piece is known by its address, and any other by a hash of its pieces' addresses.
fn storage_of(map: &[Mapping], block: Range<u64>) -> Storage {
    let first = map.partition_point(|it| it.bytes.end <= block.start);
    let pieces = map[first..].iter();
    let (mut storage, mut previous) = (Storage::default(), None);
    for piece in pieces.take_while(|it| it.bytes.start < block.end) {
        let Some(address) = piece.address else {
            return Storage::default();
        };
        // Where the block would start if all of it were in this piece.
        let base = address.wrapping_add(block.start.wrapping_sub(piece.bytes.start));
        if previous.replace(base) != Some(base) {
            storage.place = storage
                .place
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(32)
                ^ base;
        }
        storage.is_shared |= piece.is_shared;
    }
    storage
}
