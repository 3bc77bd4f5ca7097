// SPDX-License-Identifier: MIT OR Apache-2.0
//! Incremental decoding of gzip members, zstd frames and lz4 frames from any compressor, in bounded
//! memory.

mod lz4;
mod zstd;

use zlib_rs::{Inflate, InflateFlush, Status};

use crate::Format;

/// The `windowBits` value that selects gzip framing and a 32 KiB window in zlib.
const GZIP_WINDOW_BITS: u8 = 16 + 15;
/// The data breaks the rules of its format.
pub const INVALID: Refusal = Refusal::Damaged("the compressed data is invalid");
/// A gzip member's content does not have the CRC-32 in its trailer.
pub const BAD_CRC: Refusal = Refusal::Damaged("the CRC-32 does not match");
/// The content does not have the length that is recorded.
pub const BAD_LENGTH: Refusal = Refusal::Damaged("the length does not match");
/// For a frame that [`needs_prefix`]. Damage to a match's offset can look the same.
pub const PREFIX: Refusal = Refusal::Unsupported(
    "it refers to data before its start, so it needs the dictionary or the --patch-from file that \
     it was made with; if there was none, its data is invalid",
);
const BAD_HEADER: Refusal = Refusal::Damaged("the header is invalid");
const BAD_CHECKSUM: Refusal = Refusal::Damaged("the checksum does not match");
const DICTIONARY: Refusal = Refusal::Unsupported("it needs a dictionary");
/// A window or a block could not be allocated. Another try may succeed.
pub const NO_MEMORY: Refusal = Refusal::Unsupported("there is not enough memory");

/// Decodes consecutive members or frames of one format. Do not use it again after an error.
pub struct Decoder(Inner);

enum Inner {
    Gzip(Members),
    Zstd(zstd::Frames<'static>),
    Lz4(Box<lz4::Frames>),
}

#[derive(Default)]
struct Members {
    current: Option<Box<Inflate>>,
    /// What the next step will say, since the last one had output to give first.
    refusal: Option<Refusal>,
}

/// The progress that one step made. No progress means that it needs more input or output space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Advance {
    /// Bytes of input that the step consumed.
    pub read: usize,
    /// Bytes of output.
    pub written: usize,
    /// Whether the member or frame has ended, and passed its own checks.
    pub ended: bool,
}

