// SPDX-License-Identifier: MIT OR Apache-2.0
//! Members from a vendor's programs, checked by stock gzip.

use std::process::Command;

use nvme_csd_programs::member::{Header, MAX_PAD_UNIT, Wrapping};
use nvme_csd_programs::{DEFLATE, Framing};

use super::{Settings, compress, decompress, room};
use crate::backend::{Backend, CpuBackend, Fault, Region, Step, vendor};
use crate::io::Scratch;
use crate::job::{self, Options};

const DEFLATE_INDEX: u16 = 2;

fn text(length: usize) -> Vec<u8> {
    (0..length).map(|i| (i * i / 7 % 31) as u8).collect()
}

fn pack(backend: &mut dyn Backend, data: &[u8], pad_unit: usize) -> Result<Vec<u8>, Fault> {
    let plain = Region::start_of(0, data.len());
    let room = Region::start_of(1, room(data.len(), pad_unit, 4));
    backend.allocate(&[plain.length, room.length]).unwrap();
    backend.run(&[Step::Put(data, plain)])?;
    let framing = backend.profile().and_then(|it| it.framing(&DEFLATE));
    let settings = Settings {
        framing: framing.unwrap_or(Framing::Raw),
        level: 6,
        verify: true,
        pad_unit,
    };
    let members = compress(backend, plain, room, settings)?;
    backend.fetch(members)
}

#[test]
fn streams_of_every_length_and_framing_make_a_file_that_gzip_and_the_cpu_read() {
    for profile in [0, 1, 2].map(vendor::with_zlib) {
        let backend = &mut *vendor::device(&profile, |_, _, _, _| {}).unwrap();
        for last in 0..12 {
            let (mut file, mut all) = (Vec::new(), Vec::new());
            for (length, unit) in (1..40).map(|n| (n * 7, 512)).chain([(last * 5, 0)]) {
                assert_eq!(file.len() % 512, 0);
                file.extend(pack(backend, &text(length), unit).unwrap());
                all.extend(text(length));
            }
            let scratch = Scratch::new();
            let src = scratch.file("f.gz", &file);
            let gzip = Command::new("gzip").arg("-dc").arg(src.name()).output();
            let gzip = gzip.unwrap();
            assert!(gzip.status.success() && gzip.stdout == all, "{gzip:?}");
            let report = job::test(src.name(), &Options::default()).unwrap();
            assert_eq!(report.bytes_out, all.len() as u64);
        }
    }
}

#[test]
fn the_padding_always_fits_its_field() {
    for (length, skew) in (1..=MAX_PAD_UNIT).flat_map(|length| [(length, 0), (length, 2)]) {
        let wrapping = Wrapping::new(9, 0, length, skew, MAX_PAD_UNIT);
        let header = Header::parse(&wrapping.header).unwrap();
        assert!(header.is_padded() && header.stream_offset() % 4 == skew);
        let total = header.stream_offset() + length + wrapping.after.len();
        assert_eq!(total % MAX_PAD_UNIT, 0);
    }
}

#[test]
fn a_damaged_input_or_stream_a_wrong_length_or_a_wrong_crc_is_caught() {
    type Damage = fn(&mut CpuBackend, &[Region], &mut u64);
    let damages: [(u16, Damage); 5] = [
        (DEFLATE_INDEX, |_, _, result| *result += 1),
        (DEFLATE_INDEX, |_, _, result| *result -= 1),
        (DEFLATE_INDEX, |cpu, ranges, _| {
            cpu.run(&[Step::Put(b"oops", ranges[1].part(40..44))])
                .unwrap();
        }),
        (DEFLATE_INDEX, |cpu, ranges, result| {
            let again = Step::Execute(&DEFLATE, ranges, [6 << 8, 0]);
            let done = cpu.run(&[Step::Put(b"oops", ranges[0].part(0..4)), again]);
            *result = done.unwrap()[1].result;
        }),
        (4, |_, _, result| *result ^= 1),
    ];
    for (culprit, damage) in damages {
        let mut is_due = true;
        let backend = vendor::device(vendor::PLAIN, move |index, cpu, ranges, result| {
            // No sample of the probe has an odd length above 512.
            if index == culprit && ranges[0].length == 5001 && std::mem::take(&mut is_due) {
                damage(cpu, ranges, result);
            }
        });
        let backend = &mut *backend.unwrap();
        assert!(matches!(
            pack(backend, &text(5001), 512),
            Err(Fault::Program(..))
        ));
        assert!(pack(backend, &text(5001), 512).is_ok());
    }
}

#[test]
fn a_member_is_decoded_whatever_its_padding_unless_it_is_damaged() {
    let backend = &mut *vendor::device(vendor::PLAIN, |_, _, _, _| {}).unwrap();
    let mut decode = |member: &[u8], length| {
        let (packed, plain) = (
            Region::start_of(0, member.len()),
            Region::start_of(1, length),
        );
        backend.allocate(&[member.len(), length]).unwrap();
        backend.run(&[Step::Put(member, packed)]).unwrap();
        let is_sound = decompress(backend, packed, *member.last_chunk().unwrap(), plain).unwrap();
        is_sound.then(|| backend.fetch(plain).unwrap())
    };
    for length in 100..140 {
        let (mut data, mut member) = (text(length), vec![0; 1024]);
        let written = DEFLATE.run(nvme_csd_programs::Call {
            ranges: &mut [&mut data, &mut member],
            cparam1: Framing::Gzip.cparam1_with_level(6),
            cparam2: 256,
            data: &[],
        });
        member.truncate(written.unwrap() as usize);
        assert_eq!(decode(&member, length), Some(data));
        for from_the_end in [1, 5, 20] {
            let mut damaged = member.clone();
            damaged[member.len() - from_the_end] ^= 0x10;
            assert_eq!(decode(&damaged, length), None);
        }
    }
}
