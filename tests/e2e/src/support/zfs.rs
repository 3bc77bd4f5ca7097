// SPDX-License-Identifier: MIT OR Apache-2.0
//! A pool that moves between the patched ZFS and Debian's own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::zfs::{WORKS, kstat, offload_only, zfs, zpool};
use nvme_csd_harness::{cmd, counters};
use serde_json::Value;

use super::data::{MIB, expect_file, random, text};
use super::faults::unload_when_idle;
use super::machine::{csd_nodes, module_is_loaded, wait_until};

/// Parameters of nvme_csd with which a busy host causes no fallback.
pub const PATIENT: &str = "call_timeout_ms=600000 timeout_ms=600000";

/// Which modules are loaded.
#[derive(Clone, Copy)]
pub enum Modules {
    /// Debian's ZFS, and no nvme_csd.
    Stock,
    /// The patched ZFS, and no nvme_csd.
    PatchedAlone,
    /// The patched ZFS with every kind of work on from 4 KiB, and nvme_csd with these parameters.
    Offloading(&'static str),
}

impl Modules {
    pub fn load(self) -> Result<()> {
        if Path::new("/sys/module/zfs").exists() {
            wait_until("ZFS unloads", || Ok(cmd!("rmmod", "zfs").succeed().is_ok()))?;
        }
        if module_is_loaded() {
            unload_when_idle()?;
        }
        let insmod = |file| cmd!("insmod", format!("/rig/modules/{file}"));
        match self {
            Self::Stock => insmod("stock/zfs.ko").succeed().map(drop),
            Self::PatchedAlone => insmod("zfs.ko").succeed().map(drop),
            Self::Offloading(parameters) => {
                insmod("nvme_csd.ko")
                    .args(parameters.split(' '))
                    .succeed()?;
                wait_until("the device is bound", || Ok(!csd_nodes()?.is_empty()))?;
                insmod("zfs.ko").succeed()?;
                offload_only(&WORKS, 4096)
            }
        }
    }
}

/// The pool `tank`, with gzip-6 and records of 1 MiB. It is destroyed when dropped.
pub struct Pool {
    /// Each file that was written, and its contents.
    files: Vec<(String, Vec<u8>)>,
}

impl Pool {
    /// `vdevs` may start with further options.
    pub fn new(vdevs: &str) -> Result<Self> {
        Self::with(Modules::Offloading(PATIENT), vdevs)
    }

    pub fn with(modules: Modules, vdevs: &str) -> Result<Self> {
        modules.load()?;
        let options = "-f -o ashift=12 -O compression=gzip-6 -O recordsize=1M -O atime=off";
        zpool(&format!("create {options} tank {vdevs}"))?;
        Ok(Self { files: Vec::new() })
    }

    /// Writes a file whose path starts with its dataset's name, and waits until it is in the pool.
    pub fn write(&mut self, path: &str, data: Vec<u8>) -> Result<()> {
        fs::write(format!("/{path}"), &data)?;
        self.expect(path, data);
        zpool("sync tank").map(drop)
    }

    /// Adds a file that something else wrote to those that must read back.
    pub fn expect(&mut self, path: &str, data: Vec<u8>) {
        self.files.push((format!("/{path}"), data));
    }

    /// Reads every file from the disks.
    pub fn read(&self) -> Result<()> {
        self.move_to(None)?;
        self.read_as_cached()
    }

    pub fn read_as_cached(&self) -> Result<()> {
        (self.files.iter()).try_for_each(|(path, data)| expect_file(path, data))
    }

    /// Exports the pool and imports it again, which empties the ARC, and may change the modules.
    pub fn move_to(&self, modules: Option<Modules>) -> Result<()> {
        expect_no_errors()?;
        zpool("export tank")?;
        modules.map_or(Ok(()), Modules::load)?;
        zpool("import -l -d /dev/disk tank").map(drop)
    }

