// SPDX-License-Identifier: MIT OR Apache-2.0
//! Bad input gets a message that names the file and the cause, status 1, and no destination.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use crate::registry::tests;
use crate::support::csdctl::{
    PACKED, PLAIN, UNPACKED, best_path, compress, expect_gunzip, expect_refusal, round_trip, run_on,
};
use crate::support::data::{MIB, random, text};
use crate::support::members;

tests! {
    a_missing_source_is_refused: [STANDARD],
    a_directory_is_refused: [STANDARD],
    the_source_is_refused_as_destination_under_any_name: [STANDARD],
    an_existing_destination_is_replaced_only_by_force: [STANDARD],
    force_does_not_replace_what_looks_like_an_input: [STANDARD],
    a_full_disk_leaves_no_destination: [STANDARD, DEBUG],
    what_is_not_gzip_is_refused: [STANDARD],
    damaged_gzip_is_refused: [STANDARD, DEBUG],
    cut_off_gzip_is_refused: [STANDARD],
    one_bad_pair_does_not_stop_the_others: [STANDARD],
    wrong_usage_gives_status_2: [STANDARD],
}

const JOBS: [&str; 2] = ["compress", "decompress"];

fn a_missing_source_is_refused() -> Result<()> {
    JOBS.iter().try_for_each(|job| {
        expect_refusal(cmd!("csdctl", job, PLAIN, PACKED), &[PLAIN, "No such file"])
    })
}

fn a_directory_is_refused() -> Result<()> {
    let folder = "/mnt/src/folder";
    fs::create_dir(folder)?;
    fs::write(PLAIN, "data")?;
    for job in JOBS {
        expect_refusal(cmd!("csdctl", job, folder, PACKED), &[folder, "directory"])?;
    }
    expect_refusal(
        cmd!("csdctl", "compress", "--force", PLAIN, folder),
        &[folder, "directory"],
    )
}

fn the_source_is_refused_as_destination_under_any_name() -> Result<()> {
    // Being compressed, it is a file that --force could otherwise replace.
    fs::write(PLAIN, "data")?;
    compress(PLAIN, PACKED)?;
    fs::hard_link(PACKED, "/mnt/dst/hard")?;
    symlink(PACKED, "/mnt/dst/soft")?;
    for name in [PACKED, "/mnt/dst/hard", "/mnt/dst/soft"] {
        for job in JOBS {
            expect_refusal(
                cmd!("csdctl", job, "--force", PACKED, name),
                &[name, "same file"],
            )?;
        }
    }
    Ok(())
}

fn an_existing_destination_is_replaced_only_by_force() -> Result<()> {
    fs::write(PLAIN, "old")?;
    compress(PLAIN, PACKED)?;
    fs::write(PLAIN, "new")?;
    expect_refusal(
        cmd!("csdctl", "compress", PLAIN, PACKED),
        &[PACKED, "exists"],
    )?;
    expect_refusal(
        cmd!("csdctl", "decompress", PACKED, PLAIN),
        &[PLAIN, "exists"],
    )?;

    run_on(best_path(), &["compress", "--force"], PLAIN, PACKED)?;
    expect_gunzip(PACKED, b"new")?;
    fs::write(UNPACKED, "something longer")?;
    run_on(best_path(), &["decompress", "--force"], PACKED, UNPACKED)?;
    assert_eq!(fs::read(UNPACKED)?, b"new");
    Ok(())
}

fn force_does_not_replace_what_looks_like_an_input() -> Result<()> {
    let (other_plain, other_packed) = ("/mnt/src/other", "/mnt/dst/other.gz");
    for (plain, packed) in [(PLAIN, PACKED), (other_plain, other_packed)] {
        fs::write(plain, plain)?;
        compress(plain, packed)?;
    }
    expect_refusal(
        cmd!("csdctl", "compress", "--force", PLAIN, other_plain),
        &[other_plain, "compressed"],
    )?;
    expect_refusal(
        cmd!("csdctl", "decompress", "--force", PACKED, other_packed),
        &[other_packed, "compressed"],
    )
}

fn a_full_disk_leaves_no_destination() -> Result<()> {
    let dst = "/mnt/small/output";
    fs::write(PLAIN, random(20 * MIB))?;
    compress(PLAIN, PACKED)?;
    expect_refusal(
        cmd!("csdctl", "compress", PLAIN, dst),
        &[dst, "No space left"],
    )?;
    expect_refusal(
        cmd!("csdctl", "decompress", PACKED, dst),
        &[dst, "No space left"],
    )?;
    fs::remove_file(PACKED)?;
    round_trip(&random(MIB)).map(drop)
}

fn refuse_to_decompress(file: &[u8], cause: &str) -> Result<()> {
    fs::write(PACKED, file)?;
    expect_refusal(
        cmd!("csdctl", "decompress", PACKED, UNPACKED),
        &[PACKED, cause],
    )
}

/// A compressed file of several members, and the length of its first.
fn several_members() -> Result<(Vec<u8>, usize)> {
    fs::write(PLAIN, text(4 * MIB + 100_000)?)?;
    compress(PLAIN, PACKED)?;
    let file = fs::read(PACKED)?;
    let first = members::split(&file)?[0].bytes.len();
    assert!(first < file.len(), "the input is too small for two members");
    Ok((file, first))
}

fn what_is_not_gzip_is_refused() -> Result<()> {
    refuse_to_decompress(&text(MIB)?, "not in gzip format")
}

fn damaged_gzip_is_refused() -> Result<()> {
    let (file, first) = several_members()?;
    // In a stream, a checksum and a trailer's size.
    for position in [first / 2, file.len() - 8, file.len() - 4] {
        let mut damaged = file.clone();
        damaged[position] ^= 0x10;
        refuse_to_decompress(&damaged, "damaged")?;
    }
    Ok(())
}

fn cut_off_gzip_is_refused() -> Result<()> {
    let (file, first) = several_members()?;
    // Even between two members, where stock gzip could not tell.
    for length in [10, first / 2, first, first + 10, file.len() - 1] {
        refuse_to_decompress(&file[..length], "cut off")?;
    }
    Ok(())
}

fn one_bad_pair_does_not_stop_the_others() -> Result<()> {
    fs::write(PLAIN, "data")?;
    let output = cmd!(
        "csdctl",
        "compress",
        "/mnt/src/missing",
        "/mnt/dst/missing.gz",
        PLAIN,
        PACKED
    )
    .attempt()?;
    assert_eq!(output.status.code(), Some(1));
    expect_gunzip(PACKED, b"data")
}

fn wrong_usage_gives_status_2() -> Result<()> {
    fs::write(PLAIN, "data")?;
    for mut command in [
        cmd!("csdctl", "squeeze"),
        cmd!("csdctl", "compress", PLAIN, PACKED, PLAIN),
        cmd!("csdctl", "compress", "-l", "0", PLAIN, PACKED),
        cmd!("csdctl", "compress", "--require", "luck", PLAIN, PACKED),
    ] {
        assert_eq!(command.attempt()?.status.code(), Some(2), "{command:?}");
    }
    Ok(())
}
