// SPDX-License-Identifier: MIT OR Apache-2.0
//! Moving data between host memory and local memory, as jobs do.

use std::ops::Range;

use super::sample::{compare, noise};
use super::{Miss, Outcome};
use crate::backend::{Backend, Fault, Region, Step};

const PAGE: usize = 4096;
/// The most that a backend fetches at once.
const MAX_BYTES: u64 = 4 << 20;

/// A buffer in local memory, and what it should hold.
struct Mirror<'a> {
    backend: &'a mut dyn Backend,
    expected: Vec<u8>,
}

/// Writes and reads at both ends of a buffer, across pages, and with each form of data pointer.
pub(super) fn read_and_write(backend: &mut dyn Backend) -> Outcome {
    let limit = backend.info().map_or(MAX_BYTES, |info| {
        let beyond_one_command = u64::from(info.max_transfer_bytes) + PAGE as u64;
        let length = beyond_one_command.max(5 * PAGE as u64);
        length.min(info.max_memory_bytes).min(MAX_BYTES)
    });
    let end = limit as usize / 4 * 4;
    let mut mirror = Mirror::new(backend, end)?;
    let parts = parts(end);
    for (seed, part) in (1..).zip(parts.clone()) {
        let bytes = noise(seed, part.len());
        mirror.change(Step::Put(&bytes, region(&part)), &part, &bytes)?;
    }
    mirror.verify(&(0..end))?;
    Ok(format!("{} transfers of 4 to {end} bytes", parts.len() + 1))
}

pub(super) fn fill(backend: &mut dyn Backend) -> Outcome {
    let end = 5 * PAGE;
    let mut mirror = Mirror::new(backend, end)?;
    for part in parts(end) {
        mirror.change(Step::Fill(region(&part)), &part, &vec![0; part.len()])?;
    }
    mirror.verify(&(0..end))?;
    Ok("zeroes its bytes, and no others".into())
}

fn parts(end: usize) -> [Range<usize>; 6] {
    [
        0..4,
        end - 4..end,
        PAGE - 4..PAGE + 4,
        PAGE + 12..2 * PAGE + 12,
        2 * PAGE + 100..4 * PAGE + 100,
        20..4 * PAGE + 200,
    ]
}

fn region(part: &Range<usize>) -> Region {
    Region::start_of(0, 0).part(part.clone())
}

impl<'a> Mirror<'a> {
    fn new(backend: &'a mut dyn Backend, length: usize) -> Result<Self, Miss> {
        if length < 5 * PAGE {
            return Err(format!("expected room for 20 KiB, got {length} bytes").into());
        }
        backend.allocate(&[length])?;
        let expected = noise(0, length);
        let put = Step::Put(&expected, region(&(0..length)));
        backend.run(&[put]).map_err(Fault::describe)?;
        Ok(Self { backend, expected })
    }

    /// Runs a step that should leave `bytes` in `part`, and reads them and their neighbours.
    fn change(&mut self, step: Step<'_>, part: &Range<usize>, bytes: &[u8]) -> Result<(), String> {
        let failed = |fault: Fault| format!("changing bytes {part:?}: {}", fault.describe());
        self.backend.run(&[step]).map_err(failed)?;
        self.expected[part.clone()].copy_from_slice(bytes);
        self.verify(part)?;
        self.verify(&(part.start.saturating_sub(8)..self.expected.len().min(part.end + 8)))
    }

    fn verify(&mut self, part: &Range<usize>) -> Result<(), String> {
        let what = format!("a read of bytes {part:?}");
        let found = self.backend.fetch(region(part));
        let found = found.map_err(|fault| format!("{what}: {}", fault.describe()))?;
        compare(&what, &self.expected[part.clone()], &found)
    }
}
