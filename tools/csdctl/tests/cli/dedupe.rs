// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl dedupe --dry-run`, which needs no filesystem with reflinks.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::support::{Folder, noise, stderr};

const BLOCK: usize = 4096;

#[test]
fn equal_blocks_count_at_any_position_and_each_file_once() {
    let (folder, data) = (Folder::new(), noise(4 * BLOCK + 10));
    let blocks = Vec::from_iter(data.chunks(BLOCK));
    fs::create_dir_all(folder.path("tree/deep")).unwrap();
    folder.write("tree/a", &data);
    folder.write("tree/deep/b", [2, 2, 0, 4].map(|it| blocks[it]).concat());
    folder.write("tree/empty", "");
    folder.write("tree/shifted", &data[1..]);
    folder.write("outside", &data);
    symlink("../outside", folder.path("tree/link")).unwrap();
    fs::hard_link(folder.path("tree/a"), folder.path("tree/again")).unwrap();

    let output = folder.succeeds("dedupe --dry-run --block-size 4K --json tree tree/a");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["files"], 3);
    assert_eq!(report["bytes_scanned"], 11 * BLOCK + 29);
    assert_eq!(report["bytes_shared"], 3 * BLOCK + 10);
    let line = folder.succeeds("dedupe -n outside tree/a").stdout;
    let expected = "scanned 32.02 KiB in 2 files, would share 16.01 KiB; 0 B was shared already\n";
    assert_eq!(String::from_utf8_lossy(&line), expected);
}

#[test]
fn a_wrong_name_fails_after_the_rest_is_done_and_a_wrong_size_at_once() {
    let folder = Folder::new();
    folder.write("a", "content");
    folder.fails("dedupe -n /dev/null", "/dev/null", "not a regular file");
    folder.fails("dedupe -n absent a", "absent", "No such file");
    let output = folder.csdctl("dedupe -n absent a");
    assert!(output.stdout.starts_with(b"scanned 7 B in 1 file,"));
    for size in ["0", "2K", "12K", "8M", "big"] {
        let output = folder.csdctl(&format!("dedupe -n -b {size} a"));
        assert_eq!(output.status.code(), Some(2));
        assert!(stderr(&output).contains("a power of two from 4K to 4M"));
    }
}
