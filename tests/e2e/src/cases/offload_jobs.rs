// SPDX-License-Identifier: MIT OR Apache-2.0
//! Jobs on a device's own block namespaces, whose data must stay inside it.

use std::fs;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::job::{self, Report};
use nvme_csd_harness::{cmd, counters};
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::{expect_gunzip, expect_refusal};
use crate::support::data::{MIB, expect_same, random, text};
use crate::support::namespace::{self, FIRST, SECOND, traffic};
use crate::support::partition::Partition;

tests! {
    a_namespace_is_hashed_and_compressed_without_leaving_the_device: [TCP],
    partitions_are_worked_on_in_place_and_keep_their_bounds: [ODD_LIMITS],
}

/// Does a job on `length` bytes, of which under 1% may be seen outside the device.
fn inside<T>(length: usize, job: impl FnOnce() -> Result<T>) -> Result<T> {
    let (result, moved) = counters::during(job)?;
    ensure!(traffic(moved) < length / 100, "{moved:?} of {length}");
    Ok(result)
}

fn convert(verb: &str, src: &str, dst: &str, length: usize) -> Result<Report> {
    let arguments = [verb, "--force", "--require=p2p"];
    let job = inside(length, || job::run(&arguments, src, dst))?;
    ensure!(job.report.path == "p2p" && job.notes.is_empty(), "{job:?}");
    Ok(job.report)
}

fn expect_hash(path: &str, data: &[u8]) -> Result<()> {
    let mut hash = cmd!("csdctl", "hash", "--json", path);
    let report: Value = inside(data.len(), || hash.json())?;
    fs::write("/tmp/data", data)?;
    let expected = cmd!("sha256sum", "/tmp/data").text()?;
    assert_eq!(
        (&report["path"], &report["digest"]),
        (&"p2p".into(), &expected[..64].into())
    );
    Ok(())
}

fn expect_packed(path: &str, report: &Report, data: &[u8]) -> Result<()> {
    fs::write(
        "/tmp/packed",
        namespace::read(path, report.bytes_out as usize)?,
    )?;
    expect_gunzip("/tmp/packed", data)
}

fn blank(path: &str) -> Result<()> {
    cmd!("blkdiscard", "--force", path).succeed().map(drop)
}

fn a_namespace_is_hashed_and_compressed_without_leaving_the_device() -> Result<()> {
    blank(FIRST)?;
    blank(SECOND)?;
    let mut data = [text(3 * MIB)?, random(MIB + 1)].concat();
    namespace::write(FIRST, &data)?;
    data.resize(namespace::size(FIRST)?, 0);
    expect_hash(FIRST, &data)?;
    let report = convert("compress", FIRST, SECOND, data.len())?;
    expect_packed(SECOND, &report, &data)
}

fn partitions_are_worked_on_in_place_and_keep_their_bounds() -> Result<()> {
    const FENCE: usize = 3 * 4096;
    let (mut data, fence) = (text(MIB + 5)?, random(FENCE));
    data.resize(31 * MIB, 0);
    data.extend(random(4096));
    blank(FIRST)?;
    blank(SECOND)?;
    let whole = [&fence[..], &data, &fence].concat();
    namespace::write(FIRST, &whole)?;
    namespace::write(SECOND, &fence)?;
    let plain = Partition::add(FIRST, 1, FENCE..FENCE + data.len())?;
    let packed = Partition::add(SECOND, 1, FENCE..4 * MIB)?;

    namespace::quieten_ssds()?;
    expect_hash(&plain.path, &data)?;
    let report = convert("compress", &plain.path, &packed.path, data.len())?;
    expect_packed(&packed.path, &report, &data)?;
    expect_same("the fence", &namespace::read(SECOND, FENCE)?, &fence)?;

    // The device looks for data in the destination by itself.
    blank(&plain.path)?;
    namespace::open(&plain.path)?.write_all_at(b"data", MIB as u64 - 4)?;
    let careless = cmd!("csdctl", "compress", "--force", &packed.path, &plain.path);
    expect_refusal(careless, &[&plain.path])?;

    // The host reads the archive's start and end, and the kernel reads ahead, so it may take 5%.
    convert("decompress", &packed.path, &plain.path, 5 * data.len())?;
    expect_same(FIRST, &namespace::read(FIRST, whole.len())?, &whole)
}
