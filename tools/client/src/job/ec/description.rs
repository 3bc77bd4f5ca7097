// SPDX-License-Identifier: MIT OR Apache-2.0
//! The page with which a shard describes itself.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nvme_csd_programs::parity::Scheme;

use super::layout::{BLOCK_BYTES, CHECKSUM_BYTES, Layout, PAGE_BYTES, Segmenting};

pub(super) const MAGIC: [u8; 8] = *b"CSDSHARD";
pub(super) const ID_BYTES: usize = 16;
/// Where the fields that version 2 adds are, after the longest name.
const SEGMENTING: usize = 304;
const MAX_NAME_BYTES: usize = 255;
const BODY_BYTES: usize = PAGE_BYTES - CHECKSUM_BYTES;

pub(super) type Page = [u8; PAGE_BYTES];

/// What all shards of one set say alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Identity {
    pub(super) id: [u8; ID_BYTES],
    pub(super) layout: Layout,
    /// The original's name, for which [`is_plain_name`] holds.
    pub(super) name: OsString,
}

/// Why a page is not a description that this version can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    NoMagic,
    Checksum,
    Version(u32),
    /// It is as it was written, but breaks the format in this field.
    Invalid(&'static str),
}

impl Identity {
    /// Reads a description: the set, and the shard's index in it.
    pub(super) fn parse(page: &Page) -> Result<(Self, usize), Flaw> {
        if !page.starts_with(&MAGIC) {
            return Err(Flaw::NoMagic);
        }
        if crc32c::crc32c(&page[..BODY_BYTES]) != checksum(page) {
            return Err(Flaw::Checksum);
        }
        let version = u32::from_le_bytes(field(page, 8));
        if !(1..=2).contains(&version) {
            return Err(Flaw::Version(version));
        }
        let expect = |holds: bool, what| holds.then_some(()).ok_or(Flaw::Invalid(what));
        let [matrix, k, m, index] = field(page, 12);
        expect(matrix == Scheme::Cauchy as u8, "matrix")?;
        let length = u64::from_le_bytes(field(page, 16));
        let mut layout = Layout::new(k, m, length).ok_or(Flaw::Invalid("k, m or length"))?;
        if version == 2 {
            let segmenting = Segmenting {
                compression: page[SEGMENTING],
                unit: u32::from_le_bytes(field(page, SEGMENTING + 4)),
                segments: u64::from_le_bytes(field(page, SEGMENTING + 8)),
                end: u64::from_le_bytes(field(page, SEGMENTING + 16)),
            };
            let segmented = layout.segmented(length, segmenting);
            layout = segmented.ok_or(Flaw::Invalid("compression, unit or end"))?;
        }
        let index = usize::from(index);
        expect(index < layout.shards(), "index")?;
        expect(
            u32::from_le_bytes(field(page, 24)) == BLOCK_BYTES as u32,
            "block size",
        )?;
        let name = page[48..].get(..u32::from_le_bytes(field(page, 28)) as usize);
        let name = name
            .map(OsStr::from_bytes)
            .filter(|name| is_plain_name(name));
        let identity = Self {
            id: field(page, 32),
            layout,
            name: name.ok_or(Flaw::Invalid("name"))?.to_owned(),
        };
        expect(identity.describe(index) == *page, "padding")?;
        Ok((identity, index))
    }

    /// The description of the shard with this index.
    pub(super) fn describe(&self, index: usize) -> Page {
        let shape = [
            Scheme::Cauchy as usize,
            self.layout.k(),
            self.layout.m(),
            index,
        ];
        let version = 1 + u32::from(self.layout.segmenting().is_some());
        let mut fields = [
            &MAGIC[..],
            &version.to_le_bytes(),
            &shape.map(|number| number as u8),
            &self.layout.length().to_le_bytes(),
            &(BLOCK_BYTES as u32).to_le_bytes(),
            &(self.name.len() as u32).to_le_bytes(),
            &self.id,
            self.name.as_bytes(),
        ]
        .concat();
        if let Some(segmenting) = self.layout.segmenting() {
            fields.resize(SEGMENTING, 0);
            fields.extend([segmenting.compression, 0, 0, 0]);
            fields.extend(segmenting.unit.to_le_bytes());
            fields.extend(segmenting.segments.to_le_bytes());
            fields.extend(segmenting.end.to_le_bytes());
        }
        let mut page = [0; PAGE_BYTES];
        let (body, checksum) = page.split_at_mut(BODY_BYTES);
        body[..fields.len()].copy_from_slice(&fields);
        checksum.copy_from_slice(&crc32c::crc32c(body).to_le_bytes());
        page
    }

    /// The name that encoding gives the shard with this index.
    pub(super) fn shard_name(&self, index: usize) -> OsString {
        let mut name = self.name.clone();
        name.push(format!(".{index:02}.shard"));
        name
    }
}

/// The original's name and the index, if a file has the kind of name that encoding gives.
pub(super) fn split_shard_name(file: &Path) -> Option<(&OsStr, usize)> {
    let rest = file.file_name()?.as_bytes().strip_suffix(b".shard")?;
    match *rest.split_last_chunk()?.1 {
        [b'.', tens @ b'0'..=b'9', ones @ b'0'..=b'9'] => {
            let name = OsStr::from_bytes(&rest[..rest.len() - 3]);
            Some((name, usize::from((tens - b'0') * 10 + ones - b'0')))
        }
        _ => None,
    }
}

/// A description's own checksum. Each entry of the shard's table is XORed with it, so that blocks
/// of another shard do not pass, even with their table.
pub(super) fn checksum(page: &Page) -> u32 {
    u32::from_le_bytes(field(page, BODY_BYTES))
}

/// Repair makes file names from the name in a description, so that must not lead out of a folder.
pub(super) fn is_plain_name(name: &OsStr) -> bool {
    let bytes = name.as_bytes();
    (1..=MAX_NAME_BYTES).contains(&bytes.len()) && !bytes.contains(&b'/') && !bytes.contains(&0)
}

fn field<const N: usize>(page: &Page, offset: usize) -> [u8; N] {
    std::array::from_fn(|i| page[offset + i])
}

#[cfg(test)]
mod tests;
