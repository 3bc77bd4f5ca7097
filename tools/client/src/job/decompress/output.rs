// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where decoded data goes: to a destination, or to a consumer that works on it.

use super::MAX_PLAIN_BYTES;
use crate::backend::{Backend, CpuBackend, DWORD, Fault, Region, Step};
use crate::io::{JobFile, Sink};
use crate::job::Error;
use crate::job::consumer::{self, Consumer, PLAIN};

#[derive(Clone, Copy)]
pub(super) enum Output<'a> {
    /// It takes chunks in any order, and takes one again if the first was wrong.
    Sink(&'a Sink<'a>),
    Consumer(&'a dyn Consumer),
}

/// What the CPU's decoder gives. A consumer gets it in whole chunks, however short the members are.
#[derive(Default)]
pub(super) struct Pending {
    position: u64,
    length: usize,
    cpu: Option<CpuBackend>,
}

impl Output<'_> {
    /// All the buffers for a chunk of these lengths.
    pub(super) fn buffers(self, packed: usize, plain: usize) -> Vec<usize> {
        match self {
            Self::Sink(_) => vec![packed, plain],
            Self::Consumer(it) => [vec![packed, DWORD + plain], it.buffers(plain)].concat(),
        }
    }

    /// Where in its buffer a chunk should start, so that it can be stored from there.
    pub(super) fn skip(self, position: u64) -> usize {
        match self {
            Self::Sink(_) => position as usize % DWORD,
            Self::Consumer(it) => it.skip(position),
        }
    }

    /// See [`Consumer::wants`].
    pub(super) fn wants(self, position: u64) -> bool {
        match self {
            Self::Sink(_) => true,
            Self::Consumer(it) => it.wants(position),
        }
    }

    /// Whether it is a file, in which anything can still be written again.
    pub(super) fn is_rewritable(self) -> bool {
        matches!(self, Self::Sink(sink) if !sink.is_pipe())
    }

    /// Whether it takes memory until [`Self::commit`].
    pub(super) fn is_spooled(self) -> bool {
        matches!(self, Self::Sink(sink) if sink.is_pipe())
    }

    /// Says that all before `end` is final.
    pub(super) fn commit(self, end: u64) -> Result<(), Error> {
        match self {
            Self::Sink(sink) => sink.commit(end),
            Self::Consumer(_) => Ok(()),
        }
    }

    /// Takes the next chunk, which was decoded with [`Self::skip`].
    pub(super) fn take(
        self,
        backend: &mut dyn Backend,
        position: u64,
        length: usize,
    ) -> Result<(), Fault> {
        let skip = self.skip(position);
        let bytes = Region::start_of(PLAIN, 0).part(skip..skip + length);
        match self {
            Self::Sink(sink) => backend.store_unaligned(bytes, sink, position),
            Self::Consumer(it) => consumer::give(it, backend, (bytes, position), || Ok(())),
        }
    }
}

impl Pending {
    /// Takes the next bytes of the content of `source`. There are fewer than a chunk's.
    pub(super) fn write(
        &mut self,
        (source, output): (&JobFile, Output<'_>),
        position: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        if let Output::Sink(sink) = output {
            sink.write(position, bytes)?;
            return sink.commit(position + bytes.len() as u64);
        }
        if self.length + bytes.len() > MAX_PLAIN_BYTES {
            self.flush((source, output))?;
        }
        self.position = position - self.length as u64;
        let start = output.skip(self.position) + self.length;
        let to = Region::start_of(PLAIN, 0).part(start..start + bytes.len());
        self.length += bytes.len();
        let buffers = || CpuBackend::with_buffers(&output.buffers(0, MAX_PLAIN_BYTES));
        let cpu = self.cpu.get_or_insert_with(buffers);
        let done = cpu.run(&[Step::Put(bytes, to)]);
        done.map(drop).map_err(|fault| fault.on_the_cpu(source))
    }

    pub(super) fn flush(&mut self, (source, output): (&JobFile, Output<'_>)) -> Result<(), Error> {
        let (Some(cpu), length @ 1..) = (&mut self.cpu, std::mem::take(&mut self.length)) else {
            return Ok(());
        };
        let taken = output.take(cpu, self.position, length);
        taken.map_err(|fault| fault.on_the_cpu(source))
    }
}
