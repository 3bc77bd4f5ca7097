// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reading the source on the CPU: what starts at a boundary, and one member of any size.

use std::ops::Range;

use nvme_csd_programs::decode::{Decoder, Refusal};
use nvme_csd_programs::member::HEADER_BYTES;
use nvme_csd_programs::{Format, Sizes, skippable_bytes};

use super::Boundary;
use crate::io::{END_MARK_BYTES, ROUND_BYTES, Source};
use crate::job::{Error, ErrorKind};

const BUFFER_BYTES: usize = 256 << 10;

/// What starts at a boundary.
#[derive(Clone, Copy)]
pub(super) enum Start {
    Member(Format),
    /// A skippable frame of this length.
    Skippable(u64),
}

pub(super) struct Stream<'a> {
    source: &'a Source,
    /// That of the first member.
    format: Format,
    input: Vec<u8>,
    /// The part of `input` that is read and not yet used.
    unused: Range<usize>,
    /// The offset of that part in the source.
    position: u64,
    output: Vec<u8>,
    decoder: Option<Decoder>,
}

/// A member that is being decoded.
pub(super) struct Member<'s, 'a> {
    stream: &'s mut Stream<'a>,
    /// Until the member ends, when the stream gets it back for the next.
    decoder: Option<Decoder>,
    offset: u64,
}

/// The format of the first member, as far as a short look can tell.
pub(super) fn first_format(source: &Source) -> Result<Format, Error> {
    let end = source.fill(0, ROUND_BYTES)?;
    let mut position = 0;
    for _ in 0..16 {
        let head = &mut [0; HEADER_BYTES][..(end - position).min(HEADER_BYTES as u64) as usize];
        source.file.read(position, head)?;
        let ours = || {
            Format::ALL
                .into_iter()
                .find(|format| format.sizes(head).is_some())
        };
        match (Format::of(head).or_else(ours), skippable_bytes(head)) {
            (None, Some(bytes)) => position = end.min(position + bytes),
            (None, None) if position > 0 => break,
            (format, _) => return Ok(format.unwrap_or_default()),
        }
    }
    Ok(Format::Zstd)
}

