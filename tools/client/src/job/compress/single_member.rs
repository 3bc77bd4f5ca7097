// SPDX-License-Identifier: MIT OR Apache-2.0
//! Compressing a file to one gzip member.
//!
//! Each chunk is compressed to members as usual, and deflate-join checks those and turns them into
//! a part of one deflate stream that ends on a padding unit. So the chunks still run in parallel,
//! and their stores are still aligned. The host combines their CRCs, and writes the trailer.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use nvme_csd_programs::member::{TRAILER_BYTES, crc32_combine};
use nvme_csd_programs::{CRC32, DEFLATE, DEFLATE_JOIN, ENDS_STREAM, Failure, JOIN_CRC_BYTES};

use super::{Compress, Compression, PACKED, PLAIN, with_accepted_unit};
use crate::backend::{Backend, Fault, Region, Step};
use crate::io::{Sink, Source};
use crate::job::Error;
use crate::pipeline::{Chunk, Cut, Job, Pipeline, Ticket};

const HEADER: usize = 2;

/// The CRC-32 of any bytes that end with their own CRC-32.
const CRC_RESIDUE: u64 = 0x2144_df1c;
/// The header's flag for a name, and its value for the operating system.
const FNAME: u8 = 8;
const UNIX: u8 = 3;

pub(super) struct SingleMember<'a> {
    members: Compress<'a>,
    /// With zeros after it up to a dword, which is what a transfer takes.
    header: Vec<u8>,
    header_bytes: usize,
}

/// What the chunks so far have made.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    /// The length of their output.
    position: u64,
    /// The CRC-32 of their input, and its length modulo 2^32.
    crc: u32,
    input_bytes: u32,
}

impl<'a> SingleMember<'a> {
    pub(super) fn new(members: Compress<'a>, source: &Source) -> Self {
        let mut header = header(members.how, source);
        let header_bytes = header.len();
        header.resize(header_bytes.next_multiple_of(4), 0);
        Self {
            members,
            header,
            header_bytes,
        }
    }

    /// Gives the length of the member.
    pub(super) fn write(
        &self,
        pipeline: &mut Pipeline<'_>,
        (source, sink): (&Source, &Sink<'_>),
        cut: Cut,
    ) -> Result<u64, Error> {
        let end = pipeline.stream(self, (source, sink), cut, Cursor::default(), |_| Ok(()))?;
        let trailer = [end.crc, end.input_bytes].map(u32::to_le_bytes);
        sink.write(end.position, trailer.as_flattened())?;
        Ok(end.position + TRAILER_BYTES as u64)
    }

    /// Makes and checks the chunk's part of the member. Gives that, and the CRC-32 of the chunk.
    fn pack(
        &self,
        backend: &mut dyn Backend,
        chunk: Chunk<'_>,
        pad_unit: usize,
    ) -> Result<(Region, u32), Fault> {
        let room = self.members.bound(chunk.length, pad_unit) + self.header.len();
        let room = Region::start_of(PACKED, room);
        let header = Region::start_of(HEADER, self.header.len());
        let plain = Region::start_of(PLAIN, chunk.length);
        let operands = [plain, room, header.part(0..self.header_bytes)];
        let cparams = self.members.cparams(chunk, pad_unit);
        let join = [u64::from(chunk.is_last) * ENDS_STREAM, cparams[1]];

        let is_first = chunk.position == 0;
        let mut chain = Vec::from_iter(is_first.then_some(Step::Put(&self.header, header)));
        chain.extend([
            chunk.load(PLAIN),
            Step::Execute(&DEFLATE, &operands[..2], cparams),
            Step::Execute(&DEFLATE_JOIN, &operands[..2 + usize::from(is_first)], join),
        ]);
        let result = backend.run(&chain)?[chain.len() - 1].result;
        let (length, crc) = (result as u32 as usize, result >> 32);
        if !(1..=room.length - JOIN_CRC_BYTES).contains(&length) {
            let why = format!("{} gave a wrong length, {length}", DEFLATE_JOIN.name);
            return Err(Fault::Backend(why));
        }
        // Only a separate run shows what the buffer now holds. It confirms the whole result as well.
        let written = [room.part(0..length + JOIN_CRC_BYTES)];
        if backend.run(&[Step::Execute(&CRC32, &written, [crc, 0])])?[0].result != CRC_RESIDUE {
            return Err(Fault::Program(&DEFLATE_JOIN, Failure::Difference));
        }
        Ok((room.part(0..length), crc as u32))
    }
}

impl Job for SingleMember<'_> {
    type Cursor = Cursor;

    fn buffers(&self, chunk_bytes: usize) -> Vec<usize> {
        let mut buffers = self.members.buffers(chunk_bytes);
        buffers[PACKED] += self.header.len();
        buffers.push(self.header.len());
        buffers
    }

    fn process(
        &self,
        backend: &mut dyn Backend,
        chunk: Chunk<'_>,
        ticket: &mut Ticket<'_, Cursor>,
    ) -> Result<(), Fault> {
        let pad_unit = self.members.pad_unit_of(chunk);
        let (part, crc) = with_accepted_unit(pad_unit, |unit| self.pack(backend, chunk, unit))?;
        let before = ticket.receive()?;
        chunk.store(backend, part, before.position)?;
        // Not sooner: if the store fails, another backend may make a longer part.
        let after = Cursor {
            position: before.position + part.length as u64,
            crc: crc32_combine(before.crc, crc, chunk.length),
            input_bytes: before.input_bytes.wrapping_add(chunk.length as u32),
        };
        ticket.pass(after).map(drop)
    }

    fn output_bytes(&self, cursor: Cursor) -> u64 {
        cursor.position
    }
}

/// The header that gzip would write. A time that does not fit its field is left out.
fn header(how: &Compression, source: &Source) -> Vec<u8> {
    let is_described = how.name_and_time && source.metadata.is_file();
    let time = u32::try_from(source.metadata.mtime()).ok();
    let time = time.filter(|_| is_described).unwrap_or(0);
    let name = source.file.name().file_name();
    let name = name.filter(|_| is_described && source.file.is_private());
    let level_hint = match how.level {
        1 => 4,
        9 => 2,
        _ => 0,
    };
    let mut header = vec![0x1f, 0x8b, 8, name.map_or(0, |_| FNAME)];
    header.extend(time.to_le_bytes());
    header.extend([level_hint, UNIX]);
    header.extend(name.map_or(Vec::new(), |name| [name.as_bytes(), &[0]].concat()));
    header
}
