// SPDX-License-Identifier: MIT OR Apache-2.0
//! Files that are changed behind a job's back, as a faulty drive would.

use std::fs;
use std::os::unix::fs::FileExt;

use nvme_csd_programs::Failure;

use super::{checksum, expect_copy, verify};
use crate::job::destination::Content;
use crate::job::engine::{CpuEngine, Done, Engine, Fault, Faulty, Region, Step};
use crate::job::file::JobFile;
use crate::job::pair::{Pair, Written};
use crate::job::scratch::Scratch;
use crate::job::{ErrorKind, Options};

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

#[test]
fn a_destination_that_differs_replaces_nothing() {
    let scratch = Scratch::new();
    let (src, dst) = (scratch.file("src", b"new"), scratch.file("dst", b"old"));
    let options = Options {
        force: true,
        read_back: true,
        ..Options::default()
    };
    let (src, dst) = (src.name().into(), dst.name().into());
    let pair = Pair::open(&src, Some(&dst), Content::Any, &options).unwrap();
    let written = pair.run(&[], |_, _, sink| {
        sink.write(0, b"new")?;
        sink.file().unwrap().inner().write_all_at(b"\0", 1).unwrap();
        Ok(3)
    });
    let error = written.and_then(Written::publish).unwrap_err();
    assert!(matches!(error.kind, ErrorKind::ReadBack { .. }), "{error}");
    assert_eq!(fs::read(scratch.path("dst")).unwrap(), b"old");
    assert_eq!(scratch.names(), ["dst", "src"]);
}

#[test]
fn a_region_s_checksum_leaves_out_the_bytes_before_it() {
    let bytes = &pattern(70_000);
    let mut engine = CpuEngine::with_buffers(&[bytes.len()]);
    let to = Region::start_of(0, bytes.len());
    engine.run(&[Step::Put { bytes, to }]).unwrap();
    for (offset, length) in [(0, 70_000), (4, 1), (61_440, 8191)] {
        let region = Region {
            offset,
            length,
            ..to
        };
        let expected = crc32c::crc32c(&bytes[offset..][..length]);
        assert_eq!(checksum(&mut engine, region).unwrap(), expected);
    }
}

#[test]
fn a_wrong_checksum_is_blamed_on_the_engine() {
    let mut error = 1;
    let once = |_: &mut CpuEngine, _: Step<'_>, done: &mut Done| {
        done.result ^= std::mem::take(&mut error);
        Ok(())
    };
    let mut engine = Faulty(CpuEngine::with_buffers(&[8]), once);
    let outcome = checksum(&mut engine, Region::start_of(0, 8));
    assert!(matches!(
        outcome,
        Err(Fault::Program(_, Failure::Difference))
    ));
}
