// SPDX-License-Identifier: MIT OR Apache-2.0
//! Many sets at once.

use std::fs;

use serde_json::Value;

use super::format::reseal;
use crate::support::{Folder, stderr};

/// Three folders with the sets `a` and `b`, and in subfolders two sets that are both called `f`.
fn four_sets() -> Folder {
    let folder = Folder::new();
    folder.shell(
        "mkdir -p d{0,1,2}/{mon,tue}; exec 2>/dev/null
         encode() { echo $1$2 >$1; $CSDCTL ec encode -k 2 -m 1 ${3-} $1 d?/$2; }
         encode a .; encode b . --compress=zstd; encode f mon; encode f tue
         seq 9000 >d0/notes; mv d1/a.01.shard d1/renamed",
    );
    folder
}

/// The exit status, and each set's name and state.
fn scrub(folder: &Folder, args: &str) -> (i32, String) {
    let output = folder.csdctl(&format!("ec scrub --json {args}"));
    let objects = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let states = objects
        .map(Result::unwrap)
        .map(|it| format!("{} {}", it["src"], it["state"]));
    let states = Vec::from_iter(states).join(", ").replace('"', "");
    (output.status.code().unwrap(), states)
}

#[test]
fn scrub_reports_every_set_and_exits_with_the_worst_state() {
    let folder = four_sets();
    let states = |a, b| format!("a {a}, b {b}, f intact, f intact");
    assert_eq!(
        scrub(&folder, "d0 d1 d2 . d0/mon"),
        (0, states("intact", "intact"))
    );
    folder.shell("rm d2/b.02.shard");
    assert_eq!(
        scrub(&folder, "d0 d1 d2"),
        (3, states("intact", "repairable"))
    );
    folder.shell("rm d0/a.00.shard d1/renamed");
    assert_eq!(
        scrub(&folder, "d0 d1 d2"),
        (1, states("lost", "repairable"))
    );
    assert_eq!(
        scrub(&folder, "--repair d0 d1 d2"),
        (1, states("lost", "repaired"))
    );
    let lines = folder.csdctl("ec scrub d0 d1 d2").stdout;
    let lines = String::from_utf8(lines).unwrap();
    assert!(
        lines.contains("\"b\" is intact (d0/b.00.shard and 2 more)\n"),
        "{lines}"
    );
}

#[test]
fn scrub_refills_an_emptied_folder_and_mends_a_file_that_is_beyond_recognition() {
    let folder = four_sets();
    let sums = || folder.shell("find d? -type f -exec md5sum {} + | sort");
    let before = sums();
    folder.shell("rm d2/*.shard d2/tue/*; >d1/mon/f.01.shard");
    folder.succeeds("ec scrub --repair d0 d1 d2");
    assert_eq!(sums(), before);
    // Both sets of that name lack shard 0 now.
    folder.shell(">d0/mon/f.00.shard; >d0/tue/f.00.shard");
    folder.succeeds("ec scrub --repair d0 d1 d2");
    assert_eq!(sums(), before);
}

#[test]
fn what_scrub_cannot_check_is_a_failure() {
    let folder = four_sets();
    let fails = |args: &str, words: &str| {
        let output = folder.csdctl(&format!("ec scrub {args}"));
        assert_eq!(output.status.code(), Some(1), "{args}");
        assert!(stderr(&output).contains(words), "{}", stderr(&output));
    };
    fails("d0 d1 d2 absent", "absent: cannot open");
    fs::create_dir(folder.path("empty")).unwrap();
    fails("empty", "no set was found");
    folder.shell("for shard in d?/tue/*; do >$shard; done");
    fails(
        "d0 d1 d2",
        "d0/tue/f.00.shard: it has only 0 bytes, and no set",
    );
    let mut newer = folder.read("d0/a.00.shard");
    newer[8] = 3;
    reseal(&mut newer);
    folder.write("d0/newer", newer);
    fails(
        "d0 d1 d2",
        "d0/newer: cannot be checked: its format version is 3",
    );
}

#[test]
fn verify_warns_of_a_second_set() {
    let folder = four_sets();
    let output =
        folder.succeeds("ec verify d0/b.00.shard d1/b.01.shard d2/b.02.shard d0/a.00.shard");
    let warning = "another set, \"a\" in d0/a.00.shard, was not checked, and may be lost";
    assert!(stderr(&output).contains(warning), "{}", stderr(&output));
}

#[test]
fn two_nights_of_an_unchanged_file_are_two_sets() {
    let folder = Folder::new();
    folder.shell(
        "mkdir -p d{0,1,2}/{mon,tue}; echo same >f
         for night in mon tue; do $CSDCTL ec encode -q -k 2 -m 1 f d?/$night 2>notes; done
         rm d0/tue/*",
    );
    assert_eq!(
        scrub(&folder, "d0 d1 d2"),
        (3, "f intact, f repairable".into())
    );
    folder.shell("rm d1/tue/*");
    assert_eq!(scrub(&folder, "d0 d1 d2"), (1, "f intact, f lost".into()));
}

#[test]
fn a_new_drive_gets_the_folders_that_the_others_have() {
    let folder = four_sets();
    folder.shell("chmod 700 d?/mon; chmod 750 d?/tue");
    let listing = || folder.shell("find d2 -printf '%p %m\n' | sort");
    let before = listing();
    folder.shell("rm -r d2/*");
    folder.succeeds("ec scrub --repair d0 d1 d2");
    assert_eq!(listing(), before);
}
