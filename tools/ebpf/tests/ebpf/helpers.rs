// SPDX-License-Identifier: MIT OR Apache-2.0
//! The helpers, called from C through the shipped header.

use std::sync::LazyLock;

use nvme_csd_ebpf::{Fault, FaultKind, HEAP_BYTES, Object};
use sha2::{Digest, Sha256};

use crate::support::{entering, object, run_with};

static OBJECT: LazyLock<Object> = LazyLock::new(|| {
    let source = r#"
        #define PUT(value) ({ u64 word = (value); csd_output(&word, 8); })
        void logs(u64 *x, u64 size) { for (; size; size -= 8) PUT(csd_log2(*x++)); }
        void describe(void) {
            for (int n = 0; n < 4; n++) { PUT(!!csd_range(n)); PUT(csd_range_size(n)); }
            PUT(csd_parameters_size());
        }
        void heap(u64 *sizes, u64 size) {
            u8 *first = csd_alloc(1);
            for (; size; size -= 8) { u8 *p = csd_alloc(*sizes++); PUT(p ? p - first : -1); }
        }
        void search(u8 *s, u64 n) {
            PUT(csd_find(s, n, "bc", 2)); PUT(csd_find(s, n, "cc", 2)); PUT(csd_find(s, n, 0, 0));
            PUT(csd_find_byte(s, n, 'c')); PUT(csd_find_last_byte(s, n, 'c'));
            PUT(csd_find_byte(s, n, 'x')); PUT(csd_find_last_byte(s, n, 'x'));
            PUT(csd_memcmp(s, s + 3, 3)); PUT(csd_memcmp(s, "abd", 3)); PUT(csd_memcmp(s, "aa", 2));
        }
        void move(u8 *s, u64 n) { csd_memset(csd_memmove(s + 1, s, n - 1), 'x', 1); csd_output(s, n); }
        void sums(u8 *s, u64 n) {
            struct csd_sha256 sha;
            u64 fletcher[4];
            PUT(csd_crc32(csd_crc32(0, s, 4), s + 4, n - 4));
            PUT(csd_crc32c(csd_crc32c(0, s, 4), s + 4, n - 4));
            csd_fletcher4(fletcher, "\0\0\0\1\0\0\0\2", 8, 1);
            csd_output(fletcher, 32);
            csd_sha256(&sha, s, 4, CSD_SHA256_FIRST);
            csd_sha256(&sha, s + 4, n - 4, CSD_SHA256_LAST);
            csd_output(sha.digest, 32);
        }
        void numbers(void) {
            csd_print_s64(-(1ULL << 63)); csd_print(" "); csd_print_u64(-1); csd_print(" ");
            csd_print_fixed(0x2ffffffffULL, 3); csd_print(" "); csd_print_fixed(1 << 26, 4);
        }
        void stray_output(u8 *s, u64 n) { csd_output(s, -1); }
        void stray_move(u8 *s, u64 n) { csd_memmove(s + 1, s, n); }
        void stray_set(u8 *s, u64 n) { csd_memset(s, 0, n + 1); }
        void stray_find(u8 *s, u64 n) { csd_find(s, n, s + 1, n); }
        void stray_crc(u8 *s, u64 n) { csd_crc32c(0, s - 1, n); }
        void stray_sha(u8 *s, u64 n) { csd_sha256((void *)s, s, n, 3); }
        void odd_fletcher(u8 *s, u64 n) { u64 sums[4]; csd_fletcher4(sums, s, 3, 0); }
        void flood(u8 *s, u64 n) { for (;;) csd_output(s, n); }
        void give_up(u8 *s, u64 n) { csd_fail_with(s, n); }
    "#;
    object(source, &[])
});

const ROOM: usize = 4096;

fn call(function: &str, input: &[u8]) -> Result<Vec<u8>, Fault> {
    let mut ranges = [input.to_vec(), vec![0; ROOM]];
    run_with(&entering(&OBJECT, function), &mut ranges, &[])?;
    let [_, output] = ranges;
    Ok(output)
}

fn words(function: &str, input: &[u8]) -> Vec<i64> {
    let output = call(function, input).unwrap();
    Vec::from_iter(output.as_chunks().0.iter().copied().map(i64::from_le_bytes))
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn log2_is_just_below_the_true_value_and_exact_for_powers_of_two() {
    let around = |bit: u32| {
        [
            1 << bit,
            (1 << bit) + 1,
            u64::MAX >> bit,
            0xb504_f333_f9de_6484 >> bit,
        ]
    };
    let inputs: Vec<u64> = (0..64).flat_map(around).collect();
    for (&x, log) in inputs.iter().zip(words("logs", &bytes(&inputs))) {
        let shortfall = (x as f64).log2() * 2_f64.powi(32) - log as f64;
        assert!((-0.001..2.0).contains(&shortfall), "{x}: {shortfall}");
        assert!(!x.is_power_of_two() || shortfall == 0.0, "{x}");
    }
    assert_eq!(words("logs", &bytes(&[0, 2]))[..2], [0, 1 << 32]);
}

#[test]
fn a_program_can_ask_for_its_ranges() {
    let expected = [0, 0, 1, 3, 1, ROOM as i64, 0, 0, 0];
    assert_eq!(words("describe", b"abc")[..9], expected);
}

#[test]
fn the_heap_gives_aligned_memory_until_it_is_used_up() {
    let sizes = [
        3,
        u64::MAX,
        HEAP_BYTES as u64 - 15,
        HEAP_BYTES as u64 - 16,
        1,
    ];
    assert_eq!(words("heap", &bytes(&sizes))[..5], [8, -1, -1, 16, -1]);
}

#[test]
fn bytes_are_searched_compared_and_moved() {
    let expected = [1, -1, 0, 2, 5, -1, -1, 0, -1, 1];
    assert_eq!(words("search", b"abcabc")[..10], expected);
    assert!(call("move", b"abcdef").unwrap().starts_with(b"axbcde\0"));
}

#[test]
fn the_checksums_have_their_published_check_values() {
    let expected = [0xcbf4_3926, 0xe306_9283, 3, 4, 5, 6];
    assert_eq!(words("sums", b"123456789")[..6], expected);
    let digest = &call("sums", b"123456789").unwrap()[48..80];
    assert_eq!(digest, &Sha256::digest(b"123456789")[..]);
}

#[test]
fn numbers_are_printed_in_full_and_rounded() {
    let expected = b"-9223372036854775808 18446744073709551615 3.000 0.0156\0";
    assert!(call("numbers", b"").unwrap().starts_with(expected));
}

#[test]
fn a_helper_checks_its_arguments_as_an_instruction_would() {
    for (function, kind) in [
        ("stray_output", FaultKind::Read),
        ("stray_move", FaultKind::Write),
        ("stray_set", FaultKind::Write),
        ("stray_find", FaultKind::Read),
        ("stray_crc", FaultKind::Read),
        ("stray_sha", FaultKind::Write),
        ("odd_fletcher", FaultKind::Argument),
        ("flood", FaultKind::NoRoom),
    ] {
        let fault = call(function, b"abcde").unwrap_err();
        let found = (fault.kind, OBJECT.function_at(fault.instruction));
        assert_eq!(found, (kind, Some(function)));
    }
}

#[test]
fn a_programs_last_words_cannot_control_a_terminal() {
    let fault = call("give_up", b"no\x1b[2J\n").unwrap_err();
    assert_eq!((fault.kind, &*fault.detail), (FaultKind::Failed, "no [2J "));
}
