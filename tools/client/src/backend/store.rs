// SPDX-License-Identifier: MIT OR Apache-2.0
//! Storing a job's output, with what its destination needs done before each store.

use std::ops::Range;
use std::sync::atomic::Ordering;

use crc32c::crc32c_combine;
use nvme_csd_programs::{CRC32C, FIND_ZEROS, Failure, ZeroRuns};

use super::{Backend, DWORD, Fault, Region, Step};
use crate::io::{JobFile, Sink};

/// At least this much of an archive's start is written last. [`Sink::hold_head`] says why.
const HEAD_BYTES: usize = 32 << 10;
/// Stores go in chains of at most this many, which is well within what the module takes.
const MAX_CHAIN_STEPS: usize = 64;

impl dyn Backend + '_ {
    /// Stores a region at `position` of a job's output.
    pub(crate) fn store(&mut self, from: Region, sink: &Sink, position: u64) -> Result<(), Fault> {
        let Some(file) = sink.file() else {
            return Ok(());
        };
        let mut head = 0;
        if position == 0 && sink.is_archive() {
            head = from.length.min(self.store_alignment(file).max(HEAD_BYTES));
            sink.hold_head(self.fetch(from.part(0..head))?)?;
        }
        let rest = from.part(head..from.length);
        self.run_stores(&[Step::Store(rest, file, position + head as u64)])
    }

    /// The same for a position that may be within a block. The region starts as far into a dword as
    /// that does.
    ///
    /// The bytes that complete the block go through host memory, as its start did. The rest is then
    /// aligned, and can go peer-to-peer.
    pub(crate) fn store_unaligned(
        &mut self,
        from: Region,
        sink: &Sink,
        position: u64,
    ) -> Result<(), Fault> {
        let Some(file) = sink.file() else {
            return Ok(());
        };
        let block = self.store_alignment(file).max(DWORD) as u64;
        let head = from
            .length
            .min((position.next_multiple_of(block) - position) as usize);
        if head > 0 {
            file.write(position, &self.fetch_all(from.part(0..head))?)?;
        }
        self.store(from.part(head..from.length), sink, position + head as u64)
    }

    /// Runs stores. It leaves holes in the files that want them, and records the checksums for those
    /// that will be read back.
    pub(crate) fn run_stores(&mut self, stores: &[Step<'_>]) -> Result<(), Fault> {
        let mut data = Vec::new();
        for &step in stores {
            match step {
                Step::Store(from, file, at) => data.extend(self.around_holes(from, file, at)?),
                other => data.push(other),
            }
        }
        let stores = &data[..];
        // The CPU stores with `JobFile::write`, which records its own.
        let is_device = self.node().is_some();
        for &step in stores.iter().filter(|_| is_device) {
            if let Step::Store(from, file, position) = step
                && let Some(expected) = file.expected().filter(|_| from.length > 0)
            {
                let crc = checksum(self, from)?;
                expected.record(position..position + from.length as u64, crc);
            }
        }
        let mut chains = stores.chunks(MAX_CHAIN_STEPS);
        chains.try_for_each(|chain| self.run(chain).map(drop))
    }

    /// If `file` leaves holes, makes one for each long run of zeros in `from`. Gives the stores for
    /// all the rest.
    fn around_holes<'a>(
        &mut self,
        from: Region,
        file: &'a JobFile,
        position: u64,
    ) -> Result<Vec<Step<'a>>, Fault> {
        let at = |offset: usize| position + offset as u64;
        let store = |part: Range<usize>| Step::Store(from.part(part.clone()), file, at(part.start));
        let (mut stores, mut stored) = (Vec::new(), 0);
        let runs = file.zero_runs(position, from.length, self.store_alignment(file));
        // A region starts at a dword.
        if let Some(mut runs) = runs.filter(|runs| runs.start.is_multiple_of(4)) {
            let can_find = self.node().is_none() || self.has(&FIND_ZEROS);
            file.missed_holes.fetch_or(!can_find, Ordering::Relaxed);
            while can_find
                && from.length >= (runs.start + runs.min_bytes) as usize
                && let Some(run) = find_zeros(self, from, runs)?
                && file.punch(at(run.start)..at(run.end))
            {
                stores.push(store(stored..run.start));
                (stored, runs.start) = (run.end, run.end as u32);
            }
        }
        stores.push(store(stored..from.length));
        Ok(stores)
    }
}

