// SPDX-License-Identifier: MIT OR Apache-2.0
//! Others' tests of a filesystem, on a mount that swaps each file as soon as it is closed.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{checkout, cmd, counters};

use crate::registry::tests;
use crate::support::machine::is_guest;
use crate::support::mount::{BACKING, MOUNT, flush, mount};

tests! {
    pjdfstest_and_fsx_find_no_difference: [HOST],
    fio_sqlite_and_rocksdb_get_their_data_back: [STANDARD],
}

const PJDFSTEST: &str = r#"
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}
[settings]
naptime = 0.02
allow_remount = false
expected_failures = []
[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"], ["bin", "bin"]]
"#;

/// It closes the file often, and reads much, so that swaps fall between its operations.
const FSX: &str = "
flen = 524288
[weights]
close_open = 10
truncate = 3
posix_fallocate = 1
punch_hole = 1
sendfile = 1
copy_file_range = 1
";

/// The cases that pass in `folder`.
fn pjdfstest(folder: &str) -> Result<BTreeSet<String>> {
    let mut suite = cmd!(
        "pjdfstest",
        "-c",
        "/tmp/pjdfstest.toml",
        "-s",
        "/tmp",
        "-p",
        folder
    );
    let output = String::from_utf8(suite.env("NO_COLOR", "1").attempt()?.stdout)?;
    println!("{folder}: {}", output.lines().last().unwrap_or_default());
    let passed = output.lines().filter_map(|line| line.strip_suffix(" ok"));
    Ok(passed.map(|name| name.trim().into()).collect())
}

fn pjdfstest_and_fsx_find_no_difference() -> Result<()> {
    if !is_guest() {
        let folder = cmd!(checkout::path("qemu/setup"), "testers").succeed()?;
        let folder = String::from_utf8(folder.stdout)?;
        let programs =
            ["pjdfstest", "fsx"].map(|name| format!("--program={}/{name}", folder.trim()));
        let mut guest = checkout::self_in_guest(programs)?;
        return guest.args(["--case", TESTS[0].name()]).show().map(drop);
    }
    fs::write("/tmp/pjdfstest.toml", PJDFSTEST)?;
    fs::write("/tmp/fsx.toml", FSX)?;
    let expected = pjdfstest("/mnt/dst")?;
    for mode in [&[][..], &["--no-programs"]] {
        let _mounted = mount(BACKING, &[mode, &["--idle=0", "-osuid,dev"]].concat())?;
        if mode.is_empty() {
            let passed = pjdfstest(MOUNT)?;
            let lost = Vec::from_iter(expected.difference(&passed));
            ensure!(
                expected.len() > 300 && lost.is_empty(),
                "{lost:?} of {}",
                expected.len()
            );
        }
        let mut fsx = cmd!(
            "fsx",
            "-N3000",
            "-S1",
            "-P/tmp",
            "-f/tmp/fsx.toml",
            format!("{MOUNT}/fsx")
        );
        let (_, moved) = counters::during(|| fsx.succeed())?;
        println!("fsx {mode:?}: {} program runs", moved.program_runs);
    }
    Ok(())
}

fn fio_sqlite_and_rocksdb_get_their_data_back() -> Result<()> {
    let _mounted = mount(BACKING, &["--idle=0"])?;
    let shell = |script: &str| cmd!("sh", "-ec", script).current_dir(MOUNT).text();
    // Each reader starts on compressed files.
    let compressed = |name: &str| {
        flush()?;
        let stored = cmd!(
            "sh",
            "-c",
            format!("zstd -t <$(ls -S {BACKING}/{name} | head -n1)")
        )
        .succeed();
        stored.map(drop)
    };
    for engine in ["psync", "mmap"] {
        let fio = format!(
            "fio --name={engine} --ioengine={engine} --size=8M --bsrange=4k-64k --rw=randwrite \
             --verify=pattern --verify_pattern=%o --verify_state_save=0"
        );
        shell(&format!("{fio} --do_verify=1"))?;
        compressed(&format!("{engine}*"))?;
        shell(&format!("{fio} --verify_only"))?;
    }
    for journal in ["delete", "wal"] {
        let sql = |text: &str| {
            shell(&format!(
                "sqlite3 {journal}.db \"pragma journal_mode = {journal}; {text}\""
            ))
        };
        sql("create table t (n integer primary key, v); create index i on t (v);
             insert into t select value, printf('row %d of the table', value) from generate_series(1, 20000)")?;
        for _ in 0..3 {
            compressed(&format!("{journal}.db"))?;
            sql("update t set v = v || 'x' where n % 7 = 0")?;
        }
        let checked = sql("pragma integrity_check; select count(*) from t where v like '%xxx'")?;
        ensure!(checked.ends_with("ok\n2857\n"), "{checked}");
    }
    let rocksdb = "db_bench --db=rocks --num=20000 --compression_type=none --write_buffer_size=262144 \
                   --verify_checksum=1 --benchmarks";
    // It reports its progress on standard error.
    shell(&format!("{rocksdb}=fillseq,overwrite 2>&1"))?;
    compressed("rocks/*.sst")?;
    let read = shell(&format!(
        "{rocksdb}=readrandom,compact,readseq --use_existing_db=1 2>&1"
    ))?;
    ensure!(read.contains("(20000 of 20000 found)"), "{read}");
    Ok(())
}
