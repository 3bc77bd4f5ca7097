// SPDX-License-Identifier: MIT OR Apache-2.0
//! Holes, ACLs, links, snapshots and the rate, with a device at work and on filesystems that lack some.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{cmd, counters, job};

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, UNPACKED, best_path, require_best, run_on};
use crate::support::data::{MIB, expect_file, expect_same, random};
use crate::support::faults::{arm, clear};
use crate::support::namespace::{self, FIRST, SECOND};
use crate::support::undo::Undo;

tests! {
    a_thin_image_of_100_gib_moves_only_its_data: [STANDARD, NO_MODULE],
    decompress_finds_the_holes_on_the_device: [STANDARD, NO_MODULE],
    a_false_run_of_zeros_drops_no_data: [STANDARD],
    a_block_device_gets_zeros_for_holes_and_keeps_to_the_rate: [ODD_LIMITS],
    a_growing_log_on_xfs_is_saved_as_it_was: [STANDARD],
    what_cannot_be_kept_is_named_and_lets_nobody_in: [STANDARD],
}

const COPY: &str = "/mnt/dst/copy";
const ISLAND_BYTES: usize = 300_000;

/// Three islands of data, which it gives. None starts at a block, and one crosses a chunk's end.
fn write_thin(size: u64) -> Result<[(u64, Vec<u8>); 3]> {
    let file = File::create(PLAIN)?;
    file.set_len(size)?;
    let starts = [50_001, 4 * MIB as u64 - 9000, size - MIB as u64];
    let islands = [0, 1, 2].map(|n| (starts[n], random(ISLAND_BYTES + n)));
    for (position, data) in &islands {
        file.write_all_at(data, *position)?;
    }
    Ok(islands)
}

fn expect_thin(name: &str) -> Result<()> {
    let space = fs::metadata(name)?.blocks() as usize * 512;
    ensure!(
        space < 3 * ISLAND_BYTES + 50_000,
        "{name} takes {space} bytes"
    );
    Ok(())
}

fn a_thin_image_of_100_gib_moves_only_its_data() -> Result<()> {
    let islands = write_thin((100 << 30) + 5)?;
    for (src, dst) in [(PLAIN, COPY), (COPY, UNPACKED)] {
        let (job, moved) = counters::during(|| run_on(best_path(), &["copy"], src, dst))?;
        // Both SSDs count each byte. Without the module it enters the device, which does so too.
        let counts = if job.report.backend == "module" { 2 } else { 4 };
        let (data, counted) = (3 * ISLAND_BYTES as u64, moved.peer_bytes);
        let was_p2p = counted / data == counts && moved.host_bytes < data / 2;
        ensure!(was_p2p || best_path() != "p2p", "{moved:?}");
        expect_thin(dst)?;
    }
    for (position, data) in islands {
        let mut found = vec![1; data.len() + 20_000];
        File::open(UNPACKED)?.read_exact_at(&mut found, position - 10_000)?;
        let zeros = &[0; 10_000][..];
        expect_same(UNPACKED, &found, &[zeros, &data, zeros].concat())?;
    }
    Ok(())
}

fn decompress_finds_the_holes_on_the_device() -> Result<()> {
    let size = 32 * MIB;
    write_thin(size as u64)?;
    run_on(best_path(), &["compress", "-l1"], PLAIN, PACKED)?;
    let unpack = || run_on(best_path(), &["decompress"], PACKED, UNPACKED);
    let (_, moved) = counters::during(unpack)?;
    let was_p2p = moved.host_bytes < size as u64 / 100 && moved.peer_bytes < 5 * MIB as u64;
    ensure!(was_p2p || best_path() != "p2p", "{moved:?}");
    expect_thin(UNPACKED)?;
    cmd!("cmp", PLAIN, UNPACKED).succeed().map(drop)
}

fn a_false_run_of_zeros_drops_no_data() -> Result<()> {
    let data = [random(70_000), vec![0; 70_000], random(70_001)].concat();
    fs::write(PLAIN, &data)?;
    run_on(best_path(), &["compress"], PLAIN, PACKED)?;
    // After inflate and its CRC: the run is found, it is confirmed, and no other is found.
    for run in 3..=5 {
        arm(&format!("corrupt --after {run}"))?;
        let job = job::run(&["decompress", "-f", require_best()], PACKED, UNPACKED)?;
        ensure!(job.report.retries == 1, "run {run}: {job:?}");
        expect_file(UNPACKED, &data)?;
    }
    Ok(())
}

