// SPDX-License-Identifier: MIT OR Apache-2.0
//! Joining the outputs of a job's runs, whatever their lengths.
//!
//! A peer-to-peer store starts at a block. So what is left of an output after its last whole block
//! waits on the host, and the backend of the next output puts it in front of that.

use crc32c::{crc32c, crc32c_combine};
use nvme_csd_programs::CRC32C;

use super::{Buffers, stub};
use crate::backend::{Backend, Fault, Loadable, Region, Step};
use crate::io::Sink;
use crate::job::Error;

/// Keeps direct writes and those through the page cache off each other's pages.
const MIN_STORE_UNIT: usize = 4096;

pub(super) struct Output<'a> {
    sink: &'a Sink<'a>,
    /// What the output is stored in multiples of, if backends store it.
    pub(super) store_unit: Option<usize>,
    /// How much the sink has.
    position: u64,
    /// What follows that: less than a store's unit, unless there is no sink.
    pending: Vec<u8>,
}

/// What a run says that it left at the start of its backend's output buffer.
#[derive(Clone, Copy)]
pub(super) struct Emitted {
    pub(super) buffers: Buffers,
    pub(super) length: usize,
    /// A CRC-32C. It is wrong, too, if the run's state was damaged.
    pub(super) checksum: u32,
}

impl<'a> Output<'a> {
    /// There is an `alignment` if backends can store to the sink.
    pub(super) fn new(sink: &'a Sink<'a>, alignment: Option<usize>) -> Self {
        Self {
            sink,
            store_unit: alignment.map(|alignment| alignment.max(MIN_STORE_UNIT)),
            position: 0,
            pending: Vec::new(),
        }
    }

    /// Appends bytes that the host has.
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.pending.extend(bytes);
        let whole = self.whole_units(self.pending.len());
        if whole == 0 || self.sink.file().is_none() {
            return Ok(());
        }
        self.sink.write(self.position, &self.pending[..whole])?;
        self.pending.drain(..whole);
        self.position += whole as u64;
        self.sink.commit(self.position)
    }

    /// Appends bytes that a backend has. If the backend fails, this can be done again.
    pub(super) fn store(
        &mut self,
        backend: &mut dyn Backend,
        stub: &Loadable,
        emitted: Emitted,
    ) -> Result<(), Fault> {
        let Buffers {
            input,
            state,
            output,
        } = emitted.buffers;
        let joined = Region::start_of(output, self.pending.len() + emitted.length);
        let whole = self.whole_units(joined.length);
        if whole == 0 {
            return Ok(self.write(&emitted.fetch(backend)?)?);
        }
        let (bytes, to) = (&self.pending, Region::start_of(input, self.pending.len()));
        let operands = &[to, Region::start_of(state, 0), joined];
        let mut chain = Vec::new();
        if !bytes.is_empty() {
            chain.push(Step::Put(bytes, to));
            chain.push(Step::Run(stub, operands, stub::PREPEND, &[]));
        }
        let check = chain.len();
        chain.push(Step::Execute(&CRC32C, &operands[2..], [0, 0]));
        if whole < joined.length {
            chain.push(Step::Fetch(joined.part(whole..joined.length)));
        }
        let mut done = backend.run(&chain)?;
        let expected = crc32c_combine(crc32c(bytes), emitted.checksum, emitted.length);
        if done[check].result != expected.into() {
            return Err(Emitted::damage());
        }
        backend.store(joined.part(0..whole), self.sink, self.position)?;
        self.pending = done.pop().map(|last| last.data).unwrap_or_default();
        self.position += whole as u64;
        Ok(())
    }

    /// Gives the whole length, and what had no sink to go to.
    pub(super) fn finish(mut self) -> Result<(u64, Vec<u8>), Error> {
        self.store_unit = None;
        self.write(&[])?;
        Ok((self.position + self.pending.len() as u64, self.pending))
    }

    fn whole_units(&self, bytes: usize) -> usize {
        bytes - bytes % self.store_unit.unwrap_or(1)
    }
}

impl Emitted {
    pub(super) fn fetch(self, backend: &mut dyn Backend) -> Result<Vec<u8>, Fault> {
        let bytes = backend.fetch_all(Region::start_of(self.buffers.output, self.length))?;
        if crc32c(&bytes) != self.checksum {
            return Err(Self::damage());
        }
        Ok(bytes)
    }

    pub(super) fn damage() -> Fault {
        Fault::Backend("a program's state or output does not match its checksum".into())
    }
}
