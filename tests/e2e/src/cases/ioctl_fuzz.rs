// SPDX-License-Identifier: MIT OR Apache-2.0
//! Short runs of the ioctl fuzzer. `make fuzz-ioctl` does a long one.

use anyhow::Result;

use crate::fuzzer;
use crate::registry::tests;
use crate::support::machine;

tests! {
    generated_calls_break_no_promise: [STANDARD, DEBUG],
}

fn generated_calls_break_no_promise() -> Result<()> {
    fuzzer::run(3000, 1)?;
    // Its counters are full of nonsense now.
    machine::unload_module()
}
