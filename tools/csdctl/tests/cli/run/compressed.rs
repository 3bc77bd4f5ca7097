// SPDX-License-Identifier: MIT OR Apache-2.0
//! Programs on compressed input.

use crate::support::{CHUNK, Folder, stderr, text};

/// Compresses `plain` in ways that put the ends of members in different places.
fn packed(folder: &Folder) -> [&'static str; 4] {
    folder.shell(
        "pack() { $CSDCTL compress -qf -l1 plain \"$@\"; }
        pack gz; pack zst --format zstd --member-size 4K; lz4 -qf plain lz4
        { head -c 3 plain | gzip; tail -c +4 plain | $CSDCTL compress -q -l1 --member-size 64K; } >joined",
    );
    ["gz", "zst", "lz4", "joined"]
}

/// Expects the output that the program gives for `plain`, and gives that.
#[track_caller]
fn expect_same(folder: &Folder, files: &[&str], program: &str, arguments: &str) -> Vec<u8> {
    let expected = folder
        .succeeds(&format!("run {program} plain {arguments}"))
        .stdout;
    for file in files {
        let output = folder.succeeds(&format!("run {program} {file} {arguments}"));
        assert!(output.stdout == expected, "{program} {file}");
    }
    expected
}

#[test]
fn lines_of_any_length_stay_whole_across_members() {
    let folder = Folder::new();
    let long = |bytes| [b"77".repeat(bytes / 2), b"\n".into()].concat();
    folder.write(
        "plain",
        [
            text(99_999),
            long(9000),
            text(3 * CHUNK / 4),
            long(CHUNK + 9),
            text(9999),
        ]
        .concat(),
    );
    let files = packed(&folder);
    let found = expect_same(&folder, &files, "filter", "77");
    assert!(found == folder.shell("grep -F 77 plain"));
    folder.succeeds("run -o out --chunk-size 16K --file gz --file plain --file lz4 filter 77");
    assert!(folder.read("out") == found.repeat(3));
}

#[test]
fn quoted_line_breaks_and_headers_may_span_members() {
    let folder = Folder::new();
    let row = |n| {
        format!(
            "\"k{}\",\"{}\",{n}.5\r\n",
            n % 7,
            "1,\"\"2\n".repeat((n * n % 997 / 9) as usize)
        )
    };
    let rows: String = (0..2000).map(row).collect();
    folder.write(
        "plain",
        format!("\u{feff}key,{},price\r\n{rows}", "n".repeat(9000)),
    );
    let files = packed(&folder);
    let summary = expect_same(&folder, &files, "column", "price ,");
    assert!(
        String::from_utf8(summary)
            .unwrap()
            .contains("sum 2000000.0\ncount 2000\n")
    );
    expect_same(&folder, &files, "group", "key price");
}

#[test]
fn other_programs_get_the_content_only_if_asked() {
    let folder = Folder::new();
    folder.write("plain", text(300_001));
    let files = packed(&folder);
    let serial = "CSD_STATE(u64);
        void csd_chunk(u64 *sum, const u8 *data, u64 size, u64 offset) {
            for (u64 i = 0; i < size; i++)
                *sum = *sum * 31 + data[i] + offset + i;
            if (STARTS_BADLY) csd_fail(\"a record was cut\");
        }
        void csd_finish(u64 *sum) { csd_print_u64(*sum); }";
    for (records, check) in [
        ("", "0"),
        ("CSD_RECORD_SIZE(5003);", "offset % 5003"),
        ("CSD_RECORD_DELIMITER('\\n');", "data[0] != 'l'"),
    ] {
        folder.build(
            "own",
            &format!("{records}\n#define STARTS_BADLY ({check})\n{serial}"),
        );
        expect_same(&folder, &files, "--decompress own.o", "");
    }
    let as_it_is = folder.succeeds("run filter --no-decompress gz line");
    assert!(as_it_is.stdout.len() < 999 && !stderr(&as_it_is).contains("is compressed"));
    folder.build(
        "lines",
        "CSD_RECORD_DELIMITER('\\n'); void csd_chunk(void *s, const u8 *d, u64 n, u64 o) {}",
    );
    assert!(stderr(&folder.succeeds("run lines.o gz")).contains("use --decompress"));
    let entropy = expect_same(&folder, &files, "-d entropy", "");
    let output = folder.succeeds("run entropy gz");
    assert!(output.stdout != entropy && !stderr(&output).contains("is compressed"));
}

#[test]
fn output_may_be_far_larger_than_the_input() {
    let folder = Folder::new();
    folder.write("plain", text(200_000));
    let source = "CSD_RECORD_DELIMITER('\\n');
        void csd_chunk(void *state, const u8 *data, u64 size, u64 offset) {
            for (u64 i = 0; i < size; i++)
                csd_print(\"0123456789\");
        }";
    folder.build("grow", source);
    assert_eq!(
        expect_same(&folder, &packed(&folder), "-d grow.o", "").len(),
        2_000_000
    );
}

#[test]
fn damage_and_faults_give_no_result() {
    let folder = Folder::new();
    folder.shell("seq 99999 | gzip >a; head -c -99 a >cut; seq 9 | xz >x; : | gzip >empty");
    folder.fails("run column cut", "cut", "is cut off");
    folder.fails("run column x", "x", "xzcat");
    folder.fails("run column a nope", "column", "no column named");
    assert!(folder.prints("run column empty").contains("count 0"));
    let source =
        "void csd_chunk(void *s, const u8 *data, u64 size, u64 offset) { csd_fail(\"no\"); }";
    folder.build("fails", source);
    folder.fails("run -d fails.o a", "fails.o", "no, in the chunk at byte 0");
}
