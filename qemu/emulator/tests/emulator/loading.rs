// SPDX-License-Identifier: MIT OR Apache-2.0

//! Load Program.

use nvme_csd_ebpf::{Image, Mode};
use nvme_csd_emulator::namespace::ComputeLimits;

use crate::direct_host::DirectHost;
use crate::wire::{COMPUTE, CRC32, MEMORY, Reply, Sqe, activate, deactivate, sqe};

const EBPF: u32 = 0xc0 << 16;
const EXIT: [u8; 8] = [0x95, 0, 0, 0, 0, 0, 0, 0];

/// `r0 = *(u32 *)(r1 + 0); r0 += r3`, in an image of `len` bytes.
pub fn adder(len: usize) -> Vec<u8> {
    let code = [
        [0x61, 0x10, 0, 0, 0, 0, 0, 0],
        [0x0f, 0x30, 0, 0, 0, 0, 0, 0],
        EXIT,
    ];
    let mut image = Image::from_code(code.as_flattened()).unwrap().to_bytes();
    image.resize(len, 0);
    image
}

fn piece(index: u16, size: usize, offset: usize, len: usize) -> Sqe {
    let command = sqe(0x85, COMPUTE).dword(10, EBPF | u32::from(index));
    let command = command.dword(11, size as u32).dword(14, len as u32);
    command.dword(15, offset as u32)
}

pub fn load(host: &DirectHost, index: u16, image: &[u8]) -> Reply {
    host.admin(piece(index, image.len(), 0, image.len()), image)
}

fn unload(host: &DirectHost, index: u16) -> Reply {
    let command = sqe(0x85, COMPUTE).dword(10, (1 << 24) | u32::from(index));
    host.admin(command, &[])
}

/// The first 16 bytes of an entry of the Program List.
fn listed(host: &DirectHost, index: usize) -> Vec<u8> {
    host.log(0x82, 4096)[64 + 64 * index..][..16].to_vec()
}

fn with(change: impl FnOnce(&mut ComputeLimits)) -> DirectHost {
    let mut limits = ComputeLimits::default();
    change(&mut limits);
    DirectHost::with_limits(limits)
}

#[test]
fn the_type_log_names_ebpf_unless_it_is_off() {
    let mut expected = [0; 64];
    (expected[0], expected[32], expected[33]) = (1, 0xc0, 1);
    expected[40..53].copy_from_slice(b"nvme-csd eBPF");
    assert_eq!(DirectHost::new().log(0x83, 64), expected);

    let host = with(|limits| limits.ebpf = None);
    assert_eq!(host.log(0x83, 64), [0; 64]);
    assert_eq!(load(&host, 0, &adder(64)), Err(0x190));
}

#[test]
fn a_program_sent_in_pieces_runs_once_it_is_whole_and_active() {
    for mode in [Mode::Fastest, Mode::Interpreted] {
        let host = with(|limits| limits.ebpf = Some(mode));
        let image = adder(64);
        let with_id = piece(2, 64, 0, 20).dword(10, (1 << 25) | EBPF | 2);
        assert_eq!(
            host.admin(with_id.qword(12, 0x0807_0605_0403_0201), &image[..20]),
            Ok(0)
        );
        assert_eq!(host.admin(activate(2), &[]), Err(0x196));
        // Only the first piece says what the program is.
        assert_eq!(
            host.admin(piece(2, 0, 20, 44).dword(10, 2), &image[20..]),
            Ok(0)
        );
        let described = [0b00_1001, 0xc0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8];
        assert_eq!(listed(&host, 2), described);

        host.load(8, &[5, 0, 0, 0]);
        assert_eq!(host.run(2, 0, &[(8, 4)]), Err(0x198));
        assert_eq!(host.admin(activate(2), &[]), Ok(0));
        assert_eq!(host.run(2, 1 << 40, &[(8, 4)]), Ok((1 << 40) + 5));
        assert_eq!(listed(&host, 2)[0], 0b00_1101);
    }
}

