// SPDX-License-Identifier: MIT OR Apache-2.0
//! `--read-back` where nothing is wrong with the drive. The end-to-end tests have one that loses data.

use crate::support::{CHUNK, Folder, stderr, text};

#[test]
fn every_job_reads_back_what_it_wrote() {
    let folder = Folder::new();
    for length in [0, 1, 2 * CHUNK + 12_345] {
        folder.write("f", text(length));
        for job in [
            "compress -l1 f f.gz",
            "decompress f.gz unpacked",
            "copy f copy",
            "ec encode -k2 -m1 f .",
            "ec decode -o decoded f.01.shard f.02.shard",
            "ec repair ./f.01.shard ./f.02.shard",
            "run -o found filter f l",
        ] {
            folder.succeeds(&format!("{job} --force --read-back"));
        }
        for output in ["unpacked", "copy", "decoded"] {
            assert!(folder.take(output) == text(length), "{output}");
        }
    }
}

/// How many bytes the processes of a script read.
fn bytes_read(folder: &Folder, script: &str) -> usize {
    let count = folder.shell(&format!(
        "{script}; read -r _ rchar </proc/self/io; printf $rchar"
    ));
    String::from_utf8(count).unwrap().parse().unwrap()
}

#[test]
fn a_job_from_a_pipe_or_on_a_foreign_file_reads_back() {
    let folder = Folder::new();
    // More than one round of a pipe, so that its start is gone by the end.
    let content = text(9 * CHUNK + 1);
    folder.write("f", &content);
    // A copy also reads its source again, for the checksums.
    for (input, job, output, passes) in [
        ("cat f", "copy", "copy", 2),
        ("cat f", "compress --format lz4", "ours", 1),
        ("lz4 -c f | cat ours -", "decompress", "twice", 1),
    ] {
        let [without, with] = ["", "--force --read-back"].map(|flags| {
            let script = format!("{input} | $CSDCTL {job} {flags} - {output} 2>notes");
            bytes_read(&folder, &script)
        });
        let due = passes * folder.read(output).len();
        assert!(
            with >= without + due * 9 / 10,
            "{job} read {with} bytes, and {without} without --read-back"
        );
    }
    assert!(folder.read("copy") == content && folder.read("twice") == content.repeat(2));
}

#[test]
fn standard_output_is_refused_before_anything_is_written() {
    let folder = Folder::new();
    folder.write("f", "line\n");
    for (job, status, words) in [
        ("compress -c f", 1, "standard output: cannot be read back"),
        ("copy f -", 1, "standard output: cannot be read back"),
        ("run -o - filter f l", 1, "cannot be read back"),
        ("run entropy f", 2, "--output"),
    ] {
        let output = folder.csdctl(&format!("{job} --read-back"));
        assert_eq!(output.status.code(), Some(status), "{job}");
        assert!(stderr(&output).contains(words), "{job}: {output:?}");
        assert!(output.stdout.is_empty(), "{job}");
    }
}
