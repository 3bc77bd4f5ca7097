// SPDX-License-Identifier: MIT OR Apache-2.0
//! A long job that has its device to itself uses large chunks, and nothing else changes.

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
    a_fault_in_a_large_chunk_is_retried: [STANDARD],
    a_bad_member_in_a_large_chunk_is_treated_as_in_any_other: [STANDARD],
}

const CHUNK: usize = 4 * MIB;
const CHUNKS: usize = 34;
/// Five chunks of four members and fourteen of one. Each takes a run of its program, and one of its check.
const RUNS: u64 = 2 * (5 + 14);
/// With this depth, the runs come in the order of their chunks.
const SERIAL: &str = "--depth=1";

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
    // Looking for holes would take more runs.
    let options = ["--force", "--no-sparse", require_best()];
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
        let (words, company) = (["compress", "-l1", format], node.alloc(4096)?);
        let (_, shared) = job(&words, PLAIN, PACKED)?;
        assert_eq!(shared, 2 * CHUNKS as u64);
        let expected = fs::read(PACKED)?;
        node.free(company)?;
        node.wait_until_memory_is_free()?;

        let (_, packing) = job(&words, PLAIN, PACKED)?;
        expect_file(PACKED, &expected)?;
        let (_, unpacking) = job(&["decompress"], PACKED, UNPACKED)?;
        expect_unpacked()?;
        assert_eq!(packing, RUNS, "{format}");
        ensure!(unpacking < shared, "{format}: {unpacking} runs");
    }
    Ok(())
}

fn a_fault_in_a_large_chunk_is_retried() -> Result<()> {
    write_plain()?;
    job(&["compress", "-l1"], PLAIN, PACKED)?;
    let expected = fs::read(PACKED)?;
    // These runs belong to the fifth chunk, which is large in both directions.
    for fault in ["corrupt --after 9", "corrupt --after 10", "reset --after 9"] {
        let retried = |words: &[&str], src, dst| {
            arm(fault)?;
            let (Job { report, .. }, runs) = job(&[words, &[SERIAL]].concat(), src, dst)?;
            let was_large = runs < 2 * CHUNKS as u64;
            ensure!(
                report.retries == 1 && was_large,
                "{runs} runs for {report:?}"
            );
            Ok(())
        };
        retried(&["compress", "-l1"], PLAIN, PACKED)
            .and_then(|()| expect_file(PACKED, &expected))
            .and_then(|()| retried(&["decompress"], PACKED, UNPACKED))
            .and_then(|()| expect_unpacked())
            .context(fault)?;
    }
    Ok(())
}

fn a_bad_member_in_a_large_chunk_is_treated_as_in_any_other() -> Result<()> {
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
    // The first and the last member of a chunk.
    for member in [12, 15] {
        flip(start_of(member + 1) - 8)?;
        let place = start_of(member).to_string();
        expect_refusal(cmd!("csdctl", "decompress", PACKED, UNPACKED), &[&place])?;
    }
    // To gzip, the sizes in a header mean nothing.
    for (member, field) in [(13, 16), (14, 20)] {
        flip(start_of(member) + field)?;
        cmd!("csdctl", "decompress", "--force", PACKED, UNPACKED).succeed()?;
        expect_unpacked()?;
    }
    Ok(())
}
