// SPDX-License-Identifier: MIT OR Apache-2.0
//! Zstd, lz4, the programs that decode many frames, and their checks.

use nvme_csd_programs::{
    Call, Failure, Format, GUNZIP, GUNZIP_CHECK, LZ4, LZ4_CHECK, Output, Program, Skips, UNLZ4,
    UNLZ4_CHECK, UNZSTD, UNZSTD_CHECK, ZSTD, ZSTD_CHECK,
};

use crate::support::{noise, python, run, text, write};

const WRITERS: [(Format, &Program, &Program); 2] = [
    (Format::Zstd, &ZSTD, &ZSTD_CHECK),
    (Format::Lz4, &LZ4, &LZ4_CHECK),
];
const READERS: [(Format, &Program, &Program); 3] = [
    (Format::Gzip, &GUNZIP, &GUNZIP_CHECK),
    (Format::Zstd, &UNZSTD, &UNZSTD_CHECK),
    (Format::Lz4, &UNLZ4, &UNLZ4_CHECK),
];
/// The examples of `Documentation/format.md`. Files like them exist, so they may never change.
const SAMPLES: [&[u8]; 2] = [include_bytes!("sample.zst"), include_bytes!("sample.lz4")];

/// What the format's stock tool makes of `data`.
fn stock(format: Format, options: &str, data: &[u8]) -> Vec<u8> {
    let script = format!(
        "import subprocess\nemit(subprocess.check_output('{format} -c {options}'.split(), input=data))"
    );
    python(&script, data)
}

fn pair(program: &Program, first: &[u8], second: &[u8], cparams: [u64; 2]) -> Result<u64, Failure> {
    run(
        program,
        &mut [&mut first.to_vec(), &mut second.to_vec()],
        cparams,
        &[],
    )
}

#[test]
fn stock_tools_read_members_of_every_level_and_padding() {
    for (format, compress, check) in WRITERS {
        let (mut packed, mut plain) = (Vec::new(), Vec::new());
        let mut add = |input: Vec<u8>, level: u8, unit: usize| {
            let room = format.bound(input.len(), unit);
            let cparams = [u64::from(level) << 8, unit as u64];
            let (member, _) = write(compress, &input, room, cparams).unwrap();
            assert!(unit == 0 || member.len() % unit == 0);
            let followed = [&member[..], b"more"].concat();
            assert_eq!(
                pair(check, &input, &followed, [0, unit as u64]),
                Ok(member.len() as u64)
            );
            packed.extend(member);
            plain.extend(input);
        };
        format
            .levels()
            .for_each(|level| add(text(9000), level, 512));
        for unit in [0, 1, 4096, 32768, 65536] {
            [0, 1, 2_200_000]
                .into_iter()
                .for_each(|length| add(noise(length), 1, unit));
        }
        assert!(stock(format, "-d", &packed) == plain, "{format}");
    }
}

#[test]
fn the_samples_are_still_read() {
    for (((format, _, check), (_, decode, _)), sample) in
        WRITERS.iter().zip(&READERS[1..]).zip(SAMPLES)
    {
        let plain = b"hello, world\n".to_vec();
        assert_eq!(stock(*format, "-d", sample), plain);
        assert_eq!(write(decode, sample, 13, [0, 0]), Ok((plain, sample.len())));
        assert_eq!(pair(check, b"hello, ", sample, [0, 64]), Ok(64));
        let sizes = format.sizes(sample).unwrap();
        assert_eq!((sizes.member_bytes, sizes.input_bytes), (64, 7));
    }
}

#[test]
fn too_little_room_and_wrong_parameters_are_told_apart() {
    for (format, compress, _) in WRITERS {
        let input = noise(300);
        for room in 0..300 {
            assert_eq!(
                write(compress, &input, room, [0x100, 0]),
                Err(Failure::NoRoom)
            );
        }
        assert_eq!(
            write(compress, &input, 511, [0x100, 512]),
            Err(Failure::NoRoom)
        );
        let too_high = u64::from(format.levels().end() + 1) << 8;
        for cparams in [
            [0, 0],
            [0x101, 0],
            [too_high, 0],
            [0x100, 3],
            [0x100, 1 << 17],
        ] {
            assert_eq!(
                write(compress, &input, 999, cparams),
                Err(Failure::InvalidField)
            );
        }
    }
}

