// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whole files that version 0.1.0 wrote. Files like them exist, so they may never change.

use crate::support::{CHUNK, Folder};

/// Each has a member of zeros that is padded to 4 KiB, and a last one that holds `hello, world`.
const SAMPLES: [(&str, &[u8]); 3] = [
    ("gzip", include_bytes!("released/sample.gz")),
    ("zstd", include_bytes!("released/sample.zst")),
    ("lz4", include_bytes!("released/sample.lz4")),
];

#[test]
fn the_samples_are_still_read_and_written_byte_for_byte() {
    let folder = Folder::new();
    let content = [&vec![0; CHUNK][..], b"hello, world\n"].concat();
    for (format, sample) in SAMPLES {
        assert!(folder.decompressed(sample) == content, "{format}");
        assert!(folder.compressed_as(format, &content) == sample, "{format}");
    }
}
