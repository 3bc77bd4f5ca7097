// SPDX-License-Identifier: MIT OR Apache-2.0
//! The parity-generate, parity-check and parity-rebuild programs.
//!
//! Each program multiplies a small matrix by some columns. `matrix` builds the matrix, and `kernel`
//! does the multiplication.

mod field;
mod kernel;
mod matrix;

pub use kernel::Kernel;
use matrix::Code;

use crate::{Call, Failure, Output};

/// The most columns, data and parity together.
pub const MAX_COLUMNS: usize = 64;

/// The check computes this much of each parity column at a time, and compares it while it is still
/// in the CPU cache.
const PIECE_BYTES: usize = 16 << 10;

/// How parity is computed from data: bits 7:0 of CPARAM1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// Reed-Solomon with ISA-L's Cauchy matrix.
    Cauchy = 0,
    /// ZFS's P, Q and R.
    RaidZ = 1,
    /// Linux md's P and Q.
    Raid6 = 2,
}

impl Scheme {
    /// CPARAM1 for `k` data columns.
    pub const fn cparam1(self, k: u8) -> u64 {
        self as u64 | (k as u64) << 8
    }

    /// The most parity columns that the scheme supports.
    pub const fn max_parity(self) -> usize {
        match self {
            Self::Cauchy => MAX_COLUMNS - 1,
            Self::RaidZ => 3,
            Self::Raid6 => 2,
        }
    }
}

pub(crate) fn generate(call: Call<'_, '_>) -> Result<u64, Failure> {
    let (code, mut columns) = parse(call, 0)?;
    let (data, parity) = columns.split_at_mut(code.k);
    let data: Vec<_> = data.iter().map(|column| &**column).collect();
    Kernel::best().multiply(&code.parity_rows(), &data, parity);
    Ok(0)
}

pub(crate) fn check(call: Call<'_, '_>) -> Result<u64, Failure> {
    let (code, columns) = parse(call, 0)?;
    let (data, parity) = columns.split_at(code.k);
    let (kernel, rows) = (Kernel::best(), code.parity_rows());
    let length = parity[0].len();
    let mut scratch = vec![0; code.m * length.min(PIECE_BYTES)];
    let mut differing = 0;
    for start in (0..length).step_by(PIECE_BYTES) {
        let bytes = PIECE_BYTES.min(length - start);
        let inputs = data
            .iter()
            .map(|column| column.get(start..).unwrap_or_default());
        let mut expected: Vec<_> = scratch.chunks_mut(bytes).take(code.m).collect();
        kernel.multiply(&rows, &inputs.collect::<Vec<_>>(), &mut expected);
        for (i, (expected, column)) in expected.iter().zip(parity).enumerate() {
            differing |= u64::from(!column[start..].starts_with(expected)) << i;
        }
    }
    Ok(differing)
}

pub(crate) fn rebuild(call: Call<'_, '_>) -> Result<u64, Failure> {
    let lost = call.cparam2;
    let (code, columns) = parse(call, lost)?;
    let rows = code.recovery_rows(lost).ok_or(Failure::InvalidField)?;
    let (mut survivors, mut outputs) = (Vec::new(), Vec::new());
    for (n, column) in columns.into_iter().enumerate() {
        if lost >> n & 1 == 1 {
            outputs.push(column);
        } else {
            survivors.push(&*column);
        }
    }
    Kernel::best().multiply(&rows, &survivors[..code.k], &mut outputs);
    Ok(0)
}

/// The first column that parity-generate writes.
pub(crate) fn generated(call: &Call<'_, '_>) -> Option<Output> {
    let k = usize::try_from(call.cparam1 >> 8).ok()?;
    Output::new(k, call.exact_length(k)?)
}

/// The first column that parity-rebuild writes.
pub(crate) fn rebuilt(call: &Call<'_, '_>) -> Option<Output> {
    let mut lost = (0..MAX_COLUMNS).filter(|n| call.cparam2 >> n & 1 == 1);
    lost.find_map(|n| Output::new(n, call.exact_length(n)?))
}

/// Parses a call into its erasure code and its columns. CPARAM2 must equal `lost`.
fn parse<'a>(call: Call<'a, '_>, lost: u64) -> Result<(Code, Vec<&'a mut [u8]>), Failure> {
    let scheme = match call.cparam1 & 0xff {
        0 => Scheme::Cauchy,
        1 => Scheme::RaidZ,
        2 => Scheme::Raid6,
        _ => return Err(Failure::InvalidField),
    };
    let k = usize::from(u8::try_from(call.cparam1 >> 8).or(Err(Failure::InvalidField))?);
    let n = call.ranges.len();
    let m = n.saturating_sub(k);
    let valid = k > 0
        && (1..=scheme.max_parity()).contains(&m)
        && n <= MAX_COLUMNS
        && call.cparam2 == lost
        && lost.count_ones() as usize <= m
        && u128::from(lost) >> n == 0;
    if !valid {
        return Err(Failure::InvalidField);
    }
    let columns = call.into_all_exact()?;
    let (data, parity) = columns.split_at(k);
    let length = parity[0].len();
    if data.iter().any(|c| c.len() > length) || parity.iter().any(|c| c.len() != length) {
        return Err(Failure::InvalidField);
    }
    Ok((Code { scheme, k, m }, columns))
}
