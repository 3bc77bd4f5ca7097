// SPDX-License-Identifier: MIT OR Apache-2.0
//! What is created, replaced and left alone.

use crate::support::{CHUNK, Folder, SAMPLE, noise};

#[test]
fn the_source_is_never_the_destination_under_any_name() {
    let folder = Folder::new();
    folder.write("a", SAMPLE);
    folder.shell("ln a hard; ln -s a soft; ln -s . here");
    for command in ["compress", "compress --force", "decompress --force"] {
        for dst in ["a", "./a", "hard", "soft", "here/a"] {
            folder.fails(&format!("{command} a {dst}"), dst, "same file");
        }
        folder.fails(&format!("{command} soft a"), "a", "same file");
    }
    assert_eq!(folder.read("a"), SAMPLE);
}

#[test]
fn only_force_replaces_and_only_what_the_command_could_have_written() {
    let folder = Folder::new();
    folder.write("src", SAMPLE);
    let zstd = folder.shell("echo a | zstd");
    let lz4 = folder.shell("echo a | lz4");
    let xz = folder.shell("echo a | xz");
    let existing = [
        (&b""[..], true, true),
        (b"a log", false, true),
        (b"\x1f", false, true),
        (SAMPLE, true, false),
        (&zstd, true, false),
        (&lz4, true, false),
        (&xz, true, false),
    ];
    for (old, by_compress, by_decompress) in existing {
        for (command, replaces) in [("compress", by_compress), ("decompress", by_decompress)] {
            folder.write("dst", old);
            let cause = if replaces {
                "use --force"
            } else {
                "even --force does not"
            };
            folder.fails(&format!("{command} src dst"), "dst", cause);
            assert_eq!(folder.read("dst"), old);
            let forced = format!("{command} --force src dst");
            if replaces {
                folder.succeeds(&forced);
            } else {
                folder.fails(&forced, "dst", cause);
            }
            assert_eq!(folder.read("dst") != old, replaces);
            assert_eq!(folder.names().len(), 2);
        }
    }
}

#[test]
fn force_does_not_replace_another_pairs_source_or_output() {
    let folder = Folder::new();
    folder.write("a", "a");
    folder.write("b.gz", SAMPLE);
    assert_eq!(
        folder
            .csdctl("compress --force a b.gz b.gz c a c")
            .status
            .code(),
        Some(1)
    );
    assert_eq!(folder.read("b.gz"), SAMPLE);
    assert_eq!(folder.shell("gzip -dc <c"), SAMPLE);
}

#[test]
fn a_failed_job_keeps_the_file_that_it_would_have_replaced() {
    let folder = Folder::new();
    folder.write("bad.gz", &SAMPLE[..90]);
    folder.write("out", "precious");
    folder.fails("decompress --force bad.gz out", "bad.gz", "cut off");
    assert_eq!(folder.read("out"), b"precious");
}

#[test]
fn a_destination_that_cannot_be_a_regular_file_is_named() {
    let folder = Folder::new();
    folder.shell(
        "echo a >a; mkdir folder; mkfifo pipe; : >empty; ln -s empty link; ln -s no dangling",
    );
    for (dst, cause) in [
        ("folder", "is a directory"),
        (".", "is a directory"),
        ("pipe", "not a regular file"),
        ("link", "symbolic link"),
        ("dangling", "symbolic link"),
        ("missing/out", "No such file"),
        ("new/", "No such file"),
        ("new/.", "No such file"),
        ("a/out", "Not a directory"),
        (&"x".repeat(256), "too long"),
    ] {
        folder.fails(&format!("compress --force a {dst}"), dst, cause);
    }
}

#[test]
fn a_write_that_fails_midway_leaves_nothing() {
    let folder = Folder::new();
    folder.write("a", noise(3 * CHUNK));
    folder.succeeds("compress -l 1 a a.gz");
    for job in ["compress -l 1 a", "decompress a.gz"] {
        let said = folder.shell(&format!(
            "ulimit -f 5000; \"$CSDCTL\" {job} out 2>&1 || echo $?"
        ));
        let said = String::from_utf8(said).unwrap();
        assert!(
            said.starts_with("csdctl: out: cannot write: File too large"),
            "{said}"
        );
        assert!(said.ends_with("\n1\n"), "{said}");
        assert_eq!(folder.names().len(), 2);
    }
}

#[test]
fn mode_and_times_are_the_sources_whatever_the_umask() {
    let folder = Folder::new();
    for (mode, umask) in [
        ("600", "022"),
        ("444", "000"),
        ("666", "027"),
        ("6755", "022"),
    ] {
        let described = folder.shell(&format!(
            "rm -f a a.gz; echo a >a; chmod {mode} a; umask {umask}
             touch -a -d @1.25 a; touch -m -d @2.5 a
             \"$CSDCTL\" compress a a.gz 2>/dev/null; stat -c '%a %.2X %.2Y' a.gz"
        ));
        assert_eq!(described, format!("{mode} 1.25 2.50\n").as_bytes());
    }
}
