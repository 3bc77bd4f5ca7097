// SPDX-License-Identifier: MIT OR Apache-2.0
//! What came of the fuzzer's calls.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use nvme_csd_sys::bindings::nvme_csd_completion;

const IOCTLS: &str = "INFO PROGRAMS ALLOC FREE ADD_FILE REMOVE_FILE SUBMIT REAP COUNTERS \
    COUNT_JOB PROGRAM_TYPES LOAD_PROGRAM UNLOAD_PROGRAM";
/// From 1.
const OPCODES: &str = "LOAD_FILE LOAD_MEMORY STORE_FILE STORE_MEMORY EXECUTE FILL COPY";
/// From 0.
const OUTCOMES: &str = "ok CANCELED FILE_ERROR END_OF_FILE DEVICE_ERROR RESET GONE NOT_P2P \
    TOO_LONG NO_PROGRAM HOST_ERROR";

#[derive(Default)]
pub struct Tally {
    calls: AtomicU64,
    rows: Mutex<BTreeMap<&'static str, BTreeMap<String, u64>>>,
}

impl Tally {
    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    pub fn note(&self, row: &'static str, what: &str) {
        let mut rows = self.rows.lock().unwrap();
        *rows.entry(row).or_default().entry(what.into()).or_default() += 1;
    }

    pub fn call<T>(&self, ioctl: &'static str, result: nix::Result<T>) -> nix::Result<T> {
        self.calls.fetch_add(1, Relaxed);
        match &result {
            Ok(_) => self.note(ioctl, "ok"),
            Err(error) => self.note(ioctl, &format!("{error:?}")),
        }
        result
    }

    /// Fails if the header knows no such opcode or outcome.
    pub fn completion(&self, opcode: u32, completion: &nvme_csd_completion) -> Result<()> {
        let name = OPCODES.split(' ').nth(opcode.wrapping_sub(1) as usize);
        let outcome = OUTCOMES.split(' ').nth(completion.outcome as usize);
        let (name, outcome) = name
            .zip(outcome)
            .with_context(|| format!("opcode {opcode} gave {completion:?}"))?;
        self.note(name, outcome);
        Ok(())
    }

    /// Every kind of call and operation must have succeeded, or the run proves little.
    pub fn check_depth(&self) -> Result<()> {
        let rows = self.rows.lock().unwrap();
        for kind in IOCTLS.split(' ').chain(OPCODES.split(' ')) {
            let succeeded = rows.get(kind).and_then(|row| row.get("ok"));
            ensure!(
                succeeded.is_some_and(|&count| count > self.calls() / 500),
                "too few of {kind} succeeded"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} calls", self.calls())?;
        for (name, row) in &*self.rows.lock().unwrap() {
            let cells = row.iter().rev().map(|(what, n)| format!("{n} {what}"));
            writeln!(out, "{name:13}{}", cells.collect::<Vec<_>>().join(", "))?;
        }
        Ok(())
    }
}
