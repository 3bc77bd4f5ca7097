// SPDX-License-Identifier: MIT OR Apache-2.0
//! What `verify` names, and what `decode` survives.

use serde_json::Value;

use super::{BLOCK, DATA, PAGE, Shards, names};
use crate::support::noise;

#[test]
fn a_file_survives_damage_to_every_shard_while_no_stripe_lost_more_than_m() {
    let shards = Shards::usual();
    for (index, block) in [
        (0, 0),
        (1, 0),
        (2, 1),
        (3, 1),
        (4, 2),
        (5, 2),
        (0, 4),
        (5, 4),
    ] {
        shards.spoil(index, block);
    }
    let notes = shards.decodes(&names(0..6));
    assert!(
        notes.contains("f.00.shard: damaged shard 0: bad blocks: 2 of 5, the first at byte 8192"),
        "{notes}"
    );
    shards.repairs(&names(0..6));
}

#[test]
fn verify_names_each_missing_damaged_cut_off_duplicate_and_foreign_shard() {
    let shards = Shards::usual();
    shards.remove(0);
    shards.spoil(4, 1);
    shards.edit(2, |bytes| bytes.truncate(DATA + 3 * BLOCK + 5));
    shards.folder.write("again", &shards.sound[3]);
    shards.folder.write("alien", shards.stranger(0));
    shards.folder.write("notes", "text");
    let files = format!("alien notes {} again", names(1..6));
    let lines = [
        "f.00.shard: missing shard 0",
        "f.04.shard: damaged shard 4: bad blocks: 1 of 5, the first at byte 73728",
        "f.02.shard: cut-off shard 2",
        "again: duplicate shard 3: f.03.shard",
        "alien: foreign: it belongs to another set",
        "notes: foreign: it is not a shard",
    ];
    shards.verifies(&files, 3, &lines);
    let output = shards.folder.csdctl(&format!("ec verify --json {files}"));
    let object: Value = serde_json::from_slice(&output.stdout).unwrap();
    let findings = object["findings"].as_array().unwrap();
    let cut = findings
        .iter()
        .find(|finding| finding["condition"] == "cut-off")
        .unwrap();
    assert!(
        object["state"] == "repairable" && findings.len() == 6,
        "{object}"
    );
    assert!(cut["index"] == 2 && cut["file"] == "f.02.shard", "{object}");

    shards.decodes(&files);
    shards.repairs(&files);
    shards.verifies(&format!("f.00.shard {files}"), 0, &lines[3..]);
}

#[test]
fn a_flipped_bit_in_any_part_of_a_shard_is_found_and_repaired() {
    let shards = Shards::usual();
    let end = shards.sound[5].len();
    for at in [
        0,
        9,
        15,
        48,
        PAGE - 1,
        PAGE,
        PAGE + 19,
        PAGE + 20,
        DATA - 1,
        DATA,
        end - PAGE - 1,
        end - PAGE,
        end - 1,
    ] {
        shards.edit(5, |bytes| bytes[at] ^= 4);
        shards.verifies(&names(0..6), 3, &["f.05.shard: damaged shard 5"]);
        shards.repairs(&names(0..6));
    }
    shards.edit(5, |bytes| bytes.push(0));
    shards.verifies(&names(0..6), 3, &["f.05.shard: damaged shard 5"]);
    shards.repairs(&names(0..6));
}

#[test]
fn a_shard_without_its_first_page_still_counts() {
    let shards = Shards::usual();
    (0..4).for_each(|index| shards.edit(index, |bytes| bytes[..PAGE].fill(0)));
    shards.decodes(&names(0..4));
}

#[test]
fn two_damaged_copies_of_a_shard_make_a_sound_one() {
    let shards = Shards::usual();
    shards.spoil(0, 3);
    shards
        .folder
        .write("copy", shards.folder.read("f.00.shard"));
    shards.spoil(0, 3);
    shards.spoil(0, 1);
    let files = format!("{} copy", names(0..4));
    shards.decodes(&files);
    shards.repairs(&format!("--force {files}"));
    assert!(shards.folder.read("copy") == shards.sound[0]);
}

#[test]
fn another_shard_s_blocks_and_table_do_not_pass_under_this_one_s_description() {
    let shards = Shards::usual();
    let body = PAGE..shards.sound[0].len() - PAGE;
    for other in [shards.stranger(0), shards.sound[1].clone()] {
        shards.edit(0, |bytes| {
            bytes[body.clone()].copy_from_slice(&other[body.clone()])
        });
        shards.verifies(
            &names(0..6),
            3,
            &["f.00.shard: damaged shard 0: bad blocks: 5 of 5"],
        );
        shards.decodes(&names(0..6));
    }
}

#[test]
fn verify_sees_damage_that_keeps_its_checksum() {
    let shards = Shards::usual();
    // Adding the polynomial of CRC-32C to a block does not change its CRC.
    shards.edit(1, |bytes| {
        let polynomial = [0xf1, 0x76, 0xec, 0x05, 0x01];
        bytes[DATA..]
            .iter_mut()
            .zip(polynomial)
            .for_each(|(byte, term)| *byte ^= term);
    });
    for command in ["verify", "repair"] {
        shards.refuses(
            &format!("ec {command} {}", names(0..6)),
            &["f: ", "contradict"],
        );
    }
}

#[test]
fn with_too_little_left_each_command_says_what_is_missing_and_writes_nothing() {
    let shards = Shards::usual();
    let all_refuse = |files: &str, words: &[&str]| {
        for command in ["decode -o out", "verify", "repair"] {
            shards.refuses(&format!("ec {command} {files}"), words);
        }
    };
    all_refuse(
        &names([1, 3, 5]),
        &[
            "4 of its 6",
            "shard 0 is missing, shard 2 is missing, shard 4 is missing",
        ],
    );
    shards.edit(3, |bytes| bytes.truncate(DATA + 4 * BLOCK));
    all_refuse(
        &names(0..4),
        &["byte 270336", "shard 3 is damaged in f.03.shard"],
    );
    [0, 1].into_iter().for_each(|index| shards.spoil(index, 2));
    all_refuse(&names(0..5), &["too little is left"]);
    shards.spoil(4, 2);
    all_refuse(
        &names(0..6),
        &["byte 139264", "f.00.shard", "f.01.shard", "f.04.shard"],
    );
}

#[test]
fn no_set_and_two_equal_sets_are_refused() {
    let shards = Shards::usual();
    shards.folder.write("junk", noise(3 * PAGE));
    shards.folder.write("alien", shards.stranger(1));
    shards.refuses("ec verify junk absent .", &["junk: it is not a shard"]);
    shards.refuses("ec decode -o out absent", &["absent: cannot open"]);
    shards.refuses(
        "ec decode -o out alien f.00.shard",
        &["alien", "f.00.shard", "one set"],
    );
}
