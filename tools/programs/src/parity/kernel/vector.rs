// SPDX-License-Identifier: MIT OR Apache-2.0
//! The loop that all vector kernels share.

use std::array;

use super::Term;
use crate::parity::field::product;

/// Vectors taken from each input at a time, so that a weight is loaded once for all of them.
const UNROLL: usize = 2;
/// Outputs computed in one pass over the inputs. Their sums have to fit in the registers.
const GROUP: usize = 4;

/// A set of instructions that multiply `BYTES` bytes at once. A value of such a type exists only
/// on a processor that has them.
pub(super) trait Instructions<const BYTES: usize>: Copy {
    type Vector: Copy;
    /// A weight, in the form that [`Self::add_product`] takes.
    type Weight;

    fn weight(weight: u8) -> Self::Weight;
    fn load(self, bytes: &[u8; BYTES]) -> Self::Vector;
    fn store(self, vector: Self::Vector, bytes: &mut [u8; BYTES]);
    /// `sum` + `weight` × `input`.
    fn add_product(
        self,
        sum: Self::Vector,
        weight: &Self::Weight,
        input: Self::Vector,
    ) -> Self::Vector;
}

/// A weight's products with each low nibble and each high nibble, for a byte shuffle to look up.
pub(super) fn nibble_tables(weight: u8) -> [[u8; 16]; 2] {
    [0, 4].map(|shift| array::from_fn(|nibble| product(weight, (nibble as u8) << shift)))
}

/// A [`Bulk`](super::Bulk), to be inlined into a function that enables the instructions.
#[inline(always)]
pub(super) fn bulk<const BYTES: usize>(
    cpu: impl Instructions<BYTES>,
    terms: &[Term<'_>],
    outputs: &mut [&mut [u8]],
) -> usize {
    let steps = outputs
        .first()
        .map_or(0, |output| output.len() / (UNROLL * BYTES));
    for (index, group) in outputs.chunks_mut(GROUP).enumerate() {
        let first = index * GROUP;
        match group {
            [a] => pass(cpu, terms, first, [a], steps),
            [a, b] => pass(cpu, terms, first, [a, b], steps),
            [a, b, c] => pass(cpu, terms, first, [a, b, c], steps),
            [a, b, c, d] => pass(cpu, terms, first, [a, b, c, d], steps),
            _ => unreachable!("a group has 1 to {GROUP} outputs"),
        }
    }
    steps * UNROLL * BYTES
}

/// Computes `steps` steps of `N` consecutive outputs, starting at output number `first`.
///
/// The inner loops use no closures, because a closure would not inherit the caller's target
/// features.
#[inline(always)]
fn pass<const BYTES: usize, const N: usize, I: Instructions<BYTES>>(
    cpu: I,
    terms: &[Term<'_>],
    first: usize,
    outputs: [&mut [u8]; N],
    steps: usize,
) {
    let mut outputs = outputs.map(|bytes| bytes.as_chunks_mut().0.as_chunks_mut::<UNROLL>().0);
    let terms = terms.iter().map(|term| {
        let weights: [_; N] = array::from_fn(|i| I::weight(term.weights[first + i]));
        (term.bytes.as_chunks().0.as_chunks::<UNROLL>().0, weights)
    });
    let terms: Vec<_> = terms.collect();
    let zero = cpu.load(&[0; BYTES]);
    for step in 0..steps {
        let mut sums = [[zero; N]; UNROLL];
        for (input, weights) in &terms {
            for (sums, bytes) in sums.iter_mut().zip(&input[step]) {
                let input = cpu.load(bytes);
                for (sum, weight) in sums.iter_mut().zip(weights) {
                    *sum = cpu.add_product(*sum, weight, input);
                }
            }
        }
        for (i, output) in outputs.iter_mut().enumerate() {
            for (sums, bytes) in sums.iter().zip(&mut output[step]) {
                cpu.store(sums[i], bytes);
            }
        }
    }
}
