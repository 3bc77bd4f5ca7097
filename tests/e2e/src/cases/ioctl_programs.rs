// SPDX-License-Identifier: MIT OR Apache-2.0
//! Loading programs: whose they are, how long they last, and sharing a device's room for them.

use std::fs::File;
use std::os::fd::AsFd;
use std::thread;

use anyhow::Result;
use nix::errno::Errno::{E2BIG, EBADF, EDQUOT, EFAULT, EINVAL, ENOENT, ENOEXEC, EOPNOTSUPP};
use nvme_csd_harness::cmd;
use nvme_csd_programs::CRC32;
use nvme_csd_sys::bindings::{self as sys, nvme_csd_load_program};
use nvme_csd_sys::ioctl;

use crate::registry::tests;
use crate::support::data::MIB;
use crate::support::faults::{Bench, arm, clear};
use crate::support::loaded::{answering, count_in_device, request, run};
use crate::support::machine::{Controller, wait_until};
use crate::support::raw::{Node, Op, part};

tests! {
    a_program_is_its_open_files_alone_and_goes_when_that_is_killed: [STANDARD],
    a_run_keeps_its_program_after_the_owner_has_let_go: [STANDARD, DEBUG],
    each_kind_of_bad_program_is_refused_and_leaves_nothing: [STANDARD],
    programs_come_back_after_a_reset_whoever_took_their_place: [STANDARD],
    more_programs_than_the_device_holds_all_run_at_once: [STANDARD, ODD_LIMITS],
    large_programs_go_in_pieces_and_take_turns_at_the_room: [ODD_LIMITS],
}

fn wait_for_count(count: usize) -> Result<()> {
    wait_until(&format!("the device holds {count} programs"), || {
        Ok(count_in_device()? == count)
    })
}

fn a_program_is_its_open_files_alone_and_goes_when_that_is_killed() -> Result<()> {
    let (owner, other) = (Node::open()?, Node::open()?);
    let first = owner.load_program(&answering(1, 0))?;
    let second = owner.load_program(&answering(u64::MAX, 0))?;
    assert_eq!(
        (owner.answer_of(first)?, owner.answer_of(second)?),
        (1, u64::MAX)
    );
    assert_eq!(other.submit(&[run(first)]), Err((ENOENT, 0)));
    assert_eq!(other.unload_program(first), Err(ENOENT));
    let by_number = other.outcomes(&[Op::execute(first.into(), 0, &[])])?;
    assert_eq!(by_number, [sys::NVME_CSD_NO_PROGRAM]);
    let wide = run(first).with(|op| op.program |= 1 << 32);
    assert_eq!(owner.submit(&[wide]), Err((ENOENT, 0)));

    owner.unload_program(first)?;
    assert_eq!(owner.submit(&[run(first)]), Err((ENOENT, 0)));
    wait_for_count(1)?;

    let descriptor = owner.as_fd().try_clone_to_owned()?;
    let mut heir = cmd!("sleep", "infinity").stdin(descriptor).spawn()?;
    drop(owner);
    let held = count_in_device();
    heir.kill()?;
    heir.wait()?;
    assert_eq!(held?, 1);
    wait_for_count(0)
}

fn a_run_keeps_its_program_after_the_owner_has_let_go() -> Result<()> {
    let node = Node::open()?;
    let program = node.load_program(&answering(7, 0))?;
    let armed = arm("hold")?;
    assert_eq!(node.submit(&[run(program).link(), run(program)]), Ok(()));
    armed.wait()?;
    node.unload_program(program)?;
    let successor = node.load_program(&answering(8, 0))?;
    clear()?;
    let completions = node.reap(2, sys::NVME_CSD_WAIT_FOREVER)?;
    let ends: Vec<_> = completions
        .iter()
        .map(|it| (it.outcome, it.result))
        .collect();
    assert_eq!(ends, [(sys::NVME_CSD_DONE, 7); 2]);
    assert_eq!(node.answer_of(successor)?, 8);
    wait_for_count(1)
}

