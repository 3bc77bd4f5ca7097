// SPDX-License-Identifier: MIT OR Apache-2.0

//! What waits for what.

use std::thread;

use nvme_csd_emulator::controller::Selection;
use nvme_csd_emulator::namespace::ComputeLimits;

use crate::direct_host::{Device, DirectHost, MAX_TRANSFER};
use crate::wire::{
    CHECK_VALUE, CRC32, MEMORY, create_set, deactivate, delete_set, execute, memory_write, range,
};

fn with_engines(engines: usize) -> DirectHost {
    DirectHost::on(
        Device::new(ComputeLimits::default(), engines, 512),
        Selection::All,
    )
}

#[test]
fn a_program_runs_while_another_engine_is_busy() {
    let host = with_engines(2);
    let _busy = host.occupy_engine();
    host.load(0, b"123456789...");
    assert_eq!(
        host.run(host.activate(CRC32), 0, &[(0, 9)]),
        Ok(CHECK_VALUE)
    );
}

#[test]
fn the_short_engine_takes_short_runs_and_no_others() {
    const SHORT: u32 = 256 << 10;
    let host = DirectHost::on(Device::with_short_engine(), Selection::All);
    let crc = host.activate(CRC32);
    let busy = host.occupy_engine();
    let long = host.start_program(crc, 0, &[(1 << 20, SHORT + 4)]);
    assert!(host.run(crc, 0, &[(0, SHORT)]).is_ok());
    assert!(long.is_outstanding());
    drop(busy);
    assert!(long.wait().0.is_ok());
}

#[test]
fn memory_commands_overtake_programs_unless_they_overlap() {
    let host = with_engines(1);
    let crc = host.activate(CRC32);
    host.load(0, b"123456789...");
    let busy = host.occupy_engine();
    let program = host.start_program(crc, 0, &[(0, 9)]);
    let overlapping = host.start(1, memory_write(8, 8), b"overlaps");

    host.load(16, b"adjacent");
    assert_eq!(host.peek(16, 8), b"adjacent");
    assert!(program.is_outstanding() && overlapping.is_outstanding());

    drop(busy);
    assert_eq!(program.wait().0, Ok(CHECK_VALUE));
    assert_eq!(overlapping.wait().0, Ok(0));
    assert_eq!(host.peek(0, 16), b"12345678overlaps");
}

#[test]
fn a_program_and_its_set_are_in_use_until_the_run_completes() {
    let host = with_engines(1);
    let crc = host.activate(CRC32);
    assert_eq!(host.admin(create_set(1), &range(MEMORY, 0, 4)), Ok(1));
    let busy = host.occupy_engine();
    let run = host.start(1, execute(crc, 1, 0, 0), &[]);
    let removals = [
        deactivate(crc),
        deactivate(0xffff),
        delete_set(1),
        delete_set(0xffff),
    ];
    let remove = || removals.map(|command| host.admin(command, &[]));
    assert_eq!(remove(), [Err(0x199), Err(0x199), Err(0x195), Err(0x195)]);
    drop(busy);
    assert!(run.wait().0.is_ok());
    assert_eq!(remove(), [Ok(0); 4]);
}

#[test]
fn queued_program_data_is_bounded_and_given_back() {
    let host = with_engines(1);
    let data = vec![0; MAX_TRANSFER as usize];
    let command = execute(host.activate(CRC32), 0, 0, data.len());
    let busy = host.occupy_engine();
    let queued: Vec<_> = (0..64).map(|_| host.start(1, command, &data)).collect();
    assert_eq!(host.io(command, &data), Err(0x18a));
    drop(busy);
    for run in queued {
        assert_eq!(run.wait().0, Err(0x002));
    }
    assert_eq!(host.io(command, &data), Err(0x002));
}

#[test]
fn racing_commands_never_see_half_of_each_other() {
    const LEN: u32 = 256 << 10;
    let host = with_engines(2);
    let crc = host.activate(CRC32);
    let patterns = [1, 2].map(|byte| vec![byte; LEN as usize]);
    let sums = patterns.each_ref().map(|pattern| {
        host.load(0, pattern);
        host.run(crc, 0, &[(0, LEN)])
    });
    thread::scope(|scope| {
        for pattern in &patterns {
            scope.spawn(|| {
                for _ in 0..200 {
                    host.load(0, pattern);
                    assert!(sums.contains(&host.run(crc, 0, &[(0, LEN)])));
                    assert!(patterns.contains(&host.peek(0, LEN)));
                }
            });
        }
    });
}
