// SPDX-License-Identifier: MIT OR Apache-2.0
//! Member headers, and whole files.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use flate2::{Compression, GzBuilder};
use nvme_csd::job::{self, Options};
use nvme_csd_programs::member::{HEADER_BYTES, Header, TRAILER_BYTES};
use nvme_csd_programs::{DEFLATE, Framing};

use crate::choices::Choices;
use crate::program::compress;

fn our_member(plain: &[u8], unit: u64) -> Vec<u8> {
    compress(&DEFLATE, plain, [Framing::Gzip.cparam1_with_level(6), unit])
}

/// A header is accepted just when `Documentation/format.md` allows it, and says what its bytes do.
pub fn member(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    let mut bytes = our_member(&choices.data(), choices.of(&[0, 1, 64, 32768, 65536]));
    choices.damage(&mut bytes[..HEADER_BYTES]);
    if choices.one_in(8) {
        bytes.truncate(choices.within(0..HEADER_BYTES));
        assert_eq!(Header::parse(&bytes), None);
        return false;
    }

    let half = |at: usize| u32::from(u16::from_le_bytes([bytes[at], bytes[at + 1]]));
    let word = |at: usize| half(at) | half(at + 2) << 16;
    let valid = bytes.starts_with(b"\x1f\x8b\x08\x04\0\0\0\0\0\xff")
        && bytes[12..14] == *b"CS"
        && half(10) == half(14) + 4
        && half(14) >= 8
        && word(16) > 12 + half(10) + TRAILER_BYTES as u32;
    assert_eq!(
        Header::parse(&bytes).map(|h| (h.member_bytes, h.input_bytes, h.is_padded())),
        valid.then(|| (word(16), word(20), half(14) > 8))
    );
    valid
}

/// For a file that does not decode: salvaging it finds nothing, or lists ranges that are in order.
pub fn expect_salvage_to_list_losses(src: &Path, dst: &Path) {
    let mut options = Options::default();
    options.salvage = true;
    let Ok(report) = job::decompress(src, dst, &options) else {
        return assert!(!dst.exists());
    };
    assert!(!report.lost.is_empty());
    assert_eq!(report.bytes_out, fs::metadata(dst).unwrap().len());
    let outputs = report
        .lost
        .iter()
        .map(|it| [it.output.start, it.output.end]);
    assert!(outputs.flatten().chain([report.bytes_out]).is_sorted());
    let sources = report
        .lost
        .iter()
        .map(|it| [it.source.start, it.source.end]);
    assert!(sources.flatten().chain([report.bytes_in]).is_sorted());
}

/// A sound file decodes. Any other leaves nothing behind, or gives what another decoder does.
pub fn decompress(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    let mut packed = Vec::new();
    for left in (0..choices.within(1..5)).rev() {
        let plain = choices.data();
        let mut member = if choices.one_in(3) {
            let level = Compression::new(choices.within(0..10) as u32);
            let mut encoder = GzBuilder::new().filename("f").write(Vec::new(), level);
            encoder.write_all(&plain).unwrap();
            encoder.finish().unwrap()
        } else {
            our_member(
                &plain,
                if left == 0 {
                    0
                } else {
                    choices.of(&[64, 4096])
                },
            )
        };
        packed.append(&mut member);
    }
    let sound = packed.clone();
    match choices.within(0..6) {
        0 => {}
        1 => packed.truncate(choices.within(0..packed.len())),
        2 => packed.extend(choices.bytes(64)),
        _ => {
            let from = choices.within(0..packed.len());
            let start = packed[..from].windows(2).rposition(|w| w == [0x1f, 0x8b]);
            choices.damage(&mut packed[start.unwrap_or(0)..]);
        }
    }

    let folder = crate::scratch();
    let [src, dst] = ["src", "dst"].map(|name| folder.path().join(name));
    fs::write(&src, &packed).unwrap();
    if let Err(error) = job::decompress(&src, &dst, &Options::default()) {
        assert!(packed != sound, "{error}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        expect_salvage_to_list_losses(&src, &dst);
        return false;
    }
    let mut expected = Vec::new();
    let theirs = MultiGzDecoder::new(&packed[..]).read_to_end(&mut expected);
    // Like gzip, and unlike this decoder, we allow zeros after the last member.
    assert!(theirs.is_ok() || packed.ends_with(&[0]), "{theirs:?}");
    assert!(fs::read(&dst).unwrap() == expected);
    true
}
