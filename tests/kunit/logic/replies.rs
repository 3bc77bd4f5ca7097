// SPDX-License-Identifier: GPL-2.0

//! What a device sends, true or not.

use crate::{
    failure::{Failure, Outcome, Reply},
    nvme::{
        command::{Cns, Csi, MEMORY_COPY, MEMORY_FILL},
        effects::supports,
        identify::{command_set, is_shared, BlockLimits, ComputeLimits, Identity, MemoryLimits},
        program_list::{
            active_indexes, downloaded_indexes, empty_indexes, log_bytes, programs, Program,
        },
        program_types::program_types,
        reachability::keeps_apart,
        status::Status,
        Invalid,
    },
};
use kernel::prelude::*;

fn outcome(cancelled: bool, status: u16, block_status: Result) -> Outcome<u64> {
    Reply {
        cancelled,
        status,
        block_status,
        result: 42,
    }
    .outcome()
}

fn memory(size: u64, per_command: u64, per_source: u32) -> Result<MemoryLimits, Invalid> {
    let mut data = [0; 32];
    data[0..8].copy_from_slice(&size.to_le_bytes());
    data[13..21].copy_from_slice(&per_command.to_le_bytes());
    data[21..25].copy_from_slice(&per_source.to_le_bytes());
    MemoryLimits::parse(&data)
}

#[kunit_tests(nvme_csd_replies)]
mod tests {
    use super::*;

    #[test]
    fn only_a_successful_answer_has_a_result() {
        assert_eq!(outcome(false, 0, Ok(())), Ok(42));
        assert_eq!(outcome(false, 0, Err(EINVAL)), Err(Failure::Host(EINVAL)));
        assert_eq!(outcome(false, 0, Err(ENODEV)), Err(Failure::Gone));
    }

    #[test]
    fn a_status_loses_its_retry_bits() {
        assert_eq!(
            outcome(false, 0x4198, Err(EIO)),
            Err(Failure::Device(Status::PROGRAM_NOT_ACTIVATED))
        );
    }

    #[test]
    fn cancellation_and_path_errors_mean_a_reset() {
        assert_eq!(outcome(true, 0, Ok(())), Err(Failure::Reset));
        assert_eq!(outcome(false, 0x370, Err(EIO)), Err(Failure::Reset));
    }

    #[test]
    fn a_namespace_that_this_path_does_not_serve_is_no_reset() {
        let status = Status(0x302);
        assert_eq!(
            outcome(false, 0x302, Err(EIO)),
            Err(Failure::Device(status))
        );
        assert!(status.refuses_copy());
    }

    #[test]
    fn the_command_set_is_found_after_other_descriptors() {
        let descriptors = [
            1, 8, 0, 0, 4, 4, 4, 4, 4, 4, 4, 4, 4, 1, 0, 0, 3, 0, 0, 0, 0,
        ];
        assert_eq!(command_set(&descriptors), Csi::MEMORY);
    }

    #[test]
    fn broken_descriptors_name_no_command_set() {
        assert_eq!(command_set(&[1, 200, 0, 0, 4, 1, 0, 0, 4]), Csi::NVM);
        assert_eq!(command_set(&[4, 0, 0, 0, 4]), Csi::NVM);
        assert_eq!(command_set(&[4, 1, 0, 0]), Csi::NVM);
    }

    #[test]
    fn compute_limits_are_clamped_to_what_a_command_can_say() {
        let limits = |data: [u8; 7]| {
            ComputeLimits::parse(&data).map(|l| (l.range_unit.bytes(), l.max_ranges))
        };
        assert_eq!(limits([9, 9, 9, 9, 12, 0, 5]), Ok((4096, 5)));
        assert_eq!(limits([0; 7]), Ok((4, 128)));
        assert_eq!(limits([0, 0, 0, 0, 20, 0, 255]), Ok((1 << 20, 128)));
        assert!(limits([0, 0, 0, 0, 21, 0, 0]).is_err());
        assert!(limits([0, 0, 0, 0, 2, 1, 0]).is_err());
    }

    #[test]
    fn memory_limits_come_from_unaligned_fields() {
        let limits = |max_copy_bytes| {
            Ok(MemoryLimits {
                bytes: 1 << 30,
                max_copy_bytes,
            })
        };
        assert_eq!(memory(1 << 30, 8192, 4099), limits(4096));
        assert_eq!(memory(1 << 30, 8192, 0), limits(8192));
        assert!(memory(0, 0, 0).is_err());
        assert!(memory(u64::MAX, 0, 0).is_err());
    }

    #[test]
    fn memory_copy_needs_descriptor_format_4() {
        let mut data = [0; 536];
        data[534] = 0xef;
        assert!(!Identity::parse(&data).has_memory_copy);
        data[534] = 0x10;
        assert!(Identity::parse(&data).has_memory_copy);
    }

