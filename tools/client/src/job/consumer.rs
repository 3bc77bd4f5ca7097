// SPDX-License-Identifier: MIT OR Apache-2.0
//! Working on decoded data where it lies, in the buffer of the backend that decoded it.

use std::ops::Range;

use parking_lot::Mutex;

use super::{Options, Reason};
use crate::backend::{Backend, Fault, Region};
use crate::report::Summary;

/// The buffer that a chunk is decoded from.
pub(super) const PACKED: usize = 0;
/// The buffer that it is decoded to.
pub(super) const PLAIN: usize = 1;
/// The first of a consumer's own buffers.
pub(super) const OWN_BUFFERS: usize = 2;

/// The host may work on this much of a record that spans chunks, and the path is still the device's.
const MAX_SHORT_RECORD_BYTES: usize = 1 << 20;

/// What takes a source's content one chunk at a time, in place of a destination.
pub(super) trait Consumer: Sync {
    /// The sizes of its own buffers, for chunks of at most this many bytes.
    fn buffers(&self, _chunk_bytes: usize) -> Vec<usize> {
        Vec::new()
    }

    /// Where in its buffer the chunk at `position` should start. It is less than a dword.
    fn skip(&self, _position: u64) -> usize {
        0
    }

    /// Whether it needs the member that starts at `position`, or the rest of that member.
    fn wants(&self, _position: u64) -> bool {
        true
    }

    /// Works on a chunk, while others are in flight. After a fault it may be given bytes that it
    /// has taken before, in chunks that are cut elsewhere.
    fn take(&self, backend: &mut dyn Backend, input: Input<'_>) -> Result<(), Fault>;
}

/// One chunk of the content.
pub(super) struct Input<'a> {
    pub(super) bytes: Region,
    /// Where it starts in the content. That is certain only after [`Self::wait_for_earlier`].
    pub(super) position: u64,
    wait: &'a mut dyn FnMut() -> Result<(), Fault>,
}

/// Has `consumer` take the chunk at this position of the content. `wait` must wait for the earlier ones.
pub(super) fn give(
    consumer: &dyn Consumer,
    backend: &mut dyn Backend,
    (bytes, position): (Region, u64),
    mut wait: impl FnMut() -> Result<(), Fault>,
) -> Result<(), Fault> {
    if bytes.length > 0 {
        let wait = &mut wait;
        consumer.take(
            backend,
            Input {
                bytes,
                position,
                wait,
            },
        )?;
    }
    wait()
}

impl Input<'_> {
    pub(super) fn end(&self) -> u64 {
        self.position + self.bytes.length as u64
    }

    /// Waits until all the content before it has been taken. A fault must be returned.
    pub(super) fn wait_for_earlier(&mut self) -> Result<(), Fault> {
        (self.wait)()
    }

    /// The region that holds these bytes of the content.
    pub(super) fn part(&self, bytes: Range<u64>) -> Region {
        let offset = |position| (position - self.position) as usize;
        self.bytes.part(offset(bytes.start)..offset(bytes.end))
    }

    /// Brings them to the host.
    pub(super) fn fetch(
        &self,
        backend: &mut dyn Backend,
        bytes: Range<u64>,
    ) -> Result<Vec<u8>, Fault> {
        backend.fetch_all(self.part(bytes))
    }
}

/// Keeps the report true when the host has to work on a long record itself.
pub(super) struct LongRecords<'a> {
    options: &'a Options,
    first: Mutex<Option<Reason>>,
}

impl<'a> LongRecords<'a> {
    pub(super) fn new(options: &'a Options) -> Self {
        let first = Mutex::default();
        Self { options, first }
    }

    /// Fails if the host may not work on so many bytes of the record that holds byte `offset`.
    pub(super) fn allow(
        &self,
        backend: &dyn Backend,
        offset: u64,
        bytes: usize,
    ) -> Result<(), Fault> {
        if backend.node().is_some() && bytes > MAX_SHORT_RECORD_BYTES {
            let reason = Reason::LongRecord { offset };
            if self.options.rules_out(&reason) {
                return Err(Fault::Path(reason));
            }
            self.first.lock().get_or_insert(reason);
        }
        Ok(())
    }

    pub(super) fn record(&self, summary: &mut Summary) {
        if let Some(reason) = self.first.lock().take() {
            reason.record(&mut summary.reason);
        }
    }
}
