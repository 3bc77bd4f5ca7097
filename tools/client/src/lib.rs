// SPDX-License-Identifier: MIT OR Apache-2.0
//! Client library for NVMe computational storage devices driven by `nvme_csd.ko`, or as root
//! through the inbox driver alone.
//!
//! - [`job`] does whole tasks on files, on a device if there is one and on the CPU if not.
//! - [`device`] is the driver's own model, made safe: buffers, and load, execute and store.
//! - `ebpf` is the machine that runs a user's own programs. It and `job::run` need the cargo
//!   feature `ebpf`, which is on by default.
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
//! beforehand. `examples/` has a whole program, a new job, and a C program that uses the ioctls.
#![deny(unsafe_code)]
#![cfg_attr(not(feature = "ebpf"), allow(dead_code))]

// Four layers. Each imports only from those after it here, and from the modules further down.
pub mod job;

mod pipeline;

mod backend;

mod io;

// What every layer takes from the caller and gives back.
mod error;
mod options;
mod report;

// Safe wrappers for the kernel's interfaces.
#[allow(unsafe_code)]
mod blkzoned;
#[allow(unsafe_code)]
pub mod device;
#[allow(unsafe_code)]
mod peer;
#[allow(unsafe_code)]
mod reflink;

#[cfg(feature = "ebpf")]
pub use nvme_csd_ebpf as ebpf;
