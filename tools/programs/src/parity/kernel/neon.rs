// SPDX-License-Identifier: MIT OR Apache-2.0
//! The kernel for 64-bit Arm.

use std::arch::aarch64::{
    uint8x16_t, vandq_u8, vdupq_n_u8, veorq_u8, vld1q_u8, vqtbl1q_u8, vshrq_n_u8, vst1q_u8,
};

use super::Kernel;
use super::vector::{Instructions, bulk, nibble_tables};

/// Only [`kernel`] makes one, after it has detected NEON.
#[derive(Clone, Copy)]
struct Neon;

pub(super) fn kernel() -> Option<Kernel> {
    std::arch::is_aarch64_feature_detected!("neon").then_some(Kernel {
        name: "neon",
        bulk: |terms, outputs| bulk(Neon, terms, outputs),
    })
}

impl Instructions<16> for Neon {
    type Vector = uint8x16_t;
    type Weight = [[u8; 16]; 2];

    fn weight(weight: u8) -> Self::Weight {
        nibble_tables(weight)
    }

    #[inline(always)]
    fn load(self, bytes: &[u8; 16]) -> uint8x16_t {
        // SAFETY: `self` proves NEON, and the array is one vector long.
        unsafe { vld1q_u8(bytes.as_ptr()) }
    }

    #[inline(always)]
    fn store(self, vector: uint8x16_t, bytes: &mut [u8; 16]) {
        // SAFETY: `self` proves NEON, and the array is one vector long.
        unsafe { vst1q_u8(bytes.as_mut_ptr(), vector) }
    }

    #[inline(always)]
    fn add_product(
        self,
        sum: uint8x16_t,
        [low, high]: &Self::Weight,
        input: uint8x16_t,
    ) -> uint8x16_t {
        // SAFETY: `self` proves NEON.
        unsafe {
            let low = vqtbl1q_u8(self.load(low), vandq_u8(input, vdupq_n_u8(0xf)));
            let high = vqtbl1q_u8(self.load(high), vshrq_n_u8::<4>(input));
            veorq_u8(sum, veorq_u8(low, high))
        }
    }
}
