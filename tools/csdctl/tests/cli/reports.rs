// SPDX-License-Identifier: MIT OR Apache-2.0
//! Usage, paths, JSON and the standard streams.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Output;
use std::{fs, io};

use serde_json::{Value, json};

use crate::support::{Folder, SAMPLE, stderr, text};

fn objects(output: &Output) -> Vec<Value> {
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn wrong_usage_is_status_2_and_runs_no_job() {
    let folder = Folder::new();
    folder.write("a", SAMPLE);
    for args in [
        "",
        "squash a b",
        "compress",
        "copy a",
        "copy -r a",
        "compress -r a new",
        "compress -t . -",
        "compress -c -r a",
        "compress - b - c",
        "compress --format zstd -l 20 a",
        "compress --format xz a",
        "compress a b a",
        "decompress a b a",
        "compress -l 0 a b",
        "compress -l 10 a b",
        "compress --require cpu a b",
        "compress --device nvme-csd99 a b",
        "compress --device /dev/null a b",
        "compress --depth 0 a b",
        "--json compress a b",
    ] {
        let output = folder.csdctl(args);
        assert_eq!(output.status.code(), Some(2), "{args}");
        assert!(
            output.stdout.is_empty() && !output.stderr.is_empty(),
            "{args}"
        );
        assert_eq!(folder.names().len(), 1);
    }
}

#[test]
fn json_has_a_line_for_each_job_and_stderr_its_lesser_path() {
    let folder = Folder::new();
    folder.write("a", text(5000));
    folder.write("b", "");
    let output = folder.succeeds("compress --json a a.gz b b.gz");
    let (jobs, notes) = (objects(&output), stderr(&output));
    assert_eq!((jobs.len(), notes.lines().count()), (2, 2));
    for ((job, note), src) in jobs.iter().zip(notes.lines()).zip(["a", "b"]) {
        let dst = format!("{src}.gz");
        assert_eq!((&job["src"], &job["dst"]), (&json!(src), &json!(dst)));
        assert_eq!(job["bytes_in"], folder.read(src).len());
        assert_eq!(job["bytes_out"], folder.read(dst).len());
        assert!(job["seconds"].is_f64());
        assert_eq!(job["path"], "cpu");
        assert!(note.contains("cpu path") && note.ends_with(job["reason"].as_str().unwrap()));
    }
    let back = &objects(&folder.succeeds("decompress --json a.gz c"))[0];
    assert_eq!(
        (&back["bytes_in"], &back["bytes_out"]),
        (&jobs[0]["bytes_out"], &json!(5000))
    );
    assert!(folder.succeeds("decompress a.gz d").stdout.is_empty());
}

#[test]
fn require_turns_the_cpu_path_into_a_failure() {
    let folder = Folder::new();
    folder.write("a", SAMPLE);
    for command in ["compress", "decompress"] {
        for path in ["p2p", "device"] {
            let args = format!("{command} --require {path} a b");
            folder.fails(&args, "a", "no computational storage device");
        }
    }
}

#[test]
fn list_without_a_device_prints_only_a_note() {
    for args in ["list", "list --json"] {
        let output = Folder::new().succeeds(args);
        assert!(output.stdout.is_empty() && stderr(&output).contains("nvme_csd module"));
    }
}

#[test]
fn names_may_hold_any_bytes() {
    let folder = Folder::new();
    let [src, dst] = [&b"caf\xe9\n\x1b[2J"[..], b"-\xff.gz"].map(OsStr::from_bytes);
    folder.write(src, "text");
    let run = || {
        folder
            .command(["compress", "--json", "--"])
            .args([src, dst])
            .output()
            .unwrap()
    };
    let output = run();
    let job = &objects(&output)[0];
    assert_eq!(job["src"], "caf\u{fffd}\n\x1b[2J");
    assert_eq!(job["src_bytes"], json!(src.as_bytes()));
    assert!(stderr(&output).contains(r#""caf\xE9\n\u{1b}[2J""#));
    assert_eq!(folder.decompressed(&folder.read(dst)), b"text");
    assert!(stderr(&run()).starts_with(r#"csdctl: "-\xFF.gz": already exists"#));
}

#[test]
fn jobs_finish_when_nobody_reads_the_output() {
    let folder = Folder::new();
    folder.write("a", "text");
    let (_, writer) = io::pipe().unwrap();
    let mut command = folder.command(["compress", "--json", "a", "b", "a", "c"]);
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    assert_eq!(command.status().unwrap().code(), Some(0));
    assert_eq!(folder.read("b"), folder.read("c"));
}

#[test]
fn a_report_that_cannot_be_written_is_a_failure() {
    let folder = Folder::new();
    folder.write("a", "text");
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let output = folder
        .command(["compress", "--json", "a", "b"])
        .stdout(full)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains("standard output: cannot write"));
}