/// The first of these runs in a region. Their offsets count from the region's start.
fn find_zeros(
    backend: &mut dyn Backend,
    region: Region,
    runs: ZeroRuns,
) -> Result<Option<Range<usize>>, Fault> {
    let end = region.offset + region.length;
    let start = region.offset as u32 + runs.start;
    let cparams = ZeroRuns { start, ..runs }.cparams();
    let find = Step::Execute(
        &FIND_ZEROS,
        &[Region::start_of(region.buffer, end)],
        cparams,
    );
    let result = backend.run(&[find])?[0].result;
    if result == 0 {
        return Ok(None);
    }
    // A false run would drop data, so a device has to find it twice.
    let run = ZeroRuns::from_result(result);
    let is_block = |at: usize| {
        (start as usize..=end).contains(&at)
            && (at - start as usize).is_multiple_of(runs.block_bytes as usize)
    };
    let is_sound = !run.is_empty() && is_block(run.start) && is_block(run.end);
    if !is_sound || backend.node().is_some() && backend.run(&[find])?[0].result != result {
        return Err(Fault::Program(&FIND_ZEROS, Failure::Difference));
    }
    Ok(Some(run.start - region.offset..run.end - region.offset))
}

/// The CRC-32C of a region. Only operands at the start of a buffer suit every device, so this takes
/// the CRC up to the region's end, and removes the share of the bytes before the region.
fn checksum(backend: &mut dyn Backend, region: Region) -> Result<u32, Fault> {
    let mut up_to = |length| {
        if length == 0 {
            return Ok(0);
        }
        let run = Step::Execute(&CRC32C, &[Region::start_of(region.buffer, length)], [0, 0]);
        // A wrong checksum would fail the job and blame the drive, so two runs must agree.
        let done = backend.run(&[run, run])?;
        if done[0].result != done[1].result {
            return Err(Fault::Program(&CRC32C, Failure::Difference));
        }
        Ok(done[0].result as u32)
    };
    let before = crc32c_combine(up_to(region.offset)?, 0, region.length);
    Ok(up_to(region.offset + region.length)? ^ before)
}

#[cfg(test)]
mod tests {
    use nvme_csd_programs::Failure::Difference;

    use super::checksum;
    use crate::backend::{Backend, CpuBackend, Fault, Faulty, Region, Step};

    #[test]
    fn a_region_s_checksum_leaves_out_the_bytes_before_it() {
        let bytes = Vec::from_iter((0..70_000_usize).map(|i| (i * i / 1021 + i) as u8));
        let mut backend = CpuBackend::with_buffers(&[bytes.len()]);
        let whole = Region::start_of(0, bytes.len());
        backend.run(&[Step::Put(&bytes, whole)]).unwrap();
        for part in [0..70_000, 4..5, 61_440..69_631] {
            let expected = crc32c::crc32c(&bytes[part.clone()]);
            assert_eq!(checksum(&mut backend, whole.part(part)).unwrap(), expected);
        }
    }

    #[test]
    fn a_wrong_checksum_is_blamed_on_the_backend() {
        let mut error = 1;
        let mut backend = Faulty::new(&[8], |_, _, done| {
            done.result ^= std::mem::take(&mut error);
            Ok(())
        });
        let outcome = checksum(&mut backend, Region::start_of(0, 8));
        assert!(matches!(outcome, Err(Fault::Program(_, Difference))));
    }
}
