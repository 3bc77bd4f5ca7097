// SPDX-License-Identifier: MIT OR Apache-2.0
//! A large job that has its device to itself does several chunks in a run, and nothing else changes.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::job::{self, Job};
use nvme_csd_harness::{cmd, counters};

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, UNPACKED, expect_refusal, require_best};
use crate::support::data::{MIB, expect_file, random};
use crate::support::faults::arm;
use crate::support::members;
use crate::support::raw::Node;

tests! {
    a_job_alone_writes_the_same_file_in_fewer_runs: [STANDARD],
    a_fault_in_a_wide_turn_is_redone: [STANDARD],
    a_bad_member_in_a_wide_turn_is_treated_as_in_a_narrow_one: [STANDARD],
}

const CHUNK: usize = 4 * MIB;
const CHUNKS: usize = 34;
/// With so few lanes, only the first two turns are narrow, and a busy host does not make them slow.
const DEPTH: &str = "--depth=2";
/// More than one lane's buffers, which a job counts as its own just before it has them.
const COMPANY: usize = 4 * CHUNK;

/// Mostly holes. The members differ in size, so that one is now and then far larger than the last.
fn write_plain() -> Result<()> {
    let file = File::create(PLAIN)?;
    for chunk in 0..CHUNKS {
        let length = if chunk % 7 == 6 { MIB } else { 5000 } + chunk;
        file.write_all_at(&random(length), (chunk * CHUNK + 3) as u64)?;
    }
    Ok(())
}

/// Also gives the number of runs.
fn job(words: &[&str], src: &str, dst: &str) -> Result<(Job, u64)> {
    let before = counters::read()?.program_runs;
    let options = ["--force", DEPTH, require_best()];
    let job = job::run(&[words, &options].concat(), src, dst)?;
    Ok((job, counters::read()?.program_runs - before))
}

fn expect_unpacked() -> Result<()> {
    cmd!("cmp", PLAIN, UNPACKED).succeed().map(drop)
}

fn a_job_alone_writes_the_same_file_in_fewer_runs() -> Result<()> {
    write_plain()?;
    let node = Node::open()?;
    for format in ["--format=gzip", "--format=zstd", "--format=lz4"] {
        let (words, company) = (["compress", "-l1", format], node.alloc(COMPANY)?);
        let (_, narrow) = job(&words, PLAIN, PACKED)?;
        assert_eq!(narrow, 2 * CHUNKS as u64);
        let expected = fs::read(PACKED)?;
        node.free(company)?;
        node.wait_until_memory_is_free()?;

        let (_, packing) = job(&words, PLAIN, PACKED)?;
        expect_file(PACKED, &expected)?;
        let (_, unpacking) = job(&["decompress"], PACKED, UNPACKED)?;
        expect_unpacked()?;
        ensure!(
            packing.max(unpacking) < narrow,
            "{format}: {packing} and {unpacking} runs"
        );
    }
    Ok(())
}

fn a_fault_in_a_wide_turn_is_redone() -> Result<()> {
    write_plain()?;
    job(&["compress", "-l1"], PLAIN, PACKED)?;
    let expected = fs::read(PACKED)?;
    for fault in ["corrupt --after 9", "corrupt --after 10", "reset --after 9"] {
        let redone = |words: &[&str], src, dst| {
            arm(fault)?;
            let report = job(words, src, dst)?.0.report;
            ensure!(report.retries > 0, "{report:?}");
            Ok(())
        };
        redone(&["compress", "-l1"], PLAIN, PACKED)
            .and_then(|()| expect_file(PACKED, &expected))
            .and_then(|()| redone(&["decompress"], PACKED, UNPACKED))
            .and_then(|()| expect_unpacked())
            .context(fault)?;
    }
    Ok(())
}

fn a_bad_member_in_a_wide_turn_is_treated_as_in_a_narrow_one() -> Result<()> {
    write_plain()?;
    job(&["compress", "-l1"], PLAIN, PACKED)?;
    let sound = fs::read(PACKED)?;
    let sizes: Vec<_> = members::split(&sound)?
        .iter()
        .map(|member| member.bytes.len())
        .collect();
    let start_of = |member: usize| sizes[..member].iter().sum::<usize>();
    let flip = |at: usize| {
        let mut file = sound.clone();
        file[at] ^= 4;
        fs::write(PACKED, file)
    };
    // The first and the last member of a turn, wherever the turns begin.
    for member in 12..16 {
        flip(start_of(member + 1) - 8)?;
        let place = start_of(member).to_string();
        expect_refusal(
            cmd!("csdctl", "decompress", DEPTH, PACKED, UNPACKED),
            &[&place],
        )?;
    }
    // To gzip, the sizes in a header mean nothing.
    for (member, field) in [(13, 16), (14, 20)] {
        flip(start_of(member) + field)?;
        cmd!("csdctl", "decompress", "--force", DEPTH, PACKED, UNPACKED).succeed()?;
        expect_unpacked()?;
    }
    Ok(())
}
