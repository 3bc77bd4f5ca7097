// SPDX-License-Identifier: MIT OR Apache-2.0
//! GF(2^8) with the polynomial 0x11d. Addition is XOR.

/// `PRODUCTS[a][b]` is a × b.
pub(super) static PRODUCTS: [[u8; 256]; 256] = {
    let mut table = [[0; 256]; 256];
    let mut a = 0;
    while a < 256 {
        let mut b = 1;
        while b < 256 {
            // a × b is twice a × (b / 2), plus a if b is odd.
            let half: u8 = table[a][b / 2];
            table[a][b] = (half << 1) ^ ((half >> 7) * 0x1d) ^ (a * (b & 1)) as u8;
            b += 1;
        }
        a += 1;
    }
    table
};

pub(super) fn product(a: u8, b: u8) -> u8 {
    PRODUCTS[usize::from(a)][usize::from(b)]
}

pub(super) fn power(base: u8, exponent: usize) -> u8 {
    (0..usize::BITS - exponent.leading_zeros())
        .rev()
        .fold(1, |so_far, bit| {
            let factor = if exponent >> bit & 1 == 1 { base } else { 1 };
            product(product(so_far, so_far), factor)
        })
}

/// 1 / a, for any a but 0, since a^255 is 1.
pub(super) fn inverse(a: u8) -> u8 {
    power(a, 254)
}

/// Adds `factor` × `from` to `to`, up to the length of the shorter.
pub(super) fn add_multiple(to: &mut [u8], factor: u8, from: &[u8]) {
    let products = &PRODUCTS[usize::from(factor)];
    for (to, &from) in to.iter_mut().zip(from) {
        *to ^= products[usize::from(from)];
    }
}
