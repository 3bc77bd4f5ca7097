// SPDX-License-Identifier: MIT OR Apache-2.0
//! Valid gzip that is not, or not only, what we write.

use crate::support::{CHUNK, Folder, member_ends, noise, text};

#[test]
fn what_other_compressors_write_decodes() {
    let folder = Folder::new();
    let input = [text(900_000), noise(300_000)].concat();
    folder.write("a", &input);
    for compressor in [
        "gzip -9c a",
        "pigz -i -b 32 --comment hello -c a",
        "bgzip -c a",
        "igzip -c a",
        "python3 -m gzip <a",
        "head -c 1000 a | gzip; gzip </dev/null; tail -c +1001 a | gzip",
        "gzip <a; head -c 300000 /dev/zero",
    ] {
        assert!(
            folder.decompressed(&folder.shell(compressor)) == input,
            "{compressor}"
        );
    }
}

#[test]
fn any_concatenation_of_ours_and_theirs_decodes() {
    let folder = Folder::new();
    let ours = |plain: Vec<u8>| (folder.compressed(&plain), plain);
    let parts = [
        ours(text(CHUNK + 77)),
        ours(noise(1001)),
        ours(Vec::new()),
        (folder.shell("echo theirs | gzip"), b"theirs\n".to_vec()),
    ];
    for (i, first) in parts.iter().enumerate() {
        for (j, second) in parts.iter().enumerate() {
            let packed = [&first.0[..], &second.0, &first.0].concat();
            let plain = [&first.1[..], &second.1, &first.1].concat();
            assert!(folder.decompressed(&packed) == plain, "parts {i} and {j}");
        }
    }
}

#[test]
fn a_member_that_starts_at_the_end_of_a_read_is_found() {
    let folder = Folder::new();
    let second = folder.shell("echo second | gzip");
    for length in (256 << 10) - 2..=(256 << 10) + 1 {
        // A comment in the header brings the first member to that length.
        let mut first = folder.shell("echo first | gzip");
        first[3] |= 0x10;
        let comment = [vec![b'c'; length - first.len() - 1], vec![0]].concat();
        let packed = [&first[..10], &comment, &first[10..], &second].concat();
        assert_eq!(folder.decompressed(&packed), b"first\nsecond\n");
    }
}

#[test]
fn false_sizes_in_a_header_change_nothing() {
    let folder = Folder::new();
    let input = text(2 * CHUNK + 1000);
    let packed = folder.compressed(&input);
    let ends = member_ends(&packed);
    for start in [0, ends[0], ends[1]] {
        // The last is the length of the first two members, so it leads to a true header.
        for claim in [0, 999, 5000, CHUNK as u32 - 1, u32::MAX, ends[1] as u32] {
            for field in [16, 20] {
                let mut lying = packed.clone();
                lying[start + field..][..4].copy_from_slice(&claim.to_le_bytes());
                assert!(
                    folder.decompressed(&lying) == input,
                    "{claim} at {start} + {field}"
                );
            }
        }
    }
}

#[test]
fn one_huge_member_decodes_in_little_memory() {
    let peak_kib = Folder::new().shell(
        "head -c 100M /dev/zero | igzip >a.gz
         command time -o peak -f %M \"$CSDCTL\" decompress a.gz a 2>/dev/null
         head -c 100M /dev/zero | cmp - a
         cat peak",
    );
    let peak_kib: u32 = String::from_utf8(peak_kib).unwrap().trim().parse().unwrap();
    assert!(peak_kib < 16 << 10, "{peak_kib} KiB");
}
