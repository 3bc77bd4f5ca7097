// SPDX-License-Identifier: MIT OR Apache-2.0
//! The same commands with gzip and with `csdzip`, flag by flag.
//!
//! They must agree on the exit status, on standard output, on whether they say anything on standard
//! error, and on each file's name, mode, links, time and content. Of compressed data, only the deflate
//! stream may differ.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{CSDCTL, Folder};

/// `a` and `b` are text, and `z.gz` holds a file that was called `original` and is older than it.
/// `$G` is always the real gzip.
const COMPARE: &str = r#"
    export G=$(command -v gzip) TZ=XYZ-5:30; top=$PWD
    mkdir start; cd start
    seq 300 >a; seq 5 >b; seq 700 >original; touch -d @1000000000 original; $G original; mv original.gz z.gz
    chmod 640 a; chmod 604 z.gz; touch -d @1500000000.5 a b z.gz; cd ..
    for side in theirs ours; do
        mkdir $side
        for n in $(seq 0 $((cases - 1))); do
            cp -a start $side/$n; cd $side/$n; status=0
            PATH=$top/$side-bin:$PATH timeout 60 bash $top/case$n >../out 2>../err </dev/null || status=$?
            mv ../out stdout; [ ! -s ../err ] || status="$status, and a message"; echo $status >status
            cat ../err >$top/$side-err$n; rm ../err; cd $top
        done
    done
    python3 -S - <<'END'
import gzip, os, stat
for side in 'theirs', 'ours':
    for case in os.listdir(side):
        lines = []
        for folder, folders, files in os.walk(f'{side}/{case}'):
            for name in folders + files:
                path = f'{folder}/{name}'
                info = os.lstat(path)
                data = open(path, 'rb').read() if stat.S_ISREG(info.st_mode) else b''
                while data[:2] == b'\x1f\x8b' and len(data) > 18:
                    header = data[:data.index(0, 10) if data[3] & 8 else 10]
                    try: data = gzip.decompress(data)
                    except Exception: break
                    is_new = int.from_bytes(header[4:8], 'little') > 1600000000
                    lines.append(f'{path} {header[:4] + header[8:] if is_new else header}')
                time = info.st_mtime_ns if info.st_mtime < 1600000000 else 'now'
                content = data if len(data) < 700 else hash(data)
                lines.append(f'{path} {info.st_mode:o} {info.st_nlink} {time} {content}')
        text = '\n'.join(sorted(lines)).replace(f'{side}/{case}/', '')
        open(f'{side}-{case}', 'w', errors='replace').write(text)
END
"#;

