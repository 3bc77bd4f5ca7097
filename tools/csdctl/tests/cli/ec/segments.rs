// SPDX-License-Identifier: MIT OR Apache-2.0
//! Version 2 of the format: compressed sets, streams and holes.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use super::format::{manual_s_decoder, reseal};
use super::{BLOCK, DATA, PAGE, Shards, name, names};
use crate::support::{CHUNK, Folder, noise, stderr, text};

/// 2+1 with zstd, of a file called `f` that has a hole.
const SAMPLE: [&[u8]; 3] = [
    include_bytes!("sample2/f.00.shard"),
    include_bytes!("sample2/f.01.shard"),
    include_bytes!("sample2/f.02.shard"),
];

impl Shards {
    /// Of a file that has `content` where that is not zeros, and holes elsewhere.
    fn sparse(options: &str, count: usize, content: Vec<u8>) -> Self {
        let folder = Folder::new();
        let file = File::create(folder.path("f")).unwrap();
        file.set_len(content.len() as u64).unwrap();
        for (number, page) in content.chunks(PAGE).enumerate() {
            if page.iter().any(|&byte| byte != 0) {
                file.write_all_at(page, (number * PAGE) as u64).unwrap();
            }
        }
        folder.succeeds(&format!("ec encode {options} f ."));
        fs::remove_file(folder.path("f")).unwrap();
        Self {
            sound: (0..count).map(|index| folder.read(name(index))).collect(),
            folder,
            content,
        }
    }

    fn version(&self) -> u8 {
        self.sound[0][8]
    }
}

/// So many extents of one page that they need three tables, and then a few bytes.
fn many_extents() -> Vec<u8> {
    let mut content = vec![0; 330 * 10 * PAGE + 7];
    let pages = noise(331 * PAGE);
    for (part, page) in content.chunks_mut(10 * PAGE).zip(pages.chunks(PAGE)) {
        let length = PAGE.min(part.len());
        part[..length].copy_from_slice(&page[..length]);
    }
    content
}

#[test]
fn the_sample_of_version_2_is_still_read_and_repaired() {
    let lines = |last| (1..=last).flat_map(|n| format!("{n}\n").into_bytes());
    let mut content = Vec::from_iter(lines(1000));
    content.resize(1 << 20, 0);
    content.extend(lines(3000));
    let shards = Shards {
        folder: Folder::new(),
        content,
        sound: SAMPLE.map(<[u8]>::to_vec).into(),
    };
    (1..3).for_each(|index| shards.folder.write(name(index), SAMPLE[index]));
    shards.decodes(&names(1..3));
    shards.repairs(&names(1..3));
}

/// A release that knows only version 1 looks at a file's first page and then at its last. If a page
/// has the magic and a sound checksum, it reads the version next, and refuses any but 1 by number.
#[test]
fn both_descriptions_make_a_reader_of_version_1_refuse_the_shard_as_newer() {
    let written = Shards::sparse("-k 2 -m 1 --compress lz4", 3, text(5000));
    for shard in written.sound.iter().map(Vec::as_slice).chain(SAMPLE) {
        for page in [&shard[..PAGE], &shard[shard.len() - PAGE..]] {
            let mut resealed = page.to_vec();
            reseal(&mut resealed);
            assert!(page.starts_with(b"CSDSHARD\x02\0\0\0") && resealed == page);
        }
    }
}

#[test]
fn each_format_comes_back_from_any_k_shards_and_from_the_manual_s_decoder() {
    for format in ["gzip", "zstd", "lz4"] {
        let content = [text(CHUNK + 5), noise(100_000)].concat();
        let shards = Shards::sparse(&format!("-k 4 -m 2 --compress {format} -l 1"), 6, content);
        assert!(shards.sound[0].len() * 4 < shards.content.len() / 3);
        shards.verifies(&names(0..6), 0, &[]);
        shards.decodes(&names(0..4));
        shards.remove(0);
        shards.remove(3);
        assert!(manual_s_decoder(&shards, &names([5, 1, 2, 4])) == shards.content);
        shards.decodes(&names([1, 2, 4, 5]));
        shards.repairs(&names([1, 2, 4, 5]));
    }
}

#[test]
fn data_that_does_not_shrink_fits_the_extreme_shapes() {
    for (k, m, length) in [
        (1, 1, CHUNK + 1),
        (1, 63, 300_000),
        (63, 1, CHUNK),
        (2, 1, 0),
    ] {
        let options = format!("-k {k} -m {m} --compress lz4");
        Shards::sparse(&options, k + m, noise(length)).decodes(&names(m..k + m));
    }
}

#[test]
fn a_stream_goes_in_and_comes_out_whatever_its_length() {
    let folder = Folder::new();
    // The last two are one round, and a byte more.
    for length in [0, 1, 3 * PAGE + 2, 8 * CHUNK, 8 * CHUNK + 1] {
        folder.write("in", text(length));
        let compress = if length % 2 == 0 {
            ""
        } else {
            "--compress lz4"
        };
        folder.shell(&format!(
            "cat in | $CSDCTL ec encode -f -k 2 -m 1 {compress} --name f - . 2>/dev/null
             $CSDCTL ec decode --json -o - f.0[12].shard 2>notes | cmp - in
             grep -q '\"bytes_out\":{length},' notes; test ! -e ./-"
        ));
    }
    assert_eq!(
        folder.csdctl("ec encode -k 2 -m 1 - .").status.code(),
        Some(2)
    );
    folder.fails("ec encode -k 2 -m 1 --name ../f in .", "in", "without a /");
}

