// SPDX-License-Identifier: MIT OR Apache-2.0
//! The module keeps out of local memory that another host or a process may be using.
//!
//! The device with the shared memory namespace also has the lacks that the plain device cannot show.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nvme_csd::device::Device;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};
use nvme_csd_programs::CRC32;
use nvme_csd_sys::bindings as sys;
use serde_json::Value;

use crate::registry::tests;
use crate::support::data::{MIB, expect_same, names, random};
use crate::support::faults::unload_when_idle;
use crate::support::loaded::answering;
use crate::support::machine::{Controller, csd_nodes, module_is_loaded, wait_until};
use crate::support::namespace::{self, FIRST, traffic};
use crate::support::raw::{Node, Op, part};

tests! {
    the_module_waits_for_a_process_that_holds_the_memory_namespace: [DEBUG, TCP, SHARED_MEMORY],
    shared_memory_is_not_used_without_a_sound_statement: [SHARED_MEMORY],
    nothing_outside_this_hosts_part_is_touched: [SHARED_MEMORY],
    the_longest_program_list_works_to_its_last_index: [SHARED_MEMORY],
    an_index_that_takes_no_download_is_tried_once: [SHARED_MEMORY],
    without_nvm_copy_only_loads_stay_inside_the_device: [SHARED_MEMORY],
}

const MODULE: &str = "/rig/modules/nvme_csd.ko";
const OUR_PART: &str = "shared_memory=OTHER:0:4M,CSD0:1M:1M";

fn unload() -> Result<()> {
    if module_is_loaded() {
        unload_when_idle()?;
    }
    Ok(())
}

/// Loads the module anew, and gives what it logged.
fn reload(parameters: &[&str]) -> Result<String> {
    unload()?;
    cmd!("dmesg", "--clear").succeed()?;
    cmd!("insmod", MODULE).args(parameters).attempt()?;
    cmd!("dmesg").text()
}

/// Opens the device, with the module in its part of the memory.
fn open_our_part() -> Result<Node> {
    reload(&[OUR_PART])?;
    Node::open()
}

/// The generic node of the memory namespace.
fn memory_node() -> Result<String> {
    let folder = Controller::csd()?.sysfs();
    let is_memory = |name: &String| {
        fs::read_to_string(folder.join(name).join("csi")).is_ok_and(|csi| csi.trim() == "3")
    };
    let disk = names(&folder)?.into_iter().find(is_memory);
    // A path of a multipath head is nvmeXcYnZ, and the head's node is ngXnZ.
    let disk = disk.context("no memory namespace")?;
    let numbers = Vec::from_iter(disk["nvme".len()..].split(['c', 'n']));
    Ok(format!(
        "/dev/ng{}n{}",
        numbers[0],
        numbers[numbers.len() - 1]
    ))
}

/// nvme-cli's Memory Read or Write.
fn memory_command(opcode: u8, start: usize, length: usize) -> Result<Command> {
    let mut command = cmd!("nvme", "io-passthru", memory_node()?, "--namespace-id=3");
    let options = format!("--opcode={opcode} --cdw10={start} --cdw12={length} --data-len={length}");
    command.args(options.split(' '));
    Ok(command)
}

fn write_memory(start: usize, data: &[u8]) -> Result<()> {
    fs::write("/tmp/data", data)?;
    let mut write = memory_command(0x05, start, data.len())?;
    write.args(["--write", "--input-file=/tmp/data"]);
    write.succeed().map(drop)
}

fn read_memory(start: usize, length: usize) -> Result<Vec<u8>> {
    let mut read = memory_command(0x02, start, length)?;
    Ok(read.args(["--read", "--raw-binary"]).succeed()?.stdout)
}

fn the_module_waits_for_a_process_that_holds_the_memory_namespace() -> Result<()> {
    unload()?;
    // It holds the lock from its first line of output to the end of its input.
    let mut flock = cmd!("flock", "--shared", memory_node()?, "sh", "-c", "echo; cat");
    let mut holder = flock.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    BufReader::new(holder.stdout.take().context("no output")?).read_line(&mut String::new())?;
    let theirs = random(4096);
    write_memory(0, &theirs)?;

    // The second round also shows that a module that waits can be unloaded.
    for _ in 0..2 {
        reload(&["shared_memory=CSD0:0:4M"])?;
        expect_same("their memory", &read_memory(0, 4096)?, &theirs)?;
        let log = cmd!("dmesg").text()?;
        assert_eq!(log.matches("waiting until no process").count(), 1, "{log}");
        assert_eq!(csd_nodes()?, [""; 0]);
    }

    drop(holder.stdin.take());
    holder.wait()?;
    wait_until("the node appears", || Ok(!csd_nodes()?.is_empty()))?;
    let node = Node::open()?;
    assert_eq!(node.read(node.buffer_of(b"data")?, 4)?, b"data");
    drop(node);
    unload_when_idle()
}

