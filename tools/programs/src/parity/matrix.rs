// SPDX-License-Identifier: MIT OR Apache-2.0
//! The matrices that generate parity, and those that rebuild lost columns.

use super::Scheme;
use super::field::{add_multiple, inverse, power, product};

/// A scheme with `k` data and `m` parity columns, within the scheme's limits.
#[derive(Clone, Copy)]
pub(super) struct Code {
    pub(super) scheme: Scheme,
    pub(super) k: usize,
    pub(super) m: usize,
}

impl Code {
    /// A row for each parity column, with the weight of each data column.
    pub(super) fn parity_rows(self) -> Vec<Vec<u8>> {
        let weight = |i: usize, j: usize| match self.scheme {
            Scheme::Cauchy => inverse(((self.k + i) ^ j) as u8),
            Scheme::RaidZ => power(1 << i, self.k - 1 - j),
            Scheme::Raid6 => power(1 << i, j),
        };
        let row = |i| (0..self.k).map(|j| weight(i, j)).collect();
        (0..self.m).map(row).collect()
    }

    /// A row for each column in `lost`, with the weight of each of the first `k` other columns.
    /// `None` if those do not determine the lost columns, which cannot happen if at most `m` are
    /// lost.
    pub(super) fn recovery_rows(self, lost: u64) -> Option<Vec<Vec<u8>>> {
        let n = self.k + self.m;
        let (lost, kept): (Vec<_>, Vec<_>) = (0..n).partition(|column| lost >> column & 1 == 1);
        let (used, spare) = kept.split_at_checked(self.k)?;

        // Each parity column gives an equation over all columns: the parity and its weighted data
        // add up to zero. Dropping the equations of the parity columns that are not needed leaves
        // one equation for each lost column.
        let mut equations = Vec::new();
        for (column, mut row) in (self.k..n).zip(self.parity_rows()) {
            if !spare.contains(&column) {
                row.resize(n, 0);
                row[column] = 1;
                equations.push(row);
            }
        }
        // Gauss-Jordan elimination, until equation i holds lost column i and no other lost one.
        for (i, &column) in lost.iter().enumerate() {
            let found = (i..equations.len()).find(|&row| equations[row][column] != 0)?;
            equations.swap(i, found);
            let scale = inverse(equations[i][column]);
            let pivot: Vec<_> = equations[i].iter().map(|&a| product(scale, a)).collect();
            for equation in &mut equations {
                let factor = equation[column];
                add_multiple(equation, factor, &pivot);
            }
            equations[i] = pivot;
        }
        let weights = |equation: &Vec<u8>| used.iter().map(|&column| equation[column]).collect();
        Some(equations.iter().map(weights).collect())
    }
}
