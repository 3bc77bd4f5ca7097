// SPDX-License-Identifier: MIT OR Apache-2.0
//! An engine for tests, which misbehaves as it is told.

use std::path::Path;

use super::{CpuEngine, Done, Engine, Fault, Step};
use crate::job::Reason;
use crate::job::file::JobFile;

/// The CPU's engine, with a hook after each step.
pub(in crate::job) struct Faulty<F>(pub(in crate::job) CpuEngine, pub(in crate::job) F);

impl<F> Engine for Faulty<F>
where
    F: FnMut(&mut CpuEngine, Step<'_>, &mut Done) -> Result<(), Fault> + Send,
{
    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason> {
        self.0.allocate(sizes)
    }

    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault> {
        let run = |&step| {
            let mut done = self.0.run(&[step])?.remove(0);
            (self.1)(&mut self.0, step, &mut done).map(|()| done)
        };
        chain.iter().map(run).collect()
    }

    fn node(&self) -> Option<&Path> {
        self.0.node()
    }

    fn staging(&self) -> Option<Reason> {
        self.0.staging()
    }

    fn store_alignment(&self, file: &JobFile) -> usize {
        self.0.store_alignment(file)
    }
}
