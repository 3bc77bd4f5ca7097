// SPDX-License-Identifier: MIT OR Apache-2.0
//! The backend of the `cpu` path: buffers in this process, and the programs' own code.

use std::hint::black_box;
use std::mem;
use std::path::Path;

use nix::errno::Errno;
use nvme_csd_programs::Call;
use parking_lot::Mutex;

use super::{Backend, Done, Fault, Region, Step};
use crate::error::Error;
use crate::io::JobFile;
use crate::report::Reason;

#[derive(Default)]
pub(crate) struct CpuBackend {
    buffers: Vec<Vec<u8>>,
}

impl CpuBackend {
    pub(crate) fn with_buffers(sizes: &[usize]) -> Self {
        let buffers = sizes.iter().map(|&size| vec![0; size]).collect();
        Self { buffers }
    }

    /// `None` unless the process can have `spare` bytes more, since most failed allocations abort it.
    pub(crate) fn try_with_buffers(sizes: &[usize], spare: usize) -> Option<Self> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _alone = ONE_AT_A_TIME.lock();
        // No allocation both may fail and leaves its zeroed pages untouched, so it takes two.
        let wanted = sizes.iter().sum::<usize>() + spare;
        let mut probe = Vec::<u8>::new();
        probe.try_reserve_exact(wanted).ok()?;
        drop(black_box(probe));
        Some(Self::with_buffers(sizes))
    }

    /// For work that a job does on `file` beside its pipeline, such as confirming what a device said.
    pub(crate) fn beside(file: &JobFile, sizes: &[usize]) -> Result<Self, Error> {
        let backend = Self::try_with_buffers(sizes, 0);
        backend.ok_or_else(|| file.io_error("buffer", Errno::ENOMEM))
    }

    fn bytes(&mut self, region: Region) -> &mut [u8] {
        &mut self.buffers[region.buffer][region.offset..][..region.length]
    }

    fn step(&mut self, step: Step<'_>) -> Result<Done, Fault> {
        let mut done = Done::default();
        match step {
            Step::Execute(program, operands, cparams)
            | Step::ExecuteWith(program, operands, cparams, _) => {
                let result = self.call(step, operands, cparams, |call| program.run(call))?;
                done.result = result.map_err(|failure| Fault::Program(program, failure))?;
            }
            #[cfg(feature = "ebpf")]
            Step::Run(program, operands, cparams, _) => {
                let program = program.on_the_cpu()?;
                let result = self.call(step, operands, cparams, |call| program.run(call))?;
                done.result = result.map_err(Fault::Ebpf)?;
            }
            Step::Vendor(..) => {
                return Err(Fault::Backend("only a device runs its own programs".into()));
            }
            Step::Load(file, position, to) => file.read(position, self.bytes(to))?,
            Step::Store(from, file, position) => file.write(position, self.bytes(from))?,
            Step::Fetch(from) => done.data = self.bytes(from).to_vec(),
            Step::Put(bytes, to) => self.bytes(to).copy_from_slice(bytes),
            Step::Fill(to) => self.bytes(to).fill(0),
        }
        Ok(done)
    }

    fn call<T>(
        &mut self,
        step: Step<'_>,
        operands: &[Region],
        [cparam1, cparam2]: [u64; 2],
        run: impl FnOnce(Call<'_, '_>) -> T,
    ) -> Result<T, Fault> {
        // Each operand is cut from the end of what is left of its buffer, so the last goes first.
        let mut unused = Vec::from_iter(self.buffers.iter_mut().map(Vec::as_mut_slice));
        let ranges = operands.iter().rev().map(|operand| {
            let (before, range) =
                mem::take(&mut unused[operand.buffer]).split_at_mut_checked(operand.offset)?;
            unused[operand.buffer] = before;
            Some(range)
        });
        let ranges = ranges.collect::<Option<Vec<_>>>();
        let mut ranges = ranges.ok_or_else(|| Fault::Backend("operands overlap".into()))?;
        ranges.reverse();
        Ok(run(Call {
            ranges: &mut ranges,
            cparam1,
            cparam2,
            data: &step.parameter_block(),
        }))
    }
}

impl Backend for CpuBackend {
    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault> {
        chain.iter().map(|&step| self.step(step)).collect()
    }

    fn node(&self) -> Option<&Path> {
        None
    }

    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason> {
        *self = Self::with_buffers(sizes);
        Ok(())
    }

    fn store_alignment(&self, _: &JobFile) -> usize {
        1
    }
}
