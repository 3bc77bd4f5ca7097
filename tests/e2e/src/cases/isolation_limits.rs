// SPDX-License-Identifier: MIT OR Apache-2.0
//! The limits of `Documentation/isolation.md`, each at its edge.

use std::fs::{self, File};
use std::io;
use std::iter::repeat_with;
use std::os::fd::AsFd;
use std::thread;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::stderr;
use nvme_csd_programs::{BLOCK_CRC32C, CRC32};
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::data::MIB;
use crate::support::faults::{Bench, arm, clear};
use crate::support::machine::{Controller, FROZEN_WRITE, wait_for_sleepers, wait_until};
use crate::support::raw::{Node, Op, part};
use crate::support::undo::freeze;
use crate::support::user::{self, ALICE, BOB, as_user};

tests! {
    an_open_file_gets_half_of_the_local_memory: [STANDARD],
    an_open_file_gets_1024_buffers_and_1024_files: [STANDARD],
    an_open_file_gets_1024_operations_until_it_reaps: [STANDARD],
    an_open_file_stages_64_mib_until_it_reaps: [STANDARD, TCP],
    an_open_file_gets_four_workers_for_its_calls: [STANDARD, DEBUG],
    a_program_gets_128_operands_and_4096_bytes_of_parameters: [STANDARD],
    a_user_gets_three_quarters_of_the_local_memory: [STANDARD, DEBUG],
    a_user_gets_128_open_files_counting_those_that_still_work: [STANDARD, DEBUG],
    cap_sys_resource_lifts_the_limits_of_a_user: [STANDARD],
    a_greedy_client_does_not_starve_another: [STANDARD],
}

fn an_open_file_gets_half_of_the_local_memory() -> Result<()> {
    let node = Node::open()?;
    let info = node.info()?;
    assert!(info.max_memory_bytes.abs_diff(info.memory_bytes / 2) < info.alignment.into());
    let most = info.max_memory_bytes as usize;
    assert_eq!(node.alloc(most + 1), Err(Errno::EDQUOT));
    let (_, last) = (node.alloc(most - 4)?, node.alloc(4)?);
    assert_eq!(node.alloc(1), Err(Errno::EDQUOT));
    node.free(last)?;
    Ok(node.alloc(4).map(drop)?)
}

fn an_open_file_gets_1024_buffers_and_1024_files() -> Result<()> {
    let (node, file) = (Node::open()?, File::create_new("/tmp/file")?);
    let info = node.info()?;
    assert_eq!((info.max_buffers, info.max_files), (1024, 1024));
    let add = || node.add_file(&file).map(|added| added.file);
    let mut last = (0, 0);
    for _ in 0..1024 {
        last = (node.alloc(4)?, add()?);
    }
    assert_eq!([node.alloc(4), add()], [Err(Errno::EDQUOT); 2]);
    node.free(last.0)?;
    node.call(nvme_csd_sys::ioctl::remove_file, &mut last.1)?;
    assert!(node.alloc(4).is_ok() && add().is_ok());
    Ok(())
}

fn an_open_file_gets_1024_operations_until_it_reaps() -> Result<()> {
    let node = Node::open()?;
    assert_eq!(node.info()?.max_ops, 1024);
    let operand = part(node.alloc(4)?, 0, 4);
    let fills = |count| {
        node.submit(&Vec::from_iter(
            repeat_with(|| Op::fill(operand)).take(count),
        ))
    };
    assert_eq!(fills(1025), Err((Errno::E2BIG, 1025)));
    assert_eq!(fills(1024), Ok(()));
    assert_eq!(fills(1), Err((Errno::EAGAIN, 0)));
    node.reap(1, sys::NVME_CSD_WAIT_FOREVER)?;
    assert_eq!(fills(2), Err((Errno::EAGAIN, 1)));
    assert_eq!(fills(1), Ok(()));
    Ok(())
}

