// SPDX-License-Identifier: MIT OR Apache-2.0
//! An eBPF image that any engine can run.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use nvme_csd_ebpf::{Image, Mode, Program};

use super::Fault;
use crate::device::{self, Device, ProgramType};

/// Each engine loads it when it first runs it.
#[derive(Debug)]
pub(in crate::job) struct Loadable {
    image: Image,
    /// Tells it from every other.
    key: u64,
    mode: Mode,
    on_the_cpu: OnceLock<Result<Program, String>>,
}

/// The image that one open node ran last.
#[derive(Default)]
pub(super) struct Loaded(Option<(u64, device::Program)>);

impl Loadable {
    /// The mode is the CPU's. A device picks its own.
    pub(in crate::job) fn new(image: Image, mode: Mode) -> Self {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        Self {
            image,
            key: NEXT_KEY.fetch_add(1, Ordering::Relaxed),
            mode,
            on_the_cpu: OnceLock::new(),
        }
    }

    pub(super) fn on_the_cpu(&self) -> Result<&Program, Fault> {
        let load = || Program::load(&self.image, self.mode).map_err(|why| why.to_string());
        let program = self.on_the_cpu.get_or_init(load).as_ref();
        program.map_err(|why| Fault::Engine(format!("the program {why}")))
    }
}

impl Loaded {
    pub(super) fn load(&mut self, device: &Device, program: &Loadable) -> Result<(), Fault> {
        if self.0.as_ref().is_none_or(|&(key, _)| key != program.key) {
            let kind = ebpf_type(device).map_err(Fault::Engine)?;
            let loaded = device.load_program(&kind, &program.image.to_bytes());
            let loaded = loaded.map_err(|e| Fault::Engine(format!("cannot load the program: {e}")));
            self.0 = Some((program.key, loaded?));
        }
        Ok(())
    }

    pub(super) fn get(&self) -> &device::Program {
        let (_, program) = self.0.as_ref().expect("a chain loads its program first");
        program
    }
}

/// What the device calls eBPF, or why it cannot run any.
pub(super) fn ebpf_type(device: &Device) -> Result<ProgramType, String> {
    let types = device.program_types().map_err(|cause| cause.to_string())?;
    let found = types.into_iter().find(ProgramType::is_ebpf);
    found.ok_or_else(|| "it takes no eBPF programs".into())
}
