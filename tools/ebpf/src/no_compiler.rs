// SPDX-License-Identifier: MIT OR Apache-2.0
//! Stands in for the compiler on a processor that it has not been tested on.

use crate::code::Code;
use crate::machine::Machine;
use crate::{Fault, Refusal};

#[derive(Debug)]
pub(crate) enum Native {}

impl Native {
    pub(crate) fn compile(_: &Code) -> Result<Self, Refusal> {
        Err(Refusal::Compiler("only x86-64 has a back end".into()))
    }

    pub(crate) fn run(&self, _: &mut Machine<'_>) -> Result<u64, Fault> {
        match *self {}
    }
}
