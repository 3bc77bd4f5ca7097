// SPDX-License-Identifier: MIT OR Apache-2.0

//! The PCIe front end: a function with registers, queues in guest memory, MSI-X and a CMB.

mod cmb;
mod config_space;
mod dma;
mod function;
mod interrupts;
mod iommu;
mod pointer;
mod queue;
mod regions;
mod registers;
mod vfio;

pub use cmb::Cmb;
pub use dma::Routes;
pub use function::Function;
pub use iommu::Iommu;
pub use vfio::serve;

/// The vendor identifier that QEMU uses for devices of no real vendor.
const VENDOR: u16 = 0x1234;

const IO_QUEUES: u16 = 16;

/// One MSI-X vector for each completion queue.
const VECTORS: u16 = IO_QUEUES + 1;

const MAX_QUEUE_ENTRIES: u32 = 1024;

/// The layout of BAR 0. The registers come first. QEMU itself serves the MSI-X table.
const DOORBELLS: u64 = 0x1000;
const MSIX_TABLE: u64 = 0x2000;
const MSIX_PENDING: u64 = 0x3000;
const BAR0_LEN: u64 = 0x4000;

const CMB_BAR: u32 = 2;
