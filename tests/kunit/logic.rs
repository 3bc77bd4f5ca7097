// SPDX-License-Identifier: GPL-2.0

//! KUnit suites for the parts of the driver that need no device.
//!
//! They are a module of their own, so that loading the driver never runs a test.

use kernel::prelude::*;

#[allow(dead_code)]
#[path = "../../drivers/nvme-csd"]
mod driver {
    pub(crate) mod align;
    #[path = "controller/extents.rs"]
    pub(crate) mod extents;
    pub(crate) mod failure;
    #[path = "cmb/findings.rs"]
    pub(crate) mod findings;
    #[path = "cmb/free.rs"]
    pub(crate) mod free;
    pub(crate) mod nvme;
    pub(crate) mod quota;
    pub(crate) mod route;
    #[path = "controller/shared_memory.rs"]
    pub(crate) mod shared_memory;
    #[path = "controller/slots.rs"]
    pub(crate) mod slots;
}
use driver::{align, extents, failure, findings, free, nvme, quota, route, shared_memory, slots};

#[path = "logic"]
mod suites {
    mod commands;
    mod parameters;
    mod proofs;
    mod replies;
    mod resources;
    mod routes;
    mod tenants;
}

module! {
    type: Tests,
    name: "nvme_csd_logic_test",
    authors: ["The nvme-csd developers"],
    description: "KUnit tests of nvme_csd's wire formats and policies",
    license: "GPL",
}

struct Tests;

impl kernel::Module for Tests {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}
