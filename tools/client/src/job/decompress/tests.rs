// SPDX-License-Identifier: MIT OR Apache-2.0
//! Batches, which only a device is given, on the CPU's engine.

use std::fs;

use nvme_csd_programs::{Call, Format, ZSTD};

use super::{Boundary, MAX_PLAIN_BYTES, Stretch, batches};
use crate::job::Options;
use crate::job::destination::Content;
use crate::job::pair::Pair;
use crate::job::scratch::Scratch;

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
    let lengths = [
        0,
        1,
        2,
        MAX_PLAIN_BYTES,
        3,
        3_000_001,
        2_000_002,
        0,
        3_000_003,
    ];
    let scramble = |i: usize| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 20) as u8;
    let parts = lengths.map(|length| (length..2 * length).map(scramble).collect::<Vec<_>>());
    let fitting: Vec<_> = parts.iter().flat_map(|part| frame(part)).collect();
    let scratch = Scratch::new();
    scratch.file(
        "src",
        &[fitting.clone(), frame(&vec![0; MAX_PLAIN_BYTES + 1])].concat(),
    );

    let (src, dst, options) = (
        scratch.path("src").into(),
        scratch.path("dst").into(),
        Options::default(),
    );
    let pair = Pair::open(&src, Some(&dst), Content::Plain, &options).unwrap();
    let written = pair.run(&[], |lanes, source, sink| {
        let stretch = Stretch {
            source,
            end: source.size(),
            sink,
            format: Format::Zstd,
            max_units: u64::MAX,
        };
        let start = Boundary {
            packed: 0,
            plain: 0,
            member_due: true,
        };
        let reached = batches::decode(lanes, &stretch, start)?;
        assert_eq!(reached.packed, fitting.len() as u64);
        Ok(reached.plain)
    });
    written.unwrap().publish().unwrap();
    assert!(fs::read(scratch.path("dst")).unwrap() == parts.concat());
}
