// SPDX-License-Identifier: MIT OR Apache-2.0
//! Files that are changed behind a job's back, as a faulty drive would.

use std::os::unix::fs::FileExt;

use super::{expect_copy, verify};
use crate::error::ErrorKind;
use crate::io::{JobFile, Scratch};

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|i| (i * i / 1021 + i) as u8).collect()
}

/// The range that reading back finds fault with after the byte at `position` has changed.
fn complaint(file: &JobFile, position: u64) -> (u64, u64) {
    let size = file.metadata().unwrap().len();
    verify(file, 0..size).unwrap();
    let mut byte = [0];
    file.read(position, &mut byte).unwrap();
    file.inner().write_all_at(&[byte[0] ^ 1], position).unwrap();
    let error = verify(file, 0..size).unwrap_err();
    file.inner().write_all_at(&byte, position).unwrap();
    match error.kind {
        ErrorKind::ReadBack { range } => (range.start, range.end),
        other => panic!("{other}"),
    }
}

#[test]
fn a_changed_byte_is_found_in_a_write_a_rewrite_and_a_gap() {
    let scratch = Scratch::new();
    let file = scratch.file("dst", b"").reading_back(true);
    file.write(0, &pattern(100)).unwrap();
    file.write(100, &pattern(50)).unwrap();
    file.write(0, &[7; 70]).unwrap();
    file.write(70, &[8; 80]).unwrap();
    file.write(5001, &pattern(5_000_000)).unwrap();
    assert_eq!(complaint(&file, 0), (0, 70));
    assert_eq!(complaint(&file, 149), (70, 150));
    assert_eq!(complaint(&file, 150), (150, 5001));
    assert_eq!(complaint(&file, 5_005_000), (5001, 5_005_001));
}

#[test]
fn a_copy_is_compared_with_its_source_and_not_with_what_was_written() {
    let scratch = Scratch::new();
    let (from, to) = (scratch.file("src", b"right"), scratch.file("dst", b""));
    let to = to.reading_back(true);
    for (written, is_right) in [(b"wrong", false), (b"right", true)] {
        to.write(0, written).unwrap();
        expect_copy(&from, &to, 0..5).unwrap();
        assert_eq!(verify(&to, 0..5).is_ok(), is_right);
    }
}
