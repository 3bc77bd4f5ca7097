// SPDX-License-Identifier: MIT OR Apache-2.0
//! The suite with its computational devices across the network, and what that leaves out.

use anyhow::{Result, ensure};

use super::Test;
use crate::driver::Schedule;
use crate::rigs::{
    CASCADE, FALSE_ROUTE, HOST, IOMMU_BRIDGE, LENDER, LTS, NEAR_AND_FAR, NO_CMB, NO_MODULE,
    NO_ROUTE, PLAIN, Rig, SERVER, TCP, ZONED,
};

/// These start guests of their own, differ from another rig only on PCIe, have both transports, or test
/// which way the data takes on PCIe.
const OTHER_RIGS: &[Rig] = &[
    HOST,
    CASCADE,
    LENDER,
    NO_CMB,
    NO_ROUTE,
    NEAR_AND_FAR,
    SERVER,
    IOMMU_BRIDGE,
    FALSE_ROUTE,
    PLAIN,
    NO_MODULE,
    LTS,
    ZONED,
];

/// What only PCIe has, and the start of the name of each test that is about it.
const PCIE_ONLY: &[(&str, &[&str])] = &[
    (
        "peer-to-peer transfers",
        &[
            "peer_to_peer::",
            "csdzip::a_single_member_bypasses_host_memory",
            "merging::",
            "few_commands::a_discarded_load",
            "few_commands::adjacent_stores",
            "few_commands::a_copy_through_the_cmb",
            "small_files::",
            "passthrough::",
            "passthrough_sharing::",
            "isolation_files::file_io_has_the_callers_priority",
            "large_blocks::",
            "proofs::",
            "shared_memory::without_nvm_copy",
            "library::descriptors_go_peer_to_peer",
            "library::a_range_is_read_and_written",
            "resets::",
            "run::only_the_entropy_of_a_large_file_reaches_the_host",
            "own_programs::a_vendors_programs_run_peer_to_peer",
            "run::matching_lines_are_stored_peer_to_peer",
            "copy_and_hash::copy_and_hash_bypass_host_memory",
            "backup::",
            "mount::compression_and_programs_bypass",
            "queries::only_the_results_reach_the_host",
            "queries::a_range_moves_only_its_members",
            "dedupe::the_scan_stays_out_of_host_memory",
            "erasure::a_file_on_six_ssds_outlives_two_of_them_and_stays_out_of_host_memory",
            "erasure_segments::compressing_and_striping_stay_out_of_host_memory",
            "erasure_segments::holes_are_neither_moved_nor_computed_on",
            "long_members::one_member_bypasses_host_memory",
            "long_members::every_kind_of_member",
            "long_members::a_member_over_4_gib",
            "other_formats::zstd_and_lz4_bypass_host_memory",
            "other_formats::bgzf_bypasses_host_memory",
            "ioctl_files::a_block_device_goes_peer_to_peer",
        ],
    ),
    (
        "a choice between peer-to-peer and host memory",
        &[
            "fallback::tmpfs_on_either_side_goes_through_host_memory",
            "run::every_path_gives_the_same_lines_and_sums",
            "ioctl_files::each_completion_reports_its_own_path",
            "ioctl_files::a_file_whose_data_the_cpu_must_see_is_staged",
            "monitoring::stats_count_each_job_by_its_path_and_reason",
            "doctor::a_good_pair_needs_no_change",
            "doctor::a_route_that_loses_data_is_named",
            "doctor::a_job_that_would_fail_still_gets_an_answer",
            "doctor::tmpfs_is_named",
            "doctor::device_mapper_is_named",
        ],
    ),
    (
        "a CMB",
        &[
            "device_faults::a_reset_that_ends_while_an_ssd_has_the_data",
            "read_back::a_lost_",
            "selftest::wrong_outputs_and_lost_transfers_are_caught",
            "exhaustion::clients_take_turns_at_the_only_window",
            "exhaustion::without_room_in_the_pool",
            "exhaustion::while_every_window_is_stuck",
            "isolation_data::a_short_read_brings_nothing_from_the_cmb",
            "doctor::list_shows_the_namespaces_and_the_cmb",
            "teardown::fifty_rounds_of_loading_and_unloading_leak_nothing",
        ],
    ),
    (
        "a link that outlives a failed allocation in its driver",
        &["allocation_failure::allocations_of_the_workers_can_fail"],
    ),
    (
        "a place on the bus",
        &[
            "teardown::unbinding_",
            "doctor::the_tree_is_the_one_that_lspci_shows",
        ],
    ),
];

fn lack(test: &Test) -> Option<&'static str> {
    let names = |starts: &[&str]| starts.iter().any(|start| test.name().starts_with(start));
    let entry = PCIE_ONLY.iter().find(|(_, starts)| names(starts));
    entry.map(|&(what, _)| what)
}

/// Moves the devices of each rig across the network, and names the tests that cannot follow. Those
/// that are there already, and run nowhere else, move to the debug kernel.
pub fn convert(schedule: Schedule) -> Result<Schedule> {
    for start in PCIE_ONLY.iter().flat_map(|(_, starts)| *starts) {
        let exists = super::all().any(|test| test.name().starts_with(start));
        ensure!(exists, "{start} is said to need PCIe, but is no test");
    }
    let mut converted = Schedule::new();
    for (rig, mut tests) in schedule {
        if OTHER_RIGS.contains(rig) {
            continue;
        }
        tests.retain(|test| match lack(test) {
            Some(what) => {
                println!("left out {}: only PCIe has {what}", test.label(rig));
                false
            }
            None if *rig == TCP => test.rigs == [TCP],
            None => true,
        });
        let (kernel, suffix) = if *rig == TCP {
            ("debug", "debug")
        } else {
            (rig.kernel, "tcp")
        };
        let moved = Rig {
            name: format!("{}+{suffix}", rig.name).leak(),
            kernel,
            options: [rig.options, &["--transport=tcp"]].concat().leak(),
        };
        if !tests.is_empty() {
            converted.push((Box::leak(Box::new(moved)), tests));
        }
    }
    ensure!(!converted.is_empty(), "no such test runs over TCP");
    Ok(converted)
}
