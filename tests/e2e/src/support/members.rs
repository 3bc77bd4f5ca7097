// SPDX-License-Identifier: MIT OR Apache-2.0
//! A reader of `Documentation/format.md` that shares no code with the product.

use anyhow::{Context, Result, ensure};

const HEADER_BYTES: usize = 24;

pub struct Member<'a> {
    /// All of it.
    pub bytes: &'a [u8],
    pub padding: &'a [u8],
    /// The length of what it decodes to.
    pub input_bytes: usize,
}

/// Splits a file by the sizes that its members record.
pub fn split(mut file: &[u8]) -> Result<Vec<Member<'_>>> {
    let mut members = Vec::new();
    while !file.is_empty() {
        let header = file.get(..HEADER_BYTES).context("a header is cut off")?;
        let field = |at: usize, width| {
            header[at..at + width]
                .iter()
                .rfold(0, |sum, &byte| sum << 8 | usize::from(byte))
        };
        ensure!(
            header[..4] == [0x1f, 0x8b, 8, 4] && &header[12..14] == b"CS",
            "not a member's header: {header:02x?}"
        );
        ensure!(
            field(10, 2) == field(14, 2) + 4,
            "the subfield does not fill the extra field: {header:02x?}"
        );
        let bytes = file
            .split_off(..field(16, 4))
            .context("a member is cut off")?;
        let padding = bytes
            .get(HEADER_BYTES..12 + field(10, 2))
            .context("the padding is longer than its member")?;
        ensure!(
            bytes.ends_with(&header[20..]),
            "a header and its trailer disagree on the input's size"
        );
        members.push(Member {
            bytes,
            padding,
            input_bytes: field(20, 4),
        });
    }
    Ok(members)
}
