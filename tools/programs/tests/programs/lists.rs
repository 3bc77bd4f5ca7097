// SPDX-License-Identifier: MIT OR Apache-2.0
//! The programs whose parameter block lists their work: sequence, compress-batch and its check.

use nvme_csd_programs::Failure::{Difference, InvalidField, NoRoom};
use nvme_csd_programs::batch::{self, GZIP, LZ4, ZLIB, ZSTD};
use nvme_csd_programs::sequence::{Entry, Expect, Operand, WRITE};
use nvme_csd_programs::{
    self as programs, COMPRESS_BATCH, COMPRESS_BATCH_CHECK, CRC32C, FLETCHER4, Failure, SEQUENCE,
};
use proptest::collection::vec;
use proptest::prelude::{any, proptest};

use crate::support::{lengths, noise, pack, run, text};

fn entry(program: u64, expect: Expect, operands: &[(u32, u32)], data: &[u8]) -> Vec<u8> {
    let operand = |&(offset, length)| Operand {
        range: 0,
        offset,
        length,
    };
    let entry = Entry {
        program,
        cparams: [0, 0],
        expect,
        operands: operands.iter().map(operand).collect(),
        data,
    };
    entry.to_bytes()
}

fn sequence(memory: &mut [u8], entries: &[Vec<u8>]) -> Result<u64, Failure> {
    let data = [lengths(&[memory.len() as u32]), entries.concat()].concat();
    run(&SEQUENCE, &mut [memory], [0, 0], &data)
}

#[test]
fn a_sequence_has_the_layout_of_the_manual() {
    // A write of `123456789` and two zeros at offset 1, and crc32c on those nine bytes.
    let mut write = lengths(&[0, 0, 0, 0, 0, 0, 0, 1, 9, 0, 1, 11]);
    write.extend(b"123456789\0\0\0");
    let crc = lengths(&[5, 0x0243_5344, 0, 0, 0, 0, 0, 1, 0, 0, 1, 9]);
    let mut memory = [b'.'; 14];
    assert_eq!(
        sequence(&mut memory, &[write, crc.clone()]),
        Ok(0xe306_9283)
    );
    let data = [lengths(&[14]), crc].concat();
    assert_eq!(
        run(&SEQUENCE, &mut [&mut memory], [1, 0], &data),
        Ok(0x1cf9_6d7c_e306_9283)
    );
    assert_eq!(&memory, b".123456789\0\0..");
}

#[test]
fn a_sequence_stops_at_the_first_entry_that_fails() {
    let crc = |expect, length| entry(CRC32C.id, expect, &[(0, length)], b"");
    let mark = |at| entry(WRITE, Expect::Zero, &[(at, 1)], b"x");
    let sums = |to| entry(FLETCHER4.id, Expect::Zero, &[(0, 8), to], b"");
    for (middle, failure) in [
        (vec![crc(Expect::Zero, 4)], Difference),
        (
            vec![crc(Expect::Anything, 4), crc(Expect::Previous, 5)],
            Difference,
        ),
        (vec![sums((8, 31))], NoRoom),
        (vec![sums((4, 32))], InvalidField),
        (vec![crc(Expect::Anything, 65)], InvalidField),
        (
            vec![entry(WRITE, Expect::Zero, &[(0, 1)], b"xx")],
            InvalidField,
        ),
        (
            vec![entry(SEQUENCE.id, Expect::Zero, &[], &mark(0))],
            InvalidField,
        ),
        (vec![entry(1, Expect::Zero, &[], b"")], InvalidField),
    ] {
        let (mut memory, entries) = ([1; 64], [vec![mark(62)], middle, vec![mark(63)]].concat());
        assert_eq!(sequence(&mut memory, &entries), Err(failure));
        assert_eq!(memory[62..], [b'x', 1]);
    }
    assert_eq!(sequence(&mut [1], &vec![mark(0); 16]), Ok(0));
    assert_eq!(sequence(&mut [1], &vec![mark(0); 17]), Err(InvalidField));
}

