// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl copy` and `csdctl hash` on a device.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{cmd, counters, job};

use crate::registry::tests;
use crate::support::csdctl::{PLAIN, best_path, expect_within_budget, run_on};
use crate::support::data::{MIB, expect_file, random};
use crate::support::machine;

tests! {
    copy_and_hash_bypass_host_memory: [STANDARD],
    all_three_paths_give_the_same_copies_and_digests: [STANDARD],
    a_flipped_bit_never_reaches_a_digest: [STANDARD],
}

const COPY: &str = "/mnt/dst/copy";

fn copy_and_hash_bypass_host_memory() -> Result<()> {
    let data = random(24 * MIB + 1);
    fs::write(PLAIN, &data)?;
    expect_within_budget(
        counters::during(|| job::run(&["copy"], PLAIN, COPY))?,
        data.len(),
        // It passes through the CMB alone, so only the SSDs count its bytes.
        0.99,
    );
    expect_file(COPY, &data)?;
    for algo in ["sha256", "crc32c"] {
        let hash = || job::run_on_files(&["hash", "--algo", algo], &[PLAIN]);
        expect_within_budget(counters::during(hash)?, data.len(), 1.9);
    }
    Ok(())
}

fn all_three_paths_give_the_same_copies_and_digests() -> Result<()> {
    let files = [0, 1, 4097, 4 * MIB + 3].map(random);
    let mut crcs = Vec::new();
    for (path, folder) in [
        (best_path(), "/mnt/src"),
        ("host-memory", "/tmp"),
        // Between SSDs, a copy goes through a CMB even without the module.
        ("cpu", "/tmp"),
    ] {
        if path == "cpu" {
            machine::hide_devices()?;
        }
        let names = ["a", "b", "c", "d"];
        for (name, data) in names.iter().zip(&files) {
            let src = format!("{folder}/{name}");
            fs::write(&src, data)?;
            run_on(path, &["copy", "--force"], &src, COPY)?;
            expect_file(COPY, data)?;
        }
        let hash = |algo| {
            cmd!("csdctl", "hash", "--algo", algo)
                .args(names)
                .current_dir(folder)
                .succeed()
        };
        let sha256 = hash("sha256")?;
        assert_eq!(
            sha256.stdout,
            cmd!("sha256sum").args(names).current_dir(folder).bytes()?
        );
        let notes = String::from_utf8(sha256.stderr)?;
        assert!(
            if path == "p2p" {
                notes.is_empty()
            } else {
                notes.contains(path)
            },
            "{notes}"
        );
        crcs.push(hash("crc32c")?.stdout);
    }
    assert!(crcs.iter().all(|lines| *lines == crcs[2]), "{crcs:?}");
    Ok(())
}

fn a_flipped_bit_never_reaches_a_digest() -> Result<()> {
    fs::write(PLAIN, random(4 * MIB + 1))?;
    for algo in ["sha256", "crc32c"] {
        let mut hash = cmd!("csdctl", "hash", "--algo", algo, PLAIN);
        let right = hash.bytes()?;
        for run in [1, 4] {
            cmd!("rigctl", "fault", "corrupt", "--after", run.to_string()).succeed()?;
            let output = hash.succeed()?;
            assert!(
                output.stdout == right && stderr(&output).contains("needed 1 retry"),
                "{output:?}"
            );
        }
    }
    Ok(())
}
