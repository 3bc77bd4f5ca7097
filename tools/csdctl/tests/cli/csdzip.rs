// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdzip` under the programs that call gzip, and where it differs from gzip on purpose.

mod against_gzip;

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{CHUNK, CSDCTL, Folder, noise, text};

/// Runs a script with `csdzip` and its other names on the PATH, and gives what it prints.
#[track_caller]
fn shell(folder: &Folder, script: &str) -> String {
    if fs::create_dir(folder.path("bin")).is_ok() {
        for name in ["csdzip", "csdunzip", "csdzcat"] {
            symlink(CSDCTL, folder.path("bin").join(name)).unwrap();
        }
    }
    String::from_utf8(folder.shell(&format!("PATH=$PWD/bin:$PATH\n{script}"))).unwrap()
}

#[test]
fn logrotate_compresses_with_it_and_hears_nothing() {
    let folder = Folder::new();
    folder.write("lines", text(CHUNK + 1000));
    let said = shell(
        &folder,
        r#"mkdir -m 755 logs; cp lines logs/log
        printf '%s\n' "$PWD/logs/log {" 'rotate 2' create compress "compresscmd $PWD/bin/csdzip" \
            "uncompresscmd $PWD/bin/csdunzip" 'compressext .gz' 'compressoptions -1 -p2' '}' >conf
        chmod 644 conf
        /usr/sbin/logrotate -f -s state conf; echo later >logs/log
        /usr/sbin/logrotate -f -s state conf
        gzip -dc logs/log.2.gz | cmp - lines; gzip -dc logs/log.1.gz; ls logs"#,
    );
    assert_eq!(said, "later\nlog\nlog.1.gz\nlog.2.gz\n");
}

#[test]
fn tar_uses_it_both_ways_and_may_stop_reading() {
    let said = shell(
        &Folder::new(),
        "mkdir t back; echo wanted >first; head -c 5M /dev/zero >t/zeros
        tar -I 'csdzip -1' -cf z first t; gzip -dc <z | tar -d
        tar -I csdzip -xf z -C back; diff -r t back/t
        tar -I csdzip -xOf z --occurrence=1 first",
    );
    assert_eq!(said, "wanted\n");
}

