// SPDX-License-Identifier: MIT OR Apache-2.0
//! One source alone, `-t`, `-r`, and lists that were not meant as pairs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};

use crate::support::{CHUNK, Folder, SAMPLE, stderr, text};

#[test]
fn one_source_alone_gains_or_loses_its_suffix() {
    let folder = Folder::new();
    for (format, packed) in [("gzip", "a.b.gz"), ("zstd", "a.b.zst"), ("lz4", "a.b.lz4")] {
        folder.write("a.b", "text");
        folder.succeeds(&format!("compress -k --format {format} a.b"));
        folder.fails(&format!("decompress {packed}"), "a.b", "already exists");
        assert_eq!(folder.take("a.b"), b"text");
        assert_eq!(folder.shell(&format!("{format} -dc {packed}")), b"text");
        folder.succeeds(&format!("-d {packed}"));
        assert_eq!(folder.take("a.b"), b"text");
    }
    folder.write("c.tgz", SAMPLE);
    folder.succeeds("decompress c.tgz");
    assert_eq!(folder.read("c.tar"), b"hello, world\n");
    for name in ["odd", ".gz"] {
        folder.write(name, SAMPLE);
        folder.fails(&format!("decompress {name}"), name, "name a destination");
    }
}

#[test]
fn a_target_takes_many_sources_but_no_name_twice() {
    let folder = Folder::new();
    folder.shell("mkdir x out back; echo a >a; echo b >x/b; echo other >x/a");
    let output = folder.csdctl("compress --force -t out a x/b x/a");
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains("out/a.gz: already exists as a source or an output"));
    folder.succeeds("decompress -t back out/a.gz out/b.gz");
    assert_eq!(folder.shell("cat back/*"), b"a\nb\n");
    folder.succeeds("copy -t out a x/b");
    assert_eq!(folder.shell("cat out/a out/b"), b"a\nb\n");
    folder.fails("copy --force -t . a", "./a", "same file");
    folder.fails("compress -t missing a", "missing", "No such file");
    folder.fails("compress -t a x/b", "a", "Not a directory");
    folder.fails("compress -t out x", "x", "use -r");
}

#[test]
fn a_glob_destroys_nothing_and_is_told_what_to_use() {
    let folder = Folder::new();
    let look = "cksum *";
    for count in 1..=4 {
        let before = folder.shell(&format!(
            "seq {count} | tee {count}.log | gzip >{count}.gz; {look}"
        ));
        for (command, glob) in [("compress", "*.log"), ("decompress", "*.gz")] {
            for force in ["", "--force"].into_iter().filter(|_| count > 1) {
                let said = folder.shell(&format!("! \"$CSDCTL\" {command} {force} {glob} 2>&1"));
                let advice = format!("`csdctl {command} -r FILE...`");
                assert!(String::from_utf8(said).unwrap().contains(&advice));
            }
        }
        assert_eq!(folder.shell(look), before);
    }
    folder
        .shell("\"$CSDCTL\" compress -r *.log 2>/dev/null; for f in *.log; do zcmp $f $f.gz; done");
}

/// Every kind of entry, name, mode and time. As root, also owners.
const TREE: &str = r#"
    mkdir -p tree/{empty,shut,'a b'/$'new\nline'/$'caf\xe9'} packed back
    cd tree
    seq 100 | split -l 1 - 'a b/part'
    for name in - -r .hidden x.gz . $'\xff\xfe' $'a b/new\nline/caf\xe9/\e[2J' shut/in; do
        echo "$name" >"./$name.x"; : >"./$name.y."
    done
    seq 9 | gzip >x.gz; : >x; mv ../large .
    ln -s x.gz link; ln -s nowhere dangling; ln -s .. 'a b/up'
    if chown 1234:99 x.gz shut 2>/dev/null; then chown -h 7:8 link; fi
    chmod 6755 x.gz; chmod 666 x; chmod 400 large; chmod 2750 shut; chmod 1777 empty
    touch -h -d '1969-07-20 20:17:40.123456789' x link shut
    cd ..
    describe() { (cd "$1"; find . -printf '%p %y %m %U %G %T@ %l\0' | sort -z); }
    umask 077
"#;

