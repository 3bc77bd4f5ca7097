// SPDX-License-Identifier: MIT OR Apache-2.0
//! What deflate-check catches.

use nvme_csd_programs::member::{HEADER_BYTES, TRAILER_BYTES};
use nvme_csd_programs::{Failure, Framing};

use crate::support::{check, deflate, noise, python, text, wbits};

/// A flipped bit can be harmless, for example in the unused bits of the last byte, or in a distance
/// that points into a run of equal bytes. Python's zlib must agree with each flip that the check
/// accepts.
#[test]
fn every_flipped_bit_is_caught_unless_zlib_still_reads_the_same_data() {
    // Between them: dynamic, stored and static blocks, and the longest match in a static block.
    let inputs = [
        text(1500),
        noise(100),
        text(70),
        vec![b'x'; 600],
        Vec::new(),
    ];
    for (framing, unit) in [(Framing::Raw, 0), (Framing::Zlib, 0), (Framing::Gzip, 128)] {
        let (mut passed, mut expected) = (Vec::new(), Vec::new());
        for input in &inputs {
            let packed = deflate(framing, 6, unit, input);
            for bit in 0..8 * packed.len() {
                // As in a chain, where the check is given deflate's whole output range.
                let mut flipped = [&packed[..], &[0; 64]].concat();
                flipped[bit / 8] ^= 1 << (bit % 8);
                match check(framing, unit, input, &flipped) {
                    Ok(length) => {
                        passed.extend(&flipped[..length as usize]);
                        expected.extend(input);
                    }
                    Err(failure) => assert_eq!(failure, Failure::Difference),
                }
            }
        }
        let script = format!(
            "while data:\n d = zlib.decompressobj({})\n emit(d.decompress(data))\n \
             assert d.eof\n data = d.unused_data",
            wbits(framing)
        );
        assert!(python(&script, &passed) == expected, "{framing:?}");
    }
}

#[test]
fn every_flipped_bit_of_a_members_framing_is_caught_even_where_gzip_would_not_care() {
    let input = text(300);
    let packed = deflate(Framing::Gzip, 6, 512, &input);
    let stream_bytes = deflate(Framing::Raw, 6, 0, &input).len();
    let trailer = packed.len() - TRAILER_BYTES;
    assert!(trailer - stream_bytes > HEADER_BYTES);
    for byte in (0..trailer - stream_bytes).chain(trailer..packed.len()) {
        for bit in 0..8 {
            let mut flipped = [&packed[..], &[0; 1024]].concat();
            flipped[byte] ^= 1 << bit;
            assert_eq!(
                check(Framing::Gzip, 512, &input, &flipped),
                Err(Failure::Difference)
            );
        }
    }
}

#[test]
fn other_padding_is_a_difference() {
    let input = text(300);
    for (written, checked) in [(0, 512), (512, 0), (4096, 512), (512, 4096)] {
        let packed = deflate(Framing::Gzip, 6, written, &input);
        assert_eq!(
            check(Framing::Gzip, checked, &input, &packed),
            Err(Failure::Difference)
        );
    }
}

#[test]
fn a_good_stream_of_other_data_is_a_difference() {
    let input = text(1 << 20);
    let packed = deflate(Framing::Raw, 1, 0, &input);
    assert_eq!(
        check(Framing::Raw, 0, &input, &packed),
        Ok(packed.len() as u64)
    );
    let mut others = vec![
        input[..input.len() - 1].to_vec(),
        [&input[..], b"x"].concat(),
    ];
    for position in [0, (256 << 10) - 1, 256 << 10, input.len() - 1] {
        others.push(input.clone());
        others.last_mut().unwrap()[position] ^= 1;
    }
    for other in others {
        assert_eq!(
            check(Framing::Raw, 0, &other, &packed),
            Err(Failure::Difference)
        );
    }
}

#[test]
fn a_zlib_stream_from_anyone_passes() {
    let input = text(5000);
    for (level, window_bits) in [(1, 15), (9, 15), (6, 9)] {
        let script = format!("import zlib; emit(zlib.compress(data, {level}, {window_bits}))");
        let packed = python(&script, &input);
        assert_ne!(packed[..2], [0x78, 0x9c]);
        let length = packed.len() as u64;
        assert_eq!(check(Framing::Zlib, 0, &input, &packed), Ok(length));
    }
}
