// SPDX-License-Identifier: MIT OR Apache-2.0
//! The gzip member.

use nvme_csd_programs::Framing;
use nvme_csd_programs::member::{Header, MAX_PAD_UNIT};

use crate::support::{check, deflate, inflate, noise, python};

/// The example of `Documentation/format.md`. Files like it exist, so it may never change.
const SAMPLE: &[u8] = include_bytes!("sample.gz");
const SAMPLE_MEMBERS: [(&[u8], u64); 2] = [(b"hello, ", 64), (b"world\n", 0)];

#[test]
fn the_sample_is_still_read_and_written_byte_for_byte() {
    assert_eq!(
        python("emit(gzip.decompress(data))", SAMPLE),
        b"hello, world\n"
    );
    let mut rest = SAMPLE;
    for (input, unit) in SAMPLE_MEMBERS {
        let header = Header::parse(rest).unwrap();
        assert_eq!(header.input_bytes as usize, input.len());
        assert_eq!(header.is_padded(), unit > 0);
        let member = rest.split_off(..header.member_bytes as usize).unwrap();
        assert_eq!(
            inflate(Framing::Gzip, member, 7),
            Ok((input.to_vec(), member.len()))
        );
        assert_eq!(
            check(Framing::Gzip, unit, input, member),
            Ok(member.len() as u64)
        );
        assert_eq!(deflate(Framing::Gzip, 6, unit, input), member);
    }
    assert!(rest.is_empty());
}

#[test]
fn a_member_that_would_be_aligned_anyway_still_gets_padding() {
    let bare = |length| deflate(Framing::Gzip, 1, 0, &noise(length)).len();
    for unit in [512, MAX_PAD_UNIT] {
        let length = (unit - 64..unit)
            .find(|&length| bare(length) == unit)
            .unwrap();
        let member = deflate(Framing::Gzip, 1, unit as u64, &noise(length));
        assert_eq!(member.len(), 2 * unit);
        assert!(Header::parse(&member).unwrap().is_padded());
        assert_eq!(
            python("emit(gzip.decompress(data))", &member),
            noise(length)
        );
    }
}

/// The extra field is too short for 13 of these lengths.
#[test]
fn every_length_near_the_largest_unit_is_padded_to_it() {
    let unit = MAX_PAD_UNIT as u64;
    let (mut file, mut plain, mut prefixed) = (Vec::new(), Vec::new(), 0);
    for length in MAX_PAD_UNIT - 64..MAX_PAD_UNIT {
        let input = noise(length);
        let member = deflate(Framing::Gzip, 1, unit, &input);
        let bare = deflate(Framing::Gzip, 1, 0, &input).len();
        assert_eq!(member.len(), (bare + 1).next_multiple_of(MAX_PAD_UNIT));
        assert!(Header::parse(&member).unwrap().is_padded());
        let checked = check(Framing::Gzip, unit, &input, &member);
        assert_eq!(checked, Ok(member.len() as u64));
        let inflated = inflate(Framing::Gzip, &member, length);
        assert!(inflated == Ok((input.clone(), member.len())));

        let stream = &member[12 + usize::from(u16::from_le_bytes([member[10], member[11]]))..];
        prefixed += usize::from(stream.starts_with(&[0, 0, 0, 0xff, 0xff].repeat(3)));
        file.extend(member);
        plain.extend(input);
    }
    assert_eq!(prefixed, 13);
    for tool in ["gzip", "pigz"] {
        let script = format!(
            "import subprocess\nemit(subprocess.check_output(['{tool}', '-dc'], input=data))"
        );
        assert!(python(&script, &file) == plain, "{tool}");
    }
}

/// Written out from `Documentation/format.md`, since a sample of it would be 128 KiB.
#[test]
fn a_member_with_empty_blocks_is_still_written_byte_for_byte() {
    let bare = |input: &Vec<u8>| deflate(Framing::Gzip, 1, 0, input);
    let mut inputs = (65_472..65_536).map(noise);
    let input = inputs.find(|input| bare(input).len() == 65_536).unwrap();
    // P would be 65,536, and is 65,521.
    let member = [
        &b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\xfd\xffCS\xf9\xff\0\0\x02\0"[..],
        &(input.len() as u32).to_le_bytes(),
        &[0; 65_521],
        b"\0\0\0\xff\xff\0\0\0\xff\xff\0\0\0\xff\xff",
        &bare(&input)[24..],
    ];
    assert!(deflate(Framing::Gzip, 1, 65_536, &input) == member.concat());
}

#[test]
fn the_bound_holds_for_large_input_that_does_not_compress() {
    for level in [1, 6, 9] {
        let member = deflate(Framing::Gzip, level, 0, &noise(4 << 20));
        assert!(member.len() > 4 << 20);
    }
}