#[test]
fn a_tree_comes_back_equal_with_its_metadata() {
    for there in [
        "compress",
        "compress --format zstd",
        "compress --format lz4",
        "copy",
    ] {
        let folder = Folder::new();
        folder.write("large", text(CHUNK + 1));
        let back = if there == "copy" {
            "copy"
        } else {
            "decompress"
        };
        folder.shell(&format!(
            r#"{TREE}
            "$CSDCTL" {there} -r -t packed tree 2>notes
            test $(wc -l <notes) = 2
            "$CSDCTL" {back} -r -t back packed/tree/ 2>/dev/null
            diff -r --no-dereference tree back/tree
            cmp <(describe tree) <(describe back/tree)"#
        ));
    }
}

#[test]
fn a_tree_in_place_leaves_links_pipes_and_earlier_outputs_alone() {
    let folder = Folder::new();
    folder.shell("mkdir -p t/u; echo a >t/a; echo b >t/u/b; mkfifo t/pipe; ln -s a t/link");
    folder.succeeds("compress -r t");
    folder.succeeds("compress -r --force t");
    let list = "echo $(find t ! -type d | sort)";
    let all = b"t/a t/a.gz t/link t/pipe t/u/b t/u/b.gz\n";
    assert_eq!(folder.shell(list), all);
    folder.shell("rm t/a t/u/b");
    folder.succeeds("decompress -r t");
    assert_eq!(folder.shell(list), all);
    assert_eq!(folder.shell("cat t/a t/u/b"), b"a\nb\n");
}

#[test]
fn a_target_inside_the_tree_is_not_walked_and_what_is_left_out_is_named() {
    let folder = Folder::new();
    folder.shell("mkdir -p t/out; echo a >t/a; mkfifo t/pipe");
    let output = folder.succeeds("compress -r -t t/out t/.");
    assert!(stderr(&output).contains("pipe\" was left out"));
    assert_eq!(folder.shell("ls -A t/out"), b"a.gz\n");
}

#[test]
fn a_link_in_the_target_is_not_followed() {
    let folder = Folder::new();
    folder.shell("mkdir -p t/u out/t elsewhere; echo a >t/u/a; ln -s ../../elsewhere out/t/u");
    folder.fails("compress --force -r -t out t", "out/t/u", "cannot create");
    assert!(folder.shell("ls -A elsewhere").is_empty());
}

#[test]
fn one_bad_file_in_a_tree_fails_alone() {
    let folder = Folder::new();
    folder.shell(
        "mkdir t; for n in $(seq 200); do echo $n | gzip >t/$n.gz; done; truncate -s 15 t/77.gz",
    );
    for command in ["test", "decompress"] {
        let output = folder.csdctl(&format!("{command} --json -r t"));
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).contains("t/77.gz: is cut off"));
        assert_eq!(
            output.stdout.iter().filter(|&&byte| byte == b'\n').count(),
            199
        );
    }
    folder.shell(
        "cmp <(seq 200 | grep -vx 77) <(find t -type f ! -name '*.gz' | xargs cat | sort -n)",
    );
}

#[test]
fn json_gives_the_exact_bytes_of_names_found_in_a_tree() {
    let folder = Folder::new();
    folder.shell("mkdir t");
    folder.write(OsStr::from_bytes(b"t/\xe9 \n"), "text");
    let job: Value =
        serde_json::from_slice(&folder.succeeds("compress --json -r t").stdout).unwrap();
    assert_eq!(job["src_bytes"], json!(b"t/\xe9 \n"));
    assert_eq!(job["dst_bytes"], json!(b"t/\xe9 \n.gz"));
}

#[test]
fn text_comes_back_as_it_was_whatever_its_encoding_and_line_ends() {
    let folder = Folder::new();
    let texts: [&[u8]; 7] = [
        b"a\r\nb\r\n",
        b"a\rb\r",
        b"no end\x1a",
        b"\xef\xbb\xbfcaf\xc3\xa9\n",
        b"caf\xe9\n",
        b"\xff\xfea\0\r\0\n\0",
        b"\0\0\xfe\xff\0\0\0a\0\0\0\0",
    ];
    for text in texts {
        for format in ["gzip", "zstd", "lz4"] {
            assert_eq!(
                folder.decompressed(&folder.compressed_as(format, text)),
                text
            );
        }
    }
}
