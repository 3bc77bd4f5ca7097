// SPDX-License-Identifier: MIT OR Apache-2.0
//! An eBPF image that any backend can run.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use nvme_csd_ebpf::{Image, Mode, Program};

use super::Fault;
use crate::device::{self, Device, ProgramType};

/// Each backend loads it when it first runs it.
#[derive(Debug)]
pub struct Loadable {
    image: Image,
    /// Tells it from every other.
    pub(super) key: u64,
    mode: Mode,
    on_the_cpu: OnceLock<Result<Program, String>>,
}

impl Loadable {
    /// The mode is the CPU's. A device picks its own.
    pub(crate) fn new(image: Image, mode: Mode) -> Self {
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
        program.map_err(|why| Fault::Backend(format!("the program {why}")))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        self.image.to_bytes()
    }

    pub(super) fn on(&self, device: &Device, kind: &ProgramType) -> Result<device::Program, Fault> {
        let loaded = device.load_program(kind, &self.to_bytes());
        loaded.map_err(|cause| Fault::Backend(format!("cannot load the program: {cause}")))
    }
}
