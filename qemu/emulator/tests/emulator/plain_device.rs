// SPDX-License-Identifier: MIT OR Apache-2.0

//! `profile=plain`.

use std::io::Write;
use std::num::NonZeroU64;
use std::process::Command;

use nvme_csd_emulator::controller::Selection;
use nvme_csd_emulator::fault::{Fault, Lie, Schedule};
use tempfile::NamedTempFile;

use crate::direct_host::DirectHost;
use crate::wire::{
    CHECK_VALUE, COMPUTE, MEMORY, Reply, activate, deactivate, execute, identify, noise, range, sqe,
};

const COPY: u16 = 0;
const FNV: u16 = 1;
const DEFLATE: u16 = 2;
const INFLATE: u16 = 3;
const CRC: u16 = 4;

const INPUT: (u64, u32) = (0, 8192);
const OUTPUT: (u64, u32) = (8192, 8192);
const INVALID_FIELD: Reply = Err(0x002);

fn plain() -> DirectHost {
    DirectHost::configured("profile=plain")
}

/// Runs a program on `input`, which is loaded at the start of local memory.
fn run(host: &DirectHost, index: u16, input: &[u8], cparam2: u64, ranges: &[(u64, u32)]) -> Reply {
    assert_eq!(host.admin(deactivate(0xffff), &[]), Ok(0));
    assert_eq!(host.admin(activate(index), &[]), Ok(0));
    let mut padded = input.to_vec();
    padded.resize(input.len().next_multiple_of(4), 0xff);
    host.load(0, &padded);
    host.run_on_set(index, [input.len() as u64, cparam2], ranges)
}

/// The output of a program that has one.
fn transform(host: &DirectHost, index: u16, input: &[u8], cparam2: u64) -> Vec<u8> {
    let written = run(host, index, input, cparam2, &[INPUT, OUTPUT]).unwrap();
    host.peek(OUTPUT.0, OUTPUT.1)[..written as usize].to_vec()
}

