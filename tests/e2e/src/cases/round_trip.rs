// SPDX-License-Identifier: MIT OR Apache-2.0
//! Every input comes back exactly, from `csdctl decompress` and from stock gzip.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};

use crate::registry::tests;
use crate::support::csdctl::{
    PACKED, PLAIN, UNPACKED, best_path, compress, decompress, expect_gunzip, require_best,
    round_trip, round_trip_between,
};
use crate::support::data::{self, MIB, expect_file, expect_same, random, text};
use crate::support::members;

tests! {
    sizes_around_a_block_come_back: [STANDARD, QEMU_SSD, ODD_LIMITS, DEBUG, TCP],
    sizes_around_a_chunk_come_back: [STANDARD, ODD_LIMITS],
    random_data_comes_back: [STANDARD, QEMU_SSD, ODD_LIMITS, DEBUG],
    holes_come_back_as_zeros: [STANDARD, ODD_LIMITS, DEBUG],
    a_file_over_4_gib_comes_back_in_bounded_memory: [STANDARD],
    dirty_pages_win_over_what_the_ssd_holds: [STANDARD, DEBUG],
    any_filesystem_and_block_size_works_on_either_side: [STANDARD],
    jobs_at_the_same_time_keep_their_data_apart: [STANDARD, ODD_LIMITS, DEBUG],
    the_calgary_corpus_comes_back: [STANDARD],
    the_canterbury_corpus_comes_back: [STANDARD],
}

fn sizes_around_a_block_come_back() -> Result<()> {
    for length in [0, 1, 511, 512, 513, 4095, 4096, 4097] {
        round_trip(&random(length))?;
    }
    Ok(())
}

fn sizes_around_a_chunk_come_back() -> Result<()> {
    let data = text(16 * MIB)?;
    fs::write("/mnt/src/probe", &data)?;
    compress("/mnt/src/probe", "/mnt/dst/probe.gz")?;
    let chunk = members::split(&fs::read("/mnt/dst/probe.gz")?)?[0].input_bytes;
    assert!(
        chunk < data.len(),
        "the probe is too small to show the size of a chunk"
    );
    for length in [chunk - 1, chunk, chunk + 1] {
        round_trip(&data[..length])?;
    }
    Ok(())
}

fn random_data_comes_back() -> Result<()> {
    let report = round_trip(&random(9 * MIB + 12_345))?.report;
    assert!(
        report.bytes_out < report.bytes_in + report.bytes_in / 100,
        "it grew too much: {report:?}"
    );
    Ok(())
}

fn holes_come_back_as_zeros() -> Result<()> {
    let mut data = vec![0; 13 * MIB + 7];
    for (plain, packed) in [(PLAIN, PACKED), ("/mnt/dst/plain", "/mnt/src/packed.gz")] {
        let file = File::create(plain)?;
        file.set_len(data.len() as u64)?;
        // An unwritten extent is a hole too, though it has blocks.
        cmd!("fallocate", "--offset=2M", "--length=1M", plain).bytes()?;
        for (start, length) in [
            (5000, 100),
            (MIB, 4096),
            (2 * MIB + 8192, 4096),
            (4 * MIB - 3, 70_000),
        ] {
            data[start..start + length].copy_from_slice(&random(length));
            file.write_all_at(&data[start..start + length], start as u64)?;
        }
        counters::drop_caches()?;
        compress(plain, packed)?;
        expect_gunzip(packed, &data)?;
    }
    decompress(PACKED, UNPACKED)?;
    expect_file(UNPACKED, &data)
}

