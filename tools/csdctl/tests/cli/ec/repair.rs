// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where `repair` writes, and what it leaves alone.

use std::fs;

use super::{Shards, name, names};

#[test]
fn sound_shards_are_not_touched() {
    let shards = Shards::usual();
    let stamps = || shards.folder.shell("stat -c '%i %z' f.0[1-5].shard");
    let before = stamps();
    shards.spoil(0, 0);
    shards.repairs(&names(0..6));
    let output = shards
        .folder
        .succeeds(&format!("ec repair {}", names(0..6)));
    assert!(output.stdout.is_empty() && stamps() == before);
}

#[test]
fn a_damaged_shard_keeps_its_name_its_mode_and_the_link_to_it() {
    let shards = Shards::usual();
    shards.edit(1, |bytes| bytes[0] ^= 1);
    shards
        .folder
        .shell("mv f.01.shard odd; chmod 604 odd; ln -s odd link");
    shards
        .folder
        .succeeds(&format!("ec repair link {}", names([0, 2, 3, 4, 5])));
    assert!(shards.folder.read("odd") == shards.sound[1]);
    assert_eq!(
        shards.folder.shell("stat -c %a odd; readlink link"),
        b"604\nodd\n"
    );
}

#[test]
fn a_shard_that_is_beyond_recognition_is_replaced_only_under_its_usual_name() {
    let shards = Shards::usual();
    shards.edit(1, Vec::clear);
    shards.edit(4, |bytes| bytes.fill(0));
    shards.folder.write("empty", "");
    let files = format!("{} empty", names(0..6));
    let lines = [
        "f.01.shard: cut-off shard 1",
        "f.04.shard: damaged shard 4",
        "empty: foreign",
    ];
    shards.verifies(&files, 3, &lines);
    shards.repairs(&files);
    assert!(shards.folder.read("empty").is_empty());
}

#[test]
fn into_leaves_the_damaged_files_as_they_are() {
    let shards = Shards::usual();
    shards.remove(0);
    shards.spoil(5, 0);
    let damaged = shards.folder.read(name(5));
    shards.refuses(
        &format!("ec repair --into new {}", names(1..6)),
        &["new/f.00.shard: cannot create"],
    );
    fs::create_dir(shards.folder.path("new")).unwrap();
    shards
        .folder
        .succeeds(&format!("ec repair --into new {}", names(1..6)));
    assert_eq!(
        shards.folder.shell("echo new/*"),
        b"new/f.00.shard new/f.05.shard\n"
    );
    for index in [0, 5] {
        assert!(shards.folder.read(format!("new/{}", name(index))) == shards.sound[index]);
    }
    assert!(shards.folder.read(name(5)) == damaged);
    shards.repairs(&format!("--into . {}", names(1..6)));
}

#[test]
fn a_missing_shard_goes_where_it_was_looked_for_or_else_beside_the_fewest() {
    let shards = Shards::usual();
    let listing = shards.folder.shell(
        "mkdir a b c; mv f.0[024].shard a; mv f.01.shard b; rm f.0[35].shard
         $CSDCTL ec repair a/* b/* c/f.05.shard gone/f.03.shard >/dev/null 2>&1; echo b/* c/*",
    );
    assert_eq!(listing, b"b/f.01.shard b/f.03.shard c/f.05.shard\n");
}

#[test]
fn a_foreign_file_gives_way_only_to_force_and_a_shard_of_the_set_never() {
    let shards = Shards::usual();
    shards.folder.write(name(2), shards.stranger(2));
    shards.refuses(
        &format!("ec repair {}", names(0..6)),
        &["f.02.shard: already exists; use --force", "--into"],
    );
    shards.repairs(&format!("--force {}", names(0..6)));

    shards.spoil(3, 0);
    fs::rename(shards.folder.path(name(3)), shards.folder.path(name(2))).unwrap();
    let files = names([0, 1, 2, 4, 5]);
    shards.refuses(
        &format!("ec repair --force {files}"),
        &[
            "f.02.shard: holds shard 3",
            "rename it to f.03.shard",
            "--into",
        ],
    );
}

#[test]
fn repeated_into_spreads_the_shards_around_those_that_are_left() {
    let shards = Shards::usual();
    let listing = shards.folder.shell(
        "mkdir a b c; rm f.0[01].shard; mv f.02.shard a
         $CSDCTL ec repair --into a --into b --into c *.shard a/* >/dev/null 2>&1; echo ?/*",
    );
    assert_eq!(listing, b"a/f.02.shard b/f.00.shard c/f.01.shard\n");
}

#[test]
fn a_pattern_that_matches_nothing_gives_its_folder() {
    let shards = Shards::new(2, 1, 10);
    let listing = shards.folder.shell(
        "mkdir a b c; mv f.00.shard a; mv f.02.shard c; rm f.01.shard
         $CSDCTL ec repair {a,b,c}/f.*.shard >/dev/null 2>&1; echo ?/*",
    );
    assert_eq!(listing, b"a/f.00.shard b/f.01.shard c/f.02.shard\n");
}

#[test]
fn an_acl_s_mask_never_becomes_the_group_s_permissions() {
    let shards = Shards::new(2, 1, 10);
    let found = shards.folder.shell(
        "echo data >f; chmod 600 f; setfacl -m u:$UID:rw f; exec 2>notes
         $CSDCTL ec encode -f -k 2 -m 1 f .; grep -c 'ACL was not kept' notes
         $CSDCTL ec decode -o plain f.*.shard
         setfacl -m u:$UID:rw f.*.shard; $CSDCTL ec decode -o masked f.*.shard
         setfacl -b f.02.shard; chmod 666 f.00.shard; $CSDCTL ec decode -o mixed f.*.shard
         rm f.0[02].shard; $CSDCTL ec encode -f -k 2 -m 1 f .; setfacl -m u:$UID:rw f.*.shard
         rm f.00.shard; $CSDCTL ec repair f.*.shard >/dev/null
         stat -c %a f plain masked mixed; getfacl -c f.00.shard | grep ^group",
    );
    assert_eq!(found, b"1\n660\n600\n600\n600\ngroup::---\n");
}