#[test]
fn each_level_is_that_of_compress() {
    let folder = Folder::new();
    folder.write("a", text(100_000));
    let sizes = shell(
        &folder,
        r#"for pair in 1:-1 2:-2 3:-3 4:-4 5:-5 6:-6 7:-7 8:-8 9:-9 6: 1:--fast 9:--best 2:-92; do
            "$CSDCTL" compress -q --single-member -l ${pair%:*} -c a | cmp - <(csdzip ${pair#*:} -nc a)
        done
        csdzip -1c a | wc -c; csdzip -9c a | wc -c"#,
    );
    let sizes = Vec::from_iter(sizes.lines().map(|size| size.parse::<u32>().unwrap()));
    assert!(sizes[0] > sizes[1], "{sizes:?}");
}

#[test]
fn what_it_cannot_honour_is_refused_by_name() {
    let folder = Folder::new();
    for (words, named) in [
        ("--rsyncable a", "--rsyncable"),
        ("--ascii a", "--ascii"),
        ("-kz a", "-z"),
        ("-p 0 a", "--processes"),
        ("-S ../x a", "--suffix"),
        ("-dcf a.Z", "compress (.Z)"),
    ] {
        folder.write("a", "text");
        folder.write("a.Z", b"\x1f\x9d\x90text");
        let said = shell(
            &folder,
            &format!("csdzip {words} 2>&1 || echo $?; ls -d a*"),
        );
        assert!(
            said.contains(named) && said.ends_with("\n1\na\na.Z\n"),
            "{said}"
        );
    }
}

#[test]
fn only_verbose_names_the_path() {
    let said = shell(
        &Folder::new(),
        "seq 99 >a; csdzip -p 1 a; csdunzip -v a 2>&1",
    );
    assert!(
        said.starts_with("csdzip: a.gz: took the cpu path: no computational"),
        "{said}"
    );
}

#[test]
fn a_job_that_fails_keeps_its_source_and_what_it_would_have_replaced() {
    let said = shell(
        &Folder::new(),
        "head -c 100000 /dev/urandom >a; cp a copy; echo old | gzip >a.gz
        (ulimit -f 10; csdzip -f a 2>&1 || echo $?); cmp a copy; zcat a.gz
        gzip <a | head -c 90000 >a.gz || true; csdunzip -f a.gz 2>&1 || echo $?; cmp a copy; ls a.gz",
    );
    let expected = "csdzip: a.gz: cannot write: File too large (os error 27)\n1\nold\n\
                    csdzip: a.gz: is cut off: unexpected end of file\n1\na.gz\n";
    assert_eq!(said, expected);
}

#[test]
fn a_saved_name_cannot_leave_the_folder_or_replace_the_source() {
    let said = shell(
        &Folder::new(),
        r"mkdir d
        named() { printf '\37\213\10\10\0\0\0\0\0\3%s\0' $1; echo text | gzip | tail -c +11; }
        named ../out >d/a.gz; named .. >d/b.gz; named c.gz >d/c.gz
        csdunzip -fN d/*.gz 2>&1 || ls . d",
    );
    let expected =
        "csdzip: d/c.gz: is the same file as its source\n.:\nbin\nd\n\nd:\nb\nc.gz\nout\n";
    assert_eq!(said, expected);
}

#[test]
fn a_regular_standard_output_gets_exactly_what_decodes_before_damage() {
    let folder = Folder::new();
    let plain = text(2 * CHUNK + 100);
    let mut packed = folder.compressed(&plain);
    // The CRC of the second member, after which the third is sound.
    let crc = crate::support::member_ends(&packed)[1] - 8;
    packed[crc] ^= 1;
    folder.write("bad.gz", packed);
    let said = shell(&folder, "csdzcat <bad.gz 2>&1 >out || echo $?");
    assert!(
        said.starts_with("csdzip: stdin: is damaged") && said.ends_with("\n1\n"),
        "{said}"
    );
    assert!(folder.read("out") == plain[..2 * CHUNK]);
}

#[test]
fn a_terminal_gets_no_compressed_data_and_is_asked_before_a_file_is_replaced() {
    let said = shell(
        &Folder::new(),
        "echo new >a; echo old | gzip >a.gz
        for line in 'csdzip <a' csdunzip; do script -qec \"$line\" /dev/null </dev/null || echo $?; done
        for answer in n y; do echo $answer | script -qec 'csdzip a' /dev/null || true; zcat a.gz; done",
    );
    let parts = [
        "written to a terminal",
        "\n1\n",
        "read from a terminal",
        "\n1\n",
        "(y or n)",
        "old\n",
        "new\n",
    ];
    let rest = parts
        .iter()
        .try_fold(&said[..], |rest, part| Some(rest.split_once(part)?.1));
    assert_eq!(rest, Some(""), "{said}");
}

#[test]
fn it_has_a_man_page() {
    let folder = Folder::new();
    folder.succeeds("generate man --out .");
    let page = String::from_utf8(folder.read("csdzip.1")).unwrap();
    assert!(
        page.contains(r"\-\-best") && page.contains("csdunzip big.log.gz"),
        "{page}"
    );
}

#[test]
fn processes_can_share_a_standard_output_and_it_can_be_in_proc() {
    let said = shell(
        &Folder::new(),
        "for n in {1..8}; do seq ${n}00 ${n}99 | gzip >$n.gz; done
        for try in {1..10}; do
            ls ?.gz | xargs -P8 -n1 csdzcat >all; sort -n all | cmp - <(seq 100 899)
        done
        echo 500 | gzip >n; csdzcat <n >/proc/$$/oom_score_adj; cat /proc/$$/oom_score_adj",
    );
    assert_eq!(said, "500\n");
}

#[test]
fn a_file_as_standard_output_gets_what_decodes_before_a_cut() {
    let folder = Folder::new();
    folder.write("noise", noise(400_000));
    shell(
        &folder,
        "gzip -c noise | head -c -9999 >cut.gz
        if csdzcat cut.gz >ours 2>notes || zcat cut.gz >theirs 2>notes; then false; fi
        test -s ours; cmp ours theirs",
    );
}

#[test]
fn its_streams_may_be_in_non_blocking_mode() {
    shell(
        &Folder::new(),
        r#"run='import os, sys; [os.set_blocking(n, False) for n in (0, 1)]; os.execvp("csdzip", sys.argv[1:])'
        head -c 999999 /dev/urandom >a
        (sleep .2; cat a) | python3 -c "$run" csdzip -1 | (sleep .5; gzip -d) | cmp - a
        (sleep .2; gzip -1c a) | python3 -c "$run" csdzip -d | (sleep .5; cmp - a)"#,
    );
}
