// SPDX-License-Identifier: MIT OR Apache-2.0
//! Lists of checksums, in the formats of `sha256sum`.
//!
//! A line that starts with a backslash has escapes in its name.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::Algo;
use crate::pairs::DASH;

/// More than the longest path takes, escaped. It bounds the memory for a file that is no list.
const MAX_LINE_BYTES: u64 = 16 << 10;
/// Each byte that is escaped, and what follows the backslash.
const ESCAPES: [(u8, u8); 3] = [(b'\\', b'\\'), (b'\n', b'n'), (b'\r', b'r')];

/// The lines of a list, without their ends or a byte-order mark.
pub(super) struct Lines(BufReader<File>);

/// One line of a list.
pub(super) struct Entry<'a> {
    pub(super) algo: Algo,
    pub(super) digest: &'a str,
    pub(super) file: PathBuf,
}

impl Lines {
    pub(super) fn open(name: &Path) -> io::Result<Self> {
        let file = match name == DASH {
            true => io::stdin().as_fd().try_clone_to_owned()?.into(),
            false => File::open(name)?,
        };
        Ok(Self(BufReader::new(file)))
    }

    fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        match (&mut self.0)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)? as u64
        {
            0 => return Ok(None),
            MAX_LINE_BYTES => return Err(io::Error::other("a line is too long for a checksum")),
            _ => {}
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        Ok(Some(
            line.strip_suffix(b"\r")
                .unwrap_or(line)
                .trim_ascii_start()
                .to_vec(),
        ))
    }
}

impl Iterator for Lines {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

impl<'a> Entry<'a> {
    /// Takes `DIGEST  FILE`, `DIGEST *FILE`, `DIGEST FILE` and `SHA256 (FILE) = DIGEST`.
    pub(super) fn parse(line: &'a [u8]) -> Option<Self> {
        let unmarked = line.strip_prefix(br"\");
        let line = unmarked.unwrap_or(line);
        let (digest, name) = match line.strip_prefix(b"SHA256 (") {
            Some(rest) => {
                let (name, digest) = rest.split_last_chunk::<64>()?;
                (&digest[..], name.strip_suffix(b") = ")?)
            }
            None => match line.split_at(line.iter().position(u8::is_ascii_whitespace)?) {
                (digest, [_, b' ' | b'*', name @ ..] | [_, name @ ..]) => (digest, name),
                _ => return None,
            },
        };
        let algo = match digest.len() {
            _ if name.is_empty() || !digest.iter().all(u8::is_ascii_hexdigit) => return None,
            64 => Algo::Sha256,
            8 => Algo::Crc32c,
            _ => return None,
        };
        let name = unmarked.map_or(Some(name.to_vec()), |_| unescape(name))?;
        Some(Self {
            algo,
            digest: str::from_utf8(digest).ok()?,
            file: OsString::from_vec(name).into(),
        })
    }
}

pub(super) fn line(digest: &str, file: &Path) -> Vec<u8> {
    let (mark, name) = escape(file);
    [mark, digest.as_bytes(), b"  ", &name].concat()
}

/// What `-c` prints for a file.
pub(super) fn verdict(file: &Path, verdict: &str) -> Vec<u8> {
    let (mark, name) = escape(file);
    [mark, &name, b": ", verdict.as_bytes()].concat()
}

/// Gives what the line must start with, and the name.
fn escape(file: &Path) -> (&'static [u8], Vec<u8>) {
    let (name, mut escaped) = (file.as_os_str().as_bytes(), Vec::new());
    for &byte in name {
        match ESCAPES.iter().find(|&&(plain, _)| plain == byte) {
            Some(&(_, letter)) => escaped.extend([b'\\', letter]),
            None => escaped.push(byte),
        }
    }
    (if escaped == name { b"" } else { br"\" }, escaped)
}

fn unescape(escaped: &[u8]) -> Option<Vec<u8>> {
    let (mut bytes, mut name) = (escaped.iter(), Vec::new());
    while let Some(&byte) = bytes.next() {
        name.push(match byte {
            b'\\' => {
                let next = bytes.next()?;
                ESCAPES.iter().find(|(_, letter)| letter == next)?.0
            }
            _ => byte,
        });
    }
    Some(name)
}
