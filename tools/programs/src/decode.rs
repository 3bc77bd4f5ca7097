// SPDX-License-Identifier: MIT OR Apache-2.0
//! Incremental decoding of gzip members, zstd frames and lz4 frames from any compressor, in bounded
//! memory.

mod lz4;

use zlib_rs::{Inflate, InflateFlush, Status};
use zstd_safe::{DCtx, InBuffer, OutBuffer};

use crate::Format;

/// The `windowBits` value that selects gzip framing and a 32 KiB window in zlib.
const GZIP_WINDOW_BITS: u8 = 16 + 15;
const INVALID: Refusal = Refusal::Damaged("the compressed data is invalid");
const BAD_HEADER: Refusal = Refusal::Damaged("the header is invalid");
const BAD_CHECKSUM: Refusal = Refusal::Damaged("the checksum does not match");
const BAD_LENGTH: Refusal = Refusal::Damaged("the length does not match");
const DICTIONARY: Refusal = Refusal::Unsupported("it needs a dictionary");

/// Decodes consecutive members or frames of one format. Do not use it again after an error.
pub struct Decoder(Inner);

enum Inner {
    Gzip(Option<Box<Inflate>>),
    /// The library's own limit on the window, 128 MiB, bounds its memory.
    Zstd(DCtx<'static>),
    Lz4(Box<lz4::Frames>),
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
            Format::Gzip => Inner::Gzip(None),
            Format::Zstd => Inner::Zstd(DCtx::create()),
            Format::Lz4 => Inner::Lz4(Box::default()),
        })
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
            Inner::Gzip(member) => gzip(member, input, output),
            Inner::Zstd(context) => zstd(context, input, output),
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

fn gzip(
    member: &mut Option<Box<Inflate>>,
    input: &[u8],
    output: &mut [u8],
) -> Result<Advance, Refusal> {
    let decoder = member.get_or_insert_with(|| Box::new(Inflate::new(true, GZIP_WINDOW_BITS)));
    let (read, written) = (decoder.total_in(), decoder.total_out());
    let status = decoder.decompress(input, output, InflateFlush::NoFlush);
    let status = status.map_err(|_| match decoder.error_message() {
        Some("incorrect data check") => Refusal::Damaged("the CRC-32 does not match"),
        Some("incorrect length check") => BAD_LENGTH,
        Some(message) if message.contains("header") || message.contains("method") => BAD_HEADER,
        _ => INVALID,
    })?;
    let advance = Advance {
        read: (decoder.total_in() - read) as usize,
        written: (decoder.total_out() - written) as usize,
        ended: status == Status::StreamEnd,
    };
    if advance.ended {
        *member = None;
    }
    Ok(advance)
}

fn zstd(context: &mut DCtx<'_>, input: &[u8], output: &mut [u8]) -> Result<Advance, Refusal> {
    let (mut input, mut output) = (InBuffer::around(input), OutBuffer::around(output));
    let wanted = context.decompress_stream(&mut output, &mut input);
    let wanted = wanted.map_err(|code| match zstd_safe::get_error_name(code) {
        name if name.contains("too much memory") => Refusal::Unsupported(
            "it needs a window of more than 128 MiB; if you trust it, use zstd -d --long=31",
        ),
        name if name.contains("Dictionary") => DICTIONARY,
        name if name.contains("checksum") => BAD_CHECKSUM,
        _ => INVALID,
    })?;
    Ok(Advance {
        read: input.pos(),
        written: output.pos(),
        ended: wanted == 0,
    })
}
