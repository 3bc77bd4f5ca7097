// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl` as a filter: closed streams, readers that leave, `-q`, and suffixes.

use crate::support::{CHUNK, Folder, SAMPLE, stderr, text};

/// What a line prints on both streams, and then its status.
fn outcome(folder: &Folder, line: &str) -> String {
    let script = format!("c() {{ \"$CSDCTL\" \"$@\"; }}; {{ {line} && echo 0 || echo $?; }} 2>&1");
    String::from_utf8(folder.shell(&script)).unwrap()
}

#[test]
fn a_closed_stream_fails_a_job_that_needs_it_and_no_other() {
    let folder = Folder::new();
    folder.write("a", "text");
    folder.write("empty.gz", folder.compressed(b""));
    for (line, said) in [
        (
            "c compress -c a >&-",
            "standard output: cannot write: Bad file",
        ),
        (
            "c -d <empty.gz >&-",
            "standard output: cannot write: Bad file",
        ),
        ("c hash -q a >&-", "standard output: cannot write: Bad file"),
        ("c hash - <&-", "standard input: cannot read: Bad file"),
        ("c hash -c - <&-", "-: cannot read: Bad file"),
        (
            "c compress - z <&-",
            "standard input: cannot read: Bad file",
        ),
        ("c hash /dev/stdin <&-", "/dev/stdin: "),
    ] {
        let outcome = outcome(&folder, line);
        let is_named = outcome.starts_with(&format!("csdctl: {said}"));
        assert!(is_named && outcome.ends_with("\n1\n"), "{line}: {outcome}");
    }
    assert_eq!(outcome(&folder, "c compress a <&- >&- 2>&-"), "0\n");
    assert_eq!(folder.decompressed(&folder.read("a.gz")), b"text");
}

#[test]
fn a_reader_that_leaves_ends_only_the_forms_that_tar_calls_by_sigpipe() {
    let folder = Folder::new();
    folder.shell("echo wanted >first; head -c 2M /dev/zero >second; tar -czf z first second");
    for (line, said) in [
        ("c -d <z | true", "141\n"),
        ("c -q -d <z | true", "141\n"),
        ("c compress -d <z | true", "141\n"),
        ("c decompress <z | true", "1\n"),
        ("(trap '' PIPE; c -d <z | true)", "1\n"),
        (
            "tar -I \"$CSDCTL -q\" -xOf z --occurrence=1 first",
            "wanted\n0\n",
        ),
    ] {
        assert_eq!(outcome(&folder, line), said, "{line}");
    }
}

#[test]
fn alone_it_compresses_a_file_on_standard_input() {
    let folder = Folder::new();
    folder.write("a", "text");
    assert_eq!(outcome(&folder, "c <a 2>/dev/null | gzip -d"), "text0\n");
    assert_eq!(outcome(&folder, "c -q <a | c -dq"), "text0\n");
    assert!(outcome(&folder, "c </dev/null").ends_with("\n2\n"));
}

#[test]
fn quiet_leaves_only_errors() {
    let folder = Folder::new();
    folder.write("a", "text");
    assert_eq!(
        outcome(&folder, "c compress -q a a.zst && c --quiet test a.zst"),
        "0\n"
    );
    folder.fails("copy -q missing b", "missing", "No such file");
}

#[test]
fn suffixes_count_in_any_letter_case() {
    let folder = Folder::new();
    for name in ["A.GZ", "b.Tgz", "c.ZST"] {
        folder.write(name, SAMPLE);
    }
    folder.succeeds("compress -r .");
    folder.succeeds("decompress -r .");
    let names = ["A", "A.GZ", "b.Tgz", "b.tar", "c", "c.ZST"];
    assert_eq!(folder.names(), names.map(|name| folder.path(name)));
}

#[test]
fn a_suffix_of_another_format_gets_a_note() {
    let folder = Folder::new();
    folder.write("a", "text");
    for (words, note) in [
        (
            "a a.zst",
            Some(
                "is gzip, since the suffix does not select the format; for zstd, use --format zstd",
            ),
        ),
        ("--format lz4 a a.TGZ", Some("is lz4, since")),
        ("--format zstd a a.tzst", None),
        ("a a.out", None),
    ] {
        let said = stderr(&folder.succeeds(&format!("compress {words}")));
        assert_eq!(
            said.contains(note.unwrap_or("suffix")),
            note.is_some(),
            "{said}"
        );
    }
}

#[test]
fn tar_recognises_a_long_zstd_file_without_a_suffix() {
    let folder = Folder::new();
    folder.write("a", text(CHUNK + 1));
    let line =
        "tar -c a | c compress -q --format zstd - archive && tar -df archive && tar -tf archive";
    assert_eq!(outcome(&folder, line), "a\n0\n");
}

#[test]
fn each_higher_lz4_level_is_read_by_lz4_and_the_highest_is_the_smallest() {
    let folder = Folder::new();
    folder.write(
        "a",
        include_str!("../../../../Documentation/csdctl.md").repeat(2),
    );
    folder.shell("head -c 1M /dev/urandom | cat - a >mixed; : >empty");
    let sizes = [1, 2, 3, 6, 9].map(|level| {
        let line = format!(
            "for f in empty mixed a; do c compress -qf --format lz4 -l{level} $f z; lz4 -dc <z | cmp - $f; done"
        );
        assert_eq!(outcome(&folder, &line), "0\n");
        folder.read("z").len()
    });
    assert!(
        sizes.is_sorted_by(|a, b| a >= b) && sizes[4] < sizes[2] && sizes[2] < sizes[0] * 9 / 10,
        "{sizes:?}"
    );
}
