// SPDX-License-Identifier: MIT OR Apache-2.0
//! Each rule of the header is enforced, with the error that the manual gives it.

use std::fs::File;
use std::io;

use anyhow::Result;
use nix::errno::Errno::{self, E2BIG, EFAULT, EINVAL, ENOENT, ERANGE};
use nvme_csd_programs::CRC32;
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::raw::{Node, Op, part};

tests! {
    a_wrong_operation_refuses_its_whole_batch: [STANDARD, DEBUG],
    a_program_gets_no_operand_that_is_not_aligned: [ODD_LIMITS],
    unknown_flags_and_reserved_fields_are_refused: [STANDARD],
    only_files_and_block_devices_can_be_added: [STANDARD],
}

fn a_wrong_operation_refuses_its_whole_batch() -> Result<()> {
    let node = Node::open()?;
    let buffer = node.buffer_of(&[7; 64])?;
    let file = node.add_file(File::create_new("/mnt/src/file")?)?.file;
    let at = |offset, length| part(buffer, offset, length);
    let fill = || Op::fill(at(0, 4));
    let execute = |operands: &[_]| Op::execute(CRC32.id, 0, operands);
    let cases = [
        (Op::new(0, &[at(0, 4)]), EINVAL),
        (Op::new(8, &[at(0, 4)]), EINVAL),
        (fill().flag(1 << 31), EINVAL),
        (fill().flag(sys::NVME_CSD_F_REQUIRE_P2P), EINVAL),
        (fill().link(), EINVAL),
        (fill().with(|op| op.position = 1), EINVAL),
        (fill().with(|op| op.reserved[1] = 1), EINVAL),
        (fill().with(|op| op.operands = 8), EFAULT),
        (Op::new(sys::NVME_CSD_OP_FILL, &[]), EINVAL),
        (
            Op::fill(sys::nvme_csd_operand {
                reserved: 1,
                ..at(0, 4)
            }),
            EINVAL,
        ),
        (Op::fill(at(2, 4)), EINVAL),
        (Op::fill(at(0, 5)), EINVAL),
        (Op::fill(at(4, 64)), ERANGE),
        (Op::fill(at(usize::MAX - 3, 8)), ERANGE),
        (Op::fill(part(0, 0, 4)), ENOENT),
        (Op::copy(at(0, 8), at(4, 8)), EINVAL),
        (Op::copy(at(0, 8), at(8, 4)), EINVAL),
        (Op::load_file(at(0, 4), file + 1, 0), ENOENT),
        (Op::load_file(at(0, 4), file, i64::MAX as usize), ERANGE),
        (
            Op::store_file(at(0, 4), file, 0).flag(sys::NVME_CSD_F_LENGTH_FROM_RESULT),
            EINVAL,
        ),
        (Op::load(buffer, 0, &[0]).with(|op| op.position = 8), EFAULT),
        (execute(&[at(0, 0)]), EINVAL),
        (execute(&[at(0, 5), at(4, 4)]), EINVAL),
        (execute(&[]).with(|op| op.nr_operands = u32::MAX), E2BIG),
        (execute(&[]).with(|op| op.params_len = u32::MAX), E2BIG),
        (
            execute(&[]).with(|op| (op.params, op.params_len) = (8, 4)),
            EFAULT,
        ),
        (
            execute(&[]).with(|op| (op.params, op.params_len) = (b"odd".as_ptr() as u64, 3)),
            EINVAL,
        ),
    ];
    for (n, (op, error)) in cases.into_iter().enumerate() {
        assert_eq!(node.submit(&[fill(), op]), Err((error, 1)), "case {n}");
    }
    assert!(node.reap(1, sys::NVME_CSD_WAIT_FOREVER)?.is_empty());
    assert_eq!(node.read(buffer, 64)?, [7; 64]);
    Ok(())
}

fn a_program_gets_no_operand_that_is_not_aligned() -> Result<()> {
    let node = Node::open()?;
    assert_eq!(node.info()?.alignment, 4096);
    let buffer = node.alloc(4097)?;
    let crc = |offset| Op::execute(CRC32.id, 0, &[part(buffer, offset, 1)]);
    assert_eq!(node.submit(&[crc(2048)]), Err((EINVAL, 0)));
    // The CRC-32 of one zero byte.
    assert_eq!(node.done(crc(4096))?.result, 0xd202_ef8d);
    Ok(())
}

fn unknown_flags_and_reserved_fields_are_refused() -> Result<()> {
    use nvme_csd_sys::ioctl::{add_file, alloc, reap, submit};
    let node = Node::open()?;
    let answers = [
        node.call(
            alloc,
            &mut sys::nvme_csd_alloc {
                size: 4,
                flags: 1,
                buffer: 0,
            },
        ),
        node.call(alloc, &mut sys::nvme_csd_alloc::default()),
        node.call(
            add_file,
            &mut sys::nvme_csd_file {
                flags: 1,
                ..Default::default()
            },
        ),
        node.call(
            add_file,
            &mut sys::nvme_csd_file {
                reserved: [0, 1],
                ..Default::default()
            },
        ),
        node.call(
            submit,
            &mut sys::nvme_csd_submit {
                flags: 1,
                ..Default::default()
            },
        ),
        node.call(
            submit,
            &mut sys::nvme_csd_submit {
                reserved: 1,
                ..Default::default()
            },
        ),
        node.call(
            reap,
            &mut sys::nvme_csd_reap {
                flags: 1,
                ..Default::default()
            },
        ),
        node.call(
            reap,
            &mut sys::nvme_csd_reap {
                min: 1,
                ..Default::default()
            },
        ),
    ];
    assert_eq!(answers, [Err(EINVAL); 8]);
    assert_eq!(node.free(1), Err(ENOENT));
    assert_eq!(
        node.call(nvme_csd_sys::ioctl::remove_file, &mut 1),
        Err(ENOENT)
    );
    Ok(())
}

fn only_files_and_block_devices_can_be_added() -> Result<()> {
    let node = Node::open()?;
    assert_eq!(
        node.add_file(File::open("/mnt/src")?).err(),
        Some(Errno::EISDIR)
    );
    assert_eq!(node.add_file(io::pipe()?.0).err(), Some(Errno::ESPIPE));
    assert_eq!(node.add_file(&node).err(), Some(Errno::ESPIPE));
    for path in ["/dev/zero", "/proc/version", "/sys/kernel/uevent_seqnum"] {
        assert_eq!(
            node.add_file(File::open(path)?).err(),
            Some(Errno::ESPIPE),
            "{path}"
        );
    }
    for fd in [-1, 999] {
        let mut request = sys::nvme_csd_file {
            fd,
            ..Default::default()
        };
        assert_eq!(
            node.call(nvme_csd_sys::ioctl::add_file, &mut request),
            Err(Errno::EBADF)
        );
    }
    Ok(())
}
