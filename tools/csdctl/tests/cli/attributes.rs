// SPDX-License-Identifier: MIT OR Apache-2.0
//! ACLs, extended attributes and hard links. The end-to-end tests have filesystems that lack them.

use crate::support::Folder;

/// Two functions, whose output is the same for a tree and its faithful copy.
const DESCRIBE: &str = r#"
    exec 2>notes
    describe() { (cd $1; find . | sort | while read -r f; do
        getfacl -n "$f"; getfattr -d -e hex "$f"; stat -c '%n %a %h %.9Y' "$f"; done); }
    same() { diff -r $1 $2; diff <(describe $1) <(describe $2); }
"#;

#[test]
fn a_tree_keeps_its_acls_attributes_and_links_under_any_default_acl() {
    for (there, back) in [("copy", "copy"), ("compress", "decompress")] {
        Folder::new().shell(&format!(
            r#"{DESCRIBE}
            mkdir -p t/{{d,plain}} there back; seq 9 | tee t/a t/b t/d/c >t/plain/p
            setfacl -m g:99:-,u:7:rw t/a; setfacl -m u:8:rx,d:g:9:rwx t/d
            setfattr -n user.bytes -v 0x00ff00 t/b; setfattr -n user.empty t/b t/d; chmod 444 t/b
            ln t/a t/d/a2; ln t/a t/z; ln t/d/c outside
            setfacl -m d:u:1234:rwx there back
            $CSDCTL {there} -r -t there t; rm outside
            test "$(find there -links 3 -type f | wc -l)" = 3
            $CSDCTL {back} --json -r -t back there/t >json
            test $(grep -c '"linked":true' json) = 2
            same t back/t"#
        ));
    }
}

#[test]
fn an_output_that_is_no_copy_grants_no_more_than_its_source() {
    let described = Folder::new().shell(
        "exec 2>notes; umask 0; mkdir open; setfacl -m d:u:1234:rwx,d:g::rwx,d:o::rwx open
         echo l >a; chmod 664 a; setfacl -m g:99:- a
         for to in . open; do $CSDCTL run -o $to/out filter a l; getfacl -cn $to/out; done",
    );
    let each = "user::rw-\ngroup::rw-\nother::---\n\n";
    assert_eq!(str::from_utf8(&described).unwrap(), each.repeat(2));
}

#[test]
fn the_other_names_of_a_file_are_linked_even_if_the_first_fails() {
    Folder::new().shell(
        "exec 2>notes; mkdir -p t out/t; echo new >t/a; ln t/a t/b; ln t/a t/c; echo old >out/t/a
         $CSDCTL copy -r -t out t && exit 1
         test out/t/b -ef out/t/c; cmp t/b out/t/b; test $(cat out/t/a) = old
         $CSDCTL copy -rf -t out t
         test out/t/a -ef out/t/b -a out/t/a -ef out/t/c; cmp t/a out/t/a
         test \"$(ls -A out/t | xargs)\" = 'a b c'",
    );
}