fn a_block_device_gets_zeros_for_holes_and_keeps_to_the_rate() -> Result<()> {
    let size = 6 * MIB;
    write_thin(size as u64)?;
    let (data, noise) = (fs::read(PLAIN)?, random(size));
    job::run(&["compress", "-l1"], PLAIN, PACKED)?;
    for (verb, src) in [("copy", PLAIN), ("decompress", PACKED)] {
        namespace::write(FIRST, &noise)?;
        job::run(&[verb, "-f"], src, FIRST)?;
        expect_same(verb, &namespace::read(FIRST, size)?, &data)?;
    }

    // The device copies between its own namespaces, where `io.max` sees nothing.
    let (rate, start) = (namespace::size(FIRST)? / 3, Instant::now());
    let copy = ["copy", "-f", "--require=p2p", &format!("--rate={rate}")];
    job::run(&copy, FIRST, SECOND)?;
    ensure!(start.elapsed() >= Duration::from_secs(3), "it was too fast");
    expect_same(SECOND, &namespace::read(SECOND, size)?, &data)
}

fn a_growing_log_on_xfs_is_saved_as_it_was() -> Result<()> {
    const LOG: &str = "/mnt/dst/logs/log";
    fs::create_dir("/mnt/dst/logs")?;
    let data = random(100_001);
    let beside_a_writer = |arguments: &str| -> Result<_> {
        fs::write(LOG, &data)?;
        let armed = arm("hold")?;
        let mut job = cmd!("csdctl");
        job.args(arguments.split(' ')).arg(require_best());
        let job = job.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        armed.wait()?;
        File::options().append(true).open(LOG)?.write_all(b"more")?;
        clear()?;
        Ok(job.wait_with_output()?)
    };
    let unpacked = |name| cmd!("gzip", "-dc", name).bytes();

    beside_a_writer(&format!("compress {LOG} /mnt/src/log.gz"))?;
    expect_same("the snapshot", &unpacked("/mnt/src/log.gz")?, &data)?;
    let digest = beside_a_writer(&format!("hash {LOG}"))?.stdout;
    fs::write(LOG, &data)?;
    assert_eq!(digest, cmd!("sha256sum", LOG).bytes()?);
    // A small file of a tree gets its snapshot only once it has changed.
    beside_a_writer("compress -r -t /mnt/src /mnt/dst/logs")?;
    expect_file(LOG, &unpacked("/mnt/src/logs/log.gz")?)?;
    let refused = beside_a_writer(&format!("hash --no-snapshot {LOG}"))?;
    ensure!(stderr(&refused).contains("changed while"), "{refused:?}");

    // A copy runs no program that could be held, so its reader holds it up instead.
    let script = format!(
        "csdctl copy {LOG} - 2>/dev/null | {{ dd bs=1 count=1 status=none; echo >>{LOG}; cat; }}"
    );
    fs::write(LOG, &data)?;
    let copied = cmd!("bash", "-eo", "pipefail", "-c", script).bytes()?;
    expect_same("the copy", &copied, &data)?;
    assert!(run_on(best_path(), &["copy"], LOG, PLAIN)?.report.snapshot);
    assert_eq!(fs::read_dir("/mnt/dst/logs")?.count(), 1);
    Ok(())
}

/// ramfs has no ACLs or extended attributes, and FAT has no links either.
fn what_cannot_be_kept_is_named_and_lets_nobody_in() -> Result<()> {
    let _mounts = Undo::new(|| cmd!("umount", "/tmp/ram", "/tmp/fat").succeed().map(drop));
    let script = r#"
        cd /tmp; mkdir ram fat; mount -t ramfs ram ram; modprobe -a loop vfat
        truncate -s 8M image; busybox mkdosfs image; mount -o loop image fat
        cd /mnt/src; mkdir t; mkdir -m 777 open; echo a >t/a; chown 0:99 t/a; ln t/a t/b
        setfacl -m g:1234:- t/a; setfattr -n user.colour -v red t/a
        reads() { setpriv --reuid 7 --regid 1234 --clear-groups cat $1 >/dev/null 2>&1; }
        for to in /mnt/dst /tmp/ram /tmp/fat; do csdctl copy -r -t $to t 2>&1; done
        setpriv --reuid 1000 --regid 1000 --clear-groups csdctl copy t/a open/a 2>&1
        for file in t/a /mnt/dst/t/b /tmp/ram/t/b open/a; do reads $file && exit 1; done
        cmp <(getfacl -cn t/a) <(getfacl -cpn /mnt/dst/t/a); cmp t/b /tmp/fat/t/b
        stat -c 'mode %a, %h names' /mnt/dst/t/a /tmp/ram/t/a open/a"#;
    let said = cmd!("bash", "-euo", "pipefail", "-c", script).text()?;
    for (words, count) in [
        ("\"t/a\": the ACL was not kept", 3),
        ("for 1 more, the ACL was not kept", 1),
        ("\"user.colour\" was not kept", 3),
        ("\"t/a\": the mode was not kept", 1),
        ("\"t/b\": the hard link was not kept", 1),
        ("mode 644, 2 names\nmode 640, 2 names\nmode 600, 1 names", 1),
    ] {
        ensure!(said.matches(words).count() == count, "{words}: {said}");
    }
    Ok(())
}