fn shared_memory_is_not_used_without_a_sound_statement() -> Result<()> {
    for (parameter, loads, complaint) in [
        ("CSD0:1M", false, "an entry is not SERIAL:OFFSET:LENGTH"),
        ("CSD0:3M:1025K", true, "passes the end of the memory"),
        ("CSD0:0:16", true, "no room for a buffer"),
        ("CSD1:0:1M", true, "shared_memory=CSD0:OFFSET:LENGTH"),
    ] {
        let log = reload(&[&format!("shared_memory={parameter}")])?;
        ensure!(log.contains(complaint), "{parameter}: {log}");
        assert_eq!((module_is_loaded(), csd_nodes()?.len()), (loads, 0));
    }
    let log = reload(&[])?;
    ensure!(log.contains("may be shared with another host"), "{log}");
    let advice = cmd!("csdctl", "doctor").text()?;
    ensure!(advice.contains("shared_memory=CSD0:"), "{advice}");
    Ok(())
}

fn nothing_outside_this_hosts_part_is_touched() -> Result<()> {
    let theirs = random(MIB);
    for start in [0, 2 * MIB] {
        write_memory(start, &theirs)?;
    }
    let log = reload(&[OUR_PART])?;
    ensure!(log.contains(" 1 MiB of local memory"), "{log}");

    // Two open files fill the whole part, peer-to-peer, which also has the route proven.
    fs::write("/mnt/src/file", vec![0xa7; MIB])?;
    let nodes = [Node::open()?, Node::open()?];
    for node in &nodes {
        let info = node.info()?;
        let size = info.max_memory_bytes.min(info.memory_free) as usize;
        let buffer = node.alloc(size)?;
        expect_same("a new buffer", &node.read(buffer, size)?, &vec![0; size])?;
        let file = node.add_file(File::open("/mnt/src/file")?)?.file;
        node.done(Op::load_file(part(buffer, 0, size), file, 0))?;
    }
    assert_eq!(nodes[0].info()?.memory_free, 0);
    expect_same("our part", &read_memory(MIB, MIB)?[16..], &[0xa7; MIB - 16])?;
    expect_same("before it", &read_memory(0, MIB)?, &theirs)?;
    expect_same("after it", &read_memory(2 * MIB, MIB)?, &theirs)
}

fn the_longest_program_list_works_to_its_last_index() -> Result<()> {
    let node = open_our_part()?;
    let list = Device::open(Controller::csd()?.csd_node())?.program_list()?;
    assert_eq!(list.last().map(|it| it.index), Some(0xfffe));
    let crc32 = list.iter().find(|it| it.id == Some(CRC32.id));
    let crc32 = crc32.context("no CRC-32")?.index;
    let digits = [part(node.buffer_of(b"123456789")?, 0, 9)];
    let run =
        |index: u16| Op::execute(index.into(), 0, &digits).flag(sys::NVME_CSD_F_PROGRAM_INDEX);

    // Each has to be activated in place of another. The first may cost a read of the whole list.
    let run_all = || {
        for entry in &list {
            // Most programs refuse such operands, but only once they run.
            let status = node.run(&[run(entry.index)])?[0].status;
            assert!(
                [0, 0x002, 0x702].contains(&status),
                "{entry:?}: {status:#x}"
            );
        }
        Ok(node.done(run(crc32))?.result)
    };
    run_all()?;
    let (crc, moved) = counters::during(run_all)?;
    assert_eq!(crc, 0xcbf4_3926);
    assert!(moved.host_bytes < MIB as u64, "{moved:?}");
    Ok(())
}

fn an_index_that_takes_no_download_is_tried_once() -> Result<()> {
    let node = open_our_part()?;
    let refusals = || -> Result<usize> {
        let mut log = cmd!("nvme", "error-log", Controller::csd()?.nvme_node());
        let log: Value = log.arg("--output-format=json").json()?;
        let entries = log["errors"].as_array().context("no errors")?.iter();
        let statuses = entries.filter_map(|entry| entry["status_field"].as_u64());
        Ok(statuses.filter(|status| status & 0x7ff == 0x19a).count())
    };
    for answer in [7, 8] {
        let program = node.load_program(&answering(answer, 0))?;
        assert_eq!((node.answer_of(program)?, refusals()?), (answer, 3));
    }
    Ok(())
}

fn without_nvm_copy_only_loads_stay_inside_the_device() -> Result<()> {
    const BYTES: usize = 256 << 10;
    let (node, data) = (open_our_part()?, random(BYTES));
    let buffer = node.buffer_of(&data)?;
    let whole = part(buffer, 0, BYTES);
    let writable = node.add_file(namespace::open(FIRST)?)?.file;
    let store = Op::store_file(whole, writable, 0).flag(sys::NVME_CSD_F_REQUIRE_P2P);
    let (_, moved) = counters::during(|| node.done(store))?;
    assert!(moved.peer_bytes >= 2 * BYTES as u64, "{moved:?}");
    expect_same(FIRST, &namespace::read(FIRST, BYTES)?, &data)?;

    node.done(Op::fill(whole))?;
    let readable = node.add_file(File::open(FIRST)?)?.file;
    namespace::quieten_ssds()?;
    let (_, moved) = counters::during(|| node.done(Op::load_file(whole, readable, 0)))?;
    assert!(traffic(moved) < BYTES / 2, "{moved:?}");
    expect_same("the buffer", &node.read(buffer, BYTES)?, &data)
}
