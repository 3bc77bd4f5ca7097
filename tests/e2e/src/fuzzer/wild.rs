// SPDX-License-Identifier: MIT OR Apache-2.0
//! Calls that are mostly valid, on one open file that all threads use and that is closed under them.

mod batch;
mod programs;

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nix::errno::Errno::{
    self, E2BIG, EAGAIN, EBADF, EDQUOT, EFAULT, EFBIG, EINVAL, EIO, EISDIR, ENOENT, ENOSPC, EPERM,
    ERANGE, ESPIPE,
};
use nix::libc;
use nvme_csd_sys::bindings as sys;
use nvme_csd_sys::ioctl;

use super::tally::Tally;
use crate::support::data::{expect_file, random};
use crate::support::raw::Node;
use batch::Batch;

/// No buffer is longer, so no operation reaches past this much memory.
const MOST_BYTES: usize = 300_000;
/// These are offered only for reading or appending.
const PROTECTED: [&str; 2] = ["/mnt/src/read-only", "/mnt/dst/appended"];

/// Recent handles, of which some are stale.
#[derive(Clone, Default)]
struct Handles {
    /// With their sizes.
    buffers: Vec<(u32, u64)>,
    files: Vec<u32>,
    programs: Vec<u32>,
}

pub struct Shared {
    node: Node,
    descriptors: Vec<File>,
    /// The address of memory that only the driver ever reads or writes.
    memory: u64,
    handles: Mutex<Handles>,
    next_tag: AtomicU64,
    /// The opcode of each operation that may still complete, by its `user_data`.
    in_flight: Mutex<HashMap<u64, u32>>,
}

/// A value at which some check changes its mind. As an address, none is mapped.
fn edge(rng: &mut Rng) -> u64 {
    match rng.u8(..4) {
        0 => rng.u64(..9),
        1 => u64::MAX - rng.u64(..9),
        _ => (1_u64 << rng.u32(..64)).wrapping_sub(rng.u64(..5)),
    }
}

/// Now and then, an edge instead.
fn mostly(rng: &mut Rng, usual: u64) -> u64 {
    if rng.u8(..24) == 0 { edge(rng) } else { usual }
}

/// Counts a call, and fails if its error is not one that the manual gives for it.
fn judge<T>(
    tally: &Tally,
    ioctl: &'static str,
    errors: &[Errno],
    result: nix::Result<T>,
) -> Result<Option<T>> {
    match tally.call(ioctl, result) {
        Err(error) if errors.contains(&error) || [EFAULT, EINVAL].contains(&error) => Ok(None),
        result => result.map(Some).context(ioctl),
    }
}

impl Shared {
    pub fn new() -> Result<Self> {
        let mut descriptors = Vec::new();
        for path in ["/mnt/src/shared", "/mnt/dst/shared", "/tmp/shared"] {
            fs::write(path, random(MOST_BYTES))?;
            for _ in 0..4 {
                descriptors.push(File::options().read(true).write(true).open(path)?);
            }
        }
        for path in PROTECTED {
            fs::write(path, random(MOST_BYTES))?;
        }
        descriptors.push(File::options().read(true).append(true).open(PROTECTED[1])?);
        for path in [PROTECTED[0], "/tmp", "/dev/null"] {
            descriptors.push(File::open(path)?);
        }
        Ok(Self {
            node: Node::open()?,
            descriptors,
            memory: random(MOST_BYTES).leak().as_mut_ptr() as u64,
            handles: Mutex::default(),
            next_tag: AtomicU64::new(0),
            in_flight: Mutex::default(),
        })
    }

    /// Closes the node and puts a new open file behind the same descriptor, in one step.
    pub fn reopen(&self) -> Result<()> {
        let new = Node::open()?;
        // SAFETY: Both descriptors are open and stay so.
        Errno::result(unsafe {
            libc::dup2(new.as_fd().as_raw_fd(), self.node.as_fd().as_raw_fd())
        })?;
        *self.handles.lock().unwrap() = Handles::default();
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        PROTECTED
            .iter()
            .try_for_each(|path| expect_file(path, &random(MOST_BYTES)))
    }

