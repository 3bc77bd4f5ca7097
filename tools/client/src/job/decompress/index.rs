// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finding the members that hold a range of the content, without decoding any.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::PathBuf;

use nvme_csd_programs::member::{HEADER_BYTES, TRAILER_BYTES};
use nvme_csd_programs::{Format, Sizes, frame_content_bytes, frame_offset, skippable_bytes};

use super::{Boundary, MAX_PACKED_BYTES};
use crate::io::{JobFile, Source};
use crate::job::{Error, ErrorKind, seek_table};

/// The members to decode.
pub(super) struct Span {
    range: Range<u64>,
    /// The first boundary with the greatest offset in the content that is not past the range's start.
    pub(super) start: Boundary,
    /// The first boundary that is not before the range's end, if that is known.
    pub(super) end: Option<Boundary>,
    /// The file that says so, and what to call that part of it.
    index: (PathBuf, &'static str),
}

/// A stream has no index, so it is decoded from its start.
pub(super) fn locate(source: &Source, format: Format, range: &Range<u64>) -> Result<Span, Error> {
    let empty = |what| Span {
        range: range.clone(),
        start: Boundary::START,
        end: None,
        index: (source.file.name().into(), what),
    };
    if source.is_pipe() {
        return Ok(empty(""));
    }
    let indexed = match format {
        Format::Zstd => empty("its seek table").by_seek_table(source)?,
        Format::Gzip => empty("this index").by_gzi(source)?,
        Format::Lz4 => None,
    };
    let Some(span) = indexed else {
        return empty("a member's header").by_headers(source, format);
    };
    let head = read(whole(source), span.start.packed)?;
    match Format::of(&head).is_some() || skippable_bytes(&head).is_some() {
        true => Ok(span),
        false => Err(span.mismatch()),
    }
}

impl Span {
    /// Gives the offset in the content at which decoding stopped, unless that shows the index to be false.
    pub(super) fn confirm(&self, reached: Boundary) -> Result<u64, Error> {
        let agrees = |end: Boundary| match reached.packed < end.packed {
            true => (self.range.end..=end.plain).contains(&reached.plain),
            false => (reached.packed, reached.plain) == (end.packed, end.plain),
        };
        // Nothing was decoded for a range that is empty, or that only empty members follow.
        match self.range.is_empty() || self.end.is_none_or(agrees) {
            true => Ok(reached.plain),
            false => Err(self.mismatch()),
        }
    }

    fn mismatch(&self) -> Error {
        let (file, what) = &self.index;
        let why = format!(
            "{what} does not match the compressed data; without --offset and --length it is not used"
        );
        ErrorKind::Input(why).at(file)
    }

    /// Takes the next boundary of the file.
    fn add(&mut self, at: Boundary) {
        if (self.start.plain + 1..=self.range.start).contains(&at.plain) {
            self.start = at;
        }
        if at.plain >= self.range.end {
            self.end.get_or_insert(at);
        }
    }

    /// `None` unless the source ends with a table that covers all of it. One that was joined to
    /// another file does not.
    fn by_seek_table(mut self, source: &Source) -> Result<Option<Self>, Error> {
        let mut at = Boundary::START;
        let table_at = seek_table::read(source, |frame| {
            at = at.after(frame.packed, frame.plain, false);
            self.add(at);
        })?;
        Ok((table_at == Some(at.packed)).then_some(self))
    }

    /// `bgzip -i` writes a count, and then both offsets of each block but the first.
    fn by_gzi(mut self, source: &Source) -> Result<Option<Self>, Error> {
        if !source.file.is_private() || bgzf_bytes(&read(whole(source), 0)?).is_none() {
            return Ok(None);
        }
        self.index.0.as_mut_os_string().push(".gzi");
        let mut index = match File::open(&self.index.0) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => BufReader::new(file.map_err(|e| ErrorKind::io("open", e).at(&self.index.0))?),
        };
        let mut word = |span: &Self| {
            let mut bytes = [0; 8];
            match index.read_exact(&mut bytes) {
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(span.mismatch()),
                Err(cause) => Err(ErrorKind::io("read", cause).at(&span.index.0)),
                Ok(()) => Ok(u64::from_le_bytes(bytes)),
            }
        };
        let mut at = Boundary::START;
        for _ in 0..word(&self)? {
            let (packed, plain) = (word(&self)?, word(&self)?);
            let growth = plain
                .checked_sub(at.plain)
                .and_then(|it| u32::try_from(it).ok());
            if !(at.packed..source.size()).contains(&packed) || growth.is_none() {
                return Err(self.mismatch());
            }
            (at.packed, at.plain) = (packed, plain);
            self.add(at);
        }
        Ok(Some(self))
    }

