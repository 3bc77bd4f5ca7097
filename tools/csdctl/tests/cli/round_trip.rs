// SPDX-License-Identifier: MIT OR Apache-2.0
//! Our own files, read by us and by others.

use crate::support::{CHUNK, Folder, SAMPLE, member_ends, noise, text};

const STOCK_DECODERS: &str = "
    gzip -dc ours.gz | cmp - original
    pigz -dc ours.gz | cmp - original
    python3 -W error -m gzip -d <ours.gz | cmp - original";

#[test]
fn every_boundary_size_comes_back_from_us_gzip_pigz_and_python() {
    let folder = Folder::new();
    let sizes = [
        0,
        1,
        511,
        513,
        4095,
        4097,
        CHUNK - 1,
        CHUNK,
        CHUNK + 1,
        5 * CHUNK + 3,
    ];
    let inputs = sizes
        .map(text)
        .into_iter()
        .chain([4097, 2 * CHUNK].map(noise));
    for input in inputs {
        let packed = folder.compressed(&input);
        assert!(
            folder.decompressed(&packed) == input,
            "{} bytes",
            input.len()
        );
        folder.write("original", &input);
        folder.write("ours.gz", &packed);
        folder.shell(STOCK_DECODERS);
    }
}

#[test]
fn members_hold_a_chunk_each_and_all_but_the_last_end_on_a_block() {
    let file = Folder::new().compressed(&text(2 * CHUNK + 100));
    let [first, second, last] = member_ends(&file)[..] else {
        panic!("not three members")
    };
    assert_eq!((first % 4096, second % 4096, last), (0, 0, file.len()));
    for (start, input_bytes) in [(0, CHUNK as u32), (first, CHUNK as u32), (second, 100)] {
        assert_eq!(file[start + 20..start + 24], input_bytes.to_le_bytes());
    }
    assert_eq!(
        file[second + 10..second + 12],
        [12, 0],
        "the last member is padded"
    );
}

#[test]
fn the_level_changes_the_output_and_verification_does_not() {
    let folder = Folder::new();
    folder.write("a", text(300_000));
    let with = |options| {
        folder.succeeds(&format!("compress {options} a a.gz"));
        folder.take("a.gz")
    };
    assert!(with("") == with("-l 6") && with("") == with("--no-verify"));
    assert!(with("-l 1").len() > with("-l 9").len());
}

#[test]
fn holes_come_back_as_zeros() {
    let folder = Folder::new();
    folder.shell("truncate -s 5M a; echo middle >>a; truncate -s 13M a");
    folder.succeeds("compress a a.gz");
    folder.succeeds("decompress a.gz b");
    assert!(folder.read("a") == folder.read("b"));
}

#[test]
fn the_committed_sample_still_decodes() {
    assert_eq!(Folder::new().decompressed(SAMPLE), b"hello, world\n");
}
