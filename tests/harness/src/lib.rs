// SPDX-License-Identifier: MIT OR Apache-2.0
//! What the tests, the demo and the benchmarks share. Each of those is one program that starts on the host, and runs
//! itself again in a guest.

pub mod checkout;
pub mod command;
pub mod counters;
pub mod job;
pub mod sample;
pub mod tally;
pub mod zfs;

/// Bytes in a mebibyte.
pub const MIB: u64 = 1 << 20;
