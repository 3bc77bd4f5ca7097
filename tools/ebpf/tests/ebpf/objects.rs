// SPDX-License-Identifier: MIT OR Apache-2.0
//! What clang makes, linked and run.

use nvme_csd_ebpf::{Object, shipped};

use crate::support::{clang, entering, object, run};

#[test]
fn calls_and_constants_are_linked_across_sections_for_every_cpu() {
    let source = r#"
        #define APART(name) __attribute__((noinline, section(name)))
        static const u16 squares[] = {0, 1, 4, 9, 16};
        const u64 large[] = {1ULL << 40, 2ULL << 40, 3ULL << 40};
        static const char *const names[] = {"zero", "one", "two"};
        void *memcpy(void *, const void *, unsigned long);
        APART("a") static u64 first(u64 x) { return squares[x]; }
        APART("a") static s64 second(s8 *x) { return x[2] * (s64)large[x[0] & 1]; }
        APART("b") u64 third(u64 x) { return names[x][1] + first(x + 1); }
        u64 entry(u8 *in, u64 size) {
            u32 count = 5;
            memcpy(in, in + size / 2, size / 2);
            __sync_fetch_and_add(&count, 2);
            return first(in[1]) + second((s8 *)in) + third(in[0]) + __builtin_bswap16(count);
        }
    "#;
    let expected = 9 - (2 << 40) + i64::from(b'n') + 4 + 0x700;
    for options in [
        &["-mcpu=v1"][..],
        &["-mcpu=v3", "-g", "-ffunction-sections", "-fdata-sections"],
        &["-mcpu=v4"],
        &["-mcpu=v4", "-O0"],
    ] {
        let options = [options, &["-fno-builtin"]].concat();
        let image = entering(&object(source, &options), "entry");
        let result = run(&image, &[0, 0, 0, 1, 3, 0xff]);
        assert_eq!(result, Ok(expected as u64), "{options:?}");
    }
}

#[test]
fn an_object_that_cannot_run_is_refused_with_the_cause() {
    let trivial = "int f(void) { return 1; }";
    for (source, target, words) in [
        (trivial, "x86_64-linux-gnu", "for x86-64, not for eBPF"),
        (trivial, "i686-linux-gnu", "32-bit"),
        (trivial, "bpfeb", "big-endian"),
        (
            "int n; int f(void) { return n++; }",
            "bpf",
            "writable global variable `n`",
        ),
        (
            "int g(void); int f(void) { return g(); }",
            "bpf",
            "`g`, which it does not define",
        ),
        ("void *f(void) { return f; }", "bpf", "the address of code"),
        ("const char big[1 << 20] = {1};", "bpf", "limit is 524288"),
    ] {
        let refusal = Object::parse(&clang(source, &["-target", target])).unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
}

#[test]
fn an_object_that_is_cut_off_anywhere_is_refused() {
    let whole = shipped::find("filter").unwrap().object;
    for length in 0..whole.len() {
        let message = Object::parse(&whole[..length]).unwrap_err().to_string();
        let words = if length < 4 { "not an ELF" } else { "cut off" };
        assert!(message.contains(words), "{length}: {message}");
    }
}

#[test]
fn the_committed_objects_are_what_clang_makes_of_their_sources() {
    for program in shipped::PROGRAMS {
        let made = clang(program.source, &["-Wall", "-Werror"]);
        let [made, committed] = [&made, program.object].map(|file| Object::parse(file).unwrap());
        let same = made.code() == committed.code() && made.data() == committed.data();
        assert!(same, "{}: run tools/ebpf/programs/build", program.name);
    }
}
