// SPDX-License-Identifier: MIT OR Apache-2.0
//! The cases of the programs whose parameter block lists their work.

use nvme_csd_programs::batch::{GZIP, HEADER_BYTES, LZ4, ZLIB, ZSTD};
use nvme_csd_programs::sequence::{Entry, Expect, Operand, WITH_COMPLEMENT, WRITE};
use nvme_csd_programs::{COMPRESS_BATCH, COMPRESS_BATCH_CHECK, CRC32C, FLETCHER4, SEQUENCE};

use super::{Case, TEXT_BYTES, case, damaged, noise, room, text};

pub(super) fn sequences() -> Vec<Case> {
    let entry = |program, expect, operands: &[[u32; 3]], data| {
        let operand = |&[range, offset, length]: &[u32; 3]| Operand {
            range,
            offset,
            length,
        };
        Entry {
            program,
            cparams: [0, 0],
            expect,
            operands: operands.iter().map(operand).collect(),
            data,
        }
    };
    let sequence = |what, entries: &[&Entry<'_>]| Case {
        parameters: entries.iter().flat_map(|it| it.to_bytes()).collect(),
        ..case(&SEQUENCE, what, [0, 0], [text(TEXT_BYTES), room(64)])
    };
    let write = entry(WRITE, Expect::Zero, &[[0, 1001, 30]], b"written");
    let sums = entry(FLETCHER4.id, Expect::Zero, &[[0, 0, 2000], [1, 0, 32]], b"");
    let crc = |expect, length| entry(CRC32C.id, expect, &[[0, 0, length]], b"");
    let first = crc(Expect::Anything, 3001);
    vec![
        sequence(
            "a write and three runs",
            &[&write, &sums, &first, &crc(Expect::Previous, 3001)],
        ),
        Case {
            cparams: [WITH_COMPLEMENT, 0],
            ..sequence("a result with its complement", &[&first])
        },
        sequence("results that differ", &[&first, &crc(Expect::Previous, 9)]),
        sequence("a result that is not 0", &[&crc(Expect::Zero, 9), &sums]),
        sequence("an operand past its range", &[&crc(Expect::Anything, !0)]),
        sequence("no entry", &[]),
    ]
}

pub(super) fn batches() -> Vec<Case> {
    // The second does not fit its room.
    let records = [
        (text(TEXT_BYTES), 9001),
        (noise(4, 1001), 900),
        (Vec::new(), 64),
    ];
    let (mut input, mut parameters, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (record, room) in records {
        let entry = [record.len() as u32, room].map(u32::to_le_bytes);
        parameters.extend(entry.as_flattened());
        input.extend(record);
        input.resize(input.len().next_multiple_of(4), 0);
        bytes += HEADER_BYTES + (room as usize).next_multiple_of(4);
    }
    let listing = |program, what: &str, cparam1, output| Case {
        parameters: parameters.clone(),
        ..case(program, what, [cparam1, 0], [input.clone(), output])
    };
    let cases =
        [("zlib", ZLIB), ("zstd", ZSTD), ("gzip", GZIP), ("lz4", LZ4)].map(|(name, format)| {
            let good = Case {
                check: Some((&COMPRESS_BATCH_CHECK, [format, 0])),
                ..listing(&COMPRESS_BATCH, name, format | 3 << 8, room(bytes))
            };
            let (check, packed) = (&COMPRESS_BATCH_CHECK, good.packed());
            [
                good,
                listing(&COMPRESS_BATCH, "level 0", format, room(bytes)),
                listing(check, name, format, packed.clone()),
                listing(check, "a damaged stream", format, damaged(&packed)),
            ]
        });
    cases.into_iter().flatten().collect()
}
