// SPDX-License-Identifier: MIT OR Apache-2.0
//! [`Options::read_back`](crate::job::Options::read_back): reading a destination from its drive, and
//! comparing it with what the job meant to write.
//!
//! The host does not see data that goes peer-to-peer, so it compares checksums. The device computes
//! one for each store before the data leaves local memory, and the host one for each write of its
//! own. A copy takes them from its source instead. That needs no device, and covers the loads too.

#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;

use crc32c::crc32c_append;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::CHUNK_BYTES;
use super::checksums::crc_after_zeros;
use super::file::{Direct, JobFile};
use super::holes::Holes;
use crate::error::{Error, ErrorKind};
use crate::options::Direction;

/// The largest block of a Linux drive or filesystem.
const ALIGNMENT: usize = 64 << 10;
const MAX_READ_BYTES: u64 = 2 << 20;

/// Records that `to`, if it will be read back, should hold in `range` what `from` does.
pub(super) fn expect_copy(from: &JobFile, to: &JobFile, range: Range<u64>) -> Result<(), Error> {
    let Some(expected) = to.expected() else {
        return Ok(());
    };
    let (holes, mut reader) = (Holes::of(from), Reader::new(from, range.clone()));
    for data in holes.data(range, 1) {
        reader.skip_to(data.start);
        for start in data.clone().step_by(CHUNK_BYTES) {
            let end = data.end.min(start + CHUNK_BYTES as u64);
            expected.record(start..end, reader.checksum_to(0, end)?);
        }
    }
    Ok(())
}

/// If `file` is to be read back, fails unless its drive holds in `range` what was recorded, and
/// zeros where nothing was. Nothing may write to it meanwhile.
pub(crate) fn verify(file: &JobFile, range: Range<u64>) -> Result<(), Error> {
    let Some(expected) = file.expected() else {
        return Ok(());
    };
    let synced = file.inner().sync_data();
    synced.map_err(|cause| file.io_error("write", cause))?;
    // Some filesystems refuse direct I/O, and some accept it and use the page cache all the same.
    let _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);

    let (holes, mut reader) = (Holes::of(file), Reader::new(file, range.clone()));
    for (part, recorded) in expected.cover(range) {
        let mut crc = 0;
        for data in holes.data(part.clone(), 1) {
            crc = crc_after_zeros(crc, reader.skip_to(data.start));
            crc = reader.checksum_to(crc, data.end)?;
        }
        if crc_after_zeros(crc, reader.skip_to(part.end)) != recorded {
            return Err(file.error(ErrorKind::ReadBack { range: part }));
        }
    }
    Ok(())
}

/// Reads a file in order into host memory, by direct I/O where it can.
struct Reader<'a> {
    file: &'a JobFile,
    _direct: Option<Direct<'a>>,
    position: u64,
    /// [`ALIGNMENT`] longer than a read, which starts at its first aligned address.
    buffer: Vec<u8>,
    /// The part of `buffer` that holds the bytes from `position` on.
    unused: Range<usize>,
}

impl<'a> Reader<'a> {
    fn new(file: &'a JobFile, range: Range<u64>) -> Self {
        let read_bytes = (range.end - range.start).clamp(1, MAX_READ_BYTES) as usize;
        Self {
            file,
            _direct: file.direct(),
            position: range.start,
            buffer: vec![0; read_bytes.next_multiple_of(ALIGNMENT) + ALIGNMENT],
            unused: 0..0,
        }
    }

    /// Goes on to `position` without reading, and gives the number of bytes that it passed.
    fn skip_to(&mut self, position: u64) -> u64 {
        let passed = position - std::mem::replace(&mut self.position, position);
        self.unused.start += passed.min(self.unused.len() as u64) as usize;
        passed
    }

    /// Continues the CRC-32C `crc` over the bytes from where the last call ended up to `end`.
    fn checksum_to(&mut self, mut crc: u32, end: u64) -> Result<u32, Error> {
        while self.position < end {
            if self.unused.is_empty() {
                self.refill()?;
            }
            let length = (end - self.position).min(self.unused.len() as u64) as usize;
            crc = crc32c_append(crc, &self.buffer[self.unused.start..][..length]);
            self.unused.start += length;
            self.position += length as u64;
            self.file.pace(Direction::Read, length);
        }
        Ok(crc)
    }

    /// It reads nothing if a signal interrupts it.
    fn refill(&mut self) -> Result<(), Error> {
        let start = self.buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        let room = start..start + self.buffer.len() - ALIGNMENT;
        let lead = (self.position % ALIGNMENT as u64) as usize;
        let position = self.position - lead as u64;
        match self.file.read_some(position, &mut self.buffer[room]) {
            Ok(read) if read > lead => self.unused = start + lead..start + read,
            Ok(_) => return Err(self.file.error(ErrorKind::Changed)),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(self.file.io_error("read back", cause)),
        }
        Ok(())
    }
}
