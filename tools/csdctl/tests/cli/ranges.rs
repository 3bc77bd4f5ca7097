// SPDX-License-Identifier: MIT OR Apache-2.0
//! `decompress --offset --length`, and the indexes that serve it.

use std::io::{Cursor, Read, Write};

use zeekstd::{Decoder, EncodeOptions, FrameSizePolicy};

use crate::support::{CHUNK, Folder, member_ends, noise, text};

const MEMBER: usize = 64 << 10;

fn plain() -> Vec<u8> {
    [text(5 * MEMBER + 1), noise(3 * MEMBER), text(2 * MEMBER)].concat()
}

#[track_caller]
fn expect_range(folder: &Folder, file: &str, plain: &[u8], offset: usize, length: usize) {
    let args = format!("decompress --offset {offset} --length {length} {file}");
    let expected = &plain[offset..plain.len().min(offset + length)];
    assert!(
        folder.succeeds(&format!("{args} -c")).stdout == expected,
        "{args}"
    );
    folder.succeeds(&format!("{args} range"));
    assert!(folder.take("range") == expected, "{args}");
}

fn theirs(plain: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    let options = EncodeOptions::new().frame_size_policy(FrameSizePolicy::Uncompressed(50_001));
    let mut encoder = options
        .checksum_flag(true)
        .into_encoder(&mut packed)
        .unwrap();
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap();
    packed
}

/// The files that have an index of some kind.
fn indexed(folder: &Folder, plain: &[u8]) -> [&'static str; 7] {
    folder.write("plain", plain);
    folder.write("zeek", theirs(plain));
    folder.shell(
        "pack() { $CSDCTL compress -q --member-size 64K plain \"$@\"; }
        pack gz; pack zst --format zstd; pack lz4 --format lz4; pack seekable --format zstd --seekable
        bgzip -c plain | tee bare >bgz; bgzip -r bgz",
    );
    ["gz", "zst", "lz4", "seekable", "zeek", "bgz", "bare"]
}

#[test]
fn a_range_is_that_part_of_the_content_whoever_compressed_it() {
    let (folder, plain) = (Folder::new(), plain());
    let (files, size) = (indexed(&folder, &plain), plain.len());
    folder.shell(
        "gzip -c plain >one; for part in 'head -c 99999' 'tail -c +100000'; do
        $part plain | $CSDCTL compress -q --format zstd --seekable --member-size 16K; done >joined",
    );
    for file in files.into_iter().chain(["one", "joined"]) {
        let starts = [
            (0, 1),
            (MEMBER, MEMBER),
            (3 * MEMBER - 1, 2 * MEMBER + 3),
            (MEMBER + 7, 0),
        ];
        for (offset, length) in starts.into_iter().chain([(size - 5, 99), (size, 1)]) {
            expect_range(&folder, file, &plain, offset, length);
        }
        let past = format!("decompress --offset {} {file} range", size + 1);
        folder.fails(&past, file, &format!("holds {size} bytes"));
    }
    folder.shell(
        "exec 2>notes; $CSDCTL decompress -c --offset 99K zeek | cmp - <(tail -c +101377 plain)
        $CSDCTL decompress -c --length 5 bgz | cmp - <(head -c 5 plain)
        cat gz | $CSDCTL decompress --offset 200001 | cmp - <(tail -c +200002 plain)",
    );
}

#[test]
fn only_the_members_of_the_range_are_decoded_and_those_are_checked() {
    let (folder, plain) = (Folder::new(), plain());
    for file in indexed(&folder, &plain) {
        // The noise is stored as it is.
        let mut packed = folder.read(file);
        let middle = &plain[6 * MEMBER + 30_000..][..16];
        let at = packed.windows(16).position(|it| it == middle).unwrap();
        packed[at] ^= 1;
        folder.write(file, packed);
        expect_range(&folder, file, &plain, MEMBER + 1, 3 * MEMBER);
        expect_range(&folder, file, &plain, 8 * MEMBER + 1, 3 * MEMBER);
        let before_the_damage = format!(
            "decompress --offset {} --length 9 {file} out",
            6 * MEMBER + 29_000
        );
        folder.fails(&before_the_damage, file, "is damaged");
    }
}

#[test]
fn a_false_header_or_index_shifts_nothing() {
    let (folder, plain) = (Folder::new(), plain());
    indexed(&folder, &plain);
    for file in ["gz", "zst", "lz4"] {
        let mut packed = folder.read(file);
        packed[4096 + 20] ^= 1;
        assert!(file != "gz" || member_ends(&packed)[0] == 4096);
        folder.write(file, packed);
        let output = folder.csdctl(&format!("decompress -c --offset 400000 --length 99 {file}"));
        assert!(
            output.stdout == plain[400_000..][..99]
                || output.stdout.is_empty() && !output.status.success()
        );
    }
    folder.shell("tail -c +9 plain | bgzip -l1 >other; bgzip -r other; mv other.gzi bgz.gzi");
    folder.fails(
        "decompress --offset 400000 bgz out",
        "bgz.gzi",
        "does not match",
    );
    folder.shell("truncate -s 20 bgz.gzi");
    folder.fails(
        "decompress --offset 400000 bgz out",
        "bgz.gzi",
        "does not match",
    );
    let mut packed = folder.read("zeek");
    let entries = packed.len() - 9 - 8 * plain.len().div_ceil(50_001);
    packed[entries + 4] ^= 1;
    folder.write("zeek", packed);
    folder.fails(
        "decompress --length 60000 zeek out",
        "zeek",
        "seek table does not match",
    );
}

#[test]
fn another_implementation_seeks_in_ours() {
    let folder = Folder::new();
    for (plain, member) in [
        (plain(), "64K"),
        (text(CHUNK + 9), "4M"),
        (text(9), "4K"),
        (vec![], "4K"),
    ] {
        folder.write("plain", &plain);
        folder.succeeds(&format!(
            "compress -f --format zstd --seekable --member-size {member} plain z"
        ));
        folder.shell("zstd -dc <z | cmp - plain; $CSDCTL decompress -qc z | cmp - plain");
        let mut decoder = Decoder::new(Cursor::new(folder.read("z"))).unwrap();
        assert_eq!(decoder.seek_table().size_decomp(), plain.len() as u64);
        for offset in [plain.len() / 3, plain.len().saturating_sub(4), 0] {
            let mut rest = Vec::new();
            decoder.set_offset(offset as u64).unwrap();
            decoder.read_to_end(&mut rest).unwrap();
            assert!(rest == plain[offset..], "{member} at {offset}");
        }
    }
}

#[test]
fn options_that_do_not_go_together_are_wrong_usage() {
    let folder = Folder::new();
    for args in [
        "compress --seekable a b",
        "compress --member-size 5000 a b",
        "compress --member-size 8M a b",
        "compress --member-size 1M --single-member a b",
        "decompress --offset 1 a.gz",
        "decompress --offset -1 a b",
        "decompress --length 1 --salvage a b",
        "decompress --offset 1 -r a",
    ] {
        assert_eq!(folder.csdctl(args).status.code(), Some(2), "{args}");
    }
}

#[test]
fn the_kept_sample_with_a_seek_table_opens() {
    let folder = Folder::new();
    folder.write("sample", include_bytes!("ranges/sample.zst"));
    expect_range(&folder, "sample", &text(9000), 4090, 4200);
    assert!(folder.decompressed(&folder.read("sample")) == text(9000));
}
