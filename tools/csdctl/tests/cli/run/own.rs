// SPDX-License-Identifier: MIT OR Apache-2.0
//! The kinds of program that a user can write.

use crate::support::{Folder, noise, text};

#[test]
fn the_tutorials_programs_do_what_it_says() {
    let folder = Folder::new();
    let manual = include_str!("../../../../../Documentation/ebpf.md");
    let blocks = manual.split("```c\n").skip(1);
    let programs: Vec<_> = blocks.filter_map(|rest| rest.split("```").next()).collect();
    folder.write("log", [text(100_000), b"\n\nthe end".into()].concat());
    let peers = [
        "wc -l <log",
        "awk '{ print NR \"\\t\" $0 }' log",
        "awk '{ for (i = 1; i <= NF; i++) n[$i]++ } END { for (w in n) print w, n[w] }' log |
            LC_ALL=C sort",
    ];
    assert_eq!(programs.len(), peers.len());
    for (source, peer) in programs.iter().zip(peers) {
        folder.build("mine", source);
        let found = folder.succeeds("run --chunk-size 4K mine.o log").stdout;
        assert!(found == folder.shell(peer), "{peer}");
    }
}

#[test]
fn a_state_without_a_merge_sees_every_byte_once_and_in_order() {
    let folder = Folder::new();
    folder.build(
        "sha",
        "CSD_STATE(struct csd_sha256);
        void csd_start(struct csd_sha256 *s) { csd_sha256(s, 0, 0, CSD_SHA256_FIRST); }
        void csd_chunk(struct csd_sha256 *s, const u8 *data, u64 size, u64 offset) {
            csd_sha256(s, data, size, 0);
        }
        void csd_finish(struct csd_sha256 *s) {
            csd_sha256(s, 0, 0, CSD_SHA256_LAST);
            for (int i = 0; i < 64; i++)
                csd_output(&\"0123456789abcdef\"[s->digest[i / 2] >> (i % 2 ? 0 : 4) & 15], 1);
            csd_print(\"  -\\n\");
        }",
    );
    for length in [0, 1, 4096, 8 * 4096, 100_001] {
        folder.write("in", noise(length));
        folder.shell(
            "for file in in -; do
                $CSDCTL run --chunk-size 4K sha.o $file <in 2>notes | cmp - <(sha256sum <in)
            done",
        );
    }
}

#[test]
fn records_of_a_fixed_size_arrive_whole_with_their_offsets() {
    let folder = Folder::new();
    let input = noise(50_000);
    folder.write("in", &input);
    for size in [7_usize, 4096, 9001] {
        folder.build(
            "records",
            &format!(
                "CSD_RECORD_SIZE({size});
                void csd_chunk(void *state, const u8 *data, u64 size, u64 offset) {{
                    for (u64 at = 0; at < size; at += {size}) {{
                        csd_print_u64(offset + at);
                        csd_output(data + at, size - at < {size} ? size - at : {size});
                    }}
                }}"
            ),
        );
        let numbered =
            |(n, record): (usize, _)| [(n * size).to_string().as_bytes(), record].concat();
        let expected: Vec<_> = input.chunks(size).enumerate().flat_map(numbered).collect();
        let found = folder.succeeds("run --chunk-size 4K records.o in").stdout;
        assert!(found == expected, "{size}");
    }
}

#[test]
fn every_function_may_write_and_output_may_outgrow_the_input() {
    let folder = Folder::new();
    folder.build(
        "loud",
        "CSD_STATE(u64);
        void csd_start(u64 *s) { csd_print(\"start\"); }
        void csd_chunk(u64 *s, const u8 *data, u64 size, u64 offset) {
            for (*s = 0; *s < (offset ? 101 : 1); ++*s) csd_output(data, size);
        }
        void csd_merge(u64 *total, const u64 *part) { *total += *part; csd_print(\"|\"); }
        void csd_finish(u64 *s) { csd_print_u64(*s); }",
    );
    let input = noise(9001);
    folder.write("in", &input);
    let [a, b, c] = [&input[..4096], &input[4096..8192], &input[8192..]];
    let parts: [&[u8]; 7] = [
        b"start",
        a,
        b"|",
        &b.repeat(101),
        b"|",
        &c.repeat(101),
        b"|203",
    ];
    assert!(folder.succeeds("run --chunk-size 4K loud.o in").stdout == parts.concat());
    folder.succeeds("run --chunk-size 4K -o out loud.o in");
    assert!(folder.read("out") == parts.concat());
}

/// The objects in `released` are those of the first release, built against its header.
#[test]
fn objects_of_the_first_release_still_run() {
    let folder = Folder::new();
    folder.write("entropy.o", include_bytes!("released/entropy.o"));
    folder.write("filter.o", include_bytes!("released/filter.o"));
    folder.write("column.o", include_bytes!("released/column.o"));
    let rows: String = (-9..5000).map(|n| format!("n,{n} {}\n", n * 3)).collect();
    folder.write("in", format!("a,b c\n{rows}"));
    for (name, arguments) in [("entropy", ""), ("filter", "77"), ("column", "2")] {
        let [old, new] = [".o", ""]
            .map(|end| folder.prints(&format!("run --chunk-size 4K {name}{end} in {arguments}")));
        assert!(old == new && !old.is_empty(), "{name}");
    }
}

#[test]
fn a_program_may_have_megabytes_of_state_and_thousands_of_instructions() {
    let folder = Folder::new();
    folder.build(
        "large",
        "struct state { u64 counts[(9 << 17) + 1]; };
        CSD_STATE(struct state);
        #define STEP x = x * 33 ^ x >> 7;
        #define TEN(code) code code code code code code code code code code
        void csd_start(struct state *s) { s->counts[9 << 17] = 1; }
        void csd_chunk(struct state *s, const u8 *data, u64 size, u64 offset) {
            u64 x = s->counts[9 << 17];
            TEN(TEN(TEN(STEP STEP)))
            s->counts[9 << 17] = x;
            s->counts[5 << 17] += size;
        }
        void csd_finish(struct state *s) {
            csd_print_u64(s->counts[9 << 17]);
            csd_print(\" \");
            csd_print_u64(s->counts[5 << 17]);
        }",
    );
    assert!(folder.read("large.o").len() > 8 * 8000);
    folder.write("in", noise(9000));
    let mixed = (0..3 * 2000).fold(1_u64, |x, _| x.wrapping_mul(33) ^ x >> 7);
    let found = folder.prints("run --chunk-size 4K large.o in");
    assert_eq!(found, format!("{mixed} 9000"));
}

#[test]
fn bare_instructions_get_a_writable_copy_of_the_file() {
    let folder = Folder::new();
    // *(u8 *)r1 = 0x5a; r0 = *(u16 *)r1; r0 += r2; exit
    let code = [0x5a_0000_0172_u64, 0x1069, 0x200f, 0x95].map(u64::to_le_bytes);
    folder.write("code", code.as_flattened());
    folder.write("memory", [1, 2, 3]);
    for options in ["", "--interpret"] {
        let r0 = folder.prints(&format!("run --raw {options} code memory"));
        assert_eq!(r0, "0x25d\n");
    }
    assert!(
        folder
            .prints("run --raw --json code memory")
            .contains(r#""r0":"0x25d""#)
    );
    assert_eq!(folder.read("memory"), [1, 2, 3]);
    folder.write("empty", "");
    folder.fails("run --raw code empty", "code", "wrote outside");
    folder.fails("run --raw memory empty", "memory", "3 bytes of code");
    folder.shell("truncate -s 65M large");
    folder.fails("run --raw code large", "large", "64 MiB");
}