    #[test]
    fn compare_is_the_first_optional_command() {
        let mut data = [0; 536];
        data[520] = 0xfe;
        assert!(!Identity::parse(&data).has_compare);
        data[520] = 0x01;
        assert!(Identity::parse(&data).has_compare);
    }

    #[test]
    fn only_device_defined_programs_are_listed_with_or_without_an_identifier() {
        let mut log = [0; 5 * 64];
        (log[128], log[136], log[143]) = (0b1110, 0x01, 0x02);
        (log[192], log[200]) = (0b1101, 0x01);
        (log[256], log[257], log[264]) = (0b0010, 0xc3, 0x01);
        let program = |index, type_code, active, id| Program {
            index,
            type_code,
            active,
            id,
        };
        let expected = [
            program(1, 0, true, Some(0x0200_0000_0000_0001)),
            program(3, 0xc3, false, None),
        ];
        assert!(programs(&log).eq(expected) && active_indexes(&log).eq([1, 2]));
        assert!(empty_indexes(&log).eq([0]) && downloaded_indexes(&log).eq([2]));
    }

    #[test]
    fn the_longest_list_is_read_but_its_last_index_takes_no_download() -> Result {
        assert_eq!(log_bytes(&[0, 0, 1, 0]), Ok(64 * 65537));
        assert!(log_bytes(&[1, 0, 1, 0]).is_err());
        let log = KVVec::<u8>::zeroed(64 * 65537, GFP_KERNEL)?;
        assert_eq!(empty_indexes(&log).last(), Some(0xfffe));
        Ok(())
    }

    #[test]
    fn only_an_io_entry_with_csupp_is_a_supported_io_command() {
        let mut log = [0; 1044];
        // Admin opcode 01h, I/O opcode 01h with only an effect, and I/O opcode 04h.
        (log[4], log[1028], log[1040]) = (1, 2, 3);
        assert!(supports(&log, MEMORY_FILL) && !supports(&log, MEMORY_COPY));
        assert!(!supports(&[], MEMORY_FILL));
    }

    #[test]
    fn nmic_has_its_own_place_in_each_structure() {
        let shared =
            |data: &[u8]| [Cns::AnyNamespace, Cns::Namespace].map(|it| is_shared(it, data));
        let mut data = [0; 32];
        (data[1], data[30]) = (1, 2);
        assert_eq!(shared(&data), [true, false]);
        (data[1], data[30]) = (2, 1);
        assert_eq!(shared(&data), [false, true]);
    }

    #[test]
    fn program_types_end_with_their_count_or_with_the_log() {
        let mut log = [0; 96];
        (log[0], log[32], log[33], log[40], log[64]) = (1, 0xc0, 2, b'x', 0xc1);
        let found = program_types(&log).map(|it| (it.code, it.version, it.detail[0]));
        assert!(found.eq([(0xc0, 2, b'x')]));
        log[3] = 0xff;
        assert_eq!(program_types(&log).count(), 2);
    }

    #[test]
    fn absurd_load_limits_refuse_no_device() {
        let limits = |mebibytes: u64, granularity| {
            let mut data = [0; 17];
            data[8..16].copy_from_slice(&mebibytes.to_le_bytes());
            data[16] = granularity;
            let limits = ComputeLimits::parse(&data);
            limits.map(|it| (it.program_bytes, it.load_unit.map(|unit| unit.bytes())))
        };
        assert_eq!(limits(3, 9), Ok((3 << 20, Some(512))));
        assert_eq!(limits(0, 0), Ok((u64::MAX, Some(4))));
        assert_eq!(limits(u64::MAX, 32), Ok((u64::MAX, None)));
    }

    #[test]
    fn only_blocks_without_metadata_are_copied_and_within_the_lesser_limit() {
        let mut data = [0; 256];
        let limits =
            |data: &[u8]| BlockLimits::parse(data).map(|it| (it.block.bytes(), it.max_copy_blocks));
        assert_eq!(limits(&data), None);
        // Format 17 is in use.
        (data[26], data[130], data[198]) = (0x21, 9, 12);
        assert_eq!(limits(&data), Some((4096, 0xffff)));
        (data[74], data[76]) = (9, 7);
        assert_eq!(limits(&data), Some((4096, 7)));
        data[196] = 8;
        assert_eq!(limits(&data), None);
    }

    #[test]
    fn groups_reach_each_other_only_by_an_association() {
        // One association of groups 1 and 2, and one of group 3 alone.
        let mut log = [0; 92];
        (log[8], log[20], log[48], log[52], log[60], log[88]) = (2, 2, 1, 2, 1, 3);
        let apart = [[2, 1], [3, 3], [1, 1], [1, 3]].map(|groups| keeps_apart(&log, groups));
        assert_eq!(apart, [false, false, true, true]);
        assert!(!keeps_apart(&log[..90], [1, 3]));
    }

    #[test]
    fn an_absurd_program_count_sizes_no_allocation() {
        assert_eq!(log_bytes(&[3, 0, 0, 0]), Ok(256));
        assert!(log_bytes(&[0xff; 4]).is_err());
    }
}
