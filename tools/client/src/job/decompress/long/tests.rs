// SPDX-License-Identifier: MIT OR Apache-2.0
//! Long members, which only a device is given, on the CPU's backend.

use std::fs;

use nvme_csd_programs::{Call, DEFLATE, Format, Framing};

use super::CHECKPOINT_BYTES;
use crate::io::{Content, Scratch};
use crate::job::Options;
use crate::job::decompress::Boundary;
use crate::job::decompress::output::Output;
use crate::job::decompress::stream::Stream;
use crate::job::pair::Pair;

fn member(plain: &[u8]) -> Vec<u8> {
    let mut member = vec![0; Format::Gzip.bound(plain.len(), 0)];
    let length = DEFLATE.run(Call {
        ranges: &mut [&mut plain.to_vec(), &mut member],
        cparam1: Framing::Gzip.cparam1_with_level(1),
        cparam2: 0,
        data: &[],
    });
    member.truncate(length.unwrap() as usize);
    member
}

/// The output of the first member, which starts at byte `offset` of it, and where that member ends.
fn decode(packed: &[u8], offset: u64) -> Result<(Vec<u8>, u64), String> {
    let scratch = Scratch::new();
    let src = scratch.file("src", packed).name().into();
    let (dst, options) = (scratch.path("dst").into(), Options::default());
    let pair = Pair::open(&src, Some(&dst), Content::Plain, &options).unwrap();
    let mut end = Boundary::START;
    end.plain = offset;
    let written = pair.run(&[], |pipeline, source, sink| {
        let stream = Stream::new(source, Format::Gzip, &options);
        end = super::decode(pipeline, &stream, Output::Sink(sink), end)?;
        Ok(end.plain)
    });
    let written = written.map_err(|error| error.kind.to_string())?;
    written.publish().unwrap();
    let mut output = fs::read(scratch.path("dst")).unwrap();
    Ok((output.split_off(offset as usize), end.packed))
}

fn noise(length: usize) -> Vec<u8> {
    let scramble = |i: usize| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 20) as u8;
    (0..length).map(scramble).collect()
}

#[test]
fn a_member_resumes_across_checkpoints_and_changes_of_ratio() {
    let repeated = noise(30_011).repeat(CHECKPOINT_BYTES / 30_011);
    let plain = [repeated, noise(1 << 20)].concat();
    let packed = member(&plain);
    for offset in [0, 4099] {
        let (output, end) = decode(&[&packed[..], b"more"].concat(), offset).unwrap();
        assert!(output == plain && end == packed.len() as u64);
    }
}

#[test]
fn each_kind_of_damage_is_named() {
    let packed = member(&noise(999).repeat(9));
    let flipped = |byte: usize, bits| {
        let mut packed = packed.clone();
        packed[byte] ^= bits;
        packed
    };
    let end = packed.len();
    let reserved_block_type = !packed[24] & 6;
    for (packed, cause) in [
        (flipped(24, reserved_block_type), "data is invalid"),
        (flipped(end - 5, 1), "the CRC-32 does not match"),
        (flipped(end - 1, 1), "the length does not match"),
        (packed[..25].to_vec(), "cut off"),
        (packed[..end - 9].to_vec(), "cut off"),
        (packed[..end - 8].to_vec(), "cut off"),
        (packed[..end - 1].to_vec(), "cut off"),
    ] {
        let error = decode(&packed, 0).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    // The CPU names what is wrong with a header.
    assert_eq!(decode(&flipped(2, 1), 0), Ok((vec![], 0)));
    assert_eq!(decode(&packed[..20], 0), Ok((vec![], 0)));
}
