// SPDX-License-Identifier: MIT OR Apache-2.0
//! Zstd and lz4 on the device, and other programs' files decoded there.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::{
    PACKED, PLAIN, UNPACKED, best_path, expect_refusal, expect_within_budget, require_best, run_on,
};
use crate::support::data::{MIB, expect_file, expect_same, text};

tests! {
    zstd_and_lz4_bypass_host_memory_both_ways: [STANDARD],
    bgzf_bypasses_host_memory: [STANDARD, ODD_LIMITS],
    foreign_members_that_fit_decode_on_the_device: [STANDARD],
    only_a_member_that_is_too_large_decodes_on_the_cpu: [STANDARD],
    a_flipped_bit_is_caught_in_every_format_and_direction: [STANDARD],
}

/// Makes [`PACKED`] from the output of a script that gets [`PLAIN`] as `$0`.
fn pack(script: &str) -> Result<()> {
    Ok(fs::write(
        PACKED,
        cmd!("sh", "-ec", script, PLAIN).bytes()?,
    )?)
}

fn zstd_and_lz4_bypass_host_memory_both_ways() -> Result<()> {
    let data = text(24 * MIB + 1001)?;
    fs::write(PLAIN, &data)?;
    for format in ["zstd", "lz4"] {
        let measure = |arguments: &[&str], src, dst| {
            let measured = counters::during(|| run_on(best_path(), arguments, src, dst));
            measured.map(|measured| expect_within_budget(measured, data.len(), 1.9))
        };
        measure(&["compress", "-f", "--format", format], PLAIN, PACKED)?;
        expect_same(format, &cmd!(format, "-dc", PACKED).bytes()?, &data)?;
        measure(&["decompress"], PACKED, UNPACKED)?;
        expect_file(UNPACKED, &data)?;
        fs::remove_file(UNPACKED)?;
    }
    Ok(())
}

fn bgzf_bypasses_host_memory() -> Result<()> {
    let data = text(24 * MIB + 1)?;
    fs::write(PLAIN, &data)?;
    pack("bgzip -l 1 -c $0")?;
    let measured = counters::during(|| run_on(best_path(), &["decompress"], PACKED, UNPACKED))?;
    expect_within_budget(measured, data.len(), 1.9);
    expect_file(UNPACKED, &data)
}

fn foreign_members_that_fit_decode_on_the_device() -> Result<()> {
    let data = text(4 * MIB + 50_003)?;
    fs::write(PLAIN, &data)?;
    for tool in [
        "pigz -1 --comment hello",
        "igzip -c",
        "zstd -1",
        "lz4 -q -BD -BX",
    ] {
        // The second batch starts at an odd offset, and zeros follow the end.
        pack(&format!(
            "{tool} </dev/null; split -b 2100001 --filter '{tool}' $0; head -c 999 /dev/zero"
        ))?;
        run_on(best_path(), &["decompress", "-f"], PACKED, UNPACKED)?;
        expect_file(UNPACKED, &data)?;
    }
    cmd!("csdctl", "test", require_best(), PACKED).bytes()?;
    let mut damaged = fs::read(PACKED)?;
    damaged[5000] ^= 1;
    fs::write(PACKED, damaged)?;
    expect_refusal(cmd!("csdctl", "test", require_best(), PACKED), &["damaged"])
}

fn only_a_member_that_is_too_large_decodes_on_the_cpu() -> Result<()> {
    let data = text(3 * MIB)?;
    fs::write(PLAIN, &data)?;
    pack("zstd -1 <$0; cat $0 $0 | zstd -1; zstd -1 <$0")?;
    let (job, moved) = counters::during(|| run_on("cpu", &["decompress"], PACKED, UNPACKED))?;
    assert!(job.notes.contains("more than the 4 MiB"), "{job:?}");
    // The device wrote the first frame's content and the last one's.
    assert!(
        (moved.peer_bytes > 4 * data.len() as u64 && moved.host_bytes < 9 * MIB as u64)
            || moved.net_bytes > 2 * data.len() as u64,
        "{moved:?}"
    );
    expect_file(UNPACKED, &data.repeat(4))?;
    let strict = cmd!(
        "csdctl",
        "decompress",
        "--require",
        "device",
        PACKED,
        "/tmp/out"
    );
    expect_refusal(strict, &["more than the 4 MiB"])
}

fn a_flipped_bit_is_caught_in_every_format_and_direction() -> Result<()> {
    let data = text(4 * MIB + 1)?;
    fs::write(PLAIN, &data)?;
    let survive = |arguments: &[&str], src: &str, dst: &str| -> Result<()> {
        cmd!("rigctl", "fault", "corrupt", "--after", "1").succeed()?;
        let mut job = cmd!("csdctl");
        let output = job
            .args(arguments)
            .args(["-f", "--json", src, dst])
            .succeed()?;
        let report: Value = serde_json::from_slice(&output.stdout)?;
        assert!(
            report["retries"] == 1 && report["path"] == best_path(),
            "{report}"
        );
        Ok(())
    };
    for format in ["zstd", "lz4"] {
        survive(&["compress", "--format", format], PLAIN, PACKED)?;
        expect_same(format, &cmd!(format, "-dc", PACKED).bytes()?, &data)?;
        survive(&["decompress"], PACKED, UNPACKED)?;
        expect_file(UNPACKED, &data)?;
    }
    for tool in ["igzip -c", "zstd", "lz4"] {
        pack(&format!("head -c 99999 $0 | {tool}"))?;
        survive(&["decompress"], PACKED, UNPACKED)?;
        expect_file(UNPACKED, &data[..99_999])?;
    }
    Ok(())
}
