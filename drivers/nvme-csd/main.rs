// SPDX-License-Identifier: GPL-2.0

//! Driver for NVMe computational storage: the Computational Programs and Subsystem Local Memory
//! command sets, stacked on the inbox NVMe driver. See `Documentation/architecture.md`.

#![deny(unsafe_code)]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

use kernel::prelude::*;

mod align;
mod chain;
mod cmb;
mod controller;
mod discovery;
mod failure;
mod file;
mod ioctl;
#[allow(unsafe_code)]
mod kapi;
mod nvme;
mod quota;
mod route;
#[allow(unsafe_code)]
mod sys;
mod uapi;

module! {
    type: NvmeCsd,
    name: "nvme_csd",
    authors: ["The nvme-csd developers"],
    description: "NVMe computational storage",
    license: "GPL",
    params: {
        timeout_ms: u32 {
            default: 30000,
            description: "How long a command may take before it is aborted (at least 100)",
        },
        call_timeout_ms: u32 {
            default: 5000,
            description: "How long a call from another module waits before it falls back",
        },
    },
}

/// Fields drop in order: no controller is left by the time the workers stop.
struct NvmeCsd {
    _discovery: discovery::Discovery,
    _workers: sys::workers::Workers,
    _unbindings: sys::pci::UnbindWatch,
}

impl kernel::Module for NvmeCsd {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        if module_parameters::timeout_ms.value() < 100 {
            pr_err!("timeout_ms must be at least 100\n");
            return Err(EINVAL);
        }
        if let Err(why) = controller::shared_memory::check(sys::module::shared_memory_parameter()) {
            pr_err!("shared_memory: {why}\n");
            return Err(EINVAL);
        }
        chain::devices::init();
        file::drives::init();
        let unbindings = cmb::provider::start()?;
        let workers = sys::workers::Workers::start()?;
        Ok(Self {
            _discovery: discovery::Discovery::start()?,
            _workers: workers,
            _unbindings: unbindings,
        })
    }
}
