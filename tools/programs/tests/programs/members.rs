// SPDX-License-Identifier: MIT OR Apache-2.0
//! Several members from one run.

use nvme_csd_programs::{
    DEFLATE, DEFLATE_CHECK, Failure, Format, LZ4, LZ4_CHECK, Members, Program, SKIP_INCOMPRESSIBLE,
    ZSTD, ZSTD_CHECK, member,
};

use crate::support::{noise, pack, python, run, text};

const EACH: usize = 64 << 10;
const PADDED: Members = Members {
    pad_unit: 512,
    input_bytes: 0,
};
const SEVERAL: Members = Members {
    input_bytes: EACH as u32,
    ..PADDED
};
/// With the low byte of CPARAM1.
const WRITERS: [(Format, &Program, &Program, u64); 3] = [
    (Format::Gzip, &DEFLATE, &DEFLATE_CHECK, 2),
    (Format::Zstd, &ZSTD, &ZSTD_CHECK, 0),
    (Format::Lz4, &LZ4, &LZ4_CHECK, 0),
];

#[test]
fn one_run_writes_what_a_run_for_each_member_does() {
    let data = [text(EACH), noise(EACH), text(EACH + 1)].concat();
    for (format, program, check, low) in WRITERS {
        let cparam1 = low | 1 << 8 | SKIP_INCOMPRESSIBLE;
        for length in [1, EACH, 3 * EACH, 3 * EACH + 1] {
            let input = &data[..length];
            let one = |piece| pack(program, [cparam1, PADDED.cparam2()], piece, 2 * EACH).unwrap();
            let expected: Vec<_> = input.chunks(EACH).flat_map(one).collect();
            let all = |room| pack(program, [cparam1, SEVERAL.cparam2()], input, room);
            assert!(all(4 * format.bound(EACH, 512)).unwrap() == expected);
            assert_eq!(all(expected.len() - 1), Err(Failure::NoRoom));

            let script = format!(
                "import subprocess\nemit(subprocess.check_output(['{format}', '-dc'], input=data))"
            );
            assert!(python(&script, &expected) == input);

            let verdict = |members: Members, packed: &[u8]| {
                let ranges = &mut [&mut input.to_vec()[..], &mut packed.to_vec()];
                run(check, ranges, [low, members.cparam2()], &[])
            };
            assert_eq!(verdict(SEVERAL, &expected), Ok(expected.len() as u64));
            assert_eq!(verdict(PADDED, &expected).is_ok(), length <= EACH);
            let mut damaged = expected.clone();
            *damaged.last_mut().unwrap() ^= 1;
            for packed in [&damaged[..], &expected[..expected.len() - 512]] {
                assert_eq!(verdict(SEVERAL, packed), Err(Failure::Difference));
            }
        }
    }
}

#[test]
fn small_members_and_members_of_another_framing_are_refused() {
    let refused = |program, cparam1, input_bytes| {
        let members = Members {
            pad_unit: 0,
            input_bytes,
        };
        pack(program, [cparam1, members.cparam2()], b"data", 4096) == Err(Failure::InvalidField)
    };
    for (_, program, check, low) in WRITERS {
        for (bytes, is_refused) in [(1, true), (0xffff, true), (1 << 16, false), (!0, false)] {
            assert_eq!(refused(program, low | 1 << 8, bytes), is_refused);
            assert_eq!(refused(check, low, bytes), is_refused);
        }
    }
    assert!(refused(&DEFLATE, 0x100, 1 << 16) && refused(&DEFLATE, 0x101, 1 << 16));
}

#[test]
fn trailers_give_the_crc_of_all_that_their_members_hold() {
    let script = "import struct\n\
                  for part in data[:7], b'', data[7:], data: emit(struct.pack('<II', zlib.crc32(part), len(part)))";
    let output = python(script, &noise(100_000));
    let (whole, parts) = output.as_chunks::<8>().0.split_last().unwrap();
    assert_eq!(member::joint_crc(parts).to_le_bytes(), whole[..4]);
}