impl<'a> Stream<'a> {
    pub(super) fn new(source: &'a Source, format: Format) -> Self {
        Self {
            source,
            format,
            input: Vec::new(),
            unused: 0..0,
            position: 0,
            output: Vec::new(),
            decoder: None,
        }
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// Goes on to `at`, and says what starts there and what sizes it claims; `None` at the end.
    pub(super) fn look(&mut self, at: Boundary) -> Result<Option<(Start, Option<Sizes>)>, Error> {
        self.advance(at.packed - self.position);
        // No more than a header, since the device may well load the rest.
        self.refill(HEADER_BYTES)?;
        let head = self.unused();
        let start = Format::of(head).map(Start::Member);
        let kind = match start.or(skippable_bytes(head).map(Start::Skippable)) {
            Some(start) => return Ok(Some((start, self.format.sizes(head)))),
            None if head.is_empty() && !at.member_due => return Ok(None),
            None if is_cut_off_start(head) => ErrorKind::CutOff,
            None if at.packed == 0 => ErrorKind::NotCompressed,
            None => {
                if !at.member_due && self.only_zeros_follow()? {
                    return Ok(None);
                }
                let (format, offset, why) = (self.format, at.packed, "the header is invalid");
                ErrorKind::Damaged {
                    format,
                    offset,
                    why,
                }
            }
        };
        Err(self.source.file.error(kind))
    }

    /// Passes over `bytes`, which have to be there, and gives the offset after them.
    pub(super) fn skip(&mut self, bytes: u64) -> Result<u64, Error> {
        let end = self.position + bytes;
        while self.position < end {
            let step = (end - self.position).min(BUFFER_BYTES as u64);
            if self.source.fill(self.position, step)? < self.position + step {
                return Err(self.source.file.error(ErrorKind::CutOff));
            }
            self.advance(step);
        }
        Ok(end)
    }

    /// Begins to decode the member that it is looking at.
    pub(super) fn member(&mut self, format: Format) -> Member<'_, 'a> {
        self.output.resize(BUFFER_BYTES, 0);
        let decoder = self
            .decoder
            .take()
            .filter(|decoder| decoder.format() == format);
        Member {
            decoder: Some(decoder.unwrap_or_else(|| Decoder::new(format))),
            offset: self.position,
            stream: self,
        }
    }

    /// Tapes pad a file with zeros, and gzip reads that silently. On a block device, what follows
    /// the first of them is not the file's.
    fn only_zeros_follow(&mut self) -> Result<bool, Error> {
        let mut left = if self.source.is_device() {
            END_MARK_BYTES
        } else {
            usize::MAX
        };
        while left > 0 && !self.unused.is_empty() {
            let bytes = &self.unused()[..left.min(self.unused.len())];
            if bytes.iter().any(|&byte| byte != 0) {
                return Ok(false);
            }
            left -= bytes.len();
            self.advance(bytes.len() as u64);
            self.refill(BUFFER_BYTES)?;
        }
        Ok(true)
    }

    fn unused(&self) -> &[u8] {
        &self.input[self.unused.clone()]
    }

    /// Reads up to `bytes`, unless there is still enough input to tell a member's start.
    fn refill(&mut self, bytes: usize) -> Result<(), Error> {
        if self.unused.len() < HEADER_BYTES {
            let end = self.source.fill(self.position, bytes as u64)?;
            let length = (end - self.position).min(bytes as u64) as usize;
            self.input.resize(length.max(self.input.len()), 0);
            self.source
                .file
                .read(self.position, &mut self.input[..length])?;
            self.unused = 0..length;
            self.source.meter.reach(self.position);
        }
        Ok(())
    }

    fn advance(&mut self, bytes: u64) {
        self.unused.start += bytes.min(self.unused.len() as u64) as usize;
        self.position += bytes;
    }
}

impl Member<'_, '_> {
    /// The next decoded bytes; `None` at the end.
    pub(super) fn next_bytes(&mut self) -> Result<Option<&[u8]>, Error> {
        let (stream, offset) = (&mut *self.stream, self.offset);
        let mut length = 0;
        while length < BUFFER_BYTES
            && let Some(decoder) = &mut self.decoder
        {
            stream.refill(BUFFER_BYTES)?;
            let format = decoder.format();
            let input = &stream.input[stream.unused.clone()];
            let advance = match decoder.step(input, &mut stream.output[length..]) {
                Ok(advance) if advance.is_stuck() => Err(ErrorKind::CutOff),
                Ok(advance) => Ok(advance),
                Err(Refusal::Damaged(why)) => Err(ErrorKind::Damaged {
                    format,
                    offset,
                    why,
                }),
                Err(Refusal::Unsupported(why)) => Err(ErrorKind::Unsupported {
                    format,
                    offset,
                    why,
                }),
            };
            let advance = advance.map_err(|kind| stream.source.file.error(kind))?;
            stream.advance(advance.read as u64);
            length += advance.written;
            if advance.ended {
                stream.decoder = self.decoder.take();
            }
        }
        Ok((length > 0).then(|| &stream.output[..length]))
    }
}

/// Whether these last bytes of the source could have gone on to start a member or frame.
fn is_cut_off_start(bytes: &[u8]) -> bool {
    let endings: [&[u8]; 5] = [
        b"?\x8b",
        b"?\xb5\x2f\xfd",
        b"?\x22\x4d\x18",
        b"?\x21\x4c\x18",
        b"?\x2a\x4d\x18\0\0\0\0",
    ];
    bytes.is_empty()
        || endings
            .iter()
            .filter_map(|ending| ending.get(bytes.len()..))
            .any(|rest| {
                let whole = [bytes, rest].concat();
                Format::of(&whole).is_some() || skippable_bytes(&whole).is_some()
            })
}
