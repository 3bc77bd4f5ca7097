// SPDX-License-Identifier: MIT OR Apache-2.0
//! Several files as one input.

use serde_json::Value;

use crate::support::{Folder, noise, stderr, text};

#[test]
fn files_and_trees_are_read_in_the_order_given_and_no_line_spans_two() {
    let folder = Folder::new();
    folder.shell("mkdir -p tree/b empty; : >tree/a; ln -s ../first tree/link");
    folder.write("first", text(9000));
    folder.write("tree/b/c", text(20_001));
    folder.write("tree/d", "line without an end");
    folder.write("last", "line\n");
    folder.shell(
        r#"grep -haF line first tree/b/c tree/d last first >expected
        run() { $CSDCTL run --chunk-size 4K --file first -r tree -r empty "$@" 2>notes; }
        run --file - --file first filter line <last | cmp - expected
        run -o found filter --file last --file first line
        cmp found expected"#,
    );
    folder.fails("run -r empty entropy", "entropy", "no file to read");
}

#[test]
fn bytes_and_offsets_are_those_of_the_files_joined() {
    let folder = Folder::new();
    folder.write("a", noise(5001));
    folder.write("b", text(9000));
    folder.write("both", [noise(5001), text(9000)].concat());
    let report = folder.succeeds("run --json entropy --file a --file b");
    let report: Value = serde_json::from_slice(&report.stdout).unwrap();
    assert_eq!(report["output"], folder.prints("run entropy both"));
    assert!(report["bytes_in"] == 14_001 && report["files"] == 2 && report["src"] == "a");

    let source = "void csd_chunk(void *s, const u8 *data, u64 size, u64 offset) {
        csd_print_u64(offset);
        csd_print(\" \");
    }";
    folder.build("offsets", source);
    let offsets = folder.prints("run --chunk-size 4K offsets.o --file a --file b");
    assert_eq!(offsets, "0 4096 5001 9097 13193 ");
}

#[test]
fn each_table_has_its_own_header_and_byte_order_mark() {
    let folder = Folder::new();
    folder.write("a", "\u{feff}city,price\r\nOslo,1");
    folder.write("b", "\u{feff}price;city\n2.5;Oslo\n4;Lima\n");
    folder.write("c", "\u{feff}7\n");
    folder.write("empty", "");
    let groups = folder.prints("run group --file a --file empty --file b city price");
    assert_eq!(groups, "Lima,1,4,4,4\nOslo,2,3.5,1,2.5\n");
    let summary = folder.prints("run column --file c --file c");
    assert_eq!(summary, "min 7\nmax 7\nsum 14\ncount 2\nskipped 0\n");
    let by_number = folder.succeeds("run column --file a --file a 2 ,");
    assert!(!stderr(&by_number).contains("warning"));
    folder.fails("run column --file a --file c price", "c", "no column named");
}

#[test]
fn no_source_is_replaced_or_read_while_it_is_written() {
    let folder = Folder::new();
    folder.write("a", "x\n");
    folder.write("b", "x\n");
    folder.fails("run -f -o b --file a --file b filter x", "b", "a source");
    let missing = "run -o out --file a --file absent filter x";
    folder.fails(missing, "absent", "No such file");
    folder.shell("if $CSDCTL run -r . filter x >>b 2>notes; then false; fi; grep -q source notes");
    assert_eq!(folder.read("b"), b"x\n");
    assert_eq!(folder.csdctl("run entropy").status.code(), Some(2));
}
