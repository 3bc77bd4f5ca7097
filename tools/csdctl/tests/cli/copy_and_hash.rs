// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl copy` and `csdctl hash`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::Value;

use crate::support::{CHUNK, Folder, noise, stderr};

const LENGTHS: [usize; 8] = [0, 1, 511, 4097, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK + 65];

#[test]
fn a_copy_of_any_length_is_the_same() {
    let folder = Folder::new();
    for length in LENGTHS {
        let content = noise(length);
        folder.write("a", &content);
        folder.succeeds("copy a b");
        assert!(folder.take("b") == content && folder.take("a") == content);
    }
}

#[test]
fn copy_replaces_only_with_force_and_never_a_source() {
    let folder = Folder::new();
    folder.write("a", "new");
    folder.write("b", "old, and longer");
    folder.fails("copy a b", "b", "--force");
    folder.fails("copy --force a ./a", "./a", "same file");
    folder.fails("copy --require device a c", "a", "required path");
    assert_eq!(folder.csdctl("copy a b c").status.code(), Some(2));
    folder.succeeds("copy --force a b");
    assert_eq!(folder.read("b"), b"new");
}

#[test]
fn hash_prints_what_sha256sum_prints_and_accepts() {
    let folder = Folder::new();
    for length in LENGTHS {
        folder.write(format!("f{length}"), noise(length));
    }
    for name in [
        &b"f two words"[..],
        b"f\\",
        b"f\nline",
        b"f\r",
        b"f\xff",
        b"f*",
    ] {
        folder.write(OsStr::from_bytes(name), name);
    }
    let ours =
        folder.shell("$CSDCTL hash f* 2>/dev/null | tee sums; sha256sum -c --strict --quiet sums");
    assert_eq!(ours, folder.shell("sha256sum f*"));
}

#[test]
fn crc32c_is_isa_ls_across_chunks() {
    let folder = Folder::new();
    folder.write("check", "123456789");
    folder.write("long", noise(2 * CHUNK + 3));
    let long = folder.shell(
        "python3 -c \"import ctypes; data = open('long', 'rb').read()
print('%08x  long' % (~ctypes.CDLL('libisal.so.2').crc32_iscsi(data, len(data), -1) & 0xffffffff))\"",
    );
    let output = folder.succeeds("hash --algo crc32c check long");
    assert_eq!(output.stdout, [b"e3069283  check\n", &long[..]].concat());
}

#[test]
fn hash_reports_in_json_and_goes_on_after_a_bad_file() {
    let folder = Folder::new();
    folder.write("a", "123456789");
    let output = folder.csdctl("hash --json --algo crc32c absent a");
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).starts_with("csdctl: absent: cannot open"));
    let object: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(
        object["digest"] == "e3069283" && object["algo"] == "crc32c",
        "{object}"
    );
    assert!(
        object["src"] == "a" && object["bytes_in"] == 9 && object["path"] == "cpu",
        "{object}"
    );
    folder.fails("hash --require p2p a", "a", "required path");
}

/// A busy machine can only make these take longer.
#[test]
fn a_rate_holds_for_reads_for_writes_and_for_all_files_together() {
    let folder = Folder::new();
    folder.shell(
        "mkdir t out; head -c 100K /dev/zero | tr '\\0' a | tee t/1 t/2 >t/3
         cat t/* >a; gzip -k a",
    );
    for job in ["hash a", "decompress a.gz b", "copy -r -t out t"] {
        let start = std::time::Instant::now();
        folder.succeeds(&format!("{job} --rate 1500K"));
        assert!(start.elapsed().as_millis() >= 200, "{job}");
    }
    for wrong in ["0", "fast", "1.5M", "99999999999G"] {
        let output = folder.csdctl(&format!("hash --rate {wrong} a"));
        assert!(output.status.code() == Some(2) && stderr(&output).contains("such as"));
    }
}
