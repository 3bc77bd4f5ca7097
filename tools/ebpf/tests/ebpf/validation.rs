// SPDX-License-Identifier: MIT OR Apache-2.0
//! Code that must be refused before it runs.

use nvme_csd_ebpf::{Image, MAX_DATA_BYTES, MAX_INSTRUCTIONS, Refusal};

use crate::support::{EXIT, Fields, assemble, image, run};

#[test]
fn a_bad_instruction_is_named_with_its_cause() {
    let filler = (0, 0, 0, 0, 0);
    let cases: &[(&[Fields], &str)] = &[
        (&[(0xff, 0, 0, 0, 0)], "is not an instruction"),
        (&[filler], "is not an instruction"),
        (&[(0x07, 0, 1, 0, 0)], "is not an instruction"),
        (&[(0x0f, 0, 1, 0, 1)], "is not an instruction"),
        (&[(0x95, 0, 0, 0, 1)], "is not an instruction"),
        (&[(0x99, 0, 1, 0, 0)], "is not an instruction"),
        (&[(0xbc, 0, 1, 32, 0)], "is not an instruction"),
        (&[(0xd3, 1, 1, 0, 0)], "is not an instruction"),
        (&[(0xdb, 1, 1, 0, 0xe0)], "is not an instruction"),
        (&[(0xb7, 11, 0, 0, 0)], "names a register"),
        (&[(0x07, 10, 0, 0, 8)], "writes to r10"),
        (&[(0x79, 10, 1, 0, 0)], "writes to r10"),
        (&[(0x18, 10, 0, 0, 0), filler], "writes to r10"),
        (&[(0xdb, 1, 10, 0, 1)], "writes to r10"),
        (&[(0x79, 0, 10, -7, 0)], "reaches outside"),
        (&[(0x72, 10, 0, -513, 0)], "reaches outside"),
        (&[(0x05, 0, 0, 1, 0)], "jumps out"),
        (&[(0x15, 0, 0, -3, 0)], "jumps out"),
        (&[(0x85, 0, 1, 0, i32::MIN)], "jumps out"),
        (&[(5, 0, 0, 1, 0), (0x18, 0, 0, 0, 0), filler], "jumps into"),
        (&[(0x18, 0, 0, 0, 0)], "lacks its second half"),
        (&[(0x18, 0, 1, 0, 0), filler], "refers to a map"),
        (&[(0x8d, 1, 0, 0, 0)], "calls through a pointer"),
        (&[(0x85, 0, 0, 0, 0)], "calls helper 0, which does not"),
        (&[(0x85, 0, 0, 0, 19)], "calls helper 19, which does not"),
    ];
    for &(bad, words) in cases {
        let code = assemble(&[&[EXIT], bad, &[EXIT]].concat());
        let message = Image::from_code(&code).unwrap_err().to_string();
        let expected = format!("instruction 1 {words}");
        assert!(message.starts_with(&expected), "{bad:x?}: {message}");
    }
}

#[test]
fn control_cannot_run_off_the_end() {
    for last in [(0xb7, 0, 0, 0, 0), (0x15, 0, 0, -1, 0), (0x85, 0, 1, 0, -1)] {
        let refusal = Image::from_code(&assemble(&[last])).unwrap_err();
        assert!(refusal.to_string().contains("is the last"), "{refusal}");
    }
    assert_eq!(Image::from_code(&[]), Err(Refusal::CodeLength(0)));
}

#[test]
fn the_limits_on_size_are_exact() {
    let with =
        |instructions, data| Image::new(&assemble(&vec![EXIT; instructions]), &vec![1; data], 0);
    let largest = with(MAX_INSTRUCTIONS, MAX_DATA_BYTES).unwrap();
    assert_eq!(Image::parse(&largest.to_bytes()), Ok(largest));
    assert_eq!(with(MAX_INSTRUCTIONS + 1, 0).unwrap_err().status(), 0x19b);
    assert_eq!(with(1, MAX_DATA_BYTES + 1).unwrap_err().status(), 0x19b);
}

/// RFC 9669, sections 4.1 and 4.3, where the conformance cases leave gaps.
#[test]
fn the_corners_of_division_and_the_long_jump_are_as_the_rfc_says() {
    let min = [(0x18, 0, 0, 0, 0), (0, 0, 0, 0, i32::MIN)];
    let seven = [(0xb7, 0, 0, 0, -7), (0xb7, 1, 0, 0, -1)];
    let cases: [(&[Fields], Fields, u64); 7] = [
        (&min, (0x37, 0, 0, 1, -1), 1 << 63),
        (&min, (0x97, 0, 0, 1, -1), 0),
        (&seven, (0x3f, 0, 1, 1, 0), 7),
        (&seven, (0x3c, 0, 1, 1, 0), 7),
        (&seven, (0x94, 0, 0, 0, 0), 0xffff_fff9),
        (&seven, (0x97, 0, 0, 1, 4), -3_i64 as u64),
        (&[(0x06, 0, 0, 0, 1), EXIT], (0xb7, 0, 0, 0, 5), 5),
    ];
    for (before, last, expected) in cases {
        let code = [before, &[last, EXIT]].concat();
        assert_eq!(run(&image(&code), &[]), Ok(expected), "{code:x?}");
    }
}
