// SPDX-License-Identifier: MIT OR Apache-2.0
//! Sources that cannot be used.

use crate::support::{CHUNK, Folder, SAMPLE, member_ends, stderr, text};

const DECOMPRESS: &str = "decompress bad.gz out";

#[test]
fn a_source_that_is_no_readable_file_is_named() {
    let folder = Folder::new();
    folder.shell("mkdir folder; ln -s nowhere dangling");
    for command in ["compress", "decompress"] {
        for (src, cause) in [
            ("missing", "No such file"),
            ("dangling", "No such file"),
            ("folder", "is a directory"),
        ] {
            folder.fails(&format!("{command} {src} out"), src, cause);
        }
    }
}

#[test]
fn other_content_is_not_gzip() {
    let folder = Folder::new();
    for content in [text(1), text(5000), vec![0; 5000]] {
        folder.write("bad.gz", content);
        folder.fails(DECOMPRESS, "bad.gz", "not in gzip format");
    }
}

#[test]
fn a_small_file_cut_off_at_any_byte_is_refused() {
    let folder = Folder::new();
    for packed in [SAMPLE, &folder.shell("seq 30 >a; gzip -c a")] {
        for length in 0..packed.len() {
            folder.write("bad.gz", &packed[..length]);
            folder.fails(DECOMPRESS, "bad.gz", "cut off");
        }
    }
}

#[test]
fn a_large_file_cut_off_near_or_between_members_is_refused() {
    let folder = Folder::new();
    let packed = folder.compressed(&text(2 * CHUNK + 1000));
    for end in member_ends(&packed) {
        for length in [
            end - 4096,
            end - 8,
            end - 1,
            end,
            end + 1,
            end + 23,
            end + 24,
            end + 25,
        ] {
            if length < packed.len() {
                folder.write("bad.gz", &packed[..length]);
                folder.fails(DECOMPRESS, "bad.gz", "cut off");
            }
        }
    }
}

#[test]
fn a_flipped_bit_is_refused_exactly_where_gzip_refuses_it() {
    let folder = Folder::new();
    let flips: Vec<_> = (0..SAMPLE.len())
        .flat_map(|byte| [(byte, 0), (byte, 1 + byte % 7)])
        .collect();
    for (byte, bit) in &flips {
        let mut flipped = SAMPLE.to_vec();
        flipped[*byte] ^= 1 << bit;
        folder.write(format!("{byte}.{bit}.gz"), flipped);
    }
    let valid = folder.shell("for f in *.gz; do gzip -t $f 2>/dev/null && echo $f || :; done");
    let valid = String::from_utf8(valid).unwrap();
    assert!((1..flips.len()).contains(&valid.lines().count()));
    for (byte, bit) in flips {
        let name = format!("{byte}.{bit}.gz");
        if valid.lines().any(|line| line == name) {
            assert_eq!(folder.decompressed(&folder.read(name)), b"hello, world\n");
        } else {
            folder.fails(&format!("decompress {name} out"), &name, ": is ");
        }
    }
}

#[test]
fn damage_in_a_large_file_is_reported_with_its_member() {
    let folder = Folder::new();
    let packed = folder.compressed(&text(3 * CHUNK + 100_000));
    let mut start = 0;
    for end in member_ends(&packed) {
        for position in [end - 1, end - 8, end - 1000] {
            let mut damaged = packed.clone();
            damaged[position] ^= 0x55;
            folder.write("bad.gz", damaged);
            folder.fails(
                DECOMPRESS,
                "bad.gz",
                &format!("in the gzip member at byte {start}\n"),
            );
        }
        start = end;
    }
}

#[test]
fn zeros_in_place_of_a_member_that_is_due_are_damage() {
    // As after a crash: the first member promises a second, whose blocks were never written.
    let folder = Folder::new();
    folder.write("bad.gz", [&SAMPLE[..64], &[0; 300_000]].concat());
    folder.fails(DECOMPRESS, "bad.gz", "is damaged");
}

#[test]
fn a_failed_pair_does_not_stop_the_next() {
    let folder = Folder::new();
    folder.write("good.gz", SAMPLE);
    let output = folder.csdctl("decompress missing.gz a good.gz b");
    assert_eq!(output.status.code(), Some(1), "{}", stderr(&output));
    assert_eq!(folder.read("b"), b"hello, world\n");
}
