// SPDX-License-Identifier: MIT OR Apache-2.0
//! What the device writes to a pool, Debian's own ZFS reads, and the reverse.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::zfs::{WORKS, disks, kstat, offline, offload_only, set, zfs, zpool};
use nvme_csd_harness::{checkout, cmd, counters};

use crate::registry::tests;
use crate::support::data::{MIB, random, text};
use crate::support::machine::wait_until;
use crate::support::zfs::Modules::{Offloading, PatchedAlone, Stock};
use crate::support::zfs::{
    PATIENT, Pool, counted, create, expect_no_errors, on_device, partition, records, scrub,
};

tests! {
    each_switch_and_least_size_holds: [ZFS],
    raidz1_moves_both_ways_and_resilvers_a_disk: [ZFS],
    raidz2_moves_both_ways_and_resilvers_two_disks: [ZFS],
    raidz3_moves_both_ways_and_resilvers_three_disks: [ZFS],
    draid_moves_both_ways_and_rebuilds_onto_its_spare: [ZFS],
    an_expanded_vdev_moves_both_ways: [ZFS],
    silent_damage_to_data_and_parity_is_repaired: [ZFS],
    every_level_and_record_size_is_read_by_stock_zfs: [ZFS],
    zstd_is_read_by_stock_zfs_and_stays_in_software_where_it_must: [ZFS],
    encryption_dedup_and_nopwrite_keep_zlibs_bytes: [ZFS],
    an_l2arc_works_with_compressed_arc_off: [ZFS],
    streams_are_sent_and_received_both_ways: [ZFS],
    the_patched_zfs_works_without_the_driver: [ZFS],
    the_runner_loads_either_zfs_on_a_machine_with_no_device: [HOST],
}

const WRITING: [&str; 4] = ["gzip", "sha256", "fletcher4", "raidz_gen"];
const READING: [&str; 3] = ["gunzip", "sha256", "fletcher4"];

/// Writes a file with each checksum.
fn write_both(pool: &mut Pool, seed: usize) -> Result<()> {
    if fs::metadata("/tank/sha256").is_err() {
        create("tank/sha256", &["checksum=sha256"])?;
    }
    pool.write(&format!("tank/{seed}"), records(seed)?)?;
    pool.write(&format!("tank/sha256/{seed}"), records(seed + 1)?)
}

/// The device writes and stock ZFS checks, and then the reverse.
fn move_both_ways(pool: &mut Pool) -> Result<()> {
    on_device(&WRITING, || write_both(pool, 0))?;
    pool.check_on(Stock)?;
    write_both(pool, 2)?;
    pool.move_to(Some(Offloading(PATIENT)))?;
    on_device(&READING, || pool.read_as_cached())?;
    // A scrub generates each row's parity again, and compares it.
    on_device(&["raidz_gen"], || {
        scrub().map(|repaired| assert_eq!(repaired, 0))
    })?;
    expect_no_errors()
}

fn raidz(parity: usize) -> Result<()> {
    let width = parity + 3;
    let mut pool = Pool::new(&format!("raidz{parity} {}", disks(0..width)))?;
    move_both_ways(&mut pool)?;

    offline((0..parity).map(|lost| 2 * lost))?;
    on_device(&["raidz_rec"], || pool.read())?;
    on_device(&["raidz_rec", "raidz_gen"], || {
        for lost in 0..parity {
            let (old, new) = (disks([2 * lost]), disks([width + lost]));
            zpool(&format!("replace -f tank {old} {new}"))?;
        }
        zpool("wait -t resilver,replace tank").map(drop)
    })?;
    assert_eq!(zpool("list -Ho health tank")?, "ONLINE\n");
    pool.check_on(Stock)
}

fn raidz1_moves_both_ways_and_resilvers_a_disk() -> Result<()> {
    raidz(1)
}

fn raidz2_moves_both_ways_and_resilvers_two_disks() -> Result<()> {
    raidz(2)
}

fn raidz3_moves_both_ways_and_resilvers_three_disks() -> Result<()> {
    raidz(3)
}

fn draid_moves_both_ways_and_rebuilds_onto_its_spare() -> Result<()> {
    let mut pool = Pool::new(&format!("draid2:3d:1s {}", disks(0..7)))?;
    move_both_ways(&mut pool)?;
    offline([1, 4])?;
    on_device(&["raidz_rec"], || pool.read())?;
    // A sequential rebuild has no checksums to go by, so only the later scrub can find it wrong.
    set("zfs_rebuild_scrub_enabled", 0)?;
    on_device(&["raidz_rec"], || {
        zpool(&format!("replace -sw tank {} draid2-0-0", disks([1]))).map(drop)
    })?;
    pool.check_on(Stock)
}