    /// Goes from member to member for as long as each says how long it is.
    fn by_headers(mut self, source: &Source, format: Format) -> Result<Self, Error> {
        let (mut at, is_open) = (Boundary::START, self.range.end == u64::MAX);
        while self.end.is_none()
            && !(is_open && at.plain >= self.range.start)
            && let Some(sizes) = sizes_at(whole(source), format, at.packed)?
        {
            at = at.after(sizes.member_bytes, sizes.input_bytes, sizes.padded);
            self.add(at);
        }
        Ok(self)
    }
}

/// A file, and how much of it counts.
type Prefix<'a> = (&'a JobFile, u64);

fn whole(source: &Source) -> Prefix<'_> {
    (&source.file, source.size())
}

/// The sizes of a BGZF block, or of a member of ours. A wrong length of content would shift all that
/// follows, so a member of ours counts only if its two records of that agree.
pub(super) fn sizes_at(
    source: Prefix<'_>,
    format: Format,
    offset: u64,
) -> Result<Option<Sizes>, Error> {
    let head = read(source, offset)?;
    let ours = format.sizes(&head);
    let member_bytes = ours.map(|it| it.member_bytes).or(bgzf_bytes(&head));
    let fits = |&bytes: &u32| {
        (HEADER_BYTES + TRAILER_BYTES / 2) as u32 <= bytes && offset + u64::from(bytes) <= source.1
    };
    let Some(member_bytes) = member_bytes.filter(fits) else {
        return Ok(None);
    };
    let content = match frame_offset(&head) {
        Some(frame) => frame_content_bytes(&read(source, offset + frame)?),
        None => read(source, offset + u64::from(member_bytes) - 4)?
            .first_chunk()
            .map(|&bytes| u32::from_le_bytes(bytes).into()),
    };
    Ok(match ours {
        Some(ours) => (content == Some(ours.input_bytes.into())).then_some(ours),
        None => content
            .filter(|&bytes| bytes <= 1 << 16)
            .map(|bytes| Sizes {
                member_bytes,
                input_bytes: bytes as u32,
                padded: false,
            }),
    })
}

/// The sizes of a zstd frame that has no padding, from its header and those of its blocks.
pub(super) fn bare_frame_at(source: Prefix<'_>, offset: u64) -> Result<Option<Sizes>, Error> {
    const RLE: u32 = 1;
    let head = read(source, offset)?;
    let (Some(content), Some(&flags)) = (frame_content_bytes(&head), head.get(4)) else {
        return Ok(None);
    };
    let is_single_segment = u64::from(flags >> 5 & 1);
    let size_bytes = [is_single_segment, 2, 4, 8][usize::from(flags >> 6)];
    let mut length =
        5 + (1 - is_single_segment) + [0, 1, 2, 4][usize::from(flags & 3)] + size_bytes;
    while length <= MAX_PACKED_BYTES as u64
        && let [a, b, c, ..] = read(source, offset + length)?[..]
    {
        let block = u32::from_le_bytes([a, b, c, 0]);
        length += 3 + if block >> 1 & 3 == RLE {
            1
        } else {
            u64::from(block >> 3)
        };
        if block & 1 == 1 {
            length += 4 * u64::from(flags >> 2 & 1);
            let input_bytes = content
                .try_into()
                .ok()
                .filter(|_| offset + length <= source.1);
            let member_bytes = length as u32;
            return Ok(input_bytes.map(|input_bytes| Sizes {
                member_bytes,
                input_bytes,
                padded: false,
            }));
        }
    }
    Ok(None)
}

/// The length of the BGZF block with this header.
fn bgzf_bytes(head: &[u8]) -> Option<u32> {
    match *head.first_chunk::<18>()? {
        [0x1f, 0x8b, 8, 4, .., 6, 0, b'B', b'C', 2, 0, low, high] => {
            Some(u32::from(u16::from_le_bytes([low, high])) + 1)
        }
        _ => None,
    }
}

/// As much of a header as there is at `offset`.
fn read(source: Prefix<'_>, offset: u64) -> Result<Vec<u8>, Error> {
    let mut head = vec![0; source.1.saturating_sub(offset).min(HEADER_BYTES as u64) as usize];
    if !head.is_empty() {
        source.0.read(offset, &mut head)?;
    }
    Ok(head)
}
