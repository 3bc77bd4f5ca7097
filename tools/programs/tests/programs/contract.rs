// SPDX-License-Identifier: MIT OR Apache-2.0
//! Identifiers, parameters, results and statuses.

use nvme_csd_programs::{
    CRC32, Call, DEFLATE, DEFLATE_CHECK, Failure, Framing, INFLATE, Output, PROGRAMS, Program,
};

use crate::support::{FRAMINGS, deflate, inflate, lengths, noise, python, run, text, wbits};

#[test]
fn the_manual_lists_every_program_and_status() {
    let manual = include_str!("../../../../Documentation/programs.md");
    for Program { id, name, .. } in PROGRAMS {
        assert!(
            manual.contains(&format!("| {name} | `{id:#018x}` |")),
            "{name}"
        );
    }
    for (failure, meaning) in [
        (Failure::InvalidField, "Invalid Field"),
        (Failure::NoRoom, "The output does not fit"),
        (Failure::InvalidInput, "The input is not valid"),
        (Failure::Difference, "A check found a difference"),
    ] {
        let [sct, sc] = failure.status().to_be_bytes();
        assert!(manual.contains(&format!("| {sct:x}h | {sc:02x}h | {meaning}")));
        assert_eq!(Failure::from_status(failure.status()), Some(failure));
    }
}

#[test]
fn python_decodes_every_framing_and_level() {
    let input = [text(70_000), noise(70_000)].concat();
    for framing in FRAMINGS {
        let streams: Vec<_> = (1..=9)
            .flat_map(|level| deflate(framing, level, 0, &input))
            .collect();
        let script = format!(
            "while data:\n d = zlib.decompressobj({})\n emit(d.decompress(data))\n \
             assert d.eof\n data = d.unused_data",
            wbits(framing)
        );
        assert!(python(&script, &streams) == input.repeat(9), "{framing:?}");
    }
}

#[test]
fn the_level_reaches_the_compressor() {
    let size = |level| deflate(Framing::Raw, level, 0, &text(100_000)).len();
    assert!(size(1) > size(6) && size(6) > size(9));
}

#[test]
fn inflate_decodes_pythons_streams_and_ignores_what_follows() {
    let input = text(100_000);
    for framing in FRAMINGS {
        let packed = python(
            &format!("emit(zlib.compress(data, 9, {}))", wbits(framing)),
            &input,
        );
        let padded = [&packed[..], &noise(512)].concat();
        assert!(inflate(framing, &padded, input.len()) == Ok((input.clone(), packed.len())));
    }
}

#[test]
fn inflate_tells_too_little_room_from_a_cut_off_stream() {
    for input in [text(700), noise(700)] {
        for framing in FRAMINGS {
            let packed = deflate(framing, 6, 0, &input);
            for room in 0..input.len() {
                assert_eq!(inflate(framing, &packed, room), Err(Failure::NoRoom));
            }
            for cut in 0..packed.len() {
                let result = inflate(framing, &packed[..cut], input.len());
                assert_eq!(result, Err(Failure::InvalidInput), "{framing:?} {cut}");
            }
        }
    }
}

#[test]
fn inflate_refuses_a_wrong_checksum() {
    for (framing, from_end) in [(Framing::Zlib, 1), (Framing::Gzip, 1), (Framing::Gzip, 8)] {
        let mut packed = deflate(framing, 6, 0, &text(700));
        *packed.iter_mut().nth_back(from_end - 1).unwrap() ^= 1;
        assert_eq!(inflate(framing, &packed, 700), Err(Failure::InvalidInput));
    }
}

