// SPDX-License-Identifier: MIT OR Apache-2.0
//! One round of the soak. `make soak` runs many.

use anyhow::Result;

use crate::registry::tests;

tests! {
    eight_clients_outlive_one_round_of_every_fault: [DEBUG, LEAKS],
}

fn eight_clients_outlive_one_round_of_every_fault() -> Result<()> {
    crate::soak::run(1, 1)
}