#[test]
fn a_stream_that_fails_and_an_encode_that_is_killed_leave_no_shard() {
    let folder = Folder::new();
    for is_killed in [false, true] {
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        // Closing a socket that has unread data resets the connection.
        theirs.write_all(b"unread").unwrap();
        let mut encode = folder.command("ec encode -k 2 -m 1 --name f - .".split(' '));
        encode.stdin(OwnedFd::from(theirs)).stderr(Stdio::piped());
        let mut child = encode.spawn().unwrap();
        // It has stored the first round by the time that it takes all this.
        ours.write_all(&vec![1; 17 * CHUNK]).unwrap();
        if is_killed {
            child.kill().unwrap();
        }
        drop(ours);
        let output = child.wait_with_output().unwrap();
        assert!(is_killed || stderr(&output).contains("standard input: cannot read"));
        assert!(!output.status.success() && folder.names().is_empty());
    }
}

#[test]
fn a_thin_image_of_100_gib_costs_only_its_data() {
    let folder = Folder::new();
    let (image, data) = (File::create(folder.path("f")).unwrap(), noise(300_000));
    image.set_len(100 << 30).unwrap();
    let places = [0, 50 << 30, (100 << 30) - (1 << 20)];
    for place in places {
        image.write_all_at(&data, place).unwrap();
    }
    for options in ["", "--compress zstd"] {
        folder.succeeds(&format!("ec encode -f -k 4 -m 2 {options} f ."));
        assert!(folder.read(name(0)).len() < data.len());
        folder.succeeds(&format!("ec decode -f -o out {}", names(2..6)));
        let out = File::open(folder.path("out")).unwrap();
        let (metadata, mut found) = (out.metadata().unwrap(), vec![1; 1 << 20]);
        assert!(metadata.len() == 100 << 30 && metadata.blocks() * 512 < 1 << 20);
        for place in places {
            out.read_exact_at(&mut found, place).unwrap();
            let (start, rest) = found.split_at(data.len());
            assert!(start == data && rest.iter().all(|&byte| byte == 0));
        }
    }
}

#[test]
fn holes_become_zeros_in_a_pipe_and_on_request_and_short_ones_keep_version_1() {
    let content = [vec![0; 5 << 20], noise(5000), vec![0; 100_001]].concat();
    let shards = Shards::sparse("-k 2 -m 1", 3, content.clone());
    let piped = shards
        .folder
        .succeeds(&format!("ec decode -o - {}", names(1..3)));
    assert!(shards.version() == 2 && piped.stdout == content);
    let dense = format!("ec decode --no-sparse --read-back -o out {}", names(1..3));
    shards.folder.succeeds(&dense);
    assert!(fs::metadata(shards.folder.path("out")).unwrap().blocks() * 512 > 5 << 20);
    assert!(shards.folder.take("out") == content);
    drop(shards);

    assert_eq!(
        Shards::sparse("-k 2 -m 1 --no-sparse", 3, content).version(),
        1
    );
    let short = [vec![0; PAGE], noise(PAGE), vec![0; 7 * PAGE], noise(9)].concat();
    assert_eq!(Shards::sparse("-k 2 -m 1", 3, short).version(), 1);
    let only_a_hole = Shards::sparse("-k 2 -m 1", 3, vec![0; 1 << 20]);
    only_a_hole.decodes(&names(1..3));
}

#[test]
fn a_flipped_bit_in_any_part_of_any_table_is_found_and_repaired() {
    let shards = Shards::sparse("-k 2 -m 1 --read-back", 3, many_extents());
    assert!(manual_s_decoder(&shards, &names(1..3)) == shards.content);
    // A table has room for 160 entries of 24 bytes.
    let second = DATA + 160 * PAGE;
    let end = shards.sound[0].len();
    for at in [
        304,
        PAGE,
        PAGE + 19,
        PAGE + 20,
        DATA - 1,
        second + 8,
        second + PAGE,
        end - 1,
    ] {
        shards.edit(0, |bytes| bytes[at] ^= 4);
        shards.verifies(&names(0..3), 3, &["f.00.shard: damaged shard 0"]);
        shards.repairs(&names(0..3));
    }
}

#[test]
fn damage_to_every_shard_is_survived_block_by_block() {
    let shards = Shards::sparse("-k 2 -m 1 --compress lz4", 3, noise(8 * BLOCK));
    (0..3).for_each(|index| shards.spoil(index, index));
    shards.edit(2, |bytes| bytes.truncate(DATA + 3 * BLOCK + 5));
    (0..2).for_each(|index| shards.edit(index, |bytes| bytes[PAGE + index] ^= 1));
    shards.decodes(&names(0..3));
    shards.repairs(&names(0..3));
}

#[test]
fn a_set_that_is_cut_off_or_has_lost_an_entry_never_passes_for_a_shorter_one() {
    let shards = Shards::sparse("-k 2 -m 1", 3, many_extents());
    let changes: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.truncate(DATA + 160 * PAGE),
        |bytes| bytes.truncate(DATA + 100 * PAGE),
        |bytes| bytes[PAGE + 24 * 7] ^= 1,
        |bytes| {
            bytes[312..320].fill(0);
            reseal(bytes);
        },
    ];
    for change in changes {
        for (index, sound) in shards.sound.iter().enumerate() {
            shards.folder.write(name(index), sound);
            shards.edit(index, change);
        }
        for command in ["decode -o out", "verify", "repair"] {
            shards.refuses(
                &format!("ec {command} {}", names(0..3)),
                &["too little is left"],
            );
        }
    }
}
