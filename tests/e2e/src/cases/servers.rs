// SPDX-License-Identifier: MIT OR Apache-2.0
//! Peer-to-peer where servers keep their data: behind an IOMMU, multipath heads and md arrays.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};
use nvme_csd_sys::bindings as sys;
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::expect_gunzip;
use crate::support::data::{MIB, expect_file, names, text};
use crate::support::drive::Drive;
use crate::support::faults::{arm, clear};
use crate::support::machine::{Controller, wait_until};
use crate::support::route::Route;
use crate::support::undo::{self, Undo};
use crate::support::user::{ALICE, admit, as_user};

tests! {
    a_user_s_jobs_stay_peer_to_peer_on_raid_0_of_multipath_drives: [SERVER, IOMMU_BRIDGE],
    raid_0_needs_merging_off_only_where_addresses_differ: [SERVER, IOMMU_BRIDGE],
    every_member_of_an_array_is_proven: [SERVER],
    a_mirror_is_never_peer_to_peer: [SERVER],
    every_path_needs_a_route_as_paths_come_and_go: [SERVER],
}

const ARRAY: &str = "/dev/md0";
const MEMBERS: [&str; 2] = ["/dev/disk/m0", "/dev/disk/m1"];
const P2P: u32 = sys::NVME_CSD_REASON_NONE;

fn array(level: &str) -> Result<Undo> {
    // The debug kernel has them built in.
    cmd!("modprobe", "-a", "raid0", "raid1", "raid10").attempt()?;
    let mut create = cmd!("mdadm", "--create", ARRAY, "--run", "--assume-clean", "-n2");
    let create = create.args(["--level", level]).args(MEMBERS);
    let chunk = &["--chunk=64"][..usize::from(level != "1")];
    create.args(chunk).env("MDADM_NO_UDEV", "1").succeed()?;
    Ok(Undo::new(|| {
        // A closed file may keep it busy for a moment.
        wait_until("the array stops", || {
            let mut stop = cmd!("mdadm", "--stop", ARRAY);
            Ok(stop.env("MDADM_NO_UDEV", "1").attempt()?.status.success())
        })
    }))
}

/// For the hidden disk of each path.
fn turn_merging_off() -> Result<Vec<Undo>> {
    let mut disks = names("/sys/block")?;
    disks.retain(|disk| disk.starts_with("nvme") && disk.contains('c'));
    let turn_off = |disk| undo::set(format!("/sys/block/{disk}/queue/nomerges"), 2);
    disks.iter().map(turn_off).collect()
}

fn is_below_a_switch() -> Result<bool> {
    let place = fs::canonicalize(Controller::csd()?.sysfs().join("device"))?;
    Ok(place.strip_prefix("/sys/devices")?.components().count() > 3)
}

fn a_user_s_jobs_stay_peer_to_peer_on_raid_0_of_multipath_drives() -> Result<()> {
    const ON_ARRAY: &str = "/tmp/array";
    let _array = array("0")?;
    let _settings = is_below_a_switch()?.then(turn_merging_off).transpose()?;
    fs::create_dir(ON_ARRAY)?;
    cmd!("mkfs.xfs", "-qfK", ARRAY).succeed()?;
    cmd!("mount", ARRAY, ON_ARRAY).succeed()?;
    let _mount = Undo::new(|| cmd!("umount", "--lazy", ON_ARRAY).succeed().map(drop));
    for folder in ["/mnt/src/user", "/tmp/array/user"] {
        fs::create_dir(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o777))?;
    }
    let (data, _node) = (text(8 * MIB + 3)?, admit()?);
    fs::write("/mnt/src/user/a", &data)?;

    let job = |words: &str| -> Result<Value> {
        let words = words.replace("SSD", "/mnt/src/user");
        let words = words.replace("MD", "/tmp/array/user");
        let run = || cmd!("csdctl").args(words.split(' ')).succeed();
        let (output, moved) = counters::during(|| as_user(ALICE, run))?;
        let report: Value = serde_json::from_slice(&output.stdout)?;
        let length = data.len() as u64;
        let kept_out = moved.host_bytes < length / 16 && moved.peer_bytes >= 2 * length;
        ensure!(
            report["path"] == "p2p" && kept_out,
            "{words}: {moved:?} for {report}"
        );
        Ok(report)
    };
    job("copy --json SSD/a MD/a")?;
    job("compress --json -l1 MD/a MD/a.gz")?;
    job("decompress --json MD/a.gz SSD/b")?;
    job("ec encode --json -k2 -m2 SSD/a MD")?;
    job("ec decode --json -o SSD/c MD/a.02.shard MD/a.03.shard")?;
    job("run --json -o MD/lines filter MD/a the")?;
    let digest = cmd!("sha256sum", "/mnt/src/user/a").text()?;
    ensure!(job("hash --json MD/a")?.to_string().contains(&digest[..64]));

    expect_gunzip("/tmp/array/user/a.gz", &data)?;
    for copy in ["/tmp/array/user/a", "/mnt/src/user/b", "/mnt/src/user/c"] {
        expect_file(copy, &data)?;
    }
    let mut grep = cmd!("grep", "-aF", "the", "/mnt/src/user/a");
    expect_file("/tmp/array/user/lines", &grep.env("LC_ALL", "C").bytes()?)
}

