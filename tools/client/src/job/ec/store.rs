// SPDX-License-Identifier: MIT OR Apache-2.0
//! Storing a span's buffers, to shards or to the original.
//!
//! A peer-to-peer store starts at a block of the filesystem, but the format aligns stripes only to
//! pages. So for larger blocks, spans overlap by one stripe, and each stores from the first multiple
//! of 64 KiB in its own stripes up to the first in the next span's.

use super::layout::BLOCK_BYTES;
use super::span::Span;
use crate::job::engine::{Engine, Fault, Region, Step};
use crate::job::file::JobFile;
use crate::job::read_back;

/// What a span holds of one file, from the start of a buffer.
pub(super) struct Part<'a> {
    pub(super) from: Region,
    pub(super) file: &'a JobFile,
    pub(super) position: u64,
}

/// Stores as much of each part as no other span does.
pub(super) fn store<'a>(
    engine: &mut dyn Engine,
    span: Span,
    parts: impl IntoIterator<Item = Part<'a>>,
) -> Result<(), Fault> {
    let mut chain = Vec::new();
    for Part {
        from,
        file,
        position,
    } in parts
    {
        let aligned = position.next_multiple_of(span.cut().store_unit());
        let head = from.length.min((aligned - position) as usize);
        if head > 0 && span.stripes().start == 0 {
            // No earlier span covers it, and it is less than a block.
            let from = Region::start_of(from.buffer, head);
            file.write(position, &engine.run(&[Step::Fetch { from }])?[0].data)?;
        }
        let length = (from.length - head).min(span.own().places().len() * BLOCK_BYTES);
        if length > 0 {
            chain.push(Step::Store {
                from: Region {
                    offset: head,
                    length,
                    ..from
                },
                file,
                position: aligned,
            });
        }
    }
    if !chain.is_empty() {
        read_back::store(engine, &chain)?;
    }
    Ok(())
}
