// SPDX-License-Identifier: GPL-2.0

//! Commands, against dwords written out from the command sets' figures.

use crate::{
    align::Align,
    nvme::command::{
        block_descriptor, copy_descriptor, enable_memory_copy, range_descriptor, Cns, Command, Csi,
        Execute, Piece, Queue,
    },
};
use kernel::prelude::*;

/// Whether `command` has these dwords, and zero in the others.
fn has(command: Command, dwords: &[(usize, u32)]) -> bool {
    let mut expected = [0; 16];
    for &(index, value) in dwords {
        expected[index] = value.to_le();
    }
    command.to_le() == expected
}

#[kunit_tests(nvme_csd_commands)]
mod tests {
    use super::*;

    #[test]
    fn execute_has_its_data_length_in_cdw4() {
        let execute = Execute {
            index: 0x1234,
            ranges: 3,
            data_bytes: 108,
            cparam: [0x1111_2222_3333_4444, 0x5555_6666_7777_8888],
        };
        let expected = [
            (0, 0x01),
            (1, 7),
            (2, 0x1234),
            (3, 3),
            (4, 108),
            (10, 0x3333_4444),
            (11, 0x1111_2222),
            (12, 0x7777_8888),
            (13, 0x5555_6666),
        ];
        assert!(has(Command::execute(7, &execute), &expected));
    }

    #[test]
    fn memory_commands_count_plain_bytes() {
        let expected = |opcode| [(0, opcode), (1, 2), (10, 0x10), (11, 5), (12, 4096)];
        assert!(has(
            Command::memory_read(2, 0x5_0000_0010, 4096),
            &expected(0x02)
        ));
        assert!(has(
            Command::memory_fill(2, 0x5_0000_0010, 4096),
            &expected(0x04)
        ));
        assert!(has(
            Command::memory_write(2, 0x5_0000_0010, 4096),
            &expected(0x05)
        ));
    }

    #[test]
    fn memory_copy_uses_format_4_with_one_source() {
        let expected = [(0, 0x01), (1, 2), (2, 0x104), (10, 0x40), (12, 0x400)];
        assert!(has(Command::memory_copy(2, 0x40, 0x104), &expected));
        let mut source = [0; 32];
        (source[0], source[8], source[12], source[16], source[17]) = (2, 0x80, 1, 0x04, 0x01);
        assert_eq!(copy_descriptor(2, 0x1_0000_0080, 0x104), source);
    }

    #[test]
    fn a_range_has_its_length_before_its_start() {
        let mut range = [0; 32];
        (range[0], range[4], range[5], range[8], range[12]) = (2, 0x04, 0x01, 0x80, 1);
        assert_eq!(range_descriptor(2, 0x1_0000_0080, 0x104), range);
    }

    #[test]
    fn admin_commands_name_the_command_set() {
        let identify = Command::identify(Cns::CommandSetNamespace, 3, Csi::MEMORY);
        assert!(has(
            identify,
            &[(0, 0x06), (1, 3), (10, 5), (11, 0x0300_0000)]
        ));
        let log = [
            (0, 0x02),
            (1, 3),
            (10, 0x03ff_0082),
            (12, 8192),
            (14, 0x0400_0000),
        ];
        assert!(has(Command::program_list(3, 8192, 4096), &log));
    }

    #[test]
    fn management_commands_place_their_selectors() {
        assert!(has(
            Command::set_active(3, 9, true),
            &[(0, 0x88), (1, 3), (10, 0x1_0009)]
        ));
        assert!(has(
            Command::set_active(3, 9, false),
            &[(0, 0x88), (1, 3), (10, 9)]
        ));
        assert!(has(
            Command::create_range_set(3, 1),
            &[(0, 0x89), (1, 3), (11, 1)]
        ));
        assert!(has(
            Command::delete_range_set(3, 5),
            &[(0, 0x89), (1, 3), (10, 0x5_0001)]
        ));
    }

    #[test]
    fn a_piece_of_a_program_has_its_length_before_its_offset() {
        let piece = Piece {
            index: 0x102,
            type_code: 0xc0,
            program_bytes: 12288,
            offset: 8192,
            bytes: 4096,
        };
        let load = [
            (0, 0x85),
            (1, 3),
            (10, 0xc0_0102),
            (11, 12288),
            (14, 4096),
            (15, 8192),
        ];
        assert!(has(Command::load_program(3, &piece), &load));
        let unload = [(0, 0x85), (1, 3), (10, 0x100_0102)];
        assert!(has(Command::unload_program(3, 0x102), &unload));
    }

    #[test]
    fn the_effects_log_is_asked_for_by_command_set() {
        let expected = [(0, 0x02), (1, u32::MAX), (10, 0x3ff_0005), (14, 0x300_0000)];
        assert!(has(Command::effects(Csi::MEMORY, 4096), &expected));
    }

    #[test]
    fn enabling_copy_keeps_the_other_host_behavior() {
        let mut behavior = [1, 0, 1, 0, 0x08, 0];
        enable_memory_copy(&mut behavior, false);
        assert_eq!(behavior, [1, 0, 1, 0, 0x18, 0]);
        enable_memory_copy(&mut behavior, true);
        assert_eq!(behavior, [1, 0, 1, 0, 0x1c, 0]);
    }

    #[test]
    fn blocks_are_copied_in_with_format_2_and_out_with_format_4() {
        let inward = [(0, 0x01), (1, 3), (2, 0x200), (10, 0x40), (12, 0x200)];
        assert!(has(Command::memory_copy_blocks(3, 0x40, 0x200), &inward));
        let mut source = [0; 32];
        (source[0], source[8], source[12], source[16], source[17]) = (4, 9, 1, 0xff, 0xff);
        assert_eq!(block_descriptor(4, 0x1_0000_0009, 1 << 16), source);
        let outward = [(0, 0x19), (1, 4), (10, 9), (11, 1), (12, 0x400)];
        assert!(has(Command::block_copy(4, 0x1_0000_0009), &outward));
    }

    #[test]
    fn a_proof_reads_and_compares_from_block_0() {
        let read = Command::read_first(7, Align::PAGE, 16);
        let compare = Command::compare_first(7, Align::PAGE, 16);
        assert!(has(read, &[(0, 0x02), (1, 7), (12, 15)]));
        assert!(has(compare, &[(0, 0x05), (1, 7), (12, 15)]));
    }

    #[test]
    fn a_command_knows_its_queue_and_the_bytes_that_it_transfers() {
        let is = |command: Command, queue, bytes| {
            command.queue() == queue && command.data_bytes() == bytes
        };
        let identify = Command::identify(Cns::Controller, 0, Csi::NVM);
        assert!(is(identify, Queue::Admin, 4096));
        assert!(is(Command::create_range_set(1, 3), Queue::Admin, 96));
        assert!(is(Command::unload_program(1, 9), Queue::Admin, 0));
        assert!(is(Command::memory_read(2, 0, 12), Queue::Io, 12));
        assert!(is(Command::memory_fill(2, 0, 12), Queue::Io, 0));
        assert!(is(Command::memory_copy(2, 0, 4096), Queue::Io, 32));
        // A zero-based count cannot say "nothing".
        assert!(is(Command::associations(0), Queue::Admin, 4));
        assert!(is(Command::read_first(7, Align::PAGE, 0), Queue::Io, 4096));
    }
}
