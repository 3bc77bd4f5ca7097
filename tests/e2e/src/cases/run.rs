// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl run` on a device.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{cmd, counters};
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::{PLAIN, best_path, require_best};
use crate::support::data::{MIB, expect_file, expect_same, text};
use crate::support::faults::{arm, clear};
use crate::support::machine;
use crate::support::namespace::quieten_ssds;
use crate::support::undo::Undo;

tests! {
    only_the_entropy_of_a_large_file_reaches_the_host: [STANDARD],
    matching_lines_are_stored_peer_to_peer: [STANDARD],
    every_path_gives_the_same_lines_and_sums: [STANDARD],
    records_cross_chunks_on_any_device: [ODD_LIMITS, QEMU_SSD, TCP],
    quoted_tables_in_several_files_are_grouped_as_sqlite_does: [STANDARD],
    a_wrong_answer_or_a_reset_is_redone: [STANDARD],
    a_writer_is_not_seen_on_xfs_and_is_reported_on_ext4: [STANDARD],
    a_block_device_is_read_and_a_write_to_it_is_reported: [STANDARD],
}

const ON_XFS: &str = "/mnt/dst/plain";
const FOUND: &str = "/mnt/dst/found";
const WORD: &str = "the";

fn run(arguments: &[&str]) -> Command {
    let mut command = cmd!("csdctl", "run");
    command.args(arguments);
    command
}

fn grep(file: &str) -> Result<Vec<u8>> {
    cmd!("grep", "-aF", WORD, file).env("LC_ALL", "C").bytes()
}

/// Filters `file` into [`FOUND`], which must then hold `expected`. Gives the report.
fn filter(options: &[&str], file: &str, expected: &[u8]) -> Result<Value> {
    let mut command = run(&["--json", "-fo", FOUND, "filter", file, WORD]);
    let report = serde_json::from_slice(&command.args(options).succeed()?.stdout)?;
    expect_file(FOUND, expected)?;
    Ok(report)
}

fn counts(data: &[u8]) -> Vec<f64> {
    let mut counts = [0_u32; 256];
    data.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    counts.map(f64::from).into()
}

fn expect_entropy(printed: &str, counts: &[f64]) -> Result<()> {
    let size: f64 = counts.iter().sum();
    let terms = counts.iter().filter(|&&count| count > 0.0);
    let expected: f64 = terms.map(|n| n / size * (size / n).log2()).sum();
    let error = printed.trim().parse::<f64>()? - expected;
    assert!(error.abs() < 1e-5, "{printed} is not {expected}");
    Ok(())
}

fn only_the_entropy_of_a_large_file_reaches_the_host() -> Result<()> {
    const SIZE: u64 = 256 << 20;
    let block = text(3 * MIB + 1)?;
    let (copies, rest) = (SIZE / block.len() as u64, SIZE % block.len() as u64);
    let mut counts: Vec<_> = counts(&block).iter().map(|n| n * copies as f64).collect();
    counts[0xff] += rest as f64;
    // On XFS, where making the snapshot counts too.
    let mut file = File::create(ON_XFS)?;
    (0..copies).try_for_each(|_| file.write_all(&block))?;
    file.write_all(&vec![0xff; rest as usize])?;

    quieten_ssds()?;
    let entropy = || run(&["--json", "entropy", ON_XFS]).json::<Value>();
    let (report, moved) = counters::during(entropy)?;
    expect_entropy(report["output"].as_str().context("no output")?, &counts)?;
    println!("{moved:?} for {report}");
    assert!(report["path"] == "p2p" && report["snapshot"] == true);
    assert!(moved.host_bytes < SIZE / 2000 && moved.peer_bytes >= 2 * SIZE);
    Ok(())
}

fn matching_lines_are_stored_peer_to_peer() -> Result<()> {
    let size = 20 * MIB + 3;
    fs::write(PLAIN, text(size)?)?;
    let expected = grep(PLAIN)?;
    let mut command = run(&["--require=p2p", "-o", FOUND, "filter", PLAIN, WORD]);
    let (_, moved) = counters::during(|| command.bytes())?;
    expect_file(FOUND, &expected)?;
    let traffic = (size + expected.len()) as f64;
    let is_direct = moved.host_bytes < expected.len() as u64 / 10;
    assert!(
        is_direct && moved.peer_bytes as f64 >= 1.9 * traffic,
        "{moved:?}"
    );
    Ok(())
}

/// It has a line that no window holds at first, and a last line with no end.
fn write_lines(file: &str) -> Result<Vec<u8>> {
    let long = [&[b'x'; 200_000][..], WORD.as_bytes(), b"\n"].concat();
    fs::write(
        file,
        [text(300_000)?, long, text(MIB / 16)?, WORD.into()].concat(),
    )?;
    grep(file)
}

fn every_path_gives_the_same_lines_and_sums() -> Result<()> {
    let numbers: String = (-9..50_000).map(|n| format!("n,{n}\n")).collect();
    let summary = "min -9\nmax 49999\nsum 1249974955\ncount 50009\nskipped 0\n";
    for (path, folder) in [
        ("p2p", "/mnt/xfs-4k"),
        ("host-memory", "/tmp"),
        ("cpu", "/mnt/src"),
    ] {
        if path == "cpu" {
            machine::hide_devices()?;
        }
        let file = &format!("{folder}/in");
        let expected = write_lines(file)?;
        assert_eq!(
            filter(&["--chunk-size=64K"], file, &expected)?["path"],
            path
        );
        let printed = run(&["filter", file, WORD]).succeed()?;
        expect_same(path, &printed.stdout, &expected)?;
        assert_eq!(stderr(&printed).contains(path), path != "p2p");
        fs::write(file, &numbers)?;
        let column = run(&["--chunk-size=64K", "column", file, "2", ","]).succeed()?;
        assert_eq!(String::from_utf8(column.stdout)?, summary);
    }
    Ok(())
}