fn raid_0_needs_merging_off_only_where_addresses_differ() -> Result<()> {
    let _array = array("0")?;
    let expected = match is_below_a_switch()? {
        true => sys::NVME_CSD_REASON_MERGING,
        false => P2P,
    };
    assert_eq!(Route::to(ARRAY)?.added.reason, expected);
    let settings = turn_merging_off()?;
    let route = Route::to(ARRAY)?;
    assert_eq!((route.load()?, route.store()?), (P2P, P2P));
    drop(settings);
    assert_eq!((route.load()?, route.store()?), (expected, expected));
    Ok(())
}

fn every_member_of_an_array_is_proven() -> Result<()> {
    let (_array, _settings) = (array("0")?, turn_merging_off()?);
    for member in ["m0", "m1"] {
        let route = Route::to(ARRAY)?;
        assert_eq!(route.store()?, P2P);
        arm(&format!("drop --on {member}"))?;
        assert_eq!(route.load()?, sys::NVME_CSD_REASON_DROPPED, "{member}");
        arm(&format!("drop --at write --on {member} --every 1"))?;
        assert_eq!(route.store()?, sys::NVME_CSD_REASON_UNPROVEN, "{member}");
        clear()?;
    }
    Ok(())
}

fn a_mirror_is_never_peer_to_peer() -> Result<()> {
    let (_settings, drive) = (turn_merging_off()?, sys::NVME_CSD_REASON_DRIVE);
    for level in ["1", "10"] {
        let _array = array(level)?;
        let route = Route::to(ARRAY)?;
        assert_eq!((route.added.reason, route.store()?), (drive, drive));
    }
    // Nor is an array that becomes one while its file is in use.
    let _array = array("0")?;
    let route = Route::to(ARRAY)?;
    assert_eq!(route.store()?, P2P);
    fs::write("/sys/block/md0/md/level", "raid10")?;
    assert_eq!((route.load()?, route.store()?), (drive, drive));
    Ok(())
}

fn every_path_needs_a_route_as_paths_come_and_go() -> Result<()> {
    const DISK: &str = "/dev/disk/split";
    let no_route = sys::NVME_CSD_REASON_NO_ROUTE;
    assert_eq!(Route::to(DISK)?.added.reason, no_route);
    let [_, far] = Drive::paths_of("split")?;
    far.unbind()?;
    let route = Route::to(DISK)?;
    assert_eq!((route.load()?, route.store()?), (P2P, P2P));
    far.restore()?;
    assert_eq!((route.load()?, route.store()?), (no_route, no_route));

    let route = Route::to("/mnt/dst/file")?;
    let [first, _] = Drive::paths_of("dst")?;
    assert_eq!((route.load()?, route.store()?), (P2P, P2P));
    first.unbind()?;
    assert_eq!((route.load()?, route.store()?), (P2P, P2P));
    arm("drop --at write --on dst --path 1 --every 1")?;
    first.restore()?;
    assert_eq!(route.store()?, sys::NVME_CSD_REASON_UNPROVEN);
    Ok(())
}
