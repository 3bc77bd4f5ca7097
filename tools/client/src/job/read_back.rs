// SPDX-License-Identifier: MIT OR Apache-2.0
//! [`Options::read_back`](super::Options::read_back): reading a destination from its drive, and
//! comparing it with what the job meant to write.
//!
//! The host does not see data that goes peer-to-peer, so it compares checksums. The device computes
//! one for each store before the data leaves local memory, and the host one for each write of its
//! own. A copy takes them from its source instead. That needs no device, and covers the loads too.

mod checksums;
mod direct;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub(super) use checksums::Checksums;
use crc32c::{crc32c_append, crc32c_combine};
use direct::DirectReader;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nvme_csd_programs::{CRC32C, Failure, Program};

use super::engine::{Engine, Fault, Region, Step};
use super::file::JobFile;
use super::source::CHUNK_BYTES;
use super::{Error, ErrorKind};

/// A job's own programs, and the one that [`store`] runs if any of its files will be read back.
pub(super) fn programs<'a>(own: &[&'a Program], files: &[&JobFile]) -> Vec<&'a Program> {
    let reads_back = files.iter().any(|file| file.expected().is_some());
    let checksum = reads_back.then_some(&CRC32C);
    own.iter().copied().chain(checksum).collect()
}

/// Runs a chain of stores, and records the checksums of those whose files will be read back.
pub(super) fn store(engine: &mut dyn Engine, stores: &[Step<'_>]) -> Result<(), Fault> {
    // The CPU stores with `JobFile::write`, which records its own.
    let is_device = engine.node().is_some();
    for &step in stores.iter().filter(|_| is_device) {
        if let Step::Store {
            from,
            file,
            position,
        } = step
            && let Some(expected) = file.expected()
        {
            let crc = checksum(engine, from)?;
            expected.record(position..position + from.length as u64, crc);
        }
    }
    engine.run(stores).map(drop)
}

/// Records that `to`, if it will be read back, should hold in `range` what `from` does.
pub(super) fn expect_copy(from: &JobFile, to: &JobFile, range: Range<u64>) -> Result<(), Error> {
    let Some(expected) = to.expected() else {
        return Ok(());
    };
    let mut reader = DirectReader::new(from, range.clone());
    for start in range.clone().step_by(CHUNK_BYTES) {
        let (end, mut crc) = (range.end.min(start + CHUNK_BYTES as u64), 0);
        reader.read_to(end, |bytes| crc = crc32c_append(crc, bytes))?;
        expected.record(start..end, crc);
    }
    Ok(())
}

/// If `file` is to be read back, fails unless its drive holds in `range` what was recorded, and
/// zeros where nothing was. Nothing may write to it meanwhile.
pub(super) fn verify(file: &JobFile, range: Range<u64>) -> Result<(), Error> {
    let Some(expected) = file.expected() else {
        return Ok(());
    };
    let synced = file.inner().sync_data();
    synced.map_err(|cause| file.io_error("write", cause))?;
    // Some filesystems refuse direct I/O, and some accept it and use the page cache all the same.
    let _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);

    let mut reader = DirectReader::new(file, range.clone());
    for (part, recorded) in expected.cover(range) {
        let (mut crc, mut is_zero) = (0, true);
        reader.read_to(part.end, |bytes| match recorded {
            Some(_) => crc = crc32c_append(crc, bytes),
            None => is_zero &= bytes.iter().all(|&byte| byte == 0),
        })?;
        if !recorded.map_or(is_zero, |recorded| recorded == crc) {
            return Err(file.error(ErrorKind::ReadBack { range: part }));
        }
    }
    Ok(())
}

/// The CRC-32C of a region. Only operands at the start of a buffer suit every device, so this takes
/// the CRC up to the region's end, and removes the share of the bytes before the region.
fn checksum(engine: &mut dyn Engine, region: Region) -> Result<u32, Fault> {
    let mut up_to = |length| {
        if length == 0 {
            return Ok(0);
        }
        let run = Step::Execute {
            program: &CRC32C,
            operands: &[Region::start_of(region.buffer, length)],
            cparams: [0, 0],
        };
        // A wrong checksum would fail the job and blame the drive, so two runs must agree.
        let done = engine.run(&[run, run])?;
        if done[0].result != done[1].result {
            return Err(Fault::Program(&CRC32C, Failure::Difference));
        }
        Ok(done[0].result as u32)
    };
    let before = crc32c_combine(up_to(region.offset)?, 0, region.length);
    Ok(up_to(region.offset + region.length)? ^ before)
}