fn an_expanded_vdev_moves_both_ways() -> Result<()> {
    let mut pool = Pool::new(&format!("raidz2 {}", disks(0..4)))?;
    on_device(&WRITING, || write_both(&mut pool, 4))?;
    zpool(&format!("attach -fw tank raidz2-0 {}", disks([4])))?;
    zpool("wait -t scrub tank")?;
    move_both_ways(&mut pool)?;
    offline([0, 4])?;
    on_device(&["raidz_rec"], || pool.read())?;
    expect_no_errors()
}

fn silent_damage_to_data_and_parity_is_repaired() -> Result<()> {
    let mut pool = Pool::new(&format!("raidz2 {}", disks(0..5)))?;
    write_both(&mut pool, 0)?;
    // All the metaslabs of two disks, and none of their labels.
    zpool("export tank")?;
    let noise = random(4 * MIB);
    for disk in [partition(1)?, partition(2)?] {
        for offset in (4 * MIB..480 * MIB).step_by(noise.len()) {
            disk.write_all_at(&noise, offset as u64)?;
        }
        disk.sync_all()?;
    }
    zpool("import -d /dev/disk tank")?;
    let counts = counted(|| scrub().map(|repaired| assert!(repaired > 0)))?;
    assert!(counts["raidz_rec_offloaded"] > 0, "{counts:?}");
    zpool("clear tank")?;
    pool.check_on(Stock)
}

fn every_level_and_record_size_is_read_by_stock_zfs() -> Result<()> {
    let mut pool = Pool::new(&format!("raidz1 {}", disks(0..3)))?;
    let mut stored = Vec::new();
    for level in 1..=9 {
        zfs(&format!("set compression=gzip-{level} tank"))?;
        let path = format!("tank/level-{level}");
        on_device(&["gzip"], || pool.write(&path, text(2 * MIB)?))?;
        let blocks = cmd!("stat", "--format=%b", format!("/{path}")).text()?;
        stored.push(blocks.trim().parse::<u64>()?);
    }
    assert!(
        stored[0] > stored[5] && stored[5] >= stored[8],
        "{stored:?}"
    );

    zfs("set compression=gzip-1 checksum=sha256 tank")?;
    set("zfs_nopwrite_enabled", 0)?;
    for size in [8 << 10, 128 << 10, 16 * MIB] {
        zfs(&format!("set recordsize={size} tank"))?;
        let data = [text(size)?, random(size)].concat();
        let counts = on_device(&["gzip", "sha256", "raidz_gen"], || {
            pool.write(&format!("tank/size-{size}"), data)
        })?;
        assert_eq!(counts["gzip_bytes"], 2 * size as i64);
    }
    let counts = on_device(&["gunzip"], || pool.read())?;
    assert!(counts["gunzip_bytes"] > 34 * MIB as i64, "{counts:?}");

    // Direct I/O gives the hooks the pages of a process.
    zfs("set recordsize=1M direct=always tank")?;
    on_device(&["gzip"], || {
        let (from, to) = ("if=/tank/level-1", "of=/tank/direct");
        cmd!("dd", from, to, "bs=1M", "oflag=direct")
            .succeed()
            .map(drop)
    })?;
    pool.expect("tank/direct", text(2 * MIB)?);
    pool.check_on(Stock)
}

fn zstd_is_read_by_stock_zfs_and_stays_in_software_where_it_must() -> Result<()> {
    let mut pool = Pool::new(&format!("raidz1 {}", disks(0..3)))?;
    let mut stored = Vec::new();
    for (name, size) in [
        ("zstd-1", MIB),
        ("zstd", MIB),
        ("zstd-19", MIB),
        ("zstd-3", 8 << 10),
        ("zstd-2", 4 * MIB),
    ] {
        zfs(&format!("set compression={name} recordsize={size} tank"))?;
        let path = format!("tank/{name}");
        on_device(&["zstd"], || pool.write(&path, records(0)?))?;
        let blocks = cmd!("stat", "--format=%b", format!("/{path}")).text()?;
        stored.push(blocks.trim().parse::<usize>()? * 512);
    }
    assert!(
        2 * MIB > stored[0] && stored[0] > stored[1] && stored[1] > stored[2],
        "{stored:?}"
    );

    // The device has no fast levels, and dedup needs the bytes that ZFS would make.
    create("tank/fast", &["compression=zstd-fast"])?;
    create("tank/dedup", &["dedup=on"])?;
    let counts = counted(|| {
        pool.write("tank/fast/file", text(MIB)?)?;
        pool.write("tank/dedup/file", text(MIB)?)
    })?;
    let names = ["zstd_offloaded", "zstd_fallbacks", "zstd_needs_software"];
    assert_eq!(names.map(|name| counts[name]), [0, 0, 1]);
    pool.check_on(Stock)
}

