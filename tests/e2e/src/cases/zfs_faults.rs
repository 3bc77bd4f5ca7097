// SPDX-License-Identifier: MIT OR Apache-2.0
//! A pool does not depend on the device.

use std::fs;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::zfs::{WORKS, disks, kstat, offline, offload_only, set, zfs, zpool};
use nvme_csd_harness::{cmd, sample};

use crate::registry::tests;
use crate::support::data::{MIB, expect_file, text};
use crate::support::faults::{Slot, arm, clear};
use crate::support::machine::{Controller, wait_until};
use crate::support::undo::Undo;
use crate::support::zfs::Modules::{Offloading, Stock};
use crate::support::zfs::{PATIENT, Pool, counted, create, expect_no_errors, records};

tests! {
    wrong_answers_and_damaged_copies_never_reach_the_pool: [ZFS],
    a_device_that_stops_delays_the_pool_and_is_used_again: [ZFS],
    memory_pressure_causes_no_error_and_no_hang: [ZFS_512_MIB],
}

/// A pool that needs every kind of work: each read goes to the disks, and one of those is gone.
struct Workload {
    pool: Pool,
    rounds: usize,
    text: Vec<u8>,
}

impl Workload {
    fn new(parameters: &'static str) -> Result<Self> {
        let pool = Pool::with(Offloading(parameters), &format!("raidz2 {}", disks(0..5)))?;
        set("zfs_nopwrite_enabled", 0)?;
        zfs("set primarycache=metadata recordsize=128K tank")?;
        create("tank/sha256", &["checksum=sha256"])?;
        offline([0])?;
        let text = text(16 * MIB)?;
        let rounds = 0;
        Ok(Self { pool, rounds, text })
    }

    /// Writes new files, and returns each one's path and contents.
    fn write(&mut self) -> Result<Vec<(String, Vec<u8>)>> {
        self.rounds += 1;
        let data = &self.text[self.rounds * 100_000..][..MIB];
        let mut files = Vec::new();
        for dataset in ["tank", "tank/sha256"] {
            let path = format!("{dataset}/{}", self.rounds);
            self.pool.write(&path, data.to_vec())?;
            files.push((format!("/{path}"), data.to_vec()));
        }
        Ok(files)
    }

    /// Has `faults` strike during writes, and again during reads of what was written. `recover`
    /// comes after each.
    fn survives(&mut self, faults: &[&str], recover: impl Fn() -> Result<()>) -> Result<()> {
        let mut files = Vec::new();
        for writes in [true, false] {
            self.wait_for_offload()?;
            let armed = faults.iter().map(|fault| arm(fault));
            let armed = armed.collect::<Result<Vec<_>>>()?;
            let counts = counted(|| {
                if writes {
                    files = self.write()?;
                    return Ok(());
                }
                (files.iter()).try_for_each(|(path, data)| expect_file(path, data))
            })?;
            let fell_back = |work| counts[&format!("{work}_fallbacks")] > 0;
            ensure!(
                armed[0].has_struck()? && WORKS.into_iter().any(fell_back),
                "{faults:?} had no effect: {counts:?}"
            );
            recover()?;
            expect_no_errors().with_context(|| format!("after {faults:?}"))?;
        }
        Ok(())
    }

    fn wait_for_offload(&self) -> Result<()> {
        wait_until("ZFS uses the device", || {
            let counts = counted(|| {
                fs::write("/tank/probe", &self.text[..128 << 10])?;
                zpool("sync tank").map(drop)
            })?;
            Ok(counts["gzip_offloaded"] > 0)
        })
    }

    fn finish(self) -> Result<()> {
        self.wait_for_offload()?;
        self.pool.check_on(Stock)
    }
}

fn wrong_answers_and_damaged_copies_never_reach_the_pool() -> Result<()> {
    let mut workload = Workload::new(PATIENT)?;
    for fault in [
        "corrupt --every 1",
        "corrupt --after 4",
        "corrupt --at command --every 1 --min-bytes 4096",
        "corrupt --at command --every 7 --min-bytes 32",
        "corrupt --at command --every 5",
        "overlong --every 5",
        "no-result --every 1",
        "fail --every 5",
        "fail --at command --every 11",
    ] {
        workload.survives(&[fault], clear)?;
    }
    // ZFS's data never passes through a CMB, so these have nothing to strike.
    let peer_faults = ["fail --every 9", "drop --at command --every 1", "dead-cmb"];
    workload.survives(&peer_faults, clear)?;

    // The checks of Fletcher-4 and parity miss the same damage to just their own two runs.
    offload_only(&["gzip", "gunzip", "sha256"], 4096)?;
    for fault in ["corrupt --every 2", "corrupt --every 5"] {
        workload.survives(&[fault], clear)?;
    }
    workload.finish()
}

fn a_device_that_stops_delays_the_pool_and_is_used_again() -> Result<()> {
    let mut workload = Workload::new("call_timeout_ms=2000 timeout_ms=3000")?;
    let slot = Slot::of(&Controller::csd()?)?;
    workload.survives(&["hold --after 5"], clear)?;
    for faults in [
        &["stall --after 5"][..],
        &["stall --at command --after 5"],
        &["reset --after 5"],
        &["reset --at command --after 5"],
        &["reset --after 5", "keep-memory"],
        &["reset --after 5", "lie huge-programs"],
        &["cut --after 5"],
        &["detach --after 5"],
        &["pull --after 5"],
    ] {
        workload.survives(faults, || slot.replug())?;
    }
    workload.finish()
}

fn memory_pressure_causes_no_error_and_no_hang() -> Result<()> {
    // It takes all but 60 MiB of what is free, gives it back, and starts again.
    const HOG: &str = "
import re, time
while True:
    free = int(re.search(r'MemAvailable: *(\\d+)', open('/proc/meminfo').read())[1]) >> 10
    held = [b'x' * (1 << 20) for _ in range(free - 60)]
    time.sleep(3)
    del held";
    const BYTES: u64 = 192 << 20;

    let mut pool = Pool::new(&format!("raidz2 {}", disks(0..4)))?;
    zfs("set compression=gzip-1 tank")?;
    let scanned = || -> Result<u64> {
        let vmstat = fs::read_to_string("/proc/vmstat")?;
        let line = vmstat
            .lines()
            .find_map(|it| it.strip_prefix("pgscan_kswapd "));
        Ok(line.context("no pgscan_kswapd")?.parse()?)
    };
    let scanned_before = scanned()?;
    let mut hog = cmd!("choom", "-n", "1000", "--", "python3", "-c", HOG);
    let mut hog = hog.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let hog = Undo::new(move || Ok(hog.kill().and_then(|()| hog.wait()).map(drop)?));

    let compare = || {
        cmd!(
            "cmp",
            "-n",
            BYTES.to_string(),
            "/mnt/sample/linux.tar",
            "/tank/large"
        )
        .succeed()
    };
    sample::copy_to("/tank/large", BYTES)?;
    pool.write("tank/small", records(0)?)?;
    compare()?;
    let counts = kstat("csd")?;
    assert!(
        counts["gzip_offloaded"] > 0 && counts["gunzip_offloaded"] > 0,
        "{counts:?}"
    );
    assert!(
        scanned()? - scanned_before > 10_000,
        "memory was never short"
    );
    drop(hog);

    pool.check_on(Stock)?;
    compare().map(drop)
}
