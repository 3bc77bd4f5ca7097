// SPDX-License-Identifier: MIT OR Apache-2.0
//! The ioctls as the header has them, without the checks of the client library.

use std::fs::File;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nvme_csd_sys::bindings as sys;
use nvme_csd_sys::bindings::{nvme_csd_completion, nvme_csd_file, nvme_csd_op, nvme_csd_operand};

use super::machine::{Controller, wait_until};

/// The shape of every function in [`nvme_csd_sys::ioctl`].
type Ioctl<T> = unsafe fn(i32, *mut T) -> nix::Result<i32>;

pub struct Node(File);

/// An operation, and what it points to.
pub struct Op<'a> {
    pub raw: nvme_csd_op,
    pub operands: Vec<nvme_csd_operand>,
    params: Vec<u8>,
    memory: PhantomData<&'a ()>,
}

/// A refused batch: the error, and the index that the driver blames.
pub type Refusal = (Errno, u32);

pub fn part(buffer: u32, offset: usize, length: usize) -> nvme_csd_operand {
    nvme_csd_operand {
        buffer,
        reserved: 0,
        offset: offset as u64,
        length: length as u64,
    }
}

impl<'a> Op<'a> {
    pub fn new(opcode: u32, operands: &[nvme_csd_operand]) -> Self {
        Self {
            raw: nvme_csd_op {
                opcode,
                ..Default::default()
            },
            operands: operands.to_vec(),
            params: Vec::new(),
            memory: PhantomData,
        }
    }

    pub fn load_file(to: nvme_csd_operand, file: u32, position: usize) -> Self {
        Self::new(sys::NVME_CSD_OP_LOAD_FILE, &[to])
            .with(|op| (op.file, op.position) = (file, position as u64))
    }

    pub fn store_file(from: nvme_csd_operand, file: u32, position: usize) -> Self {
        Self::load_file(from, file, position).with(|op| op.opcode = sys::NVME_CSD_OP_STORE_FILE)
    }

    pub fn load(buffer: u32, offset: usize, from: &'a [u8]) -> Self {
        Self::new(
            sys::NVME_CSD_OP_LOAD_MEMORY,
            &[part(buffer, offset, from.len())],
        )
        .with(|op| op.position = from.as_ptr() as u64)
    }

    /// Only for [`Node::run`], which reaps before the borrow ends.
    pub fn store(buffer: u32, offset: usize, to: &'a mut [u8]) -> Self {
        Self::new(
            sys::NVME_CSD_OP_STORE_MEMORY,
            &[part(buffer, offset, to.len())],
        )
        .with(|op| op.position = to.as_mut_ptr() as u64)
    }

    pub fn fill(to: nvme_csd_operand) -> Self {
        Self::new(sys::NVME_CSD_OP_FILL, &[to])
    }

    pub fn copy(from: nvme_csd_operand, to: nvme_csd_operand) -> Self {
        Self::new(sys::NVME_CSD_OP_COPY, &[from, to])
    }

    /// A built-in program, which is told its operands' exact lengths.
    pub fn execute(program: u64, cparam1: u64, operands: &[nvme_csd_operand]) -> Self {
        let lengths = operands
            .iter()
            .flat_map(|operand| (operand.length as u32).to_le_bytes());
        Self {
            params: lengths.collect(),
            ..Self::new(sys::NVME_CSD_OP_EXECUTE, operands)
        }
        .with(|op| (op.program, op.cparam1) = (program, cparam1))
    }

    pub fn with(mut self, change: impl FnOnce(&mut nvme_csd_op)) -> Self {
        change(&mut self.raw);
        self
    }

    pub fn flag(self, flag: u32) -> Self {
        self.with(|op| op.flags |= flag)
    }

    pub fn link(self) -> Self {
        self.flag(sys::NVME_CSD_F_LINK)
    }

    /// Fills in the pointers and counts that a test has not set itself.
    fn encode(&self, user_data: u64) -> nvme_csd_op {
        let mut raw = nvme_csd_op {
            user_data,
            ..self.raw
        };
        if raw.operands == 0 {
            raw.operands = self.operands.as_ptr() as u64;
        }
        if raw.nr_operands == 0 {
            raw.nr_operands = self.operands.len() as u32;
        }
        if raw.params_len == 0 && !self.params.is_empty() {
            (raw.params, raw.params_len) = (self.params.as_ptr() as u64, self.params.len() as u32);
        }
        raw
    }
}

impl Node {
    /// The first computational device.
    pub fn open() -> Result<Self> {
        Ok(Self(
            File::options()
                .write(true)
                .open(Controller::csd()?.csd_node())?,
        ))
    }

