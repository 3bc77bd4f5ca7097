// SPDX-License-Identifier: MIT OR Apache-2.0

//! The NVM command set.

use nvme_csd_emulator::controller::Selection;
use nvme_csd_emulator::namespace::ComputeLimits;

use crate::direct_host::{DISK_LEN, Device, DirectHost};
use crate::wire::{BLOCK, block_io, identify, noise, sqe};

#[test]
fn blocks_of_both_sizes_read_back_from_where_they_were_written() {
    for (size, shift) in [(512, 9), (4096, 12)] {
        let device = Device::new(ComputeLimits::default(), 1, size as u64);
        let host = DirectHost::on(device, Selection::All);
        let page = host.fetch(0, identify(0x00, 0, BLOCK), 4096);
        assert_eq!(page[..8], (DISK_LEN >> shift).to_le_bytes());
        assert_eq!(page[130], shift);

        let data = noise(300 * size);
        assert_eq!(host.io(block_io(0x01, 7, 300), &data), Ok(0));
        assert_eq!(host.fetch(1, block_io(0x02, 7, 300), data.len()), data);
        let edge = host.fetch(1, block_io(0x02, 6, 2), 2 * size);
        assert_eq!(edge, [&vec![0; size], &data[..size]].concat());
    }
}

#[test]
fn write_zeroes_and_deallocate_clear_only_their_blocks() {
    let host = DirectHost::new();
    let mut expected = noise(16 * 512);
    assert_eq!(host.io(block_io(0x01, 0, 16), &expected), Ok(0));

    assert_eq!(host.io(block_io(0x08, 1, 2), &[]), Ok(0));
    expected[512..3 * 512].fill(0);
    let blocks = |first| [0, 0, 0, 0, 3, 0, 0, 0, first, 0, 0, 0, 0, 0, 0, 0];
    assert_eq!(host.io(sqe(0x09, BLOCK).dword(11, 4), &blocks(9)), Ok(0));
    expected[9 * 512..12 * 512].fill(0);
    let mut padded = [blocks(13), blocks(3)].concat();
    padded.resize(4096, 0);
    assert_eq!(host.io(sqe(0x09, BLOCK).dword(11, 4), &padded), Ok(0));
    expected[13 * 512..].fill(0);
    assert_eq!(host.io(sqe(0x09, BLOCK), &blocks(5)), Ok(0), "a mere hint");
    assert_eq!(host.fetch(1, block_io(0x02, 0, 16), 16 * 512), expected);
}

#[test]
fn access_past_the_end_or_the_transfer_limit_is_refused() {
    let host = DirectHost::new();
    let last = DISK_LEN / 512 - 1;
    assert_eq!(host.io(block_io(0x01, last, 1), &[0; 512]), Ok(0));
    for opcode in [0x01, 0x02, 0x08] {
        assert_eq!(host.io(block_io(opcode, last, 2), &[0; 1024]), Err(0x080));
        assert_eq!(
            host.io(block_io(opcode, u64::MAX, 2), &[0; 1024]),
            Err(0x080)
        );
    }
    assert_eq!(host.io(block_io(0x02, 0, 8193), &[]), Err(0x002));
}

#[test]
fn compare_finds_one_wrong_bit_and_changes_nothing() {
    let host = DirectHost::new();
    assert_eq!(host.fetch(0, identify(0x01, 0, 0), 4096)[520] & 1, 1);
    let data = noise(300 * 512);
    assert_eq!(host.io(block_io(0x01, 7, 300), &data), Ok(0));
    let mut other = data.clone();
    other[300 * 512 - 1] ^= 1;
    assert_eq!(host.io(block_io(0x05, 7, 300), &other), Err(0x285));
    assert_eq!(host.io(block_io(0x05, 7, 300), &data), Ok(0));
    assert_eq!(host.io(block_io(0x05, u64::MAX, 1), &[0; 512]), Err(0x080));
}
