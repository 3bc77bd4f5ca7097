// SPDX-License-Identifier: MIT OR Apache-2.0
//! Each target on the same few hundred inputs.

use std::panic;

fn holds(target: fn(&[u8]) -> bool, inputs: u64) {
    let accepts = |&seed: &u64| {
        let mut bytes = [0; 1024];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        panic::catch_unwind(|| target(&bytes)).unwrap_or_else(|_| panic!("with seed {seed}"))
    };
    let accepted = (0..inputs).filter(accepts).count() as u64;
    assert!(
        accepted.min(inputs - accepted) >= inputs / 20,
        "the inputs are one-sided: {accepted} of {inputs} were accepted"
    );
}

#[test]
fn every_command_completes() {
    holds(crate::commands, 200);
}

#[test]
fn a_reset_recovers_from_any_register_traffic() {
    holds(crate::registers, 200);
}

#[test]
fn a_pointer_moves_exactly_its_bytes_or_none() {
    holds(crate::pointers, 500);
}

#[test]
fn any_pdus_harm_only_their_own_connection() {
    holds(crate::pdus, 500);
}

#[test]
fn settings_are_accepted_or_explained() {
    holds(crate::settings, 2000);
}

#[test]
fn a_disk_is_explained_or_is_one_that_the_rig_can_make() {
    holds(crate::disk, 2000);
}

#[test]
fn each_control_request_gets_one_reply() {
    holds(crate::control, 500);
}

#[test]
fn programs_keep_within_their_exact_lengths() {
    holds(crate::programs, 3000);
}

#[test]
fn a_member_header_is_accepted_just_when_the_format_allows_it() {
    holds(crate::member, 2000);
}

#[test]
fn decompressing_agrees_with_another_decoder_or_leaves_nothing() {
    holds(crate::decompress, 500);
}

#[test]
fn a_stream_decoded_in_parts_agrees_with_zlib() {
    holds(crate::parts, 500);
}

#[test]
fn damaged_shards_give_the_right_bytes_or_none() {
    holds(crate::shards, 300);
}

#[test]
fn damaged_frames_never_give_wrong_bytes() {
    holds(crate::frames, 500);
}

#[test]
fn compiled_and_interpreted_ebpf_agree() {
    holds(crate::machine, 1500);
}

#[test]
fn a_damaged_ebpf_object_is_refused_or_runs_alike_in_both_modes() {
    holds(crate::objects, 500);
}
