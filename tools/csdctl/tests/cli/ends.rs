// SPDX-License-Identifier: MIT OR Apache-2.0
//! How a compressed stream ends: with trailing bytes, too early, or at something that it needs.

use nvme_csd::job::{self, Options};

use crate::support::{Folder, noise, stderr, text};

const COMPRESSORS: [&str; 4] = ["gzip", "zstd -q", "lz4 -q", "lz4 -q -l"];

#[test]
fn what_follows_the_last_member_is_named_as_trailing_bytes() {
    let (folder, plain) = (Folder::new(), text(20_000));
    folder.write("a", &plain);
    let late = [&[0; 300_000][..], b"x"].concat();
    // The third is the size that Linux's build appends, and the fourth could be an lz4 block.
    let tails: [&[u8]; 5] = [
        b"garbage",
        b"\n",
        b"\x20\x4e\0\0",
        b"\x01\0\0\0\xffx",
        &late,
    ];
    for compressor in COMPRESSORS {
        let packed = folder.shell(&format!("{compressor} <a"));
        for tail in tails {
            folder.write("z", [&packed, tail].concat());
            folder.fails("decompress z out", "z", "has trailing bytes");
            let output = folder.csdctl("decompress -c z");
            let said = stderr(&output);
            assert!(said.contains(&format!("byte {},", packed.len())), "{said}");
            assert!(output.stdout == plain && output.status.code() == Some(1));
        }
    }
}

#[test]
fn the_library_can_ignore_trailing_bytes_and_zeros_are_none() {
    let (folder, plain) = (Folder::new(), text(20_000));
    folder.write("a", &plain);
    let mut options = Options::default();
    options.ignore_trailing_bytes = true;
    for compressor in COMPRESSORS {
        let packed = folder.shell(&format!("{compressor} <a"));
        for tail in [&b"abc"[..], &[0], &[0; 2], &[0; 3], &[0; 4], &[0; 5]] {
            folder.write("z", [&packed, tail].concat());
            let report = job::decompress(folder.path("z"), folder.path("out"), &options).unwrap();
            let expected = (tail[0] != 0).then_some(packed.len() as u64);
            assert_eq!(report.trailing_bytes_at, expected, "{compressor} {tail:?}");
            assert!(folder.take("out") == plain);
        }
    }
}

#[test]
fn a_stream_gets_at_least_what_the_stock_tool_gives_before_it_fails() {
    let folder = Folder::new();
    let plain = [text(700_000), noise(100_000)].concat();
    folder.write("a", &plain);
    for (tool, flags) in [("gzip", "-1"), ("zstd", "-1"), ("lz4", "-B4")] {
        let packed = folder.shell(&format!("{tool} -q {flags} <a"));
        for length in [packed.len() / 9, packed.len() - 1000, packed.len() - 1] {
            folder.write("z", &packed[..length]);
            let theirs = folder.shell(&format!("! {tool} -dc <z 2>/dev/null"));
            let ours = folder.csdctl("decompress -c z");
            assert!(stderr(&ours).contains("cut off"), "{}", stderr(&ours));
            assert!(ours.stdout.starts_with(&theirs), "{tool} {length}");
            assert!(plain.starts_with(&ours.stdout), "{tool} {length}");
        }
        let mut damaged = packed;
        *damaged.last_mut().unwrap() ^= 1;
        folder.write("z", damaged);
        let ours = folder.csdctl("decompress -c z");
        assert!(stderr(&ours).contains("not match"), "{}", stderr(&ours));
        assert!(ours.stdout == plain, "{tool}");
    }
}

#[test]
fn a_frame_that_needs_another_file_is_not_called_damaged() {
    let folder = Folder::new();
    let old = noise(400_000);
    folder.write("old", &old);
    folder.write("new", [&old[350_000..], &text(999)].concat());
    folder.write("late", [&text(300_000), &old[..]].concat());
    for compressor in [
        "zstd -q -D old -c new",
        "zstd -q --patch-from old -c new",
        "zstd -q --patch-from old -c late",
        "lz4 -q -D old -c new",
    ] {
        folder.write("z", folder.shell(compressor));
        folder.fails("test z", "z", "needs the dictionary or the --patch-from");
    }
}

#[test]
fn memory_sets_the_largest_window_and_a_lack_of_it_is_not_damage() {
    let folder = Folder::new();
    folder.shell("seq 99999 | zstd -q --long=29 >z");
    folder.fails("test z", "z", "allow up to 2G with --memory");
    folder.fails("test --memory 256M z", "z", "than --memory allows");
    assert_eq!(folder.csdctl("test --memory 3G z").status.code(), Some(2));
    let output = folder.succeeds("decompress -c --memory=512MB z");
    assert!(output.stdout == folder.shell("seq 99999"));
    let said = folder.shell("ulimit -v 400000; ! \"$CSDCTL\" test --memory 2G z 2>&1");
    let said = String::from_utf8(said).unwrap();
    assert!(said.ends_with(": there is not enough memory\n"), "{said}");
}
