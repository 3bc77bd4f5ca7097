// SPDX-License-Identifier: MIT OR Apache-2.0

//! MSI-X vectors. QEMU gives an eventfd for each, and does the masking itself.

use std::fs::File;
use std::io::Write;
use std::mem;
use std::sync::{Arc, Mutex};

use super::VECTORS;
use crate::counters::Counters;
use crate::sync::lock;

#[derive(Default)]
struct Vector {
    event: Option<File>,
    /// Raised while it had no eventfd, as it briefly does when QEMU reroutes it.
    pending: bool,
}

impl Vector {
    fn raise(&mut self) {
        let signal = |mut event: &File| event.write_all(&1u64.to_ne_bytes()).is_ok();
        self.pending = !self.event.as_ref().is_some_and(signal);
    }
}

pub(super) struct Interrupts {
    vectors: [Mutex<Vector>; VECTORS as usize],
    counters: Arc<Counters>,
}

impl Interrupts {
    pub(super) fn new(counters: Arc<Counters>) -> Self {
        let vectors = Default::default();
        Self { vectors, counters }
    }

    pub(super) fn raise(&self, vector: u16) {
        self.counters.interrupts.add(1);
        if let Some(vector) = self.vectors.get(usize::from(vector)) {
            lock(vector).raise();
        }
    }

    /// Gives `events` to `count` vectors from `first`. Those left over lose theirs.
    pub(super) fn route(&self, first: usize, count: usize, events: Vec<File>) {
        let mut events = events.into_iter();
        for vector in self.vectors.iter().skip(first).take(count) {
            let mut vector = lock(vector);
            vector.event = events.next();
            if mem::take(&mut vector.pending) {
                vector.raise();
            }
        }
    }

    pub(super) fn forget_pending(&self) {
        for vector in &self.vectors {
            lock(vector).pending = false;
        }
    }
}
