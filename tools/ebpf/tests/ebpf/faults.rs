// SPDX-License-Identifier: MIT OR Apache-2.0
//! Runs that must fault, and runs just inside each limit that must not.

use std::time::Duration;

use nvme_csd_ebpf::{Call, FaultKind, Image, MAX_FRAMES, Mode, Program};

use crate::support::{EXIT, Fields, assemble, image, run, run_with};

const SIZES: [(u8, i16); 4] = [(0x10, 1), (0x08, 2), (0x00, 4), (0x18, 8)];

fn kind(image: &Image, memory: &[u8]) -> Option<FaultKind> {
    run(image, memory).err().map(|fault| fault.kind)
}

#[test]
fn an_access_succeeds_just_when_all_its_bytes_are_in_the_range() {
    for (size_bits, size) in SIZES {
        for offset in [-size, -1, 0, 11 - size, 12 - size, 11] {
            let inside = (0..=11 - size).contains(&offset);
            let load = image(&[(0x61 | size_bits, 0, 1, offset, 0), EXIT]);
            let store = image(&[(0x62 | size_bits, 1, 0, offset, -1), EXIT]);
            assert_eq!(kind(&load, &[0; 11]), (!inside).then_some(FaultKind::Read));
            assert_eq!(
                kind(&store, &[0; 11]),
                (!inside).then_some(FaultKind::Write)
            );
            assert_eq!(kind(&load, &[]), Some(FaultKind::Read));
        }
    }
}

#[test]
fn a_range_ends_at_its_exact_length() {
    let last = image(&[(0x71, 0, 1, 4, 0), EXIT]);
    let run = |exact: u32| run_with(&last, &mut [vec![7; 8]], &exact.to_le_bytes());
    assert_eq!(run(5), Ok(7));
    let message = "the program read outside its memory at instruction 0: 1 byte at offset 4 of \
                   range 1 (size 4)";
    assert_eq!(run(4).unwrap_err().to_string(), message);
    assert_eq!(run(9).unwrap_err().status(), 0x002);
    let too_many = run_with(&last, &mut vec![vec![7; 8]; 9], &[]);
    assert_eq!(too_many.unwrap_err().kind, FaultKind::InvalidField);
}

#[test]
fn a_stray_pointer_into_any_region_is_stopped() {
    for region in 0..16 {
        for (low, high) in [(1 << 24, region << 28), (-1, region << 28 | 0xfff_ffff)] {
            let pointer = [(0x18, 1, 0, 0, low), (0, 0, 0, 0, high)];
            let code = [&pointer[..], &[(0x79, 0, 1, 0, 0), EXIT]].concat();
            let fault = run(&image(&code), &[0; 64]).unwrap_err();
            assert_eq!((fault.kind, fault.instruction), (FaultKind::Read, 2));
        }
    }
}

#[test]
fn constants_parameters_and_read_only_ranges_cannot_be_written() {
    let constants = [(0x18, 1, 0, 0, 0), (0, 0, 0, 0, 0x2000_0000)];
    let parameters = [(0x85, 0, 0, 0, 3), (0xbf, 1, 0, 0, 0)];
    for pointer in [&constants[..], &parameters, &[]] {
        let outcome = |access: Fields| {
            let code = assemble(&[pointer, &[access, EXIT]].concat());
            let image = Image::new(&code, &[9; 4], 0).unwrap().with_read_only(1);
            run_with(&image, &mut [vec![9; 4]], &[4, 0, 0, 0, 9, 9, 9, 9]).map_err(|f| f.kind)
        };
        assert_eq!(outcome((0x71, 0, 1, 3, 0)), Ok(9));
        assert_eq!(outcome((0x72, 1, 0, 3, 0)), Err(FaultKind::Write));
        assert_eq!(outcome((0xc3, 1, 0, 0, 0xf1)), Err(FaultKind::Write));
    }
}

#[test]
fn an_increment_in_memory_faults_at_the_half_that_is_not_allowed() {
    let increment = image(&[
        (0x61, 0, 1, 0, 0),
        (0x07, 0, 0, 0, 1),
        (0x63, 1, 0, 0, 0),
        EXIT,
    ]);
    let place = |image, memory| run(image, memory).map_err(|f| (f.kind, f.instruction));
    assert_eq!(place(&increment, &[4, 0, 0, 0]), Ok(5));
    assert_eq!(place(&increment, &[4, 0, 0]), Err((FaultKind::Read, 0)));
    let read_only = increment.clone().with_read_only(1);
    assert_eq!(place(&read_only, &[4, 0, 0, 0]), Err((FaultKind::Write, 2)));
    for moved in [
        image(&[
            (0x61, 0, 1, 0, 0),
            (0x07, 1, 0, 0, 1),
            (0x63, 1, 0, 0, 0),
            EXIT,
        ]),
        image(&[
            (0x61, 1, 1, 0, 0),
            (0x07, 0, 0, 0, 1),
            (0x63, 1, 0, 0, 0),
            EXIT,
        ]),
    ] {
        let fault = run(&moved, &[4, 0, 0, 0]).unwrap_err();
        assert_eq!((fault.kind, fault.instruction), (FaultKind::Write, 2));
    }
}

