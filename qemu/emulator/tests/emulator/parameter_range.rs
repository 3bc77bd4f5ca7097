// SPDX-License-Identifier: MIT OR Apache-2.0

//! The parameter block in a last range, for a host that cannot set DLEN.

use std::num::NonZeroU64;

use nvme_csd_ebpf::Image;
use nvme_csd_emulator::fault::{Fault, Schedule};
use nvme_csd_programs::{PARAMETERS_IN_LAST_RANGE, PROGRAMS, parameter_range};

use crate::direct_host::DirectHost;
use crate::loading::{adder, load};
use crate::wire::{CHECK_VALUE, CRC32, DEFLATE, activate, noise};

const BIT: u64 = 1 << 63;
const LAST: (u64, u32) = (1 << 20, 64);

/// Writes a parameter range whose block is these words, with junk after it.
fn place(host: &DirectHost, block: &[u32]) {
    let block: Vec<_> = block.iter().flat_map(|word| word.to_le_bytes()).collect();
    let length = (block.len() as u32).to_le_bytes();
    host.load(LAST.0, &[0xee; 64]);
    host.load(LAST.0, &[b"\x7fCSDPAR\0", &length[..], &block].concat());
}

#[test]
fn the_library_writes_the_documented_bytes() {
    assert_eq!(PARAMETERS_IN_LAST_RANGE, BIT);
    assert_eq!(parameter_range(b"abc"), b"\x7fCSDPAR\0\x03\0\0\0abc");
}

#[test]
fn a_built_in_program_gets_its_exact_lengths_and_the_rest_of_cparam1() {
    let host = DirectHost::new();
    let crc = host.activate(CRC32);
    host.load(0, b"12345...6789");
    place(&host, &[5]);
    let start = host.run_on_set(crc, [BIT, 0], &[(0, 8), LAST]).unwrap();
    place(&host, &[4]);
    let whole = host.run_on_set(crc, [BIT | start, 0], &[(8, 512), LAST]);
    assert_eq!(whole, Ok(CHECK_VALUE));
}

#[test]
fn a_corrupt_run_damages_its_output_and_not_its_parameters() {
    let host = DirectHost::new();
    let deflate = host.activate(DEFLATE);
    host.load(0, &noise(1000));
    place(&host, &[999, 4096]);
    let run = |to| host.run_on_set(deflate, [BIT | 0x600, 0], &[(0, 1000), (to, 4096), LAST]);
    let (written, parameters) = (run(4096), host.peek(LAST.0, LAST.1));
    (host.device.faults).arm(Fault::Corrupt, Schedule::After(NonZeroU64::MIN));
    assert_eq!(run(8192), written);
    assert_ne!(host.peek(4096, 1000), host.peek(8192, 1000));
    assert_eq!(host.peek(LAST.0, LAST.1), parameters);
}

#[test]
fn a_block_that_does_not_fit_its_range_is_refused() {
    let host = DirectHost::new();
    let crc = host.activate(CRC32);
    place(&host, &[4]);
    let run = |len| host.run_on_set(crc, [BIT, 0], &[(0, 8), (LAST.0, len)]);
    assert!(run(16).is_ok());
    assert_eq!([12, 8, 4, 0].map(run), [Err(0x002); 4]);
}

#[test]
fn an_ebpf_program_gets_its_parameters_beside_eight_ranges() {
    // `r6 = r3; r6 += r2; r0 = *(u32 *)parameters(); r0 += r6`
    let code = [
        [0xbf, 0x36, 0, 0, 0, 0, 0, 0],
        [0x0f, 0x26, 0, 0, 0, 0, 0, 0],
        [0x85, 0, 0, 0, 3, 0, 0, 0],
        [0x61, 0, 0, 0, 0, 0, 0, 0],
        [0x0f, 0x60, 0, 0, 0, 0, 0, 0],
        [0x95, 0, 0, 0, 0, 0, 0, 0],
    ];
    let host = DirectHost::new();
    let image = Image::from_code(code.as_flattened()).unwrap().to_bytes();
    assert_eq!(load(&host, 0, &image), Ok(0));
    assert_eq!(host.admin(activate(0), &[]), Ok(0));
    place(&host, &[3, 4, 4, 4, 4, 4, 4, 4, 0x500]);
    let ranges: Vec<_> = (0..8).map(|n| (4 * n, 4)).chain([LAST]).collect();
    assert_eq!(host.run_on_set(0, [BIT | 0x70, 0], &ranges), Ok(0x573));
}

#[test]
fn otherwise_bit_63_is_an_ordinary_bit() {
    let host = DirectHost::new();
    assert_eq!(load(&host, 0, &adder(64)), Ok(0));
    assert_eq!(host.admin(activate(0), &[]), Ok(0));
    host.load(0, &[7, 0, 0, 0]);
    // First with no signature, and then with program data.
    assert_eq!(host.run_on_set(0, [BIT, 0], &[(0, 4), LAST]), Ok(BIT | 7));
    place(&host, &[4]);
    assert_eq!(host.run(0, BIT, &[(0, 4), LAST]), Ok(BIT | 7));

    // No built-in program has another use for it.
    for program in PROGRAMS {
        let index = host.activate(program.id);
        for cparam1 in [0, 1, 3, 0x100, 0x102] {
            for ranges in [&[(0, 128)][..], &[(0, 128), (4096, 128)]] {
                let reply = host.run(index, BIT | cparam1, ranges);
                assert_eq!(reply, Err(0x002), "{}", program.name);
            }
        }
    }
}