fn an_open_file_stages_64_mib_until_it_reaps() -> Result<()> {
    let node = Node::open()?;
    assert_eq!(node.info()?.max_staged_bytes, 64 * MIB as u64);
    let (buffer, zeros) = (node.alloc(65 * MIB)?, vec![0; 65 * MIB]);
    let load = |bytes| node.submit(&[Op::load(buffer, 0, &zeros[..bytes])]);
    assert_eq!(load(64 * MIB + 1), Err((Errno::E2BIG, 0)));
    assert_eq!(load(64 * MIB), Ok(()));
    assert_eq!(load(1), Err((Errno::EAGAIN, 0)));
    // A load that has ended still counts.
    let mut completion = [PollFd::new(node.as_fd(), PollFlags::POLLIN)];
    poll(&mut completion, PollTimeout::NONE)?;
    assert_eq!(load(1), Err((Errno::EAGAIN, 0)));
    node.reap(1, sys::NVME_CSD_WAIT_FOREVER)?;
    assert_eq!(load(1), Ok(()));
    Ok(())
}

/// An `ALLOC` takes its memory when it gets a worker, and then waits for the device to clear it.
fn an_open_file_gets_four_workers_for_its_calls() -> Result<()> {
    const CALLERS: usize = 12;
    let (bench, node) = (Bench::new()?, Node::open()?);
    node.wait_until_memory_is_free()?;
    node.alloc(MIB)?;
    let free = node.info()?.memory_free;
    let started = || anyhow::Ok((free - node.info()?.memory_free) / MIB as u64);

    let stalled = arm("stall --at command --every 1")?;
    thread::scope(|scope| {
        let callers = Vec::from_iter((0..CALLERS).map(|_| scope.spawn(|| node.alloc(MIB))));
        let seen = wait_for_sleepers("sys_ioctl", CALLERS)
            .and_then(|()| wait_until("four have started", || Ok(started()? >= 4)))
            .and_then(|()| stalled.wait())
            .and_then(|()| started());
        clear()?;
        bench.slot.reset()?;
        assert_eq!(seen?, 4);
        for caller in callers {
            caller.join().unwrap()?;
        }
        Ok(())
    })
}

fn a_program_gets_128_operands_and_4096_bytes_of_parameters() -> Result<()> {
    let node = Node::open()?;
    let info = node.info()?;
    assert_eq!((info.max_operands, info.max_params_bytes), (128, 4096));
    let buffer = node.alloc(129 * 512)?;
    let operands: Vec<_> = (0..129).map(|n| part(buffer, 512 * n, 512)).collect();
    let checksums = |count| Op::execute(BLOCK_CRC32C.id, 512, &operands[..count]);
    assert_eq!(node.submit(&[checksums(129)]), Err((Errno::E2BIG, 0)));
    node.done(checksums(128))?;

    let params = [0_u8; 4100];
    let with_params = |bytes| {
        checksums(2).with(|op| (op.params, op.params_len) = (params.as_ptr() as u64, bytes))
    };
    assert_eq!(node.submit(&[with_params(4100)]), Err((Errno::E2BIG, 0)));
    assert_eq!(node.submit(&[with_params(4096)]), Ok(()));
    Ok(())
}

fn a_user_gets_three_quarters_of_the_local_memory() -> Result<()> {
    let _admitted = user::admit()?;
    let open = |user| as_user(user, Node::open);
    let (first, second, bobs) = (open(ALICE)?, open(ALICE)?, open(BOB)?);
    first.wait_until_memory_is_free()?;
    let info = first.info()?;
    let (half, share) = (info.max_memory_bytes, info.memory_bytes / 4 * 3);
    let rest = (share - half) as usize & !3;
    first.alloc(half as usize)?;
    assert_eq!(second.alloc(rest + 4), Err(Errno::EDQUOT));
    second.alloc(rest)?;
    assert_eq!(open(ALICE)?.alloc(4), Err(Errno::EDQUOT));
    bobs.alloc(bobs.info()?.memory_free as usize)?;

    drop((first, bobs));
    wait_until("her share is back", || Ok(second.alloc(MIB).is_ok()))
}

