// SPDX-License-Identifier: MIT OR Apache-2.0
//! The eBPF that is appended to a user's code, and calls it. A device needs to know nothing of
//! records or states, only the machine.
//!
//! Range 1 is the input, range 2 the state and range 3 the output. A hook has its warnings in
//! range 3, and its output in range 4.

mod assembler;

use assembler::{
    ABOVE, ADD, AT_MOST, Assembler, EQUAL, HAS_BITS, Jump, LEFT, MOVE, OR, RIGHT, SUB, UNEQUAL, XOR,
};
use nvme_csd_ebpf::Helper;

use super::hook::Role;
use super::window::{Records, Window};

/// A program cannot change its input, so a run can be repeated.
pub(super) const READ_ONLY: u8 = 1;
/// The result if the last record goes on past the window. The state is then untouched.
pub(super) const UNFINISHED: u64 = u64::MAX;
/// The CPARAMs that put range 1 in front of what range 3 holds, which is shorter by that much.
pub(super) const PREPEND: [u64; 2] = [0, PREPEND_FLAG as u64];

const PREPEND_FLAG: i32 = 1;
const LAST_FLAG: i32 = 2;
const FIRST_FLAG: i32 = 4;
const FLAG_BITS: i32 = 8;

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
const LENGTH: i16 = -24;
/// What the resume word will be after this run.
const RESUME: i16 = -32;

/// What the stub for `csd_chunk` has to know of a program.
pub(super) struct Shape {
    /// The index of `csd_chunk`.
    pub(super) chunk: usize,
    /// The index of `csd_record_end`.
    pub(super) record_end: Option<usize>,
    pub(super) records: Records,
    /// The length of range 2.
    pub(super) state_bytes: usize,
    /// Whether range 2 ends with a *resume word*. That is 1 more than the offset of the next record,
    /// or 0 if the next record follows the next chunk's first delimiter.
    pub(super) resumes: bool,
}

/// The CPARAMs that run `csd_chunk` on a window of a source that starts at `offset` of the input.
pub(super) fn cparams(window: &Window, offset: u64) -> [u64; 2] {
    let flags =
        LAST_FLAG * i32::from(window.is_last) + FIRST_FLAG * i32::from(window.position == 0);
    [
        offset + window.position,
        window.mark << FLAG_BITS | flags as u64,
    ]
}

/// The stub for `csd_chunk`, which goes at the index `origin`.
///
/// Bits 63:32 of its result are 1 more than the length of the output, so that a device that gives no
/// result does not seem to have found nothing. Bits 31:0 are the XOR of three CRC-32Cs: of the state
/// before, the state after, and the output. Over a series of runs those of the states in between
/// cancel, unless one was damaged.
pub(super) fn chunk(origin: usize, shape: &Shape) -> Vec<u8> {
    let code = &mut Assembler::new(origin);
    let prepending = code.jump_if(HAS_BITS, 4, PREPEND_FLAG);
    code.alu(MOVE, DATA, 1)
        .alu(MOVE, END, 2)
        .save(POSITION, 3)
        .save(FLAGS, 4);
    code.alu(MOVE, START, 4).imm(RIGHT, START, FLAG_BITS);
    if let Records::Delimited(delimiter) = shape.records {
        find_records(code, delimiter, shape);
    }

    code.imm(MOVE, SPARE, 0);
    add_checksum_of_state(code, shape.state_bytes);
    code.alu(MOVE, 3, END).alu(SUB, 3, START);
    let empty = code.jump_if(EQUAL, 3, 0);
    code.range(1, STATE).alu(MOVE, 2, DATA).alu(ADD, 2, START);
    code.alu(MOVE, 3, END).alu(SUB, 3, START);
    code.restore(4, POSITION)
        .alu(ADD, 4, START)
        .call(shape.chunk);
    code.land(empty);
    if shape.resumes {
        locate_resume_word(code, shape)
            .restore(2, RESUME)
            .store(1, 2);
    }
    add_checksum_of_state(code, shape.state_bytes);

    code.imm(MOVE, 2, 0)
        .helper(Helper::Output)
        .alu(MOVE, END, 0);
    code.range(2, OUTPUT)
        .imm(MOVE, 1, 0)
        .alu(MOVE, 3, END)
        .helper(Helper::Crc32c);
    code.alu(XOR, 0, SPARE)
        .imm(ADD, END, 1)
        .imm(LEFT, END, 32)
        .alu(OR, 0, END)
        .exit();

    code.land(prepending);
    prepend(code);
    code.finish()
}

