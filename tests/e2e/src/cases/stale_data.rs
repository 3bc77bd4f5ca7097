// SPDX-License-Identifier: MIT OR Apache-2.0
//! What one job leaves in the device's memory and the CMB never reaches another's output.

use std::fs::{self, File};

use anyhow::Result;
use memchr::memmem;
use nvme_csd_harness::counters;

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, compress, decompress, expect_gunzip};
use crate::support::data::{MIB, random, text};
use crate::support::members;

tests! {
    padding_is_all_zeros: [STANDARD, ODD_LIMITS],
    holes_show_nothing_of_earlier_chunks: [STANDARD],
    nothing_of_an_earlier_job_lands_past_the_end_of_a_file: [STANDARD],
}

const MARK: &[u8] = b"SECRET";

/// Passes marked data that does not compress through the device's memory and the CMB.
fn soil_the_device() -> Result<()> {
    let mut data = random(32 * MIB);
    data.chunks_mut(2048)
        .for_each(|piece| piece[..MARK.len()].copy_from_slice(MARK));
    fs::write("/mnt/src/secret", data)?;
    compress("/mnt/src/secret", "/mnt/dst/secret.gz").map(drop)
}

fn padding_is_all_zeros() -> Result<()> {
    soil_the_device()?;
    fs::write(PLAIN, text(17 * MIB)?)?;
    compress(PLAIN, PACKED)?;
    let file = fs::read(PACKED)?;
    let padding: Vec<u8> = members::split(&file)?
        .iter()
        .flat_map(|member| member.padding)
        .copied()
        .collect();
    assert!(
        !padding.is_empty() && padding.iter().all(|&byte| byte == 0),
        "the padding is {padding:02x?}"
    );
    Ok(())
}

/// The data comes first, so that the holes are loaded into buffers that this same job has used.
fn holes_show_nothing_of_earlier_chunks() -> Result<()> {
    let mut data = random(40 * MIB);
    fs::write(PLAIN, &data)?;
    data.resize(56 * MIB + 3, 0);
    File::options()
        .write(true)
        .open(PLAIN)?
        .set_len(data.len() as u64)?;
    compress(PLAIN, PACKED)?;
    expect_gunzip(PACKED, &data)
}

/// A file's last block is longer than the file, so this searches the SSD itself.
fn nothing_of_an_earlier_job_lands_past_the_end_of_a_file() -> Result<()> {
    const CONTROL: &[u8] = b"the search finds what is there";
    soil_the_device()?;
    fs::write("/mnt/small/control", CONTROL)?;
    for length in [1, 513, 4097, 70_001] {
        let packed = format!("/mnt/small/{length}.gz");
        fs::write(PLAIN, random(length))?;
        compress(PLAIN, &packed)?;
        decompress(&packed, &format!("/mnt/small/{length}"))?;
    }
    counters::drop_caches()?;
    let ssd = fs::read("/dev/disk/small")?;
    assert!(memmem::find(&ssd, CONTROL).is_some());
    assert_eq!(memmem::find(&ssd, MARK), None);
    Ok(())
}
