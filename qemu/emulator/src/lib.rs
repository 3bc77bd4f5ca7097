// SPDX-License-Identifier: MIT OR Apache-2.0

//! Emulated NVMe devices: computational ones, and plain SSDs that can reach them peer-to-peer.
//!
//! The model ([`subsystem`], [`controller`], [`namespace`]) knows no transport. A front end,
//! [`pcie`] or [`tcp`], turns each command into a [`request::Request`] and hands it to a controller.
//!
//! Imports go one way: front ends, [`controller`], [`subsystem`], [`namespace`], [`request`],
//! [`resources`], and last [`nvme`].

#![deny(unsafe_code)]

mod attachments;
pub mod buffer;
pub mod capabilities;
pub mod config;
pub mod control;
pub mod controller;
pub mod counters;
pub mod engines;
mod events;
pub mod fault;
mod health;
pub mod namespace;
pub mod nvme;
pub mod pcie;
pub mod request;
pub mod resources;
pub mod subsystem;
mod sync;
#[allow(unsafe_code)]
pub mod sys;
pub mod tcp;
pub mod timing;
mod workers;

use std::io::{self, Write};

/// Tells whoever runs the emulator. A log that has gone is no reason to stop serving.
pub fn log(message: &str) {
    let _ = writeln!(io::stderr(), "nvme-csd-emulator: {message}");
}
