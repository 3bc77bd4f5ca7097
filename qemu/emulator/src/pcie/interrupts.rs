// SPDX-License-Identifier: MIT OR Apache-2.0

//! MSI-X vectors. QEMU gives an eventfd for each, and does the masking itself.

use std::fs::File;
use std::io::Write;
use std::mem;
use std::sync::Mutex;

use super::VECTORS;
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

#[derive(Default)]
pub(super) struct Interrupts([Mutex<Vector>; VECTORS as usize]);

impl Interrupts {
    pub(super) fn raise(&self, vector: u16) {
        if let Some(vector) = self.0.get(usize::from(vector)) {
            lock(vector).raise();
        }
    }

    /// Gives `events` to `count` vectors from `first`. Those left over lose theirs.
    pub(super) fn route(&self, first: usize, count: usize, events: Vec<File>) {
        let mut events = events.into_iter();
        for vector in self.0.iter().skip(first).take(count) {
            let mut vector = lock(vector);
            vector.event = events.next();
            if mem::take(&mut vector.pending) {
                vector.raise();
            }
        }
    }

    pub(super) fn forget_pending(&self) {
        for vector in &self.0 {
            lock(vector).pending = false;
        }
    }
}
