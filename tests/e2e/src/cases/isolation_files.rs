// SPDX-License-Identifier: MIT OR Apache-2.0
//! The driver does to a file only what its caller could have done, and at the caller's expense.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};

use anyhow::Result;
use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::cgroup::Cgroup;
use crate::support::data::{MIB, expect_file, random};
use crate::support::raw::{Node, Op, part};
use crate::support::trace;
use crate::support::undo::Undo;
use crate::support::user::{ALICE, as_user};

tests! {
    a_descriptor_allows_only_its_access_mode: [STANDARD],
    an_append_only_or_immutable_file_takes_no_store: [STANDARD],
    a_store_keeps_to_the_file_size_limit: [STANDARD],
    a_store_by_a_user_clears_the_set_id_bits: [STANDARD],
    only_root_gets_the_reserved_blocks: [STANDARD],
    host_memory_is_charged_to_the_callers_cgroup: [STANDARD],
    file_io_has_the_callers_priority: [STANDARD, NO_CMB],
}

/// Two that go peer-to-peer, and one that does not.
const PATHS: [&str; 3] = ["/mnt/src/file", "/mnt/dst/file", "/tmp/file"];
const BLOCK: usize = 4096;

fn a_descriptor_allows_only_its_access_mode() -> Result<()> {
    let node = Node::open()?;
    let operand = part(node.alloc(BLOCK)?, 0, BLOCK);
    for path in PATHS {
        fs::write(path, random(BLOCK))?;
        let add = |file: File| node.add_file(file).map(|added| added.file);
        let reader = add(File::open(path)?)?;
        let writer = add(File::options().write(true).open(path)?)?;
        let appender = add(File::options().append(true).open(path)?)?;
        for (op, error) in [
            (Op::store_file(operand, reader, 0), Errno::EBADF),
            (Op::load_file(operand, writer, 0), Errno::EBADF),
            (Op::store_file(operand, appender, 0), Errno::EPERM),
        ] {
            assert_eq!(node.submit(&[op]), Err((error, 0)), "{path}");
        }
        let mut options = File::options();
        let name_only = options.read(true).custom_flags(libc::O_PATH).open(path)?;
        assert_eq!(add(name_only), Err(Errno::EBADF));
        expect_file(path, &random(BLOCK))?;
        node.done(Op::load_file(operand, reader, 0))?;
        node.done(Op::store_file(operand, writer, 0))?;
    }
    Ok(())
}

fn an_append_only_or_immutable_file_takes_no_store() -> Result<()> {
    let node = Node::open()?;
    let operand = part(node.alloc(BLOCK)?, 0, BLOCK);
    let store = |file| Op::store_file(operand, file, 0);
    for path in PATHS {
        for flag in ["+a", "+i"] {
            fs::write(path, random(BLOCK))?;
            let file = File::options().write(true).open(path)?;
            let added_before = node.add_file(&file)?.file;
            cmd!("chattr", flag, path).succeed()?;
            let flagged = Undo::new(move || cmd!("chattr", "-ai", path).succeed().map(drop));
            for file in [added_before, node.add_file(&file)?.file] {
                let refusal = Err((Errno::EPERM, 0));
                assert_eq!(node.submit(&[store(file)]), refusal, "{flag} {path}");
            }
            expect_file(path, &random(BLOCK))?;
            drop(flagged);
            node.done(store(added_before))?;
        }
    }
    Ok(())
}

fn a_store_keeps_to_the_file_size_limit() -> Result<()> {
    let node = Node::open()?;
    let operand = part(node.alloc(BLOCK)?, 0, BLOCK);
    setrlimit(Resource::RLIMIT_FSIZE, 2 * BLOCK as u64, RLIM_INFINITY)?;
    for path in PATHS {
        let file = node.add_file(File::create_new(path)?)?.file;
        let one_too_far = Op::store_file(operand, file, BLOCK + 1);
        assert_eq!(node.submit(&[one_too_far]), Err((Errno::EFBIG, 0)));
        node.done(Op::store_file(operand, file, BLOCK))?;
        assert_eq!(fs::metadata(path)?.len(), 2 * BLOCK as u64);
    }
    Ok(())
}

