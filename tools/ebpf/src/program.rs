// SPDX-License-Identifier: MIT OR Apache-2.0
//! An image that is ready to run.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::code::Code;
use crate::compiler::Native;
use crate::machine::{Machine, STACK_BYTES};
use crate::{Call, Fault, HEAP_BYTES, Helper, Image, MAX_BUDGET, Refusal, interpreter};

/// How a program is run. The program behaves the same in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Compiled where the host can, and otherwise interpreted.
    #[default]
    Fastest,
    /// One instruction at a time.
    Interpreted,
    /// As native code.
    Compiled,
}

/// A loaded program. It keeps no state between runs, and any number of runs may be in progress.
#[derive(Debug)]
pub struct Program {
    image: Image,
    code: Code,
    native: Option<Native>,
    heap_bytes: usize,
}

impl Program {
    /// Prepares `image` to run. This can fail only with [`Mode::Compiled`].
    pub fn load(image: &Image, mode: Mode) -> Result<Self, Refusal> {
        let code = Code::new(&image.code, image.entry)?;
        let native = match mode {
            Mode::Fastest => Native::compile(&code).ok(),
            Mode::Interpreted => None,
            Mode::Compiled => Some(Native::compile(&code)?),
        };
        Ok(Self {
            image: image.clone(),
            heap_bytes: HEAP_BYTES * usize::from(code.reaches(Helper::Alloc)),
            code,
            native,
        })
    }

    /// Runs the program on this thread and returns r0. Whatever the program and the call, it does
    /// not panic, access memory outside the run's own, or outlast its budget.
    ///
    /// It starts with range 1's address in r1 and exact length in r2, and CPARAM1 and CPARAM2 in r3
    /// and r4. The program data, if there is any, holds 4 bytes with each range's exact length, and
    /// then the program's parameters.
    pub fn run(&self, call: Call<'_, '_>) -> Result<u64, Fault> {
        self.run_above(call, &AtomicU64::new(0))
    }

    /// Like [`Self::run`], but the run ends with a budget fault once `time` has passed. That fault
    /// is the only outcome that can differ from one run to the next.
    pub fn run_within(&self, call: Call<'_, '_>, time: Duration) -> Result<u64, Fault> {
        let reserve = &AtomicU64::new(0);
        thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            // If the timer thread cannot start, the budget still ends the run.
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                if ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout) {
                    reserve.store(MAX_BUDGET + 1, Ordering::Relaxed);
                }
            });
            self.run_above(call, reserve)
        })
    }

    fn run_above(&self, call: Call<'_, '_>, reserve: &AtomicU64) -> Result<u64, Fault> {
        let (mut stack, mut heap) = ([0; STACK_BYTES], vec![0; self.heap_bytes]);
        let mut machine = Machine::new(&self.image, call, &mut stack, &mut heap, reserve)?;
        match &self.native {
            Some(native) => native.run(&mut machine),
            None => interpreter::run(&self.code, &mut machine),
        }
    }
}