    pub fn call<T>(&self, ioctl: Ioctl<T>, argument: &mut T) -> nix::Result<i32> {
        // SAFETY: This is a node of the driver. Tests give it only addresses that they have borrowed
        // for the purpose, or that are not mapped at all.
        unsafe { ioctl(self.0.as_raw_fd(), argument) }
    }

    pub fn info(&self) -> nix::Result<sys::nvme_csd_info> {
        let mut info = Default::default();
        self.call(nvme_csd_sys::ioctl::info, &mut info)
            .map(|_| info)
    }

    pub fn alloc(&self, size: usize) -> nix::Result<u32> {
        let mut request = sys::nvme_csd_alloc {
            size: size as u64,
            ..Default::default()
        };
        self.call(nvme_csd_sys::ioctl::alloc, &mut request)
            .map(|_| request.buffer)
    }

    pub fn free(&self, mut buffer: u32) -> nix::Result<()> {
        self.call(nvme_csd_sys::ioctl::free, &mut buffer).map(drop)
    }

    pub fn add_file(&self, file: impl AsFd) -> nix::Result<nvme_csd_file> {
        self.examine(nvme_csd_sys::ioctl::add_file, file)
    }

    pub fn prove_file(&self, file: impl AsFd) -> nix::Result<nvme_csd_file> {
        self.examine(nvme_csd_sys::ioctl::prove_file, file)
    }

    fn examine(&self, ioctl: Ioctl<nvme_csd_file>, file: impl AsFd) -> nix::Result<nvme_csd_file> {
        let mut request = nvme_csd_file {
            fd: file.as_fd().as_raw_fd(),
            ..Default::default()
        };
        self.call(ioctl, &mut request).map(|_| request)
    }

    /// Each operation's `user_data` is its index.
    pub fn submit(&self, ops: &[Op<'_>]) -> Result<(), Refusal> {
        let raw: Vec<_> = ops
            .iter()
            .zip(0..)
            .map(|(op, index)| op.encode(index))
            .collect();
        let mut request = sys::nvme_csd_submit {
            ops: raw.as_ptr() as u64,
            count: raw.len() as u32,
            ..Default::default()
        };
        let submitted = self.call(nvme_csd_sys::ioctl::submit, &mut request);
        submitted
            .map(drop)
            .map_err(|error| (error, request.refused))
    }

    pub fn reap(&self, count: usize, timeout_ms: u32) -> nix::Result<Vec<nvme_csd_completion>> {
        let mut completions = vec![nvme_csd_completion::default(); count];
        let mut request = sys::nvme_csd_reap {
            completions: completions.as_mut_ptr() as u64,
            capacity: count as u32,
            min: count as u32,
            timeout_ms,
            flags: 0,
        };
        completions.truncate(self.call(nvme_csd_sys::ioctl::reap, &mut request)? as usize);
        Ok(completions)
    }

    /// Submits a batch, and gives its completions in its order.
    pub fn run(&self, ops: &[Op<'_>]) -> Result<Vec<nvme_csd_completion>> {
        let submitted = self.submit(ops);
        ensure!(submitted.is_ok(), "the batch was refused: {submitted:?}");
        let mut completions = self.reap(ops.len(), sys::NVME_CSD_WAIT_FOREVER)?;
        completions.sort_by_key(|completion| completion.user_data);
        ensure!(
            completions
                .iter()
                .map(|c| c.user_data)
                .eq(0..ops.len() as u64),
            "{completions:?}"
        );
        Ok(completions)
    }

    pub fn outcomes(&self, ops: &[Op<'_>]) -> Result<Vec<u32>> {
        Ok(self
            .run(ops)?
            .iter()
            .map(|completion| completion.outcome)
            .collect())
    }

    /// Runs one operation that must succeed.
    pub fn done(&self, op: Op<'_>) -> Result<nvme_csd_completion> {
        let completion = self.run(&[op])?[0];
        ensure!(completion.outcome == sys::NVME_CSD_DONE, "{completion:?}");
        Ok(completion)
    }

    /// A new buffer with these bytes.
    pub fn buffer_of(&self, bytes: &[u8]) -> Result<u32> {
        let buffer = self.alloc(bytes.len())?;
        self.done(Op::load(buffer, 0, bytes))?;
        Ok(buffer)
    }

    /// The first bytes of a buffer.
    pub fn read(&self, buffer: u32, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0xee; length];
        self.done(Op::store(buffer, 0, &mut bytes))?;
        Ok(bytes)
    }

    /// Closed files give their buffers back in the background.
    pub fn wait_until_memory_is_free(&self) -> Result<()> {
        wait_until("all local memory is free", || {
            let info = self.info()?;
            Ok(info.memory_free == info.memory_bytes)
        })
    }
}

impl From<File> for Node {
    fn from(file: File) -> Self {
        Self(file)
    }
}

impl AsFd for Node {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
