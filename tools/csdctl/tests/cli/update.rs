// SPDX-License-Identifier: MIT OR Apache-2.0
//! `--update`, and what a tree's outputs may replace.

use serde_json::Value;

use crate::support::{Folder, stderr};

/// The sources for which a command did anything.
fn done(folder: &Folder, command: &str) -> String {
    let output = folder.succeeds(&format!("{command} --json"));
    let jobs = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let mut names =
        Vec::from_iter(jobs.map(|job| job.unwrap()["src"].as_str().unwrap().to_owned()));
    names.sort();
    names.join(" ")
}

#[test]
fn only_what_has_changed_is_done_again() {
    for (job, back) in [("copy", "copy"), ("compress", "decompress")] {
        let folder = Folder::new();
        folder.shell(
            "mkdir -p t/d out back; cd t; echo 1 | tee same grown hidden shut >d/one
             ln d/one two; ln -s same link",
        );
        let update = &format!("{job} --update -r -t out t");
        assert_eq!(done(&folder, update).split(' ').count(), 6);
        assert_eq!(done(&folder, update), "");
        folder.shell(
            "cd t; echo 2 | tee -a grown two >new; chmod 600 shut; chmod 750 d; ln -sfn new link
             echo 2 >hidden; touch -r ../out/t/hidden* hidden",
        );
        let changed = "t/d/one t/grown t/hidden t/new t/shut t/two";
        assert_eq!(done(&folder, update), changed);
        assert_eq!(done(&folder, update), "");
        folder.succeeds(&format!("{back} -r -t back out/t"));
        assert_eq!(done(&folder, &format!("{back} -u -r -t back out/t")), "");
        folder.shell(
            "describe() { (cd $1; find . -printf '%p %m %n %T@ %l\n' | sort); }
             diff -r --no-dereference t back/t; cmp <(describe t) <(describe back/t)",
        );
    }
}

#[test]
fn a_newer_destination_needs_force_and_an_input_is_never_replaced() {
    let folder = Folder::new();
    folder.shell("echo a >a; echo edited >b; touch -d yesterday a; cp -p a c");
    folder.fails("copy --update a b", "b", "is newer than its source");
    folder.fails("compress --update b a", "a", "meant as a source");
    folder.fails("copy --update a ./a", "./a", "same file");
    assert_eq!(done(&folder, "copy -uf a b a c"), "a");
    assert_eq!(folder.read("b"), b"a\n");
}

#[test]
fn no_output_replaces_a_source_that_the_walk_has_yet_to_reach() {
    let folder = Folder::new();
    folder.shell("mkdir -p x/s/s; echo outer >x/s/z; echo inner >x/s/s/z");
    let output = folder.csdctl("copy -rf -t x x/s/.");
    assert!(
        !output.status.success() && stderr(&output).contains("s/z: already exists as a source")
    );
    assert_eq!(folder.shell("cat x/z x/s/z"), b"outer\nouter\n");
}

#[test]
fn a_tree_that_is_copied_into_itself_ends() {
    let folder = Folder::new();
    folder.shell("mkdir -p t/d; echo a >t/d/a");
    let output = folder.succeeds("copy -r -t t t");
    assert!(stderr(&output).contains("t/t\" was left out"));
    assert_eq!(folder.shell("find t -type f | sort"), b"t/d/a\nt/t/d/a\n");
}

#[test]
fn no_name_stays_open_after_its_source_is_shut() {
    let folder = Folder::new();
    let modes = folder.shell(
        "mkdir -p t/d out; echo 1 | tee t/a t/acl >t/rotated; ln t/a t/b; setfattr -n user.x t/d
         chmod -R go+rX t; update() { $CSDCTL copy -qur -t out t; }; update
         chmod 600 t/a t/rotated; setfacl -m u:7:- t/acl; setfattr -x user.x t/d
         sleep .02; ln out/t/rotated out/t/acl .; update
         cd out/t; stat -c '%a %h' a b rotated; getfacl -n acl | grep :7:; getfattr -d d",
    );
    assert_eq!(modes, b"600 2\n600 2\n600 1\nuser:7:---\n");
}

#[test]
fn a_folder_is_shut_before_new_files_go_into_it() {
    Folder::new().shell(
        "mkdir -p t/d out; chmod 755 t/d; $CSDCTL copy -qur -t out t
         chmod 750 t/d; echo 1 >t/d/a; head -c 9M /dev/urandom >t/d/slow
         $CSDCTL copy -qur --rate 1M -t out t & trap 'kill $!' EXIT
         until test -e out/t/d/a; do sleep .05; done
         test $(stat -c %a out/t/d) != 755",
    );
}

#[test]
fn a_salvaged_output_never_passes_for_current() {
    let folder = Folder::new();
    folder.shell("seq 99999 | gzip | head -c -999 >a.gz; touch -d yesterday a.gz");
    let status = |args| folder.csdctl(args).status.code();
    assert_eq!(status("decompress --salvage a.gz a"), Some(1));
    folder.fails("decompress -u a.gz a", "a", "is newer than its source");
    assert_eq!(status("decompress --salvage -u a.gz a"), Some(2));
}
