// SPDX-License-Identifier: MIT OR Apache-2.0
//! When the kernel has no memory, a call or an operation fails cleanly, and the next one works.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use nix::errno::Errno;
use nix::libc;
use nvme_csd_programs::CRC32;
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::data::{expect_same, names, random};
use crate::support::kmemleak;
use crate::support::loaded::answering;
use crate::support::machine::{self, Controller, csd_nodes};
use crate::support::raw::{Node, Op, part};
use crate::support::undo::{Undo, set};

tests! {
    each_allocation_of_each_call_can_fail: [LEAKS],
    allocations_of_the_workers_can_fail: [LEAKS],
    allocations_can_fail_while_a_device_is_bound: [LEAKS],
    failed_allocations_leak_nothing: [LEAKS],
}

const INJECTORS: [&str; 2] = ["failslab", "fail_page_alloc"];
const BYTES: usize = 20_000;
const SWEEPS: usize = 4;
/// More allocations than the workers make for one chain, so that its last ones fail too.
const LONGEST_INTERVAL: u32 = 128;

fn configure(injector: &str, setting: &str, value: u32) -> Result<Undo> {
    set(format!("/sys/kernel/debug/{injector}/{setting}"), value)
}

/// Lets allocations of every kind fail, but only those of tasks that are marked.
fn prepare() -> Result<Vec<Undo>> {
    let mut undo = vec![
        configure("fail_page_alloc", "min-order", 0)?,
        configure("fail_page_alloc", "ignore-gfp-highmem", 0)?,
    ];
    for injector in INJECTORS {
        for (setting, value) in [("verbose", 0), ("ignore-gfp-wait", 0), ("task-filter", 1)] {
            undo.push(configure(injector, setting, value)?);
        }
        undo.push(configure(injector, "times", i32::MAX as u32)?);
    }
    Ok(undo)
}

/// A slab cache that refills itself during a call adds allocations that the call can do without,
/// and so moves the others' numbers. One sweep may therefore miss some.
fn fail_each_allocation<T>(what: &str, call: impl Fn() -> nix::Result<T>) -> Result<()> {
    let failures = (0..SWEEPS).map(|_| sweep(what, &call));
    let failures = failures.collect::<Result<Vec<_>>>()?;
    let reached_several = failures.iter().any(|&count| count >= 2);
    assert!(reached_several, "{what} failed {failures:?} times");
    Ok(())
}

/// Fails the first allocation of `call`, then the second, and so on until it has no more. Gives
/// how often the call failed.
fn sweep<T>(what: &str, call: impl Fn() -> nix::Result<T>) -> Result<usize> {
    let mut options = File::options();
    let countdown = options
        .read(true)
        .write(true)
        .open("/proc/thread-self/fail-nth")?;
    let mut failures = 0;
    for nth in 1.. {
        countdown.write_at(nth.to_string().as_bytes(), 0)?;
        let result = call().map(drop);
        let mut left = [0];
        countdown.read_at(&mut left, 0)?;
        countdown.write_at(b"0", 0)?;
        if left != *b"0" {
            assert_eq!(result, Ok(()), "{what}");
            break;
        }
        assert!(
            matches!(result, Ok(()) | Err(Errno::ENOMEM)),
            "{what}: {result:?}"
        );
        failures += usize::from(result.is_err());
    }
    Ok(failures)
}

/// A client with a chain that has every kind of operation, by both paths.
struct Client {
    node: Node,
    data: Vec<u8>,
    buffers: [u32; 2],
    files: [u32; 2],
}

impl Client {
    fn new() -> Result<Self> {
        let node = Node::open()?;
        let add = |path| {
            fs::write(path, [0; BYTES])?;
            let file = File::options().read(true).write(true).open(path)?;
            file.sync_all()?;
            anyhow::Ok(node.add_file(file)?.file)
        };
        Ok(Self {
            data: random(BYTES),
            buffers: [node.alloc(BYTES)?, node.alloc(BYTES)?],
            files: [add("/mnt/dst/file")?, add("/tmp/file")?],
            node,
        })
    }

    /// It brings `data` to `to` the long way round.
    fn chain<'a>(&'a self, to: &'a mut [u8]) -> Vec<Op<'a>> {
        let [one, other] = self.buffers.map(|buffer| part(buffer, 0, BYTES));
        let mut ops = vec![Op::load(one.buffer, 0, &self.data).link()];
        for file in self.files {
            ops.push(Op::store_file(one, file, 0).link());
            ops.push(Op::fill(one).link());
            ops.push(Op::load_file(one, file, 0).link());
        }
        ops.push(Op::execute(CRC32.id, 0, &[one]).link());
        ops.push(Op::copy(one, other).link());
        ops.push(Op::store(other.buffer, 0, to));
        ops
    }

