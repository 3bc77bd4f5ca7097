// SPDX-License-Identifier: MIT OR Apache-2.0
//! One small chain: beside an empty command, and beside a job that saturates the device.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nvme_csd::device::{self, Buffer, Device, Op};
use nvme_csd_harness::{cmd, sample};
use nvme_csd_programs::{DEFLATE, Format, Framing};
use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::table::{Goal, Row, TIMES, Unit};
use crate::{Benchmark, RUNS, background, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "latency",
    rows,
    in_guest,
};

const SRC: &str = "/mnt/src/linux.tar";
const DST: &str = "/mnt/dst/linux.tar.gz";
const RECORD_BYTES: usize = 4096;
const CALLS: usize = 300;
/// Between the calls of a tail. Without it, most of them would fall into the device's idle moments.
const PAUSE: Duration = Duration::from_millis(3);

/// `struct nvme_passthru_cmd`. With only its NSID set, it is a Flush.
#[repr(C)]
#[derive(Default)]
struct Passthrough([u32; 18]);

nix::ioctl_none!(namespace_id, b'N', 0x40);
nix::ioctl_readwrite!(io_command, b'N', 0x43, Passthrough);

/// Milliseconds.
#[derive(Serialize, Deserialize)]
struct Round {
    empty: f64,
    chain: f64,
    tail_alone: f64,
    tail_beside: f64,
}

/// Loads a record from memory, deflates it, and stores the output to memory.
struct Chain {
    device: Device,
    buffers: [Buffer; 2],
    record: Vec<u8>,
}

impl Chain {
    fn run(&mut self) -> Result<()> {
        let [input, output] = self
            .buffers
            .each_ref()
            .map(|buffer| buffer.part(0, buffer.size()));
        let cparams = [Framing::Raw.cparam1_with_level(6), 0];
        self.device.submit(&[
            Op::load_memory(&self.record, input).link(),
            Op::execute(DEFLATE.id, &[input, output], cparams, &[]).link(),
            Op::store_memory(output).length_from_result(),
        ])?;
        let completions = self.device.reap(3, None)?;
        ensure!(!completions[2].data.is_empty(), "{completions:?}");
        Ok(())
    }
}

fn in_guest() -> Result<serde_json::Value> {
    sample::copy_to(SRC, sample::BYTES)?;
    let device = Device::open(&device::nodes()?[0])?;
    let info = device.info()?;
    // A controller's first character device may be of either namespace, and a Flush suits both.
    let node = File::open(format!("/dev/ng{}n1", info.controller))?;
    // SAFETY: The call has no argument.
    let nsid = unsafe { namespace_id(node.as_raw_fd()) }?;
    let empty = || {
        let mut flush = Passthrough::default();
        flush.0[1] = nsid as u32;
        // SAFETY: `flush` has the size of the structure, and names no memory.
        let status = unsafe { io_command(node.as_raw_fd(), &mut flush) }?;
        ensure!(status == 0, "a Flush gave status {status:#x}");
        Ok(())
    };

    let mut record = Vec::new();
    sample::open(1 << 20)?.read_to_end(&mut record)?;
    let room = Format::Gzip.bound(RECORD_BYTES, 0).next_multiple_of(4);
    let mut chain = Chain {
        buffers: [
            device.alloc(RECORD_BYTES as u64)?,
            device.alloc(room as u64)?,
        ],
        record: record.split_off(record.len() - RECORD_BYTES),
        device,
    };
    let mut job = cmd!("csdctl", "compress", "-l6", "--require=p2p", SRC, DST);
    let round = |_| {
        let mut tail = || percentile(99, PAUSE, || chain.run());
        let (tail_alone, (tail_beside, _)) = (tail()?, background::beside(&mut job, DST, tail)?);
        Ok(Round {
            empty: percentile(50, Duration::ZERO, empty)?,
            chain: percentile(50, Duration::ZERO, || chain.run())?,
            tail_alone,
            tail_beside,
        })
    };
    let rounds = (0..RUNS).map(round).collect::<Result<Vec<_>>>()?;
    Ok(serde_json::to_value(rounds)?)
}

fn percentile(
    percent: usize,
    pause: Duration,
    mut call: impl FnMut() -> Result<()>,
) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..CALLS {
        thread::sleep(pause);
        let start = Instant::now();
        call()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[CALLS * percent / 100].as_secs_f64() * 1e3)
}

fn rows() -> Result<Vec<Row>> {
    const MS: Unit = Unit(" ms", 2);
    let rounds: Vec<Round> = measure_in_guest(&BENCHMARK, &[])?;
    let in_order: Vec<Round> = measure_in_guest(&BENCHMARK, &["--csd=short-engine=off"])?;
    let of = |value: fn(&Round) -> f64| Figure::of(&rounds, value);
    let (empty, chain) = (of(|round| round.empty), of(|round| round.chain));
    let [delay, delay_in_order] = [&rounds, &in_order]
        .map(|rounds| Figure::of(rounds, |round| round.tail_beside - round.tail_alone));
    Ok(vec![
        Row::new("An empty passthrough command", empty, MS),
        Row::new(
            "A chain of load, deflate and store on 4 KiB of memory",
            chain,
            MS,
        ),
        Row::new("That chain against an empty command", chain / empty, TIMES)
            .goal(Goal::Under(3.0)),
        Row::new("Its p99 alone", of(|round| round.tail_alone), MS),
        Row::new("What a saturating compress job adds to its p99", delay, MS)
            .goal(Goal::Under(50.0)),
        Row::new("The same with no engine for short runs", delay_in_order, MS)
            .goal(Goal::Under(50.0)),
    ])
}