fn encryption_dedup_and_nopwrite_keep_zlibs_bytes() -> Result<()> {
    fs::write("/tmp/key", random(32))?;
    let key = [
        "encryption=on",
        "keyformat=raw",
        "keylocation=file:///tmp/key",
    ];
    let mut pool = Pool::with(Stock, &format!("raidz2 {}", disks(0..5)))?;
    create("tank/secret", &key)?;
    create("tank/dedup", &["dedup=on"])?;
    create("tank/nopwrite", &["checksum=sha256"])?;
    for dataset in ["secret", "dedup", "nopwrite"] {
        pool.write(&format!("tank/{dataset}/stock"), records(0)?)?;
    }
    zfs("snapshot tank/nopwrite@before")?;

    pool.move_to(Some(Offloading(PATIENT)))?;
    let counts = on_device(&["gunzip", "sha256", "raidz_gen"], || {
        pool.read_as_cached()?;
        pool.write("tank/secret/device", records(1)?)?;
        pool.write("tank/dedup/device", records(0)?)?;
        // These blocks are written for the intent log, by dmu_sync().
        zfs("set logbias=throughput tank/dedup")?;
        let mut synced = File::create("/tank/dedup/synced")?;
        synced.write_all(&records(0)?)?;
        synced.sync_all()?;
        let same = File::options().write(true).open("/tank/nopwrite/stock")?;
        same.write_all_at(&records(0)?, 0)?;
        zpool("sync tank").map(drop)
    })?;
    assert_eq!(counts["gzip_offloaded"], 0);
    assert!(counts["gzip_needs_zlib"] >= 16, "{counts:?}");
    assert_eq!(zpool("list -Hpo dedupratio tank")?, "3.00\n");
    let rewritten: usize = zfs("get -Hpo value written tank/nopwrite")?
        .trim()
        .parse()?;
    assert!(rewritten < MIB / 4, "{rewritten}");
    pool.check_on(Stock)
}

/// Reads all files until some come from the L2ARC, and returns its hits and bad checksums.
fn read_through_l2arc(pool: &Pool) -> Result<[i64; 2]> {
    zpool(&format!("add -f tank cache {}", disks([8])))?;
    set("l2arc_noprefetch", 0)?;
    set("l2arc_headroom", 0)?;
    let before = kstat("arcstats")?;
    let grown = |name: &str| anyhow::Ok(kstat("arcstats")?[name] - before[name]);
    pool.read_as_cached()?;
    wait_until(
        "the L2ARC is fed",
        || Ok(grown("l2_size")? > 2 * MIB as i64),
    )?;
    wait_until("the L2ARC is read", || {
        // This empties the ARC.
        counters::drop_caches()?;
        pool.read_as_cached()?;
        Ok(grown("l2_hits")? > 0)
    })?;
    let counts = [grown("l2_hits")?, grown("l2_cksum_bad")?];
    zpool(&format!("remove tank {}", disks([8])))?;
    Ok(counts)
}

fn an_l2arc_works_with_compressed_arc_off() -> Result<()> {
    let mut pool = Pool::new(&format!("raidz1 {}", disks(0..3)))?;
    set("zfs_compressed_arc_enabled", 0)?;
    set("zfs_arc_shrinker_limit", 0)?;
    set("zfs_arc_min", 32 * MIB)?;
    let counts = on_device(&["raidz_gen"], || pool.write("tank/zlib", text(40 * MIB)?))?;
    assert_eq!(counts["gzip_offloaded"], 0);
    let [hits, bad] = read_through_l2arc(&pool)?;
    assert!(hits > 0 && bad == 0, "{hits} hits, {bad} bad");

    // Blocks from before it was turned off miss the L2ARC, and do no harm.
    set("zfs_compressed_arc_enabled", 1)?;
    on_device(&["gzip"], || pool.write("tank/device", text(8 * MIB)?))?;
    set("zfs_compressed_arc_enabled", 0)?;
    pool.move_to(None)?;
    read_through_l2arc(&pool)?;
    pool.check_on(Stock)
}