    /// Gives whether the chain succeeded. If not, it must have been for lack of memory.
    fn try_chain(&mut self) -> Result<bool> {
        self.data.rotate_left(1);
        let mut back = vec![0; BYTES];
        let completions = self.node.run(&self.chain(&mut back))?;
        match completions.iter().find(|c| c.outcome != sys::NVME_CSD_DONE) {
            Some(failed) => assert_eq!(failed.error, libc::ENOMEM as u32, "{failed:?}"),
            None => return expect_same("the data", &back, &self.data).map(|()| true),
        }
        Ok(false)
    }

    fn finish(mut self) -> Result<()> {
        assert!(self.try_chain()?);
        assert_eq!(self.node.info()?.resets, 0);
        drop(self);
        Node::open()?.wait_until_memory_is_free()
    }
}

fn each_allocation_of_each_call_can_fail() -> Result<()> {
    let (client, _prepared) = (Client::new()?, prepare()?);
    let (node, path) = (&client.node, Controller::csd()?.csd_node());
    let errno = |error: io::Error| Errno::from_raw(error.raw_os_error().unwrap_or(0));
    fail_each_allocation("open", || {
        File::options().write(true).open(&path).map_err(errno)
    })?;
    fail_each_allocation("ALLOC", || node.alloc(BYTES))?;
    let file = File::open("/mnt/dst/file")?;
    fail_each_allocation("ADD_FILE", || node.add_file(&file))?;
    let image = answering(1, BYTES);
    fail_each_allocation("LOAD_PROGRAM", || {
        node.unload_program(node.load_program(&image)?)
    })?;

    let mut back = vec![0; BYTES];
    let ops = client.chain(&mut back);
    fail_each_allocation("SUBMIT", || {
        let submitted = node.submit(&ops).map_err(|(error, _)| error);
        // All of it runs, or none.
        let reaped = node.reap(ops.len(), sys::NVME_CSD_WAIT_FOREVER).unwrap();
        assert_eq!(reaped.len(), submitted.map_or(0, |()| ops.len()));
        submitted
    })?;
    drop(ops);
    client.finish()
}

/// Fails every so many allocations of the kernel's unbound workers, which the module's are among.
fn starve_workers() -> Result<Vec<Undo>> {
    nix::unistd::sync();
    let mut undo = Vec::new();
    for task in names("/proc")? {
        let name = fs::read_to_string(format!("/proc/{task}/comm"));
        if name.is_ok_and(|name| name.starts_with("kworker/u")) {
            // An idle worker may end at any time.
            undo.extend(set(format!("/proc/{task}/make-it-fail"), 1));
        }
    }
    for injector in INJECTORS {
        undo.push(configure(injector, "probability", 100)?);
    }
    Ok(undo)
}

fn set_interval(allocations: u32) -> Result<Vec<Undo>> {
    let set = |injector| configure(injector, "interval", allocations);
    INJECTORS.into_iter().map(set).collect()
}

fn allocations_of_the_workers_can_fail() -> Result<()> {
    let (mut client, _prepared) = (Client::new()?, prepare()?);
    let rarely = set_interval(u32::MAX)?;
    let starved = starve_workers()?;

    // ALLOC's worker allocates so little that longer intervals mostly miss it. A single interval
    // could keep in step with an allocation that is dispensable, such as kmemleak's record.
    let mut errors = Vec::new();
    for allocations in [2, 3] {
        let _often = set_interval(allocations)?;
        let allocs = (0..32).map(|_| client.node.alloc(4).and_then(|b| client.node.free(b)));
        errors.extend(allocs.filter_map(Result::err));
    }
    assert!(!errors.is_empty(), "no failure reached ALLOC");
    assert!(errors.iter().all(|&e| e == Errno::ENOMEM), "{errors:?}");

    // Whether one starved chain fails depends on which allocation is hit. The next must work.
    let mut failed_chains = 0;
    for allocations in 2..LONGEST_INTERVAL {
        let often = set_interval(allocations)?;
        failed_chains += usize::from(!client.try_chain()?);
        drop(often);
        assert!(client.try_chain()?, "after failing one in {allocations}");
    }
    drop((starved, rarely));
    assert!(failed_chains > 0, "no failure reached a chain");
    client.finish()
}

fn allocations_can_fail_while_a_device_is_bound() -> Result<()> {
    let _prepared = prepare()?;
    let mut unbound = 0;
    let rarely = set_interval(u32::MAX)?;
    let starved = starve_workers()?;
    for allocations in [2, 5, 11, 17, 23, 31, 41, 53] {
        machine::unload_module()?;
        let _often = set_interval(allocations)?;
        machine::load_module()?;
        unbound += usize::from(csd_nodes()?.is_empty());
    }
    drop((starved, rarely));
    assert!(unbound > 0, "no failure reached the module");
    machine::unload_module()?;
    machine::load_module()?;
    Client::new()?.finish()
}

fn failed_allocations_leak_nothing() -> Result<()> {
    each_allocation_of_each_call_can_fail()?;
    allocations_of_the_workers_can_fail()?;
    allocations_can_fail_while_a_device_is_bound()?;
    machine::unload_module()?;
    kmemleak::expect_no_leak()
}
