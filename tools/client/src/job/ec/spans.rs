// SPDX-License-Identifier: MIT OR Apache-2.0
//! Cutting a set into spans, and running them through a pipeline.

use std::ops::Range;
use std::path::Path;

use super::geometry::Geometry;
use super::layout::{BLOCK_BYTES, PAGE_BYTES};
use super::span::{Spacing, Span};
use crate::backend::{Backend, Fault, Needs};
use crate::io::JobFile;
use crate::job::{Error, Options};
use crate::pipeline::Pipeline;
use crate::report::Summary;

/// A pipeline whose chunks are the spans of one set, with a buffer for each shard.
pub(super) struct Spans<'a> {
    pipeline: Pipeline<'a>,
    pub(super) cut: Cut<'a>,
}

/// The spans of a set. In version 2, each is one segment.
#[derive(Clone, Copy)]
pub(super) struct Cut<'a> {
    geometry: &'a Geometry,
    spacing: Spacing,
}

impl<'a> Spans<'a> {
    /// Chooses the best path. The spans will be stored to the `destinations`, which are among the
    /// files that the job `needs`.
    pub(super) fn open(
        subject: &'a Path,
        geometry: &'a Geometry,
        mut needs: Needs<'a>,
        destinations: &[&JobFile],
        options: &'a Options,
    ) -> Result<Self, Error> {
        let layout = geometry.layout;
        (needs.operands, needs.alignment) = (layout.shards() + 1, Some(BLOCK_BYTES as u64));
        let pipeline = Pipeline::open(subject, needs, options, None)?;
        let mut spacing = Spacing::widest(layout);
        if !geometry.is_segmented() {
            let buffers = |bytes: usize| {
                let stripes = bytes.div_ceil(BLOCK_BYTES);
                Span::new(layout, Spacing { stripes, ..spacing }, 0).buffers()
            };
            let bytes = pipeline.chunk_bytes(spacing.stripes * BLOCK_BYTES, buffers);
            let has_large_blocks = |&to: &&JobFile| pipeline.store_alignment(Some(to)) > PAGE_BYTES;
            spacing.stripes = bytes / BLOCK_BYTES;
            spacing.overlaps = spacing.stripes > 1 && destinations.iter().any(has_large_blocks);
        }
        let cut = Cut { geometry, spacing };
        Ok(Self { pipeline, cut })
    }

    /// Calls `work` for each of these spans.
    pub(super) fn run(
        &mut self,
        numbers: Range<u64>,
        work: impl Fn(&mut dyn Backend, Span) -> Result<(), Fault> + Sync,
    ) -> Result<(), Error> {
        let (cut, count) = (self.cut, numbers.end - numbers.start);
        self.pipeline.for_each(&cut.buffers(), count, |backend, n| {
            work(backend, cut.get(numbers.start + n))
        })
    }

    /// Calls `work` for all spans, and closes the pipeline.
    pub(super) fn run_all(
        mut self,
        work: impl Fn(&mut dyn Backend, Span) -> Result<(), Fault> + Sync,
    ) -> Result<Summary, Error> {
        self.run(0..self.cut.count_within(u64::MAX), work)?;
        Ok(self.close())
    }

    pub(super) fn close(self) -> Summary {
        self.pipeline.close()
    }
}

impl Cut<'_> {
    /// How many spans cover the blocks of a shard that has `size` bytes.
    pub(super) fn count_within(self, size: u64) -> u64 {
        let geometry = self.geometry;
        if geometry.is_segmented() {
            return geometry.segments.partition_point(|it| it.position < size) as u64;
        }
        let stripes = geometry.layout.blocks_within(size);
        stripes.div_ceil(self.spacing.stride() as u64)
    }

    pub(super) fn get(self, number: u64) -> Span {
        let geometry = self.geometry;
        match geometry.is_segmented() {
            true => Span::of(geometry.layout, &geometry.segments[number as usize]),
            false => Span::new(geometry.layout, self.spacing, number),
        }
    }

    fn buffers(self) -> Vec<usize> {
        let geometry = self.geometry;
        match geometry.segments.iter().max_by_key(|it| it.column_bytes) {
            Some(longest) => Span::of(geometry.layout, longest).buffers(),
            None if geometry.is_segmented() => Vec::new(),
            None => self.get(0).buffers(),
        }
    }
}
