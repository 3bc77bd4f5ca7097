// SPDX-License-Identifier: MIT OR Apache-2.0
//! The runner's `--disk` option.

use std::path::{Component, Path};

use nvme_csd_emulator::config::Device;
use nvme_csd_runner::disk::Disk;

use crate::choices::Choices;

const NAMES: &str = "src dst d-0 d-0 abcdefghijklmnopqrst abcdefghijklmnopqrstu .. a/b";
const SETTINGS: &str = "fs=ext4 fs=xfs fs=none block=512 block=4096 size=1M size=20G size=16777215T \
    cmb=2M cmb=1G link-rate=20M latency=80us latency=x,image=y block=1024 size=0M size=16777216T \
    multipath=on paths=2 route=first compare=off cmb=3M cmb=2G fs= =";

/// A refusal has a message. What is accepted names one folder, suits the emulator, and can smuggle
/// nothing else into the emulator's settings.
pub fn disk(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    let [names, settings] = [NAMES, SETTINGS].map(|words| words.split(' ').collect::<Vec<_>>());
    let mut text = choices.word(&names);
    for _ in 0..choices.within(0..4) {
        text += &format!(",{}", choices.word(&settings));
    }
    let disk = match text.parse::<Disk>() {
        Ok(disk) => disk,
        Err(error) => {
            assert!(!error.to_string().is_empty());
            return false;
        }
    };
    let Disk {
        name, block, cmb, ..
    } = &disk;
    let mut parts = Path::new(name).components();
    assert_eq!(parts.next(), Some(Component::Normal(name.as_ref())));
    assert!(disk.size > 0 && disk.size.is_multiple_of(u64::from(*block)));
    Device::ssd(&format!(
        "socket=s,image=i,serial={name},block={block},cmb={cmb}"
    ))
    .unwrap();
    for setting in disk.emulator_settings.split(',').skip(1) {
        let known = ["link-rate=", "latency=", "compare="];
        assert!(known.iter().any(|key| setting.starts_with(key)));
    }
    true
}
