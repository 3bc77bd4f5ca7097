// SPDX-License-Identifier: MIT OR Apache-2.0
//! Files of zstd and lz4 frames.

use std::fs;

use nvme_csd::job::{self, Options};
use nvme_csd_programs::{LZ4, ZSTD};

use crate::choices::Choices;
use crate::program::compress;

/// A sound file decodes. Each frame has a checksum, so damage can at most hide whole frames.
pub fn frames(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    let program = choices.of(&[&ZSTD, &LZ4]);
    let [first, last] = [choices.data(), choices.data()];
    let mut packed = compress(program, &first, [0x100, choices.of(&[0, 64, 4096])]);
    let boundary = packed.len();
    packed.extend(compress(program, &last, [0x100, 0]));
    let sound = packed.clone();
    match choices.within(0..6) {
        0 => {}
        1 => packed.truncate(choices.within(0..packed.len())),
        2 => packed.extend(choices.bytes(8)),
        _ => {
            let start = choices.of(&[0, boundary]);
            choices.damage(&mut packed[start..]);
        }
    }

    let folder = crate::scratch();
    let [src, dst] = ["src", "dst"].map(|name| folder.path().join(name));
    fs::write(&src, &packed).unwrap();
    if let Err(error) = job::decompress(&src, &dst, &Options::default()) {
        assert!(packed != sound, "{error}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        crate::gzip::expect_salvage_to_list_losses(&src, &dst);
        return false;
    }
    let (found, both) = (fs::read(&dst).unwrap(), [&first[..], &last].concat());
    assert!(found == both || (packed != sound && [first, last, Vec::new()].contains(&found)));
    true
}
