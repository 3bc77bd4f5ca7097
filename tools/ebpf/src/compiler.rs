// SPDX-License-Identifier: MIT OR Apache-2.0
//! The mode that runs native code, made by Cranelift.
//!
//! A whole program becomes one native function that takes a [`Context`]. Calls within the program
//! keep their return points in that context, so no program can grow the host's stack, and the code
//! needs no relocation. The code never traps, because it checks every access and every divisor
//! first.
#![allow(unsafe_code)]

mod access;
mod arithmetic;
mod context;
mod flow;
mod translator;

use std::fmt::Display;
use std::panic;

use context::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use memmap2::{Mmap, MmapMut};

use crate::code::Code;
use crate::machine::Machine;
use crate::{Fault, Refusal};

/// The optimiser's time and memory can grow with the square of a program's length. So a longer
/// program than this is not optimised, and keeps its registers in memory.
const MAX_OPTIMISED_INSTRUCTIONS: usize = 4096;

/// The compiled function. It returns an encoded [`context::Stop`].
type Entry = unsafe extern "C" fn(*mut Context<'_, '_>) -> u64;

/// # Invariants
///
/// The mapping is executable, and starts with an [`Entry`] that [`translator::translate`] made.
#[derive(Debug)]
pub(crate) struct Native(Mmap);

impl Native {
    /// Compiles `code`. A program must never crash the process, even if it trips an assertion in
    /// Cranelift.
    pub(crate) fn compile(code: &Code) -> Result<Self, Refusal> {
        panic::catch_unwind(|| Self::new(code)).unwrap_or_else(|_| Err(refusal("internal error")))
    }

    fn new(code: &Code) -> Result<Self, Refusal> {
        let target = host(is_optimised(code))?;
        let function = translator::translate(code, target.default_call_conv());
        let mut compiler = cranelift_codegen::Context::for_function(function);
        let compiled = compiler.compile(&*target, &mut ControlPlane::default());
        let compiled = compiled.map_err(|error| refusal(error.inner))?;
        if !compiled.buffer.relocs().is_empty() {
            return Err(refusal("the code needs a library"));
        }
        let bytes = compiled.code_buffer();
        let mut mapping = MmapMut::map_anon(bytes.len()).map_err(refusal)?;
        mapping.copy_from_slice(bytes);
        Ok(Self(mapping.make_exec().map_err(refusal)?))
    }

    pub(crate) fn run(&self, machine: &mut Machine<'_>) -> Result<u64, Fault> {
        let mut context = Context::new(machine);
        // SAFETY: By the invariant this is such a function. It touches only the context, and the
        // memory that the context's tables allow, which `machine` has borrowed for the whole call.
        let stop = unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.0.as_ptr());
            entry(&raw mut context)
        };
        context.into_outcome(stop)
    }
}

fn is_optimised(code: &Code) -> bool {
    code.ops.len() <= MAX_OPTIMISED_INSTRUCTIONS
}

fn host(optimises: bool) -> Result<OwnedTargetIsa, Refusal> {
    let mut flags = settings::builder();
    for (name, value) in [
        ("opt_level", if optimises { "speed" } else { "none" }),
        // Register spills can make the stack frame larger than a guard page.
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
    ] {
        flags.set(name, value).map_err(refusal)?;
    }
    let target = cranelift_native::builder().map_err(refusal)?;
    target.finish(settings::Flags::new(flags)).map_err(refusal)
}

fn refusal(cause: impl Display) -> Refusal {
    Refusal::Compiler(cause.to_string())
}
