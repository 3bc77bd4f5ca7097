// SPDX-License-Identifier: MIT OR Apache-2.0
//! Gzip members of any length, decoded on the device.

use std::fs;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters, job};

use crate::registry::tests;
use crate::support::csdctl::{
    PACKED, PLAIN, UNPACKED, best_path, expect_refusal, expect_within_budget, require_best, run_on,
};
use crate::support::data::{MIB, expect_file, expect_same, random, text};
use crate::support::faults::{arm, clear};

tests! {
    one_member_bypasses_host_memory: [STANDARD, ODD_LIMITS],
    a_member_survives_faults_and_resets: [STANDARD],
    damage_is_named_after_all_that_decodes: [STANDARD],
    a_damaged_member_of_ours_is_salvaged_around: [STANDARD],
    every_kind_of_member_bypasses_host_memory: [STANDARD],
    a_member_over_4_gib_bypasses_host_memory: [STANDARD],
}

/// Makes [`PACKED`] with a script that gets [`PLAIN`] as `$0`.
fn pack(script: &str) -> Result<()> {
    let script = format!("{{ {script}; }} >{PACKED}");
    cmd!("sh", "-ec", script, PLAIN).succeed().map(drop)
}

fn expect_peer_to_peer(data: &[u8], peer_share: f64) -> Result<()> {
    let measured = counters::during(|| run_on("p2p", &["decompress"], PACKED, UNPACKED))?;
    println!("{:?} for {} bytes", measured.1, data.len());
    expect_within_budget(measured, data.len(), peer_share);
    expect_file(UNPACKED, data)?;
    Ok(fs::remove_file(UNPACKED)?)
}

/// A member that passes this many checkpoints, and is quick to make.
fn long_member(checkpoints: usize) -> Result<Vec<u8>> {
    let data = [text(MIB + 1)?, text(20_011)?.repeat(900 * checkpoints)].concat();
    fs::write(PLAIN, &data)?;
    pack("igzip -c $0").map(|()| data)
}

fn one_member_bypasses_host_memory() -> Result<()> {
    // On a shorter one, the filesystems' own metadata would be most of the budget.
    expect_peer_to_peer(&long_member(2)?, 1.9)
}

fn a_member_survives_faults_and_resets() -> Result<()> {
    let data = long_member(1)?;
    // Two runs find that no batch holds it. Then three decode, check and look for zeros in each 4 MiB.
    for fault in [
        "corrupt --after 6",
        "corrupt --after 15",
        "reset --after 16",
        "fail --every 9",
    ] {
        arm(fault)?;
        let job = job::run(&["decompress", "-f", require_best()], PACKED, UNPACKED);
        clear()?;
        let job = job.context(fault)?;
        ensure!(job.report.retries > 0, "{fault}: {job:?}");
        expect_file(UNPACKED, &data).context(fault)?;
    }
    Ok(())
}

fn damage_is_named_after_all_that_decodes() -> Result<()> {
    fs::write(PLAIN, text(20_011)?.repeat(250))?;
    pack("igzip -c $0")?;
    let mut packed = fs::read(PACKED)?;
    let end = packed.len();
    fs::write(PACKED, &packed[..end - 999])?;
    let theirs = cmd!("gzip", "-dc", PACKED).attempt()?.stdout;
    let piped = format!("cat {PACKED} | csdctl decompress --require=device | cat");
    let ours = cmd!("sh", "-c", piped).attempt()?;
    ensure!(ours.stderr.ends_with(b"cut off: unexpected end of file\n"));
    expect_same("what came before the cut", &ours.stdout, &theirs)?;

    packed[end - 8] ^= 1;
    fs::write(PACKED, packed)?;
    let why = ["the CRC-32 does not match, in the gzip member at byte 0"];
    expect_refusal(cmd!("csdctl", "test", require_best(), PACKED), &why)?;
    expect_refusal(cmd!("csdctl", "decompress", PACKED, UNPACKED), &why)
}

