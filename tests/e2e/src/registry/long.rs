// SPDX-License-Identifier: MIT OR Apache-2.0
//! The tests that `make test-long` runs, and `make test` has no time for.

use anyhow::{Result, ensure};

use crate::driver::Schedule;

/// The start of each one's label.
const LONG: &[&str] = &[
    // These take a minute or more each.
    "standard/round_trip::a_file_over_4_gib",
    "standard/endpoints::a_tree_of_5000",
    "standard/long_members::every_kind_of_member",
    "standard/long_members::a_member_over_4_gib",
    "debug/soak::",
    "leaks/allocation_failure::failed_allocations_leak",
    "leaks/allocation_failure::allocations_can_fail_while",
    "leaks/allocation_failure::allocations_of_the_workers",
    "leaks/teardown::fifty_rounds",
    "leaks/soak::",
    "host/authentication::",
    "host/c_library::on_a_device",
    "host/install::",
    "host/power_cut::",
    "host/shared_target::two_guests",
    "tcp/fabric_loss::a_device_that_is_away_when",
    "standard/mount::slow_",
    "host/mount::slow_",
    "standard/mount_testers::",
    "host/mount_testers::",
    // `make test` runs these on another rig, where they are faster.
    "debug/bad_input::a_full_disk",
    "debug/bad_input::damaged_gzip",
    "debug/device_faults::a_job_outlives_nvme_reset",
    "debug/device_faults::a_job_returns_to_a_device",
    "debug/device_faults::a_stalled_command",
    "debug/endpoints::a_tree_survives",
    "debug/erasure::a_flipped_bit",
    "debug/fallback::tmpfs",
    "debug/file_faults::a_media_error",
    "debug/file_faults::a_signal_leaves_nothing",
    "debug/round_trip::holes",
    "debug/round_trip::jobs_at_the_same_time",
    "debug/round_trip::random_data",
    "debug/round_trip::sizes_around_a_block",
    "debug/shared_memory::the_module_waits",
    "iommu-bridge/servers::a_user_s_jobs",
    "lts/passthrough::a_reset_at_any_command",
    "no-module/queries::",
    "odd-limits/peer_to_peer::compress_and_decompress",
    "odd-limits/queries::",
    // Each of these boots guests of its own.
    "host/deviceless_copy::qemu_s_own_drives",
    "host/runner::a_killed_run_in_memory",
    "host/runner::a_missing_command",
    "host/runner::a_terminal",
    "host/runner::ctrl_c",
    "host/runner::sigkill",
    "host/runner::two_runs_at_once",
    "host/runner_faults::a_hung_task",
    "host/runner_faults::a_warning_s_taint",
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
