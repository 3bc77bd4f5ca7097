// SPDX-License-Identifier: MIT OR Apache-2.0
//! The bodies of the `cargo fuzz` targets, which the seeded tests run as well.
//!
//! Each makes a mostly valid input out of any bytes, and panics if a promise is broken. It returns
//! whether the input was accepted, so that a test can tell that both sides of the checks are reached.

mod choices;
mod disk;
mod ebpf;
mod emulator;
mod frame;
mod gzip;
mod part;
mod program;
#[cfg(test)]
mod seeded;
mod shard;

// The host of the emulator's own tests.
#[allow(dead_code)]
#[path = "../../../qemu/emulator/tests/emulator/direct_host.rs"]
mod direct_host;
#[allow(dead_code)]
#[path = "../../../qemu/emulator/tests/emulator/pcie_host.rs"]
mod pcie_host;
#[allow(dead_code)]
#[path = "../../../qemu/emulator/tests/emulator/tcp_auth_host.rs"]
mod tcp_auth_host;
#[allow(dead_code)]
#[path = "../../../qemu/emulator/tests/emulator/tcp_host.rs"]
mod tcp_host;
#[allow(dead_code)]
#[path = "../../../qemu/emulator/tests/emulator/wire.rs"]
mod wire;

use nix::sys::signal::{SigHandler, Signal, signal};

pub use disk::disk;
pub use ebpf::{machine, objects};
pub use emulator::commands::{commands, registers};
pub use emulator::pdus::pdus;
pub use emulator::pointers::pointers;
pub use emulator::text::{control, settings};
pub use frame::frames;
pub use gzip::{decompress, member};
pub use part::parts;
pub use program::programs;
pub use shard::shards;

/// In memory where that is possible, because jobs sync what they write.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap()
}

/// Has a write to a closed socket give an error, as in the emulator itself. Rust's own `main`
/// arranges that, and libFuzzer's does not.
pub fn ignore_sigpipe() {
    // SAFETY: No handler is installed.
    unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) }.unwrap();
}
