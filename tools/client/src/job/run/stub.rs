// SPDX-License-Identifier: MIT OR Apache-2.0
//! The eBPF that is appended to a user's code, and calls it. A device needs to know nothing of
//! records or states, only the machine.
//!
//! Range 1 is the input, range 2 the state and range 3 the output.

mod assembler;

use assembler::{
    ADD, AT_LEAST, Assembler, EQUAL, HAS_BITS, LEFT, MOVE, OR, RIGHT, SUB, UNEQUAL, XOR,
};
use nvme_csd_ebpf::Helper;

use super::window::{Records, Window};

/// A program cannot change its input, so a run can be repeated.
pub(super) const READ_ONLY: u8 = 1;
/// The result if the last record goes on past the window. The state is then untouched.
pub(super) const UNFINISHED: u64 = u64::MAX;
/// The CPARAMs that put range 1 in front of what range 3 holds, which is shorter by that much.
pub(super) const PREPEND: [u64; 2] = [0, PREPEND_FLAG as u64];

const PREPEND_FLAG: i32 = 1;
const LAST_FLAG: i32 = 2;
const FLAG_BITS: i32 = 8;

const INPUT: i32 = 1;
const STATE: i32 = 2;
const OUTPUT: i32 = 3;

// Registers that outlive a call.
const DATA: u8 = 6;
const END: u8 = 7;
const START: u8 = 8;
const SPARE: u8 = 9;
// Stack slots.
const POSITION: i16 = -8;
const FLAGS: i16 = -16;

/// The CPARAMs that run `csd_chunk` on a window.
pub(super) fn cparams(window: &Window) -> [u64; 2] {
    let flags = LAST_FLAG as u64 * u64::from(window.is_last);
    [window.position, window.mark << FLAG_BITS | flags]
}

/// The stub for `csd_chunk`, which goes at the index `origin`.
///
/// Bits 63:32 of its result are the length of the output. Bits 31:0 are the XOR of three CRC-32Cs:
/// of the state before, the state after, and the output. Over a series of runs those of the states
/// in between cancel, unless one was damaged.
pub(super) fn chunk(
    origin: usize,
    function: usize,
    records: Records,
    state_bytes: usize,
) -> Vec<u8> {
    let code = &mut Assembler::new(origin);
    let prepending = code.jump_if(HAS_BITS, 4, PREPEND_FLAG);
    code.alu(MOVE, DATA, 1)
        .alu(MOVE, END, 2)
        .save(POSITION, 3)
        .save(FLAGS, 4);
    code.alu(MOVE, START, 4).imm(RIGHT, START, FLAG_BITS);
    if let Records::Delimited(delimiter) = records {
        find_records(code, delimiter);
    }

    code.imm(MOVE, SPARE, 0);
    add_checksum_of_state(code, state_bytes);
    code.alu(MOVE, 3, END).alu(SUB, 3, START);
    let empty = code.jump_if(EQUAL, 3, 0);
    code.range(1, STATE).alu(MOVE, 2, DATA).alu(ADD, 2, START);
    code.alu(MOVE, 3, END).alu(SUB, 3, START);
    code.restore(4, POSITION).alu(ADD, 4, START).call(function);
    code.land(empty);
    add_checksum_of_state(code, state_bytes);

    code.imm(MOVE, 2, 0)
        .helper(Helper::Output)
        .alu(MOVE, END, 0);
    code.range(2, OUTPUT)
        .imm(MOVE, 1, 0)
        .alu(MOVE, 3, END)
        .helper(Helper::Crc32c);
    code.alu(XOR, 0, SPARE)
        .imm(LEFT, END, 32)
        .alu(OR, 0, END)
        .exit();

    code.land(prepending);
    prepend(code);
    code.finish()
}

/// The stub for a function that takes the state and the input. Its result is the output's length.
pub(super) fn hook(origin: usize, function: usize) -> Vec<u8> {
    let code = &mut Assembler::new(origin);
    code.range(DATA, INPUT)
        .range(1, STATE)
        .alu(MOVE, 2, DATA)
        .call(function);
    code.imm(MOVE, 2, 0).helper(Helper::Output).exit();
    code.finish()
}

/// Takes the window's mark in `START`, and sets `START` and `END`. A chunk owns each record that
/// follows one of its delimiters, and the first chunk also the first record.
fn find_records(code: &mut Assembler, delimiter: u8) {
    code.alu(MOVE, SPARE, START).imm(MOVE, START, 0);
    let is_first = code.jump_if(EQUAL, 3, 0);
    code.alu(MOVE, 2, SPARE)
        .imm(MOVE, 3, delimiter.into())
        .helper(Helper::FindByte);
    code.alu(MOVE, START, 0).imm(ADD, START, 1);
    let has_delimiter = code.jump_if(AT_LEAST, 0, 0);
    let owns_nothing = code.imm(MOVE, END, 0).jump();

    code.land(is_first).land(has_delimiter);
    code.alu(MOVE, 1, DATA)
        .alu(ADD, 1, SPARE)
        .alu(MOVE, 2, END)
        .alu(SUB, 2, SPARE);
    code.imm(MOVE, 3, delimiter.into()).helper(Helper::FindByte);
    let is_delimited = code.jump_if(UNEQUAL, 0, -1);
    let ends_the_source = code.restore(1, FLAGS).jump_if(HAS_BITS, 1, LAST_FLAG);
    code.imm(MOVE, 0, UNFINISHED as i32).exit();

    code.land(is_delimited)
        .alu(MOVE, END, SPARE)
        .alu(ADD, END, 0)
        .imm(ADD, END, 1);
    code.land(owns_nothing).land(ends_the_source);
}

fn add_checksum_of_state(code: &mut Assembler, state_bytes: usize) {
    code.range(2, STATE)
        .imm(MOVE, 1, 0)
        .imm(MOVE, 3, state_bytes as i32);
    code.helper(Helper::Crc32c).alu(XOR, SPARE, 0);
}

fn prepend(code: &mut Assembler) {
    code.alu(MOVE, DATA, 1)
        .alu(MOVE, END, 2)
        .range(START, OUTPUT);
    code.imm(MOVE, 1, OUTPUT)
        .helper(Helper::RangeSize)
        .alu(MOVE, 3, 0)
        .alu(SUB, 3, END);
    code.alu(MOVE, 1, START)
        .alu(ADD, 1, END)
        .alu(MOVE, 2, START)
        .helper(Helper::Move);
    code.alu(MOVE, 1, START)
        .alu(MOVE, 2, DATA)
        .alu(MOVE, 3, END)
        .helper(Helper::Move);
    code.imm(MOVE, 0, 0).exit();
}
