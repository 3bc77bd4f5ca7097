// SPDX-License-Identifier: MIT OR Apache-2.0
//! What the start of a source says about it (RFC 1952).

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A header with no optional field.
pub const FIXED_BYTES: usize = 10;
/// Most headers are shorter than the first, and the longest extra field fits in the second.
const READS: [u64; 2] = [512, 128 << 10];

const FHCRC: u8 = 2;
const FEXTRA: u8 = 4;
const FNAME: u8 = 8;
const FCOMMENT: u8 = 16;

pub enum Start {
    Gzip(Header),
    /// A format that gzip reads and this program does not, by its name.
    Unsupported(&'static str),
    Other,
}

/// If the header is cut off or invalid, this is the default, and the job says what is wrong.
#[derive(Default)]
pub struct Header {
    pub bytes: usize,
    /// Seconds since 1970.
    pub time: Option<u32>,
    /// Without any folders, so that a file cannot choose where its content goes.
    pub name: Option<PathBuf>,
}

impl Start {
    /// Also gives the bytes that it has read.
    pub fn read(mut source: impl Read) -> io::Result<(Self, Vec<u8>)> {
        let mut bytes = Vec::new();
        for length in READS {
            (&mut source).take(length).read_to_end(&mut bytes)?;
            let start = match bytes[..] {
                [0x1f, 0x8b, ..] => match Header::parse(&bytes) {
                    Some(header) => Self::Gzip(header),
                    None => continue,
                },
                [0x1f, 0x9d, ..] => Self::Unsupported("compress (.Z)"),
                [0x1f, 0x1e, ..] => Self::Unsupported("pack"),
                [0x1f, 0xa0, ..] => Self::Unsupported("lzh"),
                [b'P', b'K', 3, 4, ..] => Self::Unsupported("zip"),
                _ => Self::Other,
            };
            return Ok((start, bytes));
        }
        Ok((Self::Gzip(Header::default()), bytes))
    }
}

impl Header {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[_, _, _, flags, t0, t1, t2, t3, _, _], mut rest) =
            bytes.split_first_chunk::<FIXED_BYTES>()?;
        if flags & FEXTRA != 0 {
            let (length, field) = rest.split_first_chunk()?;
            rest = field.get(u16::from_le_bytes(*length).into()..)?;
        }
        let mut texts = [&[][..]; 2];
        for (text, flag) in texts.iter_mut().zip([FNAME, FCOMMENT]) {
            if flags & flag != 0 {
                let end = rest.iter().position(|&byte| byte == 0)?;
                (*text, rest) = (&rest[..end], &rest[end + 1..]);
            }
        }
        Some(Self {
            bytes: bytes.len() - rest.len() + if flags & FHCRC != 0 { 2 } else { 0 },
            time: Some(u32::from_le_bytes([t0, t1, t2, t3])).filter(|&time| time != 0),
            name: Path::new(OsStr::from_bytes(texts[0]))
                .file_name()
                .map(Into::into),
        })
    }
}