fn a_damaged_member_of_ours_is_salvaged_around() -> Result<()> {
    let data = text(20_011)?.repeat(450);
    fs::write(PLAIN, &data)?;
    run_on(best_path(), &["compress", "-l1"], PLAIN, PACKED)?;
    let mut packed = fs::read(PACKED)?;
    packed[9999] ^= 1;
    fs::write(PACKED, packed)?;
    let output = cmd!("csdctl", "decompress", "--salvage", PACKED, UNPACKED).attempt()?;
    let said = String::from_utf8(output.stderr)?;
    let is_listed = said.contains("lost bytes 0 to 4194303 of the output");
    ensure!(output.status.code() == Some(1) && is_listed, "{said}");
    let salvaged = fs::read(UNPACKED)?;
    expect_same("the rest", &salvaged[4 * MIB..], &data[4 * MIB..])
}

/// A member with one block, which has the fixed codes and only literals of 8 bits.
fn single_block(data: &[u8], trailer: &[u8]) -> Vec<u8> {
    let words = data.iter().map(|byte| (0x30 + byte).reverse_bits());
    let (mut member, mut carry) = (b"\x1f\x8b\x08\0\0\0\0\0\0\xff".to_vec(), 0b011);
    for word in words.chain([0, 0]) {
        member.push(carry | word << 3);
        carry = word >> 5;
    }
    [&member, trailer].concat()
}

fn every_kind_of_member_bypasses_host_memory() -> Result<()> {
    let ascii = Vec::from_iter(text(31 * MIB + 1)?.iter().map(|byte| byte & 0x7f));
    fs::write(PLAIN, &ascii)?;
    for script in [
        "gzip -1c $0",
        "pigz -1c --comment \"$(seq 999)\" $0",
        "split -b 6000001 --filter igzip $0",
        "csdctl compress -l1 --single-member $0 /mnt/dst/one.gz; cat /mnt/dst/one.gz",
    ] {
        pack(script)?;
        expect_peer_to_peer(&ascii, 1.9).context(script)?;
    }
    let packed = fs::read(PACKED)?;
    fs::write(PACKED, single_block(&ascii, &packed[packed.len() - 8..]))?;
    cmd!("gzip", "-t", PACKED).succeed()?;
    expect_peer_to_peer(&ascii, 1.9).context("one block")?;

    for (data, script) in [
        (random(31 * MIB + 1), "pigz -0c $0"),
        (vec![b'a'; 40 * MIB + 1], "gzip -c $0"),
    ] {
        fs::write(PLAIN, &data)?;
        pack(script)?;
        expect_peer_to_peer(&data, 1.9).context(script)?;
    }
    Ok(())
}

fn a_member_over_4_gib_bypasses_host_memory() -> Result<()> {
    // Each piece ends with a full flush, so it can be repeated. The zeros become holes.
    const MAKE: &str = "
import sys, zlib
piece, times, out = open(sys.argv[1], 'rb').read(), 257, sys.stdout.buffer
z, crc = zlib.compressobj(6, 8, -15), 0
packed = z.compress(piece) + z.flush(zlib.Z_FULL_FLUSH)
for _ in range(times):
    crc = zlib.crc32(piece, crc)
out.write(bytes([31, 139, 8, 0, 0, 0, 0, 0, 0, 3]) + packed * times + z.flush())
out.write(crc.to_bytes(4, 'little') + (len(piece) * times % 2**32).to_bytes(4, 'little'))";
    let piece = [text(100_001)?, vec![0; 16 * MIB - 100_000]].concat();
    fs::write(PLAIN, &piece)?;
    fs::write(PACKED, cmd!("python3", "-c", MAKE, PLAIN).bytes()?)?;
    let (job, moved) = counters::during(|| run_on("p2p", &["decompress"], PACKED, UNPACKED))?;
    let bytes = 257 * piece.len() as u64;
    println!("{moved:?} for {bytes} bytes");
    ensure!(job.report.bytes_out == bytes && moved.host_bytes < bytes / 100);
    let last = cmd!("tail", "-c", (2 * piece.len()).to_string(), UNPACKED).bytes()?;
    expect_same("the pieces around 4 GiB", &last, &piece.repeat(2))
}
