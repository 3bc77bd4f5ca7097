// SPDX-License-Identifier: MIT OR Apache-2.0
//! The histogram loop in the eBPF machine and as native C, in turns, on one core; and the shipped
//! programs in a guest.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nvme_csd::ebpf::{Call, Image, Mode, Object, Program, shipped};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{checkout, cmd, sample};

use crate::figure::Figure;
use crate::table::{Goal, Row, SPEED, TIMES, Unit};
use crate::trial::{self, Trial};
use crate::{Benchmark, LONG_RUNS, RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "ebpf",
    rows,
    in_guest,
};

const CHUNK_BYTES: usize = 4 << 20;
/// A run gives the median of this many calls, so other work on the machine hardly shows.
const CALLS: usize = 21;
const PLAIN: &str = "/mnt/src/plain";

/// The loop as anyone would first write it.
const BYTE_LOOP: &str = "#include <nvme_csd_bpf.h>
void csd_chunk(u64 *counts, const u8 *data, u64 size, u64 offset)
{
	for (u64 i = 0; i < size; i++)
		counts[data[i]]++;
}
";

fn rows() -> Result<Vec<Row>> {
    let folder = checkout::path("target/bench-ebpf");
    fs::create_dir_all(&folder)?;
    let mut chunk = vec![0; CHUNK_BYTES];
    File::open(sample::on_host()?)?.read_exact(&mut chunk)?;
    fs::write(folder.join("chunk"), &chunk)?;

    let mut rows = Vec::new();
    let entropy = shipped::find("entropy").context("no entropy program")?;
    for (name, source) in [("entropy's", entropy.source), ("a byte-wise", BYTE_LOOP)] {
        let program = build(&folder, source)?;
        let pair = |_| {
            let [ours, theirs] = [in_the_machine(&program, &mut chunk)?, native(&folder)?];
            ensure!(ours.1 == theirs.1, "the two histograms differ");
            Ok([ours.0, theirs.0])
        };
        let pairs = (0..RUNS).map(pair).collect::<Result<Vec<_>>>()?;
        let [ours, theirs] =
            [0, 1].map(|side| Figure::of(&pairs, |pair| CHUNK_BYTES as f64 / 1e6 / pair[side]));
        let against = format!("eBPF, {name} histogram loop, against gcc -O2");
        rows.extend([
            Row::new(
                format!("eBPF, {name} histogram loop, one core"),
                ours,
                SPEED,
            ),
            Row::new("The same C by gcc -O2", theirs, SPEED),
            Row::new(against, ours / theirs, TIMES).goal(Goal::AtLeast(0.334)),
        ]);
    }

    let [entropy, filter, grep]: [Vec<Trial>; 3] = measure_in_guest(&BENCHMARK, &[])?;
    let speed = |runs: &[Trial]| trial::speed(runs, |run| run.seconds);
    let kept = Figure::of(&entropy, |run| run.counters.host_bytes as f64 / 1024.0);
    rows.extend([
        Row::new("csdctl run entropy, 256 MiB", speed(&entropy), SPEED),
        Row::new("Its bytes through host memory", kept, Unit(" KiB", 0))
            .goal(Goal::Under((sample::BYTES / 2000 / 1024) as f64)),
        Row::new("csdctl run filter, 256 MiB", speed(&filter), SPEED),
        Row::new("The same by grep -F, in the guest", speed(&grep), SPEED),
    ]);
    Ok(rows)
}

fn in_guest() -> Result<serde_json::Value> {
    sample::copy_to(PLAIN, sample::BYTES)?;
    let run = ["csdctl", "run", "--require=p2p"];
    let commands = [
        [&run[..], &["entropy", PLAIN]].concat(),
        [&run[..], &["filter", PLAIN, "nvme_"]].concat(),
        vec!["env", "LC_ALL=C", "grep", "-aF", "nvme_", PLAIN],
    ];
    let trials = |words: &Vec<&str>| {
        let trial = |_| Trial::of(cmd!(words[0]).args(&words[1..]));
        (0..LONG_RUNS).map(trial).collect::<Result<Vec<_>>>()
    };
    let trials = commands.iter().map(trials).collect::<Result<Vec<_>>>()?;
    Ok(serde_json::to_value(trials)?)
}

/// Builds `csd_chunk` for both sides, and loads the eBPF.
fn build(folder: &Path, source: &str) -> Result<Program> {
    for (name, text) in [
        (shipped::HEADER_NAME, shipped::HEADER),
        ("loop.c", source),
        ("entry.c", include_str!("ebpf/entry.c")),
        ("timer.c", include_str!("ebpf/timer.c")),
    ] {
        fs::write(folder.join(name), text)?;
    }
    let script = "clang -O2 -target bpf -I. -c entry.c && gcc -O2 -I. loop.c timer.c -o timer";
    let mut shell = checkout::native("sh");
    shell.args(["-c", script]).current_dir(folder).succeed()?;
    let object = Object::parse(&fs::read(folder.join("entry.o"))?)?;
    let entry = object.function("entry").context("no entry")?;
    let image = Image::new(object.code(), object.data(), entry)?;
    Ok(Program::load(&image, Mode::Fastest)?)
}

/// The seconds of one call, and the count of spaces after them all.
fn in_the_machine(program: &Program, chunk: &mut [u8]) -> Result<(f64, u64)> {
    let (mut counts, mut seconds) = ([[0; 8]; 256], Vec::new());
    for _ in 0..CALLS {
        let start = Instant::now();
        program.run(Call {
            ranges: &mut [chunk, counts.as_flattened_mut()],
            cparam1: 0,
            cparam2: 0,
            data: &[],
        })?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    let spaces = u64::from_le_bytes(counts[usize::from(b' ')]);
    Ok((Figure::of(seconds, |seconds| seconds).median, spaces))
}

/// The same.
fn native(folder: &Path) -> Result<(f64, u64)> {
    let mut timer = checkout::native("./timer");
    timer.arg(CALLS.to_string()).current_dir(folder);
    let text = timer.stdin(File::open(folder.join("chunk"))?).text()?;
    let (seconds, spaces) = text.trim().rsplit_once('\n').context("too few lines")?;
    let seconds = seconds.lines().map(str::parse);
    let seconds = seconds.collect::<Result<Vec<f64>, _>>()?;
    Ok((
        Figure::of(seconds, |seconds| seconds).median,
        spaces.parse()?,
    ))
}
