// SPDX-License-Identifier: MIT OR Apache-2.0
//! What jobs are compared with on the host. Each reads its input from memory and drops its output.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{checkout, sample};
use nvme_csd_programs::{Call, DEFLATE, DEFLATE_CHECK, Format, Framing};
use serde::{Deserialize, Serialize};

/// The members of `csdctl compress`.
const CHUNK_BYTES: usize = 4 << 20;
const PAD_UNIT: usize = 4096;

#[derive(Serialize, Deserialize)]
pub enum Peer {
    /// A command that compresses its standard input.
    Packer(String),
    /// One that decompresses it, and is given the output of `pigz -6`.
    Unpacker(String),
    /// Deflate at this level and its check, on two threads, with nothing of the stack around them.
    Programs(u8),
}

/// How much of the kernel's source tar.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Input {
    Whole,
    Sample,
}

impl Input {
    pub fn on_host(self) -> Result<PathBuf> {
        match self {
            Self::Whole => sample::whole_on_host(),
            Self::Sample => sample::on_host(),
        }
    }

    pub fn copy_in_guest(self, path: &str) -> Result<()> {
        match self {
            Self::Whole => sample::copy_to(path, u64::MAX),
            Self::Sample => sample::copy_to(path, sample::BYTES),
        }
    }
}

impl Peer {
    pub fn seconds(&self, input: Input) -> Result<f64> {
        let plain = input.on_host()?;
        match self {
            Self::Packer(command) => time_command(command, &plain),
            Self::Unpacker(command) => time_command(command, &packed(&plain)?),
            Self::Programs(level) => time_programs(*level, &plain),
        }
    }
}

/// The clock is inside the rig's root, so that entering it does not count against the peer.
pub fn time_command(command: &str, input: &Path) -> Result<f64> {
    // A host may drop pages that have been idle, and the peer must not wait for its disk.
    io::copy(&mut File::open(input)?, &mut io::sink())?;
    let script = format!("TIMEFORMAT=%R; {{ time {command} >/dev/null; }} 2>&1");
    let mut shell = checkout::native("bash");
    shell.args(["-c", &script]).stdin(File::open(input)?);
    Ok(shell.text()?.trim().parse()?)
}

fn packed(plain: &Path) -> Result<PathBuf> {
    let packed = plain.with_extension("tar.gz");
    if !packed.exists() {
        checkout::native("pigz").arg("-6k").arg(plain).succeed()?;
    }
    Ok(packed)
}

fn time_programs(level: u8, plain: &Path) -> Result<f64> {
    let mut input = fs::read(plain)?;
    let chunks = Mutex::new(input.chunks_mut(CHUNK_BYTES));
    let next = || chunks.lock().ok()?.next();
    let engine = || {
        let mut output = vec![0; Format::Gzip.bound(CHUNK_BYTES, PAD_UNIT)];
        while let Some(chunk) = next() {
            for (program, cparam1) in [
                (&DEFLATE, Framing::Gzip.cparam1_with_level(level)),
                (&DEFLATE_CHECK, Framing::Gzip.cparam1()),
            ] {
                program.run(Call {
                    ranges: &mut [chunk, &mut output],
                    cparam1,
                    cparam2: PAD_UNIT as u64,
                    data: &[],
                })?;
            }
        }
        Ok(())
    };
    let start = Instant::now();
    thread::scope(|scope| {
        let other = scope.spawn(engine);
        engine().and(other.join().map_err(|_| anyhow!("a program panicked"))?)
    })
    .map(|()| start.elapsed().as_secs_f64())
}
