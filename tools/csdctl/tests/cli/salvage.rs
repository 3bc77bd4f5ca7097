// SPDX-License-Identifier: MIT OR Apache-2.0
//! `decompress --salvage`.

use std::ops::Range;

use serde_json::Value;

use crate::support::{CHUNK, Folder, noise, stderr, text};

const FORMATS: [&str; 3] = ["gzip", "zstd", "lz4"];

/// A range of the output that was lost, and what is said of its length.
type Lost = (Range<usize>, String);

/// The output for a damaged file, and what its report lists.
#[track_caller]
fn salvaged(folder: &Folder, packed: &[u8]) -> (Vec<u8>, Vec<Lost>) {
    folder.write("bad", packed);
    let output = folder.csdctl("decompress --salvage --json bad out");
    let said = stderr(&output);
    assert_eq!(output.status.code(), Some(1), "{said}");
    let report: Value = serde_json::from_slice(&output.stdout).expect(&said);
    let lost = report["lost"].as_array().unwrap().iter().map(|it| {
        let [offset, bytes] = ["offset", "bytes"].map(|key| it[key].as_u64().unwrap() as usize);
        (
            offset..offset + bytes,
            it["length"].as_str().unwrap().into(),
        )
    });
    let lost = Vec::from_iter(lost);
    assert_eq!(said.matches("csdctl: bad: lost ").count(), lost.len());
    (folder.take("out"), lost)
}

/// Expects just these ranges to be listed, and all else to be in its true place.
#[track_caller]
fn expect(folder: &Folder, packed: &[u8], plain: &[u8], expected: &[(Range<usize>, &str)]) {
    let (mut output, lost) = salvaged(folder, packed);
    let listed = lost.iter().map(|(range, it)| (range.clone(), it.as_str()));
    assert_eq!(Vec::from_iter(listed), expected);
    for (range, _) in lost {
        output[range.clone()].copy_from_slice(&plain[range]);
    }
    assert!(output == plain);
}

/// A file of ours that holds three whole members and a short one, and where each starts.
fn ours(folder: &Folder, format: &str) -> (Vec<u8>, Vec<u8>, Vec<usize>) {
    let chunks = (0..4).map(|n| [text(150_000 + n), vec![b'a' + n as u8; CHUNK - 150_000 - n]]);
    let mut plain = Vec::from_iter(chunks.flatten()).concat();
    plain.truncate(3 * CHUNK + 100_000);
    let packed = folder.compressed_as(format, &plain);
    let is_start = |&at: &usize| {
        matches!(
            packed[at..],
            [0x1f, 0x8b, 8, ..] | [0x5c | 0x28 | 4, 0x2a | 0xb5 | 0x22, 0x4d | 0x2f, ..]
        )
    };
    let starts = Vec::from_iter((0..packed.len()).step_by(4096).filter(is_start));
    assert_eq!(starts.len(), 4);
    (plain, packed, starts)
}

fn flipped(packed: &[u8], offsets: &[usize]) -> Vec<u8> {
    let mut packed = packed.to_vec();
    offsets.iter().for_each(|&offset| packed[offset] ^= 0x55);
    packed
}

fn members(indexes: Range<usize>) -> Range<usize> {
    indexes.start * CHUNK..indexes.end * CHUNK
}

#[test]
fn a_bad_byte_in_our_file_costs_one_member_and_shifts_nothing() {
    let folder = Folder::new();
    for format in FORMATS {
        let (plain, packed, starts) = ours(&folder, format);
        let both = flipped(&packed, &[starts[1] - 900, starts[3] - 1]);
        let lost = [(members(0..1), "known"), (members(2..3), "known")];
        expect(&folder, &both, &plain, &lost);
        for member in [0, 1] {
            // The magic number of a skippable frame is not needed to decode the frame after it.
            let lost = members(member..member + usize::from(format == "gzip"));
            let damaged = flipped(&packed, &[starts[member] + 1]);
            expect(&folder, &damaged, &plain, &[(lost, "known")]);
        }
    }
}

