// SPDX-License-Identifier: MIT OR Apache-2.0
//! Deflate-join, with Python's zlib as the reader.

use nvme_csd_programs::member::{self, Wrapping};
use nvme_csd_programs::{CRC32, DEFLATE, DEFLATE_JOIN, ENDS_STREAM, Failure, Framing, Members};

use crate::support::{deflate, noise, pack, python, run, text};

const DECODE: &str = "d = zlib.decompressobj(-15)\nemit(d.decompress(data))\n\
                      assert d.eof and not d.unused_data";

fn crc(before: u64, bytes: &[u8]) -> u64 {
    run(&CRC32, &mut [&mut bytes.to_vec()], [before, 0], &[]).unwrap()
}

/// Joins `members` in a range with `spare` more bytes, and checks both CRCs.
fn join(
    input: &[u8],
    (members, spare): (&[u8], usize),
    header: &[u8],
    cparams: [u64; 2],
) -> Result<Vec<u8>, Failure> {
    let mut packed = [members, &vec![0xa5; spare]].concat();
    let ranges = &mut [&mut input.to_vec()[..], &mut packed, &mut header.to_vec()];
    let result = run(&DEFLATE_JOIN, ranges, cparams, &[])?;
    let length = result as u32 as usize;
    assert_eq!(result >> 32, crc(0, input));
    assert_eq!(crc(result >> 32, &packed[..length + 4]), 0x2144_df1c);
    Ok(packed[..length].to_vec())
}

#[test]
fn parts_of_every_length_end_on_the_unit_and_make_one_stream() {
    let (mut stream, mut all) = (Vec::new(), Vec::new());
    let short = (0..300).map(|length| (text(length), 6, 64));
    let long = [0, 1, 4096, 65_536].into_iter().flat_map(|unit| {
        [1, 9].map(|level| {
            (
                [text(90_000), noise(9000), text(unit + 70_000)].concat(),
                level,
                unit,
            )
        })
    });
    for (input, level, unit) in short.chain(long).chain([(noise(70_000), 6, 512)]) {
        let member = deflate(Framing::Gzip, level, unit as u64, &input);
        let part = join(&input, (&member, unit), &[], [0, unit as u64]).unwrap();
        assert_eq!(part.len() % unit.max(1), 0);
        assert!(part.len() <= member.len());
        stream.extend(part);
        all.extend(input);
    }
    let last = deflate(Framing::Gzip, 6, 0, b"end");
    stream.extend(join(b"end", (&last, 0), &[], [ENDS_STREAM, 0]).unwrap());
    assert!(python(DECODE, &stream) == [&all[..], b"end"].concat());
}

#[test]
fn several_members_are_joined_as_separate_runs_would_join_them() {
    let input = [text(100_000), noise(100_000)].concat();
    let members = Members {
        pad_unit: 512,
        input_bytes: 65_536,
    };
    let cparams = [Framing::Gzip.cparam1_with_level(6), members.cparam2()];
    let packed = pack(&DEFLATE, cparams, &input, 300_000).unwrap();
    // The longer headers move some streams forward, and then all.
    for header in [0, 10, 500, 600, 5000].map(noise) {
        let joined = join(&input, (&packed, 6000), &header, [ENDS_STREAM, cparams[1]]).unwrap();
        let one_by_one = input.chunks(65_536).enumerate().flat_map(|(index, input)| {
            let member = deflate(Framing::Gzip, 6, 512, input);
            let header = if index == 0 { &header[..] } else { &[] };
            join(input, (&member, 6000), header, [u64::from(index == 3), 512]).unwrap()
        });
        assert!(joined == Vec::from_iter(one_by_one));
        assert!(python(DECODE, joined.strip_prefix(&header[..]).unwrap()) == input);
    }
}

#[test]
fn another_compressor_s_empty_last_block_is_found() {
    let input = text(1000);
    let script = "c = zlib.compressobj(6, 8, -15)\n\
                  emit(c.compress(data) + c.flush(zlib.Z_PARTIAL_FLUSH) + c.flush())";
    let stream = python(script, &input);
    let wrapping = Wrapping::new(input.len(), crc(0, &input) as u32, stream.len(), 0, 0);
    let member = [&wrapping.header, &stream[..], &wrapping.after].concat();
    let parts = [0, ENDS_STREAM].map(|flags| join(&input, (&member, 0), &[], [flags, 0]).unwrap());
    assert!(python(DECODE, &parts.concat()) == input.repeat(2));
}

#[test]
fn it_refuses_what_deflate_check_refuses_and_a_part_that_does_not_fit() {
    let input = text(300);
    let member = deflate(Framing::Gzip, 6, 64, &input);
    for bit in 0..8 * member.len() {
        let mut damaged = member.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let checked = crate::support::check(Framing::Gzip, 64, &input, &damaged);
        let joined = join(&input, (&damaged, 0), &[], [0, 64]);
        assert_eq!(joined.err(), checked.err(), "bit {bit}");
    }
    let with_header = |spare| join(&input, (&member, spare), &[0; 200], [0, 64]).err();
    assert_eq!(with_header(0), Some(Failure::NoRoom));
    assert_eq!(
        with_header(member::bound(300, 64) + 200 - member.len()),
        None
    );
}
