// SPDX-License-Identifier: MIT OR Apache-2.0

//! Armed faults.

use std::num::NonZeroU64;

use nvme_csd_emulator::fault::{Fault, Schedule};

use crate::direct_host::{Device, DirectHost};
use crate::pcie_host::{CC, CSTS, PcieHost, wait_until};
use crate::wire::{CHECK_VALUE, CRC32, DEFLATE, noise, sqe};

const NEXT: Schedule = Schedule::After(NonZeroU64::MIN);

#[test]
fn after_strikes_once_and_every_until_cleared() {
    let host = DirectHost::new();
    let (crc, faults) = (host.activate(CRC32), &host.device.faults);
    let failures = || -> Vec<u32> {
        (1..=7)
            .filter(|_| host.run(crc, 0, &[(0, 4)]) == Err(0x006))
            .collect()
    };
    let three = NonZeroU64::new(3).unwrap();
    faults.arm(Fault::Fail, Schedule::After(three));
    assert_eq!(failures(), [3]);
    faults.arm(Fault::Fail, Schedule::Every(three));
    assert_eq!(failures(), [3, 6]);
    faults.clear();
    assert!(failures().is_empty());
    assert_eq!(host.device.counters.faults_fired.get(), 3);
    assert_eq!(host.device.counters.program_runs.get(), 21);
}

#[test]
fn corrupt_flips_one_bit_of_the_output_or_else_of_the_result() {
    let host = DirectHost::new();
    let (deflate, crc) = (host.activate(DEFLATE), host.activate(CRC32));
    host.load(0, &noise(1000));
    let good = host
        .run(deflate, 0x600, &[(0, 1000), (4096, 4096)])
        .unwrap();
    host.device.faults.arm(Fault::Corrupt, NEXT);
    assert_eq!(
        host.run(deflate, 0x600, &[(0, 1000), (8192, 4096)]),
        Ok(good)
    );
    let pairs = host.peek(4096, 4096).into_iter().zip(host.peek(8192, 4096));
    let flips = pairs.take(good as usize).map(|(a, b)| (a ^ b).count_ones());
    assert_eq!(flips.sum::<u32>(), 1);

    host.load(0, b"123456789...");
    host.device.faults.arm(Fault::Corrupt, NEXT);
    assert_eq!(host.run(crc, 0, &[(0, 9)]), Ok(CHECK_VALUE ^ 1));
}

#[test]
fn stall_loses_one_completion_and_nothing_else() {
    let device = Device::plain();
    let mut host = PcieHost::new(&device);
    let run = host.prepare_crc();
    device.faults.arm(Fault::Stall, NEXT);
    host.submit(1, run);
    host.submit(1, run);
    assert_eq!(host.reap_entry(1)[12..], [1, 0, 1, 0]);
    assert!(!host.has_completion(1));
    assert_eq!(host.get(CSTS), 1);
}

#[test]
fn reset_raises_a_persistent_error_and_stays_fatal_until_the_host_resets() {
    let device = Device::plain();
    let mut host = PcieHost::new(&device);
    let run = host.prepare_crc();
    host.submit(0, sqe(0x0c, 0));
    device.faults.arm(Fault::Reset, NEXT);
    host.submit(1, run);
    assert_eq!(host.reap(0), Ok(0x01_03_00));
    assert_eq!(host.get(CSTS), 0b11);
    host.submit(1, sqe(0x00, 1));
    assert!(!host.has_completion(1));
    host.restart();
    assert_eq!(host.io(run), Err(0x198));
}

#[test]
fn a_pulled_function_reads_as_all_ones_until_it_is_put_back() {
    let device = Device::plain();
    let mut host = PcieHost::new(&device);
    let run = host.prepare_crc();
    device.faults.arm(Fault::Pull, NEXT);
    host.submit(1, run);
    wait_until(|| host.get(CSTS) == u32::MAX);
    let mut vendor = [0; 2];
    host.function.read_config(0, &mut vendor);
    assert_eq!(vendor, [0xff; 2]);
    host.set(CC, 0);

    host.function.reinsert();
    assert_eq!(host.get(CSTS), 0b11);
    assert!(!host.has_completion(1));
    host.restart();
    let run = host.prepare_crc();
    assert!(host.io(run).is_ok());
}
