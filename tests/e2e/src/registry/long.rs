// SPDX-License-Identifier: MIT OR Apache-2.0
//! The tests that take a minute or more each. `make test-long` runs them, and `make test` does not.

use anyhow::{Result, ensure};

use crate::driver::Schedule;

/// The start of each one's label.
const LONG: &[&str] = &[
    "standard/round_trip::a_file_over_4_gib",
    "standard/endpoints::a_tree_of_5000",
    "standard/long_members::every_kind_of_member",
    "standard/long_members::a_member_over_4_gib",
    "debug/round_trip::sizes_around_a_block",
    "debug/round_trip::random_data",
    "debug/soak::",
    "leaks/allocation_failure::failed_allocations_leak",
    "leaks/teardown::fifty_rounds",
    "leaks/soak::",
    "host/authentication::",
    "host/c_library::on_a_device",
    "host/install::",
    "host/power_cut::",
    "standard/mount::slow_",
    "host/mount::slow_",
    "standard/mount_testers::",
    "host/mount_testers::",
];

/// Keeps only the long tests, or else names them and keeps the others.
pub fn choose(mut schedule: Schedule, long: bool) -> Result<Schedule> {
    for start in LONG {
        let mut labels = super::all().flat_map(|test| test.rigs.iter().map(|rig| test.label(rig)));
        let exists = labels.any(|label| label.starts_with(start));
        ensure!(exists, "{start} is said to be long, but is no test");
    }
    for (rig, tests) in &mut schedule {
        tests.retain(|test| {
            let label = test.label(rig);
            let is_long = LONG.iter().any(|start| label.starts_with(start));
            if is_long && !long {
                println!("left out {label}: it runs with --long");
            }
            is_long == long
        });
    }
    schedule.retain(|(_, tests)| !tests.is_empty());
    ensure!(!schedule.is_empty(), "no test is left: see --long");
    Ok(schedule)
}