/// The input, the output's room, and the parameter block for these records and their rooms.
fn batch_of(records: &[(Vec<u8>, usize)]) -> [Vec<u8>; 3] {
    let (mut input, mut room, mut list) = (Vec::new(), 0, Vec::new());
    for (record, its_room) in records {
        input.extend(record);
        input.resize(input.len().next_multiple_of(4), 7);
        room += 12 + its_room.next_multiple_of(4);
        list.extend([record.len() as u32, *its_room as u32]);
    }
    let data = lengths(&[&[input.len() as u32, room as u32], &list[..]].concat());
    [input, vec![0xa5; room], data]
}

#[test]
fn each_record_of_a_batch_gets_the_stream_that_it_would_get_alone() {
    let records = [
        (text(5001), 5001),
        (noise(999), 900),
        (Vec::new(), 99),
        (text(70_002), 70_000),
    ];
    for (format, alone, framing) in [
        (ZLIB, &programs::DEFLATE, 1),
        (GZIP, &programs::DEFLATE, 2),
        (ZSTD, &programs::ZSTD, 0),
        (LZ4, &programs::LZ4, 0),
    ] {
        let (mut headers, mut streams) = (Vec::new(), Vec::new());
        for (record, room) in &records {
            let stream = pack(alone, [framing | 0x300, 0], record, *room).unwrap_or_default();
            assert_eq!(stream.is_empty(), *room == 900);
            let crcs = [record, &stream].map(|it| crc32c::crc32c(it));
            headers.extend(lengths(&[stream.len() as u32, crcs[0], crcs[1]]));
            streams.extend(stream);
            streams.resize(streams.len().next_multiple_of(4), 0);
        }
        let expected = [headers, streams].concat();
        let [mut input, mut output, data] = batch_of(&records);
        for (program, level) in [(&COMPRESS_BATCH, 0x300), (&COMPRESS_BATCH_CHECK, 0)] {
            let ranges = &mut [&mut input[..], &mut output];
            let result = run(program, ranges, [format | level, 0], &data);
            assert_eq!(result, Ok(expected.len() as u64));
            assert!(output.starts_with(&expected));
        }
    }
}

#[test]
fn the_check_of_a_batch_finds_any_flipped_byte_and_a_wrong_stream_with_the_right_crc() {
    let [mut input, mut output, data] = batch_of(&[(text(301), 400), (text(200), 400)]);
    let ranges = &mut [&mut input[..], &mut output];
    let end = run(&COMPRESS_BATCH, ranges, [0x600, 0], &data).unwrap() as usize;
    let mut check = |mut output: Vec<u8>| {
        let ranges = &mut [&mut input[..], &mut output];
        run(&COMPRESS_BATCH_CHECK, ranges, [ZLIB, 0], &data)
    };
    for at in 0..end {
        let mut damaged = output.clone();
        damaged[at] ^= 0x10;
        assert_eq!(check(damaged), Err(Difference), "byte {at}");
    }
    let length = batch::lengths(&output).next().unwrap();
    output[24 + length / 2] ^= 0x10;
    let crc = crc32c::crc32c(&output[24..24 + length]);
    output[8..12].copy_from_slice(&crc.to_le_bytes());
    assert_eq!(check(output), Err(Difference));
}

proptest! {
    #[test]
    fn no_list_makes_them_panic(damage in vec((any::<u8>(), any::<u8>()), 1..4)) {
        let spoil = |mut data: Vec<u8>| {
            for &(at, byte) in &damage {
                let at = usize::from(at) % data.len();
                data[at] = byte;
            }
            data
        };
        let write = entry(WRITE, Expect::Zero, &[(1, 9)], b"abc");
        let sums = entry(FLETCHER4.id, Expect::Zero, &[(0, 8), (8, 32)], b"");
        let _ = sequence(&mut [0; 64], &[spoil([write, sums].concat())]);
        let [mut input, mut output, data] = batch_of(&[(text(301), 400), (text(9), 40)]);
        for (program, cparam1) in [(&COMPRESS_BATCH, 0x100), (&COMPRESS_BATCH_CHECK, 0)] {
            let ranges = &mut [&mut input[..], &mut output];
            let _ = run(program, ranges, [cparam1, 0], &spoil(data.clone()));
        }
    }
}
