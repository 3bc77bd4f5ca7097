// SPDX-License-Identifier: MIT OR Apache-2.0
//! `compress --skip-incompressible`.

use crate::support::{CHUNK, Folder, member_ends, noise, text};

#[test]
fn only_chunks_that_look_random_are_stored_and_the_stock_tools_read_them() {
    let folder = Folder::new();
    // Repeated noise would shrink if it were tried.
    let repeated = noise(CHUNK / 256).repeat(256);
    let plain = [&repeated[..], &text(CHUNK), &repeated[..200_001]].concat();
    folder.write("a", &plain);
    for format in ["gzip", "zstd", "lz4"] {
        let compress = |flag| {
            folder.succeeds(&format!("compress -f -l 1 --format {format} {flag} a z"));
            let ends = member_ends(&folder.read("z"));
            [ends[0], ends[1] - ends[0]]
        };
        let (tried, skipped) = (compress(""), compress("--skip-incompressible"));
        assert!(tried[0] < CHUNK / 2 && skipped[0] > CHUNK, "{format}");
        assert_eq!(tried[1], skipped[1], "{format}");
        assert!(
            folder.shell(&format!("{format} -dc <z")) == plain,
            "{format}"
        );
        assert!(folder.decompressed(&folder.take("z")) == plain, "{format}");
    }
}