#[test]
fn the_budget_allows_exactly_so_many_instructions() {
    let ten_rounds = image(&[(0x07, 0, 0, 0, 1), (0x55, 0, 0, -2, 10), EXIT]);
    let with = |budget| run(&ten_rounds.clone().with_budget(budget).unwrap(), &[]);
    assert_eq!(with(21), Ok(10));
    let fault = with(20).unwrap_err();
    assert_eq!((fault.kind, fault.instruction), (FaultKind::Budget, 2));
}

#[test]
fn an_endless_loop_ends_whatever_it_is_made_of() {
    let call = [(0x85, 0, 1, 0, 1), (0x05, 0, 0, -2, 0), EXIT];
    let memset = [(0xbf, 3, 2, 0, 0), (0x85, 0, 0, 0, 10), (0x05, 0, 0, -2, 0)];
    let branch = [(0x1d, 0, 0, -1, 0), EXIT];
    for code in [&[(0x06, 0, 0, 0, -1)][..], &call, &memset, &branch] {
        let image = image(code).with_budget(1 << 20).unwrap();
        assert_eq!(kind(&image, &vec![0; 1 << 20]), Some(FaultKind::Budget));
    }
}

#[test]
fn a_run_that_is_out_of_time_forfeits_its_budget() {
    // With its whole budget, it counts to 2^27 and exits.
    let slow = image(&[(0x07, 0, 0, 0, 1), (0x55, 0, 0, -2, (1 << 27) - 1), EXIT]);
    let quick = image(&[(0xb7, 0, 0, 0, 7), EXIT]);
    for mode in [Mode::Interpreted, Mode::Fastest] {
        let run = |image, time| {
            let call = Call {
                ranges: &mut [],
                cparam1: 0,
                cparam2: 0,
                data: &[],
            };
            let program = Program::load(image, mode).unwrap();
            program.run_within(call, time).map_err(|fault| fault.kind)
        };
        assert_eq!(run(&quick, Duration::from_secs(3600)), Ok(7));
        // One late timer does not fail the test.
        assert!((0..100).any(|_| run(&slow, Duration::ZERO) == Err(FaultKind::Budget)));
    }
}

#[test]
fn each_call_has_its_own_frame_and_registers_up_to_the_deepest() {
    // f(n) = n == 0 ? 0 : f(n - 1) + 2n, where one n waits in r6 and the other on the stack.
    let recursive = image(&[
        (0x15, 2, 0, 7, 0),
        (0xbf, 6, 2, 0, 0),
        (0x7b, 10, 2, -512, 0),
        (0x17, 2, 0, 0, 1),
        (0x85, 0, 1, 0, -5),
        (0x79, 1, 10, -512, 0),
        (0x0f, 0, 1, 0, 0),
        (0x0f, 0, 6, 0, 0),
        EXIT,
    ]);
    assert_eq!(run(&recursive, &[0; MAX_FRAMES - 1]), Ok(31 * 32));
    let fault = run(&recursive, &[0; MAX_FRAMES]).unwrap_err();
    assert_eq!((fault.kind, fault.instruction), (FaultKind::Depth, 4));
}

#[test]
fn a_run_sees_nothing_of_the_one_before() {
    // Adds 1 to a word of the heap and one of the stack, and gives the sum of their old values.
    let counter = image(&[
        (0xb7, 1, 0, 0, 8),
        (0x85, 0, 0, 0, 6),
        (0xb7, 1, 0, 0, 1),
        (0xdb, 0, 1, 0, 1),
        (0xb7, 0, 0, 0, 1),
        (0xdb, 10, 0, -8, 1),
        (0x0f, 0, 1, 0, 0),
        EXIT,
    ]);
    for mode in [Mode::Interpreted, Mode::Fastest] {
        let program = Program::load(&counter, mode).unwrap();
        let run = || {
            program.run(Call {
                ranges: &mut [],
                cparam1: 0,
                cparam2: 0,
                data: &[],
            })
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20).for_each(|_| assert_eq!(run(), Ok(0))));
            }
        });
    }
}

#[test]
fn each_kind_of_fault_has_its_documented_status() {
    for (kind, status) in [
        (FaultKind::InvalidField, 0x002),
        (FaultKind::NoRoom, 0x701),
        (FaultKind::Read, 0x710),
        (FaultKind::Write, 0x711),
        (FaultKind::Budget, 0x712),
        (FaultKind::Depth, 0x713),
        (FaultKind::Argument, 0x714),
        (FaultKind::Failed, 0x715),
    ] {
        assert_eq!(kind.status(), status);
        assert_eq!(FaultKind::from_status(status), Some(kind));
    }
}
