// SPDX-License-Identifier: MIT OR Apache-2.0
//! Valid chains on an open file of one's own, whose every result is predicted. So it also notices
//! if the calls of the other threads reach its memory, or if a result comes from memory that a reset
//! has cleared.

use std::fs::{self, File};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use nix::errno::Errno;
use nvme_csd_programs::{CRC32, Call};
use nvme_csd_sys::bindings as sys;

use super::tally::Tally;
use crate::support::data::{expect_same, random};
use crate::support::raw::{Node, Op, part};

const MOST_BUFFERS: usize = 4;
const FILE_BYTES: usize = 40_000;

/// A handle, and what its buffer or file should hold.
struct Copy {
    handle: u32,
    bytes: Vec<u8>,
}

pub struct Model {
    node: Node,
    buffers: Vec<Copy>,
    file: Copy,
    path: String,
}

/// What an operation should give.
struct Prediction {
    result: u64,
    /// For a store to memory.
    bytes: Vec<u8>,
}

impl Model {
    pub fn new(number: u64) -> Result<Self> {
        let folder = ["/mnt/src", "/mnt/dst", "/tmp"][number as usize % 3];
        let (node, path) = (Node::open()?, format!("{folder}/model-{number}"));
        let bytes = random(FILE_BYTES);
        fs::write(&path, &bytes)?;
        let file = File::options().read(true).write(true).open(&path)?;
        let handle = node.add_file(file)?.file;
        Ok(Self {
            node,
            buffers: Vec::new(),
            file: Copy { handle, bytes },
            path,
        })
    }

    pub fn step(&mut self, rng: &mut Rng, tally: &Tally) -> Result<()> {
        if rng.usize(..2 * MOST_BUFFERS) == 0 && !self.buffers.is_empty() {
            let buffer = self.buffers.swap_remove(rng.usize(..self.buffers.len()));
            return Ok(tally.call("FREE", self.node.free(buffer.handle))?);
        }
        if self.buffers.len() == MOST_BUFFERS {
            return self.chain(rng, tally);
        }
        // Whole dwords, so that the bytes which a load zeroes are all in the model.
        let bytes = vec![0; 4 * rng.usize(1..5000)];
        match tally.call("ALLOC", self.node.alloc(bytes.len())) {
            Ok(handle) => self.buffers.push(Copy { handle, bytes }),
            // It met two resets.
            Err(Errno::EIO) => {}
            Err(error) => bail!("ALLOC: {error}"),
        }
        Ok(())
    }

    fn chain(&mut self, rng: &mut Rng, tally: &Tally) -> Result<()> {
        let mut memory = vec![Vec::new(); rng.usize(1..5)];
        let plan = |memory| self.plan(rng, memory);
        let (mut ops, predictions): (Vec<_>, Vec<_>) = memory.iter_mut().map(plan).unzip();
        for op in ops.iter_mut().rev().skip(1) {
            op.raw.flags |= sys::NVME_CSD_F_LINK;
        }
        tally.call("SUBMIT", self.node.submit(&ops).map_err(|(error, _)| error))?;
        let completions = self.node.reap(ops.len(), sys::NVME_CSD_WAIT_FOREVER);
        let completions = tally.call("REAP", completions)?;
        let order = completions.iter().map(|completion| completion.user_data);
        ensure!(order.eq(0..ops.len() as u64), "{completions:?}");
        for (op, completion) in ops.iter().zip(&completions) {
            tally.completion(op.raw.opcode, completion)?;
        }
        drop(ops);

        if completions.iter().all(|c| c.outcome == sys::NVME_CSD_RESET) {
            for buffer in self.buffers.drain(..) {
                tally.call("FREE", self.node.free(buffer.handle))?;
            }
            // A failed store leaves its range undefined.
            self.file.bytes = fs::read(&self.path)?;
            return Ok(());
        }
        for ((completion, predicted), stored) in completions.iter().zip(predictions).zip(memory) {
            ensure!(
                (completion.outcome, completion.result) == (sys::NVME_CSD_DONE, predicted.result),
                "{completion:?} should be done, with {}",
                predicted.result
            );
            if !predicted.bytes.is_empty() {
                expect_same("a store to memory", &stored, &predicted.bytes)?;
            }
        }
        if rng.u8(..16) == 0 {
            expect_same(&self.path, &fs::read(&self.path)?, &self.file.bytes)?;
        }
        Ok(())
    }

    /// Makes up an operation, and applies it to the model.
    fn plan<'a>(&mut self, rng: &mut Rng, memory: &'a mut Vec<u8>) -> (Op<'a>, Prediction) {
        rng.shuffle(&mut self.buffers);
        let [buffer, other, ..] = &mut self.buffers[..] else {
            unreachable!("a chain is made only with all buffers");
        };
        let opcode = rng.u32(sys::NVME_CSD_OP_LOAD_FILE..=sys::NVME_CSD_OP_COPY);
        let offset = 4 * rng.usize(..buffer.bytes.len() / 4) * rng.usize(..2);
        let mut length = rng.usize(1..=buffer.bytes.len() - offset);
        if matches!(opcode, sys::NVME_CSD_OP_FILL | sys::NVME_CSD_OP_COPY) {
            length = length.next_multiple_of(4).min(other.bytes.len());
        }
        let unit = rng.choice([1, 4, 4096, 4096]).unwrap();
        let position = rng.usize(..FILE_BYTES - length) / unit * unit;

        let operand = part(buffer.handle, offset, length);
        let dwords = &mut buffer.bytes[offset..][..length.next_multiple_of(4)];
        let in_file = &mut self.file.bytes[position..][..length];
        let (mut result, mut bytes) = (length as u64, Vec::new());
        let op = match opcode {
            sys::NVME_CSD_OP_LOAD_FILE => {
                dwords.fill(0);
                dwords[..length].copy_from_slice(in_file);
                Op::load_file(operand, self.file.handle, position)
            }
            sys::NVME_CSD_OP_LOAD_MEMORY => {
                dwords.fill(0);
                rng.fill(&mut dwords[..length]);
                memory.extend(&dwords[..length]);
                Op::load(buffer.handle, offset, memory)
            }
            sys::NVME_CSD_OP_STORE_FILE => {
                in_file.copy_from_slice(&dwords[..length]);
                Op::store_file(operand, self.file.handle, position)
            }
            sys::NVME_CSD_OP_STORE_MEMORY => {
                bytes.extend(&dwords[..length]);
                memory.resize(length, 0xee);
                Op::store(buffer.handle, offset, memory)
            }
            sys::NVME_CSD_OP_EXECUTE => {
                let call = Call {
                    ranges: &mut [&mut dwords[..length]],
                    cparam1: 0,
                    cparam2: 0,
                    data: &[],
                };
                result = CRC32.run(call).unwrap();
                Op::execute(CRC32.id, 0, &[operand])
            }
            sys::NVME_CSD_OP_FILL => {
                dwords.fill(0);
                Op::fill(operand)
            }
            _ => {
                other.bytes[..length].copy_from_slice(dwords);
                Op::copy(operand, part(other.handle, 0, length))
            }
        };
        (op, Prediction { result, bytes })
    }
}
