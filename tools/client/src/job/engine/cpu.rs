// SPDX-License-Identifier: MIT OR Apache-2.0
//! The engine of the `cpu` path: buffers in this process, and the programs' own code.

use std::path::Path;

use nvme_csd_programs::Call;

use super::{Done, Engine, Fault, Region, Step, exact_lengths};
use crate::job::Reason;
use crate::job::file::JobFile;

#[derive(Default)]
pub(in crate::job) struct CpuEngine {
    buffers: Vec<Vec<u8>>,
}

impl CpuEngine {
    pub(in crate::job) fn with_buffers(sizes: &[usize]) -> Self {
        let buffers = sizes.iter().map(|&size| vec![0; size]).collect();
        Self { buffers }
    }

    fn bytes(&mut self, region: Region) -> &mut [u8] {
        &mut self.buffers[region.buffer][region.offset..][..region.length]
    }

    fn step(&mut self, step: Step<'_>) -> Result<Done, Fault> {
        let mut data = Vec::new();
        let result = match step {
            Step::Load { file, position, to } => {
                file.read(position, self.bytes(to))?;
                to.length as u64
            }
            Step::Execute {
                program,
                operands,
                cparams,
            } => {
                let result = self.call(operands, cparams, &[], |call| program.run(call))?;
                result.map_err(|failure| Fault::Program(program, failure))?
            }
            Step::Run {
                program,
                operands,
                cparams,
                parameters,
            } => {
                let program = program.on_the_cpu()?;
                let result = self.call(operands, cparams, parameters, |call| program.run(call))?;
                result.map_err(Fault::Ebpf)?
            }
            Step::Store {
                from,
                file,
                position,
            } => {
                file.write(position, self.bytes(from))?;
                from.length as u64
            }
            Step::Fetch { from } => {
                data = self.bytes(from).to_vec();
                from.length as u64
            }
            Step::Put { bytes, to } => {
                self.bytes(to).copy_from_slice(bytes);
                to.length as u64
            }
            Step::Fill { to } => {
                self.bytes(to).fill(0);
                to.length as u64
            }
        };
        Ok(Done { result, data })
    }

    /// Each operand has to be in a buffer of its own.
    fn call<T>(
        &mut self,
        operands: &[Region],
        [cparam1, cparam2]: [u64; 2],
        parameters: &[u8],
        run: impl FnOnce(Call<'_, '_>) -> T,
    ) -> Result<T, Fault> {
        let mut unused: Vec<_> = self.buffers.iter_mut().map(Some).collect();
        let ranges = operands.iter().map(|operand| {
            let buffer = unused[operand.buffer].take()?;
            Some(&mut buffer[operand.offset..])
        });
        let ranges = ranges.collect::<Option<Vec<_>>>();
        Ok(run(Call {
            ranges: &mut ranges.ok_or_else(|| Fault::Engine("operands share a buffer".into()))?,
            cparam1,
            cparam2,
            data: &[&exact_lengths(operands), parameters].concat(),
        }))
    }
}

impl Engine for CpuEngine {
    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason> {
        *self = Self::with_buffers(sizes);
        Ok(())
    }

    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault> {
        chain.iter().map(|&step| self.step(step)).collect()
    }

    fn node(&self) -> Option<&Path> {
        None
    }

    fn staging(&self) -> Option<Reason> {
        None
    }

    fn store_alignment(&self, _: &JobFile) -> usize {
        1
    }
}
