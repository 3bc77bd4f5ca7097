// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whole files that version 0.1.0 wrote. Files like them exist, so they may never change.

use crate::support::{CHUNK, Folder};

/// Each has a member of zeros that is padded to 4 KiB, and a last one that holds `hello, world`.
const SAMPLES: [(&str, &[u8]); 3] = [
    ("gzip", include_bytes!("released/sample.gz")),
    ("zstd", include_bytes!("released/sample.zst")),
    ("lz4", include_bytes!("released/sample.lz4")),
];

/// What a zstd file now starts with instead, as `Documentation/format.md` lays it out.
const FIRST_ZSTD_HEADER: &[u8] =
    b"\x28\xb5\x2f\xfd\x20\0\x01\0\0\x5c\x2a\x4d\x18\x58\x0f\0\0\0\x10\0\0\0\0\x40";

#[test]
fn a_zstd_file_that_is_cut_off_in_or_after_its_first_member_is_refused() {
    let folder = Folder::new();
    let file = [FIRST_ZSTD_HEADER, &SAMPLES[1].1[FIRST_ZSTD_HEADER.len()..]].concat();
    let frame = 17 + usize::from(u16::from_le_bytes([file[13], file[14]]));
    // The first 9 bytes are a whole file that holds nothing.
    for length in (1..9).chain(10..30).chain([frame, frame + 1, 4095, 4096]) {
        folder.write("bad", &file[..length]);
        folder.fails("test bad", "bad", "cut off");
    }
}

#[test]
fn the_samples_are_still_read_and_written_byte_for_byte() {
    let folder = Folder::new();
    let content = [&vec![0; CHUNK][..], b"hello, world\n"].concat();
    for (format, sample) in SAMPLES {
        assert!(folder.decompressed(sample) == content, "{format}");
        let front = if format == "zstd" {
            FIRST_ZSTD_HEADER
        } else {
            &[]
        };
        let expected = [front, &sample[front.len()..]].concat();
        assert!(
            folder.compressed_as(format, &content) == expected,
            "{format}"
        );
        assert!(folder.decompressed(&expected) == content, "{format}");
    }
}
