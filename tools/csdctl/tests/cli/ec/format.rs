// SPDX-License-Identifier: MIT OR Apache-2.0
//! The format of `Documentation/shards.md`.

use std::process::Command;

use super::{BLOCK, PAGE, Shards, name, names};
use crate::support::{CSDCTL, Folder, noise, stderr, text};

const MANUAL: &str = include_str!("../../../../../Documentation/shards.md");

/// Version 1 of the format: 2+1, of 5,000 bytes called `f`.
const SAMPLE: [&[u8]; 3] = [
    include_bytes!("sample/f.00.shard"),
    include_bytes!("sample/f.01.shard"),
    include_bytes!("sample/f.02.shard"),
];

#[test]
fn the_sample_of_version_1_is_still_read_and_written_byte_for_byte() {
    let shards = Shards {
        folder: Folder::new(),
        content: text(5000),
        sound: SAMPLE.map(<[u8]>::to_vec).into(),
    };
    (1..3).for_each(|index| shards.folder.write(name(index), SAMPLE[index]));
    shards.decodes(&names(1..3));
    shards.repairs(&names(1..3));
    shards.folder.write("f", &shards.content);
    shards.folder.succeeds("ec encode --force -k 2 -m 1 f .");
    assert!((0..3).all(|index| shards.folder.read(name(index)) == SAMPLE[index]));
}

/// What the script in the manual makes of these files.
pub(super) fn manual_s_decoder(shards: &Shards, files: &str) -> Vec<u8> {
    let (_, script) = MANUAL.split_once("```python\n").unwrap();
    let (script, _) = script.split_once("```").unwrap();
    shards.folder.write("decode.py", script);
    shards.folder.shell(&format!("python3 decode.py {files}"))
}

#[test]
fn the_manual_s_decoder_needs_only_isa_l() {
    for (k, m, length) in [
        (4, 2, 0),
        (4, 2, 3),
        (10, 4, 30 * BLOCK + 1),
        (1, 1, 1025 * BLOCK),
    ] {
        let shards = Shards::new(k, m, length);
        let decoded = manual_s_decoder(&shards, &names((m..k + m).rev()));
        assert!(decoded == shards.content, "{k}+{m}");
    }
}

#[test]
fn the_identifier_is_the_hash_that_the_manual_gives() {
    let shards = Shards::usual();
    let mut hashed = shards.sound[0][..PAGE].to_vec();
    hashed[32..48].fill(0);
    reseal(&mut hashed);
    for shard in &shards.sound {
        let key = shard[PAGE - 4..PAGE].iter().cycle();
        hashed.extend(shard[PAGE..][..5 * 4].iter().zip(key).map(|(a, b)| a ^ b));
    }
    shards.folder.write("hashed", hashed);
    let identifier: String = shards.sound[3][32..48]
        .iter()
        .map(|b| format!("{b:02x}"))
        .collect();
    assert!(
        shards
            .folder
            .shell("sha256sum hashed")
            .starts_with(identifier.as_bytes())
    );
}

/// Gives a description the checksum of what it now says.
pub(super) fn reseal(shard: &mut [u8]) {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    let crc = shard[..PAGE - 4]
        .iter()
        .fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift));
    shard[PAGE - 4..PAGE].copy_from_slice(&(!crc).to_le_bytes());
}

#[test]
fn a_later_version_is_named_as_such() {
    let shards = Shards::new(1, 1, 10);
    shards.edit(0, |bytes| {
        bytes[8] = 3;
        reseal(bytes);
    });
    shards.refuses(
        "ec verify f.00.shard",
        &["f.00.shard: its format version is 3"],
    );
}

/// All shards are forged alike, so that a forgery which parses is taken for the set.
#[test]
fn mutated_shards_give_the_file_or_a_clear_error_in_little_memory_and_space() {
    let shards = Shards::new(2, 1, 5000);
    let mut statuses = [0; 2];
    for choice in noise(4 * 150).as_chunks().0 {
        let &[kind, place, byte, cut] = choice;
        for (index, sound) in shards.sound.iter().enumerate() {
            let mut bytes = sound.clone();
            match kind % 4 {
                0 => bytes[usize::from(place) * 64] = byte,
                1 => bytes.truncate(usize::from(cut) * 64 + index),
                _ => {
                    bytes[8 + usize::from(place) % 24] = byte >> (cut % 8);
                    reseal(&mut bytes);
                }
            }
            shards.folder.write(name(index), bytes);
        }
        for command in ["decode -f -o out", "verify", "repair"] {
            let script = format!(
                "ulimit -d 200000 -f 1000 -t 20; exec \"$0\" ec {command} {}",
                names(0..3)
            );
            let mut limited = Command::new("bash");
            limited
                .args(["-c", &script, CSDCTL])
                .current_dir(shards.folder.path(""));
            let output = limited.output().unwrap();
            let message = stderr(&output);
            match output.status.code() {
                Some(0) if command.starts_with("decode") => {
                    assert!(shards.folder.take("out") == shards.content, "{choice:?}");
                    statuses[0] += 1;
                }
                Some(0 | 3) => {}
                Some(1) if message.contains("shard") && !message.contains("cannot") => {
                    statuses[1] += 1
                }
                _ => panic!("{choice:?}: {command}: {}: {message}", output.status),
            }
        }
    }
    assert!(statuses.iter().all(|&count| count > 10), "{statuses:?}");
}
