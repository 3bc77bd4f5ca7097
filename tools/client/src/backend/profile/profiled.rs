// SPDX-License-Identifier: MIT OR Apache-2.0
//! A device's backend with a profile around it.

use std::path::Path;
use std::sync::Arc;

use super::{Profile, probe};
use crate::backend::{Backend, Done, Fault, Needs, Step};
use crate::device::{Info, ProgramEntry};
use crate::io::JobFile;
use crate::report::Reason;

/// It runs the built-in programs that its profile maps, and passes all else on.
pub(in crate::backend) struct Profiled {
    device: Box<dyn Backend>,
    profile: Arc<Profile>,
    /// The sizes of its first two buffers.
    buffers: [usize; 2],
    /// The largest that they have been in a probe.
    probed: [usize; 2],
}

impl Profiled {
    pub(in crate::backend) fn new(device: Box<dyn Backend>, profile: &Arc<Profile>) -> Self {
        Self {
            device,
            profile: Arc::clone(profile),
            buffers: probe::BUFFERS,
            probed: [0; 2],
        }
    }
}

#[deny(clippy::missing_trait_methods)]
impl Backend for Profiled {
    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault> {
        let (device, profile) = (&mut *self.device, &*self.profile);
        // Just after an allocation, the buffers hold nothing that the job needs.
        let largest = [0, 1].map(|index| self.buffers[index].max(self.probed[index]));
        if largest != self.probed {
            let mut mappings = profile.mappings.iter();
            mappings.try_for_each(|mapping| profile.probe_one(mapping, device, self.buffers))?;
            self.probed = largest;
        }
        let is_execute = |step: &Step<'_>| matches!(step, Step::Execute(..));
        let mut all = Vec::new();
        for steps in chain.chunk_by(|a, b| !is_execute(a) && !is_execute(b)) {
            if let [Step::Execute(program, operands, cparams)] = *steps {
                if let Some(mapping) = profile.mapping(program) {
                    let (result, data) = (mapping.execute(device, operands, cparams)?, Vec::new());
                    all.push(Done { result, data });
                    continue;
                }
                if !device.has(program) {
                    let why = format!("it has no {} program", program.name);
                    return Err(Fault::Unsuitable(why));
                }
            }
            all.extend(device.run(steps)?);
        }
        Ok(all)
    }

    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason> {
        let mut sizes = sizes.to_vec();
        sizes.resize(sizes.len().max(probe::BUFFERS.len()), 0);
        for (size, least) in sizes.iter_mut().zip(probe::BUFFERS) {
            *size = least.max(*size);
        }
        self.buffers = [sizes[0], sizes[1]];
        self.device.allocate(&sizes)
    }

    fn profile(&self) -> Option<&Profile> {
        Some(&self.profile)
    }

    fn node(&self) -> Option<&Path> {
        self.device.node()
    }

    fn store_alignment(&self, file: &JobFile) -> usize {
        self.device.store_alignment(file)
    }

    fn attach(&mut self, needs: &Needs<'_>) -> Result<(), Reason> {
        self.device.attach(needs)
    }

    fn info(&self) -> Option<&Info> {
        self.device.info()
    }

    fn programs(&self) -> &[ProgramEntry] {
        self.device.programs()
    }

    fn distance(&self) -> u64 {
        self.device.distance()
    }

    fn overtake(&mut self) {
        self.device.overtake();
    }

    fn is_alone(&self) -> bool {
        self.device.is_alone()
    }

    fn is_in_demand(&self) -> bool {
        self.device.is_in_demand()
    }

    fn should_yield(&self) -> Option<Reason> {
        self.device.should_yield()
    }

    fn staging(&self) -> Option<Reason> {
        self.device.staging()
    }
}
