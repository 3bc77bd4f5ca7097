// SPDX-License-Identifier: MIT OR Apache-2.0
//! The eBPF machine, as `Documentation/ebpf-machine.md` defines it.
//!
//! The host builds an [`Image`], and sends its bytes to a device with Load Program. The device, or
//! the host itself, turns the image into a [`Program`], which can run any number of [`Call`]s at
//! once.
//!
//! A run depends on nothing but its image and its call. Every [`Mode`] gives the same result,
//! leaves the same bytes, and stops at the same [`Fault`].
#![deny(unsafe_code)]

mod code;
#[cfg_attr(not(target_arch = "x86_64"), path = "no_compiler.rs")]
mod compiler;
mod fault;
mod helper;
mod image;
mod instruction;
mod interpreter;
mod machine;
mod memory;
mod object;
mod op;
mod program;
mod refusal;
pub mod shipped;

pub use self::object::Object;
pub use fault::{Fault, FaultKind};
pub use helper::Helper;
pub use image::Image;
pub use instruction::Instruction;
pub use nvme_csd_programs::Call;
pub use program::{Mode, Program};
pub use refusal::Refusal;

/// The PTYPE of an [`Image`] in Load Program and in log 83h. It is vendor specific.
pub const PROGRAM_TYPE: u8 = 0xc0;

/// The most instructions in a program, where a 64-bit immediate load counts as two.
pub const MAX_INSTRUCTIONS: usize = 65_536;
/// The most read-only data in a program.
pub const MAX_DATA_BYTES: usize = 512 << 10;
/// No valid image is longer, padding included.
pub const MAX_IMAGE_BYTES: usize = 1536 << 10;
/// The most ranges in a run.
pub const MAX_RANGES: usize = 8;
/// The most instructions that one run may execute. They take a minute or more if each misses every
/// cache, so a device also needs the time limit of [`Program::run_within`].
pub const MAX_BUDGET: u64 = 1 << 28;
/// The most functions that are active at once, the first included.
pub const MAX_FRAMES: usize = 32;
/// The size of one function's stack frame.
pub const FRAME_BYTES: usize = 512;
/// The most that [`Helper::Alloc`] can allocate in one run.
pub const HEAP_BYTES: usize = 4 << 20;
/// Where a program finds its read-only data.
pub const DATA_ADDRESS: u64 = memory::address_of(memory::DATA);
