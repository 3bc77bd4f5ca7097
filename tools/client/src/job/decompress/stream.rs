// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reading the source on the CPU: what starts at a boundary, and one member of any size.

use std::ops::Range;

use nvme_csd_programs::decode::{self, Decoder, Refusal};
use nvme_csd_programs::member::HEADER_BYTES;
use nvme_csd_programs::{Format, Sizes, first_zstd_header_bytes, skippable_bytes};

use super::Boundary;
use crate::io::{END_MARK_BYTES, ROUND_BYTES, Source};
use crate::job::{Error, ErrorKind, Options};

const BUFFER_BYTES: usize = 256 << 10;
/// How far a stream can go back, even on a pipe.
const REWIND_BYTES: u64 = 8 << 20;

/// What starts at a boundary.
#[derive(Clone, Copy)]
pub(super) enum Start {
    Member(Format),
    /// A skippable frame of this length.
    Skippable(u64),
}

/// A boundary that a stream has looked at.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) offset: u64,
    /// The bytes there, and zeros past the source's end.
    pub(super) head: [u8; HEADER_BYTES],
}

pub(super) struct Stream<'a> {
    pub(super) source: &'a Source,
    /// That of the first member.
    pub(super) format: Format,
    pub(super) options: &'a Options,
    input: Vec<u8>,
    /// The part of `input` that is read and not yet used.
    unused: Range<usize>,
    /// The offset of that part in the source.
    position: u64,
    output: Vec<u8>,
    decoder: Option<Decoder>,
    /// The start of what it is looking at or decoding.
    pub(super) inner: Mark,
    /// The same, or the start of the skippable and empty frames that lead up to that.
    pub(super) outer: Mark,
    /// The length of the output at `outer`.
    outer_plain: Option<u64>,
    /// A frame with no end marker was found to have ended here, and no other follows it.
    trailing_bytes_at: Option<u64>,
}

