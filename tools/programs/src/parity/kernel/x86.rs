// SPDX-License-Identifier: MIT OR Apache-2.0
//! The kernels for x86-64: 256 or 512 bits wide, with GFNI or with byte shuffles.

use std::arch::x86_64::{
    __m256i, __m512i, _mm_loadu_si128, _mm256_and_si256, _mm256_broadcastsi128_si256,
    _mm256_gf2p8affine_epi64_epi8, _mm256_loadu_si256, _mm256_set1_epi8, _mm256_set1_epi64x,
    _mm256_shuffle_epi8, _mm256_srli_epi16, _mm256_storeu_si256, _mm256_xor_si256,
    _mm512_and_si512, _mm512_broadcast_i32x4, _mm512_gf2p8affine_epi64_epi8, _mm512_loadu_si512,
    _mm512_set1_epi8, _mm512_set1_epi64, _mm512_shuffle_epi8, _mm512_srli_epi16,
    _mm512_storeu_si512, _mm512_xor_si512,
};
use std::array;
use std::sync::LazyLock;

use super::vector::{Instructions, bulk, nibble_tables};
use super::{Kernel, Term};
use crate::parity::field::product;

/// Returns the kernel for an instruction set if the processor has its features. Nothing else
/// creates a value of the set's type, so each `unsafe` block below can rely on those features.
macro_rules! detect {
    ($name:literal, $instructions:ident, $($feature:tt),+) => {{
        $(#[target_feature(enable = $feature)])+
        fn run(terms: &[Term<'_>], outputs: &mut [&mut [u8]]) -> usize {
            bulk($instructions, terms, outputs)
        }
        ($(is_x86_feature_detected!($feature))&&+).then_some(Kernel {
            name: $name,
            // SAFETY: The kernel is given out only if every feature of `run` was detected.
            bulk: |terms, outputs| unsafe { run(terms, outputs) },
        })
    }};
}

pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    let kernels = [
        detect!("avx512-gfni", Gfni512, "avx512f", "gfni"),
        detect!("avx2-gfni", Gfni256, "avx2", "gfni"),
        detect!("avx512", Shuffle512, "avx512f", "avx512bw"),
        detect!("avx2", Shuffle256, "avx2"),
    ];
    kernels.into_iter().flatten()
}

/// Expresses multiplication by a weight as an 8 × 8 bit matrix, because GFNI's own multiplication
/// uses a different polynomial. Byte 7 - i selects the input bits that add up to output bit i.
fn bit_matrix(weight: u8) -> i64 {
    static MATRICES: LazyLock<[i64; 256]> = LazyLock::new(|| {
        let row = |weight, i| {
            (0..8)
                .map(|j| (product(weight, 1 << j) >> i & 1) << j)
                .sum()
        };
        array::from_fn(|weight| i64::from_be_bytes(array::from_fn(|i| row(weight as u8, i))))
    });
    MATRICES[usize::from(weight)]
}

/// The part of [`Instructions`] that depends only on the width.
macro_rules! moves {
    ($vector:ty, $bytes:literal, $load:ident, $store:ident) => {
        type Vector = $vector;

        #[inline(always)]
        fn load(self, bytes: &[u8; $bytes]) -> $vector {
            // SAFETY: `self` proves the features; the array is one vector long, at any alignment.
            unsafe { $load(bytes.as_ptr().cast()) }
        }

        #[inline(always)]
        fn store(self, vector: $vector, bytes: &mut [u8; $bytes]) {
            // SAFETY: `self` proves the features; the array is one vector long, at any alignment.
            unsafe { $store(bytes.as_mut_ptr().cast(), vector) }
        }
    };
}

#[derive(Clone, Copy)]
struct Gfni512;

impl Instructions<64> for Gfni512 {
    moves!(__m512i, 64, _mm512_loadu_si512, _mm512_storeu_si512);
    type Weight = i64;

    fn weight(weight: u8) -> i64 {
        bit_matrix(weight)
    }

    #[inline(always)]
    fn add_product(self, sum: __m512i, weight: &i64, input: __m512i) -> __m512i {
        // SAFETY: `self` proves the features.
        unsafe {
            let product = _mm512_gf2p8affine_epi64_epi8::<0>(input, _mm512_set1_epi64(*weight));
            _mm512_xor_si512(sum, product)
        }
    }
}

#[derive(Clone, Copy)]
struct Shuffle512;

impl Instructions<64> for Shuffle512 {
    moves!(__m512i, 64, _mm512_loadu_si512, _mm512_storeu_si512);
    type Weight = [[u8; 16]; 2];

    fn weight(weight: u8) -> Self::Weight {
        nibble_tables(weight)
    }

    #[inline(always)]
    fn add_product(self, mut sum: __m512i, weight: &Self::Weight, input: __m512i) -> __m512i {
        // SAFETY: `self` proves the features, and each table is as long as the 128-bit load.
        unsafe {
            for (table, bits) in weight.iter().zip([input, _mm512_srli_epi16::<4>(input)]) {
                let table = _mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast()));
                let nibbles = _mm512_and_si512(bits, _mm512_set1_epi8(0xf));
                sum = _mm512_xor_si512(sum, _mm512_shuffle_epi8(table, nibbles));
            }
        }
        sum
    }
}

#[derive(Clone, Copy)]
struct Gfni256;

impl Instructions<32> for Gfni256 {
    moves!(__m256i, 32, _mm256_loadu_si256, _mm256_storeu_si256);
    type Weight = i64;

    fn weight(weight: u8) -> i64 {
        bit_matrix(weight)
    }

    #[inline(always)]
    fn add_product(self, sum: __m256i, weight: &i64, input: __m256i) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe {
            let product = _mm256_gf2p8affine_epi64_epi8::<0>(input, _mm256_set1_epi64x(*weight));
            _mm256_xor_si256(sum, product)
        }
    }
}

#[derive(Clone, Copy)]
struct Shuffle256;

impl Instructions<32> for Shuffle256 {
    moves!(__m256i, 32, _mm256_loadu_si256, _mm256_storeu_si256);
    type Weight = [[u8; 16]; 2];

    fn weight(weight: u8) -> Self::Weight {
        nibble_tables(weight)
    }

    #[inline(always)]
    fn add_product(self, mut sum: __m256i, weight: &Self::Weight, input: __m256i) -> __m256i {
        // SAFETY: `self` proves the features, and each table is as long as the 128-bit load.
        unsafe {
            for (table, bits) in weight.iter().zip([input, _mm256_srli_epi16::<4>(input)]) {
                let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
                let nibbles = _mm256_and_si256(bits, _mm256_set1_epi8(0xf));
                sum = _mm256_xor_si256(sum, _mm256_shuffle_epi8(table, nibbles));
            }
        }
        sum
    }
}
