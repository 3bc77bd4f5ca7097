// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl grep`, against GNU grep and zgrep.

use crate::support::{CHUNK, Folder, noise, stderr, text};

/// `same THEIRS ARGUMENT...` prints the arguments if the output or the exit status differs.
const SAME: &str = r#"export LC_ALL=C
    same() {
        local tool=$1 ours=0 theirs=0; shift
        $CSDCTL grep "$@" >ours 2>notes <${input-/dev/null} || ours=$?
        $tool -a "$@" >theirs 2>/dev/null <${input-/dev/null} || theirs=$?
        test $ours = $theirs && cmp -s ours theirs || printf '%s: %s, %s\n' "$*" $ours $theirs
    }
"#;

#[track_caller]
fn expect_same(folder: &Folder, script: &str) {
    let differences = folder.shell(&format!("{SAME}{script}"));
    assert!(
        differences.is_empty(),
        "{}",
        String::from_utf8_lossy(&differences)
    );
}

#[test]
fn patterns_mean_what_they_do_to_grep() {
    let folder = Folder::new();
    let lines = "first,,a,A,aa,aaa,ab,aB,ba,a b,a_b,a-b,a+,a?,a*,*a,+a,a|b,(a),a),a{,a{1,a{1},{1}a,a{x},a{},^a,a^b,\
                 a$,a$b,a.b,a\\b,],[,-,d,1, ,\t,a\r,\0a,é,foo bar,foobar,bar foo_,:,last";
    folder.write("lines", lines.replace(',', "\n"));
    let patterns = r"a . ^ $ ^$ ^a a$ ^*a a^b a$b a* *a a** a+ a\+ \+a +a a? a\? a+? a|b a\|b |a a\| (a) \(a\) a) a\) ( \( ()
        (|b)a (*a) \(*a\) \(^a\) \(a$\) (a|b)+$ (^a|b$) ^\(a\|b\)*$ a{2} a\{2\} a{2,} ^a{,2}$ ^a\{,2\}$ a{1}{2} a{ a\{ a{1 a{x}
        a{} a{,} a{2,1} a{99999} \{1\}a a\.b a\\b \ \d \w\W\w \s \S\s \<b b\> \bfoo\b \Bb \`a a\' [ab] [^a] [^a-z] []] [^]a] [a-] [-a]
        []-_] [--/] [z-a] [a-c-e] [ [] [\] [[] [[:alpha:]][[:digit:][:punct:]] [[:upper:]] [^[:lower:]] [[:nope:]] [:space:] [[:alpha:]
        [[.-.]] [[=a=]] [[.ab.]] [[:alpha:]-z] [a&&b] [a~~] [^^] é ^..$ foo bar";
    folder.write(
        "patterns",
        Vec::from_iter(patterns.split_whitespace()).join("\n") + "\n\n",
    );
    expect_same(
        &folder,
        r#"while IFS= read -r pattern; do
            for flags in -G -E -F -Ei -Ew; do same grep -n $flags -e "$pattern" lines; done
        done <patterns"#,
    );
}

#[test]
fn each_flag_works_as_that_of_zgrep() {
    let folder = Folder::new();
    folder.write("plain", "One\ntwo one\n\nstone\nend one");
    folder.write("words", "one\nend\n");
    expect_same(
        &folder,
        "gzip -c plain >a.gz; echo other | gzip >b.gz; : >empty
        for flags in -a -c -l -n -h -H -q -i -v -w -x -cv -lv -cl -nH -nvw -ch -qv -Hh; do
            for files in plain b.gz 'a.gz empty plain b.gz'; do same zgrep $flags one $files; done
        done
        same zgrep -e two -e ^end a.gz; same zgrep -n -f words a.gz; same zgrep -v -f empty a.gz
        same zgrep -e -x a.gz; same zgrep $'two\\nend' a.gz; same zgrep one absent a.gz
        input=a.gz same zgrep -n one; input=plain same grep -H one - plain
        same grep -q one absent plain; same grep -hH one plain; same grep one .; same grep
        mkdir -p t/u; cp plain t/u/p; ln -s ../plain t/link
        same grep -r one t; same grep -r one plain; same grep -rh one t/; cd t/u; same grep -rl stone",
    );
}

#[test]
fn lines_stay_whole_across_chunks_and_members() {
    let folder = Folder::new();
    let long = [b"7 ".repeat(CHUNK / 2 + 999), b"\n".into()].concat();
    folder.write(
        "plain",
        [text(CHUNK + 5), long, noise(99_999), text(999_999)].concat(),
    );
    expect_same(
        &folder,
        r#"pack() { $CSDCTL compress -q -l1 "$@"; }
        pack plain gz; pack --format zstd --member-size 8K plain zst; lz4 -q plain lz4
        bgzip -l1 -c plain >bgz; igzip -c plain >one; cat gz zst >mixed
        on_plain() { grep "${@:1:$#-1}" plain; }
        for file in plain gz zst lz4 bgz one; do same on_plain -n '7 [^o]\|99 of' $file; done
        same on_plain -nv 'line [0-9]*[1-9] ' zst; same on_plain -c '' zst; input=gz same on_plain 7 -
        cat plain plain | grep -ac 7 | cmp - <($CSDCTL grep -c 7 mixed 2>notes)"#,
    );
}

#[test]
fn damage_is_reported_after_the_lines_before_it() {
    let folder = Folder::new();
    folder.write("plain", text(300_000));
    expect_same(
        &folder,
        "gzip -c plain | head -c -999 >cut.gz; same zgrep -n line cut.gz; grep -q 'cut off' notes
        same zgrep -q line cut.gz",
    );
}

#[test]
fn what_it_cannot_take_is_refused_with_the_cause() {
    let folder = Folder::new();
    folder.shell(
        "echo a >a; xz -k a; printf '\\xef\\xbb\\xbfa\\r\\n\\r\\n\\n' >saved; seq 300000 >many",
    );
    for (args, status, cause) in [
        (r"\(a\)\1 a", 2, r"pattern \(a\)\1: a back-reference cannot"),
        ("-E (a{999}){999}{999} a", 2, "repeat too much"),
        (
            &format!("-E {}{} a", "(".repeat(999), ")".repeat(999)),
            2,
            "nest too deeply",
        ),
        ("-Ff many a", 2, "too long"),
        ("-f absent a", 2, "absent: cannot read"),
        ("-o a a", 2, "'-o'"),
        ("a a.xz", 2, "a.xz: is compressed with xz"),
        ("-f saved a", 0, "byte-order mark"),
        ("-f saved a", 0, "CRLF"),
        ("-f saved a", 0, "empty line"),
    ] {
        let output = folder.csdctl(&format!("grep {args}"));
        assert_eq!(output.status.code(), Some(status), "{args}");
        assert!(stderr(&output).contains(cause), "{}", stderr(&output));
    }
    folder.shell(
        "if $CSDCTL grep a a >>a 2>notes; then false; fi; grep -q 'also the output' notes
        if $CSDCTL grep a a >/dev/full 2>notes; then false; fi; grep -q 'No space' notes",
    );
}

/// A matcher that backtracks would take centuries.
#[test]
fn no_pattern_takes_exponential_time() {
    let folder = Folder::new();
    folder.write("a", format!("\n{}\n", "a".repeat(99_999)));
    assert_eq!(
        folder.csdctl("grep -E (a*)*(a|aa)+b a").status.code(),
        Some(1)
    );
}
