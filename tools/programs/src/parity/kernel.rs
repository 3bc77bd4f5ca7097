// SPDX-License-Identifier: MIT OR Apache-2.0
//! Multiplies a matrix by columns of bytes, with the fastest instructions that this processor has.

#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code)]
mod neon;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[allow(unsafe_code)]
mod vector;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod x86;

use std::sync::LazyLock;

use super::field::add_multiple;

/// An input, and its weight in each output.
struct Term<'a> {
    bytes: &'a [u8],
    weights: Vec<u8>,
}

/// Sets the start of each output to the weighted sum of the terms, and returns how many bytes of
/// each it computed. Terms and outputs all have the same length.
type Bulk = fn(&[Term<'_>], &mut [&mut [u8]]) -> usize;

/// An implementation of the multiplication that this processor can run. All give the same bytes.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    /// The instructions that it uses.
    pub name: &'static str,
    bulk: Bulk,
}

impl Kernel {
    /// The kernel that needs no vector instructions.
    pub const PORTABLE: Self = Self {
        name: "portable",
        bulk: |_, _| 0,
    };

    /// Every kernel that this processor can run, the fastest first.
    pub fn available() -> Vec<Self> {
        let kernels = std::iter::empty();
        #[cfg(target_arch = "x86_64")]
        let kernels = kernels.chain(x86::kernels());
        #[cfg(target_arch = "aarch64")]
        let kernels = kernels.chain(neon::kernel());
        kernels.chain([Self::PORTABLE]).collect()
    }

    /// The kernel that the programs use.
    pub fn best() -> Self {
        static BEST: LazyLock<Kernel> = LazyLock::new(|| Kernel::available()[0]);
        *BEST
    }

    /// Sets each byte of output `i` to the sum over `j` of `rows[i][j]` times that byte of input
    /// `j`, in GF(2^8). Lengths may all differ: an input counts as followed by zeros.
    ///
    /// # Panics
    ///
    /// If `rows` lacks one of those weights.
    pub fn multiply(self, rows: &[Vec<u8>], inputs: &[&[u8]], outputs: &mut [&mut [u8]]) {
        // Work from one column's end to the next, so that the set of columns is fixed in each step.
        let mut start = 0;
        while outputs.iter().any(|output| output.len() > start) {
            let ends = inputs.iter().map(|input| input.len());
            let ends = ends.chain(outputs.iter().map(|output| output.len()));
            let end = ends.filter(|&end| end > start).min().unwrap_or(start);

            let live = outputs.iter_mut().enumerate();
            let (rows, mut parts): (Vec<_>, Vec<_>) = live
                .filter_map(|(i, output)| Some((&rows[i], output.get_mut(start..end)?)))
                .unzip();
            let terms = inputs.iter().enumerate().filter_map(|(j, input)| {
                Some(Term {
                    bytes: input.get(start..end)?,
                    weights: rows.iter().map(|row| row[j]).collect(),
                })
            });
            self.sum(&terms.collect::<Vec<_>>(), &mut parts);
            start = end;
        }
    }

    fn sum(self, terms: &[Term<'_>], outputs: &mut [&mut [u8]]) {
        let done = (self.bulk)(terms, outputs);
        for (i, output) in outputs.iter_mut().enumerate() {
            let rest = &mut output[done..];
            rest.fill(0);
            for term in terms {
                add_multiple(rest, term.weights[i], &term.bytes[done..]);
            }
        }
    }
}