#[test]
fn deflate_is_whole_or_does_not_fit_and_stays_within_the_exact_lengths() {
    for mut input in [text(604), noise(604)] {
        for (framing, unit) in [(Framing::Raw, 0), (Framing::Zlib, 0), (Framing::Gzip, 64)] {
            let whole = deflate(framing, 6, unit, &input[..601]);
            for room in 0..whole.len() + 32 {
                let mut output = [0xa5; 1024];
                let cparams = [framing.cparam1_with_level(6), unit];
                let exact = lengths(&[601, room as u32]);
                match run(&DEFLATE, &mut [&mut input, &mut output], cparams, &exact) {
                    Ok(written) => assert_eq!(output[..written as usize], whole),
                    Err(failure) => assert!(failure == Failure::NoRoom && room < whole.len()),
                }
                assert!(output[room..].iter().all(|&byte| byte == 0xa5));
            }
        }
    }
}

#[test]
fn crc32_gives_the_standard_check_value_in_one_run_or_two() {
    let crc = |before, bytes: &[u8], exact: &[u8]| {
        run(&CRC32, &mut [&mut bytes.to_vec()], [before, 0], exact).unwrap()
    };
    assert_eq!(crc(0, b"123456789", &[]), 0xcbf4_3926);
    assert_eq!(
        crc(crc(0, b"1234", &[]), b"56789xyz", &lengths(&[5])),
        0xcbf4_3926
    );
    assert_eq!(crc(7, b"1234", &lengths(&[0])), 7);
}

#[test]
fn wrong_parameters_are_invalid_fields() {
    let refused = |program: &Program, ranges, cparams, exact: &[u8]| {
        let mut memory = vec![[0; 64]; ranges];
        let mut ranges: Vec<_> = memory.iter_mut().map(|range| &mut range[..]).collect();
        run(program, &mut ranges, cparams, exact) == Err(Failure::InvalidField)
    };
    for (program, ranges, cparam1) in [
        (&DEFLATE, 2, 0x602),
        (&INFLATE, 2, 2),
        (&DEFLATE_CHECK, 2, 2),
        (&CRC32, 1, 0),
    ] {
        let exact = |length, count| lengths(&vec![length; count]);
        assert!(!refused(program, ranges, [cparam1, 0], &exact(64, ranges)));
        assert!(refused(program, ranges, [cparam1, 0], &exact(65, ranges)));
        assert!(refused(
            program,
            ranges,
            [cparam1, 0],
            &exact(64, ranges + 1)
        ));
        assert!(refused(program, ranges, [cparam1, 0], &[0; 3]));
        assert!(refused(program, ranges - 1, [cparam1, 0], &[]));
        assert!(refused(program, ranges + 1, [cparam1, 0], &[]));
        assert!(refused(program, ranges, [cparam1 | 1 << 32, 0], &[]));
        assert!(refused(program, ranges, [cparam1, 3], &[]));
        assert!(refused(program, ranges, [cparam1, 1 << 17], &[]));
    }
    for cparams in [
        [0x002, 0],
        [0xa02, 0],
        [0x603, 0],
        [0x2_0602, 0],
        [0x601, 512],
    ] {
        assert!(refused(&DEFLATE, 2, cparams, &[]), "{cparams:x?}");
    }
    assert!(refused(&INFLATE, 2, [0x602, 0], &[]));
    assert!(refused(&INFLATE, 2, [2, 512], &[]));
    assert!(refused(&DEFLATE_CHECK, 2, [0x602, 0], &[]));
}

#[test]
fn output_names_only_bytes_that_were_written() {
    let call = Call {
        ranges: &mut [&mut [0; 64], &mut [0; 64]],
        cparam1: 0,
        cparam2: 0,
        data: &[],
    };
    let in_range_2 = |bytes| Some(Output { range: 1, bytes });
    assert_eq!(DEFLATE.output(&call, 40), in_range_2(40));
    assert_eq!(INFLATE.output(&call, 9 << 32 | 50), in_range_2(50));
    assert_eq!(INFLATE.output(&call, 9 << 32), None);
    assert_eq!(DEFLATE_CHECK.output(&call, 40), None);
    assert_eq!(CRC32.output(&call, 40), None);
}
