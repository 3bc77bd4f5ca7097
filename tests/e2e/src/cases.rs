// SPDX-License-Identifier: MIT OR Apache-2.0
//! The tests. Each starts with empty SSDs, an empty /tmp, no fault armed and, unless its rig boots without it,
//! the module loaded.

mod allocation_failure;
mod authentication;
mod backup;
mod bad_input;
mod borrowed_cmb;
mod c_library;
mod copy_and_hash;
mod csdzip;
mod dedupe;
mod device_faults;
mod device_names;
mod deviceless_copy;
mod doctor;
mod endpoints;
mod erasure;
mod erasure_segments;
mod examples;
mod exhaustion;
mod fabric;
mod fabric_loss;
mod faithful;
mod fallback;
mod few_commands;
mod file_faults;
mod format;
mod install;
mod install_emulator;
mod install_refusals;
mod ioctl_chains;
mod ioctl_files;
mod ioctl_fuzz;
mod ioctl_plain;
mod ioctl_programs;
mod ioctl_refusals;
mod isolation_data;
mod isolation_files;
mod isolation_limits;
mod isolation_node;
mod large_blocks;
mod large_chunks;
mod layers;
mod library;
mod lies;
mod lifecycle;
mod long_members;
mod merging;
mod monitoring;
mod mount;
mod mount_testers;
mod nvme_cli;
mod offload_ioctls;
mod offload_jobs;
mod openzfs_patch;
mod other_formats;
mod own_programs;
mod passthrough;
mod passthrough_sharing;
mod peer_to_peer;
mod plain_device;
mod power_cut;
mod profiles;
mod proofs;
mod queries;
mod read_back;
mod resets;
mod round_trip;
mod run;
mod run_bad_programs;
mod runner;
mod runner_faults;
mod selftest;
mod servers;
mod shared_memory;
mod shared_target;
mod skipping;
mod small_files;
mod small_memory;
mod soak;
mod spreading;
mod stale_data;
mod teardown;
mod verification;
mod waiting;
mod zfs_faults;
mod zfs_install;
mod zfs_pools;
mod zoned;

use crate::registry::Test;

pub const MODULES: &[&[Test]] = &[
    peer_to_peer::TESTS,
    round_trip::TESTS,
    format::TESTS,
    mount::TESTS,
    mount_testers::TESTS,
    other_formats::TESTS,
    skipping::TESTS,
    endpoints::TESTS,
    stale_data::TESTS,
    proofs::TESTS,
    resets::TESTS,
    servers::TESTS,
    verification::TESTS,
    queries::TESTS,
    read_back::TESTS,
    large_chunks::TESTS,
    small_files::TESTS,
    small_memory::TESTS,
    profiles::TESTS,
    layers::TESTS,
    library::TESTS,
    authentication::TESTS,
    backup::TESTS,
    bad_input::TESTS,
    faithful::TESTS,
    fallback::TESTS,
    spreading::TESTS,
    device_names::TESTS,
    c_library::TESTS,
    copy_and_hash::TESTS,
    csdzip::TESTS,
    dedupe::TESTS,
    borrowed_cmb::TESTS,
    deviceless_copy::TESTS,
    passthrough::TESTS,
    passthrough_sharing::TESTS,
    erasure::TESTS,
    erasure_segments::TESTS,
    large_blocks::TESTS,
    run::TESTS,
    run_bad_programs::TESTS,
    own_programs::TESTS,
    selftest::TESTS,
    doctor::TESTS,
    nvme_cli::TESTS,
    plain_device::TESTS,
    monitoring::TESTS,
    ioctl_files::TESTS,
    ioctl_chains::TESTS,
    ioctl_plain::TESTS,
    ioctl_programs::TESTS,
    ioctl_refusals::TESTS,
    offload_ioctls::TESTS,
    offload_jobs::TESTS,
    isolation_node::TESTS,
    isolation_files::TESTS,
    isolation_data::TESTS,
    isolation_limits::TESTS,
    exhaustion::TESTS,
    waiting::TESTS,
    merging::TESTS,
    zoned::TESTS,
    allocation_failure::TESTS,
    ioctl_fuzz::TESTS,
    teardown::TESTS,
    lifecycle::TESTS,
    long_members::TESTS,
    few_commands::TESTS,
    file_faults::TESTS,
    device_faults::TESTS,
    lies::TESTS,
    fabric::TESTS,
    fabric_loss::TESTS,
    power_cut::TESTS,
    shared_memory::TESTS,
    shared_target::TESTS,
    soak::TESTS,
    runner::TESTS,
    runner_faults::TESTS,
    examples::TESTS,
    install_refusals::TESTS,
    install_emulator::TESTS,
    install::TESTS,
    openzfs_patch::TESTS,
    zfs_pools::TESTS,
    zfs_faults::TESTS,
    zfs_install::TESTS,
];
