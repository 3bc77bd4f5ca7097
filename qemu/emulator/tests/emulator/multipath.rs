// SPDX-License-Identifier: MIT OR Apache-2.0

//! SSDs as their settings make them: with a shared namespace, with two paths, or without Compare.

use std::sync::Arc;

use nvme_csd_emulator::config::{Device, HostBridge, build};
use nvme_csd_emulator::fault::Faults;
use tempfile::NamedTempFile;

use crate::pcie_host::{DATA, PcieHost};
use crate::wire::{BLOCK, block_io, identify};

/// A host for each function of one SSD.
pub fn ssd(settings: &str, faults: &Arc<Faults>) -> Vec<PcieHost> {
    let image = NamedTempFile::new().unwrap();
    image.as_file().set_len(1 << 20).unwrap();
    let settings = format!("socket=a,image={},{settings}", image.path().display());
    let devices = [Device::ssd(&settings).unwrap()];
    let built = build(&devices, &HostBridge::default(), &Arc::default(), faults);
    let functions = built.unwrap().functions;
    functions.into_iter().map(PcieHost::on).collect()
}

fn page(host: &mut PcieHost, cns: u32, nsid: u32) -> Vec<u8> {
    assert_eq!(host.admin(identify(cns, 0, nsid).prps(DATA, 0)), Ok(0));
    host.peek(DATA, 4096)
}

#[test]
fn only_a_multipath_ssd_sets_cmic_and_shares_its_namespace() {
    for (settings, expected) in [("multipath=off", [0, 0, 0]), ("multipath=on", [3, 1, 1])] {
        let host = &mut ssd(settings, &Arc::default())[0];
        let fields = [(0x01, 0, 76), (0x00, BLOCK, 30), (0x08, BLOCK, 1)];
        let found = fields.map(|(cns, nsid, offset)| page(host, cns, nsid)[offset]);
        assert_eq!(found, expected);
    }
}

#[test]
fn two_paths_are_two_controllers_of_one_namespace_and_can_fail_apart() {
    let faults = Arc::default();
    let mut hosts = ssd("multipath=on,second-socket=b", &faults);
    let [first, second] = &mut hosts[..] else {
        panic!("there are {} functions", hosts.len());
    };
    let (one, two) = (page(first, 0x01, 0), page(second, 0x01, 0));
    assert_eq!((one[78], two[78]), (1, 2));
    assert_eq!(one[768..1024], two[768..1024]);
    assert_eq!(page(first, 0x03, BLOCK), page(second, 0x03, BLOCK));

    let words = ["--at", "write", "--path", "2", "--every", "1"];
    faults.obey("fail", &words, &[]).unwrap();
    let write = block_io(0x01, 0, 1).prps(DATA, 0);
    first.poke(DATA, &[7; 512]);
    assert_eq!((first.io(write), second.io(write)), (Ok(0), Err(0x280)));
    assert_eq!(second.io(block_io(0x02, 0, 1).prps(DATA, 0)), Ok(0));
    assert_eq!(second.peek(DATA, 512), [7; 512]);
}

#[test]
fn an_ssd_without_compare_says_so_and_refuses_it() {
    let host = &mut ssd("compare=off", &Arc::default())[0];
    assert_eq!(page(host, 0x01, 0)[520] & 1, 0);
    assert_eq!(host.io(block_io(0x05, 0, 1).prps(DATA, 0)), Err(0x001));
}
