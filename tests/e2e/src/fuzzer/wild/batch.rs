// SPDX-License-Identifier: MIT OR Apache-2.0
//! A batch of operations that would be valid, with now and then one field changed.

use fastrand::Rng;
use nvme_csd_programs::PROGRAMS;
use nvme_csd_sys::bindings::{self as sys, nvme_csd_op, nvme_csd_operand};

use super::{Handles, MOST_BYTES, edge, mostly};

pub struct Batch {
    pub ops: Vec<nvme_csd_op>,
    /// What they point to.
    _operands: Vec<Vec<nvme_csd_operand>>,
}

impl Batch {
    /// There is at least one handle of each kind.
    pub fn new(rng: &mut Rng, handles: &Handles, memory: u64) -> Self {
        let (mut ops, mut _operands) = (Vec::new(), Vec::new());
        let mut linked = false;
        for left in (0..rng.choice([1, 1, 2, 3, 6]).unwrap()).rev() {
            let (mut op, mut operands) = valid(rng, handles, memory);
            let stores = [sys::NVME_CSD_OP_STORE_FILE, sys::NVME_CSD_OP_STORE_MEMORY];
            if linked && stores.contains(&op.opcode) && rng.bool() {
                op.flags |= sys::NVME_CSD_F_LENGTH_FROM_RESULT;
            }
            linked = left > 0 && rng.bool();
            op.flags |= u32::from(linked) * sys::NVME_CSD_F_LINK;
            (op.operands, op.nr_operands) = (operands.as_ptr() as u64, operands.len() as u32);
            if rng.u8(..6) == 0 {
                spoil(rng, &mut op, &mut operands[0]);
            }
            ops.push(op);
            _operands.push(operands);
        }
        Self { ops, _operands }
    }
}

fn valid(rng: &mut Rng, handles: &Handles, memory: u64) -> (nvme_csd_op, Vec<nvme_csd_operand>) {
    let mut op = nvme_csd_op {
        opcode: rng.u32(sys::NVME_CSD_OP_LOAD_FILE..=sys::NVME_CSD_OP_COPY),
        ..Default::default()
    };
    let mut buffers = handles.buffers.clone();
    rng.shuffle(&mut buffers);
    let operand = |&(buffer, size): &(u32, u64)| {
        let offset = rng.u64(..size) & rng.choice([0, !3]).unwrap();
        nvme_csd_operand {
            buffer,
            reserved: 0,
            offset,
            length: rng.u64(1..=size - offset),
        }
    };
    let mut operands: Vec<_> = buffers.iter().cycle().take(4).map(operand).collect();
    let mut count = 1;
    match op.opcode {
        sys::NVME_CSD_OP_LOAD_FILE | sys::NVME_CSD_OP_STORE_FILE => {
            op.file = *rng.choice(&handles.files).unwrap();
            op.position = rng.u64(..MOST_BYTES as u64) & rng.choice([!0, !3, !4095]).unwrap();
            op.flags = u32::from(rng.u8(..4) == 0) * sys::NVME_CSD_F_REQUIRE_P2P;
            let discards = op.opcode == sys::NVME_CSD_OP_STORE_FILE && rng.bool();
            op.flags |= u32::from(discards) * sys::NVME_CSD_F_DISCARD;
        }
        sys::NVME_CSD_OP_LOAD_MEMORY | sys::NVME_CSD_OP_STORE_MEMORY => {
            op.position = mostly(rng, memory);
        }
        sys::NVME_CSD_OP_EXECUTE => {
            count = rng.choice([1, 1, 2, 2, 2, 4]).unwrap();
            let program = rng.choice(PROGRAMS).unwrap().id;
            op.program = mostly(rng, program);
            if let Some(&loaded) = rng.choice(&handles.programs).filter(|_| rng.u8(..3) == 0) {
                op.program = mostly(rng, loaded.into());
                op.flags = sys::NVME_CSD_F_LOADED_PROGRAM;
            } else if rng.u8(..6) == 0 {
                let index = rng.u64(..64);
                op.program = mostly(rng, index);
                op.flags = sys::NVME_CSD_F_PROGRAM_INDEX;
            }
            op.cparam1 = rng.choice([0, 0, 0, 3, 0x102, 0x200]).unwrap();
            op.cparam2 = mostly(rng, 0);
            if rng.u8(..8) == 0 {
                (op.params, op.params_len) = (memory, 4 * rng.u32(..6));
            }
        }
        sys::NVME_CSD_OP_FILL => operands[0].length &= !3,
        _ => {
            count = 2;
            let length = operands[0].length.min(operands[1].length) & !3;
            (operands[0].length, operands[1].length) = (length, length);
        }
    }
    operands.truncate(count);
    (op, operands)
}

fn spoil(rng: &mut Rng, op: &mut nvme_csd_op, operand: &mut nvme_csd_operand) {
    let value = edge(rng);
    match rng.u8(..16) {
        0 => op.opcode = rng.u32(..10),
        1 => op.flags ^= 1 << rng.u32(..7),
        2 => op.operands = value,
        // Any other count would have the driver take operands from beyond the array.
        3 => op.nr_operands = rng.choice([0, 129, u32::MAX]).unwrap(),
        4 => op.file = value as u32,
        5..8 => op.position = value,
        8 => op.cparam1 = value,
        9 => op.params = value,
        10 => op.params_len = value as u32,
        11 => op.reserved[1] = value,
        12 => operand.buffer = value as u32,
        13 => operand.offset = value,
        14 => operand.length = value,
        _ => operand.reserved = value as u32,
    }
}