    pub fn step(&self, rng: &mut Rng, tally: &Tally) -> Result<()> {
        let handles = self.handles.lock().unwrap().clone();
        match rng.u8(..22) {
            0 => self.describe(rng, tally),
            1..4 if handles.buffers.len() < 6 => self.alloc(rng, tally),
            1..4 => self.free(rng, tally),
            4 | 5 => self.change_files(handles.files.len() < 4, rng, tally),
            20.. if handles.programs.len() < 3 => self.load_program(rng, tally),
            20.. => self.unload_program(rng, tally),
            _ if handles.buffers.is_empty() => self.alloc(rng, tally),
            _ if handles.files.is_empty() => self.change_files(true, rng, tally),
            6..14 => self.submit(&handles, rng, tally),
            _ => self.reap(rng, tally),
        }
    }

    fn describe(&self, rng: &mut Rng, tally: &Tally) -> Result<()> {
        let info = tally.call("INFO", self.node.info())?;
        ensure!(info.memory_free <= info.memory_bytes, "{info:?}");
        let mut request = sys::nvme_csd_programs {
            programs: mostly(rng, self.memory),
            capacity: edge(rng) as u32,
            count: 0,
        };
        let listed = self.node.call(ioctl::programs, &mut request);
        judge(tally, "PROGRAMS", &[], listed)?;
        let listed = self.node.call(ioctl::program_list, &mut request);
        judge(tally, "PROGRAM_LIST", &[], listed)?;
        let listed = self.node.call(ioctl::program_types, &mut request);
        judge(tally, "PROGRAM_TYPES", &[], listed)?;

        let mut job = sys::nvme_csd_job {
            path: mostly(rng, sys::NVME_CSD_PATH_P2P.into()) as u32,
            reason: mostly(rng, 0) as u32,
            bytes: edge(rng),
        };
        let counted = self.node.call(ioctl::count_job, &mut job);
        judge(tally, "COUNT_JOB", &[], counted)?;
        let counters = self.node.call(ioctl::counters, &mut Default::default());
        Ok(tally.call("COUNTERS", counters).map(drop)?)
    }

    fn alloc(&self, rng: &mut Rng, tally: &Tally) -> Result<()> {
        let most = rng.choice([64, 20_000, 20_000, MOST_BYTES]).unwrap();
        let size = match rng.u8(..16) {
            0 => rng.choice([0, 1 << 40, u64::MAX - 2, u64::MAX]).unwrap(),
            _ => rng.usize(1..=most) as u64,
        };
        let mut request = sys::nvme_csd_alloc {
            size,
            flags: mostly(rng, 0) as u32,
            buffer: 0,
        };
        let allocated = self.node.call(ioctl::alloc, &mut request);
        if judge(tally, "ALLOC", &[EDQUOT, ENOSPC, EIO], allocated)?.is_some() {
            ensure!(request.buffer != 0 && request.flags == 0, "{request:?}");
            ensure!((1..=MOST_BYTES as u64).contains(&size), "{request:?}");
            let mut handles = self.handles.lock().unwrap();
            handles.buffers.push((request.buffer, size));
        }
        Ok(())
    }

    fn free(&self, rng: &mut Rng, tally: &Tally) -> Result<()> {
        let oldest = take_oldest(&mut self.handles.lock().unwrap().buffers).0;
        let freed = self.node.free(mostly(rng, oldest.into()) as u32);
        judge(tally, "FREE", &[ENOENT], freed).map(drop)
    }