/// Why a member or frame cannot be decoded, with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is not valid.
    Damaged(&'static str),
    /// It may be valid, but needs something that this decoder does not support.
    Unsupported(&'static str),
}

impl Decoder {
    /// A decoder that is at the start of a member or frame.
    pub fn new(format: Format) -> Self {
        Self(match format {
            Format::Gzip => Inner::Gzip(Members::default()),
            Format::Zstd => Inner::Zstd(zstd::Frames::default()),
            Format::Lz4 => Inner::Lz4(Box::default()),
        })
    }

    /// One that gives all the output that it can before it refuses anything. It allocates a zstd
    /// window of at most `max_window_bytes`, rounded up to a power of two, or else 128 MiB.
    pub fn streaming(format: Format, max_window_bytes: Option<u64>) -> Self {
        match format {
            Format::Zstd => Self(Inner::Zstd(zstd::Frames::streaming(max_window_bytes))),
            _ => Self::new(format),
        }
    }

    /// How many bytes it has read since the point where a frame with no end marker probably ended.
    /// If it can go no further, those are not the frame's.
    pub fn bytes_past_likely_end(&self) -> Option<u64> {
        match &self.0 {
            Inner::Lz4(frames) => frames.bytes_past_likely_end(),
            _ => None,
        }
    }

    /// The format that this decoder reads.
    pub fn format(&self) -> Format {
        match self.0 {
            Inner::Gzip(_) => Format::Gzip,
            Inner::Zstd(_) => Format::Zstd,
            Inner::Lz4(_) => Format::Lz4,
        }
    }

    /// Decodes some of `input`, which must have at least 4 bytes unless it is the end of the data.
    pub fn step(&mut self, input: &[u8], output: &mut [u8]) -> Result<Advance, Refusal> {
        match &mut self.0 {
            Inner::Gzip(members) => members.step(input, output),
            Inner::Zstd(frames) => frames.step(input, output),
            Inner::Lz4(frames) => frames.step(input, output),
        }
    }
}

impl Advance {
    /// Whether the step did nothing.
    pub fn is_stuck(self) -> bool {
        self == Self::default()
    }
}

/// Whether `bytes` start a frame of lz4's legacy format, which has no end marker.
pub(crate) fn is_open_ended(bytes: &[u8]) -> bool {
    bytes.starts_with(&lz4::LEGACY_MAGIC.to_le_bytes())
}

/// The length of the gzip header that `bytes` start with, if it is valid and something follows it.
pub fn gzip_header_bytes(bytes: &[u8]) -> Option<usize> {
    let mut decoder = Inflate::new(true, GZIP_WINDOW_BITS);
    // This stops it before the first block.
    let status = decoder.decompress(bytes, &mut [], InflateFlush::Block);
    let read = decoder.total_in() as usize;
    (status.is_ok() && read < bytes.len()).then_some(read)
}

/// The length of its content that a zstd or lz4 frame records, given its first 18 bytes.
pub fn content_bytes(head: &[u8]) -> Option<u64> {
    match Format::of(head)? {
        Format::Gzip => None,
        Format::Zstd => zstd_safe::get_frame_content_size(head).ok()?,
        Format::Lz4 => lz4::content_bytes(head),
    }
}

/// Whether a frame that was refused as [`INVALID`] after `decoded_bytes` gets further if there is
/// data before its start. A frame does not record that it was made with a raw dictionary.
pub fn needs_prefix(frame: &[u8], decoded_bytes: u64, max_window_bytes: Option<u64>) -> bool {
    match Format::of(frame) {
        Some(Format::Zstd) => zstd::with_prefix(max_window_bytes, |frames| {
            gets_past(frame, decoded_bytes, |from, to| frames.step(from, to))
        }),
        // Only a first block is likely to be the first that uses a dictionary.
        Some(Format::Lz4) if decoded_bytes == 0 => {
            let mut frames = lz4::Frames::with_prefix();
            gets_past(frame, 0, |from, to| frames.step(from, to))
        }
        _ => false,
    }
}

fn gets_past(
    mut frame: &[u8],
    mut bytes: u64,
    mut step: impl FnMut(&[u8], &mut [u8]) -> Result<Advance, Refusal>,
) -> bool {
    let mut output = vec![0; 64 << 10];
    while let Ok(advance) = step(frame, &mut output)
        && !advance.is_stuck()
    {
        match bytes.checked_sub(advance.written as u64) {
            None => return true,
            Some(_) if advance.ended => break,
            Some(left) => (frame, bytes) = (&frame[advance.read..], left),
        }
    }
    false
}

/// Whether `vec![0; bytes]` would succeed. That has no fallible form, and unlike `resize` it touches
/// no page.
fn can_allocate(bytes: usize) -> bool {
    let mut trial = Vec::<u8>::new();
    let reserved = trial.try_reserve_exact(bytes);
    // The compiler may otherwise leave out an allocation that nothing uses.
    std::hint::black_box(trial);
    reserved.is_ok()
}

impl Members {
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Result<Advance, Refusal> {
        self.refusal.map_or(Ok(()), Err)?;
        let new = || Box::new(Inflate::new(true, GZIP_WINDOW_BITS));
        let decoder = self.current.get_or_insert_with(new);
        let (read, written) = (decoder.total_in(), decoder.total_out());
        let status = decoder.decompress(input, output, InflateFlush::NoFlush);
        let advance = Advance {
            read: (decoder.total_in() - read) as usize,
            written: (decoder.total_out() - written) as usize,
            ended: status == Ok(Status::StreamEnd),
        };
        self.refusal = status.is_err().then(|| match decoder.error_message() {
            Some("incorrect data check") => BAD_CRC,
            Some("incorrect length check") => BAD_LENGTH,
            Some(message) if message.contains("header") || message.contains("method") => BAD_HEADER,
            _ => INVALID,
        });
        if advance.ended {
            self.current = None;
        }
        let refusal = self.refusal.filter(|_| advance.is_stuck());
        refusal.map_or(Ok(advance), Err)
    }
}
