// SPDX-License-Identifier: MIT OR Apache-2.0

//! The history behind the error and SMART logs. It survives resets.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::counters::Counter;
use crate::nvme::fields::put;
use crate::nvme::{Command, Status};
use crate::sync::lock;

/// How many errors the log keeps.
pub(crate) const ERROR_ENTRIES: usize = 16;

/// A steady 30 °C, in kelvins.
const TEMPERATURE: u16 = 303;

/// Commands and bytes in one direction.
#[derive(Default)]
pub(crate) struct Traffic {
    commands: Counter,
    bytes: Counter,
}

impl Traffic {
    pub(crate) fn record(&self, bytes: usize) {
        self.commands.add(1);
        self.bytes.add(bytes as u64);
    }

    fn data_units(&self) -> u64 {
        self.bytes.get().div_ceil(512_000)
    }
}

#[derive(Default)]
struct Errors {
    total: u64,
    newest_first: VecDeque<[u8; 64]>,
}

#[derive(Default)]
pub(crate) struct Health {
    pub(crate) reads: Traffic,
    pub(crate) writes: Traffic,
    errors: Mutex<Errors>,
}

impl Health {
    pub(crate) fn record_error(&self, queue: u16, command: &Command, status: Status) {
        let mut errors = lock(&self.errors);
        errors.total += 1;
        let mut entry = [0; 64];
        put(&mut entry, 0, errors.total.to_le_bytes());
        put(&mut entry, 8, queue.to_le_bytes());
        put(&mut entry, 10, command.id().to_le_bytes());
        put(&mut entry, 12, status.field().to_le_bytes());
        put(&mut entry, 14, [0xff, 0xff]); // No parameter is singled out.
        put(&mut entry, 24, command.nsid().to_le_bytes());
        errors.newest_first.push_front(entry);
        errors.newest_first.truncate(ERROR_ENTRIES);
    }

    pub(crate) fn error_log(&self) -> Vec<u8> {
        let errors = lock(&self.errors);
        let mut log: Vec<u8> = errors.newest_first.iter().flatten().copied().collect();
        log.resize(64 * ERROR_ENTRIES, 0);
        log
    }

    pub(crate) fn smart_log(&self) -> Vec<u8> {
        let mut log = vec![0; 512];
        put(&mut log, 1, TEMPERATURE.to_le_bytes());
        put(&mut log, 3, [100, 10]); // Spare capacity and its threshold, in per cent.
        put(&mut log, 32, self.reads.data_units().to_le_bytes());
        put(&mut log, 48, self.writes.data_units().to_le_bytes());
        put(&mut log, 64, self.reads.commands.get().to_le_bytes());
        put(&mut log, 80, self.writes.commands.get().to_le_bytes());
        put(&mut log, 176, lock(&self.errors).total.to_le_bytes());
        log
    }
}