/// A member that is being decoded.
pub(super) struct Member<'s, 'a> {
    stream: &'s mut Stream<'a>,
    /// Until the member ends, when the stream gets it back for the next.
    decoder: Option<Decoder>,
    /// Whether a padded member before it shows that it is ours.
    is_ours: bool,
    decoded_bytes: u64,
    /// What ends it, once the bytes that were decoded before that have been taken.
    failure: Option<ErrorKind>,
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
    pub(super) fn new(source: &'a Source, format: Format, options: &'a Options) -> Self {
        Self {
            source,
            format,
            options,
            input: Vec::new(),
            unused: 0..0,
            position: 0,
            output: Vec::new(),
            decoder: None,
            inner: Mark::default(),
            outer: Mark::default(),
            outer_plain: None,
            trailing_bytes_at: None,
        }
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// Goes on to `at`, and says what starts there and what sizes it claims; `None` at the end.
    pub(super) fn look(&mut self, at: Boundary) -> Result<Option<(Start, Option<Sizes>)>, Error> {
        self.advance(at.packed - self.position);
        if let Some(offset) = self.trailing_bytes_at.take() {
            (self.outer.offset, self.outer.head) = (offset, Default::default());
            let format = Format::Lz4;
            self.inner = self.outer;
            return Err((self.source.file).error(ErrorKind::TrailingBytes { format, offset }));
        }
        // No more than a header, since the device may well load the rest.
        self.refill(HEADER_BYTES)?;
        self.mark(at.plain);
        let (head, format, offset) = (self.unused(), self.format, at.packed);
        // Its empty frame is passed over with the padding, so that a frame is due after both.
        let start = first_zstd_header_bytes(head).map(Start::Skippable);
        let start = start.or(Format::of(head).map(Start::Member));
        let kind = match start.or(skippable_bytes(head).map(Start::Skippable)) {
            Some(start) => return Ok(Some((start, format.sizes(head)))),
            None if head.is_empty() && !at.member_due => return Ok(None),
            None if is_cut_off_start(head, (offset > 0).then_some(format)) => ErrorKind::CutOff,
            None if offset == 0 => ErrorKind::NotCompressed,
            None if at.member_due => ErrorKind::Damaged {
                format,
                offset,
                why: "the header is invalid",
            },
            None => match self.only_zeros_follow()? {
                true => return Ok(None),
                false => ErrorKind::TrailingBytes { format, offset },
            },
        };
        Err(self.source.file.error(kind))
    }

    fn mark(&mut self, plain: u64) {
        let (mut head, length) = ([0; HEADER_BYTES], self.unused.len().min(HEADER_BYTES));
        head[..length].copy_from_slice(&self.unused()[..length]);
        let offset = self.position;
        self.inner = Mark { offset, head };
        let has_output = self.outer_plain.replace(plain) != Some(plain);
        if has_output || self.format == Format::Gzip || self.format.sizes(&head).is_some() {
            self.outer = self.inner;
        }
    }

    /// Goes to an offset that is not before [`Self::earliest`].
    pub(super) fn seek(&mut self, offset: u64) {
        (self.position, self.unused) = (offset, 0..0);
    }

    /// The same, for a boundary that has nothing to do with those before it.
    pub(super) fn resume_at(&mut self, offset: u64) {
        self.seek(offset);
        self.outer_plain = None;
    }

    /// Passes over `bytes`, which have to be there, and gives the offset after them.
    pub(super) fn skip(&mut self, bytes: u64) -> Result<u64, Error> {
        // If this length is false, the members that it passes over must still be within reach.
        if self.options.salvage && bytes > REWIND_BYTES {
            let too_long = Refusal::Unsupported("it is skippable, and too long to be trusted");
            let kind = error_kind(self.format, self.position, too_long);
            return Err(self.source.file.error(kind));
        }
        let end = self.position + bytes;
        while self.position < end {
            let step = (end - self.position).min(BUFFER_BYTES as u64);
            if self.fill(self.position..self.position + step)? < self.position + step {
                return Err(self.source.file.error(ErrorKind::CutOff));
            }
            self.advance(step);
        }
        Ok(end)
    }

    /// Begins to decode the member that it is looking at.
    pub(super) fn member(&mut self, format: Format, at: Boundary) -> Member<'_, 'a> {
        self.output.resize(BUFFER_BYTES, 0);
        let max_window = self.options.max_window_bytes;
        let decoder = self
            .decoder
            .take()
            .filter(|decoder| decoder.format() == format);
        Member {
            decoder: Some(decoder.unwrap_or_else(|| Decoder::streaming(format, max_window))),
            is_ours: at.member_due && at.packed > 0,
            decoded_bytes: 0,
            failure: None,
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

    /// The earliest offset that it can go back to.
    pub(super) fn earliest(&self) -> u64 {
        self.outer
            .offset
            .max(self.position.saturating_sub(REWIND_BYTES))
    }

    /// The end of these bytes, or of the source if that comes first. They can then be read.
    fn fill(&self, wanted: Range<u64>) -> Result<u64, Error> {
        let kept = self.earliest();
        Ok(self
            .source
            .fill(kept, wanted.end.saturating_sub(kept))?
            .min(wanted.end))
    }

    /// As much as there is of these bytes, which do not start before [`Self::earliest`].
    pub(super) fn peek(&self, wanted: Range<u64>) -> Result<Vec<u8>, Error> {
        let length = self.fill(wanted.clone())?.saturating_sub(wanted.start) as usize;
        let mut bytes = Vec::new();
        let reserved = bytes.try_reserve_exact(length);
        reserved.map_err(|cause| self.source.file.io_error("buffer", cause))?;
        bytes.resize(length, 0);
        if !bytes.is_empty() {
            self.source.file.read(wanted.start, &mut bytes)?;
        }
        Ok(bytes)
    }

    fn unused(&self) -> &[u8] {
        &self.input[self.unused.clone()]
    }

    /// Reads up to `bytes`, unless there is still enough input to tell a member's start.
    fn refill(&mut self, bytes: usize) -> Result<(), Error> {
        if self.unused.len() < HEADER_BYTES {
            let end = self.fill(self.position..self.position + bytes as u64)?;
            let length = (end - self.position) as usize;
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
    /// The next decoded bytes; `None` at the end. It fails only after it has given all that it can.
    pub(super) fn next_bytes(&mut self) -> Result<Option<&[u8]>, Error> {
        let mut length = 0;
        while length < BUFFER_BYTES
            && let Some(mut decoder) = self.decoder.take()
        {
            let stream = &mut *self.stream;
            stream.refill(BUFFER_BYTES)?;
            let input = &stream.input[stream.unused.clone()];
            match decoder.step(input, &mut stream.output[length..]) {
                Ok(advance) if !advance.is_stuck() => {
                    stream.advance(advance.read as u64);
                    length += advance.written;
                    self.decoded_bytes += advance.written as u64;
                    match advance.ended {
                        true => stream.decoder = Some(decoder),
                        false => self.decoder = Some(decoder),
                    }
                }
                stopped => match decoder.bytes_past_likely_end() {
                    Some(bytes) => stream.trailing_bytes_at = Some(stream.position - bytes),
                    None => self.failure = Some(self.explain(decoder.format(), stopped.err())?),
                },
            }
        }
        match self.failure.take_if(|_| length == 0) {
            Some(kind) => Err(self.stream.source.file.error(kind)),
            None => Ok((length > 0).then(|| &self.stream.output[..length])),
        }
    }

    /// Why the decoder stopped. With no refusal, it ran out of input.
    fn explain(&self, format: Format, refusal: Option<Refusal>) -> Result<ErrorKind, Error> {
        let (stream, offset) = (&*self.stream, self.stream.inner.offset);
        if refusal == Some(decode::INVALID) && !self.is_ours && stream.earliest() <= offset {
            let frame = stream.peek(offset..stream.position + REWIND_BYTES)?;
            if decode::needs_prefix(&frame, self.decoded_bytes, stream.options.max_window_bytes) {
                return Ok(error_kind(format, offset, decode::PREFIX));
            }
        }
        Ok(refusal.map_or(ErrorKind::CutOff, |it| error_kind(format, offset, it)))
    }
}

/// For a refusal of the member at `offset`.
pub(super) fn error_kind(format: Format, offset: u64, refusal: Refusal) -> ErrorKind {
    match refusal {
        Refusal::Damaged(why) => ErrorKind::Damaged {
            format,
            offset,
            why,
        },
        Refusal::Unsupported(why) => ErrorKind::Unsupported {
            format,
            offset,
            why,
        },
    }
}

/// Whether these last bytes of the source could have gone on to start a member or frame, of the
/// source's format if that is known.
fn is_cut_off_start(bytes: &[u8], format: Option<Format>) -> bool {
    let endings: [&[u8]; 5] = [
        b"?\x8b",
        b"?\xb5\x2f\xfd",
        b"?\x22\x4d\x18",
        b"?\x21\x4c\x18",
        b"?\x2a\x4d\x18\0\0\0\0",
    ];
    let starts = |rest: &[u8]| {
        let whole = [bytes, rest].concat();
        Format::of(&whole).is_some_and(|found| format.is_none_or(|format| format == found))
            || skippable_bytes(&whole).is_some() && format != Some(Format::Gzip)
    };
    let mut rests = endings.iter().filter_map(|it| it.get(bytes.len()..));
    bytes.is_empty() || rests.any(starts)
}
