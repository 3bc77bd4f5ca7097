// SPDX-License-Identifier: MIT OR Apache-2.0
//! Trees, pipes and block devices, with a device at work.

use std::fs;

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::job::{self, Report};
use nvme_csd_harness::{cmd, counters, sample};

use crate::registry::tests;
use crate::support::csdctl::{
    PACKED, PLAIN, UNPACKED, best_path, expect_gunzip, expect_refusal, require_best,
};
use crate::support::data::{MIB, expect_file, expect_same, random, text};

tests! {
    a_tree_of_5000_kernel_files_comes_back_equal: [STANDARD],
    a_tree_survives_resets_between_its_files: [STANDARD, DEBUG],
    another_users_file_keeps_what_it_may_and_shows_no_more: [STANDARD],
    pipes_use_the_device_through_host_memory: [STANDARD],
    block_devices_are_sources_and_destinations: [STANDARD],
}

fn shell(script: &str) -> Result<String> {
    cmd!("bash", "-euo", "pipefail", "-c", script).text()
}

/// Takes `/mnt/src/tree` to XFS and back, and compares. Gives the reports.
fn tree_round_trip() -> Result<Vec<Report>> {
    fs::create_dir("/mnt/src/back")?;
    let mut reports = Vec::new();
    for (job, from, to) in [
        ("compress", "/mnt/src/tree", "/mnt/dst"),
        ("decompress", "/mnt/dst/tree", "/mnt/src/back"),
    ] {
        let output = cmd!(
            "csdctl",
            job,
            "--json",
            require_best(),
            "-r",
            "-t",
            to,
            from
        )
        .succeed()?;
        for line in String::from_utf8(output.stdout)?.lines() {
            reports.push(serde_json::from_str(line)?);
        }
    }
    shell(
        r"cd /mnt/src
        describe() { (cd $1; find . -printf '%p %y %m %U %G %T@ %l\n' | sort); }
        diff -r --no-dereference tree back/tree >&2
        diff <(describe tree) <(describe back/tree) >&2",
    )?;
    Ok(reports)
}

fn a_tree_of_5000_kernel_files_comes_back_equal() -> Result<()> {
    sample::copy_to("/tmp/start.tar", 32 * MIB as u64)?;
    shell(
        r#"mkdir /mnt/src/tree; cd /mnt/src/tree
        blocks=$(tar -tvRf /tmp/start.tar 2>/dev/null | awk '$3 ~ /^-/ && ++n == 5001 { print $2 + 0 }' || true)
        head -c $((blocks * 512)) /tmp/start.tar | tar -x --strip-components=1
        chown -R 1234:99 Documentation/ABI; chmod 2750 Documentation/ABI; chmod 4711 COPYING"#,
    )?;
    let reports = tree_round_trip()?;
    assert_eq!(reports.len(), 2 * 5000);
    assert!(reports.iter().all(|report| report.path == best_path()));
    expect_gunzip(
        "/mnt/dst/tree/COPYING.gz",
        &fs::read("/mnt/src/tree/COPYING")?,
    )
}

/// Buffers that one file leaves for the next die in a reset, and hold the first one's data.
fn a_tree_survives_resets_between_its_files() -> Result<()> {
    fs::create_dir("/mnt/src/tree")?;
    for n in 0..24 {
        let length = [300_001, 5, 0, 4097][n % 4] + n / 4;
        fs::write(format!("/mnt/src/tree/{n}"), random(length))?;
    }
    cmd!("rigctl", "fault", "reset", "--after", "25").succeed()?;
    assert_eq!(tree_round_trip()?.len(), 2 * 24);
    Ok(())
}

fn another_users_file_keeps_what_it_may_and_shows_no_more() -> Result<()> {
    let described = shell(
        "cd /mnt/src; mkdir -m 777 open; cd open; echo a >a; chown 0:99 a; chmod 6674 a
         run() { setpriv --reuid 1000 --regid 1000 $1 csdctl copy a $2 2>/dev/null; }
         run --groups=99 member; run --clear-groups stranger
         stat -c '%a %u %g' member stranger",
    )?;
    assert_eq!(described, "2674 1000 99\n644 1000 1000\n");
    Ok(())
}