fn gzip(option: &str, input: &[u8]) -> Vec<u8> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(input).unwrap();
    let mut gzip = Command::new("gzip");
    let output = gzip.arg(option).stdin(file.reopen().unwrap()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn text(len: usize) -> Vec<u8> {
    noise(len).iter().map(|byte| b'a' + byte % 4).collect()
}

#[test]
fn it_has_the_model_limits_and_programs_of_its_table() {
    let host = plain();
    let page = |cns, csi, nsid| host.fetch(0, identify(cns, csi, nsid), 4096);
    let controller = page(0x01, 0, 0);
    assert_eq!(controller[24..64].trim_ascii_end(), b"Plain CSD");
    assert_eq!(4096 << controller[77], 128 << 10);
    assert_eq!(page(0x02, 0, 0)[..12], [2, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(page(0x05, 3, MEMORY)[..8], (4u64 << 20).to_le_bytes());
    assert_eq!(page(0x05, 4, COMPUTE)[..8], [2, 0, 8, 0, 9, 0, 4, 0]);

    // Five device-defined programs, inactive and without identifiers, and nothing to download.
    let mut list = vec![0; 512];
    list[0] = 5;
    (1..=5).for_each(|entry| list[64 * entry] = 2);
    assert_eq!(host.log(0x82, 512), list);
    assert_eq!(host.log(0x83, 64), [0; 64]);
    assert_eq!(host.admin(sqe(0x85, COMPUTE), &[]), Err(0x001));
}

#[test]
fn other_settings_override_the_profile_in_any_order() {
    for settings in ["memory=1M,profile=plain", "profile=plain,memory=1M"] {
        let host = DirectHost::configured(settings);
        let memory = host.fetch(0, identify(0x05, 3, MEMORY), 4096);
        assert_eq!(memory[..8], (1u64 << 20).to_le_bytes());
        assert_eq!(host.fetch(0, identify(0x05, 4, COMPUTE), 4096)[4], 9);
    }
}

#[test]
fn local_memory_starts_with_new_noise_and_keeps_what_is_written() {
    let host = plain();
    host.load(65532, b"12345678");
    let places = [0, 64 << 10, (4 << 20) - (64 << 10)];
    let before = places.map(|start| host.peek(start, 64 << 10));
    for part in &before {
        assert!(part.iter().filter(|&&byte| byte == 0).count() < 1024);
    }
    assert_eq!(host.peek(65532, 8), b"12345678");
    assert_eq!(host.peek(0, 64 << 10), before[0]);

    let after_reset = DirectHost::on(host.device, Selection::All);
    assert_ne!(after_reset.peek(65532, 8), b"12345678");
    assert_ne!(after_reset.peek(0, 8), [0; 8]);
}

#[test]
fn the_checksums_give_their_published_values() {
    let host = plain();
    let sum = |index, input: &[u8], cparam2| run(&host, index, input, cparam2, &[INPUT]).unwrap();
    assert_eq!(sum(FNV, b"", 0), 0xcbf2_9ce4_8422_2325);
    assert_eq!(sum(FNV, b"foobar", 0), 0x8594_4171_f739_67e8);
    assert_eq!(sum(CRC, b"123456789", 0), CHECK_VALUE);
    assert_eq!(sum(CRC, b"6789", sum(CRC, b"12345", 0)), CHECK_VALUE);
}

#[test]
fn copy_writes_exactly_its_input() {
    let host = plain();
    let mut expected = host.peek(OUTPUT.0, 8);
    expected[..5].copy_from_slice(b"hello");
    assert_eq!(transform(&host, COPY, b"hello", 0), b"hello");
    assert_eq!(host.peek(OUTPUT.0, 8), expected);
}

#[test]
fn deflate_and_inflate_agree_with_gzip() {
    let host = plain();
    // The last one fills the output range exactly.
    for input in [text(0), text(5001), text(8192)] {
        let member = gzip("-c", &input);
        let (header, rest) = member.split_at(10);
        let (stream, trailer) = rest.split_at(rest.len() - 8);
        assert_eq!(transform(&host, INFLATE, stream, 0), input);
        let ours = transform(&host, DEFLATE, &input, 6);
        assert_eq!(gzip("-dc", &[header, &ours, trailer].concat()), input);
    }
}

#[test]
fn every_failure_is_an_invalid_field() {
    let host = plain();
    let input = text(5000);
    let stream = transform(&host, DEFLATE, &input, 1);
    let (both, small) = ([INPUT, OUTPUT], [INPUT, (OUTPUT.0, 512)]);
    // The stream's last byte is still in the range, beyond the length.
    host.load(
        0,
        &[&stream[..], &[0; 3]].concat()[..stream.len().next_multiple_of(4)],
    );
    assert_eq!(host.admin(activate(INFLATE), &[]), Ok(0));
    let inflate = |len: usize| host.run_on_set(INFLATE, [len as u64, 0], &both);
    assert_eq!(inflate(stream.len()), Ok(5000));
    assert_eq!(inflate(stream.len() - 1), INVALID_FIELD);

    for (index, input, cparam2, ranges) in [
        (COPY, &input[..], 0, &small[..]),
        (DEFLATE, &input, 6, &small),
        (INFLATE, &stream, 0, &small),
        (INFLATE, &[0xff; 8], 0, &both),
        (INFLATE, &[], 0, &both),
        (FNV, &input, 0, &[(0, 512)]),
        (COPY, &input, 0, &[INPUT]),
        (CRC, &input, 0, &both),
        (COPY, &input, 1, &both),
        (FNV, &input, 1, &[INPUT]),
        (INFLATE, &stream, 1, &both),
        (DEFLATE, &input, 0, &both),
        (DEFLATE, &input, 10, &both),
        (DEFLATE, &input, 0x106, &both),
        (CRC, &input, 1 << 32, &[INPUT]),
    ] {
        let reply = run(&host, index, input, cparam2, ranges);
        assert_eq!(reply, INVALID_FIELD, "{index} {cparam2} {ranges:?}");
    }
}

#[test]
fn programs_take_no_parameter_block_by_either_way() {
    let host = plain();
    assert_eq!(run(&host, CRC, b"123456789", 0, &[INPUT]), Ok(CHECK_VALUE));
    let data = [&range(MEMORY, 0, 512)[..], &[4, 0, 0, 0]].concat();
    let inline = execute(CRC, 0, 1, data.len()).qword(10, 9);
    assert_eq!(host.io(inline, &data), Ok(CHECK_VALUE));

    host.load(OUTPUT.0, b"\x7fCSDPAR\0\0\0\0\0");
    let reply = host.run_on_set(CRC, [1 << 63 | 9, 0], &[INPUT, OUTPUT]);
    assert_eq!(reply, INVALID_FIELD);
}

#[test]
fn faults_strike_each_program() {
    let host = plain();
    let arm = |fault| (host.device.faults).arm(fault, Schedule::After(NonZeroU64::MIN));
    let input = text(5000);
    let stream = transform(&host, DEFLATE, &input, 6);
    for (index, input, level) in [
        (COPY, &input, 0),
        (DEFLATE, &input, 6),
        (INFLATE, &stream, 0),
    ] {
        let good = transform(&host, index, input, level);
        arm(Fault::Corrupt);
        let bad = transform(&host, index, input, level);
        let flips = good.iter().zip(&bad).map(|(a, b)| (a ^ b).count_ones());
        assert_eq!((bad.len(), flips.sum::<u32>()), (good.len(), 1));
        arm(Fault::Overlong);
        assert!(run(&host, index, input, level, &[INPUT, OUTPUT]).unwrap() > 1 << 30);
    }
    for index in [FNV, CRC] {
        let good = run(&host, index, &input, 0, &[INPUT]).unwrap();
        arm(Fault::Corrupt);
        assert_eq!(run(&host, index, &input, 0, &[INPUT]), Ok(good ^ 1));
        arm(Fault::Fail);
        assert_eq!(run(&host, index, &input, 0, &[INPUT]), Err(0x006));
    }
}

#[test]
fn every_lie_changes_an_answer() {
    let host = plain();
    let answers = || {
        let pages = [(0x05, 4, COMPUTE), (0x05, 3, MEMORY), (0x08, 0, COMPUTE)];
        let pages = pages.map(|(cns, csi, nsid)| host.fetch(0, identify(cns, csi, nsid), 4096));
        (pages, host.log(0x82, 64))
    };
    let truth = answers();
    for lie in [
        Lie::HugeUnit,
        Lie::NoMemory,
        Lie::MoreMemory,
        Lie::HugeMemory,
        Lie::NoPrograms,
        Lie::MorePrograms,
        Lie::HugePrograms,
        Lie::AllReachable,
    ] {
        host.device.faults.tell(lie);
        assert!(answers() != truth, "{lie:?}");
        host.device.faults.clear();
    }
}
