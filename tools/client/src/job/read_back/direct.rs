// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reading a file in order into host memory, by direct I/O where its filesystem has that.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::job::file::JobFile;
use crate::job::{Error, ErrorKind};

/// The largest block of a Linux drive or filesystem.
const ALIGNMENT: usize = 64 << 10;
const MAX_READ_BYTES: u64 = 2 << 20;

/// The file has `O_DIRECT` for as long as this lives, so nothing else may use it.
pub(super) struct DirectReader<'a> {
    file: &'a JobFile,
    position: u64,
    /// [`ALIGNMENT`] longer than a read, which starts at its first aligned address.
    buffer: Vec<u8>,
    /// The part of `buffer` that holds the bytes from `position` on.
    unused: Range<usize>,
}

impl<'a> DirectReader<'a> {
    pub(super) fn new(file: &'a JobFile, range: Range<u64>) -> Self {
        // A spool is in memory, and another thread is writing to it.
        if !file.is_spool() {
            let _ = fcntl(file, FcntlArg::F_SETFL(OFlag::O_DIRECT));
        }
        let read_bytes = (range.end - range.start).clamp(1, MAX_READ_BYTES) as usize;
        Self {
            file,
            position: range.start,
            buffer: vec![0; read_bytes.next_multiple_of(ALIGNMENT) + ALIGNMENT],
            unused: 0..0,
        }
    }

    /// Calls `visit` with the bytes from where the last call ended up to `end`, a part at a time.
    pub(super) fn read_to(&mut self, end: u64, mut visit: impl FnMut(&[u8])) -> Result<(), Error> {
        while self.position < end {
            if self.unused.is_empty() {
                self.refill()?;
            }
            let length = (end - self.position).min(self.unused.len() as u64) as usize;
            visit(&self.buffer[self.unused.start..][..length]);
            self.unused.start += length;
            self.position += length as u64;
        }
        Ok(())
    }

    fn refill(&mut self) -> Result<(), Error> {
        let start = self.buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        let room = start..start + self.buffer.len() - ALIGNMENT;
        let lead = (self.position % ALIGNMENT as u64) as usize;
        let read = loop {
            let room = &mut self.buffer[room.clone()];
            match self.file.inner().read_at(room, self.position - lead as u64) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                read => break read.map_err(|cause| self.file.io_error("read back", cause))?,
            }
        };
        if read <= lead {
            return Err(self.file.error(ErrorKind::Changed));
        }
        self.unused = start + lead..start + read;
        Ok(())
    }
}

impl Drop for DirectReader<'_> {
    fn drop(&mut self) {
        // Clearing flags does not fail.
        let _ = fcntl(self.file, FcntlArg::F_SETFL(OFlag::empty()));
    }
}
