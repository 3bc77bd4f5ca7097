// SPDX-License-Identifier: MIT OR Apache-2.0
//! Holes.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::support::{CHUNK, Folder, noise};

/// One island crosses a chunk's end, and none starts at a block.
const ISLANDS: [(u64, usize); 3] = [
    (70_001, 100),
    (CHUNK as u64 - 5000, 200_000),
    (3 * CHUNK as u64 + 1_000_000, 9000),
];
/// The islands in whole blocks, and some for the filesystem's own use.
const THIN_BYTES: u64 = 280_000;

fn write_thin(folder: &Folder, size: u64) {
    let file = File::create(folder.path("thin")).unwrap();
    for (position, length) in ISLANDS {
        file.write_all_at(&noise(length), position).unwrap();
    }
    file.set_len(size).unwrap();
}

fn space(folder: &Folder, name: &str) -> u64 {
    fs::metadata(folder.path(name)).unwrap().blocks() * 512
}

#[test]
fn a_copy_of_a_thin_terabyte_is_thin_and_reads_back() {
    let (folder, size) = (Folder::new(), (1 << 40) + 7);
    write_thin(&folder, size);
    folder.succeeds("copy --read-back thin copy");
    assert!(space(&folder, "copy") < THIN_BYTES);
    assert_eq!(fs::metadata(folder.path("copy")).unwrap().len(), size);
    folder.shell("cmp -n 20M thin copy; cmp <(tail -c 1M thin) <(tail -c 1M copy)");
}

#[test]
fn decompress_leaves_holes_whoever_compressed() {
    let (folder, size) = (Folder::new(), 5 * CHUNK as u64);
    write_thin(&folder, size);
    for packer in [
        "$CSDCTL compress -l1 -c thin",
        "$CSDCTL compress --format zstd -c thin",
        "lz4 -c thin",
        "igzip -c thin",
    ] {
        folder.shell(&format!(
            "{packer} >z 2>notes; $CSDCTL decompress -f --read-back z back 2>notes; cmp thin back"
        ));
        assert!(space(&folder, "back") < THIN_BYTES, "{packer}");
    }
    for job in ["decompress z", "copy thin"] {
        folder.succeeds(&format!("{job} full -f --no-sparse"));
        assert!(space(&folder, "full") >= size && folder.read("full") == folder.read("thin"));
    }
}

#[test]
fn holes_are_zeros_to_a_hash_and_to_a_pipe() {
    let folder = Folder::new();
    write_thin(&folder, 5 * CHUNK as u64 + 3);
    folder.shell(
        r#"exec 2>notes
        test "$($CSDCTL hash thin)" = "$(sha256sum thin)"
        crc() { $CSDCTL hash --algo crc32c $1 | cut -c-8; }
        test $(crc thin) = $(cat thin | crc -)
        $CSDCTL copy thin - | cmp - thin"#,
    );
}

#[test]
fn a_thin_file_compresses_to_what_the_stock_tools_read() {
    let folder = Folder::new();
    write_thin(&folder, 7 * CHUNK as u64);
    folder.shell(
        "for tool in gzip zstd lz4; do
            $CSDCTL compress -qf --read-back -l1 --format $tool thin z; $tool -dc <z | cmp - thin
            cat thin | $CSDCTL compress -q -l1 --format $tool | cmp - z
        done",
    );
}