#[test]
fn no_flipped_bit_that_matters_passes_a_members_check() {
    for ((_, compress, check), (_, decode, _)) in WRITERS.iter().zip(&READERS[1..]) {
        let input = text(200);
        let (member, _) = write(compress, &input, 999, [0x100, 256]).unwrap();
        let mut caught = 0;
        for bit in 0..8 * member.len() {
            let mut flipped = member.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            match pair(check, &input, &flipped, [0, 256]) {
                Ok(_) => assert_eq!(write(decode, &flipped, 200, [0, 0]).unwrap().0, input),
                Err(failure) => caught += usize::from(failure == Failure::Difference),
            }
        }
        assert!(caught > 7 * member.len());
    }
}

#[test]
fn decoding_stops_before_the_first_frame_that_is_cut_off_or_does_not_fit() {
    for (format, decode, _) in READERS {
        let input = text(300);
        let frame = stock(format, "", &input);
        let both = frame.repeat(2);
        let expect = |frames: usize, otherwise| match frames {
            0 => Err(otherwise),
            _ => Ok((input.repeat(frames), frames * frame.len())),
        };
        for room in 0..=600 {
            let expected = expect(room / 300, Failure::NoRoom);
            assert_eq!(
                write(decode, &both, room, [0, 0]),
                expected,
                "{format} {room}"
            );
        }
        for cut in 0..=both.len() {
            let expected = expect(cut / frame.len(), Failure::InvalidInput);
            assert_eq!(
                write(decode, &both[..cut], 600, [0, 0]),
                expected,
                "{format} {cut}"
            );
        }
    }
}

#[test]
fn a_decoders_check_wants_exactly_what_it_wrote_and_read() {
    for (format, decode, check) in READERS {
        let plain = [b"abc", &text(300)[..]].concat();
        let packed = [b"x", &stock(format, "", &plain[3..])[..]].concat();
        let cparams = Skips {
            packed: 1,
            plain: 3,
        }
        .cparams();
        let mut room = [b"abc", &[0; 300][..]].concat();
        let ranges = &mut [&mut packed.clone()[..], &mut room];
        let result = run(decode, ranges, cparams, &[]).unwrap();
        let [cparam1, cparam2] = cparams;
        let call = Call {
            ranges,
            cparam1,
            cparam2,
            data: &[],
        };
        assert_eq!(
            decode.output(&call, result),
            Some(Output {
                range: 1,
                bytes: 303
            })
        );
        assert_eq!(room, plain);
        assert_eq!(pair(check, &plain, &packed, cparams), Ok(result));

        room[150] ^= 1;
        for (plain, packed) in [
            (&room[..], &packed[..]),
            (&plain[..302], &packed),
            (&[&plain[..], b"!"].concat(), &packed),
            (&plain, &packed[..packed.len() - 1]),
            (&plain, &[&packed[..], b"!"].concat()),
        ] {
            assert_eq!(
                pair(check, plain, packed, cparams),
                Err(Failure::Difference)
            );
        }
    }
}

#[test]
fn damaged_frames_never_panic_a_decoder() {
    let kinds = [
        (0, ""),
        (1, "--no-check"),
        (2, "-BD -BX"),
        (2, "--no-frame-crc"),
        (2, "-l"),
    ];
    for (reader, options) in kinds {
        let (format, decode, check) = READERS[reader];
        let frame = stock(format, options, &text(300));
        for (position, byte) in
            (0..frame.len()).flat_map(|at| [0, 0x80, 0xff].map(|byte| (at, byte)))
        {
            let mut damaged = frame.clone();
            damaged[position] = byte;
            if let Ok((plain, read)) = write(decode, &damaged, 999, [0, 0]) {
                assert!(pair(check, &plain, &damaged[..read], [0, 0]).is_ok());
            }
        }
    }
}
