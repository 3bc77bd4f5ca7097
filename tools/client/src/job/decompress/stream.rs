// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding any gzip on the CPU, in fixed memory.

use std::ops::Range;

use zlib_rs::{Inflate, InflateFlush, Status};

use super::Boundary;
use crate::job::source::Source;
use crate::job::{Error, ErrorKind};

const BUFFER_BYTES: usize = 256 << 10;
const MAGIC: [u8; 2] = [0x1f, 0x8b];
/// zlib's way to ask for gzip framing and a 32 KiB window.
const GZIP_WINDOW_BITS: u8 = 16 + 15;

pub(super) struct Stream<'a> {
    source: &'a Source,
    input: Vec<u8>,
    /// The part of `input` that is read and not yet used.
    unused: Range<usize>,
    /// The offset of that part in the source.
    position: u64,
    output: Vec<u8>,
    /// The member being decoded, and its offset.
    member: Option<(Inflate, u64)>,
    member_due: bool,
}

impl<'a> Stream<'a> {
    pub(super) fn new(source: &'a Source, from: Boundary) -> Self {
        Self {
            source,
            input: vec![0; BUFFER_BYTES],
            unused: 0..0,
            position: from.packed,
            output: vec![0; BUFFER_BYTES],
            member: None,
            member_due: from.member_due,
        }
    }

    /// The next decoded bytes, which may be none; `None` at the end.
    pub(super) fn next_piece(&mut self) -> Result<Option<&[u8]>, Error> {
        self.refill()?;
        let Some((decoder, offset)) = &mut self.member else {
            return Ok(self.start_member()?.then_some(&[]));
        };
        let (read, written) = (decoder.total_in(), decoder.total_out());
        let input = &self.input[self.unused.clone()];
        let status = decoder.decompress(input, &mut self.output, InflateFlush::NoFlush);
        let (read, written) = (decoder.total_in() - read, decoder.total_out() - written);
        match status {
            Ok(Status::StreamEnd) => self.member = None,
            Ok(_) if read > 0 || written > 0 => {}
            Ok(_) => return Err(self.source.file.error(ErrorKind::CutOff)),
            Err(_) => {
                let (offset, why) = (*offset, explain(decoder));
                return Err(self.source.file.error(ErrorKind::Damaged { offset, why }));
            }
        }
        self.consume(read as usize);
        Ok(Some(&self.output[..written as usize]))
    }

    /// Looks for errors until about `bytes` have been read and decoded in all, and keeps nothing.
    pub(super) fn try_out(&mut self, bytes: usize) -> Result<(), Error> {
        let limit = self.position + bytes as u64;
        let mut decoded = 0;
        while self.position + decoded <= limit {
            let Some(piece) = self.next_piece()? else {
                break;
            };
            decoded += piece.len() as u64;
        }
        Ok(())
    }

    /// Says whether another member follows.
    fn start_member(&mut self) -> Result<bool, Error> {
        let offset = self.position;
        let next = &self.input[self.unused.clone()];
        let kind = if next.starts_with(&MAGIC) {
            self.member = Some((Inflate::new(true, GZIP_WINDOW_BITS), offset));
            self.member_due = false;
            return Ok(true);
        } else if next == &MAGIC[..1] || (next.is_empty() && self.member_due) {
            ErrorKind::CutOff
        } else if offset == 0 {
            ErrorKind::NotGzip
        } else if !self.member_due && self.only_zeros_follow()? {
            return Ok(false);
        } else {
            let why = "the header is not gzip's";
            ErrorKind::Damaged { offset, why }
        };
        Err(self.source.file.error(kind))
    }

    /// Tapes and block devices pad a file with zeros, and gzip reads that silently.
    fn only_zeros_follow(&mut self) -> Result<bool, Error> {
        while !self.unused.is_empty() {
            if self.input[self.unused.clone()]
                .iter()
                .any(|&byte| byte != 0)
            {
                return Ok(false);
            }
            self.consume(self.unused.len());
            self.refill()?;
        }
        Ok(true)
    }

    /// Makes sure that there is enough input to tell a member's start, if the source has as much.
    fn refill(&mut self) -> Result<(), Error> {
        if self.unused.len() < MAGIC.len() {
            let length = (self.source.size() - self.position).min(BUFFER_BYTES as u64) as usize;
            let file = &self.source.file;
            file.read(self.position, &mut self.input[..length])?;
            self.unused = 0..length;
        }
        Ok(())
    }

    fn consume(&mut self, bytes: usize) {
        self.unused.start += bytes;
        self.position += bytes as u64;
    }
}

fn explain(decoder: &Inflate) -> &'static str {
    match decoder.error_message() {
        Some("incorrect data check") => "the CRC-32 does not match",
        Some("incorrect length check") => "the length does not match",
        Some(message) if message.contains("header") || message.contains("method") => {
            "the header is invalid"
        }
        _ => "the compressed data is invalid",
    }
}
