// SPDX-License-Identifier: MIT OR Apache-2.0
//! Raw bindings to `include/uapi/linux/nvme_csd.h`, which documents every item.
//!
//! They are committed, so that a build needs no libclang. The `nvme-csd` crate is the safe layer.

#[allow(missing_docs, non_camel_case_types, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
pub mod bindings;
pub mod ioctl;