fn each_kind_of_bad_program_is_refused_and_leaves_nothing() -> Result<()> {
    let node = Node::open()?;
    let (image, info) = (answering(1, 0), node.info()?);
    assert_eq!((info.max_programs, info.max_program_bytes), (8, 4 << 20));
    assert_ne!(
        info.features & u64::from(sys::NVME_CSD_FEATURE_LOAD_PROGRAM),
        0
    );
    let spoiled = |spoil: fn(&mut nvme_csd_load_program)| {
        let mut request = request(&image);
        spoil(&mut request);
        node.call(ioctl::load_program, &mut request).unwrap_err()
    };
    assert_eq!(spoiled(|it| it.size = 0), EINVAL);
    assert_eq!(spoiled(|it| it.flags = 1), EINVAL);
    assert_eq!(spoiled(|it| it.reserved[1] = 1), EINVAL);
    assert_eq!(spoiled(|it| it.code += 0x100), EINVAL);
    assert_eq!(spoiled(|it| it.code += 1), EOPNOTSUPP);
    assert_eq!(spoiled(|it| it.image = 8), EFAULT);
    assert_eq!(spoiled(|it| it.size = u32::MAX), E2BIG);
    assert_eq!(spoiled(|it| it.size -= 9), ENOEXEC);
    // Only the device knows that this is too much.
    assert_eq!(node.load_program(&vec![0; 2 * MIB]), Err(E2BIG));
    let reader = Node::from(File::open(Controller::csd()?.csd_node())?);
    assert_eq!(reader.load_program(&image), Err(EBADF));
    wait_for_count(0)?;

    let programs = (0..8).map(|_| node.load_program(&image));
    let programs = programs.collect::<Result<Vec<_>, _>>()?;
    assert_eq!(node.load_program(&image), Err(EDQUOT));
    node.unload_program(programs[0])?;
    assert_eq!(node.answer_of(node.load_program(&image)?)?, 1);
    Ok(())
}

fn programs_come_back_after_a_reset_whoever_took_their_place() -> Result<()> {
    let (node, other, bench) = (Node::open()?, Node::open()?, Bench::new()?);
    let program = node.load_program(&answering(1, 0))?;
    bench.slot.reset()?;
    assert_eq!(count_in_device()?, 0);
    let newcomer = other.load_program(&answering(2, 0))?;
    assert_eq!(
        (node.answer_of(program)?, other.answer_of(newcomer)?),
        (1, 2)
    );

    let armed = arm("reset")?;
    assert_eq!(node.outcomes(&[run(program)])?, [sys::NVME_CSD_RESET]);
    assert!(armed.has_struck()?);
    wait_until("the reset is over", || Ok(node.alloc(4).is_ok()))?;
    assert_eq!(
        (node.answer_of(program)?, other.answer_of(newcomer)?),
        (1, 2)
    );
    drop((node, other));
    wait_for_count(0)
}

/// Loads as many programs as it may, and runs them all at once beside a built-in one.
fn crowd(client: u64) -> Result<Node> {
    let node = Node::open()?;
    let answers: Vec<_> = (0..8).map(|n| client * 100 + n).collect();
    let programs = answers.iter().map(|&n| node.load_program(&answering(n, 0)));
    let programs = programs.collect::<Result<Vec<_>, _>>()?;
    let check = [part(node.buffer_of(b"123456789")?, 0, 9)];
    let mut ops: Vec<_> = programs.into_iter().map(run).collect();
    ops.push(Op::execute(CRC32.id, 0, &check));
    let expected = answers.iter().chain(&[0xcbf4_3926]);
    for _ in 0..2 {
        for (completion, &answer) in node.run(&ops)?.iter().zip(expected.clone()) {
            let end = (completion.outcome, completion.result);
            assert_eq!(end, (sys::NVME_CSD_DONE, answer), "{completion:?}");
        }
    }
    Ok(node)
}

fn more_programs_than_the_device_holds_all_run_at_once() -> Result<()> {
    let clients = [1, 2, 3, 4, 5].map(|client| thread::spawn(move || crowd(client)));
    let nodes = clients.map(|client| client.join().expect("a client panicked"));
    let nodes = nodes.into_iter().collect::<Result<Vec<_>>>()?;
    assert!(count_in_device()? < 8 * nodes.len());
    drop(nodes);
    wait_for_count(0)
}

fn large_programs_go_in_pieces_and_take_turns_at_the_room() -> Result<()> {
    let node = Node::open()?;
    let load = |answer| node.load_program(&answering(answer, 400_008));
    let programs = [load(1)?, load(2)?, load(3)?];
    assert_eq!(count_in_device()?, 2);
    for (program, answer) in programs.into_iter().zip(1..) {
        assert_eq!(node.answer_of(program)?, answer);
    }
    Ok(())
}