/// The file is sparse, with different data at offsets that are equal in their low 31 or 32 bits.
fn a_file_over_4_gib_comes_back_in_bounded_memory() -> Result<()> {
    const GIB: u64 = 1 << 30;
    let islands = [
        0,
        2 * GIB - MIB as u64,
        4 * GIB - MIB as u64,
        4 * GIB + 8 * MIB as u64,
    ];
    let file = File::create(PLAIN)?;
    for (index, start) in islands.into_iter().enumerate() {
        file.write_all_at(&random(2 * MIB + index), start)?;
    }
    let length = file.metadata()?.len();

    for job in [compress(PLAIN, PACKED)?, decompress(PACKED, UNPACKED)?] {
        assert!(job.resident_bytes < 32 * MIB as u64, "{job:?}");
    }
    assert_eq!(fs::metadata(UNPACKED)?.len(), length);

    // Emulated code is too slow to read it all. Equal inputs compress alike, so compare through the device,
    // having checked the islands and their surroundings directly.
    let unpacked = File::open(UNPACKED)?;
    for start in islands.map(|island| island.saturating_sub(MIB as u64)) {
        let mut found = vec![0; (length - start).min(4 * MIB as u64) as usize];
        let mut expected = found.clone();
        unpacked.read_exact_at(&mut found, start)?;
        File::open(PLAIN)?.read_exact_at(&mut expected, start)?;
        expect_same(&format!("the part at {start}"), &found, &expected)?;
    }
    compress(UNPACKED, "/mnt/dst/again.gz")?;
    expect_file("/mnt/dst/again.gz", &fs::read(PACKED)?)
}

fn dirty_pages_win_over_what_the_ssd_holds() -> Result<()> {
    for (plain, packed) in [(PLAIN, PACKED), ("/mnt/dst/plain", "/mnt/src/packed.gz")] {
        let mut data = text(2 * MIB)?;
        fs::write(plain, &data)?;
        let file = File::options().write(true).open(plain)?;
        file.sync_all()?;
        // Overwrite some of it, and add some that has no blocks yet.
        data.truncate(MIB + 1);
        data.extend(random(2 * MIB));
        file.write_all_at(&data[MIB..], MIB as u64)?;
        compress(plain, packed)?;
        expect_gunzip(packed, &data)?;
    }
    Ok(())
}

fn any_filesystem_and_block_size_works_on_either_side() -> Result<()> {
    let disks = [
        ("src", "ext4 512"),
        ("dst", "xfs 512"),
        ("ext4-4k", "ext4 4096"),
        ("xfs-4k", "xfs 4096"),
    ];
    let data = text(4 * MIB + 70_001)?;
    for (index, (from, kind)) in disks.into_iter().enumerate() {
        let found = cmd!("findmnt", "-no", "FSTYPE", format!("/mnt/{from}")).text()?;
        let block = cmd!("blockdev", "--getss", format!("/dev/disk/{from}")).text()?;
        assert_eq!(format!("{} {}", found.trim(), block.trim()), kind);
        // The way back covers the opposite direction.
        for (to, _) in &disks[index..] {
            round_trip_between(
                &format!("/mnt/{from}"),
                &format!("/mnt/{to}"),
                best_path(),
                &data,
            )?;
        }
    }
    Ok(())
}

fn jobs_at_the_same_time_keep_their_data_apart() -> Result<()> {
    let inputs: Vec<Vec<u8>> = (0..3).map(|index| random(5 * MIB + index)).collect();
    for (index, data) in inputs.iter().enumerate() {
        fs::write(format!("/mnt/src/{index}"), data)?;
    }
    let job = &[
        "csdctl compress",
        require_best(),
        "/mnt/src/{} /mnt/dst/{}.gz",
    ]
    .join(" ");
    cmd!("sh", "-c", format!("seq 0 2 | xargs -P3 -I{{}} {job}")).bytes()?;
    inputs
        .iter()
        .enumerate()
        .try_for_each(|(index, data)| expect_gunzip(&format!("/mnt/dst/{index}.gz"), data))
}

fn the_calgary_corpus_comes_back() -> Result<()> {
    corpus("calgary", 3.047)
}

fn the_canterbury_corpus_comes_back() -> Result<()> {
    corpus("canterbury", 3.837)
}

/// Also compares the total ratio with that of zlib at level 6.
fn corpus(name: &str, zlib_ratio: f64) -> Result<()> {
    let folder = data::public("corpora").join(name);
    let (mut bytes_in, mut bytes_out) = (0, 0);
    for file in data::names(&folder)? {
        let report = round_trip(&fs::read(folder.join(file))?)?.report;
        bytes_in += report.bytes_in;
        bytes_out += report.bytes_out;
    }
    let ratio = bytes_in as f64 / bytes_out as f64;
    assert!(
        ratio > zlib_ratio / 1.03,
        "the ratio is {ratio:.3}, and zlib's {zlib_ratio}"
    );
    Ok(())
}
