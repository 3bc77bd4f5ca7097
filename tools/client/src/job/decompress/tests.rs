// SPDX-License-Identifier: MIT OR Apache-2.0
//! Batches, which only a device is given, on the CPU's backend.

use std::fs;

use nvme_csd_programs::{Call, Format, ZSTD};

use super::{Boundary, MAX_PLAIN_BYTES, Output, Round};
use crate::io::{Content, Scratch};
use crate::job::Options;
use crate::job::pair::Pair;

fn frame(plain: &[u8]) -> Vec<u8> {
    let mut frame = vec![0; Format::Zstd.bound(plain.len(), 0)];
    let length = ZSTD.run(Call {
        ranges: &mut [&mut plain.to_vec(), &mut frame],
        cparam1: 1 << 8,
        cparam2: 0,
        data: &[],
    });
    frame.truncate(length.unwrap() as usize);
    frame
}

#[test]
fn batches_take_frames_at_any_offset_and_stop_before_one_that_is_too_large() {
    let most = MAX_PLAIN_BYTES;
    let lengths = [0, 1, 2, most, 3, 3_000_001, 2_000_002, 0, 3_000_003];
    let scramble = |i: usize| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 20) as u8;
    let parts = lengths.map(|length| (length..2 * length).map(scramble).collect::<Vec<_>>());
    let fitting: Vec<_> = parts.iter().flat_map(|part| frame(part)).collect();
    let scratch = Scratch::new();
    let all = [fitting.clone(), frame(&vec![0; most + 1])].concat();
    let src = scratch.file("src", &all).name().into();
    let (dst, options) = (scratch.path("dst").into(), Options::default());
    let pair = Pair::open(&src, Some(&dst), Content::Plain, &options).unwrap();
    let written = pair.run(&[], |pipeline, source, sink| {
        let round = Round::at(Boundary::START, source, Output::Sink(sink), Format::Zstd)?;
        let reached = round.batches(pipeline, Boundary::START)?;
        assert_eq!(reached.packed, fitting.len() as u64);
        Ok(reached.plain)
    });
    written.unwrap().publish().unwrap();
    assert!(fs::read(scratch.path("dst")).unwrap() == parts.concat());
}