fn a_store_by_a_user_clears_the_set_id_bits() -> Result<()> {
    let node = Node::open()?;
    let operand = part(node.alloc(BLOCK)?, 0, BLOCK);
    for path in PATHS {
        for (user, mode_after) in [(0, 0o6777), (ALICE, 0o777)] {
            let file = File::create(path)?;
            file.set_permissions(Permissions::from_mode(0o6777))?;
            as_user(user, || {
                node.done(Op::store_file(operand, node.add_file(&file)?.file, 0))
            })?;
            assert_eq!(file.metadata()?.mode() & 0o7777, mode_after, "{path}");
        }
    }
    Ok(())
}

fn only_root_gets_the_reserved_blocks() -> Result<()> {
    const PIECE: usize = 256 << 10;
    let node = Node::open()?;
    let operand = part(node.alloc(PIECE)?, 0, PIECE);
    let file = File::create_new("/mnt/small/file")?;
    as_user(ALICE, || {
        let file = node.add_file(&file)?.file;
        let pieces = (0..16 * MIB).step_by(PIECE);
        let mut stores: Vec<_> = pieces
            .map(|position| Op::store_file(operand, file, position).link())
            .collect();
        stores.push(Op::fill(operand));
        let completions = node.run(&stores)?;
        let failed = completions.iter().find(|c| c.outcome != sys::NVME_CSD_DONE);
        assert_eq!(failed.map(|c| c.error), Some(libc::ENOSPC as u32));
        Ok(())
    })?;
    node.done(Op::store_file(
        operand,
        node.add_file(&file)?.file,
        16 * MIB,
    ))?;
    Ok(())
}

fn host_memory_is_charged_to_the_callers_cgroup() -> Result<()> {
    const BYTES: usize = 8 * MIB;
    let node = Node::open()?;
    let buffer = node.alloc(BYTES)?;
    let group = Cgroup::enter()?;

    // The kernel's figures lag by a few hundred kilobytes.
    let unreaped = Op::new(sys::NVME_CSD_OP_STORE_MEMORY, &[part(buffer, 0, BYTES)]);
    assert!(group.memory("kernel")? < BYTES / 4);
    node.submit(&[unreaped]).unwrap();
    assert!(group.memory("kernel")? > BYTES * 3 / 4);
    node.reap(1, sys::NVME_CSD_WAIT_FOREVER)?;

    let file = node.add_file(File::create_new("/tmp/file")?)?.file;
    assert!(group.memory("shmem")? < BYTES / 4);
    node.done(Op::store_file(part(buffer, 0, BYTES), file, 0))?;
    assert!(group.memory("shmem")? > BYTES * 3 / 4);
    Ok(())
}

fn file_io_has_the_callers_priority() -> Result<()> {
    let (src, dst) = ("/mnt/src/file", "/mnt/dst/file");
    fs::write(src, random(2 * MIB))?;
    File::open(src)?.sync_all()?;
    for (option, class, level) in [("-n6", "be", "6"), ("-c3", "idle", "7")] {
        let mut copy = cmd!(
            "ionice",
            option,
            "csdctl",
            "copy",
            "--force",
            "--require=device",
            src,
            dst
        );
        let trace = trace::during("block/block_rq_issue", || copy.succeed())?;
        // For example: 259,1 WS 1048576 () 192 + 2048 be,0,4 [name]
        let requests = trace.lines().filter_map(|line| {
            let words: Vec<_> = line
                .split_once("block_rq_issue:")?
                .1
                .split_whitespace()
                .collect();
            let [_, flags, bytes, _, _, _, _, priority, ..] = words[..] else {
                return None;
            };
            let direction = flags.chars().find(|&flag| flag == 'R' || flag == 'W')?;
            let is_data = bytes.parse::<usize>().ok()? >= MIB / 2;
            is_data.then_some((
                direction,
                priority.split(',').next()?,
                priority.rsplit(',').next()?,
            ))
        });
        let expected = BTreeSet::from([('R', class, level), ('W', class, level)]);
        assert_eq!(BTreeSet::from_iter(requests), expected, "{trace}");
    }
    Ok(())
}
