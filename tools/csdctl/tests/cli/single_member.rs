// SPDX-License-Identifier: MIT OR Apache-2.0
//! `compress --single-member`, with the readers that get several members wrong.

use crate::support::{CHUNK, Folder, noise, stderr, text};

/// A chunk of zeros, and a last one that holds `hello, world`.
const SAMPLE: &[u8] = include_bytes!("single_member/sample.gz");

/// Makes `one.gz` and `many.gz` of a tar file of three chunks.
fn archives() -> Folder {
    let folder = Folder::new();
    folder.write("a", text(2 * CHUNK));
    folder.write("b", noise(100_000));
    folder.shell("tar -cf t a b");
    folder.succeeds("compress -l1 --single-member t one.gz");
    folder.succeeds("compress -l1 t many.gz");
    folder
}

#[test]
fn python_and_gzip_read_all_of_it() {
    let folder = archives();
    let said = folder.shell(
        r#"python3 -S - <<'END'
import tarfile, zlib
plain = open('t', 'rb').read()
for name in 'one.gz', 'many.gz':
    packed = open(name, 'rb').read()
    try:
        archive = tarfile.open(name, 'r|gz')
        whole = [archive.extractfile(it).read() == open(it.name, 'rb').read() for it in archive]
    except Exception:
        whole = None
    print(packed[3], whole, zlib.decompress(packed, 31) == plain)
END
        read -r _ size _ < <(gzip -lq one.gz); test $size = $(stat -c %s t)
        test $(tail -c 4 one.gz | od -An -tu4) = $size
        for reader in gzip pigz igzip; do $reader -dc one.gz | cmp - t; done"#,
    );
    assert_eq!(said, b"0 [True, True] True\n4 None False\n");
    let (one, many) = (folder.read("one.gz"), folder.read("many.gz"));
    assert!(one.len() <= many.len());
    assert!(folder.decompressed(&one) == folder.read("t"));
}

#[test]
fn every_boundary_size_gives_the_same_member_from_a_file_and_a_pipe() {
    let folder = Folder::new();
    folder.write("all", [noise(CHUNK), vec![0; 7 * CHUNK + 1]].concat());
    for length in [0, 1, CHUNK, CHUNK + 1, 8 * CHUNK + 1] {
        folder.shell(&format!(
            r#"c() {{ "$CSDCTL" compress -qf -l1 --skip-incompressible --single-member "$@"; }}
            head -c {length} all >a; c --read-back a z; cat a | c | cmp - z; igzip -dc <z | cmp - a"#
        ));
    }
}

#[test]
fn the_sample_is_still_read_and_written_byte_for_byte() {
    let folder = Folder::new();
    folder.write("a", [&vec![0; CHUNK][..], b"hello, world\n"].concat());
    assert!(folder.decompressed(SAMPLE) == folder.read("a"));
    assert!(folder.succeeds("compress --single-member -c a").stdout == SAMPLE);
}

#[test]
fn it_is_only_for_verified_gzip() {
    for option in ["--format=zstd", "--no-verify"] {
        let output = Folder::new().csdctl(&format!("compress --single-member {option} a"));
        assert_eq!(output.status.code(), Some(2));
        assert!(stderr(&output).replace('-', " ").contains("single member"));
    }
}
