// SPDX-License-Identifier: MIT OR Apache-2.0
//! Client library for NVMe computational storage devices driven by `nvme_csd.ko`.
//!
//! - [`job`] does whole tasks on files, on a device if there is one and on the CPU if not.
//! - [`device`] is the driver's own model, made safe: buffers, and load, execute and store.
//! - [`ebpf`] is the machine that runs a user's own programs, and their images.
//!
//! ```no_run
//! use nvme_csd::job::{self, Compression, Options};
//!
//! let report = job::compress("log", "log.gz", &Compression::default(), &Options::default())?;
//! println!("{} bytes by the {} path", report.bytes_out, report.path());
//! # Ok::<(), job::Error>(())
//! ```
//!
//! A job needs no device, so a program that uses one runs anywhere. [`job::Report`] says which path
//! it took, [`job::Options::require`] rules the lesser ones out, and [`job::forecast`] asks
//! beforehand. `examples/` has a whole program, and one in C that uses the ioctls directly.

pub mod device;
#[forbid(unsafe_code)]
pub mod job;
mod peer;
mod reflink;

pub use nvme_csd_ebpf as ebpf;
