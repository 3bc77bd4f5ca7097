// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ways from an SSD to a CMB: a switch, the host bridge, and an IOMMU.

use std::io::{self, Write};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread;

use nvme_csd_emulator::config::{Device, HostBridge, build};
use nvme_csd_emulator::counters::Counters;
use nvme_csd_emulator::pcie::Iommu;
use tempfile::{NamedTempFile, TempDir};

use crate::pcie_host::{CMB, CMB_LEN, DATA, PcieHost};
use crate::wire::{block_io, memory_read, memory_write};

/// Where the IOMMU's root table is. The other tables follow it, a page each.
const ROOT: u64 = 8 << 20;
const IOVA: u64 = 0x4000_0000;

struct Machine {
    owner: PcieHost,
    /// Its first page is ones.
    ssd: PcieHost,
    counters: Arc<Counters>,
}

impl Machine {
    fn new(port: &str, blocks_peers: bool, iommu: Option<Iommu>) -> Self {
        let image = NamedTempFile::new().unwrap();
        image.as_file().set_len(1 << 20).unwrap();
        image.as_file().write_all(&[1; 4096]).unwrap();
        let ssd = format!("socket=b,port={port},image={}", image.path().display());
        let devices = [Device::csd("socket=a,cmb=2M"), Device::ssd(&ssd)].map(Result::unwrap);
        let bridge = HostBridge {
            blocks_peers,
            iommu,
        };
        let counters = Arc::default();
        let built = build(&devices, &bridge, &counters, &Arc::default()).unwrap();
        let mut hosts = built.functions.into_iter().map(PcieHost::on);
        Self {
            owner: hosts.next().unwrap(),
            ssd: hosts.next().unwrap(),
            counters,
        }
    }

    /// The SSD is function 03:00.0. Its four levels of tables put `IOVA` on the CMB's second page,
    /// and leave the first 2 MiB, with the queues, in place. Function 02:00.0 differs in both.
    fn translated(port: &str) -> (Self, TempDir) {
        let folder = TempDir::new().unwrap();
        let mut machine = Self::new(port, false, Some(monitor(&folder)));
        let table = |number: u64| ROOT + 4096 * number;
        let set = |at: u64, entry: u64| machine.ssd.poke(at, &entry.to_le_bytes());
        for (bus, first, queues, page) in [(2, 1, 2 << 20, CMB), (3, 8, 0, CMB + 4096)] {
            let [context, top, gigabytes, low, high, pages] =
                [0, 1, 2, 3, 4, 5].map(|number| table(first + number));
            set(ROOT + 16 * bus, context | 1);
            set(context, top | 1);
            set(context + 8, 2);
            set(top, gigabytes | 3);
            set(gigabytes, low | 3);
            set(low, queues | 0x83);
            set(gigabytes + 8, high | 3);
            set(high, pages | 3);
            set(pages, page | 3);
        }
        machine.ssd.restart();
        (machine, folder)
    }

    /// Whether a read to `address` arrives at `offset` in the CMB. It succeeds either way, but a
    /// write from there only if there is a route.
    fn reaches(&mut self, address: u64, offset: u64) -> bool {
        let (cmb, owner) = (CMB + offset, &mut self.owner);
        assert_eq!(owner.io(memory_read(8192, 4096).prps(cmb, 0)), Ok(0));
        let counters = &self.counters;
        let totals = || [&counters.peer_bytes, &counters.dropped_transfers].map(|it| it.get());
        let [peer, dropped] = totals();
        assert_eq!(self.ssd.io(block_io(0x02, 0, 8).prps(address, 0)), Ok(0));
        let counted = totals();

        assert_eq!(owner.io(memory_write(0, 4096).prps(cmb, 0)), Ok(0));
        assert_eq!(owner.io(memory_read(0, 4096).prps(DATA, 0)), Ok(0));
        let arrived = owner.peek(DATA, 4096) == [1; 4096];
        let write = self.ssd.io(block_io(0x01, 8, 8).prps(address, 0));
        let expected = match arrived {
            true => ([peer + 4096, dropped], Ok(0)),
            false => ([peer, dropped + 1], Err(0x004)),
        };
        assert_eq!((counted, write), expected);
        arrived
    }
}

/// An IOMMU whose QEMU answers every client with `ROOT`.
fn monitor(folder: &TempDir) -> Iommu {
    let path = folder.path().join("qmp");
    let listener = UnixListener::bind(&path).unwrap();
    let answers = format!(
        "{{\"QMP\": {{}}}}\r\n{{\"return\": {{}}}}\r\n{{\"event\": \"RESUME\"}}\r\n\
         {{\"return\": \"00000000fed90020: {ROOT:#018x}\\r\\n\"}}\r\n"
    );
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            client.write_all(answers.as_bytes()).unwrap();
            let _ = io::copy(&mut client, &mut io::sink());
        }
    });
    Iommu::new(path).unwrap()
}

#[test]
fn a_host_bridge_that_blocks_peers_loses_only_what_no_switch_carries() {
    for (port, blocks, expected) in [
        ("switch", true, true),
        ("root", false, true),
        ("root", true, false),
    ] {
        let mut machine = Machine::new(port, blocks, None);
        machine.ssd.function.map_device(CMB, CMB_LEN, true).unwrap();
        assert_eq!(machine.reaches(CMB, 0), expected, "{port}, {blocks}");
    }
}

#[test]
fn a_bus_address_passes_an_iommu_only_below_a_switch() {
    for (port, expected) in [("switch", true), ("root", false)] {
        let (mut machine, _folder) = Machine::translated(port);
        assert_eq!(machine.reaches(CMB, 0), expected, "{port}");
    }
}

#[test]
fn an_iova_reaches_its_page_of_a_cmb_only_while_it_is_mapped() {
    let (mut machine, _folder) = Machine::translated("root");
    assert!(!machine.reaches(IOVA, 4096));
    machine.ssd.function.map_device(IOVA, 4096, true).unwrap();
    assert!(machine.reaches(IOVA, 4096));
    machine.ssd.function.unmap(IOVA, 4096);
    assert!(!machine.reaches(IOVA, 4096));
}

#[test]
fn an_iova_that_is_mapped_for_reading_loses_writes() {
    let (mut machine, _folder) = Machine::translated("root");
    machine.ssd.function.map_device(IOVA, 4096, false).unwrap();
    let compare = block_io(0x05, 0, 8).prps(IOVA, 0);
    assert_eq!(machine.ssd.io(block_io(0x02, 0, 8).prps(IOVA, 0)), Ok(0));
    assert_eq!(machine.ssd.io(compare), Err(0x285));
}