#[test]
fn a_program_that_strays_or_never_ends_fails_and_harms_nothing() {
    let host = DirectHost::new();
    let endless = Image::from_code([[0x05, 0, 0xff, 0xff, 0, 0, 0, 0], EXIT].as_flattened());
    let endless = endless.unwrap().with_budget(1000).unwrap().to_bytes();
    for (index, image) in [(0, adder(64)), (2, endless)] {
        assert_eq!(load(&host, index, &image), Ok(0));
        assert_eq!(host.admin(activate(index), &[]), Ok(0));
        let status = host.run(index, 0, &[(0, 3)]).unwrap_err();
        assert_eq!(status >> 8, 7, "a vendor-specific status");
    }
    assert_eq!(host.run(0, 9, &[(0, 4)]), Ok(9));
}

#[test]
fn each_kind_of_bad_load_has_its_status_and_leaves_the_index_empty() {
    let host = with(|limits| limits.load_granularity = 5);
    let image = adder(64);
    let whole = piece(0, 64, 0, 64);
    for (command, len, status) in [
        (whole.dword(1, MEMORY), 64, 0x00b),
        (whole.dword(10, 0xc1 << 16), 64, 0x190),
        (whole.dword(10, (2 << 25) | EBPF), 64, 0x002),
        (piece(999, 64, 0, 64), 64, 0x18f),
        (piece(host.index_of(CRC32), 64, 0, 64), 64, 0x19a),
        (piece(0, 64, 0, 0), 0, 0x002),
        (piece(0, 64, 0, 48), 48, 0x002),
        (piece(0, 80, 0, 64), 64, 0x002),
        (piece(0, 32, 0, 64), 64, 0x002),
        (piece(0, 64, 32, 32), 32, 0x002),
        (piece(0, 2 << 20, 0, 64), 64, 0x19b),
        (piece(0, 32, 0, 32), 32, 0x18e),
    ] {
        assert_eq!(host.admin(command, &image[..len]), Err(status));
        assert_eq!(listed(&host, 0), [0; 16]);
    }
    assert_eq!(host.admin(whole, &image), Ok(0));
    assert_eq!(host.admin(whole, &image), Err(0x199));
}

#[test]
fn pieces_come_in_sequence_and_stay_inside_the_program() {
    let host = DirectHost::new();
    let image = adder(128);
    assert_eq!(host.admin(piece(0, 96, 0, 32), &image[..32]), Ok(0));
    assert_eq!(host.admin(piece(0, 96, 64, 32), &image[64..96]), Err(0x002));
    assert_eq!(host.admin(piece(0, 96, 32, 96), &image[32..]), Err(0x002));
    assert_eq!(host.admin(piece(0, 96, 32, 64), &image[32..96]), Ok(0));
    assert_eq!(host.admin(activate(0), &[]), Ok(0));
}

#[test]
fn unloading_gives_the_room_back_but_spares_what_is_active_or_built_in() {
    let host = with(|limits| limits.program_mebibytes = 1);
    let half = adder(512 << 10);
    assert_eq!(
        [0, 2, 4].map(|index| load(&host, index, &half)),
        [Ok(0), Ok(0), Err(0x194)]
    );
    assert_eq!(host.admin(activate(0), &[]), Ok(0));
    assert_eq!(unload(&host, 0), Err(0x199));
    assert_eq!(host.admin(deactivate(0), &[]), Ok(0));
    assert_eq!(
        [0, 0].map(|index| unload(&host, index)),
        [Ok(0), Err(0x196)]
    );
    assert_eq!(load(&host, 4, &half), Ok(0));

    let crc = host.index_of(CRC32);
    assert_eq!(unload(&host, crc), Err(0x19a));
    assert_eq!(unload(&host, 0xffff), Ok(0));
    assert_eq!([listed(&host, 2), listed(&host, 4)], [[0; 16]; 2]);
    assert_eq!(host.index_of(CRC32), crc);
}

#[test]
fn loading_waits_for_no_engine_and_equal_programs_come_and_go_apart() {
    let host = DirectHost::new();
    let busy = host.occupy_engine();
    for index in [0, 2] {
        assert_eq!(load(&host, index, &adder(64)), Ok(0));
    }
    assert_eq!(host.admin(activate(0), &[]), Ok(0));
    let waiting = host.start_program(0, 9, &[(0, 4)]);
    assert_eq!(unload(&host, 0xffff), Err(0x199));
    assert_eq!(unload(&host, 2), Ok(0));
    drop(busy);
    assert_eq!(waiting.wait().0, Ok(9));
}
