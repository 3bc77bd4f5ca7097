// SPDX-License-Identifier: MIT OR Apache-2.0
//! Encoding and decoding sound shards.

use std::fs;

use serde_json::Value;

use super::{BLOCK, PAGE, Shards, name, names};
use crate::support::{Folder, stderr};

#[test]
fn files_of_0_and_1_and_k_minus_1_bytes_and_around_each_boundary_come_back() {
    let span = 4 * (4 << 20);
    for length in [
        0,
        1,
        3,
        4 * PAGE,
        4 * PAGE + 1,
        4 * BLOCK - 1,
        4 * BLOCK + 1,
        span,
        span + 1,
    ] {
        let shards = Shards::new(4, 2, length);
        shards.verifies(&names(0..6), 0, &[]);
        shards.decodes(&names(0..6));
        shards.decodes(&names(2..6));
        shards.remove(0);
        shards.remove(5);
        shards.repairs(&names(1..5));
    }
}

#[test]
fn any_k_shards_of_4_2_and_8_3_and_10_4_decode() {
    for (k, m) in [(4, 2), (8, 3), (10, 4)] {
        let shards = Shards::new(k, m, k * PAGE - 1);
        for lost in (0..1_u32 << (k + m)).filter(|lost| lost.count_ones() as usize == m) {
            shards.decodes(&names((0..k + m).filter(|index| lost >> index & 1 == 0)));
        }
    }
}

#[test]
fn the_extreme_shapes_work() {
    for (k, m) in [(1, 1), (1, 63), (63, 1), (32, 32)] {
        Shards::new(k, m, 300_000).decodes(&names(m..k + m));
    }
}

#[test]
fn shards_are_accepted_in_any_order_and_under_any_name() {
    let shards = Shards::usual();
    for (index, new) in [(5, "a"), (0, "f.05.shard"), (3, "f.00.shard"), (2, "z.gz")] {
        fs::rename(shards.folder.path(name(index)), shards.folder.path(new)).unwrap();
    }
    shards.decodes("z.gz f.00.shard a f.05.shard");
    shards.verifies("z.gz f.04.shard f.00.shard a f.01.shard f.05.shard", 0, &[]);
}

#[test]
fn shards_are_dealt_over_the_folders_in_turn_with_a_warning_for_a_shared_drive() {
    let folder = Folder::new();
    folder.shell("mkdir a b c; echo data >f");
    let output = folder.succeeds("ec encode --json -k 3 -m 2 f a b c");
    let listing = folder.shell("echo */*");
    assert_eq!(
        listing,
        b"a/f.00.shard a/f.03.shard b/f.01.shard b/f.04.shard c/f.02.shard\n"
    );
    assert!(stderr(&output).contains("warning: 5 shards are on one drive"));
    let object: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(object["src"] == "f" && object["bytes_in"] == 5 && object["bytes_out"] == 5 * 4 * PAGE);
    assert!(
        object["path"] == "cpu" && object["written"][4]["file"] == "b/f.04.shard",
        "{object}"
    );
}

#[test]
fn encode_writes_all_shards_or_none_and_replaces_only_with_force() {
    let folder = Folder::new();
    folder.write("f", "data");
    folder.write("f.02.shard", "old");
    folder.fails("ec encode -k 2 -m 1 f .", "./f.02.shard", "--force");
    folder.fails(
        "ec encode -k 2 -m 1 f . nowhere",
        "nowhere/f.01.shard",
        "cannot create",
    );
    folder.fails("ec encode -k 2 -m 1 absent .", "absent", "cannot open");
    folder.fails(
        "ec encode -f --require device -k 2 -m 1 f .",
        "f",
        "required path",
    );
    assert_eq!(folder.read("f.02.shard"), b"old");
    folder.succeeds("ec encode --force -k 2 -m 1 f .");
    folder.succeeds(&format!("ec verify {}", names(0..3)));
    folder.fails("ec encode -f -k 1 -m 1 f .", "./f.02.shard", "older shard");
}

#[test]
fn decode_replaces_only_with_force_and_never_a_shard() {
    let shards = Shards::usual();
    shards.folder.write("out", "old");
    shards.refuses(
        &format!("ec decode -o out {}", names(0..6)),
        &["out: already exists; use --force"],
    );
    shards.refuses(
        &format!("ec decode -f -o {}", names(0..6)),
        &["f.00.shard: ", "is a shard"],
    );
    shards.refuses(
        &format!("ec decode -f -o out out {}", names(0..6)),
        &["out: already exists as a source"],
    );
    shards.decodes(&format!("--force {}", names(0..6)));
}

#[test]
fn a_wrong_shape_is_wrong_usage() {
    let folder = Folder::new();
    for args in [
        "-k 0 -m 1 f .",
        "-k 1 -m 0 f .",
        "-k 60 -m 5 f .",
        "-k 255 -m 1 f .",
        "-k 2 -m 1 f",
    ] {
        assert_eq!(
            folder.csdctl(&format!("ec encode {args}")).status.code(),
            Some(2),
            "{args}"
        );
    }
}

/// A busy machine can only make them slower.
#[test]
fn encode_and_decode_keep_to_a_rate() {
    let folder = Folder::new();
    folder.write("f", vec![1; 200_000]);
    for job in [
        "encode -k 2 -m 1 --compress lz4 f .",
        "decode -o out f.01.shard f.02.shard",
    ] {
        let output = folder.succeeds(&format!("ec {job} --json --rate 1000000"));
        let object: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(object["seconds"].as_f64().unwrap() >= 0.15, "{object}");
    }
}