fn pipes_use_the_device_through_host_memory() -> Result<()> {
    // More than one round, in both directions.
    let data = text(37 * MIB)?;
    fs::write(PLAIN, &data)?;
    let notes = shell(&format!(
        "exec 2>&1
         cat {PLAIN} | csdctl compress --require device --format lz4 | cat >{PACKED}
         cat {PACKED} | csdctl decompress --require device | cat >{UNPACKED}
         cd /mnt/src; seq 999 >a; tar -I csdctl -cf a.tgz a; tar -I csdctl -df a.tgz; tar -dzf a.tgz"
    ))?;
    let is_staged = |note: &str| note.contains("host-memory path: standard input is a stream");
    assert!(
        notes.lines().count() == 4 && notes.lines().all(is_staged),
        "{notes}"
    );
    expect_same("lz4", &cmd!("lz4", "-dc", PACKED).bytes()?, &data)?;
    expect_file(UNPACKED, &data)
}

const DISK: &str = "/dev/disk/small";
const DISK_BYTES: usize = 16 * MIB;

fn block_devices_are_sources_and_destinations() -> Result<()> {
    fs::write(PLAIN, text(MIB)?)?;
    expect_refusal(cmd!("csdctl", "copy", "-f", PLAIN, DISK), &[DISK, "in use"])?;
    cmd!("umount", DISK).bytes()?;
    let image = fs::read(DISK)?;
    let outcome = use_the_raw_disk(&image);
    fs::write(DISK, image)?;
    cmd!("mount", DISK, "/mnt/small").bytes()?;
    outcome
}

/// It does not panic, so that the filesystem is put back.
fn use_the_raw_disk(image: &[u8]) -> Result<()> {
    let run = |arguments: &[&str], src, dst| -> Result<()> {
        job::run(&[arguments, &[require_best()]].concat(), src, dst).map(drop)
    };
    let refuse = |arguments: &[&str], cause| {
        let mut command = cmd!("csdctl");
        command.args(arguments);
        expect_refusal(command, &[DISK, cause])
    };
    refuse(&["compress", DISK], "name a destination")?;
    refuse(&["compress", "-f", PLAIN, DISK], "even --force")?;
    refuse(&["copy", PLAIN, DISK], "use --force")?;
    refuse(&["copy", "-f", DISK, DISK], "same file")?;
    shell(&format!(
        "mkdir /mnt/src/tree; echo a | gzip >/mnt/src/tree/a.gz; ln -s {DISK} /mnt/src/tree/a"
    ))?;
    expect_refusal(
        cmd!("csdctl", "decompress", "-rf", "/mnt/src/tree"),
        &["tree/a", "link"],
    )?;
    fs::File::create(UNPACKED)?.set_len(DISK_BYTES as u64 + 1)?;
    refuse(&["copy", "-f", UNPACKED, DISK], "No space")?;
    run(&["compress"], DISK, PACKED)?;
    expect_gunzip(PACKED, image)?;

    // An output that ends within a block leaves the rest of the disk as it was.
    let data = text(DISK_BYTES - 4099)?;
    fs::write(PLAIN, &data)?;
    run(&["compress", "-f", "-l", "1"], PLAIN, PACKED)?;
    let (_, moved) = counters::during(|| job::run(&["decompress", "-f"], PACKED, DISK))?;
    expect_file(DISK, &[&data, &image[data.len()..]].concat())?;
    ensure!(
        moved.peer_bytes > 2 * data.len() as u64 || moved.net_bytes > data.len() as u64,
        "{moved:?}"
    );

    // Old data follows what compress writes, and decompress stops before it.
    cmd!(
        "dd",
        "if=/dev/zero",
        format!("of={DISK}"),
        "bs=1M",
        "count=1",
        "status=none"
    )
    .bytes()?;
    run(&["compress", "-f", "--format", "zstd"], PLAIN, DISK)?;
    run(&["decompress", "-f"], DISK, UNPACKED)?;
    expect_file(UNPACKED, &data)?;
    refuse(&["decompress", "-f", PACKED, DISK], "even --force")?;

    // A job that fails halfway leaves no valid start for the old archive to continue.
    fs::write(UNPACKED, random(DISK_BYTES))?;
    refuse(&["compress", "-f", UNPACKED, DISK], "No space")?;
    ensure!(
        fs::read(DISK)?.starts_with(&[0x1f, 0x8b, 8, 0xe0]),
        "the disk has a valid start"
    );
    refuse(&["test", DISK], "")?;
    run(&["compress", "-f", "-l", "1"], PLAIN, DISK)?;
    cmd!("csdctl", "test", DISK).bytes().map(drop)
}
