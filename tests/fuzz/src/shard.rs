// SPDX-License-Identifier: MIT OR Apache-2.0
//! Shards, and the descriptions at their two ends.

use std::fs;

use nvme_csd::job::{Compression, Format, Options, ec};

use crate::choices::Choices;

const PAGE: usize = 4096;

/// Changes a description and mends its checksum, so that the checks behind that one are reached.
fn forge(choices: &mut Choices<'_>, shard: &mut [u8]) {
    let (page, rest) = shard.split_at_mut(PAGE);
    let (body, checksum) = page.split_at_mut(PAGE - 4);
    match choices.within(0..4) {
        0 => body[16..24].copy_from_slice(&choices.number().to_le_bytes()),
        1 => _ = choices.damage(&mut body[304..328]),
        _ => _ = choices.damage(&mut body[8..64]),
    }
    // The first words of the table get the new key, so that its first entry still passes.
    let key = crc32c::crc32c(body).to_le_bytes();
    for (at, byte) in rest[..24].iter_mut().enumerate() {
        *byte ^= checksum[at % 4] ^ key[at % 4];
    }
    checksum.copy_from_slice(&key);
}

/// Up to m damaged shards are made up for, and no damage gives wrong bytes. A forged description
/// may say anything, but makes nothing panic and no file appear outside the folder.
pub fn shards(bytes: &[u8]) -> bool {
    let (choices, options, top) = (&mut Choices(bytes), Options::default(), crate::scratch());
    let [src, out, folder] = ["src", "out", "shards"].map(|name| top.path().join(name));
    let (k, m, plain) = (choices.within(1..4), choices.within(1..3), choices.data());
    fs::write(&src, &plain).unwrap();
    fs::create_dir(&folder).unwrap();
    let mut how = ec::Encoding::new(k as u8, m as u8);
    let format = Format::ALL.get(choices.within(0..6));
    how.compression = format.copied().map(Compression::new);
    let encoded = how.to_folders(&src, &[&folder], &options);
    let names = encoded.unwrap().written;

    let (mut damaged, mut forged) = (0, false);
    for name in &names {
        let mut shard = fs::read(name).unwrap();
        match choices.within(0..8) {
            0..4 => continue,
            4 => shard.truncate(choices.within(0..shard.len())),
            5 | 6 => {
                let page = choices.within(0..shard.len() / PAGE);
                choices.damage(&mut shard[PAGE * page..]);
            }
            _ => {
                forge(choices, &mut shard);
                forged = true;
            }
        }
        damaged += 1;
        fs::write(name, shard).unwrap();
    }

    let decoded = ec::Set::open(&names).and_then(|set| set.decode(&out, &options));
    assert_eq!(out.exists(), decoded.is_ok());
    let repaired = ec::Set::open(&names).and_then(|set| set.repair(None, &options));
    let entries = fs::read_dir(&top).unwrap().count();
    assert_eq!(entries, 2 + usize::from(decoded.is_ok()));
    if !forged {
        assert!(damaged > m || (decoded.is_ok() && repaired.is_ok()));
        assert!(decoded.is_err() || fs::read(&out).unwrap() == plain);
    }
    decoded.is_ok()
}