    fn change_files(&self, add: bool, rng: &mut Rng, tally: &Tally) -> Result<()> {
        if !add {
            let oldest = take_oldest(&mut self.handles.lock().unwrap().files);
            let mut file = mostly(rng, oldest.into()) as u32;
            let removed = self.node.call(ioctl::remove_file, &mut file);
            return judge(tally, "REMOVE_FILE", &[ENOENT], removed).map(drop);
        }
        // Never a guess: that could name a model's file, or the output.
        let fd = match rng.u8(..16) {
            0 => rng.choice([-1, i32::MAX, self.node.as_fd().as_raw_fd()]),
            _ => rng.choice(&self.descriptors).map(File::as_raw_fd),
        };
        let mut request = sys::nvme_csd_file {
            fd: fd.unwrap(),
            flags: mostly(rng, 0) as u32,
            reserved: [0, mostly(rng, 0)],
            ..Default::default()
        };
        let added = self.node.call(ioctl::add_file, &mut request);
        if judge(tally, "ADD_FILE", &[EBADF, EISDIR, ESPIPE, EDQUOT], added)?.is_some() {
            self.handles.lock().unwrap().files.push(request.file);
        }
        Ok(())
    }

    fn submit(&self, handles: &Handles, rng: &mut Rng, tally: &Tally) -> Result<()> {
        let mut batch = Batch::new(rng, handles, self.memory);
        for op in &mut batch.ops {
            op.user_data = self.next_tag.fetch_add(1, Relaxed);
            let mut in_flight = self.in_flight.lock().unwrap();
            in_flight.insert(op.user_data, op.opcode);
        }
        let mut request = sys::nvme_csd_submit {
            ops: mostly(rng, batch.ops.as_ptr() as u64),
            count: batch.ops.len() as u32,
            flags: mostly(rng, 0) as u32,
            ..Default::default()
        };
        if rng.u8(..32) == 0 {
            request.count = rng.choice([0, 1025, u32::MAX]).unwrap();
        }
        let submitted = self.node.call(ioctl::submit, &mut request);
        let errors = [ENOENT, ERANGE, E2BIG, EAGAIN, EBADF, EPERM, EFBIG];
        if judge(tally, "SUBMIT", &errors, submitted)?.is_none() {
            ensure!(request.refused <= request.count, "{request:?}");
            for op in &batch.ops {
                let unseen = self.in_flight.lock().unwrap().remove(&op.user_data);
                ensure!(unseen.is_some(), "part of a refused batch ran: {op:?}");
            }
        }
        Ok(())
    }

    fn reap(&self, rng: &mut Rng, tally: &Tally) -> Result<()> {
        let mut completions = [sys::nvme_csd_completion::default(); 16];
        let capacity = rng.u32(..=16);
        let mut request = sys::nvme_csd_reap {
            completions: mostly(rng, completions.as_mut_ptr() as u64),
            capacity,
            min: rng.u32(..=capacity / 2 + 1),
            timeout_ms: rng.choice([0, 1, sys::NVME_CSD_WAIT_FOREVER]).unwrap(),
            flags: mostly(rng, 0) as u32,
        };
        let reaped = self.node.call(ioctl::reap, &mut request);
        let count = judge(tally, "REAP", &[], reaped)?.unwrap_or(0) as usize;
        ensure!(count <= capacity as usize, "{count} from {request:?}");
        for completion in &completions[..count] {
            let opcode = self.in_flight.lock().unwrap().remove(&completion.user_data);
            let opcode = opcode.with_context(|| format!("not in flight: {completion:?}"))?;
            tally.completion(opcode, completion)?;
            let has_errno = [sys::NVME_CSD_FILE_ERROR, sys::NVME_CSD_HOST_ERROR];
            ensure!(
                completion.outcome != sys::NVME_CSD_GONE
                    && has_errno.contains(&completion.outcome) == (completion.error != 0)
                    && completion.reserved == [0; 3],
                "{completion:?}"
            );
        }
        Ok(())
    }
}

/// Another thread may have taken the last.
fn take_oldest<T: Default>(handles: &mut Vec<T>) -> T {
    let oldest = handles.drain(..handles.len().min(1)).next();
    oldest.unwrap_or_default()
}
