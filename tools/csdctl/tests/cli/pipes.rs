// SPDX-License-Identifier: MIT OR Apache-2.0
//! Standard input and output, tar, and terminals.

use crate::support::{CHUNK, Folder, SAMPLE, noise, text};

/// With a pipe, jobs work in rounds of this much.
const ROUND: usize = 8 * CHUNK;
/// Keeps the note about the `cpu` path out of a script's standard error.
const QUIET: &str = r#"c() { "$CSDCTL" "$@" 2>>notes; }"#;

#[test]
fn a_pipe_gives_the_same_bytes_as_a_file_at_each_boundary() {
    let folder = Folder::new();
    folder.write("all", text(2 * ROUND + 1));
    for (format, lengths) in [
        ("gzip", &[0, 1, ROUND + 1][..]),
        ("zstd", &[0, ROUND]),
        ("lz4", &[0, CHUNK, ROUND - 1, 2 * ROUND + 1]),
    ] {
        for length in lengths {
            folder.shell(&format!(
                "{QUIET}; head -c {length} all >a; c compress -f -l 1 --format {format} a z
                 cat a | c compress -l 1 --format {format} | cmp - z
                 cat z | c decompress - | cmp - a"
            ));
        }
    }
}

#[test]
fn either_end_may_be_a_pipe() {
    let folder = Folder::new();
    folder.write("a", noise(ROUND + CHUNK + 3));
    folder.shell(&format!(
        "{QUIET}; umask 027
         cat a | c compress --format lz4 - z; test $(stat -c %a z) = 640
         c compress --format lz4 a - | cmp - z
         cat z | c decompress - b; cmp a b
         c decompress -c z z | cmp - <(cat a a)
         cat a | c copy - d; c copy d - | cmp - a
         cat z | c test -
         cmp <(cat a | c hash -) <(sha256sum <a)
         zstd -1 <a | c decompress | cmp - a"
    ));
}

#[test]
fn tar_can_use_it_both_ways() {
    for (program, reader) in [("", "gzip"), (" compress --format zstd -l 9", "zstd")] {
        Folder::new().shell(&format!(
            r#"mkdir t back; seq 9999 >t/a
            tar -I "$CSDCTL{program}" -cf z t 2>/dev/null
            {reader} -dc <z | tar -d
            tar -I "$CSDCTL{program}" -xf z -C back 2>/dev/null
            diff -r t back/t"#
        ));
    }
}

#[test]
fn a_long_stream_is_not_kept_in_memory() {
    // The pipes' buffers are files in memory, so they do not count as resident. Each is open
    // twice, and may change between the two looks at it.
    let held = Folder::new().shell(
        r#"mkfifo in; "$CSDCTL" copy - - <in >/dev/null 2>&1 &
        exec 3>in; head -c 400M /dev/zero >&3
        find /proc/$!/fd -lname '/memfd*' | xargs stat -L -c '%i %b' | sort -unk1,1 | cut -d' ' -f2
        exec 3>&-; wait $!"#,
    );
    let blocks = str::from_utf8(&held).unwrap().lines();
    let blocks: Vec<u64> = blocks.map(|line| line.parse().unwrap()).collect();
    assert!(
        blocks.len() == 2 && blocks.iter().all(|&n| n * 512 < 70 << 20),
        "{blocks:?}"
    );
}

#[test]
fn trouble_at_a_standard_stream_is_a_failure_with_its_name() {
    let folder = Folder::new();
    folder.write("a.gz", SAMPLE);
    folder.shell("head -c 9M /dev/zero | gzip >large.gz");
    for (line, said) in [
        (
            "decompress a.gz - >/dev/full",
            "csdctl: standard output: cannot write: No space",
        ),
        (
            "decompress a.gz - >>a.gz",
            "csdctl: standard output: is the same file",
        ),
        (
            "compress --force - a.gz <a.gz",
            "csdctl: a.gz: is the same file",
        ),
        (
            "compress - out <.",
            "csdctl: standard input: cannot read: Is a dir",
        ),
        (
            "decompress - out < <(head -c 70 a.gz)",
            "csdctl: standard input: is cut off",
        ),
        ("decompress -c large.gz | true", ""),
    ] {
        let output = folder.shell(&format!("{{ \"$CSDCTL\" {line} || echo \" $?\"; }} 2>&1"));
        let output = String::from_utf8(output).unwrap();
        assert!(
            output.starts_with(said) && output.ends_with(" 1\n"),
            "{line}: {output}"
        );
        assert!(!said.is_empty() || output == " 1\n", "{output}");
        assert!(folder.names().len() == 2 && folder.read("a.gz") == SAMPLE);
    }
}

#[test]
fn json_stays_out_of_the_data() {
    let folder = Folder::new();
    folder.write("a.gz", SAMPLE);
    let output = folder.succeeds("decompress --json a.gz -");
    assert_eq!(output.stdout, b"hello, world\n");
    assert!(crate::support::stderr(&output).contains(r#""dst":"-""#));
}

#[test]
fn only_a_terminal_gets_a_progress_bar_and_it_gets_no_compressed_data() {
    let folder = Folder::new();
    folder.write("a", text(5000));
    let on_terminal = |line: &str| {
        let script = format!("TERM=xterm script -qc '\"$CSDCTL\" {line}' /dev/null </dev/null");
        String::from_utf8_lossy(&folder.shell(&script)).into_owned()
    };
    let shown = on_terminal("compress a");
    assert!(
        shown.contains("% of 4.88 KiB, ") && shown.contains("B/s, "),
        "{shown}"
    );
    for line in ["hash a | cat", "hash a 2>&1 | cat", "compress -f - b <a"] {
        let shown = on_terminal(line);
        assert!(
            shown.contains("cpu path") && !shown.contains('\x1b'),
            "{shown}"
        );
    }
    assert!(on_terminal("compress -c a").contains("does not belong on a terminal"));
}
