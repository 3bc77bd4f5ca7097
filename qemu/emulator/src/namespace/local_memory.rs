// SPDX-License-Identifier: MIT OR Apache-2.0

//! A controller's local memory, with exclusive leases on ranges of it.
//!
//! Programs work on it in place, from many threads, and a host is free to send commands that
//! overlap. So each command first claims its bytes, and one that finds them taken is set aside,
//! without holding up a thread, until they are free.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::{io, mem, slice};

use crate::nvme::{Status, require};
use crate::sync::lock;
use crate::sys::Mapping;
use crate::workers::Workers;

/// Bytes of local memory.
pub(super) type Span = Range<usize>;

/// Noise is written in blocks of this size, when a command first claims a byte of one. So a large
/// memory costs nothing until it is used.
const NOISE_BLOCK: usize = 64 << 10;

struct Waiter {
    spans: Vec<Span>,
    resume: Box<dyn FnOnce(Lease) + Send>,
}

#[derive(Default)]
struct Claims {
    /// The end of each leased span, by its start. None is empty and none overlaps another.
    held: BTreeMap<usize, usize>,
    waiting: Vec<Waiter>,
    /// In a memory that starts with noise, the number of each block that has ever been claimed.
    touched: BTreeSet<usize>,
}

impl Claims {
    /// Takes all of `spans` or none.
    fn try_take(&mut self, spans: &[Span]) -> bool {
        let free = spans.iter().all(|span| {
            let before_end = self.held.range(..span.end).next_back();
            before_end.is_none_or(|(_, &end)| end <= span.start)
        });
        if free {
            self.held
                .extend(spans.iter().map(|span| (span.start, span.end)));
        }
        free
    }
}

pub(crate) struct LocalMemory {
    mapping: Mapping,
    /// It starts with zeros, not with noise.
    is_zeroed: bool,
    claims: Mutex<Claims>,
    movers: Workers,
}

impl LocalMemory {
    pub(crate) fn new(len: usize, is_zeroed: bool, movers: Workers) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            mapping: Mapping::anonymous(len.max(1))?,
            is_zeroed,
            claims: Mutex::default(),
            movers,
        }))
    }

    pub(crate) fn len(&self) -> usize {
        self.mapping.len()
    }

    /// Calls `resume` with a lease on `spans`: at once if they are free, else later on a mover.
    pub(super) fn claim(
        self: &Arc<Self>,
        spans: &[Span],
        resume: impl FnOnce(Lease) + Send + 'static,
    ) {
        let spans = union(spans);
        let mut claims = lock(&self.claims);
        if !self.is_zeroed {
            self.write_noise(&mut claims, &spans);
        }
        if claims.try_take(&spans) {
            drop(claims);
            let memory = Arc::clone(self);
            resume(Lease { memory, spans });
        } else {
            let resume = Box::new(resume);
            claims.waiting.push(Waiter { spans, resume });
        }
    }

    /// Fills the blocks of `spans` that were never claimed before.
    fn write_noise(&self, claims: &mut Claims, spans: &[Span]) {
        let blocks = |span: &Span| span.start / NOISE_BLOCK..span.end.div_ceil(NOISE_BLOCK);
        for block in spans.iter().flat_map(blocks) {
            // No lease covers any part of an untouched block, so nothing else uses these bytes.
            if claims.touched.insert(block)
                && let Some(bytes) = self.mapping.span((block * NOISE_BLOCK) as u64, NOISE_BLOCK)
            {
                let mut noise = vec![0; bytes.len()];
                fastrand::fill(&mut noise);
                bytes.copy_from(&noise);
            }
        }
    }
}

/// The sole right to some bytes of local memory.
///
/// # Invariants
///
/// `spans` are sorted, and are in `memory.claims.held` on this lease's behalf.
pub(super) struct Lease {
    memory: Arc<LocalMemory>,
    spans: Vec<Span>,
}

impl Lease {
    /// The bytes of `spans`, which must be covered by the lease and must not overlap.
    pub(super) fn slices(&mut self, spans: &[Span]) -> Result<Vec<&mut [u8]>, Status> {
        let covered = spans.iter().all(|span| self.covers(span));
        require(covered && !overlap(spans), Status::INTERNAL_ERROR)?;
        let base = self.memory.mapping.as_ptr();
        let slices = spans.iter().map(|span| {
            if span.is_empty() {
                return Default::default();
            }
            // SAFETY: The span is inside the mapping, which is private, initialised and kept alive
            // by `self`. No other lease covers it, it overlaps none of its fellows, and the
            // exclusive borrow of `self` rules out slices from another call.
            unsafe { slice::from_raw_parts_mut(base.add(span.start), span.len()) }
        });
        Ok(slices.collect())
    }

    fn covers(&self, span: &Span) -> bool {
        let index = self.spans.partition_point(|held| held.end < span.end);
        let held = self.spans.get(index);
        let leased = held.is_some_and(|held| held.start <= span.start);
        span.is_empty() || (leased && span.end <= self.memory.mapping.len())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut granted = Vec::new();
        let mut claims = lock(&self.memory.claims);
        for span in &self.spans {
            claims.held.remove(&span.start);
        }
        for waiter in mem::take(&mut claims.waiting) {
            if claims.try_take(&waiter.spans) {
                granted.push(waiter);
            } else {
                claims.waiting.push(waiter);
            }
        }
        drop(claims);
        // Resuming them here would recurse once for each command in a line of waiters.
        for Waiter { spans, resume } in granted {
            let memory = Arc::clone(&self.memory);
            let lease = Lease { memory, spans };
            self.memory.movers.run(move || resume(lease));
        }
    }
}

/// Whether any byte is in two of `spans`.
pub(super) fn overlap(spans: &[Span]) -> bool {
    let total = |spans: &[Span]| spans.iter().map(Span::len).sum::<usize>();
    total(&union(spans)) != total(spans)
}

/// The same bytes as sorted spans, none empty and none touching another.
fn union(spans: &[Span]) -> Vec<Span> {
    let mut spans: Vec<_> = spans
        .iter()
        .filter(|span| !span.is_empty())
        .cloned()
        .collect();
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    spans
}
