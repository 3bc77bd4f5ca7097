// SPDX-License-Identifier: MIT OR Apache-2.0
//! Parity-generate and ISA-L's `ec_encode_data`, in turns, on one core and on columns laid out alike.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use nvme_csd_harness::checkout;
use nvme_csd_harness::command::Run;
use nvme_csd_programs::parity::{Kernel, Scheme};
use nvme_csd_programs::{Call, PARITY_GENERATE};

use crate::RUNS;
use crate::figure::Figure;
use crate::table::{Goal, Row, Unit};

const K: usize = 8;
const M: usize = 3;
/// A run gives the median of this many calls, so other work on the machine hardly shows.
const CALLS: usize = 1000;
const PAGE_BYTES: usize = 4096;

pub fn rows() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    // A size like those of `ec encode`, and one that stays in the cache.
    for column_bytes in [1 << 20, 64 << 10] {
        let pairs = (0..RUNS).map(|_| Ok([ours(column_bytes)?, isa_l(column_bytes)?]));
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        let [ours, theirs] = [0, 1]
            .map(|side| Figure::of(&pairs, |pair| (K * column_bytes) as f64 / 1e9 / pair[side]));
        let shape = format!("{K}+{M} parity, {} KiB columns", column_bytes >> 10);
        let kernel = Kernel::best().name;
        rows.extend([
            Row::new(
                format!("{shape}, one core, {kernel}"),
                ours,
                Unit(" GB/s", 1),
            ),
            Row::new("The same by ISA-L", theirs, Unit(" GB/s", 1)),
            Row::new(
                format!("{shape}, against ISA-L"),
                ours / theirs,
                Unit("×", 2),
            )
            .goal(Goal::AtLeast(0.8)),
        ]);
    }
    Ok(rows)
}

/// Seconds for one call of the program, which includes making its own tables.
fn ours(column_bytes: usize) -> Result<f64> {
    let mut memory: Vec<_> = (0..(K + M) * column_bytes + PAGE_BYTES)
        .map(|i| (i % 251) as u8)
        .collect();
    let start = memory.as_ptr().align_offset(PAGE_BYTES);
    let mut columns: Vec<_> = memory[start..]
        .chunks_exact_mut(column_bytes)
        .take(K + M)
        .collect();
    let mut seconds = Vec::new();
    for _ in 0..CALLS {
        let start = Instant::now();
        PARITY_GENERATE.run(Call {
            ranges: black_box(&mut columns),
            cparam1: Scheme::Cauchy.cparam1(K as u8),
            cparam2: 0,
            data: &[],
        })?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    Ok(Figure::of(seconds, |seconds| seconds).median)
}

fn isa_l(column_bytes: usize) -> Result<f64> {
    let mut python = checkout::native("python3");
    python.args(["-c", include_str!("isa_l.py")]);
    python.args([K, M, column_bytes, CALLS].map(|number| number.to_string()));
    Ok(python.text()?.trim().parse()?)
}
