// SPDX-License-Identifier: MIT OR Apache-2.0
//! Programs and command lines that are wrong. Each failure names its cause and leaves no file.

use crate::support::{Folder, text};

const CHUNK: &str = "void csd_chunk(void *state, u8 *data, u64 size, u64 offset)";

fn refuses(cases: &[(&str, &str)]) {
    let folder = Folder::new();
    folder.write("in", text(20_000));
    for (source, cause) in cases {
        folder.build("bad", &source.replace("CHUNK", CHUNK));
        folder.fails("run --chunk-size 4K -o out bad.o in", "bad.o", cause);
    }
}

#[test]
fn a_run_that_goes_wrong_is_stopped_at_its_first_bad_chunk() {
    refuses(&[
        (
            "CHUNK { while (offset); }",
            "(in csd_chunk), in the chunk at byte 4096: a run may take 268435456",
        ),
        (
            "CHUNK { if (offset > 8000) csd_print_u64(data[size]); }",
            "in the chunk at byte 8192: 1 byte at offset 4096 of the input (size 4096, read-only)",
        ),
        ("CHUNK { *data = 0; }", "wrote outside its writable memory"),
        (
            "CHUNK { *(volatile u64 *)8 = 0; }",
            "8 bytes at address 0x8",
        ),
        (
            "u64 deep(u64 n) { return n ? csd_log2(deep(n - 1)) : 0; } CHUNK { deep(size); }",
            "more than 32 deep at instruction",
        ),
        (
            "CHUNK { u8 *heap = csd_alloc(1 << 22); for (;;) csd_output(heap, 1 << 22); }",
            "a run may give 128 MiB",
        ),
        (
            "CHUNK { if (offset) csd_fail(\"no good\"); }",
            "no good, in the chunk at byte 4096",
        ),
        (
            "CSD_RECORD_DELIMITER(0); s64 csd_header(void) { return CSD_MORE; } CHUNK {}",
            "more than it can be given",
        ),
        (
            "CSD_MAP(void, u64); void csd_merge_value(u64 *a, const u64 *b) {}
            void csd_finish_key(void *s, const u64 *v, const u8 *key, u64 size) {}
            CHUNK { csd_output(data, size); }",
            "must not print",
        ),
        (
            "CHUNK {} void csd_finish(u8 *state) { *state = 1; }",
            "(in csd_finish): 1 byte at offset 0 of the state (size 0)",
        ),
    ]);
}

#[test]
fn a_program_that_cannot_run_is_refused_before_it_starts() {
    refuses(&[
        (
            "CHUNK { ((void (*)(void))999)(); }",
            "instruction 0 calls helper 999, which does not exist (in csd_chunk)",
        ),
        (
            "int main(void) { return 0; }",
            "defines no function csd_chunk",
        ),
        (
            "static u64 n; CHUNK { csd_print_u64(n++); }",
            "writable global",
        ),
        (
            "const u64 csd_state_size = 1 << 29; CHUNK {}",
            "more than 256 MiB",
        ),
        ("CHUNK {} void csd_finsh(void) {}", "defines csd_finsh"),
        ("CSD_MAP(void, u64); CHUNK {}", "all or none of CSD_MAP"),
        (
            "s64 csd_header(void) { return 0; } CHUNK {}",
            "no CSD_RECORD_DELIMITER",
        ),
        ("CSD_RECORD_SIZE(0); CHUNK {}", "records of 0 bytes"),
        (
            "CSD_RECORD_SIZE(1); CSD_RECORD_DELIMITER(0); CHUNK {}",
            "both",
        ),
    ]);
}

#[test]
fn a_file_that_is_no_program_is_named_for_what_it_is() {
    let folder = Folder::new();
    folder.succeeds("generate programs --out .");
    folder.shell("clang -O2 -target x86_64-linux-gnu -I. -c filter.c -o x86.o");
    folder.write("cut.o", &folder.read("filter.o")[..1000]);
    for (program, cause) in [
        ("x86.o", "for x86-64, not for eBPF"),
        ("cut.o", "is cut off"),
        ("filter.c", "is not an ELF object; build it with"),
        ("/dev/zero", "is larger than"),
        (".", "cannot read"),
    ] {
        folder.fails(&format!("run {program} filter.c"), program, cause);
    }
}

#[test]
fn wrong_arguments_are_explained_and_no_input_is_replaced() {
    let folder = Folder::new();
    folder.succeeds("generate programs --out .");
    folder.write("in", "a\n");
    folder.fails("run filter in", "filter", "takes one argument");
    folder.fails("run column in 0", "column", "a column's number");
    folder.fails("run entropy in in", "entropy", "takes no argument");
    let long = "a".repeat(4067);
    folder.succeeds(&format!("run filter in {long}"));
    folder.fails(&format!("run filter in a{long}"), "filter", "limit is 4080");
    folder.fails("run entropy absent", "absent", "No such file");
    folder.fails("run --require device entropy in", "in", "required path");
    folder.fails("run -o filter.c entropy in", "filter.c", "already exists");
    folder.fails("run -f -o in entropy in", "in", "same file");
    folder.fails("run -f -o entropy.o entropy.o in", "entropy.o", "a source");
    for usage in ["--chunk-size 5000", "--chunk-size 32M", "--raw -o out"] {
        let output = folder.csdctl(&format!("run {usage} entropy in"));
        assert_eq!(output.status.code(), Some(2), "{usage}");
    }
}
