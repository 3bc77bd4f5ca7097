// SPDX-License-Identifier: MIT OR Apache-2.0
//! Storing a job's output, with what its destination needs done before each store.

use crc32c::crc32c_combine;
use nvme_csd_programs::{CRC32C, Failure};

use super::{Backend, Fault, Region, Step};
use crate::io::Sink;

/// At least this much of an archive's start is written last. [`Sink::hold_head`] says why.
const HEAD_BYTES: usize = 32 << 10;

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

    /// Runs a chain of stores, and records the checksums of those whose files will be read back.
    pub(crate) fn run_stores(&mut self, stores: &[Step<'_>]) -> Result<(), Fault> {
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
        self.run(stores).map(drop)
    }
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
