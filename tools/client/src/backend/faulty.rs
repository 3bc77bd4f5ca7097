// SPDX-License-Identifier: MIT OR Apache-2.0
//! A backend for tests, which misbehaves as it is told.

use std::path::Path;

use super::{Backend, CpuBackend, Done, Fault, Step};
use crate::io::JobFile;
use crate::report::Reason;

/// The CPU's backend, with a hook after each step.
pub(crate) struct Faulty<F>(CpuBackend, F);

impl<F: FnMut(&mut CpuBackend, Step<'_>, &mut Done) -> Result<(), Fault> + Send> Faulty<F> {
    pub(crate) fn new(buffers: &[usize], hook: F) -> Self {
        Self(CpuBackend::with_buffers(buffers), hook)
    }
}

impl<F: FnMut(&mut CpuBackend, Step<'_>, &mut Done) -> Result<(), Fault> + Send> Backend
    for Faulty<F>
{
    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault> {
        let run = |&step| {
            let mut done = self.0.run(&[step])?.remove(0);
            (self.1)(&mut self.0, step, &mut done).map(|()| done)
        };
        chain.iter().map(run).collect()
    }

    fn node(&self) -> Option<&Path> {
        None
    }

    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason> {
        self.0.allocate(sizes)
    }

    fn store_alignment(&self, _: &JobFile) -> usize {
        1
    }
}