#[track_caller]
fn compare(cases: &[&str]) {
    let folder = Folder::new();
    fs::create_dir(folder.path("ours-bin")).unwrap();
    for name in ["gzip", "gunzip", "zcat"] {
        symlink(CSDCTL, folder.path("ours-bin").join(name)).unwrap();
    }
    for (n, case) in cases.iter().enumerate() {
        folder.write(format!("case{n}"), case);
    }
    folder.shell(&format!("cases={}{COMPARE}", cases.len()));
    let read = |name: String| String::from_utf8_lossy(&folder.read(name)).into_owned();
    let mut differences = String::new();
    for (n, case) in cases.iter().enumerate() {
        let sides = ["theirs", "ours"];
        let [theirs, ours] = sides.map(|side| read(format!("{side}-{n}")));
        let said = sides.map(|side| read(format!("{side}-err{n}")));
        assert!(
            theirs.contains("status ") && !theirs.contains("b'127"),
            "{case}: {said:?}"
        );
        if theirs != ours {
            differences += &format!("\n{case}\ngzip:\n{theirs}\ncsdzip:\n{ours}\n{said:?}\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

#[test]
fn both_are_really_run() {
    let outcome = std::panic::catch_unwind(|| compare(&["gzip --version"]));
    let message = *outcome.unwrap_err().downcast::<String>().unwrap();
    assert!(
        message.contains("b'gzip 1.") && message.contains("b'csdzip 0."),
        "{message}"
    );
}

#[test]
fn compressing() {
    compare(&[
        "gzip a b",
        "gzip -k a",
        "gzip -n a",
        "gzip -nN a; gzip -Nn b",
        "gzip -1 a; gzip -9 b",
        "gzip --fast a; gzip -1 --best b",
        "gzip -9 -5 a -k -k --synchronous",
        "gzip --kee --no-n --suffix=.x a",
        ": >empty; gzip empty",
        "mv a ./-a; gzip -- -a",
        r"mv a $'\xff\n'; gzip $'\xff\n'",
    ]);
}

#[test]
fn decompressing() {
    compare(&[
        "gzip -d z.gz",
        "gunzip -k z.gz",
        "gzip --uncompress z",
        "gunzip -N z.gz",
        "gunzip -Nn z.gz",
        "mkdir d; mv z.gz d; gunzip -N d/z.gz",
        "$G -n a; gunzip -N a.gz",
        "cat z.gz z.gz >y.gz; gunzip y.gz",
        "cp z.gz y.gz; $G -f y.gz; gunzip y.gz.gz y.gz",
        "gzip a && gunzip -N a.gz",
    ]);
}

#[test]
fn suffixes() {
    compare(&[
        "for n in c.z d-gz e-z f_z g.tgz h.taz i.GZ j.TGZ; do cp -p z.gz $n; done; gunzip [c-j]?*",
        "gzip -S .x a; gzip -S -y b",
        "gzip -S .x a; gunzip -S .X a.x z.gz",
        "mv z.gz y.x; gunzip -S .x y",
        "mv z.gz y-z; gunzip y",
        "mv z.gz .gz; gunzip .gz",
        "gzip -S '' a",
        "gzip z.gz",
        "gzip -q z.gz",
        "gzip -f z.gz",
        "mv a a.TGZ; gzip a.TGZ",
        "gunzip a",
        "gunzip -q a",
    ]);
}

#[test]
fn outputs_that_exist() {
    compare(&[
        "cp -p z.gz a.gz; gzip a b",
        "cp -p z.gz a.gz; gzip -q a",
        "cp -p z.gz a.gz; gzip -f a",
        "cp -p b a.gz; gzip -f a",
        "cp -p b z; gunzip z.gz",
        "cp -p z.gz z; gunzip -f z.gz",
        "ln -s b a.gz; gzip a",
        "ln -s b a.gz; gzip -f a",
        "mkfifo a.gz; gzip -f a",
        "mkdir a.gz; gzip -f a",
        "cp -p a b.gz; gunzip -f b.gz",
        "gzip a a",
    ]);
}

#[test]
fn sources_that_are_left_alone() {
    compare(&[
        "gzip missing a",
        "gunzip missing z.gz",
        "mkdir d; gzip d a",
        "mkdir d; gzip -q d missing",
        "ln -s a l; gzip l",
        "ln -s a l; gzip -f l",
        "ln -s a l; gzip -c l",
        "ln a h; gzip a",
        "ln a h; gzip -f a h",
        "chmod u+s a; chmod g+s b; gzip -f a b",
        "chmod +t a b; gzip a; echo $?; gzip -f b; chmod -t b.gz",
        "mkfifo p; gzip p",
        "gzip --no-such-flag a",
    ]);
}

#[test]
fn trees() {
    let tree = "mkdir -p d/e; mv a z.gz d; mv b d/e";
    let cases = [
        "gzip -r d",
        "gzip -rk d/",
        "gunzip -r d",
        "gzip -rt d",
        "gzip -rl d",
        "gzip -rdcf d/e",
        "ln -s a d/l; gzip -r d",
        "for n in {1..20}; do echo $n >d/$n; done; gzip -r d; gunzip -r d/e",
    ];
    let cases = cases.map(|case| format!("{tree}; {case}"));
    compare(&cases.each_ref().map(String::as_str));
}

#[test]
fn standard_streams() {
    compare(&[
        "gzip -c a b",
        "gzip --to-stdout -n z.gz",
        "gzip <a",
        "cat a | gzip | cat",
        "gzip - b <a",
        "gzip </dev/null",
        "gzip -c <(cat a) | $G -d",
        "gzip -c /proc/version 2>/dev/null | $G -d",
        "gzip -c a >>z.gz",
        "{ read -r; gzip 2>/dev/null; cat; } <a",
        "{ gzip; cat; $G -c b; } <a",
        "echo first; zcat z.gz z; echo last",
        "{ zcat; cat; echo last; } <z.gz",
        "cat z.gz | gunzip",
        "zcat <(cat z.gz)",
    ]);
}

#[test]
fn standard_streams_in_trouble() {
    compare(&[
        "gzip -c a >/dev/full",
        "gzip -c a >&-",
        "gzip <&-",
        "gzip a <&- 2>&-",
        "zcat z.gz >&-",
        "head -c 2M /dev/zero | $G -1 >y; zcat y | true; echo $PIPESTATUS; rm y",
        "head -c 2M /dev/zero | $G -1 >y; trap '' PIPE; zcat y | true; echo $PIPESTATUS; rm y",
    ]);
}

#[test]
fn input_that_is_not_sound_gzip() {
    compare(&[
        "mv a a.gz; gunzip a.gz z.gz",
        "zstd -q a -o y.gz; gunzip y.gz",
        ": >y.gz; gunzip y.gz",
        "gunzip </dev/null",
        "truncate -s 100 z.gz; gunzip z.gz",
        "truncate -s 5 z.gz; gunzip -q z.gz",
        "truncate -s -3 z.gz; zcat z.gz",
        "truncate -s -8 z.gz; echo 1234567 >>z.gz; zcat z.gz",
        "echo garbage >>z.gz; gunzip z.gz",
        "echo garbage >>z.gz; gunzip -q <z.gz",
        "{ cat z.gz; yes; } | zcat",
        "truncate -s +1000 z.gz; gunzip z.gz",
        "zcat a",
        "zcat -f a z.gz b",
        "cat a | zcat -f; zcat -f </dev/null",
    ]);
}

#[test]
fn testing_and_listing() {
    compare(&[
        "gzip -t z.gz; gzip -t <z.gz",
        "gzip -t a z.gz",
        "truncate -s 100 z.gz; gzip -t z.gz",
        "echo garbage >>z.gz; gzip -t z.gz",
        "gzip -l z.gz",
        "$G a; : | $G >e.gz; gzip -l z.gz e a.gz",
        "$G a; gzip -lq z.gz a.gz",
        "$G a; gzip -lv z.gz a.gz 2>/dev/null",
        "gzip -lvN z.gz 2>/dev/null",
        "mv z.gz y; gzip -l y",
        "cat z.gz | gzip -l",
        "gzip -l a",
    ]);
}

#[test]
fn verbose_lines() {
    // The path is ours to add, and the ratio of compressing depends on the compressor.
    let cases = [
        "gunzip -v z.gz",
        "gunzip -vk z.gz",
        "gzip -tv z.gz",
        "gzip -vq a",
        r"gzip -qv a 2>&1 | sed 's/[0-9]\.[0-9]%/%/'",
    ];
    let cases = cases.map(|case| format!("{case} 2>&1 | grep -v 'took the'"));
    compare(&cases.each_ref().map(String::as_str));
}