    /// Requires that these modules give back every byte, and that their scrub repairs nothing.
    pub fn check_on(&self, modules: Modules) -> Result<()> {
        self.move_to(Some(modules))?;
        self.read_as_cached()?;
        ensure!(scrub()? == 0, "the scrub repaired data");
        expect_no_errors()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Err(error) = zpool("destroy -f tank") {
            eprintln!("while tidying up: {error:#}");
        }
    }
}

/// Records of 1 MiB that shrink, one that does not, one of zeros and a short last one. Each `seed`
/// gives other text.
pub fn records(seed: usize) -> Result<Vec<u8>> {
    let text = text((seed + 1) * 3 * MIB)?.split_off(seed * 3 * MIB);
    let (most, last) = text.split_at(2 * MIB);
    Ok([
        most,
        &random(MIB + seed)[..MIB],
        &[0; MIB],
        &last[..700_001],
    ]
    .concat())
}

fn status() -> Result<Value> {
    let status: Value = serde_json::from_str(&zpool("status -j --json-int tank")?)?;
    Ok(status["pools"]["tank"].clone())
}

/// Returns the bytes that it repaired.
pub fn scrub() -> Result<u64> {
    zpool("scrub -w tank")?;
    let scan = &status()?["scan_stats"];
    ensure!(scan["state"] == "FINISHED" && scan["errors"] == 0, "{scan}");
    scan["processed"].as_u64().context("no count of repairs")
}

pub fn expect_no_errors() -> Result<()> {
    fn errors(vdev: &Value) -> Option<u64> {
        let own = ["read_errors", "write_errors", "checksum_errors"].map(|key| vdev[key].as_u64());
        let children = vdev["vdevs"].as_object().into_iter().flatten();
        own.into_iter()
            .chain(children.map(|(_, child)| errors(child)))
            .sum()
    }
    let status = status()?;
    ensure!(
        status["state"] != "SUSPENDED"
            && status["error_count"] == 0
            && errors(&status["vdevs"]["tank"]) == Some(0),
        "{}",
        zpool("status -v tank")?
    );
    Ok(())
}

/// How ZFS's counters for the device grew during `work`.
pub fn counted(work: impl FnOnce() -> Result<()>) -> Result<BTreeMap<String, i64>> {
    let before = kstat("csd")?;
    work()?;
    let mut counts = kstat("csd")?;
    counts.iter_mut().for_each(|(name, n)| *n -= before[name]);
    Ok(counts)
}

/// Requires that the device does each of `works` during `work` with no fallback, by the emulator's
/// count as well as ZFS's. Returns ZFS's counts.
pub fn on_device(
    works: &[&str],
    work: impl FnOnce() -> Result<()>,
) -> Result<BTreeMap<String, i64>> {
    let before = counters::read()?;
    let counts = counted(work)?;
    let runs = counters::read()?.program_runs - before.program_runs;
    let total = |counter: &str| -> i64 {
        let counts = WORKS.map(|work| counts[&format!("{work}_{counter}")]);
        counts.iter().sum()
    };
    let is_offloaded = |work| counts[&format!("{work}_offloaded")] > 0;
    ensure!(
        works.iter().all(is_offloaded) && total("fallbacks") == 0,
        "the device should have done {works:?}: {counts:?}"
    );
    // A call has three runs, but a batch of up to 32 records to compress has two for all.
    let compressed = counts["gzip_offloaded"] + counts["zstd_offloaded"];
    let least = 3 * (total("offloaded") - compressed) + (compressed + 15) / 16;
    ensure!(runs >= least.try_into()?, "only {runs} runs for {counts:?}");
    Ok(counts)
}

/// Makes a dataset.
pub fn create(dataset: &str, properties: &[&str]) -> Result<()> {
    let options: String = properties.iter().map(|it| format!("-o {it} ")).collect();
    zfs(&format!("create {options} {dataset}")).map(drop)
}

/// Opens the partition that ZFS made on the disk `zN`, for writing.
pub fn partition(number: usize) -> Result<File> {
    Ok(File::options()
        .write(true)
        .open(format!("/dev/disk/z{number}-part1"))?)
}