#[test]
fn zeros_over_our_headers_leave_a_guess_that_is_called_one() {
    let folder = Folder::new();
    for format in FORMATS {
        let (plain, packed, starts) = ours(&folder, format);
        let zeroed = |range: Range<usize>| {
            let mut packed = packed.clone();
            packed[range].fill(0);
            packed
        };
        let across = zeroed(starts[1] - 512..starts[1] + 4096);
        let lost = [(members(0..1), "known"), (members(1..2), "guessed")];
        expect(&folder, &across, &plain, &lost);
        let two = zeroed(0..starts[2] - 1);
        let (output, lost) = salvaged(&folder, &two);
        assert!(lost.len() == 1 && lost[0].1 == "guessed", "{lost:?}");
        assert!(output[lost[0].0.end..] == plain[2 * CHUNK..]);
    }
}

#[test]
fn a_file_that_is_cut_off_keeps_what_decodes() {
    let folder = Folder::new();
    let plain = text(900_000);
    folder.write("a", &plain);
    for tool in ["gzip", "zstd -q", "lz4 -q -B4"] {
        let packed = folder.shell(&format!("{tool} <a"));
        let (output, lost) = salvaged(&folder, &packed[..packed.len() - 100]);
        assert!(output.len() > 700_000 && plain.starts_with(&output));
        assert_eq!(lost, [(0..output.len(), "unknown".into())]);
    }
}

#[test]
fn other_tools_members_are_placed_by_the_lengths_that_they_record() {
    let folder = Folder::new();
    let plain = [text(100_000), noise(50_000), text(60_000), text(70_000)];
    for tool in ["gzip -c", "zstd -qc", "lz4 -qc --content-size"] {
        let parts = plain.each_ref().map(|part| {
            folder.write("a", part);
            folder.shell(&format!("{tool} a"))
        });
        let (plain, packed) = (plain.concat(), parts.concat());
        // Noise is stored, so the decoder gets to the end of that member.
        let damaged = flipped(&packed, &[parts[0].len() + 999]);
        expect(&folder, &damaged, &plain, &[(100_000..150_000, "known")]);
        let mut damaged = packed.clone();
        damaged[parts[0].len() + parts[1].len() + 20..][..99].fill(0xff);
        expect(&folder, &damaged, &plain, &[(150_000..210_000, "guessed")]);
    }

    let plain = &plain.concat()[..99_999];
    folder.write("a", plain);
    let mut blocks = folder.shell("bgzip --binary -c a");
    blocks[20..99].fill(0xff);
    expect(&folder, &blocks, plain, &[(0..65_280, "known")]);
}

#[test]
fn a_compressed_file_within_a_damaged_member_is_not_taken_for_the_next() {
    let folder = Folder::new();
    for tool in ["gzip -c", "zstd -qc", "lz4 -qc"] {
        folder.write("a", noise(999));
        let inner = folder.shell(&format!("{tool} a"));
        folder.write(
            "a",
            [&noise(9999)[999..], &inner, &noise(20_000)[9999..]].concat(),
        );
        let packed = folder.shell(&format!("{tool} a; echo last | {tool}"));
        assert!(packed.windows(inner.len()).any(|it| it == inner));
        let (output, lost) = salvaged(&folder, &flipped(&packed, &[0]));
        assert!(lost.len() == 1 && lost[0].1 == "guessed", "{lost:?}");
        assert_eq!(&output[lost[0].0.end..], b"last\n");
    }
}

#[test]
fn pipes_and_reading_back_give_the_same_output() {
    let folder = Folder::new();
    let (_, packed, starts) = ours(&folder, "zstd");
    let (output, _) = salvaged(
        &folder,
        &flipped(&packed, &[starts[1] + 6, starts[3] - 900]),
    );
    let piped = folder.shell(r#"cat bad | "$CSDCTL" decompress --salvage 2>/dev/null | cat || :"#);
    assert!(piped == output);
    folder.csdctl("decompress --salvage --read-back bad out");
    assert!(folder.read("out") == output);
}

#[test]
fn a_sound_file_succeeds_and_one_with_nothing_to_recover_leaves_nothing() {
    let folder = Folder::new();
    folder.write("a", text(9999));
    folder.fails("decompress --salvage a out", "a", "not in gzip format");
    // No trial of these ends before the input does.
    folder.write("magic", b"\x1f\x8b\x08\x08\x01".repeat(100_000));
    folder.fails("decompress --salvage magic out", "magic", "cut off");
    folder.shell("gzip -k a");
    folder.succeeds("decompress --salvage a.gz out");
    assert!(folder.read("out") == text(9999));
}