/// The stub for a function that the host runs. Bits 31:0 of its result are the length of the output,
/// and bits 63:32 are the low half of the function's result.
///
/// The function gets the state and the input. `csd_header` also gets the input's length and both
/// CPARAMs. For `csd_finish_key` the input is a value and a key, and the CPARAMs are their lengths.
pub(super) fn hook(origin: usize, function: usize, role: Role) -> Vec<u8> {
    let code = &mut Assembler::new(origin);
    code.alu(MOVE, DATA, 1).alu(MOVE, END, 2);
    code.alu(MOVE, START, 3).alu(MOVE, SPARE, 4);
    code.range(1, STATE).alu(MOVE, 2, DATA);
    match role {
        Role::FinishKey => code
            .alu(MOVE, 3, DATA)
            .alu(ADD, 3, START)
            .alu(MOVE, 4, SPARE),
        _ => code
            .alu(MOVE, 3, END)
            .alu(MOVE, 4, START)
            .alu(MOVE, 5, SPARE),
    };
    code.call(function).alu(MOVE, END, 0).imm(LEFT, END, 32);
    code.imm(MOVE, 2, 0).helper(Helper::Output);
    code.alu(OR, 0, END).exit();
    code.finish()
}

/// Takes the window's mark in `START`, and sets `START` and `END`. A chunk owns each record that
/// follows one of its delimiters, and a source's first chunk also the first record.
fn find_records(code: &mut Assembler, delimiter: u8, shape: &Shape) {
    code.alu(MOVE, SPARE, START).save(LENGTH, END);
    let is_known = if shape.resumes {
        locate_resume_word(code, shape)
            .load(START, 1)
            .save(RESUME, START);
        code.restore(1, POSITION).alu(MOVE, 2, START);
        code.alu(SUB, START, 1).imm(SUB, START, 1);
        code.jump_if(UNEQUAL, 2, 0)
    } else {
        code.imm(MOVE, START, 0).jump_if(HAS_BITS, 4, FIRST_FLAG)
    };
    code.alu(MOVE, 1, DATA).alu(MOVE, 2, SPARE);
    code.imm(MOVE, 3, delimiter.into()).helper(Helper::FindByte);
    let has_no_delimiter = code.jump_if(EQUAL, 0, -1);
    code.alu(MOVE, START, 0).imm(ADD, START, 1).land(is_known);
    let owns_a_record = code.compare(AT_MOST, START, SPARE);
    code.land(has_no_delimiter).imm(MOVE, START, 0);
    let owns_nothing = code.imm(MOVE, END, 0).jump();

    code.land(owns_a_record)
        .alu(MOVE, 1, DATA)
        .alu(ADD, 1, SPARE);
    code.alu(MOVE, 2, END).alu(SUB, 2, SPARE);
    code.imm(MOVE, 3, delimiter.into()).helper(Helper::FindByte);
    let is_delimited = code.jump_if(UNEQUAL, 0, -1);
    let ends_the_source = give_up_unless_last(code);
    code.land(is_delimited).alu(MOVE, END, SPARE);
    code.alu(ADD, END, 0).imm(ADD, END, 1).land(ends_the_source);

    code.imm(MOVE, 1, 0).save(RESUME, 1);
    if let Some(function) = shape.record_end {
        ask_for_the_end(code, function);
    }
    code.land(owns_nothing);
}

/// Moves `END` from the first delimiter after the mark, which is in `SPARE`, to where
/// `csd_record_end` says. If that is another place, the next chunk has to be told.
fn ask_for_the_end(code: &mut Assembler, function: usize) {
    code.range(1, STATE).alu(MOVE, 2, DATA).alu(ADD, 2, START);
    code.restore(3, LENGTH).alu(SUB, 3, START);
    code.alu(MOVE, 4, SPARE).alu(SUB, 4, START).call(function);
    // Like -1, any answer that is not between the mark and the window's end means "not found".
    code.alu(ADD, 0, START).restore(2, LENGTH);
    let is_too_early = code.compare(AT_MOST, 0, SPARE);
    let is_too_late = code.compare(ABOVE, 0, 2);
    let is_found = code.jump();
    code.land(is_too_early).land(is_too_late).alu(MOVE, 0, 2);
    let ends_the_source = give_up_unless_last(code);

    code.land(is_found).land(ends_the_source);
    let is_the_same = code.compare(EQUAL, 0, END);
    code.alu(MOVE, END, 0).restore(1, POSITION).alu(ADD, 1, END);
    code.imm(ADD, 1, 1).save(RESUME, 1).land(is_the_same);
}

/// The jump is taken if the source ends with the window. It changes only r1.
fn give_up_unless_last(code: &mut Assembler) -> Jump {
    let is_last = code.restore(1, FLAGS).jump_if(HAS_BITS, 1, LAST_FLAG);
    code.imm(MOVE, 0, UNFINISHED as i32).exit();
    is_last
}

/// Puts its address in r1.
fn locate_resume_word<'a>(code: &'a mut Assembler, shape: &Shape) -> &'a mut Assembler {
    let offset = shape.state_bytes - size_of::<u64>();
    code.range(1, STATE).imm(ADD, 1, offset as i32)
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