fn a_user_gets_128_open_files_counting_those_that_still_work() -> Result<()> {
    let _admitted = user::admit()?;
    let open = |count| {
        repeat_with(Node::open)
            .take(count)
            .collect::<Result<Vec<_>>>()
    };
    let is_refused = |user| {
        let error = as_user(user, Node::open).err();
        error.and_then(|e| e.downcast_ref::<io::Error>()?.raw_os_error()) == Some(libc::EMFILE)
    };
    let mut nodes = as_user(ALICE, || open(128))?;
    assert!(is_refused(ALICE) && !is_refused(BOB));
    open(129)?;

    let node = nodes.remove(0);
    let file = node.add_file(File::create_new("/mnt/dst/file")?)?.file;
    let store = Op::store_file(part(node.alloc(4)?, 0, 4), file, 0);
    let frozen = freeze("/mnt/dst")?;
    node.submit(&[store]).unwrap();
    wait_for_sleepers(FROZEN_WRITE, 1)?;
    drop(node);
    assert!(is_refused(ALICE));
    drop(frozen);
    wait_until("she can open another", || Ok(!is_refused(ALICE)))
}

fn cap_sys_resource_lifts_the_limits_of_a_user() -> Result<()> {
    let _admitted = user::admit()?;
    let opens_129 = |privileges: &[&str]| -> Result<bool> {
        let script = r#"for _ in {1..129}; do exec {fd}<>"$0" || exit; done"#;
        let mut shell = cmd!("setpriv");
        shell.args(privileges).args(["bash", "-c", script]);
        let output = shell.arg(Controller::csd()?.csd_node()).output()?;
        let is_refused = stderr(&output).contains("Too many open files");
        ensure!(output.status.success() != is_refused, "{output:?}");
        Ok(!is_refused)
    };
    assert!(!opens_129(&[
        "--bounding-set=-sys_resource",
        "--inh-caps=-all"
    ])?);
    assert!(opens_129(&[
        &format!("--reuid={ALICE}"),
        &format!("--regid={}", user::GROUP),
        "--clear-groups",
        "--inh-caps=+sys_resource",
        "--ambient-caps=+sys_resource",
    ])?);
    Ok(())
}

/// Both clients start at once, when a filesystem thaws. The greedy one marks a file as each of its
/// chains ends, and the other's last chain reads how far that has got.
fn a_greedy_client_does_not_starve_another() -> Result<()> {
    const GREEDY_CHAINS: usize = 340;
    const MODEST_CHAINS: usize = 16;
    let (greedy, modest) = (Node::open()?, Node::open()?);
    fs::write("/tmp/marks", [0; GREEDY_CHAINS])?;
    let marks = File::options().read(true).write(true).open("/tmp/marks")?;
    let gate = File::create_new("/mnt/dst/gate")?;
    let frozen = freeze("/mnt/dst")?;

    let start = |node: &Node, chains, ending: &dyn Fn(u32, u32, usize) -> Op<'static>| {
        let buffer = node.buffer_of(&[1; GREEDY_CHAINS])?;
        let [gate, marks] = [node.add_file(&gate)?.file, node.add_file(&marks)?.file];
        let chain = |number| {
            [
                Op::store_file(part(buffer, 0, 1), gate, 0).link(),
                Op::execute(CRC32.id, 0, &[part(buffer, 0, 4)]).link(),
                ending(buffer, marks, number),
            ]
        };
        node.submit(&Vec::from_iter((0..chains).flat_map(chain)))
            .unwrap();
        anyhow::Ok(buffer)
    };
    start(&greedy, GREEDY_CHAINS, &|buffer, marks, number| {
        Op::store_file(part(buffer, 0, 1), marks, number)
    })?;
    let seen = start(&modest, MODEST_CHAINS, &|buffer, marks, _| {
        Op::load_file(part(buffer, 0, GREEDY_CHAINS), marks, 0)
    })?;
    drop(frozen);

    for (node, chains) in [(&modest, MODEST_CHAINS), (&greedy, GREEDY_CHAINS)] {
        let completions = node.reap(3 * chains, sys::NVME_CSD_WAIT_FOREVER)?;
        assert!(completions.iter().all(|c| c.outcome == sys::NVME_CSD_DONE));
    }
    let marked = |bytes: Vec<u8>| bytes.into_iter().filter(|&byte| byte == 1).count();
    assert_eq!(marked(fs::read("/tmp/marks")?), GREEDY_CHAINS);
    let ahead = marked(modest.read(seen, GREEDY_CHAINS)?);
    assert!(ahead < GREEDY_CHAINS * 3 / 4, "{ahead} chains went first");
    Ok(())
}
