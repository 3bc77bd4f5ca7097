// SPDX-License-Identifier: MIT OR Apache-2.0

//! Armed faults.

use std::num::NonZeroU64;

use nvme_csd_emulator::fault::{Fault, Point, Schedule, Target};
use nvme_csd_programs::sequence::{Entry, Expect, Operand};
use nvme_csd_programs::{PARAMETERS_IN_LAST_RANGE, SEQUENCE, parameter_range};

use crate::direct_host::{Device, DirectHost};
use crate::pcie_host::{CC, CSTS, DATA, PcieHost, wait_until};
use crate::wire::{
    CHECK_VALUE, CRC32, DEFLATE, block_io, get_log, memory_read, memory_write, noise, sqe,
};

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
fn each_run_of_a_sequence_counts_and_can_meet_a_fault() {
    let host = DirectHost::new();
    let (sequence, faults) = (host.activate(SEQUENCE.id), &host.device.faults);
    let crc = |expect| Entry {
        program: CRC32,
        cparams: [0, 0],
        expect,
        operands: vec![Operand {
            range: 0,
            offset: 0,
            length: 9,
        }],
        data: &[],
    };
    let entries = [Expect::Anything, Expect::Previous].map(|it| crc(it).to_bytes());
    let list = parameter_range(&[vec![9, 0, 0, 0], entries.concat()].concat());
    host.load(0, b"123456789...");
    host.load(4096, &list);
    let ranges = [(0, 12), (4096, list.len() as u32)];
    let run = || host.run_on_set(sequence, [PARAMETERS_IN_LAST_RANGE, 0], &ranges);
    assert_eq!(run(), Ok(CHECK_VALUE));
    for (fault, status) in [(Fault::Corrupt, 0x703), (Fault::Fail, 0x006)] {
        faults.arm(fault, Schedule::After(NonZeroU64::new(2).unwrap()));
        assert_eq!(run(), Err(status));
    }
    assert_eq!(host.device.counters.program_runs.get(), 6);
}

#[test]
fn corrupt_at_a_command_flips_one_bit_of_the_copy_that_arrives() {
    let host = DirectHost::new();
    let arm = || {
        let faults = &host.device.faults;
        faults.obey("corrupt", &["--at", "command"], &[]).unwrap();
    };
    let mut flipped = [0; 8];
    flipped[4] = 1;

    arm();
    host.load(0, &[0; 8]);
    assert_eq!(host.peek(0, 8), flipped);

    host.load(0, &[0; 8]);
    arm();
    assert_eq!(host.peek(0, 8), flipped);
    assert_eq!(host.peek(0, 8), [0; 8]);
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

fn at(point: Point, serial: &str, min_bytes: u64) -> Target {
    Target {
        point,
        serial: Some(serial.into()),
        min_bytes,
        ..Target::default()
    }
}

#[test]
fn a_media_error_strikes_only_the_chosen_transfers_of_the_chosen_device() {
    let host = DirectHost::new();
    let faults = &host.device.faults;
    let read = |blocks| host.io(block_io(0x02, 0, blocks), &vec![0; 512 * blocks as usize]);
    let write = || host.io(block_io(0x01, 0, 1), &[7; 512]);
    faults.aim(Fault::Fail, NEXT, at(Point::Read, "OTHER", 0));
    assert_eq!(read(1), Ok(0));
    faults.aim(Fault::Fail, NEXT, at(Point::Read, "TEST", 1024));
    assert_eq!([write(), read(1), read(2)], [Ok(0), Ok(0), Err(0x281)]);
    faults.aim(Fault::Fail, NEXT, at(Point::Write, "TEST", 0));
    assert_eq!([read(1), write(), write()], [Ok(0), Err(0x280), Ok(0)]);
}

#[test]
fn a_held_command_completes_only_when_the_faults_are_cleared() {
    let host = DirectHost::new();
    let faults = &host.device.faults;
    faults.aim(Fault::Hold, NEXT, at(Point::Write, "TEST", 0));
    let held = host.start(1, block_io(0x01, 0, 1), &[7; 512]);
    assert_eq!(host.fetch(1, block_io(0x02, 0, 1), 512), [0; 512]);
    assert!(held.is_outstanding());
    faults.clear();
    assert_eq!(held.wait().0, Ok(0));
    assert_eq!(host.fetch(1, block_io(0x02, 0, 1), 512), [7; 512]);
}

#[test]
fn a_reset_at_a_command_comes_after_its_completion() {
    let device = Device::plain();
    let mut host = PcieHost::new(&device);
    let run = host.prepare_crc();
    let target = at(Point::Command, "TEST", 0);
    device.faults.aim(Fault::Reset, NEXT, target);
    assert!(host.io(run).is_ok());
    assert_eq!(host.get(CSTS), 0b11);
}

#[test]
fn a_detached_namespace_is_announced_and_inactive_until_it_is_put_back() {
    const NOTICE: u64 = 0x04_00_02;
    let device = Device::plain();
    let mut host = PcieHost::new(&device);
    let run = host.prepare_crc();
    let ask_for_notices = sqe(0x09, 0).dword(10, 0x0b).dword(11, 0x100);
    assert_eq!(host.admin(ask_for_notices), Ok(0));
    device.faults.arm(Fault::Detach, NEXT);
    assert_eq!([host.io(run), host.io(run)], [Err(0x00b), Err(0x002)]);
    assert_eq!(host.admin(sqe(0x0c, 0)), Ok(NOTICE));

    let list = DATA;
    assert_eq!(host.admin(get_log(0x04, 0, 0, 8).prps(list, 0)), Ok(0));
    assert_eq!(host.peek(list, 8), [2, 0, 0, 0, 0, 0, 0, 0]);
    host.submit(0, sqe(0x0c, 0));
    assert!(!host.has_completion(0));
    host.function.reinsert();
    assert_eq!(host.reap(0), Ok(NOTICE));
    assert!(host.io(run).is_ok());
}

#[test]
fn memory_survives_a_reset_only_while_it_is_kept() {
    let device = Device::plain();
    let mut host = PcieHost::new(&device);
    let page = DATA;
    let mut survives = || {
        host.poke(page, b"data");
        assert_eq!(host.io(memory_write(0, 4).prps(page, 0)), Ok(0));
        host.restart();
        assert_eq!(host.io(memory_read(0, 4).prps(page, 0)), Ok(0));
        host.peek(page, 4) == b"data"
    };
    device.faults.keep_memory();
    assert!(survives());
    device.faults.clear();
    assert!(!survives());
}