fn quoted_tables_in_several_files_are_grouped_as_sqlite_does() -> Result<()> {
    // Most line breaks are inside quotes, so most chunks guess their first row wrongly.
    let note = "x,1\n".repeat(20);
    let row = |n: u32| format!("\"k,{}\",\"{note}\",{n}\r\n", n % 7);
    let table = format!("key,note,n\r\n{}", String::from_iter((0..20_000).map(row)));
    fs::write(PLAIN, table.trim_end())?;
    fs::write(ON_XFS, format!("\u{feff}{table}"))?;
    let query =
        "select '\"' || key || '\"', count(*), sum(n), min(n + 0), max(n + 0) from t group by key";
    let imports = [
        format!(".import --csv {PLAIN} t"),
        format!(".import --csv --skip 1 {ON_XFS} t"),
    ];
    let mut sqlite = cmd!("sqlite3", "-list", "-separator", ",", ":memory:");
    let expected = sqlite.args(imports).arg(query).bytes()?;
    ensure!(expected.starts_with(b"\"k,0\",5716,"));

    let files = ["--file", PLAIN, "--file", ON_XFS, "--chunk-size=256K"];
    let mut group = run(&["group", "key", "n"]);
    group.args(files).args(["--require", best_path()]);
    quieten_ssds()?;
    let (found, traffic) = counters::during(|| group.bytes())?;
    expect_same("the groups", &found, &expected)?;
    let size = 2 * table.len() as u64;
    // The chunks are short, and each run of one sends and returns a state.
    let is_direct = traffic.host_bytes < size / 5 && traffic.peer_bytes > size * 19 / 10;
    ensure!(is_direct || best_path() != "p2p", "{traffic:?}");
    Ok(())
}

fn records_cross_chunks_on_any_device() -> Result<()> {
    let expected = write_lines(PLAIN)?;
    let report = filter(&["--chunk-size=64K"], PLAIN, &expected)?;
    assert!(
        report["path"] == best_path() && report["retries"] == 0,
        "{report}"
    );
    Ok(())
}

fn a_wrong_answer_or_a_reset_is_redone() -> Result<()> {
    let data = text(MIB)?;
    fs::write(PLAIN, &data)?;
    let (expected, options) = (grep(PLAIN)?, ["--chunk-size=64K", require_best()]);
    for fault in [
        "corrupt --after 1",
        "no-result --after 1",
        "fail --after 9",
        "reset --after 9",
    ] {
        arm(fault)?;
        let report = filter(&options, PLAIN, &expected)?;
        assert_ne!(report["retries"], 0, "{fault}");
        arm(fault)?;
        let entropy = run(&["entropy", PLAIN]).args(options).succeed()?;
        assert!(stderr(&entropy).contains("retr"), "{fault}");
        expect_entropy(str::from_utf8(&entropy.stdout)?, &counts(&data))?;
    }
    Ok(())
}

/// Starts the entropy of `file`, and overwrites its last chunk, which the job has not read yet.
fn entropy_beside_a_writer(options: &[&str], file: &str) -> Result<Child> {
    let armed = arm("hold")?;
    let mut command = run(&["--chunk-size=1M", "--depth=1", "entropy", file]);
    command
        .args(options)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let job = command.spawn()?;
    armed.wait()?;
    let writer = File::options().write(true).open(file)?;
    writer.write_all_at(&[0xee; 65536], 2 * MIB as u64)?;
    clear()?;
    Ok(job)
}

fn expect_a_change(job: Child) -> Result<()> {
    let output = job.wait_with_output()?;
    let said = stderr(&output).contains("changed while it was being read");
    let failed = output.status.code() == Some(1) && output.stdout.is_empty();
    ensure!(said && failed, "{output:?}");
    Ok(())
}

fn a_writer_is_not_seen_on_xfs_and_is_reported_on_ext4() -> Result<()> {
    let data = text(3 * MIB)?;
    fs::write(ON_XFS, &data)?;
    let output = entropy_beside_a_writer(&[], ON_XFS)?.wait_with_output()?;
    assert!(output.status.success(), "{output:?}");
    expect_entropy(str::from_utf8(&output.stdout)?, &counts(&data))?;
    assert_eq!(fs::read_dir("/mnt/dst")?.count(), 1);

    expect_a_change(entropy_beside_a_writer(&["--no-snapshot"], ON_XFS)?)?;
    fs::write(PLAIN, &data)?;
    expect_a_change(entropy_beside_a_writer(&[], PLAIN)?)
}

fn a_block_device_is_read_and_a_write_to_it_is_reported() -> Result<()> {
    const DISK: &str = "/dev/disk/small";
    cmd!("umount", DISK).bytes()?;
    let image = fs::read(DISK)?;
    let counts = counts(&image);
    let _put_back = Undo::new(move || {
        let disk = File::options().write(true).open(DISK)?;
        disk.write_all_at(&image[2 * MIB..3 * MIB], 2 * MIB as u64)?;
        disk.sync_all()?;
        cmd!("mount", DISK, "/mnt/small").bytes().map(drop)
    });
    let printed = run(&[require_best(), "entropy", DISK]).succeed()?.stdout;
    expect_entropy(str::from_utf8(&printed)?, &counts)?;
    expect_a_change(entropy_beside_a_writer(&[], DISK)?)
}