fn streams_are_sent_and_received_both_ways() -> Result<()> {
    const FLAGS: [&str; 3] = ["L", "Lc", "Lw"];
    let send = |dataset: &str| -> Result<()> {
        zfs(&format!("snapshot tank/{dataset}@sent"))?;
        for flags in FLAGS {
            let mut send = cmd!(
                "zfs",
                "send",
                format!("-{flags}"),
                format!("tank/{dataset}@sent")
            );
            send.stdout(File::create(format!("/tmp/{dataset}-{flags}"))?)
                .succeed()?;
        }
        Ok(())
    };
    let receive = |pool: &mut Pool, dataset: &str, seed| -> Result<()> {
        for flags in FLAGS {
            let name = format!("{dataset}-{flags}");
            let mut receive = cmd!("zfs", "receive", format!("tank/{name}"));
            receive
                .stdin(File::open(format!("/tmp/{name}"))?)
                .succeed()?;
            pool.expect(&format!("tank/{name}/file"), records(seed)?);
        }
        Ok(())
    };

    let mut pool = Pool::new(&format!("raidz2 {}", disks(0..4)))?;
    create("tank/device", &[])?;
    on_device(&["gzip", "gunzip"], || {
        pool.write("tank/device/file", records(0)?)?;
        pool.move_to(None)?;
        send("device")
    })?;
    pool.move_to(Some(Stock))?;
    receive(&mut pool, "device", 0)?;
    create("tank/stock", &[])?;
    pool.write("tank/stock/file", records(1)?)?;
    send("stock")?;
    pool.move_to(Some(Offloading(PATIENT)))?;
    on_device(&["gzip", "raidz_gen"], || receive(&mut pool, "stock", 1))?;
    on_device(&["gunzip"], || pool.read())?;
    pool.check_on(Stock)
}

fn each_switch_and_least_size_holds() -> Result<()> {
    let mut pool = Pool::new(&format!("raidz2 {}", disks(0..5)))?;
    set("zfs_nopwrite_enabled", 0)?;
    zfs("set primarycache=metadata tank")?;
    write_both(&mut pool, 0)?;
    create("tank/zstd", &["compression=zstd"])?;
    offline([0, 1])?;
    let offloaded = || -> Result<Vec<&str>> {
        let runs = counters::read()?.program_runs;
        let counts = counted(|| {
            for path in ["/tank/new", "/tank/sha256/new", "/tank/zstd/new"] {
                fs::write(path, text(MIB)?)?;
            }
            zpool("sync tank")?;
            pool.read_as_cached()
        })?;
        let mut works = WORKS.to_vec();
        works.retain(|work| counts[&format!("{work}_offloaded")] > 0);
        ensure!(works.is_empty() == (counters::read()?.program_runs == runs));
        Ok(works)
    };

    assert_eq!(offloaded()?, WORKS);
    set("zfs_csd_disable", 1)?;
    assert_eq!(offloaded()?, [""; 0]);
    set("zfs_csd_disable", 0)?;
    for work in WORKS {
        offload_only(&[work], 4096)?;
        assert_eq!(offloaded()?, [work]);
    }
    offload_only(&["gzip", "gunzip"], MIB)?;
    assert_eq!(offloaded()?, ["gzip", "gunzip"]);
    offload_only(&WORKS, MIB + 1)?;
    assert_eq!(offloaded()?, [""; 0]);
    Ok(())
}

fn the_patched_zfs_works_without_the_driver() -> Result<()> {
    let mut pool = Pool::with(PatchedAlone, &format!("raidz1 {}", disks(0..3)))?;
    offload_only(&WORKS, 4096)?;
    write_both(&mut pool, 0)?;
    pool.read()?;
    let counts = kstat("csd")?;
    assert!(
        counts.len() > 18 && counts.values().all(|&n| n == 0),
        "{counts:?}"
    );
    Ok(())
}

fn the_runner_loads_either_zfs_on_a_machine_with_no_device() -> Result<()> {
    const SCRIPT: &str = "
        zpool create -O compression=gzip tank /dev/disk/z0
        seq 500000 >/tank/file
        zpool export tank
        zpool import -d /dev/disk tank
        seq 500000 | cmp - /tank/file
        grep -s '^gzip_[of]' /proc/spl/kstat/zfs/csd | awk '{ print $1, ($3 > 0) }'";
    let run = |option| {
        let mut rig = checkout::rig();
        rig.args([option, "--devices=0", "--disk=z0,fs=none,size=512M"]);
        rig.args(["--", "sh", "-ec", SCRIPT]).text()
    };
    assert_eq!(run("--zfs")?, "gzip_offloaded 0\ngzip_fallbacks 1\n");
    assert_eq!(run("--zfs=stock")?, "");
    Ok(())
}
